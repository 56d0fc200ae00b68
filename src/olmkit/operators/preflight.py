"""The checks that come before any write to a cluster. They write nothing themselves."""

from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass, replace
from typing import Self

from olmkit.bundle.model import Bundle
from olmkit.errors import OlmkitError
from olmkit.findings import Finding, by_severity, has_errors, ignoring
from olmkit.kube.client import Client
from olmkit.kube.kinds import CRD
from olmkit.objects import Object
from olmkit.operators import crds


class RefusedError(OlmkitError):
    """The preflight refused an install or an upgrade before it began."""


@dataclass(frozen=True, slots=True)
class Incoming:
    """A bundle that is about to be installed."""

    package: str
    objects: Sequence[Object]

    @classmethod
    def of(cls, bundle: Bundle) -> Self:
        return cls(bundle.package, bundle.objects)


async def check(
    client: Client, bundles: Sequence[Incoming], namespace: str, *, ignore: Collection[str] = ()
) -> list[Finding]:
    """Raise RefusedError unless the bundles can be installed with no loss. See `enforce`."""
    definitions = [obj for bundle in bundles for obj in bundle.objects if CRD.matches(obj)]
    try:
        findings = await crds.check(client, definitions)
    except OlmkitError as error:
        findings = list(error.findings)
        if not findings:
            raise
    return enforce(findings, ignore)


def enforce(findings: Iterable[Finding], ignore: Collection[str]) -> list[Finding]:
    """Raise RefusedError for errors that are not ignored; return the other findings."""
    judged = by_severity(ignoring(findings, ignore))
    if has_errors(judged):
        raise RefusedError(judged[0].message, findings=map(_with_flag, judged))
    return judged


def _with_flag(finding: Finding) -> Finding:
    if finding.severity != "error" or f"--ignore {finding.id}" in finding.remedy:
        return finding
    remedy = f"{finding.remedy}\nTo go on all the same, pass --ignore {finding.id}."
    return replace(finding, remedy=remedy.lstrip())
