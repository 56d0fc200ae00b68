"""Deleting objects that have been read: only those very objects, never a namesake."""

from collections.abc import Iterable, Sequence
from contextlib import suppress

from olmkit import events, tasks
from olmkit.diagnosis.scope import Scope
from olmkit.diagnosis.wait import Deadline, wait
from olmkit.kube.client import Client
from olmkit.kube.errors import NotFoundError, NotServedError
from olmkit.kube.watch import Selection, watching
from olmkit.objects import Kind, Object, dig, name_of, namespace_of, ref, uid_of


async def delete(client: Client, obj: Object) -> None:
    try:
        kind = await client.kind_of(obj)
    except NotServedError:
        return  # it went with its CRD
    await client.delete(kind, name_of(obj), namespace_of(obj), uid=uid_of(obj))


async def patch_metadata(client: Client, changes: Iterable[tuple[Object, Object]]) -> None:
    """Merge each patch into the metadata of its object, unless that object has gone."""

    async def patch(obj: Object, metadata: Object) -> None:
        address = await client.kind_of(obj), name_of(obj), namespace_of(obj)
        with suppress(NotFoundError):
            await client.patch(*address, patch={"metadata": metadata})

    await tasks.gather(*(patch(obj, metadata) for obj, metadata in changes))


async def delete_and_wait(
    client: Client, objects: Sequence[Object], scope: Scope, deadline: Deadline, task: events.Task
) -> None:
    """Return once the objects are gone, which is when their finalizers have run."""
    namespaces: dict[Kind, set[str]] = {}
    for obj in objects:
        namespaces.setdefault(await client.kind_of(obj), set()).add(namespace_of(obj))
    await tasks.gather(*(delete(client, obj) for obj in objects))
    selections = [
        Selection(kind, None if len(found) > 1 else min(found), metadata_only=True)
        for kind, found in namespaces.items()
    ]
    doomed = set(map(uid_of, objects))
    async with watching(client, *selections) as view:

        def pending() -> str | None:
            left = [obj for obj in view.all() if uid_of(obj) in doomed]
            return _describe(left) if left else None

        await wait(client, view, pending, scope=scope, deadline=deadline, task=task)


def _describe(left: Sequence[Object]) -> str:
    finalizers = ", ".join(dig(left[0], "metadata", "finalizers", default=()))
    text = f"{ref(left[0])} " + (f"is held by {finalizers}" if finalizers else "still exists")
    return f"{text}, and {len(left) - 1} more remain" if left[1:] else text
