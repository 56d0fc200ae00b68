"""`olmkit olm uninstall`: removing OLM, whether or not it still runs.

Each step may be repeated, and leaves enough for a later run to finish the job.
"""

from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass, replace

from olmkit import events, tasks
from olmkit.api import keys, pins, v1
from olmkit.api.kinds import CSV
from olmkit.diagnosis import stalls
from olmkit.diagnosis.scope import OLM_ITSELF, Scope
from olmkit.errors import OlmkitError
from olmkit.findings import Finding, Severity
from olmkit.findings.remedy import command
from olmkit.kube import kinds, prune
from olmkit.kube.client import Client
from olmkit.kube.errors import NotFoundError
from olmkit.kube.wait import Deadline, limited
from olmkit.kube.watch import Selection, watching
from olmkit.objects import Object, Ref, dig, is_terminating, labels_of, name_of, namespace_of, ref
from olmkit.olm import inventory, preflight, record
from olmkit.olm.installation import Installation
from olmkit.olm.inventory import Item
from olmkit.olm.release import parse_version
from olmkit.olm.survey import read_items, survey
from olmkit.olm.uninstall.discover import discover
from olmkit.olm.uninstall.footprint import UNREADABLE, Footprint, is_one_of
from olmkit.olm.v1.footprint import api_objects, issued_secrets, let_go
from olmkit.results import Result
from olmkit.semver import Version

_STRATEGIC_MERGE = "application/strategic-merge-patch+json"
_OLM_FINALIZERS = f"{CSV.group}/", pins.FINALIZER


@dataclass(frozen=True, slots=True)
class Removal(Result):
    JSON_KEYS = "olm version dryRun lost keptNamespaces findings"

    version: Version | None
    removed: tuple[str, ...]
    """The deleted objects, without those that go with a namespace, a CRD or an owner."""
    lost: tuple[str, ...] = ()
    """Operators, and other people's objects."""
    kept_namespaces: tuple[str, ...] = ()
    findings: tuple[Finding, ...] = ()
    dry_run: bool = False
    olm: v1.Olm = "v0"

    def json_extras(self) -> Object:
        return {"changes": [{"action": "delete", "object": name} for name in self.removed]}


async def uninstall(
    client: Client,
    *,
    olm: v1.Olm = "v0",
    namespace: str | None = None,
    version: str | None = None,
    force: bool = False,
    dry_run: bool = False,
    timeout: float = 120,
) -> Removal:
    """Without `force` it stops if anything but OLM would be lost. `version` is only a guard."""
    deadline, expected = Deadline(timeout), parse_version(version)
    async with limited(client, deadline) as client:
        installation = await survey(client, namespace, olm)
        preflight.refuse_platform(installation)
        if installation.state == "absent":
            return await _remove_remnants(client, installation, dry_run=dry_run)
        if installation.provider == "built-in" and installation.state == "healthy":
            raise preflight.built_in(installation, "is running")
        if mismatch := preflight.version_mismatch(installation, expected):
            raise OlmkitError.of(mismatch)

        footprint = await discover(client, installation)
        result = _summary(footprint)
        if dry_run:
            return replace(result, dry_run=True, findings=tuple(_losses(footprint, "warning")))
        if result.lost and not force:
            losses = _losses(footprint, "error")
            raise OlmkitError("nothing was removed; pass --force", findings=losses)
        needs = await _needs(client, footprint)
        await preflight.require_permissions(client, needs, to="uninstall OLM")
        findings = await _remove(client, footprint, deadline)
        await _remove_remnants(client, installation, dry_run=False)
    return replace(result, findings=tuple(findings))


async def finish_deletions(client: Client, installation: Installation, deadline: Deadline) -> None:
    """Complete a deletion that someone else began, as with `kubectl delete -f olm.yaml`.

    It hangs on packageserver's finalizer and APIService, which only OLM would have removed. In v1
    it hangs on the finalizers of catalogs and extensions. The extensions' operators are kept.
    """
    terminating = list(filter(is_terminating, installation.found.values()))
    csvs = installation.owned_of(CSV)
    with events.task("Waiting for an earlier deletion") as task:
        if installation.generation.name == "v1":
            held = await api_objects(client, terminating)
            if installation.state != "healthy":  # or else catalogd finalizes the default catalog
                held += filter(v1.CLUSTER_CATALOG.matches, terminating)
            await let_go(client, held)
        elif Ref.to(kinds.NAMESPACE.name, installation.namespace) in map(ref, terminating):
            await prune.delete(client, installation.owned_of(kinds.API_SERVICE))
        else:
            csvs = list(filter(is_terminating, csvs))
        await prune.remove_finalizers(client, csvs, _OLM_FINALIZERS)
        await _until_gone(client, installation, terminating, deadline, task)


async def _remove(client: Client, footprint: Footprint, deadline: Deadline) -> list[Finding]:
    installation = footprint.installation
    is_v1 = installation.generation.name == "v1"
    intent = installation.record or record.Record(installation.namespace)
    intent.ownership = installation.ownership
    await record.write(client, intent, installation.generation)

    with events.task("Stopping OLM"):
        # Without its binding OLM can put nothing back, however long its pods take to go.
        await prune.delete(client, installation.owned_of(kinds.CLUSTER_ROLE_BINDING))
        await prune.delete(client, installation.owned_of(kinds.DEPLOYMENT))
        # A webhook that is down, or denies the request, would block deleting the operands.
        admission = (obj for obj in footprint.backed if not kinds.API_SERVICE.matches(obj))
        await prune.delete(client, [*admission, *installation.owned_of(kinds.MUTATING_WEBHOOKS)])
        await tasks.gather(*(_remove_webhooks(client, *it) for it in footprint.partly_backed))

    seconds = deadline.remaining / 2
    findings = await _remove_operands(client, footprint, seconds) if footprint.operands else []

    with events.task("Removing OLM") as task:
        if footprint.operators or installation.state != "healthy":
            footprint = await discover(client, installation)  # OLM was busy until just now
        # These go before the roles that they aggregate, or Kubernetes would write them back.
        await prune.delete(client, footprint.group_roles)
        await prune.disable_conversion(client, footprint.converted)
        await prune.delete(client, footprint.backed)
        # OLM no longer runs, and the cleanup that its finalizer stands for is done here.
        await prune.remove_finalizers(client, footprint.csvs, _OLM_FINALIZERS)
        if is_v1:
            # Once the extensions are gone, a later run could not tell which objects were theirs.
            await prune.delete(client, footprint.made_by_olm)
            await let_go(client, await api_objects(client, installation.owned_of(kinds.CRD)))
        # From here nothing holds the namespaces up, and Kubernetes takes 5 s to start on them.
        await prune.delete(client, installation.owned_of(kinds.NAMESPACE))
        # Pods are stopped even in the namespaces to delete, which would wait for them later.
        running = (kinds.DEPLOYMENT, kinds.POD)
        generated = (
            obj
            for obj in footprint.made_by_olm
            if namespace_of(obj) not in footprint.namespaces or is_one_of(running, obj)
        )
        if not is_v1:
            await tasks.gather(prune.delete(client, generated), _unlabel_namespaces(client))
        # The CRDs tell a later run that OLM was here, and the Lease that no engine runs.
        last = (kinds.CRD, kinds.LEASE)
        rest = {item.kind for item in installation.owned}.difference(last, [kinds.NAMESPACE])
        await prune.delete(client, installation.owned_of(*rest))
        await prune.delete(client, installation.owned_of(*last))
        remaining = await read_items(client, installation.owned)
        await _until_gone(client, installation, remaining.values(), deadline, task)
    return findings


async def _remove_webhooks(client: Client, configuration: Object, names: Iterable[str]) -> None:
    """Take these webhooks out of a configuration, and leave its others as they are."""
    path = client.path(await client.kind_of(configuration), name_of(configuration))
    patch = {"webhooks": [{"name": name, "$patch": "delete"} for name in names]}
    with suppress(NotFoundError):
        await client.request("PATCH", path, body=patch, content_type=_STRATEGIC_MERGE)


async def _remove_operands(client: Client, footprint: Footprint, seconds: float) -> list[Finding]:
    """Delete the operands in OLM's namespaces while their operators can still clean up.

    A running operator gets this many seconds. Then the finalizers are removed.
    """
    places = {(kind, namespace_of(obj)) for kind, obj in footprint.operands}
    present = {kind for kind, _ in places}
    unreadable = {kind for kind, obj in footprint.operands if name_of(obj) == UNREADABLE}
    reconciled = set(filter(footprint.may_be_reconciled, present - unreadable))
    dead = {kind.resource for kind in present - reconciled}
    await prune.disable_conversion(client, (c for c in footprint.converted if name_of(c) in dead))

    def are_finalized() -> bool:
        if left := [obj for kind in reconciled for obj in view.all(kind)]:
            task.waiting(f"{ref(left[0])} waits for its operator")
        return not left

    selections = (Selection(*place, metadata_only=True) for place in places)
    async with watching(client, *selections) as view:
        await prune.delete(client, view.all())
        with events.task("Removing operands") as task:
            await view.until(are_finalized, timeout=seconds)
    held = [obj for obj in view.all() if dig(obj, "metadata", "finalizers")]
    await prune.disable_conversion(client, footprint.converted)
    await prune.remove_finalizers(client, held)
    return list(map(_not_finalized, held))


async def _unlabel_namespaces(client: Client) -> None:
    """OLM labels the namespaces that an OperatorGroup targets."""
    changes = [
        (namespace, {"labels": dict.fromkeys(labels)})
        for namespace in await client.list(kinds.NAMESPACE, metadata_only=True)
        if (labels := [it for it in labels_of(namespace) if it.startswith(keys.GROUP_LABEL_PREFIX)])
    ]
    await prune.patch_metadata(client, changes)


async def _until_gone(
    client: Client,
    installation: Installation,
    objects: Iterable[Object],
    deadline: Deadline,
    task: events.Task,
) -> None:
    """Wait for one at a time, so that a stuck namespace is diagnosed in that namespace."""
    for obj in objects:
        scope = Scope(name_of(obj)) if kinds.NAMESPACE.matches(obj) else OLM_ITSELF
        waiter = stalls.waiter(client, scope, deadline, installation.generation.name)
        await waiter.until_gone([obj], task)


async def _remove_remnants(client: Client, installation: Installation, *, dry_run: bool) -> Removal:
    """Remove what may remain when OLM is gone, the record last."""
    found = await _remnants(client, installation)
    if not dry_run:
        for item in found:
            await client.delete(*item.address)
    removed = tuple(item.ref for item in found)
    return Removal(None, removed, dry_run=dry_run, olm=installation.generation.name)


async def _remnants(client: Client, installation: Installation) -> list[Item]:
    generation = installation.generation
    if generation.name == "v0":
        return list(await read_items(client, [*inventory.REMNANTS, generation.record]))
    secrets = await issued_secrets(client, installation.namespace)
    items = [Item(kinds.SECRET, name_of(secret), namespace_of(secret)) for secret in secrets]
    return [*items, *await read_items(client, [generation.record])]


async def _needs(client: Client, footprint: Footprint) -> list[preflight.Permission]:
    installation = footprint.installation
    address = installation.generation.record
    items = (*installation.owned, *await _remnants(client, installation), address)
    others = footprint.made_by_olm + footprint.backed
    held = footprint.csvs + footprint.operators
    return [
        *((verb, address.kind, address.namespace) for verb in ("create", "patch")),
        *(("delete", item.kind, item.namespace) for item in items),
        *[("delete", await client.kind_of(obj), namespace_of(obj)) for obj in others],
        *(("delete", kind, namespace_of(obj)) for kind, obj in footprint.operands),
        *[("patch", await client.kind_of(obj), "") for obj, _ in footprint.partly_backed],
        *[("patch", await client.kind_of(obj), namespace_of(obj)) for obj in held],
    ]


def _summary(footprint: Footprint) -> Removal:
    installation = footprint.installation
    made = footprint.backed + footprint.made_by_olm
    removed = [item.ref for item in installation.owned]
    removed += (ref(obj) for obj in made if namespace_of(obj) not in footprint.namespaces)
    return Removal(
        installation.version,
        tuple(dict.fromkeys(removed)),
        lost=(*footprint.lost_operators(), *footprint.lost_objects()),
        kept_namespaces=tuple(installation.shared_namespaces),
        olm=installation.generation.name,
    )


def _not_finalized(operand: Object) -> Finding:
    return Finding(
        "operand-not-finalized",
        "warning",
        "its operator did not clean up after it, so its finalizers were removed",
        ref(operand),
        evidence=operand["metadata"]["finalizers"],
        fix="Check by hand for what it managed elsewhere, such as volumes or cloud resources.",
    )


def _losses(footprint: Footprint, severity: Severity) -> Iterator[Finding]:
    if operators := footprint.lost_operators():
        text = "these operators would go with OLM; their CRDs and other namespaces' resources stay"
        cleanup = command("olmkit cleanup", "PACKAGE", "-n", "NAMESPACE")
        if footprint.installation.generation.name == "v1":
            cleanup = footprint.installation.generation.command("cleanup", "PACKAGE")
        fix = ("Pass --force, or first remove each:", cleanup)
        yield Finding("olm-in-use", severity, text, evidence=operators, fix=fix)
    if objects := footprint.lost_objects():
        yield Finding(
            "olm-in-use",
            severity,
            "these are not OLM's, but would go with its namespaces or CRDs, or lose their backend",
            evidence=objects,
            fix="Move them elsewhere, or pass --force.",
        )
