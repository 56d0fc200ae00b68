"""The record of an extension's own spec, while a command gives it temporary settings."""

from typing import Any

from olmkit.api import pins
from olmkit.objects import Object

HELD = pins.HELD_SPEC


def record_of(spec: Object, final: Object) -> dict[str, str]:
    """The annotations of an extension that has `spec` now, and is to have `final`."""
    return {HELD: pins.write_record(spec=difference(spec, final))} if spec != final else {}


def intended_spec(extension: Object) -> Object:
    """The extension's spec as it is when no command holds it."""
    return merged(extension.get("spec", {}), pins.spec_patch(extension, HELD))


def merged(obj: Object, patch: Object) -> Object:
    """The result of a JSON merge patch."""
    result = dict(obj)
    for key, value in patch.items():
        if value is None:
            result.pop(key, None)
        else:
            result[key] = merged(obj.get(key) or {}, value) if isinstance(value, dict) else value
    return result


def difference(old: Object, new: Object) -> Object:
    """The JSON merge patch that turns `old` into `new`."""
    patch: dict[str, Any] = dict.fromkeys(old.keys() - new.keys())
    for key, value in new.items():
        if isinstance(value, dict) and isinstance(old.get(key), dict):
            patch |= {key: inner} if (inner := difference(old[key], value)) else {}
        elif old.get(key) != value:
            patch[key] = value
    return patch
