"""What SPDY and WebSockets have in common: numbered streams of bytes on one connection."""

from contextlib import suppress
from dataclasses import dataclass
from typing import Protocol

from aiohttp import WSMsgType, web


@dataclass(frozen=True, slots=True)
class Opened:
    """The client opened a stream. Its headers, `streamtype` above all, say what it is for."""

    stream: int
    headers: dict[str, str]


@dataclass(frozen=True, slots=True)
class Data:
    stream: int
    data: bytes


@dataclass(frozen=True, slots=True)
class Ended:
    """The client sends no more on a stream. After a reset, it reads no more either."""

    stream: int
    reset: bool = False


class Connection(Protocol):
    async def receive(self) -> Opened | Data | Ended | None:
        """The next event, or None once the client has gone."""

    async def send(self, stream: int, data: bytes) -> None:
        """Send data. It is dropped if the client has gone."""

    async def end(self, stream: int) -> None:
        """Tell the client that we send no more on a stream."""


_CLOSE_CHANNEL = 255  # new in v5.channel.k8s.io


class WebSocket:
    """The first byte of a message is its stream. Their numbers are agreed, so none is opened."""

    def __init__(self, socket: web.WebSocketResponse, streams: list[Opened]) -> None:
        self._socket, self._unannounced = socket, list(streams)
        self._open = {it.stream for it in streams}

    async def receive(self) -> Opened | Data | Ended | None:
        if self._unannounced:
            return self._unannounced.pop(0)
        async for message in self._socket:
            if message.type not in (WSMsgType.BINARY, WSMsgType.TEXT):
                break
            data = message.data.encode() if message.type == WSMsgType.TEXT else message.data
            if len(data) > 1:
                return Ended(data[1]) if data[0] == _CLOSE_CHANNEL else Data(data[0], data[1:])
        return None

    async def send(self, stream: int, data: bytes) -> None:
        with suppress(ConnectionError):
            await self._socket.send_bytes(bytes([stream]) + data)

    async def end(self, stream: int) -> None:
        self._open.discard(stream)
        if not self._open:  # only the whole connection can be closed
            await self._socket.close()
