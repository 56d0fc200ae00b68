"""Findings, which are how every command reports a problem.

`explanations/` lists and describes their ids. `remedy` has the steps of a fix, and `text` turns
a finding into lines.
"""

from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass, replace
from typing import Any, Literal

from olmkit.findings.remedy import NO_FLAGS, Step, UserFlags, render
from olmkit.objects import Ref

FindingId = str
"""One of the ids in `explanations/`. A plugin, scripts/mypy_finding_ids.py, has mypy check that."""
Severity = Literal["error", "warning", "info"]

_RANK = {"error": 0, "warning": 1, "info": 2}


@dataclass(frozen=True, slots=True)
class Finding:
    """A problem, with its evidence and its fix. `olmkit explain` describes each `id`."""

    id: FindingId
    severity: Severity
    message: str
    object: Ref | None = None
    evidence: Sequence[str] = ()
    fix: Sequence[Step] = ()
    """The steps of the remedy. One sentence can be given as a string."""
    file: str | None = None
    line: int | None = None
    symptoms: Sequence[str] = ()
    """What else looks broken because of this."""
    ignored: bool = False
    """Whether the user accepted it with `--ignore`. Its severity is then `info`."""
    related: Sequence[Ref] = ()
    """Other objects that it is about, the most specific first. Reports do not show them."""
    field: tuple[str | int, ...] = ()
    """The path of the field at fault in the object, such as `("spec", "minKubeVersion")`."""

    def __post_init__(self) -> None:
        # Tuples keep a finding hashable, so that repeats can be dropped.
        steps = [self.fix] if isinstance(self.fix, str) else self.fix
        object.__setattr__(self, "fix", tuple(filter(None, steps)))
        for name in ("evidence", "symptoms", "related"):
            object.__setattr__(self, name, tuple(getattr(self, name)))

    @property
    def remedy(self) -> str:
        return render(self.fix)

    def to_json(self, flags: UserFlags = NO_FLAGS) -> dict[str, Any]:
        return {
            "id": self.id,
            "severity": self.severity,
            "object": self.object and str(self.object),
            "message": self.message,
            "evidence": list(self.evidence),
            "remedy": render(self.fix, flags),
            "file": self.file,
            "line": self.line,
            "symptoms": list(self.symptoms),
            "ignored": self.ignored,
        }


def has_errors(findings: Iterable[Finding]) -> bool:
    return any(finding.severity == "error" for finding in findings)


def fails(findings: Iterable[Finding], *, strict: bool = False) -> bool:
    """Whether the findings fail a command: an error does, and with `strict` so does a warning."""
    failing = ("error", "warning") if strict else ("error",)
    return any(finding.severity in failing for finding in findings)


def ignoring(findings: Iterable[Finding], ids: Collection[str]) -> list[Finding]:
    """Mark the findings with these ids as ignored, so that they are shown but fail nothing."""
    return [replace(it, severity="info", ignored=True) if it.id in ids else it for it in findings]


def by_severity(findings: Iterable[Finding]) -> list[Finding]:
    """Errors first, without repeats, and otherwise in the order given."""
    return sorted(dict.fromkeys(findings), key=lambda finding: _RANK[finding.severity])


def abridged(items: Iterable[str], most: int = 5) -> list[str]:
    """The first `most` items, then "and N more" if two or more are left over."""
    items = list(items)
    return items if len(items) <= most + 1 else [*items[:most], f"and {len(items) - most} more"]


def location(file: str | None, line: int | None) -> str:
    """`file:line`, as editors and terminals link it."""
    return f"{file}:{line}" if file and line else file or ""
