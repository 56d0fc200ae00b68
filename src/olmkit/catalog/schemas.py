"""The kinds of blob in a file-based catalog, and their shapes."""

from contextlib import suppress
from functools import reduce
from operator import or_
from types import GenericAlias
from typing import Any, Final

import msgspec

from olmkit.bundle.problems import Problems
from olmkit.catalog.properties import SHAPES
from olmkit.objects import Object, dig
from olmkit.yamlio import Document
from olmkit.yamlio.shapes import Shape, conform

PACKAGE: Final = "olm.package"
CHANNEL: Final = "olm.channel"
BUNDLE: Final = "olm.bundle"
DEPRECATIONS: Final = "olm.deprecations"

# The two types of property that carry manifests.
OBJECT: Final = "olm.bundle.object"
CSV_METADATA: Final = "olm.csv.metadata"

IGNORE_IT = "If it is no part of the catalog, list it in an .indexignore file."

Key = tuple[str, str, str]
"""A blob's package, schema and name."""

_ANY: Shape = {"name": str, "package": str}
_NAMED: Shape = {**_ANY, "properties": [{"type": str, "value": object}]}
KNOWN: dict[str, Shape] = {
    PACKAGE: {
        **_NAMED,
        "defaultChannel": str,
        "description": str,
        "icon": {"base64data": str, "mediatype": str},
    },
    CHANNEL: {
        **_NAMED,
        "entries": [{"name": str, "replaces": str, "skips": [str], "skipRange": str}],
    },
    BUNDLE: {**_NAMED, "image": str, "relatedImages": [{"name": str, "image": str}]},
    DEPRECATIONS: {
        **_ANY,
        "entries": [{"reference": {"schema": str, "name": str}, "message": str}],
    },
}


def _as_type(shape: Shape, tag: str | None = None) -> Any:
    if type(shape) is list:
        return GenericAlias(list, _as_type(shape[0]))
    if type(shape) is not dict:
        return shape
    fields = [(key, _as_type(inner), None) for key, inner in shape.items()]
    tag_field = "schema" if tag else None
    return msgspec.defstruct("_", fields, tag=tag, tag_field=tag_field, forbid_unknown_fields=True)


# Nearly every blob needs no repair, which msgspec can tell ten times faster than a walk in Python.
_WELL_TYPED = reduce(or_, (_as_type(shape, schema) for schema, shape in KNOWN.items()))


def package_of(blob: Object) -> str:
    return str(blob.get("name" if blob["schema"] == PACKAGE else "package", ""))


def fold_keys(value: Any, shape: Shape) -> None:
    """Respell keys that differ from the shape's only in case, as Go's JSON reader takes them."""
    if type(value) is list and type(shape) is list:
        for item in value:
            fold_keys(item, shape[0])
    elif type(value) is dict and isinstance(shape, dict) and str not in shape:
        for key in value.keys() - shape.keys():
            for known in shape.keys() - value.keys():
                if known.lower() == key.lower():
                    value[known] = value.pop(key)
        for key, inner in shape.items():
            if type(inner) is not type:
                fold_keys(value.get(key), inner)


def check_blob(document: Document, problems: Problems) -> bool:
    """Whether the document is a blob. Its wrongly typed fields are reported and removed."""
    with suppress(msgspec.ValidationError):
        msgspec.convert(document.value, _WELL_TYPED)
        _fold_properties(document.value)
        return True
    fold_keys(document.value, {"schema": str})
    schema = dig(document.value, "schema")
    if not schema or not isinstance(schema, str):
        problems.refuse(document.error("not a catalog object: it has no schema"), IGNORE_IT)
        return False
    shape = KNOWN.get(schema, _ANY)
    fold_keys(document.value, shape)
    for key in (key for key in _ANY if document.value.get(key, "") is None):
        # opm takes a null for an absent field everywhere else.
        problems.note(document.error(f"{key} has no value", key), "Set it, or remove it.")
    for mistake in conform(document, shape):
        problems.refuse(mistake)
    _fold_properties(document.value)
    return True


def _fold_properties(blob: Object) -> None:
    for item in blob.get("properties", ()) if blob["schema"] == BUNDLE else ():
        value, shape = item.get("value"), SHAPES.get(item.get("type"))
        if type(value) is dict and isinstance(shape, dict) and not value.keys() <= shape.keys():
            fold_keys(value, shape)


def key_of(blob: Object) -> Key:
    return package_of(blob), blob["schema"], blob.get("name", "")
