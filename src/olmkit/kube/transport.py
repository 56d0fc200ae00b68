"""Requests to an API server. Every retry is settled here."""

import re
import urllib.request
from collections.abc import AsyncIterator, Mapping
from contextlib import asynccontextmanager
from typing import Any

import aiohttp
import msgspec
from yarl import URL

from olmkit import http
from olmkit.errors import InputError
from olmkit.kube import errors
from olmkit.kube.config import Config
from olmkit.kube.credentials import Credentials, Identity
from olmkit.objects import dig

JSON = "application/json"
APPLY = "application/apply-patch+yaml"
Query = Mapping[str, str | int | None]

_FIRST_CONTACT_PATIENCE = 1.0
# Server-side apply reports an object that does not fit its schema as a 500.
_LASTING_FAULTS = ("failed to create typed", "failed to create manager", "request is too large")
# JSON may hold these characters as they are. YAML refuses them, or takes them for line breaks.
_NOT_YAML = re.compile("[\x7f-\x9f\u2028\u2029\ufffe\uffff]")


class Transport:
    def __init__(self, config: Config) -> None:
        self.config = config
        self.last_error: errors.ClusterError | None = None
        """The latest failure that led to a retry, for a wait to show if it runs out of time."""
        try:
            self._server = URL(config.server)
        except ValueError:
            raise InputError(f"the server of context {config.context!r} is not a URL") from None
        self._proxy = _proxy_for(config, self._server)
        self._credentials = Credentials(config)
        self._session = http.session(trust_env=False)  # trusting it would send ~/.netrc
        self._reached = False

    @property
    def address(self) -> str:
        """The server's URL, fit to be shown."""
        return str(self._server.with_user(None))

    async def close(self) -> None:
        await self._session.close()

    async def send(
        self,
        method: str,
        path: str,
        *,
        patience: float,
        query: Query | None = None,
        body: Any = None,
        content_type: str = JSON,
        accept: str = JSON,
    ) -> bytes:
        """The body of a successful answer. Passing faults are retried for `patience` seconds."""
        data = None if body is None else _encode(body, content_type)
        # If the answer to this is lost, a second try could make a second object.
        repeatable = method != "POST" or not dig(body, "metadata", "generateName")
        backoff = http.Backoff(patience)
        first_contact = http.Backoff(_FIRST_CONTACT_PATIENCE)
        while True:
            try:
                headers = {"Accept": accept, "Content-Type": content_type}
                async with self.open(
                    method, path, query=query, data=data, headers=headers
                ) as reply:
                    return await reply.read()
            except errors.UnreachableError as error:
                # A server that was never there is a wrong address more often than a restart.
                absent = not self._reached and isinstance(
                    error.__cause__, aiohttp.ClientConnectorError
                )
                lasting = isinstance(error.__cause__, aiohttp.ClientSSLError)
                self.last_error = error
                if (
                    lasting
                    or not repeatable
                    or not await (first_contact if absent else backoff).pause()
                ):
                    raise
            except errors.ApiError as error:
                if not is_passing(error) or not (repeatable or error.status == 429):
                    raise
                self.last_error = error
                if not await backoff.pause(retry_after(error)):
                    raise

    @asynccontextmanager
    async def open(
        self,
        method: str,
        path: str,
        *,
        query: Query | None = None,
        data: bytes | None = None,
        headers: Mapping[str, str],
    ) -> AsyncIterator[aiohttp.ClientResponse]:
        """One try, yielding a successful answer whose body is still to be read."""
        url = self.url(path, query)
        try:
            for renewed in (False, True):
                identity = await self._credentials.current()
                options = self._options(identity, headers)
                async with self._session.request(
                    method, url, data=data, allow_redirects=False, **options
                ) as reply:
                    self._reached = True
                    if reply.status < 300:
                        yield reply
                        return
                    if reply.status != 401 or not self._credentials.discard(identity) or renewed:
                        raise self._refusal(reply, await reply.read())
        except (aiohttp.ClientError, *http.DROPPED) as error:
            raise self._unreachable(error) from error

    async def websocket(
        self, path: str, *, query: Query, protocol: str
    ) -> aiohttp.ClientWebSocketResponse:
        options = self._options(await self._credentials.current(), {})
        try:
            socket: aiohttp.ClientWebSocketResponse = await self._session.ws_connect(
                self.url(path, query), protocols=[protocol], max_msg_size=0, **options
            )
        except (aiohttp.ClientError, *http.DROPPED) as error:
            raise self._unreachable(error) from error
        return socket

    def url(self, path: str, query: Query | None) -> URL:
        """`path` must be escaped already."""
        given = {key: value for key, value in (query or {}).items() if value is not None}
        return URL(str(self._server).rstrip("/") + path, encoded=True).with_query(given)

    def _options(self, identity: Identity, headers: Mapping[str, str]) -> dict[str, Any]:
        options = {
            "headers": [*headers.items(), *identity.headers],
            "ssl": identity.tls,
            "proxy": self._proxy,
        }
        if name := self.config.cluster.get("tls-server-name"):
            options["server_hostname"] = name
        return options

    def _unreachable(self, error: BaseException) -> errors.UnreachableError:
        return errors.UnreachableError(
            f"cannot reach the cluster at {self.address}: {http.describe(error)}"
        )

    def _refusal(self, reply: aiohttp.ClientResponse, content: bytes) -> errors.ApiError:
        try:
            body = msgspec.json.decode(content, type=dict[str, Any])
        except msgspec.DecodeError:
            body = {}
        text = content[:300].decode(errors="replace").strip()
        message = str(body.get("message") or f"HTTP {reply.status}: {text or reply.reason}")
        if wait := reply.headers.get("Retry-After"):
            body["details"] = dig(body, "details", default={}) | {"retryAfterSeconds": wait}
        match reply.status:
            case 401:
                message = (
                    f"the cluster at {self.address} refused the credentials of context "
                    f"{self.config.context!r}; they may have expired, so log in again"
                )
            case 403:
                return errors.ForbiddenError(403, message, body)
            case 404 if (
                dig(body, "details", "name") and "could not find the requested" not in message
            ):
                return errors.NotFoundError(404, message, body)
            case 404:
                return errors.NotServedError(
                    404, f"the cluster does not serve {reply.url.path}", body
                )
            case 409:
                return errors.ConflictError(409, message, body)
        return errors.ApiError(reply.status, message, body)


def _encode(body: Any, content_type: str) -> bytes:
    data = msgspec.json.encode(body)
    if content_type == APPLY:
        return _NOT_YAML.sub(lambda match: f"\\u{ord(match[0]):04x}", data.decode()).encode()
    return data


def is_passing(error: errors.ApiError) -> bool:
    """Whether the same request may well succeed later."""
    lasting = any(fault in str(error) for fault in _LASTING_FAULTS)
    return error.status in http.RETRIED_STATUSES and not lasting


def retry_after(error: errors.ApiError) -> str:
    """The pause that the server asks for, unless it only needs a moment to start a new kind."""
    if "storage is (re)initializing" in str(error):
        return ""
    return str(dig(error.body, "details", "retryAfterSeconds", default=""))


def _proxy_for(config: Config, server: URL) -> str | None:
    """The cluster's `proxy-url`, else the environment's. Like Go, it never proxies loopback."""
    proxy: str | None = config.cluster.get("proxy-url")
    host = server.host or ""
    local = host in ("localhost", "::1") or host.startswith("127.")
    if not proxy and not local and not urllib.request.proxy_bypass(host):
        proxy = urllib.request.getproxies().get(server.scheme)
    if proxy and proxy.startswith("socks"):
        raise InputError("SOCKS proxies are not supported; use an HTTP proxy or `kubectl proxy`")
    return f"http://{proxy}" if proxy and "://" not in proxy else proxy or None
