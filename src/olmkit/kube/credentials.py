"""The TLS context and the headers that prove who we are, renewed when they expire."""

import asyncio
import base64
import binascii
import ssl
import tempfile
from dataclasses import dataclass, field
from datetime import datetime
from math import inf
from pathlib import Path
from time import time

from olmkit import files
from olmkit.errors import InputError
from olmkit.kube.config import Config
from olmkit.kube.errors import ClusterError
from olmkit.objects import Object

_REREAD_SECONDS = 60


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
        return any(self._config.user.get(key) for key in ("exec", "tokenFile", "auth-provider"))

    async def _load(self) -> Identity:
        user = self._config.user
        certificate, key = _pem(user, "client-certificate"), _pem(user, "client-key")
        authorization, expires = "", inf
        if user.get("tokenFile"):
            token = files.read(Path(user["tokenFile"])).decode("utf-8-sig", "replace")
            authorization, expires = f"Bearer {token.strip()}", time() + _REREAD_SECONDS
        elif user.get("token"):
            authorization = f"Bearer {str(user['token']).strip()}"
        elif user.get("username"):
            pair = f"{user['username']}:{user.get('password', '')}"
            authorization = f"Basic {base64.b64encode(pair.encode()).decode()}"
        elif user.get("auth-provider"):
            authorization, expires = await _provider_token(self._config), time() + _REREAD_SECONDS
        elif user.get("exec"):
            issued = await _run_plugin(user["exec"])
            authorization = f"Bearer {issued['token']}" if issued.get("token") else ""
            certificate = issued.get("clientCertificateData", "").encode() or certificate
            key = issued.get("clientKeyData", "").encode() or key
            if issued.get("expirationTimestamp"):
                expires = datetime.fromisoformat(issued["expirationTimestamp"]).timestamp()
        headers = [("Authorization", authorization)] if authorization else []
        tls = _tls(self._config, certificate, key)
        return Identity(tls, headers + _impersonation(user), expires)


def _impersonation(user: Object) -> list[tuple[str, str]]:
    headers = [("Impersonate-User", user.get("as")), ("Impersonate-Uid", user.get("as-uid"))]
    headers += [("Impersonate-Group", group) for group in user.get("as-groups") or ()]
    return [(name, str(value)) for name, value in headers if value]


def _pem(entry: Object, key: str) -> bytes:
    if data := entry.get(f"{key}-data"):
        try:
            return base64.b64decode(str(data))
        except binascii.Error:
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
    except ssl.SSLError as error:
        cause = f"context {config.context!r} has a certificate or key that cannot be used: {error}"
        raise InputError(cause) from None
    return context


# The client library takes most of a second to import, so only these two load it.


async def _run_plugin(plugin: Object) -> Object:
    from kubernetes_asyncio.config import ConfigException
    from kubernetes_asyncio.config.exec_provider import ExecProvider
    from kubernetes_asyncio.config.kube_config import ConfigNode

    try:
        issued: Object = await ExecProvider(ConfigNode("exec", plugin)).run()
    except (ConfigException, OSError) as error:
        hint = plugin.get("installHint", "") if isinstance(error, FileNotFoundError) else ""
        message = f"the credential plugin {plugin.get('command')} failed: {error}\n{hint}"
        raise ClusterError(message.strip()) from error
    return issued


async def _provider_token(config: Config) -> str:
    from kubernetes_asyncio.client import Configuration
    from kubernetes_asyncio.config import ConfigException
    from kubernetes_asyncio.config.kube_config import KubeConfigLoader

    loaded = Configuration()
    try:
        await KubeConfigLoader(config.to_kubeconfig()).load_and_set(loaded)
    except (ConfigException, OSError, ValueError) as error:
        raise ClusterError(f"the kubeconfig's auth-provider failed: {error}") from error
    return str(loaded.api_key.get("BearerToken", ""))
