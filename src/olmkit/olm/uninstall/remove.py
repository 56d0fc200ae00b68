"""`olmkit olm uninstall`: removing OLM without its help, since it may be dead."""

from collections.abc import Iterator
from dataclasses import dataclass, replace

from olmkit import events, tasks
from olmkit.api import kinds as olm
from olmkit.diagnosis.wait import Deadline
from olmkit.errors import OlmkitError
from olmkit.findings import Finding, Severity
from olmkit.findings.remedy import command
from olmkit.kube import kinds
from olmkit.kube.client import Client
from olmkit.objects import Object, namespace_of, ref
from olmkit.olm import permissions, preflight, record, waits
from olmkit.olm.release import inventory
from olmkit.olm.release.source import parse_version
from olmkit.olm.survey import look, survey
from olmkit.olm.uninstall import removal
from olmkit.olm.uninstall.discover import take_census
from olmkit.olm.uninstall.footprint import Footprint
from olmkit.olm.uninstall.operands import remove_operands
from olmkit.results import Result
from olmkit.semver import Version


@dataclass(frozen=True, slots=True)
class Removal(Result):
    JSON_KEYS = "version dryRun lost keptNamespaces findings"

    version: Version | None
    removed: tuple[str, ...]
    """Not counting what goes with a namespace, a CRD or an owner."""
    lost: tuple[str, ...] = ()
    """Operators, and other people's objects."""
    kept_namespaces: tuple[str, ...] = ()
    findings: tuple[Finding, ...] = ()
    dry_run: bool = False

    def json_extras(self) -> Object:
        changes = [{"action": "delete", "object": name} for name in self.removed]
        return {"changes": changes}


async def uninstall(
    client: Client,
    *,
    namespace: str | None = None,
    version: str | None = None,
    force: bool = False,
    dry_run: bool = False,
    timeout: float = 120,
) -> Removal:
    """Without `force` it stops if anything but OLM would be lost. `version` is only a guard."""
    deadline, expected = Deadline(timeout), parse_version(version)
    async with waits.limited(client, deadline) as client:
        installation = await survey(client, namespace)
        preflight.refuse_platform(installation)
        if installation.state == "absent":
            return await _tidy(client, dry_run=dry_run)
        if installation.provider == "built-in" and installation.state == "healthy":
            raise preflight.built_in("is running")
        if mismatch := preflight.version_mismatch(installation, expected):
            raise OlmkitError.of(mismatch)

        footprint = await take_census(client, installation)
        result = _summary(footprint)
        if dry_run:
            return replace(result, dry_run=True, findings=tuple(_losses(footprint, "warning")))
        if result.lost and not force:
            losses = _losses(footprint, "error")
            raise OlmkitError("nothing was removed; pass --force", findings=losses)
        await permissions.require(client, _needs(footprint), to="uninstall OLM")
        findings = await _remove(client, footprint, deadline)
        await _tidy(client, dry_run=False)
    return replace(result, findings=tuple(findings))


async def _remove(client: Client, footprint: Footprint, deadline: Deadline) -> list[Finding]:
    installation = footprint.installation
    intent = installation.record or record.Record(installation.namespace)
    intent.ownership = installation.ownership
    await record.write(client, intent)

    with events.task("Stopping OLM"):
        # Without its binding OLM can put nothing back, however long its pods take to go.
        await removal.delete_all(client, installation.owned_of(kinds.CLUSTER_ROLE_BINDING))
        await removal.delete_all(client, installation.owned_of(kinds.DEPLOYMENT))
        # A webhook that is dead, or says no, would keep operands from going.
        admission = (found for found in footprint.backed if found[0] != kinds.API_SERVICE)
        await removal.delete_all(client, admission)

    findings = await remove_operands(client, footprint, deadline) if footprint.operands else []

    with events.task("Removing OLM") as task:
        if footprint.operators or installation.state != "healthy":
            footprint = await take_census(client, installation)  # OLM was busy until just now
        # These go before the roles that they aggregate, or Kubernetes would write them back.
        await removal.delete_all(client, footprint.group_roles)
        await removal.stop_converting(client, footprint.converted)
        await removal.delete_all(client, footprint.backed)
        await removal.release_csvs(client, footprint.csvs)
        # From here nothing holds the namespaces up, and Kubernetes takes 5 s to start on them.
        await removal.delete_all(client, installation.owned_of(kinds.NAMESPACE))
        await _sweep(client, footprint)
        # The CRDs tell a later run that OLM was here, and the Lease that no engine runs.
        last = (kinds.CRD, kinds.LEASE)
        rest = {item.kind for item in installation.owned}.difference(last, [kinds.NAMESPACE])
        await removal.delete_all(client, installation.owned_of(*rest))
        await removal.delete_all(client, installation.owned_of(*last))
        remaining = await look(client, installation.owned)
        await waits.until_gone(client, remaining, deadline=deadline, task=task)
    return findings


async def _sweep(client: Client, footprint: Footprint) -> None:
    """Pods are stopped now even in the namespaces that go, which would wait for them later."""
    outside = (
        (kind, obj)
        for kind, obj in footprint.made_by_olm
        if namespace_of(obj) not in footprint.namespaces or kind in (kinds.DEPLOYMENT, kinds.POD)
    )
    await tasks.gather(removal.delete_all(client, outside), removal.unlabel_namespaces(client))


async def _tidy(client: Client, *, dry_run: bool) -> Removal:
    """Remove what may remain when OLM is gone, the record last."""
    found = await look(client, [*inventory.REMNANTS, record.ADDRESS])
    if not dry_run:
        for item in found:
            await client.delete(item.kind, item.name, item.namespace)
    return Removal(None, tuple(item.ref for item in found), dry_run=dry_run)


def _needs(footprint: Footprint) -> Iterator[permissions.Need]:
    for verb in ("create", "patch"):
        yield verb, record.ADDRESS.kind, record.ADDRESS.namespace
    for item in (*footprint.installation.owned, *inventory.REMNANTS, record.ADDRESS):
        yield "delete", item.kind, item.namespace
    for kind, obj in footprint.made_by_olm + footprint.backed + footprint.operands:
        yield "delete", kind, namespace_of(obj)
    yield from (("patch", olm.CSV, namespace_of(csv)) for csv in footprint.csvs)


def _summary(footprint: Footprint) -> Removal:
    installation = footprint.installation
    made = (obj for _, obj in footprint.backed + footprint.made_by_olm)
    removed = [
        *(item.ref for item in installation.owned),
        *(ref(obj) for obj in made if namespace_of(obj) not in footprint.namespaces),
    ]
    return Removal(
        installation.version,
        tuple(dict.fromkeys(removed)),
        lost=(*footprint.lost_operators(), *footprint.lost_objects()),
        kept_namespaces=tuple(installation.shared_namespaces),
    )


def _losses(footprint: Footprint, severity: Severity) -> Iterator[Finding]:
    if operators := footprint.lost_operators():
        yield Finding(
            "olm-in-use",
            severity,
            "these operators would go with OLM; their CRDs and other namespaces' resources stay",
            evidence=operators,
            fix=[
                "Pass --force, or first remove each:",
                command("olmkit cleanup", "PACKAGE", "-n", "NAMESPACE"),
            ],
        )
    if objects := footprint.lost_objects():
        yield Finding(
            "olm-in-use",
            severity,
            "these are not OLM's, but would go with its namespaces or lose their backend",
            evidence=objects,
            fix="Move them elsewhere, or pass --force.",
        )
