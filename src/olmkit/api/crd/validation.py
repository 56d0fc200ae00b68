"""Checking a resource against a CRD's OpenAPI schema, as OLM does: without CEL or defaults."""

import json
from collections.abc import Callable
from typing import Any

from olmkit.objects import Object

# Only these reach the validator, so it never follows a `$ref`.
_PLAIN = frozenset(
    {"type", "enum", "required", "pattern", "format", "multipleOf", "uniqueItems"}
    | {"minimum", "maximum", "exclusiveMinimum", "exclusiveMaximum"}
    | {end + unit for end in ("min", "max") for unit in ("Length", "Items", "Properties")}
)
_NESTED = ("items", "additionalProperties", "not", "allOf", "anyOf", "oneOf")
_FORMATS = ("date-time", "ipv4", "ipv6")  # those that Kubernetes and JSON Schema read alike
# The API server ignores every other format.
_KNOWN_FORMATS = frozenset(
    {"bsonobjectid", "uri", "email", "hostname", "ipv4", "ipv6", "cidr", "mac", "byte", "password"}
    | {"uuid", "uuid3", "uuid4", "uuid5", "isbn", "isbn10", "isbn13", "creditcard", "ssn"}
    | {"hexcolor", "rgbcolor", "date", "duration", "datetime", "k8sshortname", "k8slongname"}
)


def checker(schema: Object) -> Callable[[Object], list[str]]:
    """A function that gives a resource's faults. They omit values, which may be secret."""
    import jsonschema_rs

    try:
        validator = jsonschema_rs.Draft4Validator(_translate(schema), mask="the value")
    except ValueError:
        return lambda _: []  # the API server refuses such a schema, with the better message

    def faults(resource: Object) -> list[str]:
        return [
            f"{'.'.join(map(str, error.instance_path)) or 'the resource'}: {error.message}"
            for error in validator.iter_errors(resource)
        ]

    return faults


def _translate(schema: Any) -> Any:
    """A schema, or a list of them, in JSON Schema's fourth draft."""
    if isinstance(schema, list):
        return [_translate(item) for item in schema]
    if not isinstance(schema, dict):
        return schema
    given = {key: value for key, value in schema.items() if value not in (None, "", [])}
    result = {key: value for key, value in given.items() if key in _PLAIN}
    result |= {key: _translate(given[key]) for key in _NESTED if key in given}
    if isinstance(properties := given.get("properties"), dict):
        result["properties"] = {name: _translate(item or {}) for name, item in properties.items()}
    _drop_unsupported(result)
    # Kubernetes accepts any list for a string that has a format, and so does OLM.
    if (
        given.get("type") == "string"
        and str(given.get("format")).replace("-", "") in _KNOWN_FORMATS
    ):
        result["type"] = ["string", "array"]
    if given.get("x-kubernetes-int-or-string"):
        result["type"] = ["integer", "string"]
    if given.get("nullable") and (types := result.get("type")):
        result["type"] = [*types, "null"] if isinstance(types, list) else [types, "null"]
    return result


def _drop_unsupported(schema: Object) -> None:
    """Remove what Kubernetes accepts and the validator would refuse the whole schema for."""
    import jsonschema_rs

    if schema.get("format") not in _FORMATS:
        schema.pop("format", None)
    for flag, bound in (("exclusiveMinimum", "minimum"), ("exclusiveMaximum", "maximum")):
        if bound not in schema:
            schema.pop(flag, None)
    for key in ("enum", "required"):
        if isinstance(schema.get(key), list):
            schema[key] = list({json.dumps(item): item for item in schema[key]}.values())
    if "pattern" in schema:
        try:
            jsonschema_rs.Draft4Validator({"pattern": schema["pattern"]})
        except ValueError:
            del schema["pattern"]  # Go's dialect has a few escapes of its own
