"""Whether a mutating webhook whose code did not run could have prevented a refusal."""

import re
from collections.abc import Sequence
from typing import Any

from olmkit.objects import Kind, Object, dig


def is_mutated_by(webhook: Object, kind: Kind) -> bool:
    """Whether the webhook's rules match the creation of an object of this kind."""
    version = kind.api_version.rpartition("/")[2]
    return any(
        {"*", "CREATE"} & set(rule.get("operations") or ())
        and {"*", kind.group} & set(rule.get("apiGroups") or ())
        and {"*", "*/*", kind.plural} & set(rule.get("resources") or ())
        and (webhook.get("matchPolicy") != "Exact" or {"*", version} & set(rule["apiVersions"]))
        for rule in webhook.get("rules") or ()
    )


def could_be_defaulted(obj: Object, causes: Sequence[Object]) -> bool:
    """Whether the causes of an Invalid status blame only what the object leaves out or empty.

    A rule about a whole object counts, since a default for one of its fields may satisfy it.
    """
    return all(
        cause.get("reason") != "FieldValueTypeInvalid" and _is_open(_value(obj, cause))
        for cause in causes
    )


def _value(obj: Object, cause: Object) -> Any:
    value: Any = obj
    for index, key in re.findall(r"\[([0-9]+)\]|([^.\[\]]+)", cause.get("field", "")):
        is_item = index and isinstance(value, list) and int(index) < len(value)
        value = value[int(index)] if is_item else dig(value, key or index)
    return value


def _is_open(value: Any) -> bool:
    """Go's defaulters cannot tell a zero value from an absent one."""
    return not value or isinstance(value, dict)
