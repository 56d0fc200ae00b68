"""Package folders as catalog blobs."""

from collections.abc import Iterator
from dataclasses import replace

from olmkit.api import graph
from olmkit.api.graph import Entry
from olmkit.bundle.load import load_csv
from olmkit.bundle.package import Package, Release
from olmkit.bundle.problems import Problems
from olmkit.catalog.model import Catalog
from olmkit.catalog.render.blobs import RenderOptions, channel_blob, package_blob
from olmkit.catalog.render.channels import plan_channels
from olmkit.catalog.validate.package_rules import bundle_violations
from olmkit.errors import InputError
from olmkit.objects import Object
from olmkit.oci.reference import is_reference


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
    # The list is only used for mirroring, so a bad item is dropped and the bundle is kept.
    for item in list(blob["relatedImages"]):
        if item["image"] and item["image"] != blob["image"] and not is_reference(item["image"]):
            blob["relatedImages"].remove(item)
            cause = f"{item['image']!r} is not an image reference, so relatedImages leaves it out"
            problems.note(csv.error(cause, "spec", "relatedImages"), severity="warning")
    indexed = Catalog.of([blob]).packages[bundle.package].bundles[bundle.name]
    for violation in bundle_violations(indexed):
        if violation.severity == "error":
            raise InputError(violation.message, file=bundle.path)
        problems.note(InputError(violation.message, file=bundle.path), severity=violation.severity)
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
