"""The version under test, and the upgrade that leads to it."""

import asyncio
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING

from olmkit.api.graph import Entry, upgrades
from olmkit.api.v1 import Olm
from olmkit.bundle.image import pull_package
from olmkit.bundle.model import Bundle
from olmkit.bundle.package import Package, Release, assemble, load_package
from olmkit.catalog.load.sources import is_image
from olmkit.errors import InputError
from olmkit.oci.registry import Registries
from olmkit.testing.inputs.predecessors import Search, Wanted, with_siblings
from olmkit.testing.inputs.selection import Job, Source
from olmkit.testing.inputs.upgrades import Upgrade, declared_upgrade, predecessor, upgrade_from
from olmkit.testing.options import Options

if TYPE_CHECKING:
    from olmkit.testing.context import Inputs


@dataclass(frozen=True, slots=True)
class Subject:
    package: Package
    release: Release
    bundle: Bundle
    upgrade: Upgrade
    olm: Olm = "v0"

    def load(self, release: Release) -> Bundle:
        """Another version of the package. It blocks while it reads the files."""
        known = self.upgrade.origin_bundle if release is self.upgrade.origin else None
        return known or load_as(self.olm, release)


def load_as(olm: Olm, release: Release) -> Bundle:
    """The release's bundle, as that OLM reads it."""
    if olm == "v0":
        return release.load()
    from olmkit.lint.v1.load import load_for_v1

    return replace(load_for_v1(release.path), image=release.image, labels=release.labels)


async def load_release(source: Source, options: Options) -> tuple[Package, Release]:
    package = await _load(source, options)
    return package, package.find(options.version) if options.version else package.newest()


async def load_subject(job: Job, inputs: "Inputs", scratch: Path) -> Subject:
    """`scratch` receives an older version from a catalog or from git, and must outlive the test."""
    options, from_version, olm = inputs.options, job.from_version, job.olm
    package, release = await load_release(job.source, options)
    bundle = await asyncio.to_thread(load_as, olm, release)
    package = await asyncio.to_thread(with_siblings, package)
    if "upgrade" in options.skip:
        return Subject(package, release, bundle, Upgrade(), olm)
    search = Search(release, inputs.catalogs, options.registry, scratch)
    has_edges = release.entry != Entry(release.name)
    if not has_edges and not package.older(release) and (listed := search.listed_entry()):
        release = replace(release, entry=listed)
        package = _including(package, release)
    if not from_version:
        package = await _with_predecessor(package, release, search)
        upgrade = declared_upgrade(package, bundle, search, olm)
        if olm == "v1":
            upgrade = await asyncio.to_thread(_unless_refused, upgrade)
        return Subject(package, release, bundle, upgrade, olm)
    origin = await _named_release(from_version, package, search, options)
    if origin.package != package.name:
        raise InputError(f"--from names a bundle of {origin.package}, not of {package.name}")
    if origin.rank >= release.rank or origin.name == release.name:
        raise InputError(f"--from {origin.version} is not older than {release.version}")
    package = _including(package, origin)
    upgrade = upgrade_from(package, bundle, origin, search, "error", olm)
    return Subject(package, release, bundle, upgrade, olm)


def _unless_refused(upgrade: Upgrade) -> Upgrade:
    """Nobody runs a version that OLM v1 refuses, so there is no upgrade from it to test."""
    with suppress(InputError):  # `diff` reports a version that cannot be read
        old = load_as("v1", upgrade.origin) if upgrade.origin else None
        if old and old.v1_refusals:
            return Upgrade(reason=f"OLM v1 refuses {old.version}, so nobody upgrades from it")
        return replace(upgrade, origin_bundle=old)
    return upgrade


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
        return (await _load(named if is_image(named) else Path(named), options)).newest()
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


async def _load(source: Source, options: Options) -> Package:
    if not isinstance(source, Path):
        async with Registries(options.registry) as registries:
            return await pull_package(registries, source)
    return await asyncio.to_thread(load_package, source)
