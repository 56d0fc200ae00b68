"""Starting etcd, the API server and the controller manager, and noticing when one of them dies."""

import base64
import secrets
import socket
from pathlib import Path

from olmkit import files, http, yamlio
from olmkit.errors import OlmkitError
from olmkit.findings import Finding
from olmkit.kube.client import Client
from olmkit.kube.config import Config
from olmkit.kube.errors import ClusterError
from olmkit.sandbox import flags, pki
from olmkit.sandbox.binaries import Binaries
from olmkit.sandbox.processes import Child, ProcessGroup

_START_SECONDS = 180
_PORT_TRIES = 5


class ControlPlane:
    def __init__(self, binaries: Binaries, folder: Path, group: ProcessGroup) -> None:
        self.authority = pki.KeyPair.authority("olmkit-sandbox")
        self._binaries = binaries
        self._folder = folder
        self._group = group
        self._token = secrets.token_urlsafe(32)

    async def start(self, *, audit: bool) -> Config:
        await self._spawn(self._binaries.etcd, flags.etcd())
        serving = self.authority.issue("kube-apiserver", hosts=("localhost",), ips=("127.0.0.1",))
        self._write(flags.AUTHORITY, self.authority.certificate_pem)
        self._write(flags.SERVING_PAIR, serving.pem)
        self._write(flags.ACCOUNT_KEY, pki.key_pem(pki.new_key()))
        self._write(flags.TOKENS, f"{self._token},admin,admin,system:masters\n")
        with socket.create_server(("127.0.0.1", 0)) as probe:
            port = probe.getsockname()[1]
        authority = base64.b64encode(self.authority.certificate_pem).decode()
        cluster = {"server": f"https://127.0.0.1:{port}", "certificate-authority-data": authority}
        config = Config(cluster, {"token": self._token}, context=f"olmkit-{self._folder.name}")
        self._write(flags.KUBECONFIG, yamlio.dump(config.to_kubeconfig()))
        version = self._binaries.version
        await self._spawn(self._binaries.apiserver, flags.apiserver(version, port, audit=audit))
        backoff = http.Backoff(_START_SECONDS, longest=0.05)
        async with Client(config, patience=0) as client:
            while True:
                for child in self._group.children:
                    if child.process.returncode is not None:
                        raise await _death(child)
                try:
                    await client.text("/readyz")
                    break
                except ClusterError:
                    if not await backoff.pause():
                        raise
        await self._spawn(self._binaries.controller_manager, flags.controller_manager(version))
        return config

    def _write(self, name: str, content: bytes | str) -> None:
        files.write(self._folder / name, content, private=True)

    async def _spawn(self, program: Path, arguments: list[str]) -> Child:
        log = self._folder / f"{program.name}.log"
        return await self._group.spawn([program, *arguments], log=log, env={}, cwd=self._folder)


async def _death(child: Child) -> OlmkitError:
    message = f"the sandbox's {child.name} {await child.ended()}"
    return OlmkitError.of(Finding("sandbox-died", "error", message, evidence=child.tail()))
