"""Refusing an install or an upgrade, unless the user has accepted each reason with --ignore."""

from collections.abc import Collection, Iterable
from dataclasses import replace

from olmkit.errors import OlmkitError
from olmkit.findings import Finding, by_severity, has_errors, ignoring


class RefusedError(OlmkitError):
    """An install or an upgrade was refused before OLM began it."""


def enforce(findings: Iterable[Finding], ignore: Collection[str]) -> list[Finding]:
    """Raise RefusedError for errors that are not ignored; return the other findings."""
    judged = by_severity(ignoring(findings, ignore))
    if has_errors(judged):
        raise RefusedError(judged[0].message, findings=map(_with_flag, judged))
    return judged


def _with_flag(finding: Finding) -> Finding:
    if finding.severity != "error":
        return finding
    return replace(finding, fix=[*finding.fix, f"To go on anyway, pass --ignore {finding.id}."])
