"""Requests to an API server. All retries happen here."""

import re
from collections.abc import AsyncIterator, Mapping
from contextlib import asynccontextmanager, suppress
from dataclasses import dataclass
from typing import Any

import aiohttp
import msgspec
from yarl import URL

from olmkit import http
from olmkit.errors import InputError
from olmkit.kube import errors
from olmkit.kube.config import Config
from olmkit.kube.credentials import Credentials, Identity
from olmkit.objects import Object, dig

JSON = "application/json"
APPLY = "application/apply-patch+yaml"
Query = Mapping[str, str | int | list[str] | None]

_FIRST_CONTACT_RETRY_SECONDS = 1.0
_NO_CONNECTION = (aiohttp.ClientConnectorError, aiohttp.ConnectionTimeoutError)
# Server-side apply reports an object that does not fit its schema as a 500, and an admission
# webhook may give its denial that status too, as kopf's do. So does the storage, for a new
# object that has a resourceVersion.
_PERMANENT_FAULTS = (
    "failed to create typed",
    "failed to create manager",
    "request is too large",
    "denied the request",
    "resourceVersion should not be set",
)
# JSON may hold these characters as they are. YAML refuses them, or takes them for line breaks.
_NOT_YAML = re.compile("[\x7f-\x9f\u2028\u2029\ufffe\uffff]")


@dataclass(frozen=True, slots=True)
class Request:
    method: str
    path: str
    """It must be escaped already."""
    query: Query | None = None
    body: Any = None
    content_type: str = JSON
    accept: str = JSON

    def encoded_body(self) -> bytes | None:
        data = None if self.body is None else msgspec.json.encode(self.body)
        if data and self.content_type == APPLY:
            return _NOT_YAML.sub(lambda match: f"\\u{ord(match[0]):04x}", data.decode()).encode()
        return data


class Transport:
    def __init__(self, config: Config) -> None:
        self.config = config
        self.last_error: errors.ClusterError | None = None
        """The latest failure that led to a retry, for a wait to show if it runs out of time."""
        self._server = _server_url(config)
        self.address = str(self._server)
        """The server's URL, fit to be shown."""
        self._proxy = http.proxy_for(self._server, config.cluster.get("proxy-url"))
        self._credentials = Credentials(config)
        self._session = http.session(trust_env=False)  # trusting it would send ~/.netrc
        self._reached = False

    async def close(self) -> None:
        await self._session.close()

    async def send(self, request: Request, retry_timeout: float) -> bytes:
        """The body of a successful answer. Transient faults are retried until `retry_timeout`."""
        # If the answer to this is lost, a second try could make a second object.
        repeatable = request.method != "POST" or not dig(request.body, "metadata", "generateName")
        backoff = http.Backoff(retry_timeout)
        first_contact = http.Backoff(min(retry_timeout, _FIRST_CONTACT_RETRY_SECONDS))
        while True:
            try:
                async with self.open(request) as reply:
                    return await reply.read()
            except (errors.UnreachableError, errors.ApiError) as error:
                is_throttled = isinstance(error, errors.ApiError) and error.status == 429
                if not is_transient(error) or not (repeatable or is_throttled):
                    raise
                self.last_error = error
                # A server that has never answered more often has a wrong address than a restart.
                absent = not self._reached and isinstance(error.__cause__, _NO_CONNECTION)
                if not await (first_contact if absent else backoff).pause(retry_after(error)):
                    raise

    @asynccontextmanager
    async def open(self, request: Request) -> AsyncIterator[aiohttp.ClientResponse]:
        """One try, yielding a successful answer whose body is still to be read."""
        data = request.encoded_body()
        headers = {"Accept": request.accept, "Content-Type": request.content_type}
        try:
            for renewed in (False, True):
                identity = await self._credentials.current()
                options = self._options(request, identity, headers)
                async with self._session.request(
                    request.method, data=data, allow_redirects=False, **options
                ) as reply:
                    self._reached = True
                    if reply.status < 300:
                        yield reply
                        return
                    if reply.status != 401 or not self._credentials.discard(identity) or renewed:
                        raise self._api_error(reply, await reply.read())
        except (aiohttp.ClientError, TimeoutError) as error:
            raise self._unreachable(error) from error

    async def websocket(self, request: Request, protocol: str) -> aiohttp.ClientWebSocketResponse:
        options = self._options(request, await self._credentials.current(), {})
        try:
            return await self._session.ws_connect(protocols=[protocol], max_msg_size=0, **options)
        except (aiohttp.ClientError, TimeoutError) as error:
            raise self._unreachable(error) from error

    def _options(self, request: Request, identity: Identity, headers: Object) -> Object:
        query = {key: value for key, value in (request.query or {}).items() if value is not None}
        is_local = http.is_loopback(self._server) and not self._proxy
        private = self._server.scheme == "https" or is_local
        options = {
            "url": URL(self.address.rstrip("/") + request.path, encoded=True).with_query(query),
            "headers": [*headers.items(), *(identity.headers if private else ())],
            "ssl": identity.tls,
            "proxy": self._proxy,
        }
        if name := self.config.cluster.get("tls-server-name"):
            options["server_hostname"] = name
        return options

    def _unreachable(self, error: BaseException) -> errors.UnreachableError:
        route = f" through the proxy {self._proxy.with_user(None)}" if self._proxy else ""
        return errors.UnreachableError(
            f"cannot reach the cluster at {self.address}{route}: {http.describe(error)}"
        )

    def _api_error(self, reply: aiohttp.ClientResponse, content: bytes) -> errors.ApiError:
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
            case 404:
                if dig(body, "details", "name") and "could not find the requested" not in message:
                    return errors.NotFoundError(404, message, body)
                message = f"the cluster does not serve {reply.url.path}"
                return errors.NotServedError(404, message, body)
            case 409:
                return errors.ConflictError(409, message, body)
        return errors.ApiError(reply.status, message, body)


def _server_url(config: Config) -> URL:
    with suppress(ValueError):
        url = URL(config.server)
        if url.host and url.port and url.scheme in ("http", "https"):
            return url.with_user(None).with_query(None).with_fragment(None)
    raise InputError(f"the server of context {config.context!r} is not an HTTP or HTTPS URL")


def is_transient(error: errors.ClusterError) -> bool:
    """Whether the same request may well succeed later."""
    if not isinstance(error, errors.ApiError):
        if isinstance(cause := error.__cause__, aiohttp.ClientResponseError):
            return cause.status in http.RETRIED_STATUSES  # a proxy's answer, or not HTTP at all
        return not isinstance(cause, aiohttp.ClientSSLError)
    permanent = any(fault in str(error) for fault in _PERMANENT_FAULTS)
    return error.status in http.RETRIED_STATUSES and not permanent


def retry_after(error: errors.ClusterError) -> str:
    """The pause that the server asks for, unless it only needs a moment to start a new kind."""
    if not isinstance(error, errors.ApiError) or "storage is (re)initializing" in str(error):
        return ""
    return str(dig(error.body, "details", "retryAfterSeconds", default=""))
