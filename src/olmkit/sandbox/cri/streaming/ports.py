"""`kubectl port-forward`: each connection to a pod's port is a data stream and an error stream."""

import asyncio
from contextlib import closing, suppress

from olmkit import tasks
from olmkit.errors import OlmkitError
from olmkit.sandbox.cri.pod import Pod
from olmkit.sandbox.cri.streaming.connection import Connection, Data, Ended, Opened


def websocket_streams(ports: list[int]) -> list[Opened]:
    """The streams that a WebSocket has from the start, as a SPDY client would have opened them."""
    return [
        Opened(2 * index + offset, {"streamtype": kind, "port": str(port), "requestid": str(index)})
        for index, port in enumerate(ports)
        for offset, kind in enumerate(("data", "error"))
    ]


class _Forwarder:
    def __init__(self, pod: Pod, connection: Connection) -> None:
        self._pod, self._connection = pod, connection
        self._half_open: dict[str, dict[str, int]] = {}
        self._writers: dict[int, asyncio.StreamWriter] = {}
        self.copying: set[asyncio.Task[None]] = set()

    async def handle(self, event: Opened | Data | Ended) -> None:
        if isinstance(event, Opened):
            await self._open(event)
        elif (writer := self._writers.get(event.stream)) and not writer.is_closing():
            with suppress(OSError):  # the copying task reports it
                if isinstance(event, Data):
                    writer.write(event.data)
                    await writer.drain()
                elif event.reset:
                    writer.close()
                else:
                    writer.write_eof()

    async def _open(self, event: Opened) -> None:
        request = event.headers.get("requestid", "")
        pair = self._half_open.setdefault(request, {})
        pair[event.headers.get("streamtype", "")] = event.stream
        if pair.keys() != {"data", "error"}:
            return
        del self._half_open[request]
        try:
            reader, writer = await self._pod.connect(int(event.headers.get("port", "")))
        except (OlmkitError, ValueError, OverflowError) as error:
            await self._connection.send(pair["error"], str(error).encode())
            await self._end(pair)
            return
        self._writers[pair["data"]] = writer
        task = asyncio.create_task(self._copy(reader, writer, pair))
        self.copying.add(task)
        task.add_done_callback(self.copying.discard)

    async def _copy(
        self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter, pair: dict[str, int]
    ) -> None:
        # A reset is not reported: kubectl would give up on the other connections as well.
        with closing(writer), suppress(OSError):
            while data := await reader.read(32 << 10):
                await self._connection.send(pair["data"], data)
        del self._writers[pair["data"]]
        await self._end(pair)

    async def _end(self, pair: dict[str, int]) -> None:
        for stream in pair.values():
            await self._connection.end(stream)


async def forward(pod: Pod, connection: Connection) -> None:
    """Forward connections until the client leaves."""
    forwarder = _Forwarder(pod, connection)
    try:
        while event := await connection.receive():
            await forwarder.handle(event)
    finally:
        await tasks.cancel(list(forwarder.copying))
