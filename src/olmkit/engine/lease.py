"""The Lease that keeps two engines from serving one cluster."""

from olmkit.engine.v0.setup import GLOBAL_NAMESPACE
from olmkit.kube import lease
from olmkit.kube.client import Client

NAME = "olmkit-engine"


class Lease(lease.Lease):
    def __init__(self, client: Client, seconds: int = 15) -> None:
        conflict = "another engine serves this cluster"
        super().__init__(client, NAME, GLOBAL_NAMESPACE, conflict=conflict, seconds=seconds)
