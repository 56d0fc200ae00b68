"""Which OLM a command works with, and what holds for the operators of both."""

from typing import TYPE_CHECKING

from olmkit import tasks
from olmkit.api import keys, v1
from olmkit.api.kinds import CSV, SUBSCRIPTION
from olmkit.api.v1 import Olm
from olmkit.kube.client import Client
from olmkit.objects import Object
from olmkit.oci.options import RegistryOptions

if TYPE_CHECKING:
    from olmkit.operators.installer import Installer


def installer(
    olm: Olm, client: Client, namespace: str, push_to: str | None, registry: RegistryOptions
) -> "Installer":
    if olm == "v0":
        from olmkit.operators.v0.installer import V0Installer

        return V0Installer(client, namespace)
    from olmkit.operators.v1.installer import V1Installer
    from olmkit.operators.v1.publishing import Push

    return V1Installer(client, namespace, Push(push_to, registry))


def is_operator(obj: Object) -> bool:
    """Whether creating this object makes an OLM run an operator."""
    return obj["kind"] in (CSV.name, SUBSCRIPTION.name, v1.CLUSTER_EXTENSION.name)


async def has_operators(client: Client) -> bool:
    """Whether either OLM has an operator anywhere on the cluster."""
    lists = await tasks.gather(
        client.list(CSV, labels=keys.NOT_A_COPY, metadata_only=True),
        client.list(v1.CLUSTER_EXTENSION, metadata_only=True),
    )
    return any(lists)
