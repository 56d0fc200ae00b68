"""`olmkit olm status`: the state of each of OLM's objects. It downloads nothing."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from olmkit.diagnosis.examine import examine
from olmkit.diagnosis.scope import Scope
from olmkit.findings import Finding, by_severity
from olmkit.findings.remedy import command
from olmkit.kube.client import Client
from olmkit.kube.wait import Deadline, limited
from olmkit.olm import preflight
from olmkit.olm.install.default_catalog import check_default_catalog
from olmkit.olm.installation import Installation, Part, Provider, State
from olmkit.olm.release.source import parse_version
from olmkit.olm.survey import survey
from olmkit.results import Result
from olmkit.semver import Version


@dataclass(frozen=True, slots=True)
class Status(Result):
    JSON_KEYS = "state version findings"

    state: State
    version: Version | None
    namespace: str
    provider: Provider
    parts: tuple[Part, ...]
    findings: tuple[Finding, ...]

    def json_extras(self) -> dict[str, Any]:
        present = self.state != "absent"
        return {
            "namespace": self.namespace if present else None,
            "provider": self.provider if present else None,
            "objects": [
                {
                    "object": part.item.ref,
                    "kind": part.item.kind.name,
                    "namespace": part.item.namespace or None,
                    "name": part.item.name,
                    "exists": part.live is not None,
                    "ready": part.pending is None,
                    "message": part.pending,
                }
                for part in self.parts
            ],
        }


async def status(
    client: Client,
    *,
    namespace: str | None = None,
    version: str | None = None,
    timeout: float = 120,
) -> Status:
    """With `version`, another one on the cluster is an error finding."""
    expected = parse_version(version)
    async with limited(client, Deadline(timeout)) as client:
        installation = await survey(client, namespace)
        findings = [*_incomplete(installation), *await check_default_catalog(client, installation)]
        if installation.state in ("partial", "unhealthy"):
            report = await examine(client, Scope(installation.namespace, olm=True))
            reported = {finding.id for finding in findings} | {"olm-absent"}
            findings += (finding for finding in report.findings if finding.id not in reported)
    if mismatch := preflight.version_mismatch(installation, expected):
        findings.append(mismatch)
    return Status(
        installation.state,
        installation.version,
        installation.namespace,
        installation.provider,
        tuple(installation.parts),
        tuple(by_severity(findings)),
    )


def _incomplete(installation: Installation) -> Iterator[Finding]:
    missing = [f"{part.item.ref} is missing" for part in installation.parts if part.live is None]
    if len(installation.versions) > 1 and installation.intent:
        target = installation.intent.version
        yield Finding(
            "olm-half-installed",
            "error",
            f"an upgrade to v{target} stopped midway",
            evidence=missing,
            fix=["To finish it:", command("olmkit olm upgrade", "--version", f"v{target}")],
        )
    elif missing and installation.provider == "upstream":
        flags = ("--version", f"v{installation.version}") if installation.version else ()
        yield Finding(
            "olm-half-installed",
            "error",
            f"{len(missing)} of OLM's {len(installation.parts)} objects are missing",
            evidence=missing,
            fix=[
                "To finish the install:",
                command("olmkit olm install", *flags),
                "To remove what is there:",
                command("olmkit olm uninstall"),
            ],
        )
