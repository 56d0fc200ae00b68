"""Taking secrets out of a snapshot, before any rule can quote them or any dump can hold them."""

import re
from collections.abc import Iterator
from dataclasses import replace
from typing import Any

from olmkit.diagnosis.snapshot import Snapshot
from olmkit.objects import Object

MASK = "[redacted]"

_SHORTEST_SECRET = 6
_CREDENTIALS = re.compile(
    r"""(?P<url> :// ) [^/\s:@]{0,256} : [^/\s@]{1,1024} (?=@)
      | (?P<scheme> \b(?:bearer|basic)\ ) (?=(?-i:[a-z]{0,64}[^a-z\s])) [\w.~+/=-]{12,}
      | (?P<key> (?: passw(?:or)?d | pwd | token | secret | signature | credentials?
                   | (?:api|access|secret)[_-]?key )
                 (?: \\?["']?= | \\?["']:\ ? ) \\?["']?
               | (?:password|passwd|api[_-]?key) :\  ) [^\s"'\\,&]+
      | \beyJ[\w-]{8,} \. [\w-]{8,} \. [\w-]*
      | -----BEGIN\ [A-Z\ ]{0,20}PRIVATE\ KEY----- [^-]*
    """,
    re.VERBOSE | re.IGNORECASE,
)
_FREE_FORM = frozenset(
    ("labels", "annotations", "resources", "valueFrom", "selector", "nodeSelector")
)


def redact(snapshot: Snapshot) -> None:
    """Remove literal environment values and arguments, and mask credentials in free text.

    A value is masked wherever a message or a log repeats it, unless it is also the name of an
    object or image, which evidence must be able to quote.
    """
    records = [record for obj in snapshot.everything() for record in _records(obj)]
    public = {record.get(key) for record in records for key in ("name", "namespace", "image")}
    literals = {item.pop("value", "") for record in records for item in record.get("env", ())}
    secrets = _Secrets({text for text in literals - public if len(text) >= _SHORTEST_SECRET})
    for record in records:
        if "message" in record:
            record["message"] = secrets.masked(record["message"])
        # catalog-operator's arguments name the global catalog namespace.
        if record.get("name") != "catalog-operator":
            record.pop("args", None)
    snapshot.logs = {pod: secrets.masked(log) for pod, log in snapshot.logs.items()}
    snapshot.gaps = [replace(gap, why=secrets.masked(gap.why)) for gap in snapshot.gaps]


class _Secrets:
    """Finds known values in time that does not grow with their number."""

    def __init__(self, values: set[str]) -> None:
        self._by_start: dict[str, list[str]] = {}
        for value in sorted(values, key=len, reverse=True):
            self._by_start.setdefault(value[:_SHORTEST_SECRET], []).append(value)

    def masked(self, text: str) -> str:
        if self._by_start:
            starts = {text[at : at + _SHORTEST_SECRET] for at in range(len(text))}
            for start in sorted(starts & self._by_start.keys()):
                for value in self._by_start[start]:
                    text = text.replace(value, MASK)
        return _CREDENTIALS.sub(_mask, text)


def _mask(match: re.Match[str]) -> str:
    return (match["url"] or match["scheme"] or match["key"] or "") + MASK


def _records(value: Any) -> Iterator[Object]:
    """Every mapping whose fields have known types."""
    if type(value) is dict:
        yield value
        for key, child in value.items():
            if key not in _FREE_FORM:
                yield from _records(child)
    elif type(value) is list:
        for child in value:
            yield from _records(child)
