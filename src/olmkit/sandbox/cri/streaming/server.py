"""The HTTP server for streams. The kubelet asks for a URL, and connects its client to it."""

import asyncio
import secrets
import socket
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager, suppress
from dataclasses import dataclass
from functools import partial

from aiohttp import web

from olmkit.sandbox.cri.api import Message
from olmkit.sandbox.cri.container import Container
from olmkit.sandbox.cri.pod import Pod
from olmkit.sandbox.cri.streaming import commands, ports
from olmkit.sandbox.cri.streaming.connection import Connection, Opened, WebSocket
from olmkit.sandbox.cri.streaming.spdy import Spdy

_URL_SECONDS = 60
_CHANNELS = "v4.channel.k8s.io"


@dataclass(frozen=True, slots=True)
class _Session:
    run: Callable[[Connection], Awaitable[None]]
    spdy_protocol: str
    websocket_streams: list[Opened]


class StreamingServer:
    """A URL is secret and works once, since pods on the node's network can reach the port."""

    def __init__(self, port: int) -> None:
        self._port = port
        self._sessions: dict[str, _Session] = {}

    def exec(self, container: Container, request: Message) -> str:
        return self._offer_command(partial(commands.run, container, request))

    def attach(self, container: Container, request: Message) -> str:
        return self._offer_command(partial(commands.attach, container, request))

    def port_forward(self, pod: Pod, numbers: list[int]) -> str:
        streams = ports.websocket_streams(numbers)
        return self._offer(_Session(partial(ports.forward, pod), "portforward.k8s.io", streams))

    def _offer_command(self, run: Callable[[Connection], Awaitable[None]]) -> str:
        streams = [Opened(index, {"streamtype": it}) for index, it in enumerate(commands.STREAMS)]
        return self._offer(_Session(run, _CHANNELS, streams))

    def _offer(self, session: _Session) -> str:
        path = f"/{secrets.token_urlsafe()}"
        self._sessions[path] = session
        asyncio.get_running_loop().call_later(_URL_SECONDS, self._sessions.pop, path, None)
        return f"http://127.0.0.1:{self._port}{path}"

    async def handle(self, request: web.BaseRequest) -> web.StreamResponse:
        if not (session := self._sessions.pop(request.path, None)):
            raise web.HTTPNotFound
        upgrade = request.headers.get("Upgrade", "").lower()
        if upgrade == "websocket":
            return await _over_websocket(request, session)
        offered = ",".join(request.headers.getall("X-Stream-Protocol-Version", []))
        if upgrade != "spdy/3.1" or session.spdy_protocol not in offered:
            raise web.HTTPBadRequest(text=f"use a WebSocket, or SPDY with {session.spdy_protocol}")
        await _over_spdy(request, session)
        return web.Response()  # never sent, since the connection has closed


async def _over_websocket(request: web.BaseRequest, session: _Session) -> web.StreamResponse:
    response = web.WebSocketResponse(
        protocols=["v5.channel.k8s.io", _CHANNELS], compress=False, max_msg_size=32 << 20
    )
    await response.prepare(request)
    connection = WebSocket(response, session.websocket_streams)
    for it in session.websocket_streams:
        if "port" in it.headers:  # a forwarded stream starts with its port
            await connection.send(it.stream, int(it.headers["port"]).to_bytes(2, "little"))
    await session.run(connection)
    return response


async def _over_spdy(request: web.BaseRequest, session: _Session) -> None:
    """Take the connection over from aiohttp. The client is silent until it has our answer."""
    transport, reader = request.transport, asyncio.StreamReader()
    assert transport
    protocol = asyncio.StreamReaderProtocol(reader)
    transport.set_protocol(protocol)
    protocol.connection_made(transport)
    writer = asyncio.StreamWriter(transport, protocol, reader, asyncio.get_running_loop())
    writer.write(
        b"HTTP/1.1 101 Switching Protocols\r\nConnection: Upgrade\r\nUpgrade: SPDY/3.1\r\n"
        b"X-Stream-Protocol-Version: %s\r\n\r\n" % session.spdy_protocol.encode()
    )
    connection = Spdy(reader, writer)
    try:
        await session.run(connection)
        # The client hangs up first. Closing with its input unread could discard our last output.
        with suppress(TimeoutError):
            async with asyncio.timeout(_URL_SECONDS):
                while await connection.receive():
                    pass
    finally:
        writer.close()
        request.protocol.connection_lost(None)


@asynccontextmanager
async def serving() -> AsyncIterator[StreamingServer]:
    with socket.create_server(("127.0.0.1", 0)) as listener:
        streaming = StreamingServer(listener.getsockname()[1])
        handler = web.Server(streaming.handle, access_log=None)
        server = await asyncio.get_running_loop().create_server(handler, sock=listener)
        try:
            yield streaming
        finally:
            server.close()
