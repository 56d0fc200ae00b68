"""Child processes that cannot outlive us, whatever ends us and whichever thread started them."""

import asyncio
import os
import signal
import subprocess
from collections.abc import AsyncIterator, Mapping, Sequence
from contextlib import asynccontextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

# The group's leader waits on a pipe that only we hold. The kernel closes it when we die, even by
# SIGKILL. (Linux's parent-death signal would fire as soon as the starting *thread* ended.)
_GUARD = "trap '' HUP INT TERM; read line; kill -s KILL 0"


@dataclass(frozen=True, slots=True)
class Child:
    name: str
    process: asyncio.subprocess.Process
    log: Path

    async def ended(self) -> str:
        """Wait for the end, and say how it came."""
        return describe_end(await self.process.wait())

    def tail(self, lines: int = 10) -> list[str]:
        """The end of the log."""
        with suppress(FileNotFoundError), self.log.open("rb") as stream:
            stream.seek(max(0, self.log.stat().st_size - (64 << 10)))
            return stream.read().decode(errors="replace").splitlines()[-lines:]
        return []


def describe_end(status: int) -> str:
    if status < 0:
        return f"was killed by signal {-status} ({signal.strsignal(-status)})"
    return f"exited with status {status}"


class ProcessGroup:
    def __init__(self, leader: int) -> None:
        self._leader = leader
        self.children: list[Child] = []

    async def spawn(
        self,
        command: Sequence[str | Path],
        *,
        log: Path,
        env: Mapping[str, str],
        cwd: Path | None,
        stdin: int = subprocess.DEVNULL,
    ) -> Child:
        """Start a program, with its output in `log`. Ctrl-C on the terminal does not reach it."""
        with log.open("wb") as output:
            process = await asyncio.create_subprocess_exec(
                *command,
                stdin=stdin,
                stdout=output,
                stderr=output,
                env=env,
                cwd=cwd,
                process_group=self._leader,
            )
        self.children.append(Child(Path(command[0]).name, process, log))
        return self.children[-1]


@asynccontextmanager
async def process_group() -> AsyncIterator[ProcessGroup]:
    """A group whose processes, and theirs, are killed when the block or this process ends."""
    quiet = subprocess.DEVNULL
    with subprocess.Popen(  # noqa: ASYNC220 - its pipe must not depend on the event loop
        ["/bin/sh", "-c", _GUARD],
        stdin=subprocess.PIPE,
        stdout=quiet,
        stderr=quiet,
        cwd="/",
        process_group=0,
    ) as guard:
        group = ProcessGroup(guard.pid)
        try:
            yield group
        finally:
            # The guard has not been reaped, so its number cannot have passed to another group.
            with suppress(ProcessLookupError, PermissionError):
                os.killpg(guard.pid, signal.SIGKILL)
            for child in group.children:
                await child.process.wait()
