"""The version under test, and the upgrade that leads to it."""

import asyncio
from contextlib import suppress
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import TYPE_CHECKING

from olmkit.api.graph import Entry, upgrades
from olmkit.api.v1 import Olm
from olmkit.bundle.image import pull_package
from olmkit.bundle.model import Bundle
from olmkit.bundle.package import Package, Release, assemble, load_package
from olmkit.catalog.load.sources import is_image
from olmkit.catalog.render.blobs import manifest_json, render_bundle
from olmkit.errors import InputError, OlmkitError
from olmkit.objects import Object
from olmkit.oci.registry import Registries
from olmkit.testing.inputs.dependencies import single_bundle_package, with_manifests
from olmkit.testing.inputs.listed import ListedBundles
from olmkit.testing.inputs.predecessors import Search, Wanted, with_siblings
from olmkit.testing.inputs.selection import Job
from olmkit.testing.inputs.upgrades import (
    Upgrade,
    declared_upgrade,
    every_upgrade,
    predecessor,
    upgrade_from,
)
from olmkit.testing.options import EVERY_VERSION, Options

if TYPE_CHECKING:
    from olmkit.testing.context import Inputs


@dataclass(frozen=True, slots=True)
class Subject:
    package: Package
    release: Release
    bundle: Bundle
    upgrade: Upgrade
    olm: Olm = "v0"
    listed: ListedBundles | None = None
    """Set if the package is a catalog's."""
    _loaded: dict[str, Bundle] = field(default_factory=dict)

    def load(self, release: Release) -> Bundle:
        """A version of the package. It blocks while it reads the files."""
        if release.path == self.release.path:
            return self.bundle
        if self.listed and release.name in self.listed.unreadable:
            raise self.listed.unreadable[release.name]
        if (key := str(release.path)) not in self._loaded:
            self._loaded[key] = load_as(self.olm, release)
        return self._loaded[key]

    def as_head(self, bundle: Bundle, channel: str) -> list[Object]:
        """The blobs of a package that holds only this version, with its real edges. It blocks."""
        package, listed = self.package, self.listed
        if listed and bundle.name in listed.bundles:
            blob = with_manifests(listed.bundles[bundle.name], map(manifest_json, bundle.objects))
        else:
            blob = render_bundle(bundle, image="")
        if listed:
            entry = listed.entry(bundle.name, channel) or Entry(bundle.name)
        else:
            entry = package.entry(package.find(bundle.name), channel)
        return single_bundle_package(blob, channel, entry)


def load_as(olm: Olm, release: Release) -> Bundle:
    """The release's bundle, as that OLM reads it."""
    if olm == "v0":
        return release.load()
    from olmkit.lint.v1.load import load_for_v1

    return replace(load_for_v1(release.path), image=release.image, labels=release.labels)


async def load_release(source: Path | str, options: Options) -> tuple[Package, Release]:
    package = await load_source(source, options)
    if options.version:
        return package, package.find(options.version)
    members = [it for it in package.releases if set(it.channels) & set(options.channels)]
    return package, members[-1] if members else package.newest()


async def load_subject(source: Path | str, job: Job, inputs: "Inputs", scratch: Path) -> Subject:
    """`scratch` receives an older version from a catalog or from git, and must outlive the test."""
    options, from_version, olm = inputs.options, job.from_version, job.olm
    package, release = await load_release(source, options)
    bundle = await asyncio.to_thread(load_as, olm, release)
    package = await asyncio.to_thread(with_siblings, package)
    if "upgrade" in options.skip:
        return Subject(package, release, bundle, Upgrade(), olm)
    search = Search(release, inputs.catalogs, options.registry, scratch)
    has_edges = release.entry != Entry(release.name)
    if not has_edges and not package.older(release) and (listed := search.listed_entry()):
        release = replace(release, entry=listed)
        package = _including(package, release)
    if not from_version or from_version == EVERY_VERSION:
        package = await _with_predecessor(package, release, search)
        upgrade = declared_upgrade(package, bundle, search, olm)
        if from_version:
            upgrade = every_upgrade(package, bundle, upgrade, olm)
        subject = Subject(package, release, bundle, upgrade, olm)
        return await asyncio.to_thread(without_refused, subject)
    origin = await _named_release(from_version, package, search, options)
    if origin.package != package.name:
        raise InputError(f"--from names a bundle of {origin.package}, not of {package.name}")
    if origin.rank >= release.rank or origin.name == release.name:
        raise InputError(f"--from {origin.version} is not older than {release.version}")
    package = _including(package, origin)
    upgrade = upgrade_from(package, bundle, origin, search, "error", olm)
    return Subject(package, release, bundle, upgrade, olm)


def without_refused(subject: Subject) -> Subject:
    """Nobody runs a version that OLM v1 refuses, so there is no upgrade from it to test."""

    def is_refused(release: Release) -> bool:
        with suppress(OlmkitError):  # `diff` and `upgrade` report a version that cannot be read
            return subject.olm == "v1" and bool(subject.load(release).v1_refusals)
        return False

    upgrade = subject.upgrade
    if upgrade.origin and is_refused(upgrade.origin):
        reason = f"OLM v1 refuses {upgrade.origin.version}, so nobody upgrades from it"
        is_kept = upgrade.every or subject.listed
        upgrade = (
            replace(upgrade, origin=None, reason=reason) if is_kept else Upgrade(reason=reason)
        )
    routes = []
    for route in upgrade.routes:
        start = 0
        for index, release in enumerate(route.releases, 1):
            if index == len(route.releases) or is_refused(release):
                routes.append(replace(route, releases=route.releases[start:index]))
                start = index
    return replace(subject, upgrade=replace(upgrade, routes=[it for it in routes if it.edges]))


async def _with_predecessor(package: Package, release: Release, search: Search) -> Package:
    """Add the version that the release replaces or skips, where it is absent.

    Failing that, add the last released one, whose users need a way to the release too.
    """
    entry = release.entry

    async def add(wanted: Wanted) -> Package:
        found = await search.find(
            lambda name, version: (
                name != release.name and version <= release.version and wanted(name, version)
            )
        )
        return _including(package, found) if found else package

    if package.mode != "replaces" and package.older(release):
        return package
    if entry.replaces and entry.replaces not in (it.name for it in package.releases):
        package = await add(lambda name, _: name == entry.replaces)
    if (entry.skips or entry.skip_range) and not predecessor(package, release):
        package = await add(lambda name, version: upgrades(entry, name, version))
    if not package.older(release) and (released := await search.find_released()):
        package = _including(package, released)
    return package


async def _named_release(named: str, package: Package, search: Search, options: Options) -> Release:
    if "/" in named:
        return (await load_source(named if is_image(named) else Path(named), options)).newest()
    try:
        return package.find(named)
    except InputError as error:
        found = await search.find(lambda name, it: named in (name, str(it), f"v{it}"))
        if found is None:
            cause = "; ".join([error.cause, *search.errors])
            raise InputError(cause, file=error.file, line=error.line) from None
        return found


def _including(package: Package, release: Release) -> Package:
    others = [other for other in package.releases if other.name != release.name]
    return assemble(package.path, [release, *others], package.mode, package.unreadable)


async def load_source(source: Path | str, options: Options) -> Package:
    if not isinstance(source, Path):
        async with Registries(options.registry) as registries:
            return await pull_package(registries, source)
    return await asyncio.to_thread(load_package, source)
