"""The version under test, and the versions that lead to it."""

import asyncio
from dataclasses import dataclass
from pathlib import Path

from olmkit.bundle.discover import assemble, load_package
from olmkit.bundle.image import pull_package
from olmkit.bundle.model import Bundle
from olmkit.bundle.package import Package, Release
from olmkit.catalog.graph import chain, upgrade_path
from olmkit.catalog.sources import is_image
from olmkit.errors import InputError
from olmkit.oci.registry import Registries
from olmkit.pipeline.options import Options
from olmkit.pipeline.selection import Source
from olmkit.semver import Version


@dataclass(frozen=True, slots=True)
class Subject:
    package: Package
    release: Release
    bundle: Bundle
    origin: Release | None
    """The version to upgrade from."""


@dataclass(frozen=True, slots=True)
class Route:
    """The versions that OLM goes through in one channel, both ends included."""

    channel: str
    releases: list[Release]


async def load_subject(source: Source, options: Options) -> Subject:
    package = await _load(source, options)
    release = package.find(options.version) if options.version else package.newest()
    bundle = await asyncio.to_thread(release.load)
    if not options.from_version:
        return Subject(package, release, bundle, package.predecessor(release))
    if "/" in options.from_version:
        named = options.from_version
        origin = (await _load(named if is_image(named) else Path(named), options)).newest()
        if origin.package != package.name:
            raise InputError(f"--from names a bundle of {origin.package}, not of {package.name}")
        others = [other for other in package.releases if other.name != origin.name]
        package = assemble(package.path, [origin, *others], package.mode, package.unreadable)
    else:
        origin = package.find(options.from_version)
    if origin.rank >= release.rank:
        raise InputError(f"--from {origin.version} is not older than {release.version}")
    return Subject(package, release, bundle, origin)


async def _load(source: Source, options: Options) -> Package:
    if not isinstance(source, Path):
        async with Registries(options.registry) as registries:
            return await pull_package(registries, source)
    return await asyncio.to_thread(load_package, source)


def route(package: Package, origin: Release, target: Release) -> Route | None:
    """A single upgrade if there is one, and otherwise OLM's path. The default channel leads."""
    if direct := package.upgrade_channel(origin, target):
        return Route(direct, [origin, target])
    releases = {release.name: release for release in (target, *package.older(target))}
    versions: dict[str, Version | None] = {name: it.version for name, it in releases.items()}
    shared = [channel for channel in target.channels if channel in origin.channels]
    for channel in sorted(shared, key=lambda name: name != package.default_channel):
        entries = [entry for entry in package.entries(channel) if entry.name in releases]
        order = chain(package.entry(target, channel), entries)
        steps = [
            releases[it.name] for it in upgrade_path(origin.name, origin.version, order, versions)
        ]
        if steps[-1:] == [target]:
            return Route(channel, [origin, *steps])
    return None
