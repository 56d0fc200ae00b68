"""Making a plan's changes, and waiting for OLM to work."""

from collections.abc import Mapping

from olmkit import events, tasks
from olmkit.api import kinds as olm
from olmkit.diagnosis.scope import Scope
from olmkit.diagnosis.wait import Deadline
from olmkit.errors import OlmkitError
from olmkit.findings import Finding
from olmkit.kube import kinds, readiness
from olmkit.kube.client import Client
from olmkit.kube.errors import ApiError
from olmkit.objects import Object
from olmkit.olm import waits
from olmkit.olm.install import plan, takeover
from olmkit.olm.install.plan import Change
from olmkit.olm.install.probing import hastening_probes
from olmkit.olm.installation import Installation
from olmkit.olm.record import Record
from olmkit.olm.release import inventory
from olmkit.olm.release.inventory import Item


async def carry_out(
    client: Client, changes: list[Change], intent: Record, deadline: Deadline
) -> None:
    crds = [item for item in intent.inventory if item.kind == kinds.CRD]
    with events.task(f"Applying OLM v{intent.version}", total=len(changes)) as task:

        async def make(change: Change) -> None:
            await _make(client, change)
            task.advance()

        foundations, access, *later = plan.phases(changes)
        for phase in (foundations, access):
            await tasks.gather(*map(make, phase))
        await _until_established(client, crds, deadline, task)
        for phase in later:
            await tasks.gather(*map(make, phase))


async def until_healthy(
    client: Client, installation: Installation, deadline: Deadline
) -> Installation:
    home = installation.namespace
    moving = [part.item for part in installation.parts if part.pending]
    watched = list(dict.fromkeys(moving + inventory.workloads(home) + inventory.generated(home)))

    def pending(found: Mapping[Item, Object]) -> str | None:
        parts = installation.seeing(watched, found).parts
        unready = [part for part in parts if part.pending and part.is_vital]
        # The CSV only waits for the Deployments, which say more.
        first = min(unready, key=lambda part: part.item.kind == olm.CSV, default=None)
        return f"{first.item.kind.name} {first.item.name} {first.pending}" if first else None

    with events.task("Waiting for OLM") as task:
        async with hastening_probes(client, home):
            scope = Scope(home, olm=True)
            found = await waits.until(
                client, watched, pending, scope=scope, deadline=deadline, task=task
            )
    return installation.seeing(watched, found)


async def _make(client: Client, change: Change) -> None:
    item, wanted, live = change.item, change.wanted, change.live
    try:
        if wanted is None:
            await client.delete(item.kind, item.name, item.namespace)
            return
        if live and (patch := takeover.preparation(live, wanted, client.manager)):
            await client.patch(item.kind, item.name, item.namespace, patch=patch)
        # A release may have fields that are newer than the cluster.
        await client.once_served(lambda: client.apply(wanted, strict=False))
    except ApiError as error:
        message = f"cannot {change.action} {item.kind.name} {item.name}: {error}"
        if item.kind == kinds.CRD and error.status == 422:
            raise OlmkitError.of(Finding("crd-rejected", "error", message, item.ref)) from error
        raise OlmkitError(message) from error


async def _until_established(
    client: Client, crds: list[Item], deadline: Deadline, task: events.Task
) -> None:
    def pending(found: Mapping[Item, Object]) -> str | None:
        for item in crds:
            if lack := readiness.pending(found[item]) if item in found else "is missing":
                return f"CRD {item.name} {lack}"
        return None

    await waits.until(client, crds, pending, scope=Scope(olm=True), deadline=deadline, task=task)
