"""The system calls that only the runtime needs. Those of the whole node are in `node/linux.py`."""

import ctypes
import os
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from pathlib import Path
from typing import TypeVar

from olmkit.sandbox.node.linux import BIND, READ_ONLY, mount

T = TypeVar("T")

_libc = ctypes.CDLL(None, use_errno=True)
_MS_REMOUNT = 32
_MNT_DETACH = 2
_PR_SET_CHILD_SUBREAPER = 36


def _check(result: int, action: str) -> None:
    if result:
        code = ctypes.get_errno()
        raise OSError(code, f"cannot {action}: {os.strerror(code)}")


def make_read_only(path: Path) -> None:
    """Mount `path` over itself, read-only. A device can still be written, but not altered."""
    kept = os.statvfs(path).f_flag & (os.ST_NOSUID | os.ST_NODEV | os.ST_NOEXEC)
    mount(path, path, flags=BIND)
    mount(path, path, flags=BIND | _MS_REMOUNT | READ_ONLY | kept)


def unmount(target: Path) -> None:
    _check(_libc.umount2(bytes(target), _MNT_DETACH), f"unmount {target}")


def adopt_orphans() -> None:
    """Become the parent of what crun starts and leaves behind, so as to learn how it exits."""
    _check(_libc.prctl(_PR_SET_CHILD_SUBREAPER, ctypes.c_ulong(1), 0, 0, 0), "adopt processes")


def in_namespaces(namespaces: list[Path], function: Callable[[], T]) -> T:
    """Call a quick function inside network, IPC or UTS namespaces, on a thread that then ends."""

    def call() -> T:
        for path in namespaces:
            with path.open("rb") as namespace:
                _check(_libc.setns(namespace.fileno(), 0), f"enter {path}")
        return function()

    with ThreadPoolExecutor(1) as thread:
        return thread.submit(call).result()


@contextmanager
def descriptor(path: Path | str, flags: int = 0, *, inside: int | None = None) -> Iterator[int]:
    """Hold a file without opening it. `/proc/self/fd/N` names it, whatever is renamed."""
    fd = os.open(path, os.O_PATH | flags, dir_fd=inside)
    try:
        yield fd
    finally:
        os.close(fd)
