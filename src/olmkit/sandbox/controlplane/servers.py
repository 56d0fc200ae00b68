"""Starting the control plane's servers, and noticing when one of them dies."""

import asyncio
import base64
import os
import re
import secrets
import shutil
import socket
import subprocess
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import NoReturn

import msgspec

from olmkit import files, yamlio
from olmkit.engine import pki
from olmkit.errors import OlmkitError
from olmkit.findings import Finding
from olmkit.kube.config import Config
from olmkit.sandbox.binaries.lookup import Binaries, is_damaged
from olmkit.sandbox.controlplane import flags
from olmkit.sandbox.network import addresses
from olmkit.sandbox.processes import Child, ProcessGroup

# klog's errors, etcd's JSON, a refused flag, and the line above Go's stack trace.
_ERROR_LINE = re.compile(r'[EF]\d{4} |\{"level":"(error|panic|fatal)"|Error:|panic:|fatal error:')
_API_NAMES = (
    "localhost",
    "kubernetes",
    "kubernetes.default",
    "kubernetes.default.svc",
    "kubernetes.default.svc.cluster.local",
)


@dataclass
class ControlPlane:
    """Each `start_` method returns as soon as its processes exist."""

    binaries: Binaries
    folder: Path
    group: ProcessGroup
    proxy: socket.socket
    """Where the API server sends its own calls: a TCP port, or with real pods a Unix socket."""
    audit: bool
    aggregate_roles: bool
    real_pods: bool

    def __post_init__(self) -> None:
        self._token, self.node_token = secrets.token_urlsafe(32), secrets.token_urlsafe(32)
        self._ended: asyncio.Queue[tuple[str, Sequence[Path], Child]] = asyncio.Queue()
        self._watchers: list[asyncio.Task[str]] = []

    async def start_etcd(self) -> None:
        etcd = await self._start("etcd", flags.etcd())
        self._write_credentials()
        # An API server that finds no socket sleeps a second before it tries again.
        listening = (self.folder / flags.ETCD_SOCKET).exists
        for _ in range(200):
            if listening() or etcd.process.returncode is not None:
                return
            await asyncio.sleep(0.005)

    async def start_apiserver(self) -> Config:
        """It returns an administrator's access to the server."""
        self.port = free_port()
        env = {"SSL_CERT_FILE": flags.AUTHORITY}
        if self.audit:
            files.write(self.folder / flags.AUDIT_POLICY, msgspec.json.encode(flags.AUDITED))
        if self.real_pods:
            files.write(self.folder / flags.PROXY_SELECTION, msgspec.json.encode(flags.PROXIED))
        else:
            env["HTTPS_PROXY"] = f"http://127.0.0.1:{self.proxy.getsockname()[1]}"
        arguments = flags.apiserver(
            self.binaries.version, self.port, audit=self.audit, real_pods=self.real_pods
        )
        await self._start("kube-apiserver", arguments, **env)
        config = self.config_for(f"https://127.0.0.1:{self.port}", self._token)
        self._write(flags.KUBECONFIG, yamlio.dump(config.to_kubeconfig()))
        return config

    async def start_controllers(self) -> None:
        version = self.binaries.version
        arguments = flags.controller_manager(
            version, aggregate_roles=self.aggregate_roles, real_pods=self.real_pods
        )
        await self._start("kube-controller-manager", arguments)
        if self.real_pods:
            await self._start("kube-scheduler", flags.scheduler(version))

    def config_for(self, server: str, token: str) -> Config:
        authority = base64.b64encode(self.authority.certificate_pem).decode()
        cluster = {"server": server, "certificate-authority-data": authority}
        return Config(cluster, {"token": token}, context=f"olmkit-{self.folder.name}")

    async def spawn(
        self,
        name: str,
        command: Sequence[str | Path],
        *,
        programs: Sequence[Path],
        env: Mapping[str, str] | None = None,
        cwd: Path | None = None,
        stdin: int = subprocess.DEVNULL,
    ) -> Child:
        """Start a process whose end `watch` reports. `programs` are the binaries that it runs."""
        log = self.folder / f"{name}.log"
        try:
            child = await self.group.spawn(
                command, log=log, env=env or {}, cwd=cwd or self.folder, stdin=stdin
            )
        except OSError as error:
            await self._refuse_if_damaged(programs[0])
            where = " from the cache" if self.binaries.cached else ""
            raise OlmkitError(f"cannot start {command[0]}{where}: {error}") from error
        ended = name, programs, child
        self._watchers.append(asyncio.create_task(child.ended()))
        self._watchers[-1].add_done_callback(lambda _: self._ended.put_nowait(ended))
        return child

    async def watch(self) -> NoReturn:
        """Raise, with the reason, when a server ends."""
        name, programs, child = await self._ended.get()
        for program in programs:
            await self._refuse_if_damaged(program)
        lines = child.tail(1000)  # the very last ones are a stack trace, or the server's usage
        errors = list(filter(_ERROR_LINE.match, lines)) or lines
        log = [line.partition(',"stacktrace"')[0][:500] for line in errors[-3:]]
        message = f"the sandbox's {name} {await child.ended()}"
        finding = Finding("sandbox-died", "error", message, evidence=log, fix=self._remedy(log))
        taken = any("address already in use" in line for line in log)
        raise (PortTakenError if taken else OlmkitError).of(finding)

    def _write_credentials(self) -> None:
        """The files that the flags name. They are new for each sandbox, and private to its user."""
        self.authority = pki.KeyPair.authority("olmkit-sandbox")
        ips = "127.0.0.1", addresses.API_SERVICE, addresses.ROUTER
        serving = self.authority.issue("kube-apiserver", hosts=_API_NAMES, ips=ips)
        front_proxy = pki.KeyPair.authority("olmkit-front-proxy")
        self._write(flags.AUTHORITY, self.authority.certificate_pem)
        self._write(flags.SERVING_PAIR, serving.pem)
        self._write(flags.FRONT_PROXY_AUTHORITY, front_proxy.certificate_pem)
        self._write(flags.FRONT_PROXY_PAIR, front_proxy.issue(flags.FRONT_PROXY_USER).pem)
        self._write(flags.ACCOUNT_KEY, pki.key_pem(pki.new_key()))
        tokens = f"{self._token},admin,admin,system:masters\n"
        if self.real_pods:
            tokens += f"{self.node_token},{flags.NODE_USER},node,system:nodes\n"
            kubelet_client = self.authority.issue(flags.KUBELET_CLIENT_USER)
            self._write(flags.KUBELET_CLIENT_PAIR, kubelet_client.pem)
        self._write(flags.TOKENS, tokens)

    def _write(self, name: str, content: bytes | str) -> None:
        files.write(self.folder / name, content, private=True)

    async def _refuse_if_damaged(self, program: Path) -> None:
        """A damaged program leaves the cache, so that the next start downloads it again."""
        if not await is_damaged(program):
            return
        message, remedy = f"{program} is damaged, or is for another platform", "Replace the file."
        if self.binaries.cached:
            with suppress(OSError):
                program.unlink(missing_ok=True)
                remedy = "Run the command again: it downloads a new copy into the cache."
        raise OlmkitError.of(Finding("sandbox-binary-damaged", "error", message, fix=remedy))

    def _remedy(self, log: list[str]) -> str:
        # On a disk that is completely full, not even the error gets logged.
        is_full = any("no space left" in line or "quota exceeded" in line for line in log)
        if is_full or (self.folder.exists() and shutil.disk_usage(self.folder).free < 1 << 20):
            return f"The disk is full. Make room in {files.state_dir()}, or set OLMKIT_STATE_DIR."
        return "Run the command again. If the server was killed, check that memory did not run out."

    async def _start(self, name: str, arguments: list[str], **env: str) -> Child:
        program = self.binaries.paths[name]
        env |= flags.GO_RUNTIME_WITH_REAL_PODS if self.real_pods else flags.GO_RUNTIME
        return await self.spawn(name, [program, *arguments], programs=[program], env=env)


class PortTakenError(OlmkitError):
    """Another program took the port between our choosing it and the server's binding it."""


def free_port() -> int:
    with socket.create_server(("127.0.0.1", 0)) as probe:
        return int(probe.getsockname()[1])


def listen_at(path: Path) -> socket.socket:
    """A Unix socket, on Linux. Its path may be longer than the 108 bytes that `bind` takes."""
    folder = os.open(path.parent, os.O_RDONLY)
    try:
        return socket.create_server(f"/proc/self/fd/{folder}/{path.name}", family=socket.AF_UNIX)
    finally:
        os.close(folder)
