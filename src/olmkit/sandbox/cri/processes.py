"""A container's processes. It has no cgroup, so they are known by their root filesystem."""

import os
import signal
from collections import defaultdict
from contextlib import suppress
from pathlib import Path


def by_root() -> dict[int, list[int]]:
    """The node's processes, by the device number of their root."""
    found = defaultdict(list)
    for entry in Path("/proc").iterdir():
        if entry.name.isdecimal():
            with suppress(OSError):  # it has exited
                found[(entry / "root").stat().st_dev].append(int(entry.name))
    return found


def kill(device: int) -> None:
    for pid in by_root()[device]:
        with suppress(ProcessLookupError):
            os.kill(pid, signal.SIGKILL)


def usage(pids: list[int]) -> tuple[int, int]:
    """Nanoseconds of CPU time, with that of their reaped children, and bytes of resident memory."""
    ticks = pages = 0
    for pid in pids:
        with suppress(OSError):
            fields = Path(f"/proc/{pid}/stat").read_bytes().rpartition(b")")[2].split()
            ticks += sum(map(int, fields[11:15]))
            pages += int(fields[21])
    return ticks * 10**9 // os.sysconf("SC_CLK_TCK"), pages * os.sysconf("SC_PAGE_SIZE")
