"""Listing everything that an uninstall has to decide about."""

from olmkit import tasks
from olmkit.api import crd_upgrade, labels
from olmkit.api import kinds as olm
from olmkit.kube import kinds, readiness
from olmkit.kube.client import Client, selecting
from olmkit.kube.errors import ApiError
from olmkit.objects import Kind, Object
from olmkit.olm.footprint import ACCESS_KINDS, BACKED_KINDS, UNREADABLE, Footprint, Found
from olmkit.olm.installation import Installation
from olmkit.olm.inventory import Item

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
    Kind("policy/v1", "PodDisruptionBudget", "poddisruptionbudgets"),
)
_FROM_BUNDLES = ("PodMonitor", "PrometheusRule", "ServiceMonitor", "VerticalPodAutoscaler")
_WORKLOADS = (
    kinds.DAEMON_SET,
    kinds.REPLICA_SET,
    kinds.STATEFUL_SET,
    Kind("batch/v1", "CronJob", "cronjobs"),
    Kind("v1", "PersistentVolumeClaim", "persistentvolumeclaims"),
    Kind("v1", "ReplicationController", "replicationcontrollers"),
)
_CONVERSION_PATIENCE = 2  # a dead conversion webhook looks like a fault that may pass


async def take_census(client: Client, installation: Installation) -> Footprint:
    csvs, subscriptions, all_crds = await tasks.gather(
        _list_olm(client, installation, olm.CSV, labels.NOT_A_COPY),
        _list_olm(client, installation, olm.SUBSCRIPTION),
        client.list(kinds.CRD),
    )
    crds = [crd for crd in all_crds if crd["spec"]["group"] != olm.GROUP]
    stored = [kind for crd in crds for kind in crd_upgrade.served_kinds(crd)[:1] if kind.namespaced]
    homes = installation.namespaces
    others = await tasks.gather(
        *(_list(client, kind) for kind in _ANYWHERE),
        *(_list(client, kind) for kind in stored if kind.name in _FROM_BUNDLES),
        *(_list(client, kind, home) for kind in _WORKLOADS for home in homes),
    )
    custom = await tasks.gather(
        *(_list_custom(client, kind, home) for kind in stored for home in homes)
    )
    return Footprint(
        installation,
        csvs,
        subscriptions,
        crds,
        custom=[found for listing in custom for found in listing],
        others=[found for listing in others for found in listing],
    )


async def _list_olm(
    client: Client, installation: Installation, kind: Kind, selector: str | None = None
) -> list[Object]:
    """An API server that is behind must not make it look as if there were no operators."""
    crd = installation.found.get(Item(kinds.CRD, kind.resource))
    if crd is None or readiness.pending(crd):
        return await client.list(kind, labels=selector)
    query = selecting(selector, None)
    listing = await client.once_served(
        lambda: client.list_at(kind, None, query, metadata_only=False)
    )
    return listing[0]


async def _list(client: Client, kind: Kind, namespace: str | None = None) -> list[Found]:
    objects = await client.list(kind, namespace, metadata_only=kind not in _READ_WHOLE)
    return [(kind, obj) for obj in objects]


async def _list_custom(client: Client, kind: Kind, namespace: str) -> list[Found]:
    try:
        return await _list(client.using(patience=_CONVERSION_PATIENCE), kind, namespace)
    except ApiError as error:
        if "conversion webhook" not in str(error):
            return await _list(client, kind, namespace)
        return [(kind, kind.new(UNREADABLE, namespace))]
