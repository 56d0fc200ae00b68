"""The TLS context and the headers that prove who we are, renewed when they expire.

The Python client libraries capture the stderr of a kubeconfig's `exec` plugin, which hides its
login prompt, and do not tell it about the cluster. This follows kubectl instead.
"""

import asyncio
import base64
import os
import ssl
import sys
import tempfile
from dataclasses import dataclass, field
from datetime import datetime
from errno import ENOENT
from math import inf
from pathlib import Path
from shutil import which
from time import time
from urllib.parse import quote

import msgspec

from olmkit import files, yamlio
from olmkit.errors import InputError
from olmkit.kube.config import Config
from olmkit.kube.errors import ClusterError
from olmkit.objects import Object, dig

_REREAD_SECONDS = 60
_CONFIG_EXTENSION = "client.authentication.k8s.io/exec"
_CLUSTER_FIELDS = (
    "server",
    "tls-server-name",
    "insecure-skip-tls-verify",
    "certificate-authority-data",
    "proxy-url",
)


@dataclass(frozen=True, slots=True)
class Identity:
    tls: ssl.SSLContext
    headers: list[tuple[str, str]] = field(repr=False)
    expires: float = inf


class Credentials:
    def __init__(self, config: Config) -> None:
        self._config = config
        self._identity: Identity | None = None
        self._lock = asyncio.Lock()

    async def current(self) -> Identity:
        async with self._lock:
            if self._identity is None or time() >= self._identity.expires:
                self._identity = await self._load()
            return self._identity

    def discard(self, refused: Identity) -> bool:
        """Forget what the server refused. True if loading again could give something new."""
        if self._identity is refused:
            self._identity = None
        return any(self._config.user.get(key) for key in ("exec", "tokenFile"))

    async def _load(self) -> Identity:
        user = self._config.user
        certificate, key = _pem(user, "client-certificate"), _pem(user, "client-key")
        authorization, expires = "", inf
        if user.get("tokenFile"):
            token = yamlio.read_text(Path(user["tokenFile"]))
            authorization, expires = f"Bearer {token.strip()}", time() + _REREAD_SECONDS
        elif user.get("token"):
            authorization = f"Bearer {str(user['token']).strip()}"
        elif user.get("username"):
            pair = f"{user['username']}:{user.get('password', '')}"
            authorization = f"Basic {base64.b64encode(pair.encode()).decode()}"
        elif provider := user.get("auth-provider"):
            # Refreshing is left to kubectl: it would spend the refresh token that kubectl stores.
            stored = dig(provider, "config", "id-token") or dig(provider, "config", "access-token")
            if not stored:
                cause = "the kubeconfig's auth-provider has no token yet; run any kubectl command"
                raise InputError(cause)
            authorization = f"Bearer {stored}"
        elif user.get("exec") and not certificate:
            issued = await _run_plugin(user["exec"], self._config.cluster)
            authorization = f"Bearer {issued.token}" if issued.token else ""
            certificate = (issued.client_certificate_data or "").encode()
            key = (issued.client_key_data or "").encode()
            if issued.expiration_timestamp:
                expires = issued.expiration_timestamp.timestamp()
        headers = [("Authorization", authorization)] if authorization else []
        headers += _impersonation(user)
        if not all(value.isprintable() for _, value in headers):
            context = self._config.context
            raise InputError(f"the token or user of context {context!r} has a control character")
        return Identity(_tls(self._config, certificate, key), headers, expires)


def _impersonation(user: Object) -> list[tuple[str, str]]:
    headers = [("Impersonate-User", user.get("as")), ("Impersonate-Uid", user.get("as-uid"))]
    headers += [("Impersonate-Group", group) for group in user.get("as-groups") or ()]
    for key, values in (user.get("as-user-extra") or {}).items():
        headers += [(f"Impersonate-Extra-{quote(key, safe='')}", value) for value in values]
    return [(name, str(value)) for name, value in headers if value]


def _pem(entry: Object, key: str) -> bytes:
    if data := entry.get(f"{key}-data"):
        try:
            return base64.b64decode(str(data))
        except ValueError:
            raise InputError(f"the kubeconfig's {key}-data is not base64") from None
    return files.read(Path(entry[key])) if entry.get(key) else b""


def _tls(config: Config, certificate: bytes, key: bytes) -> ssl.SSLContext:
    # Not create_default_context: from Python 3.13 its strict mode refuses many clusters' CAs.
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    context.verify_flags |= ssl.VERIFY_X509_PARTIAL_CHAIN
    try:
        if config.cluster.get("insecure-skip-tls-verify"):
            context.check_hostname = False
            context.verify_mode = ssl.CERT_NONE
        elif authority := _pem(config.cluster, "certificate-authority"):
            context.load_verify_locations(cadata=authority.decode("ascii", "ignore"))
        else:
            context.load_default_certs()
        if certificate:
            # The ssl module takes a key only from a file.
            with tempfile.TemporaryDirectory() as folder:
                pair = Path(folder, "pair.pem")
                pair.write_bytes(certificate + b"\n" + key)
                context.load_cert_chain(pair, password="")
    except (ssl.SSLError, ValueError) as error:
        cause = f"context {config.context!r} has a certificate or key that cannot be used: {error}"
        raise InputError(cause) from None
    return context


class Issued(msgspec.Struct, rename="camel"):
    """An ExecCredential's status. As in Go, null means the same as an absent field."""

    token: str | None = None
    client_certificate_data: str | None = None
    client_key_data: str | None = None
    expiration_timestamp: datetime | None = None


class _ExecCredential(msgspec.Struct, rename="camel"):
    api_version: str
    status: Issued


async def _run_plugin(plugin: Object, cluster: Object) -> Issued:
    try:
        answer = msgspec.json.decode(await _output(plugin, cluster), type=_ExecCredential)
    except msgspec.DecodeError as error:
        raise _failure(plugin, f"did not print an ExecCredential: {error}") from None
    if answer.api_version != plugin["apiVersion"]:
        raise _failure(plugin, f"speaks {answer.api_version}, not {plugin['apiVersion']}")
    if not answer.status.token and not answer.status.client_certificate_data:
        raise _failure(plugin, "gave neither a token nor a certificate")
    return answer.status


async def _output(plugin: Object, cluster: Object) -> bytes:
    authority = base64.b64encode(_pem(cluster, "certificate-authority")).decode()
    cluster = cluster | {"certificate-authority-data": authority}
    mode = plugin.get("interactiveMode")
    interactive = mode != "Never" and sys.stdin is not None and sys.stdin.isatty()
    if mode == "Always" and not interactive:
        raise _failure(plugin, "needs a terminal")
    environment = os.environ | {
        item["name"]: item.get("value", "") for item in plugin.get("env") or () if item.get("name")
    }
    environment["KUBERNETES_EXEC_INFO"] = _exec_info(plugin, cluster, interactive=interactive)
    try:
        # As kubectl does, it looks in our own PATH, and not in one that the kubeconfig sets.
        command = plugin["command"] if os.sep in plugin["command"] else which(plugin["command"])
        if command is None:
            raise FileNotFoundError(ENOENT, os.strerror(ENOENT))
        process = await asyncio.create_subprocess_exec(
            command,
            *plugin.get("args") or (),
            env=environment,
            stdin=None if interactive else asyncio.subprocess.DEVNULL,
            stdout=asyncio.subprocess.PIPE,
        )
    except OSError as error:
        hint = plugin.get("installHint") or ""
        raise _failure(plugin, f"cannot be run: {error.strerror}\n{hint}".strip()) from None
    try:
        output, _ = await process.communicate()
    finally:
        if process.returncode is None:
            process.kill()
            await process.wait()
    if process.returncode:
        raise _failure(plugin, f"failed with exit status {process.returncode}")
    return output


def _exec_info(plugin: Object, cluster: Object, *, interactive: bool) -> str:
    spec: Object = {"interactive": interactive}
    if plugin.get("provideClusterInfo"):
        spec["cluster"] = {key: cluster[key] for key in _CLUSTER_FIELDS if cluster.get(key)}
        for extension in cluster.get("extensions") or ():
            if extension.get("name") == _CONFIG_EXTENSION:
                spec["cluster"]["config"] = extension.get("extension")
    info = {"apiVersion": plugin["apiVersion"], "kind": "ExecCredential", "spec": spec}
    return msgspec.json.encode(info).decode()


def _failure(plugin: Object, what: str) -> ClusterError:
    return ClusterError(f"the credential plugin {plugin['command']} {what}")
