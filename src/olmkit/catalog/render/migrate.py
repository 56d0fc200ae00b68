"""opm's `bundle-object-to-csv-metadata`: a summary of the CSV in place of inline manifests."""

from typing import Any

from olmkit.catalog import schemas
from olmkit.objects import Object, dig

# Go writes the fields marked `!` even when they are empty, and drops those that it does not know.
_DESCRIPTOR: Object = {
    "!path": "",
    "displayName": "",
    "description": "",
    "x-descriptors": [],
    "value": None,
}
_CRD = {
    "!name": "",
    "!version": "",
    "!kind": "",
    "displayName": "",
    "description": "",
    "resources": [{"!name": "", "!kind": "", "!version": ""}],
    "statusDescriptors": [_DESCRIPTOR],
    "specDescriptors": [_DESCRIPTOR],
    "actionDescriptors": [_DESCRIPTOR],
}
_API_SERVICE = {**_CRD, "!group": "", "deploymentName": "", "containerPort": 0}
_LINK = {"name": "", "url": ""}
_METADATA = {
    "annotations": {},
    "!apiServiceDefinitions": {"owned": [_API_SERVICE], "required": [_API_SERVICE]},
    "!crdDescriptions": {"owned": [_CRD], "required": [_CRD]},
    "description": "",
    "displayName": "",
    "installModes": [{"!type": "", "!supported": False}],
    "keywords": [],
    "labels": {},
    "links": [_LINK],
    "maintainers": [{"name": "", "email": ""}],
    "maturity": "",
    "minKubeVersion": "",
    "nativeAPIs": [{"!group": "", "!version": "", "!kind": ""}],
    "!provider": _LINK,
}


def to_csv_metadata(blob: Object, csv: Object | None) -> Object:
    """The migrated bundle. One with no image keeps its manifests, as OLM has no other source."""
    properties = blob.get("properties", [])
    if not blob.get("image") or csv is None:
        return blob
    if any(item.get("type") == schemas.CSV_METADATA for item in properties):
        return blob
    kept = [item for item in properties if item.get("type") != schemas.OBJECT]
    return blob | {"properties": [*kept, metadata_of(csv)]}


def metadata_of(csv: Object) -> Object:
    """The `olm.csv.metadata` property that describes a CSV."""
    spec = csv.get("spec")
    source = {
        **(spec if isinstance(spec, dict) else {}),
        "annotations": dig(csv, "metadata", "annotations"),
        "labels": dig(csv, "metadata", "labels"),
        "apiServiceDefinitions": dig(csv, "spec", "apiservicedefinitions"),
        "crdDescriptions": dig(csv, "spec", "customresourcedefinitions"),
    }
    return {"type": schemas.CSV_METADATA, "value": _project(source, _METADATA)}


def _project(value: Any, layout: Any) -> Any:
    if not layout:
        return layout if value is None else value
    if isinstance(layout, list):
        return [_project(item, layout[0]) for item in value] if isinstance(value, list) else []
    known = {key.lower(): item for key, item in value.items()} if isinstance(value, dict) else {}
    projected = {}
    for marked, inner in layout.items():
        key = marked.removeprefix("!")
        item = _project(known.get(key.lower()), inner)
        if item or key != marked or (inner is None and item is not None):
            projected[key] = item
    return projected
