"""The TLS context and the headers that prove who we are, renewed when they expire."""

import asyncio
import base64
import ssl
import tempfile
from dataclasses import dataclass, field
from math import inf
from pathlib import Path
from time import time
from urllib.parse import quote

from olmkit import files
from olmkit.errors import InputError
from olmkit.kube.config import Config
from olmkit.kube.plugin import run_plugin
from olmkit.objects import Object, dig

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
        return any(self._config.user.get(key) for key in ("exec", "tokenFile"))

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
            authorization = f"Bearer {_provider_token(user['auth-provider'])}"
        elif user.get("exec") and not certificate:
            issued = await run_plugin(user["exec"], _with_authority(self._config.cluster))
            authorization = issued.token and f"Bearer {issued.token}"
            certificate = issued.client_certificate_data.encode()
            key = issued.client_key_data.encode()
            if issued.expiration_timestamp:
                expires = issued.expiration_timestamp.timestamp()
        headers = [("Authorization", authorization)] if authorization else []
        headers += _impersonation(user)
        if not all(value.isprintable() for _, value in headers):
            context = self._config.context
            raise InputError(f"the token or user of context {context!r} has a control character")
        return Identity(_tls(self._config, certificate, key), headers, expires)


def _provider_token(provider: Object) -> str:
    """Refreshing is left to kubectl: it would spend the refresh token that kubectl has stored."""
    if token := dig(provider, "config", "id-token") or dig(provider, "config", "access-token"):
        return str(token)
    raise InputError("the kubeconfig's auth-provider has no token yet; run any kubectl command")


def _impersonation(user: Object) -> list[tuple[str, str]]:
    headers = [("Impersonate-User", user.get("as")), ("Impersonate-Uid", user.get("as-uid"))]
    headers += [("Impersonate-Group", group) for group in user.get("as-groups") or ()]
    for key, values in (user.get("as-user-extra") or {}).items():
        headers += [(f"Impersonate-Extra-{quote(key, safe='')}", value) for value in values]
    return [(name, str(value)) for name, value in headers if value]


def _with_authority(cluster: Object) -> Object:
    authority = base64.b64encode(_pem(cluster, "certificate-authority")).decode()
    return cluster | {"certificate-authority-data": authority}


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
