"""The runtime's child processes, of which most are the orphans that crun leaves to it.

Some orphans are nobody's concern, yet have to be reaped, or their PID namespace could not end. So
this module reaps every child, and the runtime must not use asyncio's subprocesses.
"""

import asyncio
import os
import signal
import subprocess
import time
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path

from olmkit.sandbox.cri import linux

_CLAIM_SECONDS = 120

_watched: dict[int, "Child"] = {}
_unclaimed: dict[int, tuple[float, int]] = {}
"""When each recent orphan exited, and its code. A process can exit before crun has named it."""


class Child:
    def __init__(self, pid: int, *, started_after: float) -> None:
        self.pid = pid
        self._exited = asyncio.Event()
        self._exit_code = 0
        exited_at, code = _unclaimed.pop(pid, (0, 0))
        if exited_at >= started_after:
            self._record_exit(code)
        else:
            _watched[pid] = self

    def _record_exit(self, code: int) -> None:
        self._exit_code = code
        self._exited.set()

    async def wait(self) -> int:
        """The exit code, which is 128 plus the signal's number if a signal ended the process."""
        await self._exited.wait()
        return self._exit_code

    def signal(self, number: int) -> None:
        if not self._exited.is_set():  # until it is reaped, the pid cannot pass to another process
            os.kill(self.pid, number)

    def kill(self) -> None:
        """Kill the process, and the children that are still in its process group."""
        if not self._exited.is_set():
            is_leader = os.getpgid(self.pid) == self.pid
            os.kill(-self.pid if is_leader else self.pid, signal.SIGKILL)


async def spawn(
    command: Sequence[str | Path],
    stdin: int = subprocess.DEVNULL,
    stdout: int = subprocess.DEVNULL,
    stderr: int | None = None,
    *,
    prepare: Callable[[], None] = lambda: None,
) -> Child:
    """Start a program. By default its errors go to the runtime's log.

    `prepare` runs first, on a new thread whose settings the program inherits.
    """

    def start() -> subprocess.Popen[bytes]:
        prepare()
        return subprocess.Popen(
            command, stdin=stdin, stdout=stdout, stderr=stderr, cwd="/", start_new_session=True
        )

    began, thread = time.monotonic(), ThreadPoolExecutor(1)
    starting = thread.submit(start)
    thread.shutdown(wait=False)
    popen = await asyncio.wrap_future(starting)
    popen.returncode = 0  # or it would try to reap the pid too
    return Child(popen.pid, started_after=began)


def start_reaping() -> None:
    linux.adopt_orphans()
    asyncio.get_running_loop().add_signal_handler(signal.SIGCHLD, _reap)


def _reap() -> None:
    now = time.monotonic()
    for pid in [pid for pid, (at, _) in _unclaimed.items() if at < now - _CLAIM_SECONDS]:
        del _unclaimed[pid]
    with suppress(ChildProcessError):
        while exited := os.waitid(os.P_ALL, 0, os.WEXITED | os.WNOHANG):
            code = exited.si_status + (0 if exited.si_code == os.CLD_EXITED else 128)
            if child := _watched.pop(exited.si_pid, None):
                child._record_exit(code)
            else:
                _unclaimed[exited.si_pid] = now, code
