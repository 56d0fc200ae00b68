"""Blobs as a stream of JSON or YAML, in opm's order and layout."""

from collections.abc import Callable, Iterable, Iterator
from typing import Any, Literal

import msgspec

from olmkit import yamlio
from olmkit.catalog import schemas
from olmkit.objects import Object

Format = Literal["json", "yaml"]

_RANK = {schemas.PACKAGE: 0, schemas.CHANNEL: 1, schemas.BUNDLE: 2, schemas.DEPRECATIONS: 4}
_OTHER = 3
_MANIFESTS = (schemas.OBJECT, schemas.CSV_METADATA)
# Each schema's fields in order, with the value to write for one that is absent. None omits it.
_FIELDS: dict[str, Object] = {
    schemas.PACKAGE: {
        "name": "",
        "defaultChannel": "",
        "icon": None,
        "description": None,
        "properties": None,
    },
    schemas.CHANNEL: {"name": "", "package": "", "entries": [], "properties": None},
    schemas.BUNDLE: {
        "name": None,
        "package": None,
        "image": "",
        "properties": None,
        "relatedImages": None,
    },
    schemas.DEPRECATIONS: {"package": "", "entries": []},
}
_ENTRY: Object = {"name": "", "replaces": None, "skips": None, "skipRange": None}


def stream(blobs: Iterable[Object], format_: Format) -> Iterator[bytes]:
    return (encode(blob, format_) for blob in sorted(blobs, key=position))


def position(blob: Object) -> tuple[bool, str, int, str]:
    """A sort key: by package, with the blobs that have none last and in their given order."""
    package, rank = schemas.package_of(blob), _RANK.get(blob["schema"], _OTHER)
    if not package:
        return True, "", 0, ""
    return False, package, rank, blob["schema"] if rank == _OTHER else blob.get("name", "")


def encode(blob: Object, format_: Format) -> bytes:
    """Unlike opm, this keeps the fields that it does not know."""
    if format_ == "yaml":
        text = yamlio.dump(_normalized(blob, lambda value: value), sort_keys=True, width=80)
        return f"---\n{text}".encode()
    compact = msgspec.json.encode(_normalized(blob, _sorted_json))
    return msgspec.json.format(compact, indent=4) + b"\n"


def _sorted_json(value: Any) -> msgspec.Raw:
    return msgspec.Raw(msgspec.json.encode(value, order="sorted"))


def _normalized(blob: Object, free_form: Callable[[Any], Any]) -> Any:
    """The blob in opm's layout. `free_form` is applied to the values that have no layout."""
    schema = blob["schema"]
    if schema not in _FIELDS:
        return free_form(blob)
    result = _laid_out(blob, {"schema": schema, **_FIELDS[schema]})
    if schema != schemas.DEPRECATIONS and "properties" in result:
        manifests_last = sorted(result["properties"], key=lambda it: it.get("type") in _MANIFESTS)
        result["properties"] = [
            _laid_out(item, {"type": ""}) | {"value": free_form(item.get("value"))}
            for item in manifests_last
        ]
    if schema == schemas.CHANNEL:
        result["entries"] = [_laid_out(entry, _ENTRY) for entry in result["entries"]]
    elif schema == schemas.BUNDLE and "relatedImages" in result:
        related = (_laid_out(item, {"name": "", "image": ""}) for item in result["relatedImages"])
        result["relatedImages"] = sorted(related, key=lambda item: item["image"])
    elif schema == schemas.DEPRECATIONS:
        result["entries"] = [
            _laid_out(entry, {"reference": {}, "message": ""})
            | {"reference": _laid_out(entry.get("reference", {}), {"schema": "", "name": None})}
            for entry in result["entries"]
        ]
    elif schema == schemas.PACKAGE and "icon" in result:
        result["icon"] = _laid_out(result["icon"], {"base64data": "", "mediatype": ""})
    return result


def _laid_out(value: Object, fields: Object) -> Object:
    known = {key: value.get(key) or default for key, default in fields.items()}
    others = {key: item for key, item in value.items() if key not in fields}
    return {key: item for key, item in known.items() if item is not None} | others
