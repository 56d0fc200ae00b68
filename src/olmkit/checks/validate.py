"""Checking a bundle against the rules."""

from olmkit.bundle.model import Bundle
from olmkit.checks.rules import (
    crds,
    csv,
    deployments,
    examples,
    fields,
    kubernetes,
    manifests,
    metadata,
    rbac,
    webhooks,
)
from olmkit.checks.subject import Subject
from olmkit.errors import InputError
from olmkit.findings import Finding, by_severity
from olmkit.semver import Version

_TOPICS = (
    metadata,
    fields,
    csv,
    crds,
    examples,
    deployments,
    webhooks,
    rbac,
    manifests,
    kubernetes,
)


def validate_bundle(bundle: Bundle, *, k8s_version: str | None = None) -> list[Finding]:
    """All that is wrong with a bundle, what its loader passed over included. Errors come first.

    With `k8s_version`, what that version of Kubernetes would refuse is an error.
    """
    subject = Subject(bundle, _target(k8s_version))
    findings = list(bundle.problems)
    for topic in _TOPICS:
        findings += topic.rule.check(subject)
    return by_severity(findings)


def _target(text: str | None) -> Version | None:
    try:
        return Version.parse_tolerant(text) if text else None
    except ValueError:
        raise InputError(f"{text!r} is not a Kubernetes version such as 1.34") from None
