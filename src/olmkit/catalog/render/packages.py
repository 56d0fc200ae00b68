"""Package folders as catalog blobs."""

from collections.abc import Iterable, Iterator
from dataclasses import replace

from olmkit.bundle.load import load_csv
from olmkit.bundle.model import Entry
from olmkit.bundle.package import Package, Release
from olmkit.bundle.problems import Problems
from olmkit.catalog import graph
from olmkit.catalog.model import Catalog
from olmkit.catalog.render.blobs import channel_blob, package_blob
from olmkit.catalog.render.channels import plan_channels
from olmkit.catalog.render.options import PLAIN, RenderOptions
from olmkit.catalog.validate.package_rules import bundle_faults
from olmkit.errors import InputError
from olmkit.objects import Object
from olmkit.oci.reference import is_reference


def catalog_of(package: Package, releases: Iterable[Release] | None = None) -> Catalog:
    """A valid catalog of a package, or of some of its releases, with their manifests inline."""
    if releases is not None:
        package = replace(package, releases=tuple(sorted(releases, key=lambda item: item.rank)))
    problems = Problems()
    catalog = Catalog.of(package_blobs(package, PLAIN, problems), source=str(package.path))
    problems.check()
    return catalog


def package_blobs(package: Package, options: RenderOptions, problems: Problems) -> Iterator[Object]:
    channels, warnings = plan_channels(package)
    problems.findings += warnings
    yield from header_blobs(package, channels)
    for release in listed(package, channels):
        with problems.collecting():
            yield bundle_blob(release, options, problems)


def bundle_blob(release: Release, options: RenderOptions, problems: Problems) -> Object:
    """A blob that opm accepts, or an InputError."""
    bundle = release.load()
    blob, csv = options.render(bundle), bundle.csv_document
    problems.findings += (replace(found, severity="warning") for found in bundle.problems)
    # The list serves only mirroring, so a bad item costs less than the bundle would.
    for item in list(blob["relatedImages"]):
        if item["image"] and item["image"] != blob["image"] and not is_reference(item["image"]):
            blob["relatedImages"].remove(item)
            cause = f"{item['image']!r} is not an image reference, so relatedImages leaves it out"
            problems.note(csv.error(cause, "spec", "relatedImages"), severity="warning")
    for fault in bundle_faults(Catalog.of([blob]).packages[bundle.package].bundles[bundle.name]):
        if fault.severity == "error":
            raise InputError(fault.message, file=bundle.path)
        problems.note(InputError(fault.message, file=bundle.path), severity=fault.severity)
    return blob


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
