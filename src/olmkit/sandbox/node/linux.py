"""The system calls for namespaces, mounts and privileges that Python 3.11 lacks.

Run as a script in an empty folder, this tries out what the node needs, and exits with the number of
the error. It imports only the standard library, so that the trial takes milliseconds.
"""

import ctypes
import os
import struct
import sys
from collections.abc import Iterator, Sequence
from contextlib import contextmanager

NEW_MOUNT, NEW_CGROUP, NEW_UTS, NEW_IPC = 0x20000, 0x2000000, 0x4000000, 0x8000000
NEW_USER, NEW_PID, NEW_NET = 0x10000000, 0x20000000, 0x40000000

READ_ONLY, BIND, RECURSIVE, PRIVATE, SHARED = 0x1, 0x1000, 0x4000, 0x40000, 0x100000
INERT = 0x2 | 0x4 | 0x8
"""No set-user-ID programs, no devices, and no execution."""

CAP_DAC_OVERRIDE, CAP_FOWNER, CAP_FSETID, CAP_SYS_ADMIN = 1, 3, 4, 21

DETACH = 2
_RETURN_ZERO = 0x50000
_PR_SET_SECCOMP, _PR_CAPBSET_DROP, _PR_SET_NO_NEW_PRIVS = 22, 24, 38
_CHOWN_CALLS = {"x86_64": (92, 93, 94, 260), "aarch64": (54, 55)}
MACHINES = tuple(_CHOWN_CALLS)

_Path = str | os.PathLike[str]
libc = ctypes.CDLL(None, use_errno=True)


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
    check("unshare", libc.unshare(kinds))


def current_network() -> int:
    """This thread's network namespace, as an open file."""
    return os.open("/proc/thread-self/ns/net", os.O_RDONLY)


def enter_network(namespace: int) -> None:
    check("setns", libc.setns(namespace, NEW_NET))


@contextmanager
def in_network(namespace: int) -> Iterator[None]:
    """Move this thread into a network namespace for a while. Sockets made there stay there."""
    home = current_network()
    try:
        enter_network(namespace)
        yield
    finally:
        enter_network(home)
        os.close(home)


def mount(source: _Path, target: _Path, kind: str = "", flags: int = 0, options: str = "") -> None:
    names = os.fsencode(source), os.fsencode(target), kind.encode()
    result = libc.mount(*names, ctypes.c_ulong(flags), options.encode() or None)
    check(f"mount {kind or target}", result)


def pivot_root(root: _Path) -> None:
    """Make this mount the root of the mount namespace, and drop everything outside it."""
    os.chdir(root)
    check("pivot_root", libc.pivot_root(b".", b"."))
    check("umount", libc.umount2(b".", DETACH))
    os.chdir("/")


def keep_capabilities(*kept: int) -> None:
    """The next program that this process runs, and all that follow, get no others."""
    for capability in set(range(64)).difference(kept):
        _prctl(_PR_CAPBSET_DROP, capability)  # it fails only for numbers that are not in use
    check("prctl", _prctl(_PR_SET_NO_NEW_PRIVS, 1))


def ignore_chown() -> None:
    """From now on, changing a file's owner succeeds and does nothing. It is a seccomp filter."""
    with seccomp_filter(_CHOWN_CALLS[os.uname().machine], _RETURN_ZERO) as program:
        check("seccomp", _prctl(_PR_SET_SECCOMP, 2, ctypes.addressof(program)))


@contextmanager
def seccomp_filter(calls: Sequence[int], action: int) -> Iterator["ctypes.Array[ctypes.c_char]"]:
    """A program that takes `action` for these calls and allows all others.

    It points to its instructions, which last only as long as the block.
    """
    load_number, jump_if_equal, answer, allow = 0x20, 0x15, 0x06, 0x7FFF0000
    steps = [
        (load_number, 0, 0, 0),
        *((jump_if_equal, len(calls) - at, 0, call) for at, call in enumerate(calls)),
        (answer, 0, 0, allow),
        (answer, 0, 0, action),
    ]
    code = ctypes.create_string_buffer(b"".join(struct.pack("HBBI", *step) for step in steps))
    yield ctypes.create_string_buffer(struct.pack("HP", len(steps), ctypes.addressof(code)))


def _prctl(option: int, first: int, second: int = 0) -> int:
    return int(libc.prctl(option, *map(ctypes.c_ulong, (first, second, 0, 0))))


def check(call: str, result: int) -> None:
    if result < 0:
        number = ctypes.get_errno()
        raise OSError(number, f"{call}: {os.strerror(number)}")


def _trial() -> int:
    try:
        enter_node_namespaces()
        if os.fork():
            return os.waitstatus_to_exitcode(os.wait()[1])
        mount("proc", "/proc", "proc", INERT)
        mount("sysfs", "/sys", "sysfs", INERT | READ_ONLY)
        for folder in "lower", "upper", "work":
            os.mkdir(folder)  # noqa: PTH102
        layers = "lowerdir=lower,upperdir=upper,workdir=work,userxattr,volatile"
        mount("overlay", "lower", "overlay", options=layers)
    except OSError as error:
        sys.stderr.write(f"{error.strerror}\n")
        return error.errno or 1
    return 0


if __name__ == "__main__":
    sys.exit(_trial())
