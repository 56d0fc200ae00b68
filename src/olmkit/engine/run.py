"""Starting the engine for OLM v0 or v1. Each is imported only if it is asked for."""

from contextlib import AbstractAsyncContextManager
from typing import Protocol

from olmkit.api.v1 import Olm
from olmkit.kube.client import Client
from olmkit.oci.options import RegistryOptions


class Engine(Protocol):
    """What the `run` module of each generation offers."""

    async def install_api(self, client: Client) -> None:
        """Create the CRDs and whatever else is missing, and return once the API is served."""

    def running(
        self, client: Client, *, sandbox: bool = False, registry: RegistryOptions | None = None
    ) -> AbstractAsyncContextManager[None]:
        """Run the controllers for the length of the block. `install_api` must have run."""


def load(olm: Olm) -> Engine:
    if olm == "v1":
        from olmkit.engine.v1 import run as v1

        return v1
    from olmkit.engine.v0 import run as v0

    return v0
