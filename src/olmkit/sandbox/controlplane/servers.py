"""Starting etcd, the API server and the controller manager, and noticing when one of them dies."""

import asyncio
import base64
import re
import secrets
import shutil
import socket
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
from olmkit.sandbox.processes import Child, ProcessGroup

# klog's errors, etcd's JSON, a refused flag, and the line above Go's stack trace.
_ERROR_LINE = re.compile(r'[EF]\d{4} |\{"level":"(error|panic|fatal)"|Error:|panic:|fatal error:')


@dataclass
class ControlPlane:
    """The three servers. Each `start_` method returns as soon as its processes exist."""

    binaries: Binaries
    folder: Path
    group: ProcessGroup
    proxy_port: int
    audit: bool
    aggregate_roles: bool

    def __post_init__(self) -> None:
        self._token = secrets.token_urlsafe(32)
        self._ended: asyncio.Queue[tuple[Path, Child]] = asyncio.Queue()
        self._watchers: list[asyncio.Task[str]] = []

    async def start_etcd(self) -> None:
        etcd = await self._spawn(self.binaries.etcd, flags.etcd())
        self._write_credentials()
        # An API server that finds no socket sleeps a second before it tries again.
        listening = (self.folder / flags.ETCD_SOCKET).exists
        for _ in range(200):
            if listening() or etcd.process.returncode is not None:
                return
            await asyncio.sleep(0.005)

    async def start_apiserver(self, port: int) -> Config:
        """It returns an administrator's access to the server."""
        if self.audit:
            files.write(self.folder / flags.AUDIT_POLICY, msgspec.json.encode(flags.AUDITED))
        await self._spawn(
            self.binaries.apiserver,
            flags.apiserver(self.binaries.version, port, audit=self.audit),
            HTTPS_PROXY=f"http://127.0.0.1:{self.proxy_port}",
            SSL_CERT_FILE=flags.AUTHORITY,
        )
        authority = base64.b64encode(self.authority.certificate_pem).decode()
        cluster = {"server": f"https://127.0.0.1:{port}", "certificate-authority-data": authority}
        config = Config(cluster, {"token": self._token}, context=f"olmkit-{self.folder.name}")
        self._write(flags.KUBECONFIG, yamlio.dump(config.to_kubeconfig()))
        return config

    async def start_controllers(self) -> None:
        arguments = flags.controller_manager(self.binaries.version, self.aggregate_roles)
        await self._spawn(self.binaries.controller_manager, arguments)

    async def watch(self) -> NoReturn:
        """Raise, with the reason, when a server ends."""
        program, child = await self._ended.get()
        await self._refuse_if_damaged(program)
        lines = child.tail(1000)  # the very last ones are a stack trace, or the server's usage
        errors = list(filter(_ERROR_LINE.match, lines)) or lines
        log = [line.partition(',"stacktrace"')[0][:500] for line in errors[-3:]]
        message = f"the sandbox's {child.name} {await child.ended()}"
        finding = Finding("sandbox-died", "error", message, evidence=log, fix=self._remedy(log))
        taken = any("address already in use" in line for line in log)
        raise (PortTakenError if taken else OlmkitError).of(finding)

    def _write_credentials(self) -> None:
        """The files that the flags name. They are new for each sandbox, and private to its user."""
        self.authority = pki.KeyPair.authority("olmkit-sandbox")
        serving = self.authority.issue("kube-apiserver", hosts=("localhost",), ips=("127.0.0.1",))
        front_proxy = pki.KeyPair.authority("olmkit-front-proxy")
        self._write(flags.AUTHORITY, self.authority.certificate_pem)
        self._write(flags.SERVING_PAIR, serving.pem)
        self._write(flags.FRONT_PROXY_AUTHORITY, front_proxy.certificate_pem)
        self._write(flags.FRONT_PROXY_PAIR, front_proxy.issue(flags.FRONT_PROXY_USER).pem)
        self._write(flags.ACCOUNT_KEY, pki.key_pem(pki.new_key()))
        self._write(flags.TOKENS, f"{self._token},admin,admin,system:masters\n")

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

    async def _spawn(self, program: Path, arguments: list[str], **env: str) -> Child:
        log = self.folder / f"{program.name}.log"
        env = flags.GO_RUNTIME | env
        try:
            child = await self.group.spawn([program, *arguments], log=log, env=env, cwd=self.folder)
        except OSError as error:
            await self._refuse_if_damaged(program)
            where = " from the cache" if self.binaries.cached else ""
            raise OlmkitError(f"cannot start {program}{where}: {error}") from error
        self._watchers.append(asyncio.create_task(child.ended()))
        self._watchers[-1].add_done_callback(lambda _: self._ended.put_nowait((program, child)))
        return child


class PortTakenError(OlmkitError):
    """Another program took the port between our choosing it and the server's binding it."""


def free_port() -> int:
    with socket.create_server(("127.0.0.1", 0)) as probe:
        return int(probe.getsockname()[1])
