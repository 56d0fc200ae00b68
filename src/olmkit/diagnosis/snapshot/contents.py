"""Catalogs and bundles, reduced to what planning reads. No manifest reaches a snapshot whole."""

import hashlib
import json
from collections.abc import Iterator, Sequence
from itertools import product

from olmkit.api import csv as csvs
from olmkit.api import kinds as olm
from olmkit.api.csv import Api
from olmkit.catalog import schemas
from olmkit.catalog.model import Catalog, CatalogBundle
from olmkit.diagnosis.snapshot.fields import resolved_properties, shape_of
from olmkit.diagnosis.snapshot.model import Needs
from olmkit.objects import Object, dig
from olmkit.yamlio import Document
from olmkit.yamlio.shapes import conform

_KEY = "olmkit.key"


def key_of(bundle: CatalogBundle) -> str:
    """A name for a bundle's manifests, which is the same before and after `reduced`."""
    if keys := bundle.values(_KEY):
        return str(keys[0])
    inline = [dig(value, "data") for value in bundle.values(schemas.OBJECT)]
    digest = hashlib.sha256(repr([bundle.image, *inline]).encode()).hexdigest()
    return f"{bundle.name}@{digest[:12]}"


def reduced(catalog: Catalog) -> list[Object]:
    """The catalog's blobs with the edges, the deprecations, and the properties that OLM reads."""
    rules = cel_rules(catalog)
    blobs: list[Object] = []
    for name, package in catalog.packages.items():
        default = {"defaultChannel": package.default_channel}
        blobs.append({"schema": schemas.PACKAGE, "name": name} | default)
        for channel in package.channels.values():
            entries = [entry.to_json() for entry in channel.entries]
            fields = {"package": name, "name": channel.name, "entries": entries}
            blobs.append({"schema": schemas.CHANNEL} | fields)
        for bundle in package.bundles.values():
            kept = list(_properties(bundle, rules))
            fields = {"package": name, "name": bundle.name, "properties": kept}
            blobs.append({"schema": schemas.BUNDLE} | fields)
        notices = [
            {"reference": {"schema": schema, "name": subject}, "message": message}
            for (schema, subject), message in package.deprecations.items()
        ]
        if notices:
            blobs.append({"schema": schemas.DEPRECATIONS, "package": name, "entries": notices})
    return blobs


def cel_rules(catalog: Catalog) -> str:
    """The text of all its constraints, for `resolved_properties`."""
    bundles = (bundle for item in catalog.packages.values() for bundle in item.bundles.values())
    return " ".join({str(value) for it in bundles for value in it.values("olm.constraint")})


def _properties(bundle: CatalogBundle, rules: str) -> Iterator[Object]:
    yield from json.loads(resolved_properties(bundle.properties, rules))["properties"]
    yield {"type": _KEY, "value": key_of(bundle)}
    for described in bundle.values(schemas.CSV_METADATA):
        kept = {key: dig(described, key) for key in ("minKubeVersion", "nativeAPIs")}
        yield {"type": schemas.CSV_METADATA, "value": kept}


def needs_of_manifests(objects: Sequence[Object]) -> Needs:
    """Of a bundle as its author wrote it. A field of the wrong type counts as absent."""
    found = (obj for obj in objects if obj.get("kind") == olm.CSV.name)
    csv = olm.CSV.new("", spec=dig(next(found, None), "spec"))
    conform(Document(csv, ""), shape_of(csv))
    return needs_of(csv, list(map(Api.of, objects)))


def needs_of(csv: Object, shipped: Sequence[Api]) -> Needs:
    # OLM's status repeats the native APIs, which older dumps have nowhere else.
    checked = dig(csv, "status", "requirementStatus", default=())
    native = [*dig(csv, "spec", "nativeAPIs", default=())]
    native += (item for item in checked if not item.get("name"))
    hooks = (rule for hook in csvs.webhooks(csv) for rule in hook.get("rules", ()))
    grants = csvs.permissions(csv, "permissions") + csvs.permissions(csv, "clusterPermissions")
    rules = (rule for grant in grants for rule in grant.get("rules", ()))
    intercepted = (it for rule in hooks for it in _named(rule, "apiGroups", "apiVersions"))
    return Needs(
        dig(csv, "spec", "minKubeVersion", default=""),
        _pairs(iter(shipped)),
        _pairs(map(Api.from_json, native)),
        _pairs(intercepted),
        tuple(sorted({(it[0], it[1]) for rule in rules for it in _named(rule, "apiGroups")})),
    )


def _named(rule: Object, *fields: str) -> Iterator[tuple[str, ...]]:
    """Each combination of the rule's fields with one of its resources, less any subresource."""
    resources = [name.partition("/")[0] for name in rule.get("resources", ())]
    return product(*(rule.get(field, ()) for field in fields), resources)


def _pairs(apis: Iterator[tuple[str, ...]]) -> tuple[tuple[str, str], ...]:
    return tuple(
        sorted({(f"{group}/{version}".lstrip("/"), name) for group, version, name in apis})
    )
