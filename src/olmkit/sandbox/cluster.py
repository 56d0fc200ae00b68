"""A whole sandbox, for the length of a block."""

import os
import secrets
from collections.abc import AsyncIterator
from contextlib import AsyncExitStack, asynccontextmanager

from olmkit import events
from olmkit.kube.client import Client
from olmkit.sandbox import state
from olmkit.sandbox.binaries import find
from olmkit.sandbox.plane import ControlPlane
from olmkit.sandbox.processes import process_group
from olmkit.sandbox.releases import dotted


@asynccontextmanager
async def start(
    k8s_version: str | None = None,
    *,
    bare: bool = False,
    binaries: str | os.PathLike[str] | None = None,
    audit: bool = False,
    name: str | None = None,
) -> AsyncIterator[state.Sandbox]:
    """A sandbox that ends with the block. Unless `bare`, the built-in OLM runs on it."""
    found = await find(k8s_version, binaries)
    name = name or f"temp-{secrets.token_hex(4)}"
    async with AsyncExitStack() as stack:
        folder = stack.enter_context(state.claim(name))
        group = await stack.enter_async_context(process_group())
        with events.task(f"Starting Kubernetes {dotted(found.version)}"):
            config = await ControlPlane(found, folder, group).start(audit=audit)
        if not bare:
            from olmkit.engine.run import running
            from olmkit.engine.setup import install_api

            client = await stack.enter_async_context(Client(config))
            await install_api(client)
            await stack.enter_async_context(running(client))
        box = state.Sandbox(name, dotted(found.version), bare, os.getpid(), folder)
        state.publish(box)
        yield box
