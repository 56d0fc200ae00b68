"""The record of an extension's own spec, while a command gives it temporary settings."""

import json
from typing import Any

from olmkit.errors import OlmkitError
from olmkit.objects import Object, annotations_of, dig, ref

HELD = "olmkit.held-spec"
"""An extension's annotation: the merge patch that makes its spec what the user asked for."""
_FORMAT = 1


def record_of(spec: Object, final: Object) -> dict[str, str]:
    """The annotations of an extension that has `spec` now, and is to have `final`."""
    record = {"format": _FORMAT, "spec": difference(spec, final)}
    return {HELD: json.dumps(record)} if spec != final else {}


def intended_spec(extension: Object) -> Object:
    """The extension's spec as it is when no command holds it."""
    spec: Object = extension.get("spec", {})
    if not (text := annotations_of(extension).get(HELD)):
        return dict(spec)
    try:
        record = json.loads(text)
    except ValueError:
        record = None
    if dig(record, "format") != _FORMAT or not isinstance(dig(record, "spec"), dict):
        raise OlmkitError(f"cannot read {HELD} of {ref(extension)}; a newer olmkit may have set it")
    return merged(spec, record["spec"])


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
