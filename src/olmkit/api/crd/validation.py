"""Checking a resource against a CRD's OpenAPI schema, as OLM does: without CEL or defaults.

Kubernetes' validator departs from JSON Schema in its formats, its regular expressions, and its
treatment of null and of numbers. This follows Kubernetes.
"""

import json
import math
from collections.abc import Callable, Iterator
from functools import lru_cache
from typing import Any

from olmkit.api.crd import formats
from olmkit.objects import Object
from olmkit.yamlio.shapes import FieldPath

_TYPES = {
    type(None): "null",
    bool: "boolean",
    int: "integer",
    float: "number",
    str: "string",
    list: "array",
    dict: "object",
}
_SIZES: dict[type, tuple[str, str]] = {
    str: ("Length", "characters"),
    list: ("Items", "items"),
    dict: ("Properties", "properties"),
}
_FLOAT32_MAX = 3.4028235e38
_BOUNDS = ("minimum", "maximum", "multipleOf")


def checker(schema: Object, *, bounds: bool = False) -> Callable[[Object], list[str]]:
    """A function that gives a resource's faults. They omit values, which may be secret.

    With `bounds`, a number is also at fault if its schema has a bound that its type cannot hold.
    OLM refuses that, though most API servers do not.
    """

    def faults(resource: Object) -> list[str]:
        try:
            found = list(_faults(resource, schema, (), bounds))
        except (AttributeError, TypeError):
            return []  # the API server refuses such a schema, with the better message
        return [f"{'.'.join(map(str, path)) or 'the resource'}: {text}" for path, text in found]

    return faults


def _faults(
    value: Any, schema: Object, path: FieldPath, bounds: bool
) -> Iterator[tuple[FieldPath, str]]:
    schema = {key: item for key, item in schema.items() if item not in (None, "", [])}
    yield from ((path, text) for text in _own_faults(value, schema, bounds))
    if value is None:
        return

    def passes(part: Object) -> bool:
        return not any(_faults(value, part, path, bounds))

    for part in schema.get("allOf", ()):
        yield from _faults(value, part, path, bounds)
    if "anyOf" in schema and not any(map(passes, schema["anyOf"])):
        yield path, "the value fits none of the schemas in anyOf"
    if "oneOf" in schema and (count := sum(map(passes, schema["oneOf"]))) != 1:
        yield path, f"the value fits {count} of the schemas in oneOf, and must fit one"
    if "not" in schema and passes(schema["not"]):
        yield path, "the value fits the schema in `not`"
    for step, item, part in _children(value, schema):
        if isinstance(part, dict):
            yield from _faults(item, part, (*path, step), bounds)
        elif part is False:
            yield (*path, step), "the field is not allowed"


def _children(value: Any, schema: Object) -> Iterator[tuple[str | int, Any, object]]:
    """Each field or item, with its schema."""
    if isinstance(value, dict):
        named, others = schema.get("properties", {}), schema.get("additionalProperties")
        yield from ((key, item, named.get(key, others)) for key, item in value.items())
    elif isinstance(value, list):
        items = schema.get("items")
        parts = items if isinstance(items, list) else [items] * len(value)
        yield from zip(range(len(value)), value, parts, strict=False)


def _own_faults(value: Any, schema: Object, bounds: bool) -> Iterator[str]:
    """What is wrong with the value itself, whatever it holds."""
    is_either = schema.get("x-kubernetes-int-or-string")
    types = ["integer", "string"] if is_either else list(filter(None, [schema.get("type")]))
    format_ = formats.find(schema.get("format", ""))
    if types and not _has_type(value, types, schema, is_formatted=format_ is not None):
        yield f"the value is not of type {' or '.join(map(json.dumps, types))}"
    # Kubernetes finds null in no enum, even in one that lists it.
    if "enum" in schema and (value is None or not any(_same(value, it) for it in schema["enum"])):
        yield f"the value is not one of {json.dumps(schema['enum'], default=str)}"
    if type(value) in _SIZES:
        yield from _size_faults(value, schema)
    if isinstance(value, str):
        if "pattern" in schema and not _matcher(schema["pattern"])(value):
            yield f'the value does not match "{schema["pattern"]}"'
        if format_ and not format_(value):
            yield f'the value is not in the format "{schema["format"]}"'
    elif isinstance(value, dict):
        missing = (name for name in dict.fromkeys(schema.get("required", ())) if name not in value)
        yield from (f'"{name}" is a required property' for name in missing)
    elif type(value) in (int, float):
        yield from _number_faults(value, schema)
        yield from _range_faults(value, schema, _BOUNDS if bounds else ())


def _has_type(value: Any, types: list[str], schema: Object, *, is_formatted: bool) -> bool:
    match _TYPES.get(type(value)):
        case "null":
            return bool(schema.get("nullable"))
        case "integer" | "number":
            return "number" in types or ("integer" in types and _is_whole(value))
        case "array" if is_formatted and types == ["string"]:
            return True  # Kubernetes takes any list for the bytes of such a string
        case found:
            return found in types


def _is_whole(number: float) -> bool:
    """Within the rounding error that Kubernetes allows."""
    if isinstance(number, int):
        return -(2**63) <= number < 2**63
    return abs(number) < 2**53 and math.isclose(number, round(number))


def _same(one: Any, other: Any) -> bool:
    return bool(one == other) and isinstance(one, bool) == isinstance(other, bool)


def _size_faults(value: Any, schema: Object) -> Iterator[str]:
    keyword, unit = _SIZES[type(value)]
    if len(value) < (least := schema.get(f"min{keyword}", 0)):
        yield f"the value has fewer than {least} {unit}"
    if len(value) > (most := schema.get(f"max{keyword}", math.inf)):
        yield f"the value has more than {most} {unit}"


def _number_faults(value: float, schema: Object) -> Iterator[str]:
    for key, sign, word in (("minimum", -1, "less"), ("maximum", 1, "greater")):
        if key in schema and sign * value > sign * schema[key]:
            yield f"the value is {word} than the {key} of {schema[key]}"
        elif value == schema.get(key) and schema.get(f"exclusive{key.title()}"):
            yield f"the value equals the exclusive {key} of {schema[key]}"
    if (factor := schema.get("multipleOf")) is None:
        return
    if isinstance(value, int):  # for an integer, Kubernetes drops the factor's fraction
        is_multiple = factor >= 1 and value % int(factor) == 0
    else:
        is_multiple = factor > 0 and _is_whole(value / factor)
    if not is_multiple:
        yield f"the value is not a multiple of {factor}"


def _range_faults(value: float, schema: Object, bounds: tuple[str, ...]) -> Iterator[str]:
    type_, format_ = schema.get("type"), schema.get("format")
    limit = 2**31 if format_ == "int32" else 2**63

    def fits(number: float) -> bool:
        if type_ == "integer":
            return number % 1 == 0 and -limit <= number < limit
        return (type_, format_) != ("number", "float") or abs(number) <= _FLOAT32_MAX

    if format_ in ("int32", "float") and not fits(value):
        yield f'the value is out of range for the format "{format_}"'
    for key in bounds:
        # Go reads each bound as a float, which rounds the ends of int64 out of its range.
        if key in schema and not (fits(bound := float(schema[key])) and bound != -(2**63)):
            yield f"the schema's {key} does not fit the type {format_ or type_}"


@lru_cache(maxsize=256)
def _matcher(pattern: str) -> Callable[[str], object]:
    """Go's regular expressions are RE2's, which also take linear time on any input."""
    import re2  # type: ignore[import-untyped]

    options = re2.Options()
    options.log_errors = False
    try:
        compiled = re2.compile(pattern.encode(errors="replace"), options)
    except re2.error:
        return lambda _: True  # the API server refuses such a schema
    return lambda text: compiled.search(text.encode(errors="replace"))
