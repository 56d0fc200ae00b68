"""Removing the operands in OLM's namespaces while their operators can still clean up after them."""

import asyncio
from contextlib import suppress

from olmkit import events, tasks
from olmkit.diagnosis.wait import Deadline
from olmkit.findings import Finding
from olmkit.kube.client import Client
from olmkit.kube.watch import Selection, View, watching
from olmkit.objects import Kind, Object, dig, name_of, namespace_of, ref
from olmkit.olm.uninstall import removal
from olmkit.olm.uninstall.footprint import UNREADABLE, Footprint, Found


async def remove_operands(
    client: Client, footprint: Footprint, deadline: Deadline
) -> list[Finding]:
    """A running operator gets half of the time left. After that, a finalizer could only hang."""
    places = {(kind, namespace_of(obj)) for kind, obj in footprint.operands}
    kinds = {kind for kind, _ in places}
    unreadable = {kind for kind, obj in footprint.operands if name_of(obj) == UNREADABLE}
    attended = set(filter(footprint.is_attended, kinds - unreadable))
    dead = {kind.resource for kind in kinds - attended}
    await removal.stop_converting(client, (c for c in footprint.converted if name_of(c) in dead))

    selections = (Selection(kind, namespace, metadata_only=True) for kind, namespace in places)
    async with watching(client, *selections) as view:
        await removal.delete_all(client, _left(view, kinds))
        await _let_operators_finish(view, attended, deadline.remaining / 2)
        held = [found for found in _left(view, kinds) if dig(found[1], "metadata", "finalizers")]
    await removal.stop_converting(client, footprint.converted)
    await tasks.gather(*(removal.drop_finalizers(client, kind, obj) for kind, obj in held))
    return [_abandoned(obj) for _, obj in held]


async def _let_operators_finish(view: View, kinds: set[Kind], seconds: float) -> None:
    with events.task("Removing operands") as task, suppress(TimeoutError):
        async with asyncio.timeout(seconds):
            async for _ in view.changes():
                if not (left := _left(view, kinds)):
                    return
                task.waiting(f"{ref(left[0][1])} waits for its operator")


def _left(view: View, kinds: set[Kind]) -> list[Found]:
    return [(kind, obj) for kind in kinds for obj in view.all(kind)]


def _abandoned(operand: Object) -> Finding:
    return Finding(
        "operand-not-finalized",
        "warning",
        "its operator did not clean up after it, so its finalizers were removed",
        ref(operand),
        evidence=operand["metadata"]["finalizers"],
        fix="Check by hand for what it managed elsewhere, such as volumes or cloud resources.",
    )
