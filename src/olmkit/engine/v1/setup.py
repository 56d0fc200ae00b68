"""What a cluster needs before the engine can serve OLM v1's API: two CRDs and a namespace."""

from functools import partial

from olmkit import tasks
from olmkit.api import v1
from olmkit.engine import crds
from olmkit.engine.v1 import schemas
from olmkit.kube import kinds
from olmkit.kube.client import Client
from olmkit.objects import Kind, Object, labels_of

FORMAT = 1
"""The version of what the engine stores on a cluster."""


def _crd(kind: Kind, schema: Object, columns: dict[str, str]) -> Object:
    columns = columns | {"Age": ".metadata.creationTimestamp"}
    return crds.definition(kind, schema, columns, FORMAT)


def _status_of(condition: str) -> dict[str, str]:
    return {condition: f'.status.conditions[?(@.type=="{condition}")].status'}


CRDS = (
    _crd(
        v1.CLUSTER_CATALOG,
        schemas.CLUSTER_CATALOG,
        {"LastUnpacked": ".status.lastUnpacked"} | _status_of(v1.SERVING),
    ),
    _crd(
        v1.CLUSTER_EXTENSION,
        schemas.CLUSTER_EXTENSION,
        {
            "Installed Bundle": ".status.install.bundle.name",
            "Version": ".status.install.bundle.version",
            **_status_of(v1.INSTALLED),
            **_status_of(v1.PROGRESSING),
        },
    ),
)


async def install_api(client: Client) -> None:
    """Create whatever is missing, and return once it is served."""
    crds.refuse_newer(labels_of(await client.get(kinds.NAMESPACE, v1.NAMESPACE) or {}), FORMAT)
    namespace = kinds.NAMESPACE.new(v1.NAMESPACE, metadata={"labels": crds.mark(FORMAT)})
    await tasks.gather(crds.install(client, CRDS), client.apply(namespace))
    await tasks.gather(
        *(client.once_served(partial(client.list_at, kind, None, {})) for kind in v1.KINDS)
    )
