"""The system calls that only the runtime needs. Those of the whole node are in `node/linux.py`."""

import ctypes
import os
import struct
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from pathlib import Path
from typing import TypeVar

from olmkit.sandbox.node.linux import BIND, DETACH, READ_ONLY, check, libc, mount, seccomp_filter

T = TypeVar("T")

_MS_REMOUNT = 32
_SYS_OPENAT2, _RESOLVE_IN_ROOT = 437, 0x10
IS_ARM = os.uname().machine == "aarch64"
_SYS_FSTAT, _SYS_SECCOMP = (80, 277) if IS_ARM else (5, 317)
_SET_FILTER, _NEW_LISTENER, _NOTIFY = 1, 8, 0x7FC00000
_PR_SET_CHILD_SUBREAPER = 36


def make_read_only(path: Path) -> None:
    """Mount `path` over itself, read-only. A device can still be written, but not altered."""
    kept = os.statvfs(path).f_flag & (os.ST_NOSUID | os.ST_NODEV | os.ST_NOEXEC)
    mount(path, path, flags=BIND)
    mount(path, path, flags=BIND | _MS_REMOUNT | READ_ONLY | kept)


def unmount(target: Path) -> None:
    check(f"cannot unmount {target}", libc.umount2(bytes(target), DETACH))


def adopt_orphans() -> None:
    """Become the parent of what crun starts and leaves behind, so as to learn how it exits."""
    check("cannot adopt processes", libc.prctl(_PR_SET_CHILD_SUBREAPER, ctypes.c_ulong(1), 0, 0, 0))


def in_namespaces(namespaces: list[Path], function: Callable[[], T]) -> T:
    """Call a quick function inside network, IPC or UTS namespaces, on a thread that then ends."""

    def call() -> T:
        for path in namespaces:
            with path.open("rb") as namespace:
                check(f"cannot enter {path}", libc.setns(namespace.fileno(), 0))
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


def intercept(numbers: Sequence[int]) -> int:
    """Hold up these calls in this thread and its children. Returns a descriptor to answer on."""
    with seccomp_filter(numbers, _NOTIFY) as program:
        fd = libc.syscall(_SYS_SECCOMP, _SET_FILTER, _NEW_LISTENER, program)
    check("cannot install a seccomp filter", fd)
    return int(fd)


def stat_folder(root: Path, path: Path) -> bytearray:
    """The kernel's `struct stat` for a folder, as found by a process whose root is `root`."""
    how = struct.pack("QQQ", os.O_PATH | os.O_DIRECTORY | os.O_CLOEXEC, 0, _RESOLVE_IN_ROOT)
    with descriptor(root) as top:
        fd = libc.syscall(_SYS_OPENAT2, top, bytes(path), how, ctypes.c_size_t(len(how)))
    check(f"cannot find {path}", fd)
    try:
        result = ctypes.create_string_buffer(256)
        check(f"cannot stat {path}", libc.syscall(_SYS_FSTAT, fd, result))
        return bytearray(result.raw)
    finally:
        os.close(fd)
