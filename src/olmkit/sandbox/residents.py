"""What joins an API server once it serves: the controllers, the node, the network and OLM."""

import socket
from collections.abc import AsyncIterator
from contextlib import AsyncExitStack, asynccontextmanager

from olmkit import events
from olmkit.kube.client import Client
from olmkit.kube.config import Config
from olmkit.sandbox.background import alongside
from olmkit.sandbox.network import Network
from olmkit.sandbox.node import Node
from olmkit.sandbox.plane import ControlPlane
from olmkit.sandbox.state import Sandbox


@asynccontextmanager
async def residents(
    box: Sandbox, config: Config, plane: ControlPlane, proxy: socket.socket
) -> AsyncIterator[None]:
    async with AsyncExitStack() as stack:
        client = await stack.enter_async_context(Client(config))
        node = Node(client.using(manager="kubelet"), box.kubernetes)
        network = Network(client, plane.credentials.authority, box.folder)
        await stack.enter_async_context(alongside(node.run(), network.serve(proxy)))
        if box.bare:
            await plane.start_controllers()
        else:
            from olmkit.engine.run import running
            from olmkit.engine.setup import install_api

            with events.task("Starting the built-in OLM"):
                await install_api(client)
                # After OLM's CRDs: the garbage collector looks for new kinds only every 30 s.
                await plane.start_controllers()
                await stack.enter_async_context(running(client, sandbox=True))
        yield
