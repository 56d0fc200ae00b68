"""The schema extensions that tell server-side apply how to merge lists and maps."""

from collections.abc import Iterator

from olmkit.lint.apiserver import names
from olmkit.lint.node import Node, Refusal, repeated

_LIST_TYPE = "x-kubernetes-list-type"
_MAP_TYPE = "x-kubernetes-map-type"
_KEYS = "x-kubernetes-list-map-keys"
_CHOICES = {
    _LIST_TYPE: ("array", ("atomic", "set", "map")),
    _MAP_TYPE: ("object", ("atomic", "granular")),
}


def refusals(node: Node) -> Iterator[Refusal]:
    schema = node.value
    for key, (type_, choices) in _CHOICES.items():
        if key in schema:
            yield from names.one_of(node.at(key), choices, optional=False)
            if schema.get("type") != type_:
                yield node.at(key), f"needs type {type_}"
    merging = schema.get(_LIST_TYPE)
    if schema.get(_KEYS) and merging != "map":
        yield node.at(_KEYS), f"needs {_LIST_TYPE}: map"
    if merging in ("set", "map"):
        if node.get("items", "nullable"):
            yield node.at("items", "nullable"), f"cannot be true in a list of type {merging}"
        yield from _set_items(node.at("items")) if merging == "set" else _map_keys(node)


def _set_items(items: Node) -> Iterator[Refusal]:
    if items.get("type") == "array" and items.get(_LIST_TYPE) not in (None, "atomic"):
        yield items.at(_LIST_TYPE), "must be atomic in an item of a set"
    if items.get("type") == "object" and items.get(_MAP_TYPE) != "atomic":
        yield items.at(_MAP_TYPE), "must be atomic in an item of a set"


def _map_keys(node: Node) -> Iterator[Refusal]:
    items, keys = node.at("items"), node.each(_KEYS)
    if not keys:
        yield node.at(_KEYS), "is required in a list of type map"
    if items.get("type") != "object":
        yield items.at("type"), "must be object in a list of type map"
        return
    yield from ((key, "is repeated") for key in repeated(keys))
    for key in keys:
        field = items.at("properties", key.value)
        if field.value is None:
            yield key, "must name a property of the items"
        elif field.get("type") in ("array", "object") or field.get("nullable"):
            yield field, "is a key of its list, so it must be a scalar that is not nullable"
        elif key.value not in (items.get("required") or ()) and field.get("default") is None:
            yield field, "is a key of its list, so it must be required or have a default"
