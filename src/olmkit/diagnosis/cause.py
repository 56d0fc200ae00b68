"""What a rule finds."""

import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from olmkit.diagnosis.scope import Scope
from olmkit.findings import Severity
from olmkit.findings.ids import FindingId
from olmkit.findings.remedy import Step
from olmkit.objects import Object, dig, ref

AT_ONCE = 0.0
SETTLED = 0.75
"""Long enough for OLM to withdraw a verdict that a change has just overtaken."""
SLOW = 10.0
"""For states that a healthy install also passes through."""

_LONGEST_QUOTE = 600
# The API server repeats a refused struct whole, which would push its reason out of the quote.
_REFUSED_STRUCT = re.compile(r"(?<=Invalid value: )[\w.&*\[\]]{0,200}\{.{0,20000}?[}\]]: ")


@dataclass(frozen=True, slots=True)
class Cause:
    id: FindingId
    subject: Object
    message: str
    evidence: Sequence[str]
    remedy: Sequence[Step]
    reach: Sequence[Scope]
    """The operators and namespaces that it holds up."""
    severity: Severity = "error"
    explains: Sequence[Object] = ()
    """Objects that look broken because of it. A cause found in one of them is only a symptom."""
    lasting_after: float | None = None
    """The seconds after which it is sure not to heal by itself; None if it may."""
    is_guess: bool = False
    """It counts only for an operator that no other cause holds up."""


def quote(obj: Object, *said: str | None) -> str:
    """A line of evidence: what an object says."""
    text = _REFUSED_STRUCT.sub("", " ".join(": ".join(filter(None, said)).split()))
    cut = text if len(text) <= _LONGEST_QUOTE else f"{text[:_LONGEST_QUOTE]}..."
    return f"{ref(obj)}: {cut}"


def quote_condition(obj: Object, condition: Object) -> str:
    reason = condition.get("reason") or condition.get("type")
    return quote(obj, reason, condition.get("message"))


def quote_status(obj: Object) -> str:
    return quote(obj, *(dig(obj, "status", key) for key in ("phase", "reason", "message")))


def listing(names: Iterable[str], most: int = 8) -> str:
    ordered = list(dict.fromkeys(names))
    more = f" and {len(ordered) - most} more" if len(ordered) > most else ""
    return ", ".join(ordered[:most]) + more
