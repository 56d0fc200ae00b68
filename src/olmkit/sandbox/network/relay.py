"""Passing connections and datagrams on, from one socket to another."""

import asyncio
import socket
from collections.abc import Awaitable, Callable, Coroutine
from contextlib import closing, suppress
from typing import Any

from olmkit import tasks

Streams = tuple[asyncio.StreamReader, asyncio.StreamWriter]
Address = tuple[str, int]

_CHUNK = 1 << 16
_DATAGRAM_IDLE_SECONDS = 30


class Calls:
    """Connections that are being served. They outlast their listener, but not `aclose`."""

    def __init__(self) -> None:
        self._running: set[asyncio.Task[None]] = set()

    def start(self, call: Coroutine[Any, Any, None]) -> asyncio.Task[None]:
        task = asyncio.create_task(call)
        self._running.add(task)
        task.add_done_callback(self._running.discard)
        return task

    async def accept(
        self, listener: socket.socket, serve: Callable[[Streams], Coroutine[Any, Any, None]]
    ) -> None:
        """Serve each connection to `listener`, until cancelled."""

        def accepted(reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
            self.start(serve((reader, writer))).add_done_callback(lambda _: writer.close())

        with closing(await asyncio.start_server(accepted, sock=listener)):
            await asyncio.Future()

    async def forward(
        self, listener: socket.socket, connect: Callable[[str], Awaitable[Streams]]
    ) -> None:
        """Join each connection to the one that `connect` makes for the caller's address."""

        async def serve(near: Streams) -> None:
            with suppress(OSError):
                caller, _ = near[1].get_extra_info("peername") or ("", 0)
                await join(near, await connect(caller))

        await self.accept(listener, serve)

    async def forward_datagrams(
        self, listener: socket.socket, connect: Callable[[str], socket.socket]
    ) -> None:
        """Send each caller's datagrams through a socket of its own, and pass the answers back."""
        loop = asyncio.get_running_loop()
        flows: dict[Address, socket.socket] = {}

        async def answer(caller: Address) -> None:
            with flows[caller] as far, suppress(OSError):  # TimeoutError is one
                while True:
                    async with asyncio.timeout(_DATAGRAM_IDLE_SECONDS):
                        reply = await loop.sock_recv(far, _CHUNK)
                    listener.sendto(reply, caller)
            del flows[caller]

        while True:
            datagram, caller = await loop.sock_recvfrom(listener, _CHUNK)
            with suppress(OSError):
                if caller not in flows:
                    flows[caller] = connect(caller[0])
                    self.start(answer(caller))
                flows[caller].send(datagram)

    async def aclose(self) -> None:
        await tasks.cancel(self._running)


async def join(near: Streams, far: Streams) -> None:
    """Copy in both directions, until both have ended or either breaks."""
    with closing(near[1]), closing(far[1]), suppress(OSError):
        await tasks.gather(_copy(near[0], far[1]), _copy(far[0], near[1]))


async def _copy(source: asyncio.StreamReader, sink: asyncio.StreamWriter) -> None:
    while chunk := await source.read(_CHUNK):
        sink.write(chunk)
        await sink.drain()
    sink.write_eof()
