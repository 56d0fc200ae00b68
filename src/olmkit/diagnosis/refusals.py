"""What a refusal by the API server, OLM or a registry means, from its text."""

import re
from collections.abc import Iterable
from typing import TypeVar

from olmkit.findings.ids import FindingId

T = TypeVar("T")

# The first match wins. Each pattern is a phrase that its author has kept across releases.
_REFUSALS: tuple[tuple[FindingId, str], ...] = (
    ("dead-conversion-webhook", r"conversion webhook for .{1,300}? failed"),
    ("crd-upgrade-unsafe", r"risk of data loss|validating existing CRs|status\.storedVersions\["),
    ("pod-security-rejected", r"violates PodSecurity|against any (pod )?security (context|policy)"),
    ("immutable-selector", r"spec\.selector: Invalid value.{0,2000}?field is immutable"),
    (
        "bundle-too-large",
        r"exceeded \d+ bytes limit|request (entity )?(is )?too large|larger than max"
        r"|ConfigMap .{1,100}? is invalid: .{0,20}?Too long",
    ),
    (
        "crd-rejected",
        r"(Kind=|kind \"|installing |serve )CustomResourceDefinition\b|error updating CRD"
        r"|CustomResourceDefinition(\.apiextensions\.k8s\.io)? (\S+ is invalid|in version)"
        r"|unmarshal\w* .{0,200}?(CustomResourceDefinition|JSONSchemaProps|into CRD)",
    ),
    (
        "bundle-api-missing",
        r"not found on the cluster|no matches for kind|could not find the requested resource"
        r"|does not serve",
    ),
    (
        "bundle-invalid",
        r" is invalid: |error parsing step manifest|error decoding|cannot be handled as"
        r"|InstallPlan contains invalid data|unsupported (resource|kind)",
    ),
)

_REGISTRY = (
    ("plain-http", r"server gave HTTP response to HTTPS client|does not look like a TLS handshake"),
    ("certificate", r"x509: |failed to verify certificate|certificate verify failed"),
    (
        "credentials",
        r"\bunauthorized\b|authentication required|authorization failed|access denied"
        r"|no basic auth credentials|403 Forbidden|\bdenied: |failed to authorize",
    ),
)


def classify(message: str) -> FindingId | None:
    """The id of the cause that a refusal to create or update something names."""
    return _first_match(_REFUSALS, message)


def registry_fault(message: str) -> str | None:
    """Why a registry was not usable: `plain-http`, `certificate` or `credentials`."""
    return _first_match(_REGISTRY, message)


def _first_match(table: Iterable[tuple[T, str]], message: str) -> T | None:
    return next((name for name, pattern in table if re.search(pattern, message, re.I)), None)
