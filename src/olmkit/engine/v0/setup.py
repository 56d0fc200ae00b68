"""What a cluster needs before the engine can run: OLM's CRDs, namespaces and default objects."""

from functools import partial

from olmkit import tasks
from olmkit.api import kinds as olm
from olmkit.engine import crds
from olmkit.engine.v0 import schemas
from olmkit.kube import kinds
from olmkit.kube.client import Client
from olmkit.objects import Kind, Object, annotations_of

GLOBAL_NAMESPACE = "olm"
"""Every namespace sees the catalogs in this one."""
FORMAT = 1
"""The version of what the engine stores on a cluster."""


_COLUMNS = {
    olm.CATALOG_SOURCE: {
        "Display": ".spec.displayName",
        "Type": ".spec.sourceType",
        "Publisher": ".spec.publisher",
        "Age": ".metadata.creationTimestamp",
    },
    olm.CSV: {
        "Display": ".spec.displayName",
        "Version": ".spec.version",
        "Release": ".spec.release",
        "Replaces": ".spec.replaces",
        "Phase": ".status.phase",
    },
    olm.INSTALL_PLAN: {
        "CSV": ".spec.clusterServiceVersionNames[0]",
        "Approval": ".spec.approval",
        "Approved": ".spec.approved",
    },
    olm.SUBSCRIPTION: {
        "Package": ".spec.name",
        "Source": ".spec.source",
        "Channel": ".spec.channel",
    },
}


def _crd(kind: Kind, spec: Object, *short_names: str, older_version: str = "") -> Object:
    properties = {"spec": spec, "status": schemas.openapi(dict)}
    schema = {"type": "object", "properties": properties}
    schema |= {"required": ["spec"]} if "required" in spec else {}
    crd = crds.definition(kind, schema, _COLUMNS.get(kind, {}), FORMAT)
    crd["spec"]["names"] |= {"shortNames": list(short_names), "categories": ["olm"]}
    if older_version:
        versions = crd["spec"]["versions"]
        versions.append(versions[0] | {"name": older_version, "storage": False})
    return crd


CRDS = (
    _crd(olm.CATALOG_SOURCE, schemas.CATALOG_SOURCE, "catsrc"),
    _crd(olm.CSV, schemas.CSV, "csv", "csvs"),
    _crd(olm.INSTALL_PLAN, schemas.INSTALL_PLAN, "ip"),
    _crd(olm.OLM_CONFIG, schemas.OLM_CONFIG),
    _crd(olm.OPERATOR, {"type": "object"}),
    _crd(olm.OPERATOR_CONDITION, schemas.OPERATOR_CONDITION, "condition", older_version="v1"),
    _crd(olm.OPERATOR_GROUP, schemas.OPERATOR_GROUP, "og", older_version="v1alpha2"),
    _crd(olm.SUBSCRIPTION, schemas.SUBSCRIPTION, "sub", "subs"),
)


async def install_api(client: Client) -> None:
    """Create whatever is missing, and return once it is served."""
    crds.refuse_newer(annotations_of(await client.get(olm.OLM_CONFIG, "cluster") or {}), FORMAT)
    await tasks.gather(
        crds.install(client, CRDS),
        *(client.apply(kinds.NAMESPACE.new(name)) for name in (GLOBAL_NAMESPACE, "operators")),
    )
    own_namespace = {"targetNamespaces": [GLOBAL_NAMESPACE]}
    defaults = [
        olm.OPERATOR_GROUP.new("global-operators", "operators"),
        olm.OPERATOR_GROUP.new("olm-operators", GLOBAL_NAMESPACE, spec=own_namespace),
        olm.OLM_CONFIG.new("cluster", metadata={"annotations": crds.mark(FORMAT)}, spec={}),
    ]
    await tasks.gather(*(client.once_served(partial(client.apply, obj)) for obj in defaults))
