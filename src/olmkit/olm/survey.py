"""Finding OLM on a cluster, and reading its objects."""

from collections.abc import Iterable

from olmkit import tasks
from olmkit.api.v1 import Olm
from olmkit.errors import InputError, OlmkitError
from olmkit.kube import kinds
from olmkit.kube.client import Client
from olmkit.kube.errors import ForbiddenError
from olmkit.objects import Object, namespace_of
from olmkit.olm import record
from olmkit.olm.installation import Installation
from olmkit.olm.inventory import V0, Generation, Item
from olmkit.olm.preflight import permission_denied
from olmkit.olm.v1.inventory import V1


async def survey(client: Client, namespace: str | None = None, olm: Olm = "v0") -> Installation:
    """Find OLM in any namespace. It is an error if it is not in the given `namespace`."""
    generation = {"v0": V0, "v1": V1}.get(olm)
    if generation is None:
        raise InputError(f"olm must be v0 or v1, not {olm!r}")
    try:
        recorded = await record.read(client, generation)
        home = await _locate(client, generation, namespace, recorded)
        listed = [*recorded.inventory, *recorded.dropped] if recorded else []
        found = await read_items(client, generation.known(home) + listed)
        return Installation(generation, home, recorded, found)
    except ForbiddenError as error:
        raise OlmkitError.of(permission_denied("look for OLM's objects", [str(error)])) from None


async def read_items(client: Client, items: Iterable[Item]) -> dict[Item, Object]:
    """The objects at these addresses, leaving out those that do not exist."""
    items = list(dict.fromkeys(items))
    objects = await tasks.gather(*(client.get(*item.address) for item in items))
    return {item: obj for item, obj in zip(items, objects, strict=True) if obj}


async def _locate(
    client: Client, generation: Generation, expected: str | None, recorded: record.Record | None
) -> str:
    if await client.get(kinds.NAMESPACE, generation.platform_namespace, metadata_only=True):
        return generation.platform_namespace
    named = await client.list(
        kinds.DEPLOYMENT,
        labels=generation.operator_labels or None,
        fields=f"metadata.name={generation.operator}",
        metadata_only=True,
    )
    found = sorted(map(namespace_of, named))
    if expected and found and expected not in found:
        raise InputError(f"OLM is in namespace {' and '.join(found)}, not in {expected}")
    if len(found) > 1 and not expected:
        raise InputError(f"there is an OLM in each of {', '.join(found)}; pass --olm-namespace")
    if found:
        return expected or found[0]
    return recorded.namespace if recorded else expected or generation.namespace
