"""What the processes of a pod on this machine are doing, which no API of Kubernetes tells."""

import os
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Self

_LISTEN = "0A"
# As /proc writes 127.0.0.1, ::1 and ::ffff:127.0.0.1.
_LOOPBACK = ("0100007F", "00000000000000000000000001000000", "0000000000000000FFFF00000100007F")


@dataclass(frozen=True, slots=True)
class Activity:
    ports: frozenset[int] = frozenset()
    """The TCP ports at which the kubelet and Services can reach the pod."""
    loopback_ports: frozenset[int] = frozenset()
    """Those that only the pod itself can reach."""
    cpu_seconds: float = 0

    @classmethod
    def of(cls, pod_uid: str) -> Self | None:
        """None if the pod has no process on this machine, or only those of another user."""
        sockets: list[list[str]] | None = None
        ticks = 0
        for folder in _in_other_mount_namespaces():
            with suppress(OSError, IndexError):  # the process has just ended
                if _is_in_pod(folder, pod_uid):
                    ticks += cpu_ticks((folder / "stat").read_bytes())
                    sockets = _sockets(folder) if sockets is None else sockets
        if sockets is None:
            return None
        listeners = [row[1].split(":") for row in sockets if row[3] == _LISTEN]
        ports = frozenset(int(port, 16) for host, port in listeners if host not in _LOOPBACK)
        loopback = frozenset(int(port, 16) for _, port in listeners) - ports
        return cls(ports, loopback, ticks / os.sysconf("SC_CLK_TCK"))


def cpu_ticks(stat: bytes) -> int:
    """The CPU time in a process's /proc/PID/stat, with that of its children that have ended."""
    return sum(map(int, stat.rpartition(b")")[2].split()[11:15]))


def _in_other_mount_namespaces() -> Iterator[Path]:
    """The processes that may be in a container, which are few. Other users' are left out."""
    with suppress(FileNotFoundError):  # only Linux has /proc
        own = os.readlink("/proc/self/ns/mnt")  # noqa: PTH115 - pathlib would take most of the time
        for pid in filter(str.isdigit, os.listdir("/proc")):  # noqa: PTH208
            with suppress(OSError):
                if os.readlink(f"/proc/{pid}/ns/mnt") != own:  # noqa: PTH115
                    yield Path("/proc", pid)


def _is_in_pod(process: Path, uid: str) -> bool:
    """The kubelet mounts a file from the pod's folder at /etc/hosts of each container."""
    return f"/{uid}/etc-hosts /etc/hosts ".encode() in (process / "mountinfo").read_bytes()


def _sockets(process: Path) -> list[list[str]]:
    tables = (table.read_text() for table in (process / "net").glob("tcp*"))
    return [line.split() for table in tables for line in table.splitlines()[1:]]
