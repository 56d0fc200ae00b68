"""A value under a CRD's schema, as the API server admits it: pruned, defaulted, then checked."""

import re
from typing import Any, NamedTuple

from olmkit.api.crd import pruning, validation
from olmkit.objects import Object
from olmkit.yamlio.shapes import dotted

_FAULTS_SHOWN = 5
_STEP = r"\.([^.\[\]]+)|\['([^']*)'\]"


class Admission(NamedTuple):
    stored: Any
    faults: list[str]
    """Why the API server would refuse the value. CEL rules are not evaluated."""
    pruned: list[str]
    """The fields that the schema does not know."""


def admit(value: Any, schema: Object, *, is_resource: bool, defaults: bool = True) -> Admission:
    stored = pruning.store(value, schema, is_resource=is_resource, defaults=defaults)
    faults = validation.checker(stored.schema)(stored.value)[:_FAULTS_SHOWN]
    return Admission(stored.value, faults, list(map(dotted, stored.pruned)))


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
