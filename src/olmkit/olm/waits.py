"""A command's time limit, and the waits that installing and removing share."""

import asyncio
from collections.abc import AsyncIterator, Callable, Collection, Mapping
from contextlib import asynccontextmanager
from functools import partial

from olmkit import events
from olmkit.diagnosis.scope import Scope
from olmkit.diagnosis.wait import Deadline, StalledError, wait
from olmkit.duration import format_duration
from olmkit.findings import Finding
from olmkit.kube import kinds
from olmkit.kube.client import Client
from olmkit.kube.watch import Selection, watching
from olmkit.objects import Object, dig
from olmkit.olm.release.inventory import Item

# A wait that runs out of time needs a little more to find out why.
_DIAGNOSIS_SECONDS = 10


@asynccontextmanager
async def limited(client: Client, deadline: Deadline) -> AsyncIterator[Client]:
    """A client that retries until the deadline, in a block that cannot outlast it by much."""
    try:
        async with asyncio.timeout(deadline.remaining + _DIAGNOSIS_SECONDS):
            yield client.using(retry_timeout=deadline.remaining)
    except TimeoutError:
        error = client.transport.last_error
        message = f"gave up after {format_duration(deadline.seconds)}: {error or 'no answer'}"
        raise StalledError.of(Finding("wait-timed-out", "error", message)) from None


async def until(
    client: Client,
    items: Collection[Item],
    pending: Callable[[Mapping[Item, Object]], str | None],
    *,
    scope: Scope,
    deadline: Deadline,
    task: events.Task,
) -> dict[Item, Object]:
    """Watch `items` until `pending`, given those that exist, is content. It returns them."""
    selections = (Selection.named(item.kind, item.name, item.namespace) for item in items)
    async with watching(client, *selections) as view:

        def existing() -> dict[Item, Object]:
            found = {item: view.get(item.kind, item.name, item.namespace) for item in items}
            return {item: obj for item, obj in found.items() if obj}

        await wait(
            client, view, lambda: pending(existing()), scope=scope, deadline=deadline, task=task
        )
        return existing()


async def until_gone(
    client: Client, objects: Mapping[Item, Object], *, deadline: Deadline, task: events.Task
) -> None:
    """One at a time, so that a stall is diagnosed where it is. They go side by side anyway."""
    for item, obj in objects.items():
        pending = partial(_still_there, item, obj["metadata"]["uid"])
        scope = Scope(item.name) if item.kind == kinds.NAMESPACE else Scope(olm=True)
        await until(client, [item], pending, scope=scope, deadline=deadline, task=task)


def _still_there(item: Item, uid: str, found: Mapping[Item, Object]) -> str | None:
    if dig(found.get(item), "metadata", "uid") != uid:
        return None
    finalizers = ", ".join(dig(found[item], "metadata", "finalizers", default=()))
    return f"{item.kind.name} {item.name} is " + (
        f"held by {finalizers}" if finalizers else "being deleted"
    )
