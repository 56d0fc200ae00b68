"""The HTTP transport that clusters, registries and downloads share."""

import asyncio
import os
import random
from contextlib import suppress
from datetime import UTC, datetime
from email.utils import parsedate_to_datetime
from ipaddress import ip_address, ip_network
from time import monotonic

import aiohttp
from yarl import URL

from olmkit.errors import InputError, OlmkitError

RETRIED_STATUSES = frozenset({429, 500, 502, 503, 504})
DROPPED = (aiohttp.ClientConnectionError, aiohttp.ClientPayloadError, TimeoutError)
"""A connection that failed or broke off. It includes TLS errors, which no retry will cure."""


def session(*, trust_env: bool = True) -> aiohttp.ClientSession:
    """A session that times out when a server is silent, however long a transfer takes.

    With `trust_env` it uses the environment's proxy and the logins in `~/.netrc`. Without, it
    sends no such login, and the caller passes each request's proxy.
    """
    return aiohttp.ClientSession(
        connector=aiohttp.TCPConnector(limit=0),  # a watch holds its connection for good
        timeout=aiohttp.ClientTimeout(total=None, sock_connect=10, sock_read=90),
        headers={"User-Agent": "olmkit"},
        cookie_jar=aiohttp.DummyCookieJar(),
        trust_env=trust_env,
        middlewares=[_use_proxy] if trust_env else [],
    )


async def _use_proxy(
    request: aiohttp.ClientRequest, send: aiohttp.ClientHandlerType
) -> aiohttp.ClientResponse:
    """Replace aiohttp's choice of a proxy with ours, also after each redirect."""
    proxy = proxy_for(request.url)
    request.update_proxy(proxy, request.proxy_auth if proxy else None, None)
    return await send(request)


def proxy_for(url: URL, configured: str | None = None) -> URL | None:
    """The `configured` proxy, or else the environment's by Go's rules, as kubectl has them."""
    if not configured and not is_loopback(url):
        exemptions = _setting("no_proxy").lower().split(",")
        if not any(_exempts(entry.strip(), url) for entry in exemptions):
            configured = _setting(f"{url.scheme}_proxy")
    if not configured:
        return None
    try:
        proxy = URL(configured if "://" in configured else f"http://{configured}")
    except ValueError:
        raise InputError(f"the address of the proxy for {url.host} is not a URL") from None
    if proxy.scheme not in ("http", "https"):
        raise InputError(f"{proxy.scheme} proxies are not supported; use an HTTP proxy")
    return proxy


def is_loopback(url: URL) -> bool:
    try:
        return url.host == "localhost" or ip_address(url.host or "").is_loopback
    except ValueError:
        return False


def _setting(name: str) -> str:
    return os.environ.get(name.upper()) or os.environ.get(name, "")


def _exempts(entry: str, url: URL) -> bool:
    """NO_PROXY lists networks, and domains with or without a port. `.a.b` leaves out `a.b`."""
    if entry == "*" or _within(entry, url):
        return True
    domain = entry.removesuffix(f":{url.port}").removeprefix("*").strip("[]")
    host = url.host or ""
    return bool(domain) and (host == domain or host.endswith("." + domain.removeprefix(".")))


def _within(network: str, url: URL) -> bool:
    try:
        return ip_address(url.host or "") in ip_network(network, strict=False)
    except ValueError:
        return False


def seconds_until(retry_after: str | None) -> float:
    """The wait that a Retry-After header asks for, as seconds or as a date. Zero if it has none."""
    if retry_after and retry_after.isdecimal():
        return float(retry_after)
    with suppress(ValueError, OverflowError):
        date = parsedate_to_datetime(retry_after or "")
        return max((date.replace(tzinfo=date.tzinfo or UTC) - datetime.now(UTC)).total_seconds(), 0)
    return 0


class Backoff:
    """Growing, jittered pauses between tries, for at most `retry_timeout` seconds in all."""

    def __init__(self, retry_timeout: float, *, longest: float = 2.0) -> None:
        self._deadline = monotonic() + retry_timeout
        self._longest = longest
        self._delay = 0.02

    async def pause(self, retry_after: str | None = None) -> bool:
        """Wait until the next try is due. False, at once, if it would come too late."""
        delay = max(self._delay * random.uniform(0.75, 1.25), seconds_until(retry_after))
        if monotonic() + delay > self._deadline:
            return False
        self._delay = min(self._delay * 2, self._longest)
        await asyncio.sleep(delay)
        return True


def describe(error: BaseException) -> str:
    """Why a connection failed, without the URL, which may hold credentials."""
    if isinstance(error, aiohttp.ClientConnectorCertificateError):
        problem = error.certificate_error
        return f"its certificate is not trusted: {getattr(problem, 'verify_message', problem)}"
    if isinstance(error, aiohttp.ClientConnectorError):
        if isinstance(error.os_error, ConnectionRefusedError):
            return "connection refused"
        return error.os_error.strerror or str(error.os_error) or "connection failed"
    if isinstance(error, aiohttp.ClientResponseError):
        return f"HTTP {error.status} {error.message}"
    if isinstance(error, TimeoutError):
        return "no answer in time"
    if isinstance(error, aiohttp.ClientPayloadError):
        return "the answer was cut off"
    if isinstance(error, aiohttp.InvalidURL | aiohttp.NonHttpUrlClientError):
        return "the address is not a valid URL"
    return str(error) or "the connection was dropped"


async def read_body(response: aiohttp.ClientResponse, *, limit: int, what: str) -> bytes:
    body = bytearray()
    async for chunk in response.content.iter_any():
        body += chunk
        if len(body) > limit:
            raise OlmkitError(f"{what} is larger than the limit of {limit >> 20} MiB")
    return bytes(body)
