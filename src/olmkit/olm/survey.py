"""Looking for OLM on a cluster."""

from collections.abc import Iterable

from olmkit import tasks
from olmkit.errors import InputError, OlmkitError
from olmkit.kube import kinds
from olmkit.kube.client import Client
from olmkit.kube.errors import ForbiddenError
from olmkit.objects import Object, namespace_of
from olmkit.olm import record
from olmkit.olm.installation import Installation
from olmkit.olm.permissions import denied
from olmkit.olm.release import inventory
from olmkit.olm.release.inventory import Item


async def survey(client: Client, namespace: str | None = None) -> Installation:
    """OLM is found wherever it is. `namespace` is where the user believes it to be."""
    try:
        recorded = await record.read(client)
        home = await _locate(client, namespace, recorded)
        listed = [*recorded.inventory, *recorded.dropped] if recorded else []
        return Installation(home, recorded, await look(client, inventory.known(home) + listed))
    except ForbiddenError as error:
        raise OlmkitError.of(denied("look for OLM's objects", [str(error)])) from None


async def look(client: Client, items: Iterable[Item]) -> dict[Item, Object]:
    """Those that exist."""
    items = list(dict.fromkeys(items))
    objects = await tasks.gather(*(client.get(i.kind, i.name, i.namespace) for i in items))
    return {item: obj for item, obj in zip(items, objects, strict=True) if obj}


async def _locate(client: Client, believed: str | None, recorded: record.Record | None) -> str:
    if await client.get(kinds.NAMESPACE, inventory.PLATFORM_NAMESPACE, metadata_only=True):
        return inventory.PLATFORM_NAMESPACE
    named = await client.list(
        kinds.DEPLOYMENT,
        labels={"app": inventory.OLM_OPERATOR},
        fields=f"metadata.name={inventory.OLM_OPERATOR}",
        metadata_only=True,
    )
    homes = sorted(map(namespace_of, named))
    if believed and homes and believed not in homes:
        raise InputError(f"OLM is in namespace {' and '.join(homes)}, not in {believed}")
    if len(homes) > 1 and not believed:
        raise InputError(f"there is an OLM in each of {', '.join(homes)}; pass --olm-namespace")
    if homes:
        return believed or homes[0]
    return recorded.namespace if recorded else believed or inventory.DEFAULT_NAMESPACE
