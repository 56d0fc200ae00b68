"""The secrets of one sandbox: made anew for each, and readable only by its user."""

import base64
import secrets
from pathlib import Path

from olmkit import files, yamlio
from olmkit.engine import pki
from olmkit.kube.config import Config
from olmkit.sandbox.controlplane import flags


class Credentials:
    def __init__(self, folder: Path) -> None:
        """Write the files that the servers' flags name."""
        self.authority = pki.KeyPair.authority("olmkit-sandbox")
        self._folder = folder
        self._token = secrets.token_urlsafe(32)
        serving = self.authority.issue("kube-apiserver", hosts=("localhost",), ips=("127.0.0.1",))
        front_proxy = pki.KeyPair.authority("olmkit-front-proxy")
        self._write(flags.AUTHORITY, self.authority.certificate_pem)
        self._write(flags.SERVING_PAIR, serving.pem)
        self._write(flags.FRONT_PROXY_AUTHORITY, front_proxy.certificate_pem)
        self._write(flags.FRONT_PROXY_PAIR, front_proxy.issue(flags.FRONT_PROXY_USER).pem)
        self._write(flags.ACCOUNT_KEY, pki.key_pem(pki.new_key()))
        self._write(flags.TOKENS, f"{self._token},admin,admin,system:masters\n")

    def write_kubeconfig(self, port: int) -> Config:
        """An administrator's access to the API server on this port."""
        authority = base64.b64encode(self.authority.certificate_pem).decode()
        cluster = {"server": f"https://127.0.0.1:{port}", "certificate-authority-data": authority}
        config = Config(cluster, {"token": self._token}, context=f"olmkit-{self._folder.name}")
        self._write(flags.KUBECONFIG, yamlio.dump(config.to_kubeconfig()))
        return config

    def _write(self, name: str, content: bytes | str) -> None:
        files.write(self._folder / name, content, private=True)
