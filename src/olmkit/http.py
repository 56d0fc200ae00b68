"""The HTTP transport that clusters, registries and downloads share."""

import asyncio
import random
import urllib.request
from time import monotonic

import aiohttp
from yarl import URL

from olmkit.errors import OlmkitError

RETRIED_STATUSES = frozenset({429, 500, 502, 503, 504})
DROPPED = (aiohttp.ClientConnectionError, aiohttp.ClientPayloadError, TimeoutError)
"""A connection that failed or broke off. It includes TLS errors, which no retry will cure."""


def session(*, trust_env: bool = True) -> aiohttp.ClientSession:
    """A session that gives up on silence, never on a long transfer."""
    return aiohttp.ClientSession(
        connector=aiohttp.TCPConnector(limit=0),  # a watch holds its connection for good
        timeout=aiohttp.ClientTimeout(total=None, sock_connect=10, sock_read=90),
        headers={"User-Agent": "olmkit"},
        cookie_jar=aiohttp.DummyCookieJar(),
        trust_env=trust_env,
    )


def proxy_for(url: URL) -> str | None:
    """The proxy that the environment names. As in Go, loopback is never proxied."""
    host = url.host or ""
    if host in ("localhost", "::1") or host.startswith("127.") or urllib.request.proxy_bypass(host):
        return None
    proxy = urllib.request.getproxies().get(url.scheme)
    return f"http://{proxy}" if proxy and "://" not in proxy else proxy


class Backoff:
    """Growing, jittered pauses between tries, for at most `retry_timeout` seconds in all."""

    def __init__(self, retry_timeout: float, *, longest: float = 2.0) -> None:
        self._deadline = monotonic() + retry_timeout
        self._longest = longest
        self._delay = 0.02

    async def pause(self, retry_after: str | None = None) -> bool:
        """Wait until the next try is due. False, at once, if it would come too late."""
        delay = self._delay * random.uniform(0.75, 1.25)
        if retry_after and retry_after.isdecimal():
            delay = max(delay, float(retry_after))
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
    if isinstance(error, aiohttp.InvalidURL):
        return "the address is not a valid URL"
    return str(error) or "the connection was dropped"


async def read_body(response: aiohttp.ClientResponse, *, limit: int, what: str) -> bytes:
    body = bytearray()
    async for chunk in response.content.iter_any():
        body += chunk
        if len(body) > limit:
            raise OlmkitError(f"{what} is larger than the limit of {limit >> 20} MiB")
    return bytes(body)
