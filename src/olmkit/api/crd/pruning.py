"""What the API server keeps of a value under a CRD's schema: it prunes, and adds defaults."""

from typing import Any, NamedTuple

from olmkit.objects import Object
from olmkit.yamlio.shapes import FieldPath

PRESERVE = "x-kubernetes-preserve-unknown-fields"
IMPLICIT_FIELDS = {"apiVersion": "string", "kind": "string", "metadata": "object"}
"""What every resource has, whatever its schema says, with the types."""


class Stored(NamedTuple):
    value: Any
    pruned: dict[FieldPath, Any]
    """The fields that the schema does not know, with their values."""
    schema: Object
    """The part of the schema that the value reaches."""


def store(value: Any, schema: Object, *, is_resource: bool, defaults: bool = True) -> Stored:
    walk = _Walk(defaults)
    visited: Object = {}
    stored = walk.store(value, schema, visited, (), is_resource=is_resource)
    return Stored(stored, walk.pruned, visited)


def items_of(schema: Object) -> Any:
    """The schema of an array's items. If the array preserves unknown fields, so do they."""
    items = schema.get("items") if schema else {}
    return items | {PRESERVE: True} if schema.get(PRESERVE) and isinstance(items, dict) else items


class _Walk:
    def __init__(self, defaults: bool) -> None:
        self.defaults = defaults
        self.pruned: dict[FieldPath, Any] = {}

    def store(
        self,
        value: Any,
        schema: Object,
        visited: Object,
        path: FieldPath,
        *,
        is_resource: bool = False,
    ) -> Any:
        """The value as it would be stored. `visited` receives `Stored.schema`."""
        if not visited:
            visited |= schema | {"properties": {}, "items": {}, "additionalProperties": {}}
        if isinstance(value, list) and isinstance(items := items_of(schema), dict):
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
            elif others:  # `true` keeps each key, but no field below it
                stored[key] = self.store(item, {}, {}, (*path, key))
            elif schema.get(PRESERVE):
                stored[key] = item
            else:
                self.pruned[*path, key] = item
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
