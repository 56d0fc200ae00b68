"""What a rule finds."""

import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from olmkit.diagnosis.scope import Scope
from olmkit.findings import FindingId, Severity, abridged
from olmkit.findings.remedy import Step
from olmkit.objects import Object, Ref, dig, ref

AT_ONCE = 0.0
SETTLED = 0.75
"""Seconds enough for OLM to update a status that a change has just made stale."""
SLOW = 10.0
"""Seconds to allow for states that a healthy install also passes through."""

_MAX_QUOTE = 600
# The API server repeats a refused struct whole, which would push its reason out of the quote.
_REFUSED_STRUCT = re.compile(r"(?<=Invalid value: )[\w.&*\[\]]{0,200}\{.{0,20000}?[}\]]: ")


@dataclass(frozen=True, slots=True)
class Cause:
    """Something that blocks an operator. `diagnose` turns each root cause into a finding."""

    id: FindingId
    subject: Object
    message: str
    evidence: Sequence[str]
    remedy: Sequence[Step]
    blocks: Sequence[Scope]
    """The operators and namespaces that it blocks."""
    severity: Severity = "error"
    explains: Sequence[Object] = ()
    """Objects that look broken because of it. A cause found in one of them is only a symptom."""
    lasting_after: float | None = None
    """The seconds after which it is sure not to heal by itself; None if it may."""
    is_fallback: bool = False
    """If true, it is reported only for an operator that no other cause blocks."""
    related: Sequence[Ref] = ()
    field: tuple[str, ...] = ()
    """This and `related` are passed on to the `Finding`."""

    @property
    def is_blocking(self) -> bool:
        return self.severity != "info"


def quote(obj: Object, *parts: str | None) -> str:
    """A line of evidence: an object's name, and what its status reports."""
    text = _REFUSED_STRUCT.sub("", " ".join(": ".join(filter(None, parts)).split()))
    cut = text if len(text) <= _MAX_QUOTE else f"{text[:_MAX_QUOTE]}..."
    return f"{ref(obj)}: {cut}"


def quote_condition(obj: Object, condition: Object) -> str:
    reason = condition.get("reason") or condition.get("type")
    return quote(obj, reason, condition.get("message"))


def quote_status(obj: Object) -> str:
    return quote(obj, *(dig(obj, "status", key) for key in ("phase", "reason", "message")))


def listing(names: Iterable[str], most: int = 8) -> str:
    return ", ".join(abridged(list(dict.fromkeys(names)), most))
