"""The formats before file-based catalogs: a ConfigMap of three YAML lists, and a SQLite index."""

import json
import sqlite3
from collections import defaultdict
from collections.abc import Iterator
from contextlib import closing
from pathlib import Path
from typing import Any

from olmkit import yamlio
from olmkit.api import csv as csvs
from olmkit.api import keys
from olmkit.api.graph import Entry
from olmkit.bundle.fields import shape_of
from olmkit.bundle.metadata import metadata_by_name
from olmkit.bundle.model import CRD_KIND, CSV_KIND, Bundle
from olmkit.bundle.package import Package, Release
from olmkit.catalog import schemas
from olmkit.catalog.model import Catalog
from olmkit.catalog.render import blobs
from olmkit.catalog.render.packages import plan_channels
from olmkit.errors import InputError
from olmkit.objects import Object, annotations_of, dig, name_of, ref
from olmkit.semver import Version
from olmkit.yamlio import Document
from olmkit.yamlio.shapes import conform

_IMPLIED = {CRD_KIND: "apiextensions.k8s.io/v1beta1", CSV_KIND: "operators.coreos.com/v1alpha1"}


Row = dict[str, Any]

_RELATIONS: dict[str, csvs.Relation] = {"olm.gvk": "owned", "olm.gvk.required": "required"}


def configmap_catalog(config_map: Object) -> Catalog:
    """For a `configmap` or `internal` CatalogSource. A bundle is a CSV and its CRDs, inline."""
    crds = _manifests(config_map, "customResourceDefinitions", CRD_KIND)
    versions = _manifests(config_map, "clusterServiceVersions", CSV_KIND)
    packages = _items(config_map, "packages")
    made = [blob for package in packages for blob in _package_blobs(package, versions, crds)]
    return Catalog.of(made, source=ref(config_map))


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
    yield blobs.package_blob(package.name, package.default_channel, versions[ranked[-1].name].value)
    for channel, listed in plan_channels(package)[0].items():
        yield blobs.channel_blob(package.name, channel, listed)
    yield from map(blobs.render_bundle, bundles)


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


def is_sqlite(path: Path) -> bool:
    with path.open("rb") as stream:
        return stream.read(16) == b"SQLite format 3\0"


def sqlite_blobs(path: Path) -> list[Object]:
    """The file is never changed."""
    try:
        uri = f"{path.resolve().as_uri()}?mode=ro&immutable=1"
        with closing(sqlite3.connect(uri, uri=True)) as database:
            return list(_Index(database, str(path)).blobs())
    except (sqlite3.Error, KeyError, TypeError, ValueError) as error:
        raise InputError(f"not a usable index of operators: {error}", file=path) from None


class _Index:
    """Old files lack the later tables and columns, whose content then comes from the CSVs."""

    def __init__(self, database: sqlite3.Connection, file: str) -> None:
        self._database = database
        self._file = file
        listing = database.execute("SELECT name FROM sqlite_master WHERE type = 'table'")
        self._tables = {name for (name,) in listing}
        if missing := {"package", "channel", "channel_entry", "operatorbundle"} - self._tables:
            raise InputError(f"not an index of operators: no table {min(missing)}", file=file)
        self._properties = self._by_bundle("properties")
        self._dependencies = self._by_bundle("dependencies")
        self._related = self._by_bundle("related_image")
        self._providers = self._by_bundle("api_provider")
        self._requirers = self._by_bundle("api_requirer")

    def blobs(self) -> Iterator[Object]:
        channels = self._channels()
        owners = {name: package for (package, _), held in channels.items() for name in held}
        defaults = {row["name"]: row["default_channel"] for row in self._rows("package")}
        default_heads = {
            row["head_operatorbundle_name"]
            for row in self._rows("channel")
            if defaults.get(row["package_name"]) == row["name"]
        }
        skip_ranges, head_csvs = {}, {}
        for row in self._rows("operatorbundle"):
            name = row["name"]
            deprecated = any(item["type"] == "olm.deprecated" for item in self._properties[name])
            if name in owners and not deprecated:
                blob, csv = self._bundle(row, owners[name])
                skip_ranges[name] = row.get("skiprange", annotations_of(csv).get(keys.SKIP_RANGE))
                if name in default_heads:
                    head_csvs[owners[name]] = csv
                yield blob
        for package, default in defaults.items():
            yield blobs.package_blob(package, default or "", head_csvs.get(package))
        for (package, channel), held in channels.items():
            entries = (
                held[name]._replace(skip_range=skip_ranges[name] or "")
                for name in sorted(held.keys() & skip_ranges.keys())
            )
            yield blobs.channel_blob(package, channel, entries)

    def _rows(self, table: str) -> Iterator[Row]:
        if table in self._tables:
            cursor = self._database.execute(f"SELECT * FROM {table}")
            columns = [column[0] for column in cursor.description]
            for row in cursor:
                text = (cell.decode() if isinstance(cell, bytes) else cell for cell in row)
                yield dict(zip(columns, text, strict=True))

    def _by_bundle(self, table: str) -> defaultdict[str, list[Row]]:
        grouped = defaultdict(list)
        for row in self._rows(table):
            grouped[row.get("operatorbundle_name", "")].append(row)
        return grouped

    def _channels(self) -> dict[tuple[str, str], dict[str, Entry]]:
        """The links on the chain from a channel's head are `replaces`, and the others are skips."""
        rows = {row["entry_id"]: row for row in self._rows("channel_entry")}
        top = min((row["depth"] for row in rows.values()), default=0)
        on_chain = set()
        for row in rows.values():
            link = row if row["depth"] == top else None
            while link and link["entry_id"] not in on_chain:
                on_chain.add(link["entry_id"])
                link = rows.get(link["replaces"])
        channels: dict[tuple[str, str], dict[str, Entry]] = defaultdict(dict)
        for id_, row in rows.items():
            held = channels[row["package_name"], row["channel_name"]]
            name = row["operatorbundle_name"]
            entry = held.setdefault(name, Entry(name))
            if older := dig(rows.get(row["replaces"]), "operatorbundle_name"):
                if id_ in on_chain:
                    held[name] = entry._replace(replaces=max(entry.replaces, older))
                else:
                    held[name] = entry._replace(skips=(*entry.skips, older))
        return channels

    def _bundle(self, row: Row, package: str) -> tuple[Object, Object]:
        """The `olm.bundle`, and its CSV. Only a channel's head is sure to have kept its CSV."""
        name = row["name"]
        documents = yamlio.parse(row["bundle"] or "", file=f"{self._file}: {name}")
        objects = list(yamlio.load_objects(documents))
        manifests = [blobs.manifest_json(item.value) for item in objects]
        for item in objects:
            conform(item, shape_of(item.value["kind"]))
        csv: Object = next((item.value for item in objects if item.value["kind"] == CSV_KIND), {})
        properties = [_parsed(item) for item in self._properties[name]]
        for need in map(_parsed, self._dependencies[name]):
            if need["type"] in ("olm.gvk", "olm.package"):
                properties.append(blobs.requirement(Document(need, self._file)))
        if "properties" not in self._tables:
            properties += self._api_properties(name, csv)
        if not any(item["type"] == "olm.package" for item in properties):
            version = row.get("version") or dig(csv, "spec", "version", default="")
            value = {"packageName": package, "version": version}
            properties.append({"type": "olm.package", "value": value})
        blob = {
            "schema": schemas.BUNDLE,
            "name": name,
            "package": package,
            "image": row.get("bundlepath") or "",
            "properties": blobs.in_order(properties) + blobs.object_properties(manifests),
            "relatedImages": blobs.related_images(
                csv, (item["image"] for item in self._related[name] if item["image"] is not None)
            ),
        }
        return blob, csv

    def _api_properties(self, name: str, csv: Object) -> Iterator[Object]:
        for type_, relation in _RELATIONS.items():
            rows = (self._providers if relation == "owned" else self._requirers)[name]
            listed = [csvs.Api(row["group_name"], row["version"], row["kind"]) for row in rows]
            for api in listed or csvs.apis(csv, relation):
                yield blobs.gvk_property(type_, api)


def _parsed(row: Row) -> Object:
    value = json.loads(row["value"])
    if row["type"] == "olm.gvk":
        value = {key: dig(value, key, default="") for key in ("group", "kind", "version")}
    return {"type": row["type"], "value": value}
