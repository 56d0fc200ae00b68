"""`olmkit olm status`: the state of OLM and its default catalog. It downloads nothing."""

from dataclasses import dataclass
from datetime import UTC, datetime

from olmkit.api import keys, v1
from olmkit.diagnosis.cluster import Cluster
from olmkit.diagnosis.examine import examine
from olmkit.diagnosis.pods import Fault, pod_failure
from olmkit.diagnosis.scope import OLM_ITSELF, Scope
from olmkit.diagnosis.snapshot.model import Snapshot
from olmkit.findings import Finding, by_severity
from olmkit.findings.remedy import Step
from olmkit.kube import kinds
from olmkit.kube.client import Client
from olmkit.kube.wait import Deadline, limited
from olmkit.objects import Object, condition, dig, is_terminating, name_of, namespace_of, ref
from olmkit.olm import preflight
from olmkit.olm.installation import Installation, Part, Provider, State
from olmkit.olm.inventory import V0, Generation
from olmkit.olm.release import is_default_catalog, parse_version
from olmkit.olm.survey import survey
from olmkit.results import Result
from olmkit.semver import Version


@dataclass(frozen=True, slots=True)
class Status(Result):
    JSON_KEYS = "olm state version findings"

    state: State
    version: Version | None
    namespace: str
    provider: Provider
    parts: tuple[Part, ...]
    findings: tuple[Finding, ...]
    olm: v1.Olm = "v0"

    def json_extras(self) -> Object:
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
    olm: v1.Olm = "v0",
    namespace: str | None = None,
    version: str | None = None,
    timeout: float = 120,
) -> Status:
    """With `version`, another one on the cluster is an error finding."""
    expected = parse_version(version)
    async with limited(client, Deadline(timeout)) as client:
        installation = await survey(client, namespace, olm)
        findings = [*_incomplete(installation), *await check_default_catalog(client, installation)]
        if installation.state in ("partial", "unhealthy"):
            report = await examine(client, Scope(installation.namespace, olm=True), olm)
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
        olm,
    )


def _incomplete(installation: Installation) -> list[Finding]:
    generation = installation.generation
    missing = [f"{part.item.ref} is missing" for part in installation.parts if part.live is None]
    if len(installation.versions) > 1 and installation.intent:
        target = f"v{installation.intent.version}"
        message = f"an upgrade to {target} stopped midway"
        fix: list[Step] = ["To finish it:", generation.command("olm upgrade", "--version", target)]
    elif missing and installation.provider == "upstream":
        message = f"{len(missing)} of OLM's {len(installation.parts)} objects are missing"
        fix = ["To finish the install:", _install_command(generation, installation.version)]
        fix += ["To remove what is there:", generation.command("olm uninstall")]
    else:
        return []
    return [Finding("olm-half-installed", "error", message, evidence=missing, fix=fix)]


async def check_default_catalog(client: Client, installation: Installation) -> list[Finding]:
    for part in installation.parts:
        if part.live and part.pending and is_default_catalog(part.live):
            if v1.CLUSTER_CATALOG.matches(part.live):
                return judge_cluster_catalog(part.live, installation)
            selector = {keys.CATALOG_SOURCE: name_of(part.live)}
            pods = await client.list(kinds.POD, namespace_of(part.live), labels=selector)
            return [judge_catalog(part.live, pods, installation.version)]
    return []


def judge_catalog(catalog: Object, pods: list[Object], version: Version | None) -> Finding:
    """Its image is large, so a catalog that is merely not up yet is only an info finding."""
    cluster = Cluster(Snapshot(datetime.now(UTC)), OLM_ITSELF)
    failures = filter(None, (pod_failure(cluster, pod) for pod in pods))
    evidence = [line for it in failures if it.fault is not Fault.UNREADY for line in it.evidence]
    connection = dig(catalog, "status", "connectionState", "lastObservedState")
    if not pods and (message := dig(catalog, "status", "message")):
        evidence.append(message)
    if not pods and connection == "TRANSIENT_FAILURE":
        evidence.append(f"its connection is in {connection}")
    state = "does not serve yet; Subscriptions wait until it does"
    if evidence:
        state = "cannot be pulled or run, and will block every Subscription"
    return Finding(
        "sibling-catalog-down",
        "warning" if evidence else "info",
        f"the default catalog {dig(catalog, 'spec', 'image')} {state}",
        ref(catalog),
        evidence,
        ["To do without it:", _install_command(V0, version, "--no-default-catalog")],
    )


def judge_cluster_catalog(catalog: Object, installation: Installation) -> list[Finding]:
    """A catalog that is switched off, or is being deleted, holds nothing up."""
    if not v1.is_available(catalog) or is_terminating(catalog):
        return []
    progress = condition(catalog, v1.PROGRESSING)
    evidence = [progress["message"]] if progress.get("reason") in (v1.RETRYING, v1.BLOCKED) else []
    state = "is not served yet; ClusterExtensions that select it wait until it is"
    if evidence:
        state = "cannot be read, and blocks every ClusterExtension that selects it"
    without = _install_command(
        installation.generation, installation.version, "--no-default-catalog"
    )
    finding = Finding(
        "catalog-not-serving",
        "warning" if evidence else "info",
        f"the default catalog {dig(catalog, 'spec', 'source', 'image', 'ref')} {state}",
        ref(catalog),
        evidence,
        ["To do without it:", without],
    )
    return [finding]


def _install_command(generation: Generation, version: Version | None, *flags: str) -> Step:
    named = ("--version", f"v{version}") if version else ()
    return generation.command("olm install", *named, *flags)
