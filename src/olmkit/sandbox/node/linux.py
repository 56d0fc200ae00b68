"""The system calls for namespaces and mounts that Python 3.11 lacks.

Run as a script, this tries to make the node's namespaces, and exits with the number of the error.
It imports only the standard library, so that the trial takes milliseconds.
"""

import ctypes
import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager

NEW_MOUNT, NEW_CGROUP, NEW_UTS, NEW_IPC = 0x20000, 0x2000000, 0x4000000, 0x8000000
NEW_USER, NEW_PID, NEW_NET = 0x10000000, 0x20000000, 0x40000000

READ_ONLY, REMOUNT, BIND, RECURSIVE = 0x1, 0x20, 0x1000, 0x4000
SLAVE, SHARED = 0x80000, 0x100000
INERT = 0x2 | 0x4 | 0x8
"""No set-user-ID programs, no devices, and no execution."""

_Path = str | os.PathLike[str]
_libc = ctypes.CDLL(None, use_errno=True)


def enter_node_namespaces() -> None:
    """Become root of a new user namespace, with a new one of every other kind.

    The next child of this process is the first in the PID namespace.
    """
    uid, gid = os.geteuid(), os.getegid()
    unshare(NEW_USER | NEW_MOUNT | NEW_NET | NEW_PID | NEW_IPC | NEW_UTS | NEW_CGROUP)
    for name, text in ("setgroups", "deny"), ("uid_map", f"0 {uid} 1"), ("gid_map", f"0 {gid} 1"):
        with open(f"/proc/self/{name}", "w") as setting:  # noqa: PTH123
            setting.write(text)


def unshare(kinds: int) -> None:
    _check("unshare", _libc.unshare(kinds))


@contextmanager
def in_network(namespace: int) -> Iterator[None]:
    """Move this thread into a network namespace, given as an open file. Sockets stay there."""
    home = os.open("/proc/thread-self/ns/net", os.O_RDONLY)
    try:
        _check("setns", _libc.setns(namespace, NEW_NET))
        yield
    finally:
        _check("setns", _libc.setns(home, NEW_NET))
        os.close(home)


def mount(source: _Path, target: _Path, kind: str = "", flags: int = 0) -> None:
    names = os.fsencode(source), os.fsencode(target), kind.encode()
    _check(f"mount {target}", _libc.mount(*names, ctypes.c_ulong(flags), None))


def make_read_only(target: _Path) -> None:
    # The kernel refuses to drop a restriction that the mount had outside the user namespace.
    kept = os.statvfs(target).f_flag & INERT
    mount("", target, flags=REMOUNT | BIND | READ_ONLY | kept)


def _check(call: str, result: int) -> None:
    if result:
        number = ctypes.get_errno()
        raise OSError(number, f"{call}: {os.strerror(number)}")


def _trial() -> int:
    try:
        enter_node_namespaces()
        if os.fork():
            return os.waitstatus_to_exitcode(os.wait()[1])
        mount("proc", "/proc", "proc", INERT)
        mount("sysfs", "/sys", "sysfs", INERT | READ_ONLY)
    except OSError as error:
        sys.stderr.write(f"{error.strerror}\n")
        return error.errno or 1
    return 0


if __name__ == "__main__":
    sys.exit(_trial())
