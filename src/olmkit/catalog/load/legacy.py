"""The catalog of a `configmap` or `internal` CatalogSource: three YAML lists in one ConfigMap."""

from collections.abc import Iterator
from pathlib import Path

from olmkit import yamlio
from olmkit.api import csv as csvs
from olmkit.api.graph import Entry
from olmkit.bundle.fields import shape_of
from olmkit.bundle.metadata import metadata_by_name
from olmkit.bundle.model import CRD_KIND, CSV_KIND, Bundle
from olmkit.bundle.package import Package, Release
from olmkit.catalog.model import Catalog
from olmkit.catalog.render.blobs import channel_blob, package_blob, render_bundle
from olmkit.catalog.render.packages import plan_channels
from olmkit.errors import InputError
from olmkit.objects import Object, dig, name_of, ref
from olmkit.semver import Version
from olmkit.yamlio import Document
from olmkit.yamlio.shapes import conform

_IMPLIED = {CRD_KIND: "apiextensions.k8s.io/v1beta1", CSV_KIND: "operators.coreos.com/v1alpha1"}


def configmap_catalog(config_map: Object) -> Catalog:
    """Each bundle is a CSV and the CRDs that it owns, inline."""
    crds = _manifests(config_map, "customResourceDefinitions", CRD_KIND)
    versions = _manifests(config_map, "clusterServiceVersions", CSV_KIND)
    blobs = [
        blob
        for package in _items(config_map, "packages")
        for blob in _package_blobs(package, versions, crds)
    ]
    return Catalog.of(blobs, source=ref(config_map))


def _package_blobs(
    document: Document, versions: dict[str, Document], crds: dict[str, Document]
) -> Iterator[Object]:
    entries = [Entry.of_csv(csv.value) for csv in versions.values()]
    bundles = []
    for name, metadata in metadata_by_name(document, entries).items():
        if metadata.channels:
            csv = versions[name]
            owned = {item.get("name") for item in csvs.crds(csv.value, "owned")}
            manifests = (csv, *(crd for key, crd in crds.items() if key in owned))
            bundles.append(Bundle(Path(), csv, manifests, metadata, _version(csv)))
    releases = (Release.of(item.path, item.csv, item.version, item.metadata) for item in bundles)
    ranked = tuple(sorted(releases, key=lambda release: release.rank))
    package = Package(bundles[0].package, Path(), ranked)
    yield package_blob(package.name, package.default_channel, versions[ranked[-1].name].value)
    for channel, listed in plan_channels(package)[0].items():
        yield channel_blob(package.name, channel, listed)
    yield from map(render_bundle, bundles)


def _version(csv: Document) -> Version:
    try:
        return Version.parse(dig(csv.value, "spec", "version", default="0.0.0"))
    except ValueError as error:
        raise csv.error(f"spec.version: {error}", "spec", "version") from None


def _manifests(config_map: Object, key: str, kind: str) -> dict[str, Document]:
    manifests = {}
    for item in _items(config_map, key):
        if mistakes := conform(item, shape_of(kind)):
            raise mistakes[0]
        item.value.setdefault("apiVersion", _IMPLIED[kind])
        item.value["kind"] = kind
        manifests[name_of(item.value)] = item
    return manifests


def _items(config_map: Object, key: str) -> Iterator[Document]:
    text = dig(config_map, "data", key)
    if text is None:
        raise InputError(f"{ref(config_map)} has no key {key}")
    for document in yamlio.parse(text, file=f"{ref(config_map)} {key}"):
        value = document.value
        if not isinstance(value, list) or not all(isinstance(item, dict) for item in value):
            raise document.error("must be a list of objects")
        yield from map(document.child, range(len(value)))
