"""Letting root become another user, as nginx and gosu do, on a node that has only one id.

The kernel would refuse. So seccomp passes the calls that set and get ids to the runtime, which
remembers who each process asked to be, and tells it so from then on. It keeps root's access.
"""

import asyncio
import errno
import fcntl
import os
import resource
import select
import struct
from collections.abc import Collection, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path

from olmkit.sandbox.cri import linux
from olmkit.sandbox.images.unpacked import Unpacked

# The number of each call, on x86_64 and on aarch64.
_ID_CALLS = {
    "getuid": (102, 174),
    "geteuid": (107, 175),
    "getresuid": (118, 148),
    "getgid": (104, 176),
    "getegid": (108, 177),
    "getresgid": (120, 150),
    "setuid": (105, 146),
    "setreuid": (113, 145),
    "setresuid": (117, 147),
    "setgid": (106, 144),
    "setregid": (114, 143),
    "setresgid": (119, 149),
}
_STAT_CALLS = {"stat": (4, None), "newfstatat": (262, 79)}
_NAMES = {
    number: name
    for name, numbers in (_ID_CALLS | _STAT_CALLS).items()
    if (number := numbers[linux.IS_ARM])
}
_STAT_SIZE, _STAT_OWNER = (128, 24) if linux.IS_ARM else (144, 28)
_CURRENT_FOLDER = 2**32 - 100  # AT_FDCWD
_UNCHANGED = 2**32 - 1

_NOTIFICATION, _RESPONSE = struct.Struct("QIIiIQ6Q"), struct.Struct("QqiI")
_RECEIVE, _SEND, _CONTINUE = 0xC0502100, 0xC0182101, 1

# Ids are kept in a limit that Linux no longer applies, since children inherit it as they would ids.
_RLIMIT_LOCKS = 10
_ID_LIMIT = 1 << 31


@dataclass(frozen=True, slots=True)
class Ids:
    uid: int
    gid: int
    is_final: bool = False
    """Whether the real uid has changed too, so that the process cannot be root again."""

    def after(self, call: str, arguments: Sequence[int]) -> "Ids":
        """The ids after a call such as `setresuid`. Raises OSError as the kernel would."""
        real, effective = arguments[0], arguments[0 if call in ("setuid", "setgid") else 1]
        is_user = call.endswith("uid")
        current = self.uid if is_user else self.gid
        wanted = current if effective == _UNCHANGED else effective
        if wanted >= _ID_LIMIT:
            raise OSError(errno.EINVAL, call)
        # setpriv keeps its capabilities, and leaves group 0 after it has left user 0.
        if self.is_final and current not in (0, wanted):
            raise OSError(errno.EPERM, call)
        if is_user:
            return Ids(wanted, self.gid, self.is_final or real == wanted != 0)
        return replace(self, gid=wanted)


def calls_for(capabilities: Collection[str], image: Unpacked) -> list[str]:
    """The calls to answer for a container that holds these capabilities."""
    calls = [it for it in _ID_CALLS if f"CAP_SET{it[-3:].upper()}" in capabilities]
    # Answering stat slows a container, so it is kept for images that start a database this way.
    if calls and any(it.endswith(("bin/gosu", "bin/su-exec")) for it in image.owners):
        calls += _STAT_CALLS
    return calls


def _load(pid: int) -> Ids | None:
    """None for a process that has the ids that its container started with."""
    stored, _ = resource.prlimit(pid, _RLIMIT_LOCKS)
    if stored == resource.RLIM_INFINITY:
        return None
    return Ids(stored >> 32, stored % _ID_LIMIT, bool(stored & _ID_LIMIT))


def _store(pid: int, ids: Ids) -> None:
    stored = ids.uid << 32 | ids.is_final * _ID_LIMIT | ids.gid
    resource.prlimit(pid, _RLIMIT_LOCKS, (stored, resource.RLIM_INFINITY))


def _answer(pid: int, call: str, arguments: Sequence[int]) -> int | None:
    """The call's result, or None to leave it to the kernel."""
    ids = _load(pid)
    if call.startswith("set"):
        before = ids or Ids(0, int(Path(f"/proc/{pid}/gid_map").read_text().split()[0]))
        if (after := before.after(call, [it % 2**32 for it in arguments])) != before:
            _store(pid, after)
        return 0
    if not ids:
        return None
    if call in _STAT_CALLS:
        return _stat_folder(pid, ids, call, arguments)
    effective = ids.uid if call.endswith("uid") else ids.gid
    real = effective if ids.is_final or call.endswith("gid") else 0
    if not call.startswith("getres"):
        return effective if call.startswith("gete") else real
    with Path(f"/proc/{pid}/mem").open("r+b", 0) as memory:
        for address, value in zip(arguments, (real, effective, real), strict=False):
            os.pwrite(memory.fileno(), struct.pack("I", value), address)
    return 0


def _stat_folder(pid: int, ids: Ids, call: str, arguments: Sequence[int]) -> int | None:
    """Show a folder as the new user's. PostgreSQL starts only if it owns the one for its data."""
    start, path_at, result_at, flags, *_ = (
        (_CURRENT_FOLDER, *arguments[:2], 0) if call == "stat" else arguments
    )
    if start % 2**32 != _CURRENT_FOLDER or flags % 2**32:
        return None
    process = Path(f"/proc/{pid}")
    with suppress(OSError, OverflowError), (process / "mem").open("r+b", 0) as memory:
        name = os.fsdecode(os.pread(memory.fileno(), 4096, path_at).partition(b"\0")[0])
        if name:
            result = linux.stat_folder(process / "root", (process / "cwd").readlink() / name)
            struct.pack_into("II", result, _STAT_OWNER, ids.uid, ids.gid)
            os.pwrite(memory.fileno(), result[:_STAT_SIZE], result_at)
            return 0
    return None


def _handle(notifications: int) -> None:
    """Answer one call, or close the descriptor if its processes have all ended."""
    pending = select.poll()
    pending.register(notifications, select.POLLIN)
    events = dict(pending.poll(0)).get(notifications, 0)
    if events & select.POLLIN:
        with suppress(FileNotFoundError):  # a signal has interrupted the call
            received = fcntl.ioctl(notifications, _RECEIVE, bytes(_NOTIFICATION.size))
            call_id, pid, _, number, _, _, *arguments = _NOTIFICATION.unpack(received)
            try:
                result, error = _answer(pid, _NAMES[number], arguments), 0
            except (OSError, ValueError, OverflowError) as failure:
                result, error = 0, getattr(failure, "errno", None) or errno.EINVAL
            flags = _CONTINUE if result is None else 0
            fcntl.ioctl(notifications, _SEND, _RESPONSE.pack(call_id, result or 0, -error, flags))
    elif events:
        asyncio.get_running_loop().remove_reader(notifications)
        os.close(notifications)


def intercept(calls: Collection[str], loop: asyncio.AbstractEventLoop) -> None:
    """Have `loop` answer these calls for the current thread, and for the programs that it starts.

    The runtime does this before it starts crun, since conda-forge's build of crun cannot.
    """
    if numbers := [number for number, name in _NAMES.items() if name in calls]:
        notifications = linux.intercept(numbers)
        loop.call_soon_threadsafe(loop.add_reader, notifications, _handle, notifications)
