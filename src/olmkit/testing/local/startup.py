"""How long a command may take to start, given that it may have to compile first."""

import asyncio
import os
from contextlib import suppress
from pathlib import Path
from time import monotonic

from olmkit.kube.wait import Deadline

_SAMPLE_SECONDS = 1
_BUSY = 0.05
"""The share of one core above which the command counts as computing."""
_SECONDS_AFTER_COMPILING = 15
_MOST_TIMEOUTS = 5


class StartupLimit:
    """The step's timeout, stretched while the command's processes keep computing."""

    def __init__(self, pid: int, deadline: Deadline) -> None:
        self._pid = pid
        self._end = deadline.began + deadline.seconds
        self._latest = deadline.began + deadline.seconds * _MOST_TIMEOUTS
        self._sampled_at, self._cpu = monotonic(), 0.0

    async def pause(self, seconds: float) -> bool:
        """Wait before the next look. False, at once, if the command's time is up."""
        if (now := monotonic()) - self._sampled_at >= _SAMPLE_SECONDS:
            cpu = cpu_seconds(self._pid)
            if cpu - self._cpu > _BUSY * (now - self._sampled_at):
                self._end = max(self._end, min(now + _SECONDS_AFTER_COMPILING, self._latest))
            self._sampled_at, self._cpu = now, cpu
        if now > self._end:
            return False
        await asyncio.sleep(seconds)
        return True


def cpu_seconds(pid: int) -> float:
    """The CPU time of a process's whole group, ended children included. It is 0 without /proc."""
    ticks = 0
    for folder in Path("/proc").glob("[0-9]*"):
        with suppress(OSError, IndexError):  # the process has just ended
            # After the name: state, parent, group, and from the twelfth field the four times.
            fields = (folder / "stat").read_bytes().rpartition(b")")[2].split()
            if int(fields[2]) == os.getpgid(pid):
                ticks += sum(map(int, fields[11:15]))
    return ticks / os.sysconf("SC_CLK_TCK")
