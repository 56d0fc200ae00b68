"""Package folders as catalog blobs."""

from collections.abc import Iterable, Iterator
from dataclasses import replace

from olmkit.bundle.load import load_csv
from olmkit.bundle.model import Entry
from olmkit.bundle.package import Package, Release
from olmkit.catalog import graph
from olmkit.catalog.channels import plan_channels
from olmkit.catalog.model import Catalog
from olmkit.catalog.options import PLAIN, RenderOptions
from olmkit.catalog.render import channel_blob, package_blob
from olmkit.objects import Object


def catalog_of(package: Package, releases: Iterable[Release] | None = None) -> Catalog:
    """A valid catalog of a package, or of some of its releases, with their manifests inline."""
    if releases is not None:
        package = replace(package, releases=tuple(sorted(releases, key=lambda item: item.rank)))
    return Catalog.of(package_blobs(package), source=str(package.path))


def package_blobs(package: Package, options: RenderOptions = PLAIN) -> Iterator[Object]:
    channels, _ = plan_channels(package)
    yield from header_blobs(package, channels)
    for release in listed(package, channels):
        yield options.render(release.load())


def header_blobs(package: Package, channels: dict[str, list[Entry]]) -> Iterator[Object]:
    """The `olm.package` and its `olm.channel`s."""
    csv = None
    if channels:
        head = package.find(graph.heads(channels[package.default_channel])[0].name)
        csv = load_csv(head.path if head.metadata else head.path / "manifests")[0].value
    yield package_blob(package.name, package.default_channel, csv)
    for name, entries in channels.items():
        yield channel_blob(package.name, name, entries)


def listed(package: Package, channels: dict[str, list[Entry]]) -> list[Release]:
    """The releases that some channel holds, by name."""
    names = {entry.name for entries in channels.values() for entry in entries}
    held = (release for release in package.releases if release.name in names)
    return sorted(held, key=lambda release: release.name)
