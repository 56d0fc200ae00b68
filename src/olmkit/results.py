"""What operations return, and how `-o json` shows it."""

import dataclasses
import re
from collections.abc import Mapping
from typing import Any, ClassVar

from olmkit.findings import Finding
from olmkit.findings.remedy import NO_FLAGS, UserFlags


class Result:
    """A dataclass with a JSON document."""

    __slots__ = ()
    JSON_KEYS: ClassVar[str] = ""
    """The attributes in the document, by default all fields. `dryRun` stands for `dry_run`."""

    def to_json(self) -> dict[str, Any]:
        """What the command prints with `-o json`."""
        document: dict[str, Any] = to_json(self)
        return document

    def json_extras(self) -> dict[str, Any]:
        """Further keys of the document, which are not attributes."""
        return {}


def to_json(value: Any, flags: UserFlags = NO_FLAGS) -> Any:
    """A value in JSON's own types. Paths, versions and references become strings."""
    match value:
        case None | bool() | int():
            return value
        case float():
            return round(value, 3)
        case Finding():
            return value.to_json(flags)
        case Result():
            return to_json(_document(value), flags)
        case Mapping():
            return {key: to_json(item, flags) for key, item in value.items()}
        case list() | tuple():
            return [to_json(item, flags) for item in value]
    return str(value)


def _document(result: Any) -> dict[str, Any]:
    keys = result.JSON_KEYS.split() or [field.name for field in dataclasses.fields(result)]
    values = {key: getattr(result, re.sub("(?=[A-Z])", "_", key).lower()) for key in keys}
    return {**values, **result.json_extras()}
