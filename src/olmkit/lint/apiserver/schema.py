"""A CRD's OpenAPI schema: the keywords that Kubernetes forbids, and what makes it structural."""

from typing import Any, NamedTuple

from olmkit.api.crd import pruning, validation
from olmkit.api.crd.pruning import PRESERVE
from olmkit.lint.apiserver import expressions, names
from olmkit.lint.node import FieldErrors, Node
from olmkit.objects import Object
from olmkit.yamlio.shapes import FieldPath, dotted

_INT_OR_STRING = "x-kubernetes-int-or-string"
_EMBEDDED = "x-kubernetes-embedded-resource"
_LIST_TYPE = "x-kubernetes-list-type"
_MAP_TYPE = "x-kubernetes-map-type"
_KEYS = "x-kubernetes-list-map-keys"
_MERGE_STRATEGIES = {
    _LIST_TYPE: ("array", ("atomic", "set", "map")),
    _MAP_TYPE: ("object", ("atomic", "granular")),
}
_FAULTS_SHOWN = 5

_TYPES = ("string", "integer", "number", "boolean", "array", "object")
_UNSUPPORTED = ("id", "$ref", "additionalItems", "patternProperties", "definitions", "dependencies")
_INT_OR_STRING_ANY_OF = [{"type": "integer"}, {"type": "string"}]
_PLAIN_KEYWORDS = frozenset({"type", "description", "format", "required", "properties", "enum"})
_NOT_IN_A_JUNCTOR = ("type", "title", "description", "nullable", "default", "additionalProperties")
_NOT_BESIDE_STATUS = (
    *("allOf", "anyOf", "oneOf", "not", "enum", "default", "minProperties", "maxProperties"),
    *(_EMBEDDED, _MAP_TYPE),
)


class _Subschema(NamedTuple):
    """One schema within the whole."""

    node: Node
    in_junctor: bool
    """Whether it is under allOf, anyOf, oneOf or not, and so may only restrict values."""
    has_old_self: bool
    """Whether the API server can pair its value with the previous one."""


class Admission(NamedTuple):
    stored: Any
    faults: list[str]
    """Why the API server would refuse the value. CEL rules are not evaluated."""
    pruned: list[str]
    """The fields that the schema does not know."""


def admit(value: Any, schema: Object, *, is_resource: bool, defaults: bool = True) -> Admission:
    """Treat a value as the API server does: prune it, default it, and then validate it."""
    stored = pruning.store(value, schema, is_resource=is_resource, defaults=defaults)
    faults = validation.checker(stored.schema)(stored.value)[:_FAULTS_SHOWN]
    return Admission(stored.value, faults, list(map(dotted, stored.pruned)))


def validate(root: Node, *, beta: bool, prunes: bool, has_status: bool) -> FieldErrors:
    subschemas = _subschemas(root)
    # v1beta1 asks for a structural schema only once a CRD uses something that depends on one.
    keywords = (key for it in subschemas for key, value in it.node.value.items() if value)
    structural = prunes or any(key.startswith("x-kubernetes-") for key in keywords)
    yield from _root(root, has_status=has_status, structural=structural)
    for node, in_junctor, has_old_self in subschemas:
        yield from _keywords(node, beta=beta)
        yield from _merge_strategy(node)
        if structural and (reason := expressions.pattern_complaint(node.text("pattern"))):
            yield node.at("pattern"), f"is not a regular expression that Go accepts: {reason}"
        if structural and in_junctor:
            yield from _only_restricts(node)
        elif structural:
            yield from _typed(node)
            yield from _default(node)
            is_root = node.path == root.path
            yield from expressions.validate(node, is_root=is_root, has_old_self=has_old_self)


def _subschemas(root: Node) -> list[_Subschema]:
    """The schemas that could be invalid. One with only a type and a description cannot."""
    found = []

    def visit(schema: Any, path: FieldPath, in_junctor: bool, has_old_self: bool) -> None:
        if not isinstance(schema, dict):
            return
        for name, child in schema.get("properties", {}).items():
            visit(child, (*path, "properties", name), in_junctor, has_old_self)
        type_ = schema.get("type")
        is_plain = schema.keys() <= _PLAIN_KEYWORDS and type_ in _TYPES and type_ != "array"
        if is_plain and not in_junctor:
            return
        found.append(_Subschema(Node(schema, root.document, path), in_junctor, has_old_self))
        for key in ("items", "additionalProperties", "not"):
            pairs = key != "items" or schema.get(_LIST_TYPE) == "map"
            visit(schema.get(key), (*path, key), in_junctor or key == "not", has_old_self and pairs)
        for key in ("allOf", "anyOf", "oneOf"):
            if key in schema and (key, schema[key]) != ("anyOf", _INT_OR_STRING_ANY_OF):
                for index, child in enumerate(schema[key]):
                    visit(child, (*path, key, index), True, has_old_self)

    visit(root.value, root.path, in_junctor=False, has_old_self=True)
    return found


def _root(root: Node, *, has_status: bool, structural: bool) -> FieldErrors:
    if root.get("nullable"):
        yield root.at("nullable"), "cannot be true at the root"
    for key in _NOT_BESIDE_STATUS if has_status else ():
        if root.get(key):
            yield root.at(key), "is not allowed at the root when the status subresource is on"
    if (has_status or structural) and root.get("type") not in (None, "object"):
        yield root.at("type"), "must be object at the root"
    if not structural:
        return
    if root.get("additionalProperties") is not None:
        yield root.at("additionalProperties"), "must not be used at the root"
    yield from _resource_fields(root)
    metadata = root.at("properties", "metadata")
    extras = [n for n in metadata.each() if n.value and n.key not in ("type", "properties")]
    extras += [n for n in metadata.each("properties") if n.key not in ("name", "generateName")]
    for extra in extras:
        yield extra, "is not allowed: metadata may only restrict name and generateName"
    implicit = map(root.at("properties").at, pruning.IMPLICIT_FIELDS)
    for field in (*implicit, *metadata.each("properties")):
        if field.get("default") is not None:
            yield field.at("default"), "must not be set in apiVersion, kind or metadata"
    yield from _junctors_name_known_fields(root.value, root)


def _resource_fields(node: Node) -> FieldErrors:
    for name, type_ in pruning.IMPLICIT_FIELDS.items():
        field = node.at("properties", name)
        if field.value is not None and field.get("type") != type_:
            yield field.at("type"), f"must be {type_}"


def _keywords(node: Node, *, beta: bool) -> FieldErrors:
    schema = node.value
    yield from ((node.at(key), "is not supported") for key in _UNSUPPORTED if schema.get(key))
    if schema.get("type") == "null":
        yield node.at("type"), "cannot be null; use nullable"
    elif not beta:
        yield from names.one_of(node.at("type"), _TYPES)
    if schema.get("uniqueItems"):
        yield node.at("uniqueItems"), "cannot be true; use x-kubernetes-list-type: set"
    if schema.get("properties") and schema.get("additionalProperties", True) is not True:
        yield node.at("additionalProperties"), "and properties are mutually exclusive"
    if isinstance(schema.get("items"), list) and schema["items"]:
        yield node.at("items"), "must be one schema, not a list"
    if schema.get(PRESERVE) is False:
        yield node.at(PRESERVE), "must be true or absent"
    if beta and schema.get("default") is not None:
        yield node.at("default"), "cannot be set in a v1beta1 CRD; use apiextensions.k8s.io/v1"


def _typed(node: Node) -> FieldErrors:
    schema = node.value
    if not (schema.get("type") or schema.get(_INT_OR_STRING) or schema.get(PRESERVE)):
        yield node.at("type"), "is required, for the schema to be structural"
    if schema.get("type") == "array" and "items" not in schema:
        yield node.at("items"), "is required for an array"
    if schema.get("$schema"):
        yield node.at("$schema"), "is not supported"
    for key in (PRESERVE, _EMBEDDED) if schema.get(_INT_OR_STRING) else ():
        if schema.get(key):
            yield node.at(key), f"cannot be combined with {_INT_OR_STRING}"
    if schema.get(_EMBEDDED):
        yield from _resource_fields(node)
        described = schema.get("properties") or schema.get(PRESERVE)
        if schema.get("type") != "object" or "additionalProperties" in schema or not described:
            yield node.at(_EMBEDDED), f"needs type object, with properties or {PRESERVE}"


def _only_restricts(node: Node) -> FieldErrors:
    reason = "is not allowed inside allOf, anyOf, oneOf or not, for the schema to be structural"
    for child in node.each():
        shapes = child.key in _NOT_IN_A_JUNCTOR or child.key.startswith("x-kubernetes-")
        if shapes and (child.value or (child.key == "default" and child.value is not None)):
            yield child, reason
    if node.get("properties", "metadata") is not None:
        yield node.at("properties", "metadata"), reason


def _junctors_name_known_fields(schema: Object, restriction: Node) -> FieldErrors:
    """The API server checks this for the root's junctors alone."""
    clauses = [clause for key in ("allOf", "anyOf", "oneOf") for clause in restriction.each(key)]
    for clause in (*clauses, restriction.at("not")):
        if clause.value:
            yield from _known_fields(schema, clause)


def _known_fields(schema: Object, clause: Node) -> FieldErrors:
    yield from _junctors_name_known_fields(schema, clause)
    pairs = [(schema.get("properties", {}).get(n.key), n) for n in clause.each("properties")]
    if isinstance(clause.get("items"), dict):
        pairs.append((schema.get("items"), clause.at("items")))
    for outside, inside in pairs:
        if isinstance(outside, dict):
            yield from _known_fields(outside, inside)
        else:
            yield inside, "must also be specified outside allOf, anyOf, oneOf and not"


def _default(node: Node) -> FieldErrors:
    default = node.at("default")
    if default.value is None:
        return
    admission = admit(default.value, node.value, is_resource=False, defaults=False)
    if admission.pruned:
        yield default, f"must not have unknown fields: {', '.join(admission.pruned)}"
    if admission.faults:
        fault = admission.faults[0].removeprefix("the resource: ")
        yield default, f"does not fit its own schema: {fault}"


def _merge_strategy(node: Node) -> FieldErrors:
    """The extensions that tell server-side apply how to merge lists and maps."""
    schema = node.value
    for key, (type_, choices) in _MERGE_STRATEGIES.items():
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


def _set_items(items: Node) -> FieldErrors:
    if items.get("type") == "array" and items.get(_LIST_TYPE) not in (None, "atomic"):
        yield items.at(_LIST_TYPE), "must be atomic in an item of a set"
    if items.get("type") == "object" and items.get(_MAP_TYPE) != "atomic":
        yield items.at(_MAP_TYPE), "must be atomic in an item of a set"


def _map_keys(node: Node) -> FieldErrors:
    items, keys = node.at("items"), node.each(_KEYS)
    if not keys:
        yield node.at(_KEYS), "is required in a list of type map"
    if items.get("type") != "object":
        yield items.at("type"), "must be object in a list of type map"
        return
    yield from names.distinct(keys)
    for key in keys:
        field = items.at("properties", key.value)
        if field.value is None:
            yield key, "must name a property of the items"
        elif field.get("type") in ("array", "object") or field.get("nullable"):
            yield field, "is a key of its list, so it must be a scalar that is not nullable"
        elif key.value not in (items.get("required") or ()) and field.get("default") is None:
            yield field, "is a key of its list, so it must be required or have a default"
