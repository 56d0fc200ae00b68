"""The ports on which a local operator listens: finding and reserving them."""

import asyncio
import errno
import socket
from collections.abc import AsyncIterator, Iterable
from contextlib import ExitStack, asynccontextmanager
from math import inf

from olmkit import events, http
from olmkit.errors import OlmkitError
from olmkit.findings import Finding
from olmkit.objects import Object
from olmkit.testing.local.environment import LOOPBACK


def number(port: int | str, container: Object) -> int | None:
    """A port, which may be given by its name in the container."""
    named = {item.get("name"): item["containerPort"] for item in container.get("ports") or ()}
    return port if isinstance(port, int) else named.get(port)


@asynccontextmanager
async def reserved(ports: Iterable[int], task: events.Task) -> AsyncIterator[None]:
    """Reserve these TCP ports for the block, once no other run on this machine uses them.

    The UDP port of the same number is the lock: it has exactly the port's scope, across users and
    processes, and the kernel frees it however its holder ends. Sorting prevents deadlock.
    """
    with ExitStack() as stack:
        for port in sorted(set(ports)):
            lock = stack.enter_context(socket.socket(type=socket.SOCK_DGRAM))
            backoff = http.Backoff(inf, longest=0.25)
            while not _take(lock, port):
                task.waiting(f"another run is using port {port}")
                await backoff.pause()
        yield


def _take(lock: socket.socket, port: int) -> bool:
    try:
        lock.bind((LOOPBACK, port))
    except OSError as error:
        return error.errno != errno.EADDRINUSE  # a privileged port is closed to the operator too
    return True


async def require_free(ports: Iterable[int]) -> None:
    """Another program on one of these ports would answer in the operator's place."""
    for port in ports:
        if await listens(port):
            message = f"the operator needs port {port}, on which another program is listening"
            remedy = "Stop that program, or change the port in the CSV."
            raise OlmkitError.of(Finding("port-in-use", "error", message, fix=remedy))


async def listens(port: int) -> bool:
    try:
        _, writer = await asyncio.open_connection(LOOPBACK, port)
    except OSError:
        return False
    writer.close()
    return True
