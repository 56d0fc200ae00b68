"""The system calls that only the runtime needs. Those of the whole node are in `node/linux.py`."""

import ctypes
import os
import struct
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from pathlib import Path
from typing import TypeVar

from olmkit.sandbox.node.linux import BIND, READ_ONLY, mount

T = TypeVar("T")

_libc = ctypes.CDLL(None, use_errno=True)
_MS_REMOUNT = 32
_MNT_DETACH = 2
_SYS_OPENAT2, _RESOLVE_IN_ROOT = 437, 0x10
IS_ARM = os.uname().machine == "aarch64"
_SYS_FSTAT, _SYS_SECCOMP = (80, 277) if IS_ARM else (5, 317)
_SET_FILTER, _NEW_LISTENER = 1, 8
_PR_SET_CHILD_SUBREAPER = 36


def _check(result: int, action: str) -> None:
    if result < 0:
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


def intercept(numbers: Sequence[int]) -> int:
    """Hold up these calls in this thread and its children. Returns a descriptor to answer on."""
    load_number, jump_if_equal, answer, allow, notify = 0x20, 0x15, 0x06, 0x7FFF0000, 0x7FC00000
    steps = [
        (load_number, 0, 0, 0),
        *((jump_if_equal, len(numbers) - at, 0, it) for at, it in enumerate(numbers)),
        (answer, 0, 0, allow),
        (answer, 0, 0, notify),
    ]
    code = ctypes.create_string_buffer(b"".join(struct.pack("HBBI", *step) for step in steps))
    program = struct.pack("HP", len(steps), ctypes.addressof(code))
    fd = _libc.syscall(_SYS_SECCOMP, _SET_FILTER, _NEW_LISTENER, program)
    _check(fd, "install a seccomp filter")
    return int(fd)


def stat_folder(root: Path, path: Path) -> bytearray:
    """The kernel's `struct stat` for a folder, as found by a process whose root is `root`."""
    how = struct.pack("QQQ", os.O_PATH | os.O_DIRECTORY | os.O_CLOEXEC, 0, _RESOLVE_IN_ROOT)
    with descriptor(root) as top:
        fd = _libc.syscall(_SYS_OPENAT2, top, bytes(path), how, ctypes.c_size_t(len(how)))
    _check(fd, f"find {path}")
    try:
        result = ctypes.create_string_buffer(256)
        _check(_libc.syscall(_SYS_FSTAT, fd, result), f"stat {path}")
        return bytearray(result.raw)
    finally:
        os.close(fd)
