"""The checks that come before an install or an upgrade. They change nothing on the cluster.

Each OLM has its own `checks`. Both use `crds`, which protects stored resources, and `enforce`,
through which the user can accept a refusal with `--ignore`.
"""

from collections.abc import Collection, Iterable
from dataclasses import replace

from olmkit.errors import OlmkitError
from olmkit.findings import Finding, by_severity, has_errors, ignoring
from olmkit.findings.remedy import Comment

ALLOW_DOWNGRADE = "Pass --allow-downgrade if the older operator can read what the newer one stored."


class RefusedError(OlmkitError):
    """An install or an upgrade was refused before OLM began it."""


def enforce(findings: Iterable[Finding], ignore: Collection[str]) -> list[Finding]:
    """Raise RefusedError for errors that are not ignored; return the other findings."""
    judged = by_severity(ignoring(findings, ignore))
    if has_errors(judged):
        raise RefusedError(judged[0].message, findings=map(_with_flag, judged))
    return judged


def reported(findings: Iterable[Finding], ignore: Collection[str]) -> list[Finding]:
    """The findings as `enforce` would return or raise them, for a dry run."""
    return list(dict.fromkeys(map(_with_flag, by_severity(ignoring(findings, ignore)))))


def _with_flag(finding: Finding) -> Finding:
    if finding.severity != "error":
        return finding
    hint = f"To go on anyway, pass --ignore {finding.id}."
    if hint in finding.fix or Comment(hint) in finding.fix:
        return finding
    is_script = any(isinstance(step, Comment) for step in finding.fix)  # it must stay pastable
    return replace(finding, fix=[*finding.fix, Comment(hint) if is_script else hint])
