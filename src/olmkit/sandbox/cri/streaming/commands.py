"""`kubectl exec` and `attach`: joining a client's streams to those of a process."""

import asyncio
import json
import re
from collections.abc import Awaitable

from olmkit import tasks
from olmkit.errors import OlmkitError
from olmkit.objects import Object
from olmkit.sandbox.cri.api import Message
from olmkit.sandbox.cri.container import Container
from olmkit.sandbox.cri.crun import Output, Process
from olmkit.sandbox.cri.streaming.connection import Connection, Data, Ended, Opened

STREAMS = ("stdin", "stdout", "stderr", "error", "resize")
"""In the order of their numbers on a WebSocket."""


class _Client:
    def __init__(self, connection: Connection) -> None:
        self._connection = connection
        self._streams: dict[str, int] = {}

    async def open(self, request: Message) -> bool:
        """Wait for the streams that the request announced. False means that the client left."""
        wanted = {"stdin": request.stdin, "stdout": request.stdout, "error": True}
        wanted |= {"stderr": request.stderr and not request.tty, "resize": request.tty}
        missing = {name for name, is_wanted in wanted.items() if is_wanted}
        while missing and (event := await self._connection.receive()):
            if isinstance(event, Opened) and (name := event.headers.get("streamtype")) in missing:
                self._streams[name] = event.stream
                missing.remove(name)
        return not missing

    async def send(self, name: str, data: bytes) -> None:
        if name in self._streams:
            await self._connection.send(self._streams[name], data)

    async def serve(self, process: Process, done: Awaitable[int], *, close_stdin: bool) -> None:
        """Feed the process until the client leaves, or until `done` gives the exit code."""
        feeding = asyncio.create_task(self._feed(process, close_stdin))
        running = asyncio.ensure_future(done)
        try:
            await asyncio.wait([feeding, running], return_when=asyncio.FIRST_COMPLETED)
            if running.done():
                await self.finish(_exit_status(running.result()))
        finally:
            await tasks.cancel([feeding, running])
            if close_stdin:
                process.close_stdin()

    async def _feed(self, process: Process, close_stdin: bool) -> None:
        stdin, resize = self._streams.get("stdin"), self._streams.get("resize")
        while event := await self._connection.receive():
            match event:
                case Data(stream, data) if stream == stdin:
                    await process.write(data)
                case Ended(stream) if stream == stdin and close_stdin:
                    process.close_stdin()
                case Data(stream, data) if stream == resize:
                    for text in re.findall(rb"{.*?}", data):
                        size = {key.lower(): value for key, value in json.loads(text).items()}
                        process.resize(size.get("width", 0), size.get("height", 0))

    async def finish(self, status: Object) -> None:
        await self.send("error", json.dumps({"metadata": {}} | status).encode())
        for stream in self._streams.values():
            await self._connection.end(stream)


def _exit_status(code: int) -> Object:
    if code == 0:
        return {"status": "Success"}
    return {
        "status": "Failure",
        "reason": "NonZeroExitCode",
        "message": f"command terminated with non-zero exit code {code}",
        "details": {"causes": [{"reason": "ExitCode", "message": str(code)}]},
    }


def _failure(error: Exception) -> Object:
    return {"status": "Failure", "reason": "InternalError", "code": 500, "message": str(error)}


async def run(container: Container, request: Message, connection: Connection) -> None:
    """Run a command in the container. It is killed if the client leaves."""
    client = _Client(connection)
    if not await client.open(request):
        return
    try:
        process = await container.exec(request.cmd, stdin=request.stdin, tty=request.tty)
    except (OlmkitError, OSError) as error:
        await client.finish(_failure(error))
        return

    async def copy(name: str, output: Output) -> None:
        while data := await output.read():
            await client.send(name, data)

    async def done() -> int:
        await tasks.gather(*(copy(name, output) for name, output in process.outputs.items()))
        return await process.wait()

    try:
        await client.serve(process, done(), close_stdin=True)
    finally:
        process.kill()


async def attach(container: Container, request: Message, connection: Connection) -> None:
    """Join the container's own process, until it exits or the client leaves."""
    client = _Client(connection)
    if not await client.open(request):
        return
    try:
        process = container.process
    except OlmkitError as error:
        await client.finish(_failure(error))
        return

    async def done() -> int:
        await container.exited()
        return 0  # a client reads the exit code from the pod

    container.attached.add(client.send)
    try:
        close_stdin = request.stdin and container.config.stdin_once and not container.config.tty
        await client.serve(process, done(), close_stdin=close_stdin)
    finally:
        container.attached.discard(client.send)
