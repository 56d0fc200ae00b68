"""Running the engine for OLM v1: what it watches, and the controllers that act on that."""

from collections.abc import AsyncIterator
from contextlib import aclosing, asynccontextmanager

from olmkit.api import v1
from olmkit.catalog.pulling import Puller
from olmkit.engine.runtime.manager import Manager
from olmkit.engine.runtime.writer import Writer
from olmkit.engine.v1 import catalogs, extensions
from olmkit.engine.v1.setup import install_api as install_api
from olmkit.engine.v1.state import Engine
from olmkit.kube.client import Client
from olmkit.kube.watch import Selection
from olmkit.oci.options import RegistryOptions


@asynccontextmanager
async def running(
    client: Client, *, sandbox: bool = False, registry: RegistryOptions | None = None
) -> AsyncIterator[None]:
    """Serve OLM v1's API for the length of the block. `setup.install_api` must have run.

    The kinds of an extension's objects are watched from the time that it first applies them.
    """
    client = client.using(manager="olmkit-engine")
    async with aclosing(Manager(client)) as manager:
        puller = Puller(client, registry or RegistryOptions(), own_logins=sandbox)
        engine = Engine(client, manager, Writer(client, manager.cache, v1.KINDS), puller)
        controllers = catalogs.CONTROLLER, extensions.CONTROLLER
        await manager.start(engine, controllers, [Selection(kind) for kind in v1.KINDS])
        yield
