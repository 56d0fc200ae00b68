"""A whole sandbox, for the length of a block."""

import os
import secrets
import socket
from collections.abc import AsyncIterator
from contextlib import AsyncExitStack, asynccontextmanager

from olmkit import events
from olmkit.kube.config import Config
from olmkit.sandbox import state
from olmkit.sandbox.background import alongside
from olmkit.sandbox.binaries import find
from olmkit.sandbox.plane import ControlPlane, PortTakenError, free_port
from olmkit.sandbox.processes import process_group
from olmkit.sandbox.releases import dotted

_PORT_TRIES = 5


@asynccontextmanager
async def start(
    k8s_version: str | None = None,
    *,
    bare: bool = False,
    binaries: str | os.PathLike[str] | None = None,
    audit: bool = False,
    name: str | None = None,
) -> AsyncIterator[state.Sandbox]:
    """A sandbox that ends with the block. Unless `bare`, the built-in OLM runs on it.

    Its node and its OLM share the caller's event loop. If a server dies, the block is cancelled
    and an OlmkitError says why.
    """
    found = await find(k8s_version, binaries)
    name = name or f"temp-{secrets.token_hex(4)}"
    async with AsyncExitStack() as stack:
        folder = stack.enter_context(state.claim(name))
        box = state.Sandbox(name, dotted(found.version), bare, os.getpid(), folder)
        plane = ControlPlane(found, folder, await stack.enter_async_context(process_group()))
        proxy = stack.enter_context(socket.create_server(("127.0.0.1", 0)))
        with events.task(f"Starting Kubernetes {box.kubernetes}"):
            config = await _boot(plane, proxy.getsockname()[1], audit=audit)
        await stack.enter_async_context(alongside(plane.watch()))

        from olmkit.sandbox.residents import residents

        await stack.enter_async_context(residents(box, config, plane, proxy))
        yield box


async def _boot(plane: ControlPlane, proxy_port: int, *, audit: bool) -> Config:
    """Start etcd and the API server, and wait until it takes requests."""
    await plane.start_etcd()
    tries = 0
    while True:
        port, tries = free_port(), tries + 1
        config = plane.credentials.write_kubeconfig(port)
        await plane.start_apiserver(port, proxy_port=proxy_port, audit=audit)

        # Only now, so that Python loads them while the servers boot.
        import olmkit.sandbox.residents  # noqa: F401
        from olmkit.sandbox.health import until_serving

        try:
            async with alongside(plane.watch()):
                await until_serving(config)
            return config
        except PortTakenError:
            if tries == _PORT_TRIES:
                raise
