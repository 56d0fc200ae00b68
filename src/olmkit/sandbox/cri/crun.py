"""Starting a process in a container with crun, and then owning it: its streams and its exit.

crun exits once the process runs, and the process becomes our child. So nothing stays in memory
between the runtime and its containers.
"""

import asyncio
import fcntl
import json
import os
import socket
import struct
import tempfile
import termios
import time
from contextlib import ExitStack, suppress
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from subprocess import DEVNULL

from olmkit.errors import OlmkitError
from olmkit.objects import Object
from olmkit.sandbox.cri import children, linux, setuid

# How long output is awaited after the exit, from children that the process left running.
_LINGER_SECONDS = 2


class Output(asyncio.StreamReaderProtocol):
    """Our end of a process's pipe or terminal."""

    def __init__(self, fd: int) -> None:
        self._fd, self._reader = fd, asyncio.StreamReader()
        super().__init__(self._reader)

    async def open(self) -> "Output":
        connect = asyncio.get_running_loop().connect_read_pipe
        self._pipe, _ = await connect(lambda: self, os.fdopen(self._fd, "rb", 0))
        return self

    def connection_lost(self, exc: Exception | None) -> None:
        super().connection_lost(None)  # a terminal ends with an error, where a pipe just ends

    async def read(self) -> bytes:
        """The next piece, which is empty at the end."""
        return await self._reader.read(32 << 10)

    def end(self) -> None:
        """End after what has been written so far."""
        if not self._pipe.is_closing():
            self._reader.feed_data(_pending(self._fd))
            self._pipe.close()


class Process(children.Child):
    """A process in a container, with our ends of its standard streams."""

    def __init__(
        self,
        pid: int,
        stdin: asyncio.StreamWriter | None,
        outputs: dict[str, Output],
        *,
        started_after: float,
    ) -> None:
        super().__init__(pid, started_after=started_after)
        self.outputs = outputs
        """By the name of the stream. A terminal has only `stdout`."""
        self._stdin = stdin
        self._closing = asyncio.create_task(self._close_streams())

    async def _close_streams(self) -> None:
        await self.wait()
        if self._stdin and not self._stdin.is_closing():
            self._stdin.transport.abort()
        for output in self.outputs.values():
            asyncio.get_running_loop().call_later(_LINGER_SECONDS, output.end)

    async def write(self, data: bytes) -> None:
        """Write to the standard input. What the process no longer reads is dropped."""
        if self._stdin and not self._stdin.is_closing():
            with suppress(OSError):
                self._stdin.write(data)
                await self._stdin.drain()

    def close_stdin(self) -> None:
        if self._stdin:
            self._stdin.close()

    def resize(self, width: int, height: int) -> None:
        if self._stdin and not self._stdin.is_closing():
            terminal = self._stdin.get_extra_info("pipe")
            with suppress(OSError):
                fcntl.ioctl(terminal, termios.TIOCSWINSZ, struct.pack("4H", height, width, 0, 0))


@dataclass(frozen=True, slots=True)
class Crun:
    """crun, for the one container whose bundle is the folder `bundle`."""

    program: Path
    bundle: Path
    intercepted: list[str]
    """The system calls that `setuid` answers for the container."""

    async def run(self, spec: Object, *, stdin: bool) -> Process:
        (self.bundle / "config.json").write_text(json.dumps(spec, ensure_ascii=False), "utf-8")
        # A keyring for each container would use up the user's quota. The spec bars keyrings.
        command = ["run", "--no-new-keyring", f"--bundle={self.bundle}"]
        return await self._start(command, stdin=stdin, tty=spec["process"]["terminal"])

    async def exec(self, process: Object, *, stdin: bool) -> Process:
        with tempfile.NamedTemporaryFile("w", encoding="utf-8", dir=self.bundle) as file:
            json.dump(process, file, ensure_ascii=False)
            file.flush()
            command = ["exec", f"--process={file.name}"]
            return await self._start(command, stdin=stdin, tty=process["terminal"])

    async def _start(self, command: list[str], *, stdin: bool, tty: bool) -> Process:
        with ExitStack() as stack:
            scratch = Path(stack.enter_context(tempfile.TemporaryDirectory(dir=self.bundle)))
            ours, theirs = {}, {}
            for name in ["stderr"] if tty else ["stdout", "stderr", *["stdin"] * stdin]:
                read, write = os.pipe()
                ours[name], theirs[name] = (write, read) if name == "stdin" else (read, write)
                stack.callback(os.close, read)
                stack.callback(os.close, write)
            if tty:  # crun sends the terminal to a socket, whose path must be short
                console = stack.enter_context(socket.socket(socket.AF_UNIX))
                folder = stack.enter_context(linux.descriptor(scratch))
                console.bind(f"/proc/{os.getpid()}/fd/{folder}/console")
                console.listen()
                command = [*command, f"--console-socket={console.getsockname()}"]

            began = time.monotonic()
            if status := await self._call([*command, f"--pid-file={scratch / 'pid'}"], theirs):
                cause = _pending(ours["stderr"]).decode(errors="replace").strip()
                raise OlmkitError(cause or f"crun exited with status {status}")

            if tty:
                with console.accept()[0] as connection:
                    terminal = socket.recv_fds(connection, 4096, 1)[1][0]
                stack.callback(os.close, terminal)
                ours = {"stdin": terminal, "stdout": terminal}
            writer = await _writer(os.dup(ours.pop("stdin"))) if "stdin" in ours else None
            outputs = {name: await Output(os.dup(fd)).open() for name, fd in ours.items()}
            return Process(int((scratch / "pid").read_text()), writer, outputs, started_after=began)

    async def _call(self, command: list[str], streams: dict[str, int]) -> int:
        """Run crun to its end. The process that it starts keeps its streams."""
        options = f"--root={self.bundle / 'crun'}", "--cgroup-manager=disabled"
        stdin, stdout, stderr = (
            streams.get(name, DEVNULL) for name in ("stdin", "stdout", "stderr")
        )
        command = [str(self.program), *options, *command, "--detach", "main"]
        intercept = partial(setuid.intercept, self.intercepted, asyncio.get_running_loop())
        crun = await children.spawn(command, stdin, stdout, stderr, prepare=intercept)
        return await crun.wait()


def _pending(fd: int) -> bytes:
    """What a pipe holds at this moment."""
    os.set_blocking(fd, False)
    with suppress(OSError):
        return os.read(fd, 1 << 20)
    return b""


async def _writer(fd: int) -> asyncio.StreamWriter:
    loop = asyncio.get_running_loop()
    protocol = asyncio.StreamReaderProtocol(asyncio.StreamReader())
    transport, _ = await loop.connect_write_pipe(lambda: protocol, os.fdopen(fd, "wb", 0))
    return asyncio.StreamWriter(transport, protocol, None, loop)
