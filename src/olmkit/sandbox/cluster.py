"""A whole sandbox, for the length of a block.

The order of the steps decides how fast `olmkit test` starts. The API server takes a second to boot
and another to report that it is ready, so as much as possible is done during that time.
"""

import os
import secrets
import socket
from collections.abc import AsyncIterator
from contextlib import AsyncExitStack, asynccontextmanager

from olmkit import events
from olmkit.kube.config import Config
from olmkit.sandbox import state
from olmkit.sandbox.background import alongside
from olmkit.sandbox.binaries.lookup import find
from olmkit.sandbox.binaries.releases import dotted
from olmkit.sandbox.controlplane.servers import ControlPlane, PortTakenError, free_port
from olmkit.sandbox.processes import process_group

_PORT_TRIES = 5


@asynccontextmanager
async def start(
    k8s_version: str | None = None,
    *,
    bare: bool = False,
    binaries: str | os.PathLike[str] | None = None,
    audit: bool = False,
    eager: bool = False,
    aggregate_roles: bool = True,
    name: str | None = None,
) -> AsyncIterator[state.Sandbox]:
    """A sandbox that ends with the block. Unless `bare`, the built-in OLM runs on it.

    The node and OLM share the caller's event loop. If a server dies, the block is cancelled and an
    OlmkitError says why.

    With `eager`, the block begins as soon as requests are served; the default roles and
    Kubernetes' controllers follow within seconds. Without `aggregate_roles`, roles such as `view`
    and `edit` stay empty, which spares rewriting them for every CRD that OLM installs.
    """
    found = await find(k8s_version, binaries)
    name = name or f"temp-{secrets.token_hex(4)}"
    async with AsyncExitStack() as stack:
        folder = stack.enter_context(state.claim(name))
        box = state.Sandbox(name, dotted(found.version), bare, os.getpid(), folder)
        group = await stack.enter_async_context(process_group())
        proxy = stack.enter_context(socket.create_server(("127.0.0.1", 0)))
        plane = ControlPlane(found, folder, group, proxy.getsockname()[1], audit, aggregate_roles)
        with events.task(f"Starting Kubernetes {box.kubernetes}"):
            config = await _boot(plane)
        await stack.enter_async_context(alongside(plane.watch()))

        from olmkit.sandbox.addons import run_addons

        await stack.enter_async_context(run_addons(box, config, plane, proxy, eager=eager))
        yield box


async def _boot(plane: ControlPlane) -> Config:
    """Start etcd and the API server, and wait until requests are served."""
    await plane.start_etcd()
    tries = 0
    while True:
        tries += 1
        config = await plane.start_apiserver(free_port())

        # These load while the servers boot.
        from olmkit.sandbox import addons  # noqa: F401
        from olmkit.sandbox.controlplane import health

        try:
            async with alongside(plane.watch()):
                await health.until_ready(config, early=True)
            return config
        except PortTakenError:
            if tries == _PORT_TRIES:
                raise
