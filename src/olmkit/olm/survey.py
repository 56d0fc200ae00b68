"""Finding OLM on a cluster, and reading its objects."""

from collections.abc import Iterable

from olmkit import tasks
from olmkit.errors import InputError, OlmkitError
from olmkit.kube import kinds
from olmkit.kube.client import Client
from olmkit.kube.errors import ForbiddenError
from olmkit.objects import Object, namespace_of
from olmkit.olm import inventory, record
from olmkit.olm.installation import Installation
from olmkit.olm.inventory import Item
from olmkit.olm.preflight import permission_denied


async def survey(client: Client, namespace: str | None = None) -> Installation:
    """Find OLM in any namespace. It is an error if it is not in the given `namespace`."""
    try:
        recorded = await record.read(client)
        home = await _locate(client, namespace, recorded)
        listed = [*recorded.inventory, *recorded.dropped] if recorded else []
        found = await read_items(client, inventory.known(home) + listed)
        return Installation(home, recorded, found)
    except ForbiddenError as error:
        raise OlmkitError.of(permission_denied("look for OLM's objects", [str(error)])) from None


async def read_items(client: Client, items: Iterable[Item]) -> dict[Item, Object]:
    """The objects at these addresses, leaving out those that do not exist."""
    items = list(dict.fromkeys(items))
    objects = await tasks.gather(*(client.get(*item.address) for item in items))
    return {item: obj for item, obj in zip(items, objects, strict=True) if obj}


async def _locate(client: Client, expected: str | None, recorded: record.Record | None) -> str:
    if await client.get(kinds.NAMESPACE, inventory.PLATFORM_NAMESPACE, metadata_only=True):
        return inventory.PLATFORM_NAMESPACE
    named = await client.list(
        kinds.DEPLOYMENT,
        labels={"app": inventory.OLM_OPERATOR},
        fields=f"metadata.name={inventory.OLM_OPERATOR}",
        metadata_only=True,
    )
    found = sorted(map(namespace_of, named))
    if expected and found and expected not in found:
        raise InputError(f"OLM is in namespace {' and '.join(found)}, not in {expected}")
    if len(found) > 1 and not expected:
        raise InputError(f"there is an OLM in each of {', '.join(found)}; pass --olm-namespace")
    if found:
        return expected or found[0]
    return recorded.namespace if recorded else expected or inventory.DEFAULT_NAMESPACE
