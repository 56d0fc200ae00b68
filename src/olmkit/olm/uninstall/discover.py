"""Listing everything that an uninstall has to decide about."""

from collections.abc import Collection
from itertools import chain

from olmkit import tasks
from olmkit.api import keys, v1
from olmkit.api import kinds as olm
from olmkit.api.crd import served_kinds
from olmkit.kube import kinds, readiness
from olmkit.kube.client import Client, selecting
from olmkit.kube.errors import ApiError
from olmkit.objects import Kind, Object, uid_of
from olmkit.olm.installation import Installation
from olmkit.olm.inventory import BUDGET, Item
from olmkit.olm.uninstall.footprint import ACCESS_KINDS, BACKED_KINDS, UNREADABLE, Footprint
from olmkit.olm.v1.footprint import INSTALLED_KINDS, ExtensionFootprint

_READ_WHOLE = (*BACKED_KINDS, kinds.DEPLOYMENT, kinds.SERVICE)
# OLM makes these in any namespace, for itself or from a bundle.
_ANYWHERE = (
    *_READ_WHOLE,
    *ACCESS_KINDS,
    kinds.CONFIG_MAP,
    kinds.JOB,
    kinds.NETWORK_POLICY,
    kinds.POD,
    kinds.SECRET,
    BUDGET,
)
_FROM_BUNDLES = ("PodMonitor", "PrometheusRule", "ServiceMonitor", "VerticalPodAutoscaler")
# These hold nobody's data: they record what happened, or who is the leader now.
_TRANSIENT = ("Event", "Lease")
_CONVERSION_RETRY_SECONDS = 2  # a dead conversion webhook looks like a transient fault


async def discover(client: Client, installation: Installation) -> Footprint:
    namespaces = installation.namespaces
    if installation.generation.name == "v1":
        extensions, catalogs = await tasks.gather(
            _list_olm(client, installation, v1.CLUSTER_EXTENSION),
            _list_olm(client, installation, v1.CLUSTER_CATALOG),
        )
        contents = await _contents(client, installation, INSTALLED_KINDS)
        return ExtensionFootprint(installation, namespaces, [], [], catalogs, *contents, extensions)
    csvs, subscriptions, catalogs, groups = await tasks.gather(
        _list_olm(client, installation, olm.CSV, keys.NOT_A_COPY),
        _list_olm(client, installation, olm.SUBSCRIPTION),
        _list_olm(client, installation, olm.CATALOG_SOURCE),
        _list_olm(client, installation, olm.OPERATOR_GROUP),
    )
    contents = await _contents(client, installation, _FROM_BUNDLES)
    return Footprint(installation, namespaces, csvs, subscriptions, catalogs + groups, *contents)


async def _contents(
    client: Client, installation: Installation, from_bundles: Collection[str]
) -> tuple[list[Object], list[tuple[Kind, Object]], list[Object]]:
    """A footprint's `crds`, `custom` and `others`."""
    all_crds, own = await client.list(kinds.CRD), installation.generation.main_kind.group
    crds = [crd for crd in all_crds if crd["spec"]["group"] != own]
    defined_kinds = [kind for crd in crds for kind in served_kinds(crd)[:1]]
    stored = [kind for kind in defined_kinds if kind.namespaced]
    bundled = [it for it in (*defined_kinds, kinds.PRIORITY_CLASS) if it.name in from_bundles]
    namespaces = installation.namespaces
    defined = {crd["spec"]["group"] for crd in all_crds}
    built_in = await _other_kinds(client, defined) if namespaces else []
    listed = await tasks.gather(
        *(_list(client, kind) for kind in _ANYWHERE),
        *(_list(client, kind) for kind in bundled),
        *(_list_stored(client, kind, namespace) for kind in built_in for namespace in namespaces),
    )
    places = [(kind, namespace) for kind in stored for namespace in namespaces]
    listings = await tasks.gather(*(_list_custom(client, *place) for place in places))
    custom = [(kind, it) for (kind, _), found in zip(places, listings, strict=True) for it in found]
    return crds, custom, list(chain(*listed))


async def _other_kinds(client: Client, defined: set[str]) -> list[Kind]:
    """Every other namespaced kind that the cluster serves, outside the `defined` groups."""

    async def kinds_in(api_version: str) -> list[Kind]:
        try:
            return await client.using(retry_timeout=0).discover(api_version)
        except ApiError as error:
            # Kubernetes cannot delete the objects of an aggregated API that is down either.
            return [] if error.status == 503 else await client.discover(api_version)

    groups = (await client.request("GET", "/apis"))["groups"]
    versions = [
        version["groupVersion"]
        for group in groups
        if group["name"] not in {*defined, olm.PACKAGE_MANIFEST.group}
        for version in reversed(group["versions"])
    ]
    listings = await tasks.gather(*map(kinds_in, ["v1", *versions]))
    served = {kind.resource: kind for listing in listings for kind in listing if kind.namespaced}
    known = {kind.resource for kind in _ANYWHERE}
    return [it for name, it in served.items() if name not in known and it.name not in _TRANSIENT]


async def _list_stored(client: Client, kind: Kind, namespace: str) -> list[Object]:
    """Some kinds can only be posted, and others, such as metrics, are computed and have no UID."""
    try:
        return list(filter(uid_of, await _list(client, kind, namespace)))
    except ApiError as error:
        if error.status not in (404, 405):
            raise
        return []


async def _list_olm(
    client: Client, installation: Installation, kind: Kind, selector: str | None = None
) -> list[Object]:
    """An API server that is behind must not make it look as if there were no operators."""
    crd = installation.found.get(Item(kinds.CRD, kind.resource))
    if crd is None or readiness.pending(crd):
        return await client.list(kind, labels=selector)
    query = selecting(selector, None)
    return (await client.once_served(lambda: client.list_at(kind, None, query)))[0]


async def _list(client: Client, kind: Kind, namespace: str | None = None) -> list[Object]:
    return await client.list(kind, namespace, metadata_only=kind not in _READ_WHOLE)


async def _list_custom(client: Client, kind: Kind, namespace: str) -> list[Object]:
    try:
        return await _list(client.using(retry_timeout=_CONVERSION_RETRY_SECONDS), kind, namespace)
    except ApiError as error:
        if "conversion webhook" not in str(error):
            return await _list(client, kind, namespace)
        return [kind.new(UNREADABLE, namespace)]
