"""A pod's sandbox: the namespaces and files that its containers share.

Mounts keep the namespaces alive, so a pod needs no pause image, and no process of its own unless
its containers share their process ids.
"""

import asyncio
import os
import secrets
import socket
import time
from collections.abc import AsyncIterator
from contextlib import AsyncExitStack, asynccontextmanager
from functools import partial
from pathlib import Path
from typing import Protocol

from olmkit.errors import OlmkitError
from olmkit.objects import Object
from olmkit.sandbox.cri import children, linux, mounts
from olmkit.sandbox.cri.api import Message
from olmkit.sandbox.cri.folder import Folder
from olmkit.sandbox.node.linux import INERT, READ_ONLY

# The CRI's NamespaceMode and PodSandboxState
POD, CONTAINER, NODE, TARGET = range(4)
READY, NOT_READY = range(2)

# containerd's defaults. The range of groups is as wide as the node's one id allows.
_NETWORK_SYSCTLS = {"net.ipv4.ip_unprivileged_port_start": "0", "net.ipv4.ping_group_range": "0 0"}


class Network(Protocol):
    async def attach(self, pod_id: str, netns: Path) -> str:
        """Connect a pod's network namespace, and return the pod's address."""

    async def detach(self, pod_id: str, netns: Path) -> None: ...


class Pod:
    def __init__(self, config: Message, parent: Path) -> None:
        self.id = secrets.token_hex(32)
        self.config = config
        self.state = NOT_READY
        self.hostname: str = config.hostname or socket.gethostname()
        self.namespaces: dict[str, Path] = {}
        """By their names in the OCI spec. A pod on the node's network has no `network`."""
        self.folder = Folder(parent / self.id[:16])
        self._created_at = time.time_ns()
        self._modes = config.linux.security_context.namespace_options
        self._address = ""
        self._running = AsyncExitStack()

    async def start(self, network: Network) -> None:
        own_network = self._modes.network != NODE
        files = {"user": "user", "ipc": "ipc", "uts": "uts"}
        files |= {"network": "net"} if own_network else {}
        # The pod's user namespace owns the others, so that NET_ADMIN works on the pod's network.
        flags = ["--map-root-user", *(f"--{name}" for name in files.values())]
        async with _unshare(flags, "read _") as ns:
            self.namespaces = {it: self.folder.bind(ns / name, name) for it, name in files.items()}
        if self._modes.pid in (POD, NODE):  # hostPID shows the pod's processes, not the node's
            # Process 1 is a shell, which reaps orphans while it waits.
            pause = _unshare(["--pid", "--fork"], "until cat; do :; done")
            ns = await self._running.enter_async_context(pause)
            self.namespaces["pid"] = self.folder.bind(ns / "pid_for_children", "pid")
        if own_network:
            self._address = await network.attach(self.id, self.namespaces["network"])
            self._running.push_async_callback(network.detach, self.id, self.namespaces["network"])
        shared = [path for kind, path in self.namespaces.items() if kind not in ("user", "pid")]
        linux.in_namespaces(shared, self._configure)
        self.state = READY

    def _configure(self) -> None:
        """Runs inside the pod's namespaces, which decide what these files and mounts refer to."""
        socket.sethostname(self.hostname)
        sysctls = _NETWORK_SYSCTLS if "network" in self.namespaces else {}
        for name, value in (sysctls | dict(self.config.linux.sysctls)).items():
            self._set_sysctl(name, value)
        self.folder.mount("sysfs", "sys", flags=READ_ONLY | INERT)
        self.folder.mount("mqueue", "mqueue", flags=INERT)
        self.folder.mount("tmpfs", "shm", "mode=1777,size=64m", flags=INERT)
        dns = self.config.dns_config
        lines = [f"search {' '.join(dns.searches)}"] if dns.searches else []
        lines += [f"nameserver {server}" for server in dns.servers]
        lines += [f"options {' '.join(dns.options)}"] if dns.options else []
        (self.folder.path / "resolv.conf").write_text("".join(f"{line}\n" for line in lines))
        (self.folder.path / "hostname").write_text(f"{self.hostname}\n")

    def _set_sysctl(self, name: str, value: str) -> None:
        own = ("kernel.shm", "kernel.msg", "kernel.sem", "fs.mqueue.")
        if not name.startswith((*own, "net.") if "network" in self.namespaces else own):
            raise OlmkitError(f"the sysctl {name} is not the pod's own")
        if name == "net.ipv4.ping_group_range":
            value = _NETWORK_SYSCTLS[name]
        try:
            Path("/proc/sys", *name.replace("/", ".").split(".")).write_text(value)
        except OSError as error:
            raise OlmkitError(f"cannot set the sysctl {name}={value}: {error.strerror}") from None

    def mounts(self, *, readonly_etc: bool) -> list[Object]:
        """What each of the pod's containers has mounted, besides /proc and its volumes."""
        here = self.folder.path
        return [
            mounts.filesystem("tmpfs", "/dev", "nosuid,mode=755,size=64m"),
            mounts.filesystem("devpts", "/dev/pts", "nosuid,noexec,newinstance,ptmxmode=0666"),
            mounts.bind(here / "mqueue", "/dev/mqueue"),
            mounts.bind(here / "shm", "/dev/shm"),
            mounts.bind(here / "sys", "/sys", readonly=True),
            mounts.bind(here / "hostname", "/etc/hostname", readonly=readonly_etc),
            mounts.bind(here / "resolv.conf", "/etc/resolv.conf", readonly=readonly_etc),
        ]

    async def connect(self, port: int) -> tuple[asyncio.StreamReader, asyncio.StreamWriter]:
        """Connect to a port on the pod's loopback interface, over IPv4 or else IPv6."""
        network = [path for kind, path in self.namespaces.items() if kind == "network"]
        failures = []
        for family, host in (socket.AF_INET, "127.0.0.1"), (socket.AF_INET6, "::1"):
            try:
                with linux.in_namespaces(network, partial(socket.socket, family)) as connection:
                    connection.setblocking(False)
                    await asyncio.get_running_loop().sock_connect(connection, (host, port))
                    return await asyncio.open_connection(sock=connection.dup())
            except OSError as error:
                failures.append(os.strerror(error.errno or 0).lower())
        raise OlmkitError(f"failed to connect to localhost:{port} in the pod: {failures[0]}")

    async def stop(self) -> None:
        self.state, self._address = NOT_READY, ""
        await self._running.aclose()

    def summary(self) -> Object:
        """The CRI's PodSandbox."""
        return {
            "id": self.id,
            "metadata": self.config.metadata,
            "state": self.state,
            "created_at": self._created_at,
            "labels": self.config.labels,
            "annotations": self.config.annotations,
        }

    def status(self) -> Object:
        """The CRI's PodSandboxStatus."""
        modes = {"namespaces": {"options": self._modes}}
        return self.summary() | {"network": {"ip": self._address}, "linux": modes}


@asynccontextmanager
async def _unshare(flags: list[str], script: str) -> AsyncIterator[Path]:
    """Run a shell script in new namespaces until exit. Yields the folder of their files."""
    ours, theirs = socket.socketpair()
    with ours:
        with theirs:
            command = ["unshare", *flags, "sh", "-c", f"echo; {script}"]
            child = await children.spawn(command, stdin=theirs.fileno(), stdout=theirs.fileno())
        try:
            ours.setblocking(False)
            if not await asyncio.get_running_loop().sock_recv(ours, 1):
                raise OlmkitError(f"cannot create namespaces with: unshare {' '.join(flags)}")
            yield Path(f"/proc/{child.pid}/ns")
        finally:
            child.kill()
            await child.wait()


async def mount_proc(pid_namespace: Path, folder: Folder) -> Path:
    """Mount /proc for a container that joins a PID namespace, and so may not do it itself."""
    (target := folder.path / "proc").mkdir()
    mount = ["mount", "-n", "-t", "proc", "-o", "nosuid,nodev,noexec", "proc", str(target)]
    child = await children.spawn(["nsenter", f"--pid={pid_namespace}", *mount])
    if await child.wait():
        raise OlmkitError("cannot mount /proc for a shared PID namespace")
    return folder.add_mount("proc")
