"""The ways in which a new schema accepts or keeps less than the old one."""

from collections.abc import Iterator
from typing import NamedTuple

from olmkit.api.crd.pruning import PRESERVE, items_of
from olmkit.objects import Object
from olmkit.yamlio.shapes import FieldPath

_LOWER = ("minimum", "minLength", "minItems", "minProperties")
_UPPER = ("maximum", "maxLength", "maxItems", "maxProperties")
_OPAQUE = ("pattern", "multipleOf", "exclusiveMinimum", "exclusiveMaximum", "oneOf", "not")


class Change(NamedTuple):
    path: FieldPath
    """The place in the new schema."""
    text: str
    is_removal: bool = False
    is_certain: bool = False
    """Whether every resource with a spec is affected, and not only those that use the field."""


def changes(
    old: Object, new: Object | None, *, prunes: bool, field: str = "", path: FieldPath = ()
) -> Iterator[Change]:
    """Both schemas must be well typed, as the API server or Go's decoder leaves them."""
    if new is None or old == new:
        return
    # A resource is an object, whether or not its old schema said so.
    for key, text in _stricter(old if field else {"type": "object"} | old, new):
        yield Change((*path, key), f"{field or 'the resource'}: {text}")
    was = old.get("properties", {})
    for index, name in enumerate(new.get("required", ())):
        if name not in old.get("required", ()) and "default" not in was.get(name, ()):
            impossible = prunes and bool(was) and name not in was and not old.get(PRESERVE)
            place, text = (*path, "required", index), f"{field}.{name}: is now required"
            yield Change(place, text, is_certain=impossible and field == ".spec")
    for name, schema in was.items():
        child, place = new.get("properties", {}).get(name), (*path, "properties", name)
        if child is not None:
            yield from changes(schema, child, prunes=prunes, field=f"{field}.{name}", path=place)
        elif prunes and not _keeps(new, name, is_root=not field):
            yield Change(place, f"{field}.{name}", is_removal=True)
    others = "additionalProperties"
    for key, suffix, before, after in (
        ("items", "[]", items_of(old), items_of(new)),
        (others, ".*", old.get(others), new.get(others)),
    ):
        if key in old and key in new and isinstance(before, dict) and isinstance(after, dict):
            inner = field + suffix
            yield from changes(before, after, prunes=prunes, field=inner, path=(*path, key))
    if prunes and old.get(PRESERVE) and "items" not in old and not _keeps(new, "", is_root=False):
        yield Change(path, f"{field}.*, since {PRESERVE} is gone", is_removal=True)
    elif prunes and old.get("additionalProperties") and not _keeps(new, "", is_root=False):
        yield Change(path, f"{field}.*, since additionalProperties is gone", is_removal=True)


def _keeps(schema: Object, name: str, *, is_root: bool) -> bool:
    implicit = is_root and name in ("apiVersion", "kind", "metadata")
    return implicit or bool(schema.get(PRESERVE) or schema.get("additionalProperties"))


def _stricter(old: Object, new: Object) -> Iterator[tuple[str, str]]:
    """Keywords of one schema that became stricter, each with what to say about it."""
    before, after = old.get("type"), new.get("type")
    if after and before != after and (before, after) != ("integer", "number"):
        yield "type", f"the type changes from {before or 'any'} to {after}"
    if new.get("enum") and not old.get("enum"):
        yield "enum", "is now limited to a list of values"
    elif new.get("enum") and (lost := [item for item in old["enum"] if item not in new["enum"]]):
        yield "enum", f"no longer allows {', '.join(map(str, lost))}"
    for key in (key for key in _LOWER + _UPPER if key in new):
        bound = old.get(key, 0 if key in _LOWER[1:] else None)
        if bound is None or (new[key] > bound if key in _LOWER else new[key] < bound):
            yield key, f"{key} is now {new[key]}"
    for key in _OPAQUE:
        if new.get(key) and new[key] != old.get(key):
            yield key, f"{key} is {'different' if key in old else 'new'}"
    if old.get("nullable") and not new.get("nullable"):
        yield "nullable", "can no longer be null"
