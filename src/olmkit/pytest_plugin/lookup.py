"""Finding the object that a test names, and waiting for it."""

from collections.abc import Callable
from contextlib import suppress

from olmkit import tasks
from olmkit.api import kinds as olm
from olmkit.api.crd import schema_of
from olmkit.api.crd.pruning import PRESERVE
from olmkit.errors import InputError
from olmkit.kube import kinds, readiness
from olmkit.kube.client import Client
from olmkit.kube.errors import ApiError, ForbiddenError
from olmkit.kube.wait import Waiter
from olmkit.kube.watch import Selection, View
from olmkit.objects import Kind, Object, dig, name_of, namespace_of

ObjectOrName = Object | str
"""An object, or `Kind/name`."""
Address = tuple[Kind, str, str]
"""A kind, a name, and a namespace that is empty for a cluster-scoped kind."""

_NO_RULE = "does not say whether it is ready; pass `until`, a function that tests the object"


async def address_of(client: Client, target: ObjectOrName, default_namespace: str) -> Address:
    if isinstance(target, str):
        kind_name, _, name = target.partition("/")
        kind, namespace = await _kind_named(client, kind_name), ""
    else:
        kind = await client.kind_of(target)
        name, namespace = name_of(target), namespace_of(target)
    if not name:
        raise InputError(f"expected Kind/name or an object with a name, not {target!r}")
    return kind, name, (namespace or default_namespace) if kind.namespaced else ""


async def wait_for(
    waiter: Waiter, address: Address, until: Callable[[Object], object] | None
) -> Object:
    """The object, once it exists and passes `until`, or by default once it is ready."""
    kind, name, _ = address
    may_report = until is None and await _may_report_readiness(waiter.client, kind)

    def lacking(obj: Object) -> str | None:
        if until is None and readiness.has_rule(obj):
            return readiness.pending(obj)
        if until is None and may_report:
            return _NO_RULE
        if until is None:
            raise InputError(f"{kind.name} {name} {_NO_RULE}")
        with suppress(LookupError):
            if until(obj):
                return None
        return f"does not meet the condition; its status is {obj.get('status')}"

    seen: Object = {}

    def pending(view: View) -> str | None:
        nonlocal seen
        seen = view.get(*address) or {}
        lack = lacking(seen) if seen else "does not exist"
        return lack and f"{kind.name} {name} {lack}"

    await waiter.watch([Selection.named(*address)], pending)
    return seen


async def _may_report_readiness(client: Client, kind: Kind) -> bool:
    """Whether it is a custom kind whose schema lets a controller write the usual fields."""
    try:
        crd = await client.get(kinds.CRD, kind.resource) if "." in kind.group else None
    except ForbiddenError:
        return True
    root = schema_of(crd or {}, kind.version)
    status = dig(root, "properties", "status", default=root)
    is_open = not root or status.get(PRESERVE)
    has_fields = {"conditions", "observedGeneration"} & set(status.get("properties") or ())
    return bool(crd and (is_open or has_fields))


async def _kind_named(client: Client, name: str) -> Kind:
    """A kind that olmkit knows, else the only one of that name in a preferred version."""
    found = [kind for kind in (*kinds.BUILT_IN, *olm.CUSTOM_KINDS) if kind.name == name]
    if not found:
        groups = (await client.request("GET", "/apis"))["groups"]
        versions = ["v1", *(group["preferredVersion"]["groupVersion"] for group in groups)]
        listings = await tasks.gather(*(_served(client, version) for version in versions))
        found = [kind for listing in listings for kind in listing if kind.name == name]
    if len(found) != 1:
        where = " and ".join(kind.api_version for kind in found) or "no group"
        raise InputError(f"the kind {name} is in {where}; pass an object with an apiVersion")
    return found[0]


async def _served(client: Client, api_version: str) -> list[Kind]:
    with suppress(ApiError):  # one dead aggregated API must not hide the other kinds
        return await client.using(retry_timeout=0).discover(api_version)
    return []
