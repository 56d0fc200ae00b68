"""Removing the operands in OLM's namespaces while their operators can still clean up after them."""

import asyncio
from contextlib import suppress

from olmkit import events, tasks
from olmkit.diagnosis.wait import Deadline
from olmkit.findings import Finding
from olmkit.kube.client import Client
from olmkit.kube.watch import Selection, watching
from olmkit.objects import Kind, Object, dig, name_of, namespace_of, ref
from olmkit.olm import removal
from olmkit.olm.footprint import Footprint


async def remove_operands(
    client: Client, footprint: Footprint, deadline: Deadline
) -> list[Finding]:
    """A running operator gets half of the time left. After that, a finalizer could only hang."""
    places = dict.fromkeys((kind, namespace_of(obj)) for kind, obj in footprint.operands)
    unreadable = {kind for kind, obj in footprint.operands if "uid" not in obj["metadata"]}
    attended = {
        kind
        for kind, _ in places
        if any(map(footprint.is_running, footprint.operators_of(kind))) and kind not in unreadable
    }
    unattended = {kind.resource for kind, _ in places if kind not in attended}
    await removal.stop_converting(
        client, (crd for crd in footprint.converted if name_of(crd) in unattended)
    )
    selections = (Selection(kind, namespace, metadata_only=True) for kind, namespace in places)
    with events.task("Removing operands") as task:
        async with watching(client, *selections) as view:

            def left(kinds: set[Kind]) -> list[tuple[Kind, Object]]:
                return [(kind, obj) for kind in kinds for obj in view.all(kind)]

            every_kind = {kind for kind, _ in places}
            await removal.delete_all(client, left(every_kind))
            with suppress(TimeoutError):
                async with asyncio.timeout(deadline.remaining / 2):
                    async for _ in view.changes():
                        if not (waiting := left(attended)):
                            break
                        task.waiting(f"{ref(waiting[0][1])} waits for its operator")
            held = [found for found in left(every_kind) if dig(found[1], "metadata", "finalizers")]
        await removal.stop_converting(client, footprint.converted)
        await tasks.gather(*(removal.drop_finalizers(client, *found, bool) for found in held))
    return [_abandoned(obj) for _, obj in held]


def _abandoned(operand: Object) -> Finding:
    return Finding(
        "operand-not-finalized",
        "warning",
        "its operator did not clean up after it, so its finalizers were removed",
        ref(operand),
        evidence=operand["metadata"]["finalizers"],
        remedy="Check by hand for what it managed elsewhere, such as volumes or cloud resources.",
    )
