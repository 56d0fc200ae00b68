"""What a cluster needs before the engine can run: OLM's CRDs, namespaces and default objects."""

from functools import partial

from olmkit import tasks
from olmkit.api import keys
from olmkit.api import kinds as olm
from olmkit.engine.v0 import schemas
from olmkit.errors import OlmkitError
from olmkit.kube import kinds, readiness
from olmkit.kube.client import Client
from olmkit.kube.watch import Selection, watching
from olmkit.objects import Kind, Object, annotations_of

GLOBAL_NAMESPACE = "olm"
"""Every namespace sees the catalogs in this one."""
FORMAT = 1
"""The version of what the engine stores on a cluster."""
_MARK = {keys.ENGINE: str(FORMAT)}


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
    types = {"Age": "date", "Approved": "boolean"}
    version = {
        "name": kind.version,
        "served": True,
        "storage": True,
        "schema": {"openAPIV3Schema": schema},
        "subresources": {"status": {}},
        "additionalPrinterColumns": [
            {"name": name, "jsonPath": path, "type": types.get(name, "string")}
            for name, path in _COLUMNS.get(kind, {}).items()
        ],
    }
    older = [version | {"name": older_version, "storage": False}] if older_version else []
    names = {"kind": kind.name, "plural": kind.plural, "shortNames": list(short_names)}
    return kinds.CRD.new(
        kind.resource,
        metadata={"labels": _MARK},
        spec={
            "group": kind.group,
            "names": names | {"categories": ["olm"]},
            "scope": "Namespaced" if kind.namespaced else "Cluster",
            "versions": [version, *older],
        },
    )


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
    """Create whatever is missing, and return once it is served.

    CRDs that upstream OLM left behind stay as they are: the engine works with either.
    """
    config = await client.get(olm.OLM_CONFIG, "cluster")
    found = annotations_of(config or {}).get(keys.ENGINE, "")
    if found.isdecimal() and int(found) > FORMAT:
        raise OlmkitError("a newer olmkit has run its engine on this cluster; upgrade olmkit")
    await tasks.gather(
        *(_install_crd(client, crd) for crd in CRDS),
        *(client.apply(kinds.NAMESPACE.new(name)) for name in (GLOBAL_NAMESPACE, "operators")),
    )
    ours = Selection(kinds.CRD, labels=keys.ENGINE)
    async with watching(client, ours) as view:
        await view.until(lambda: not any(map(readiness.pending, view.all())))

    own_namespace = {"targetNamespaces": [GLOBAL_NAMESPACE]}
    defaults = [
        olm.OPERATOR_GROUP.new("global-operators", "operators"),
        olm.OPERATOR_GROUP.new("olm-operators", GLOBAL_NAMESPACE, spec=own_namespace),
        olm.OLM_CONFIG.new("cluster", metadata={"annotations": _MARK}, spec={}),
    ]
    await tasks.gather(*(client.once_served(partial(client.apply, obj)) for obj in defaults))


async def _install_crd(client: Client, crd: Object) -> None:
    live = await client.get(kinds.CRD, crd["metadata"]["name"], metadata_only=True)
    if live is None or keys.ENGINE in live["metadata"].get("labels", {}):
        await client.put(crd)
