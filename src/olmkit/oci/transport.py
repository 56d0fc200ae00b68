"""Authenticated requests to registries. Each way to fail becomes a finding that says which."""

import re
import ssl
from collections.abc import AsyncIterator, Awaitable, Callable, Mapping
from contextlib import AsyncExitStack, asynccontextmanager, suppress
from pathlib import Path
from typing import Any, Self, TypeVar

import aiohttp
import msgspec
from yarl import URL

from olmkit import http
from olmkit.errors import InputError
from olmkit.objects import dig
from olmkit.oci.failures import PlainHttpError, RegistryError, access_error
from olmkit.oci.logins import Login, auth_files, find_login
from olmkit.oci.options import RegistryOptions
from olmkit.oci.reference import DOCKER_HUB, Reference

T = TypeVar("T")
_Reader = Callable[[aiohttp.ClientResponse], Awaitable[T]]

_RETRY_SECONDS = 5
_NOT_TLS = re.compile("WRONG_VERSION|RECORD_LAYER|PACKET_LENGTH")
_CERTIFICATE_FOLDERS = (
    "~/.config/containers/certs.d",
    "/etc/containers/certs.d",
    "/etc/docker/certs.d",
)


class Transport:
    def __init__(self, options: RegistryOptions | None = None) -> None:
        self.options = options or RegistryOptions()
        self._session = http.session(trust_env=False)  # trusting it would send ~/.netrc
        self._tls: dict[str, ssl.SSLContext] = {}
        self._logins: dict[str, Login | None] = {}
        self._authorizations: dict[str, str] = {}

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *exception: object) -> None:
        await self._session.close()

    def url(self, reference: Reference, path: str) -> URL:
        host = "registry-1.docker.io" if reference.host == DOCKER_HUB else reference.host
        scheme = "http" if self.options.use_http else "https"
        try:
            return URL(f"{scheme}://{host}/v2/{reference.repository}/{path}")
        except ValueError as error:
            raise InputError(f"{reference}: {error}") from None

    @asynccontextmanager
    async def request(
        self,
        reference: Reference,
        method: str,
        url: URL,
        *,
        headers: Mapping[str, str] | None = None,
        body: bytes | Path | None = None,
    ) -> AsyncIterator[aiohttp.ClientResponse]:
        """A successful answer, or the 404 to a HEAD.

        Credentials go to the registry's own origin alone, and aiohttp drops them on a redirect
        that leaves it. A HEAD counts as part of a push: a repository that does not exist yet may
        refuse a token that is only for pulling.
        """
        origin = self.url(reference, "").origin()
        backoff, challenged = http.Backoff(_RETRY_SECONDS), False
        while True:
            async with AsyncExitStack() as stack:
                sent = dict(headers or {})
                if url.origin() == origin and reference.name in self._authorizations:
                    sent["Authorization"] = self._authorizations[reference.name]
                data = stack.enter_context(body.open("rb")) if isinstance(body, Path) else body
                try:
                    reply = await stack.enter_async_context(
                        self._send(reference, method, url, headers=sent, data=data)
                    )
                    if reply.status == 401 and reply.url.origin() == origin and not challenged:
                        challenged = True
                        await self._authorize(reference, reply, pushing=method != "GET")
                        continue
                except (aiohttp.ClientError, TimeoutError) as error:
                    if _is_transient(error) and await backoff.pause():
                        continue
                    raise _connection_error(reference, error) from error
                try:
                    if reply.status < 300 or (method == "HEAD" and reply.status == 404):
                        yield reply
                        return
                    wait = reply.headers.get("Retry-After")
                    if reply.status not in http.RETRIED_STATUSES or not await backoff.pause(wait):
                        raise await self._status_error(reference, reply)
                except (aiohttp.ClientError, TimeoutError) as error:
                    raise _connection_error(reference, error) from error

    async def download(
        self, reference: Reference, path: str, read: _Reader[T], *, headers: Mapping[str, str]
    ) -> T:
        """What `read` makes of the answer. It is called anew if the body is cut off."""
        url, backoff = self.url(reference, path), None
        while True:
            async with self.request(reference, "GET", url, headers=headers) as reply:
                try:
                    return await read(reply)
                except http.DROPPED:
                    # Retries are timed from the first break, which may come late in a large layer.
                    backoff = backoff or http.Backoff(_RETRY_SECONDS)
                    if not await backoff.pause():
                        raise

    def _send(self, reference: Reference, method: str, url: URL, **options: Any) -> Any:
        tls = False if self.options.skip_tls_verify else self._tls_context(reference.host)
        return self._session.request(method, url, ssl=tls, proxy=http.proxy_for(url), **options)

    def _tls_context(self, host: str) -> ssl.SSLContext:
        if host not in self._tls:
            context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
            context.verify_flags |= ssl.VERIFY_X509_PARTIAL_CHAIN
            context.load_default_certs()
            folders = (Path(folder, host).expanduser() for folder in _CERTIFICATE_FOLDERS)
            found = [file for folder in folders for file in sorted(folder.glob("*.crt"))]
            for file in filter(None, (self.options.ca_file, *found)):
                try:
                    context.load_verify_locations(file)
                except OSError as error:
                    raise InputError(f"not PEM certificates: {error.strerror}", file=file) from None
            self._tls[host] = context
        return self._tls[host]

    async def _authorize(
        self, reference: Reference, refusal: aiohttp.ClientResponse, *, pushing: bool
    ) -> None:
        if reference.name not in self._logins:
            self._logins[reference.name] = await find_login(
                reference, self.options.pull_secrets, own_logins=self.options.own_logins
            )
        login = self._logins[reference.name]
        scheme, _, rest = refusal.headers.get("WWW-Authenticate", "").partition(" ")
        if scheme.lower() == "bearer":
            pairs = re.findall(r'(\w+)=(?:"([^"]*)"|([^,\s]*))', rest)
            challenge = {key.lower(): quoted or bare for key, quoted, bare in pairs}
            token = await self._token(reference, challenge, "pull,push" if pushing else "pull")
            self._authorizations[reference.name] = f"Bearer {token}"
        elif login:
            self._authorizations[reference.name] = login.basic

    async def _token(self, reference: Reference, challenge: dict[str, str], actions: str) -> str:
        login = self._logins[reference.name]
        realm = URL(challenge.get("realm", ""))
        if realm.scheme != "https" and not (self.options.use_http or self.options.skip_tls_verify):
            problem = "the registry's token service does not use HTTPS"
            remedy = "Pass --skip-tls-verify if you trust the network."
            raise access_error(reference, problem, remedy)
        asked = {
            "service": challenge.get("service", ""),
            "scope": f"repository:{reference.repository}:{actions}",
        }
        if login and login.is_refresh_token:
            asked |= {"grant_type": "refresh_token", "refresh_token": login.secret}
            form = asked | {"client_id": "olmkit"}
            request = self._send(reference, "POST", realm, data=form, allow_redirects=False)
        else:
            headers = {"Authorization": login.basic} if login else {}
            request = self._send(reference, "GET", realm.update_query(asked), headers=headers)
        async with request as reply:
            if reply.status >= 300:
                raise await self._status_error(reference, reply)
            answer = _json(await http.read_body(reply, limit=1 << 20, what="a token"))
        return str(dig(answer, "token") or dig(answer, "access_token", default=""))

    async def _status_error(
        self, reference: Reference, reply: aiohttp.ClientResponse
    ) -> RegistryError:
        text = await reply.content.read(1 << 16)
        detail = f"HTTP {reply.status} {_error_text(text) or reply.reason}"
        log_in = f"podman login {reference.host}  # or docker login, or set REGISTRY_AUTH_FILE"
        places = ", ".join(map(str, auth_files()))
        if not self.options.own_logins:
            log_in = f"Name a pull secret that has a login for {reference.host}."
            places = "the pull secrets"
        login = self._logins.get(reference.name)
        if reply.status in (401, 403) and login:
            problem = f"the registry refused the credentials from {login.origin} for this image"
            return access_error(reference, problem, log_in, detail)
        if reply.status in (401, 403):
            looked = f"no login for {reference.host} in {places}"
            problem = "the registry wants credentials, or has no such repository"
            return access_error(reference, problem, log_in, detail, looked)
        problem, remedy = "the registry refused the request", "See the registry's log."
        if reply.status == 404:
            problem = "the registry has no such image"
            remedy = "Check the name and the tag, and that the image was pushed."
        elif reply.status == 400 and b"HTTPS" in text:
            problem, remedy = "the registry uses TLS, not plain HTTP", "Leave out --use-http."
        elif reply.status in http.RETRIED_STATUSES:
            remedy = "Try again later."
        return access_error(reference, problem, remedy, detail)


def _connection_error(reference: Reference, error: BaseException) -> RegistryError:
    detail = http.describe(error)
    if isinstance(error, aiohttp.ClientConnectorCertificateError):
        problem = "the registry's TLS certificate is not trusted"
        remedy = "Name its authority's certificate with --ca-file, or pass --skip-tls-verify."
        return access_error(reference, problem, remedy, detail)
    if isinstance(error, aiohttp.ClientSSLError) and _NOT_TLS.search(detail):
        problem, remedy = "the registry speaks plain HTTP, not TLS", "Pass --use-http."
        return PlainHttpError.of(access_error(reference, problem, remedy, detail).findings[0])
    remedy = "Check the host name, the network and HTTPS_PROXY, or use --image-mirror."
    return access_error(reference, f"cannot reach the registry: {detail}", remedy)


def _is_transient(error: BaseException) -> bool:
    """Whether a connection broke. One that could never be made is not worth another try."""
    never_made = isinstance(error, aiohttp.ClientConnectorError | TimeoutError)
    return isinstance(error, http.DROPPED) and not never_made


def _json(body: bytes) -> Any:
    with suppress(msgspec.DecodeError):
        return msgspec.json.decode(body)


def _error_text(body: bytes) -> str:
    with suppress(KeyError, TypeError):
        return "; ".join(f"{it['code']}: {it['message']}" for it in _json(body)["errors"])[:300]
    return ""
