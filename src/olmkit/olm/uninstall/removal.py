"""The steps of an uninstall. Each may be repeated, and leaves enough for a later run to go on."""

from collections.abc import Iterable
from contextlib import suppress

from olmkit import tasks
from olmkit.api import kinds as olm
from olmkit.kube import kinds
from olmkit.kube.client import Client
from olmkit.kube.errors import ConflictError, NotFoundError
from olmkit.objects import Kind, Object, dig, is_terminating, labels_of, name_of, namespace_of
from olmkit.olm.installation import Installation
from olmkit.olm.release.inventory import Item
from olmkit.olm.uninstall.footprint import Found

_TARGET_LABEL = "olm.operatorgroup.uid/"


async def delete_all(client: Client, objects: Iterable[Found]) -> None:
    """Only these very objects: one that has taken the name of another is not."""
    await tasks.gather(
        *(
            client.delete(kind, name_of(obj), namespace_of(obj), uid=obj["metadata"].get("uid"))
            for kind, obj in objects
        )
    )


async def stop_converting(client: Client, crds: Iterable[Object]) -> None:
    """Their resources stay readable, as when OLM itself removes an operator."""
    patch = {"spec": {"conversion": {"strategy": "None", "webhook": None}}}
    await tasks.gather(*(_patch(client, kinds.CRD, crd, patch) for crd in crds))


async def release_csvs(client: Client, csvs: Iterable[Object]) -> None:
    """OLM's finalizer guards a clean-up that has been done by now, and OLM no longer runs."""
    await tasks.gather(*(drop_finalizers(client, olm.CSV, csv, f"{olm.GROUP}/") for csv in csvs))


async def drop_finalizers(client: Client, kind: Kind, obj: Object, prefix: str = "") -> None:
    live: Object | None = obj
    while live:
        finalizers = dig(live, "metadata", "finalizers", default=[])
        kept = [finalizer for finalizer in finalizers if not finalizer.startswith(prefix)]
        if kept == finalizers:
            return
        metadata = {"finalizers": kept, "resourceVersion": live["metadata"]["resourceVersion"]}
        with suppress(ConflictError):
            await _patch(client, kind, live, {"metadata": metadata})
            return
        live = await client.get(kind, name_of(obj), namespace_of(obj), metadata_only=True)


async def unblock(client: Client, installation: Installation) -> None:
    """Free a deletion that someone else began, as `kubectl delete -f olm.yaml` does.

    It hangs on packageserver's finalizer and APIService, which only OLM would have removed.
    """
    home = installation.found.get(Item(kinds.NAMESPACE, installation.namespace), {})
    if is_terminating(home):
        await delete_all(client, installation.owned_of(kinds.API_SERVICE))
    csvs = (csv for _, csv in installation.owned_of(olm.CSV))
    await release_csvs(client, (csv for csv in csvs if is_terminating(home) or is_terminating(csv)))


async def unlabel_namespaces(client: Client) -> None:
    """OLM marks the namespaces that an OperatorGroup targets."""

    async def unlabel(namespace: Object) -> None:
        if marks := [key for key in labels_of(namespace) if key.startswith(_TARGET_LABEL)]:
            patch = {"metadata": {"labels": dict.fromkeys(marks)}}
            await _patch(client, kinds.NAMESPACE, namespace, patch)

    await tasks.gather(*map(unlabel, await client.list(kinds.NAMESPACE, metadata_only=True)))


async def _patch(client: Client, kind: Kind, obj: Object, patch: Object) -> None:
    with suppress(NotFoundError):
        await client.patch(kind, name_of(obj), namespace_of(obj), patch=patch)
