"""The steps that every teardown is made of.

Each takes objects that were read from the cluster, may be repeated, and skips an object that has
gone in the meantime. Deciding what to delete is left to the caller.
"""

from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress

from olmkit import events, tasks
from olmkit.kube import kinds
from olmkit.kube.client import Client
from olmkit.kube.errors import ConflictError, NotFoundError, NotServedError
from olmkit.kube.kinds import NO_CONVERSION
from olmkit.kube.wait import Waiter, covering, remaining
from olmkit.kube.watch import watching
from olmkit.objects import Kind, Object, dig, is_terminating, name_of, uid_of


async def delete(client: Client, objects: Iterable[Object], *, orphan: bool = False) -> None:
    """Start deleting these objects by uid, so that a new one with the same name is spared."""

    async def delete_one(obj: Object) -> None:
        with suppress(NotServedError):  # it went with its CRD
            await client.delete(*await client.address_of(obj), uid=uid_of(obj), orphan=orphan)

    # Kubernetes updates an aggregated ClusterRole when one of its parts goes, and that update
    # creates it again if it is deleted at the same moment.
    objects = list(objects)
    await tasks.gather(*(delete_one(obj) for obj in objects if _is_aggregated(obj)))
    await tasks.gather(*(delete_one(obj) for obj in objects if not _is_aggregated(obj)))


def _is_aggregated(obj: Object) -> bool:
    """It is read from the metadata, which is all that many callers have."""
    managers = dig(obj, "metadata", "managedFields", default=())
    return any("f:aggregationRule" in (it.get("fieldsV1") or ()) for it in managers)


async def delete_and_wait(
    waiter: Waiter,
    objects: Sequence[Object],
    task: events.Task | None = None,
    *,
    orphan: bool = False,
) -> None:
    """Return once the objects are gone, which is when their finalizers have run."""
    await delete(waiter.client, objects, orphan=orphan)
    await waiter.until_gone(objects, task)
    for crd in filter(kinds.CRD.matches, objects):
        waiter.client.forget(name_of(crd).partition(".")[2])


async def survivors(client: Client, objects: Sequence[Object], seconds: float) -> list[Object]:
    """Give the objects this long to go, and return those that are still there."""
    async with watching(client, *await covering(client, objects)) as view:
        await view.until(lambda: not remaining(view, objects), timeout=seconds)
        return remaining(view, objects)


async def add_finalizer(client: Client, obj: Object, finalizer: str) -> None:
    """An object that is being deleted already cannot get one."""

    def added(live: Object) -> list[str]:
        present = finalizers_of(live)
        return present if finalizer in present or is_terminating(live) else [*present, finalizer]

    await _set_finalizers(client, obj, added)


async def remove_finalizers(
    client: Client, objects: Iterable[Object], prefix: str | tuple[str, ...] = ""
) -> None:
    """Remove the finalizers that start with `prefix`. Their cleanup will then never run."""

    def kept(live: Object) -> list[str]:
        return [it for it in finalizers_of(live) if not it.startswith(prefix)]

    await tasks.gather(*(_set_finalizers(client, obj, kept) for obj in objects))


def finalizers_of(obj: Object | None) -> list[str]:
    return list(dig(obj, "metadata", "finalizers", default=()))


async def _set_finalizers(
    client: Client, live: Object | None, wanted: Callable[[Object], list[str]]
) -> None:
    while live and (finalizers := wanted(live)) != finalizers_of(live):
        revision = live["metadata"]["resourceVersion"]
        metadata = {"finalizers": finalizers, "resourceVersion": revision}
        with suppress(ConflictError):
            await _patch(client, live, {"metadata": metadata})
            return
        live = await client.get(*await client.address_of(live), metadata_only=True)


async def disable_conversion(client: Client, crds: Iterable[Object]) -> None:
    """Keep the CRDs' resources readable without their conversion webhook, as OLM does."""
    await tasks.gather(*(_patch(client, crd, {"spec": NO_CONVERSION}) for crd in crds))


async def patch_metadata(client: Client, changes: Iterable[tuple[Object, Object]]) -> None:
    """Merge each patch into the metadata of its object."""
    await tasks.gather(*(_patch(client, obj, {"metadata": patch}) for obj, patch in changes))


async def list_resources(client: Client, crd: Object) -> list[Object]:
    """The metadata of the resources, in all namespaces, that would be deleted with the CRD."""
    spec = dig(await client.get(kinds.CRD, name_of(crd)), "spec", default={})
    if not (served := [version for version in spec.get("versions", ()) if version["served"]]):
        return []
    version = max(served, key=lambda version: version["storage"])  # it needs no conversion
    api_version, names = f"{spec['group']}/{version['name']}", spec["names"]
    kind = Kind(api_version, names["kind"], names["plural"], spec["scope"] != "Cluster")
    return await client.list(kind, metadata_only=True)


async def _patch(client: Client, obj: Object, patch: Object) -> None:
    with suppress(NotFoundError):
        await client.patch(*await client.address_of(obj), patch=patch)
