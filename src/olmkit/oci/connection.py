"""Requests on behalf of one registry: its scheme, TLS, proxies, redirects and retries."""

import asyncio
from collections.abc import AsyncGenerator, AsyncIterator, Callable, Mapping
from contextlib import ExitStack, aclosing, asynccontextmanager
from pathlib import Path

import aiohttp
from aiohttp.abc import AbstractStreamWriter
from yarl import URL

from olmkit import events, http
from olmkit.errors import InputError, OlmkitError
from olmkit.oci import config, failures
from olmkit.oci.options import RegistryOptions
from olmkit.oci.reference import DOCKER_HUB, Reference

RETRY_SECONDS = 5
"""How long server faults and broken connections are retried."""

_THROTTLED_PAUSES = (0.25, 0.5, 1, 2, 4, 8, 16)
_THROTTLED_SECONDS = 240  # containers/image waits at most four times a minute
_MAX_REDIRECTS = 10
_REDIRECTS = (301, 302, 303, 307, 308)
_NO_ANSWER = (aiohttp.ClientError, TimeoutError)
_STALLED_SECONDS = 90

Chunks = AsyncGenerator[bytes, None]


class Stream(aiohttp.Payload):
    """A body that is sent as it is read, and is read anew each time that its request is sent."""

    _autoclose = True

    def __init__(self, read: Callable[[], Chunks], size: int) -> None:
        super().__init__(read)
        self._read, self._size = read, size
        self.starts = 0
        self.failure: OlmkitError | None = None
        """Why it could not be read. aiohttp would report that as a broken connection."""

    async def write(self, writer: AbstractStreamWriter) -> None:
        self.starts += 1
        try:
            async with aclosing(self._read()) as chunks:
                async for chunk in chunks:
                    async with asyncio.timeout(_STALLED_SECONDS):
                        await writer.write(chunk)
        except OlmkitError as error:
            self.failure = error
            raise

    def decode(self, encoding: str = "utf-8", errors: str = "strict") -> str:
        raise TypeError("a stream has no text")


Body = bytes | Path | Stream


def same_origin(one: URL, other: URL) -> bool:
    """A default port is the same whether or not it is written."""
    return (one.scheme, one.host, one.port) == (other.scheme, other.host, other.port)


def location(reply: aiohttp.ClientResponse) -> URL:
    """Where an answer points to. The query may be signed, so it stays exactly as it came."""
    try:
        return reply.url.join(URL(reply.headers.get("Location", ""), encoded=True))
    except ValueError:
        raise aiohttp.InvalidURL("") from None


class Connection:
    def __init__(self, session: aiohttp.ClientSession, host: str, options: RegistryOptions) -> None:
        self._session, self._tls = session, config.tls_context(host, options)
        try:
            self.origin = URL(f"https://{'registry-1.docker.io' if host == DOCKER_HUB else host}")
        except ValueError as error:
            raise InputError(f"{host}: {error}") from None
        self._is_settled, self._settling = not options.is_insecure, asyncio.Lock()
        self._warnings: set[str] = set()

    async def url(self, path: str) -> URL:
        """The address of a path of the API. An insecure registry is first asked for its scheme."""
        async with self._settling:
            if not self._is_settled:
                await self._choose_scheme()
        return self.origin.with_path(f"/v2/{path}")

    async def _choose_scheme(self) -> None:
        """Plain HTTP is taken only if it answers where HTTPS has no registry."""
        secure = await self._ping(self.origin)
        if secure and secure.status != 404:
            self._is_settled = True
            return
        plain = await self._ping(URL(f"http://{self.origin.raw_authority}"))
        # A TLS port answers plain HTTP with 400.
        if plain and (plain.status in (200, 401) if secure else plain.status != 400):
            first = URL(f"http://{self.origin.raw_authority}")
            is_upgraded = (plain.url.scheme, plain.url.host) == ("https", first.host)
            self.origin = plain.url.origin() if is_upgraded else first
        self._is_settled = bool(secure) or (plain is not None and plain.status != 400)

    async def _ping(self, origin: URL) -> aiohttp.ClientResponse | None:
        backoff = http.Backoff(0.1)  # one dropped connection must not decide the scheme
        while True:
            try:
                async with await self._follow("GET", [origin.with_path("/v2/")], {}, None) as reply:
                    return reply
            except _NO_ANSWER as error:
                if not failures.is_transient(error) or not await backoff.pause():
                    return None

    @asynccontextmanager
    async def request(
        self,
        reference: Reference,
        method: str,
        url: URL,
        headers: Mapping[str, str],
        body: Body | None = None,
        *,
        redirects: bool = True,
    ) -> AsyncIterator[aiohttp.ClientResponse]:
        """The answer, of any status, once retries are over. Having none is a RegistryError."""
        pauses, patience, backoff = list(_THROTTLED_PAUSES), float(_THROTTLED_SECONDS), None
        while True:
            hops = [url]
            try:
                reply = await self._follow(method, hops, headers, body, redirects=redirects)
            except _NO_ANSWER as error:
                if isinstance(body, Stream) and body.failure:
                    raise body.failure from None
                # Retries are timed from the first failure, which may come late in a large upload.
                backoff = backoff or http.Backoff(RETRY_SECONDS)
                if failures.is_transient(error) and await backoff.pause():
                    continue
                raise failures.connection_error(reference, error, self._name(hops[-1])) from error
            async with reply:
                asked = http.seconds_until(reply.headers.get("Retry-After"))
                if reply.status == 429 or (asked and reply.status in http.RETRIED_STATUSES):
                    if pauses and (wait := max(pauses.pop(0), asked)) <= patience:
                        if wait > 1:
                            events.note(f"{reference.host} is busy; waiting {wait:.0f} seconds")
                        patience, backoff = patience - wait, None
                        await asyncio.sleep(wait)
                        continue
                elif reply.status in http.RETRIED_STATUSES:
                    backoff = backoff or http.Backoff(RETRY_SECONDS)
                    if await backoff.pause():
                        continue
                self._pass_on_warnings(reference, reply)
                try:
                    yield reply
                except _NO_ANSWER as error:
                    server = self._name(reply.url)
                    raise failures.connection_error(reference, error, server) from error
                return

    async def _follow(
        self,
        method: str,
        hops: list[URL],
        headers: Mapping[str, str],
        body: Body | None,
        *,
        redirects: bool = True,
    ) -> aiohttp.ClientResponse:
        """Send a request to `hops[0]`, and add to `hops` each address that it is redirected to.

        Each hop gets its own proxy, and credentials stay with the origin that they were meant for.
        """
        while True:
            url, sent = hops[-1], dict(headers)
            if not same_origin(url, hops[0]):
                sent.pop("Authorization", None)
            with ExitStack() as stack:
                reply = await self._session.request(
                    method,
                    url,
                    headers=sent,
                    data=stack.enter_context(body.open("rb")) if isinstance(body, Path) else body,
                    ssl=self._tls,
                    proxy=http.proxy_for(url),
                    allow_redirects=False,
                )
            is_redirect = reply.status in _REDIRECTS and "Location" in reply.headers
            if not redirects or not is_redirect or len(hops) > _MAX_REDIRECTS:
                return reply
            reply.release()
            hops.append(location(reply))
            if reply.status == 303 and method != "HEAD":
                method, body = "GET", None

    def _name(self, url: URL) -> str:
        return "the registry" if same_origin(url, self.origin) else failures.other_server(url)

    def _pass_on_warnings(self, reference: Reference, reply: aiohttp.ClientResponse) -> None:
        for header in set(reply.headers.getall("Warning", ())) - self._warnings:
            self._warnings.add(header)
            if header.startswith('299 - "'):
                events.note(f"{reference.host} warns: {header[7:-1]}")
