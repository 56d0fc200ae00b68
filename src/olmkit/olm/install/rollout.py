"""Making a plan's changes, and waiting for OLM to work."""

from olmkit import events, tasks
from olmkit.api import kinds as olm
from olmkit.diagnosis import stalls
from olmkit.diagnosis.scope import OLM_ITSELF, Scope
from olmkit.errors import OlmkitError
from olmkit.findings import Finding
from olmkit.kube import kinds
from olmkit.kube.client import Client
from olmkit.kube.errors import ApiError
from olmkit.kube.wait import Deadline
from olmkit.kube.watch import Selection, View
from olmkit.olm.install import managed_fields, plan
from olmkit.olm.install.plan import Change
from olmkit.olm.installation import Installation
from olmkit.olm.record import Record
from olmkit.olm.release import inventory


async def apply_changes(
    client: Client, changes: list[Change], intent: Record, deadline: Deadline
) -> None:
    crds = [item.kind.new(item.name) for item in intent.inventory if item.kind == kinds.CRD]
    with events.task(f"Applying OLM v{intent.version}", total=len(changes)) as task:

        async def make(change: Change) -> None:
            await _apply(client, change)
            task.advance()

        foundations, access, *later = plan.phases(changes)
        for phase in (foundations, access):
            await tasks.gather(*map(make, phase))
        await stalls.waiter(client, OLM_ITSELF, deadline).until_ready(crds, task)
        for phase in later:
            await tasks.gather(*map(make, phase))


async def until_healthy(
    client: Client, installation: Installation, deadline: Deadline
) -> Installation:
    home = installation.namespace
    waiting = [part.item for part in installation.parts if part.pending]
    watched = list(dict.fromkeys(waiting + inventory.workloads(home) + inventory.generated(home)))

    def current(view: View) -> Installation:
        found = {item: obj for item in watched if (obj := view.get(*item.address))}
        return installation.refreshed(watched, found)

    def pending(view: View) -> str | None:
        unready = [part for part in current(view).parts if part.pending and part.is_required]
        # The CSV only waits for the Deployments, which say more.
        first = min(unready, key=lambda part: part.item.kind == olm.CSV, default=None)
        return f"{first.item.kind.name} {first.item.name} {first.pending}" if first else None

    waiter = stalls.waiter(client, Scope(home, olm=True), deadline)
    with events.task("Waiting for OLM") as task:
        selections = (Selection.named(*item.address) for item in watched)
        return current(await waiter.watch(selections, pending, task))


async def _apply(client: Client, change: Change) -> None:
    item, wanted, live = change.item, change.wanted, change.live
    try:
        if wanted is None:
            await client.delete(*item.address)
            return
        if live and (patch := managed_fields.preparation(live, wanted, client.manager)):
            await client.patch(*item.address, patch=patch)
        # A release may have fields that are newer than the cluster.
        await client.once_served(lambda: client.apply(wanted, strict=False))
    except ApiError as error:
        message = f"cannot {change.action} {item.kind.name} {item.name}: {error}"
        if item.kind == kinds.CRD and error.status == 422:
            raise OlmkitError.of(Finding("crd-rejected", "error", message, item.ref)) from error
        raise OlmkitError(message) from error
