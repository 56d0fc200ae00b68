"""A value under a CRD's schema, as the API server admits it: pruned, defaulted, then checked."""

import re
from typing import Any, NamedTuple

from olmkit.api import crd_schema
from olmkit.objects import Object
from olmkit.yamlio.shapes import FieldPath, dotted

IMPLICIT_FIELDS = {"apiVersion": "string", "kind": "string", "metadata": "object"}
"""What every resource has, whatever its schema says, with the types."""

_FAULTS_SHOWN = 5
_STEP = r"\.([^.\[\]]+)|\['([^']*)'\]"


class Admission(NamedTuple):
    stored: Any
    faults: list[str]
    """Why the API server would refuse the value. CEL rules are not evaluated."""
    pruned: list[str]
    """The fields that the schema does not know."""


def admit(value: Any, schema: Object, *, is_resource: bool, defaults: bool = True) -> Admission:
    walk = _Walk(defaults)
    visited: Object = {}
    stored = walk.store(value, schema, visited, (), is_resource=is_resource)
    return Admission(stored, crd_schema.checker(visited)(stored)[:_FAULTS_SHOWN], walk.pruned)


class _Walk:
    def __init__(self, defaults: bool) -> None:
        self.defaults = defaults
        self.pruned: list[str] = []

    def store(
        self,
        value: Any,
        schema: Object,
        visited: Object,
        path: FieldPath,
        *,
        is_resource: bool = False,
    ) -> Any:
        """The value as it would be stored.

        `visited` receives the part of the schema that the value reaches. Compiling only that is
        what keeps a CRD of a megabyte cheap.
        """
        if not visited:
            visited |= schema | {"properties": {}, "items": {}, "additionalProperties": {}}
        if isinstance(value, list) and isinstance(items := schema.get("items"), dict):
            return [
                self.store(item, items, visited["items"], (*path, index))
                for index, item in enumerate(value)
            ]
        if not isinstance(value, dict):
            return value
        implicit = is_resource or schema.get("x-kubernetes-embedded-resource")
        properties, others = schema.get("properties", {}), schema.get("additionalProperties")
        stored = {}
        for key, item in self._defaulted(value, properties).items():
            if implicit and key in IMPLICIT_FIELDS:
                stored[key] = item
            elif key in properties:
                part = visited["properties"].setdefault(key, {})
                stored[key] = self.store(item, properties[key], part, (*path, key))
            elif isinstance(others, dict):
                stored[key] = self.store(
                    item, others, visited["additionalProperties"], (*path, key)
                )
            elif others or schema.get("x-kubernetes-preserve-unknown-fields"):
                stored[key] = item
            else:
                self.pruned.append(dotted((*path, key)))
        return stored

    def _defaulted(self, value: Object, properties: Object) -> Object:
        if not self.defaults:
            return value
        given = {
            key: item
            for key, item in value.items()
            if item is not None or properties.get(key, {}).get("nullable")
        }
        defaults = {key: field.get("default") for key, field in properties.items()}
        return {key: default for key, default in defaults.items() if default is not None} | given


def field_at(schema: Object, path: str) -> Object | None:
    """The schema of the field that a path such as `.spec['a.b'].c` names."""
    if not re.fullmatch(f"(?:{_STEP})+", path):
        return None
    for plain, quoted in re.findall(_STEP, path):
        child = schema.get("properties", {}).get(
            plain or quoted, schema.get("additionalProperties")
        )
        if not isinstance(child, dict):
            return None
        schema = child
    return schema
