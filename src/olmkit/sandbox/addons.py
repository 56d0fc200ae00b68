"""What starts once the API server serves: the controllers, the node, the network and OLM."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import AsyncExitStack, asynccontextmanager
from math import inf
from typing import TYPE_CHECKING

from olmkit import events, tasks
from olmkit.engine.run import load
from olmkit.kube.client import Client
from olmkit.kube.config import Config
from olmkit.oci.options import RegistryOptions
from olmkit.sandbox.background import alongside
from olmkit.sandbox.controlplane import health
from olmkit.sandbox.controlplane.servers import ControlPlane
from olmkit.sandbox.network.routing import route_to_stubs
from olmkit.sandbox.node.simulated import Node
from olmkit.sandbox.state import Sandbox

if TYPE_CHECKING:
    from olmkit.olm.install import converge


@asynccontextmanager
async def run_addons(
    box: Sandbox,
    config: Config,
    plane: ControlPlane,
    registry: RegistryOptions | None,
    *,
    eager: bool,
) -> AsyncIterator[None]:
    kinds_known = asyncio.Event()

    async def start_controllers() -> None:
        # Started any sooner, the controller manager would sleep a second before it asked again.
        await health.until_ready(config)
        await kinds_known.wait()  # its garbage collector looks for new kinds only every 30 s
        await plane.start_controllers()

    async with AsyncExitStack() as stack:
        client = await stack.enter_async_context(Client(config))
        # A slow API server must not end the sandbox, and a dead one is noticed elsewhere.
        patient = client.using(manager="kubelet", retry_timeout=inf)
        if box.node:
            jobs = [box.node.serve(patient, plane.proxy)]
        else:
            stubs = route_to_stubs(plane.proxy, client, plane.authority, box.folder)
            jobs = [Node(patient, box.kubernetes).run(), stubs]
        await stack.enter_async_context(alongside(start_controllers(), *jobs))
        if engines := list(map(load, box.engines)):
            with events.task("Starting the built-in OLM"):
                await tasks.gather(*(engine.install_api(client) for engine in engines))
                for engine in engines:
                    running = engine.running(client, sandbox=True, registry=registry)
                    await stack.enter_async_context(running)
        kinds_known.set()
        if not eager:
            with events.task("Starting the controllers"):
                await health.until_usable(client, "default")
                if box.node:
                    await box.node.until_ready(client)
        yield


async def install_upstream_olm(config: Config, options: "converge.Options") -> str:
    """It returns OLM's version."""
    from olmkit.olm.install import converge

    async with Client(config) as client:
        return str((await converge.install(client, options)).version)
