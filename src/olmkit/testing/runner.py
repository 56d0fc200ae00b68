"""Testing many packages: a few workers at once, each with a target of its own."""

import asyncio
import importlib
import os
from collections import deque
from collections.abc import Collection, Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from time import monotonic
from typing import TYPE_CHECKING

from olmkit import sandbox, tasks
from olmkit.api import installmode
from olmkit.bundle.layout import find_packages
from olmkit.catalog.load.sources import is_image
from olmkit.errors import InputError, OlmkitError
from olmkit.objects import Object
from olmkit.oci.reference import is_reference
from olmkit.sandbox.binaries.lookup import parse_version
from olmkit.testing.inputs.git import Changes
from olmkit.testing.inputs.listings import (
    Listing,
    holds_a_catalog,
    pull_listings,
    read_listings,
    require_known,
)
from olmkit.testing.inputs.selection import Job, Source
from olmkit.testing.options import EVERY_MODE, EVERY_VERSION, Options
from olmkit.testing.results import PackageResult, Report
from olmkit.testing.targets.sandbox import SandboxTarget
from olmkit.testing.targets.target import Target

if TYPE_CHECKING:
    from olmkit.testing.context import Inputs

MAX_KEPT_SANDBOXES = 4
_MOST_DEFAULT_JOBS = 4  # they share one Python process


async def run_tests(paths: Sequence[str | os.PathLike[str]], options: Options) -> Report:
    """Test each package that the paths name: in folders, in images or in catalogs."""
    began = monotonic()
    versions = [version for version, _ in options.platforms]
    for text in filter(None, versions):
        parse_version(text)
    for version in versions if options.pods == "real" else ():
        sandbox.require_real_pods(version, egress=options.egress)
    origins: list[str | None] = list(dict.fromkeys(options.from_versions)) or [None]
    sources = await _sources(paths, options)
    named = await _named(sources, options)
    jobs = [
        Job(test, version, mode, origin, olm)
        for source in _chosen(named, options)
        for olm in dict.fromkeys(options.olms)
        for origin in origins
        for test in (
            source.tests(options, olm, origin) if isinstance(source, Listing) else [source]
        )
        for mode in (await _install_modes(test, options) if olm == "v0" else [None])
        for version in versions
    ]
    if options.keep and not options.names_a_cluster and len(jobs) > MAX_KEPT_SANDBOXES:
        raise InputError(f"--keep leaves a sandbox for each test, and at most {MAX_KEPT_SANDBOXES}")
    queue = deque(sorted(jobs, key=lambda job: versions.index(job.k8s_version)))
    results: dict[Job, PackageResult] = {}
    inputs = asyncio.ensure_future(_read_inputs(options, sources, len(named) == 1))
    default = min(os.cpu_count() or 1, _MOST_DEFAULT_JOBS)
    # On the user's cluster packages take turns, since two may bring the same CRD.
    count = min(1 if options.names_a_cluster else options.jobs or default, len(jobs))
    workers = [_work(queue, options, inputs, results) for _ in range(count)]
    await tasks.gather(*workers, inputs, limit=count + 1)
    return Report([results[job] for job in jobs], monotonic() - began)


async def _sources(paths: Sequence[str | os.PathLike[str]], options: Options) -> list[Source]:
    found: dict[object, Source] = {}
    for path in paths:
        if isinstance(path, str) and is_image(path) and is_reference(path):
            listings = await pull_listings(path, options)
            found |= {(path, it.name): it for it in listings} if listings else {path: path}
            continue
        try:
            found |= {folder.resolve(): folder for folder in find_packages(Path(path))}
        except InputError:
            if not holds_a_catalog(Path(path)):
                raise
            listings = await read_listings(Path(path), options)
            found |= {(Path(path).resolve(), it.name): it for it in listings}
    return list(found.values())


async def _named(sources: Sequence[Source], options: Options) -> Sequence[Source]:
    """The sources that `--package` and `--channel` choose. The others can be dependencies."""
    if not options.packages and not options.channels:
        return sources
    described = dict(zip(sources, [await _describe(it, options) for it in sources], strict=True))
    require_known("package", options.packages, {name for name, _ in described.values()})
    if options.packages:
        sources = [it for it in sources if described[it][0] in options.packages]
    require_known("channel", options.channels, {it for key in sources for it in described[key][1]})
    if options.channels:
        sources = [it for it in sources if set(described[it][1]) & set(options.channels)]
    return sources


async def _describe(source: Source, options: Options) -> tuple[str, Collection[str]]:
    """The package's name and channels. One that cannot be read is left for its test to report."""
    from olmkit.testing.inputs.subject import load_source

    if isinstance(source, Listing):
        return source.name, source.package.channels
    try:
        package = await load_source(source, options)
    except OlmkitError:
        return Path(source).resolve().name, options.channels
    return package.name, package.channels


def _chosen(sources: Sequence[Source], options: Options) -> Sequence[Source]:
    if (options.version or set(options.from_versions) - {EVERY_VERSION}) and len(sources) > 1:
        raise InputError(
            f"--version and --from need one package, and there are {len(sources)}; "
            "choose it with --package"
        )
    if options.changed_since:
        changes = Changes(options.changed_since)
        sources = [it for it in sources if _may_have_changed(it, changes)]
    return options.shard.of(sources) if options.shard else sources


def _may_have_changed(source: Source, changes: Changes) -> bool:
    if isinstance(source, Listing) and not source.pulled_to:
        return any(map(changes.affect, source.folders))
    return not isinstance(source, Path) or changes.affect(source)


async def _install_modes(source: Source, options: Options) -> Sequence[str | None]:
    """The modes to test in. One that names its namespaces stands for its type in `all`."""
    modes = [mode for mode in dict.fromkeys(options.install_modes) if mode != EVERY_MODE]
    if EVERY_MODE in options.install_modes:
        with suppress(OlmkitError):  # its test reports that
            named = {mode.partition("=")[0] for mode in modes}
            supported = installmode.supported(await _csv_of(source, options))
            modes += [mode for mode in installmode.TYPES if mode in supported and mode not in named]
    return modes or [None]


async def _csv_of(source: Source, options: Options) -> Object:
    from olmkit.testing.inputs.subject import load_release

    if isinstance(source, Listing):
        if not source.target:
            return {}
        listed = source.package.bundles[source.target]
        if csv := listed.csv():
            return csv
        source, options = listed.image, replace(options, version=None)
    _, release = await load_release(source, options)
    return (await asyncio.to_thread(release.load)).csv


async def _read_inputs(
    options: Options, sources: Sequence[Source], has_one_package: bool
) -> "Inputs":
    if not options.names_a_cluster:  # in a thread, so that the control planes start meanwhile
        await asyncio.to_thread(importlib.import_module, "olmkit.testing.package_runner")
    from olmkit.testing.context import Inputs

    return await Inputs.read(options, sources, has_one_package)


async def _work(
    queue: deque[Job],
    options: Options,
    inputs: "asyncio.Future[Inputs]",
    results: dict[Job, PackageResult],
) -> None:
    """Work through the queue. A target is replaced when it cannot be restored."""

    def can_reuse(target: Target) -> bool:
        return bool(queue) and queue[0].k8s_version == target.k8s_version and not target.is_lost

    while queue:
        job = queue.popleft()
        target = _start_target(options, job.k8s_version)
        try:
            shared = await inputs
            from olmkit.testing.package_runner import PackageRunner

            while True:
                results[job] = await PackageRunner(shared, target, job).run()
                # Another worker may take the next job while this one restores its target.
                if not (can_reuse(target) and await target.restore() and can_reuse(target)):
                    break
                job = queue.popleft()
        finally:
            await target.close()


def _start_target(options: Options, k8s_version: str | None) -> Target:
    if not options.names_a_cluster:
        return SandboxTarget(options, k8s_version)
    from olmkit.testing.targets.cluster import ClusterTarget

    return ClusterTarget(options, k8s_version)
