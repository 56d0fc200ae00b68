"""Authenticated requests to registries, with the passwords and tokens of the distribution API."""

import asyncio
import re
from collections.abc import AsyncIterator, Awaitable, Callable, Iterable, Mapping
from contextlib import asynccontextmanager
from dataclasses import dataclass, field
from functools import cached_property
from math import inf
from time import monotonic
from typing import Self, TypeVar
from urllib.parse import urlencode

import aiohttp
import msgspec
from yarl import URL

from olmkit import http
from olmkit.oci import failures
from olmkit.oci.config import RegistriesConf
from olmkit.oci.connection import RETRY_SECONDS, Body, Connection, same_origin
from olmkit.oci.failures import RegistryError, access_error
from olmkit.oci.logins import Lookup, auth_files, find_login
from olmkit.oci.options import RegistryOptions
from olmkit.oci.reference import Reference

T = TypeVar("T")

_MIN_TOKEN_SECONDS = 60
_CHALLENGE_PART = re.compile(r'([\w.-]+)(?:\s*=\s*(?:"((?:[^"\\]|\\.)*)"|([^,\s]*)))?')


class _Token(msgspec.Struct):
    token: str | None = None
    access_token: str | None = None
    expires_in: float | None = None


@dataclass(slots=True)
class _Access:
    """The right to pull from one repository, or to push to it. Concurrent requests share it."""

    scopes: list[str]
    challenges: dict[str, dict[str, str]] = field(default_factory=dict)
    lookup: Lookup | None = None
    authorization: str = field(default="", repr=False)
    expires: float = inf
    lock: asyncio.Lock = field(default_factory=asyncio.Lock)


def parse_challenges(headers: Iterable[str]) -> dict[str, dict[str, str]]:
    """The parameters of each scheme in WWW-Authenticate headers, with names in lower case."""
    challenges: dict[str, dict[str, str]] = {}
    parameters: dict[str, str] = {}
    for part in _CHALLENGE_PART.finditer(",".join(headers)):
        name, quoted, bare = part[1].lower(), part[2], part[3]
        if quoted is None and bare is None:
            parameters = {}
            challenges.setdefault(name, parameters)
        else:
            parameters[name] = bare or re.sub(r"\\(.)", r"\1", quoted or "")
    return challenges


class Transport:
    def __init__(self, options: RegistryOptions | None = None) -> None:
        self.options = options or RegistryOptions()
        self._session = http.session(trust_env=False)  # trusting it would send ~/.netrc
        self._connections: dict[str, Connection] = {}
        self._accesses: dict[tuple[str, ...], _Access] = {}

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *exception: object) -> None:
        await self._session.close()

    @cached_property
    def _conf(self) -> RegistriesConf:
        return RegistriesConf.load()

    @asynccontextmanager
    async def request(
        self,
        reference: Reference,
        method: str,
        target: str | URL,
        *,
        headers: Mapping[str, str] | None = None,
        body: Body | None = None,
        pulling: bool = False,
        also_from: Reference | None = None,
    ) -> AsyncIterator[aiohttp.ClientResponse]:
        """A successful answer, or the 404 to a HEAD. `target` is a path below the repository's.

        Credentials go only to the registry's own origin and to its token service. A HEAD counts as
        part of a push: a repository that does not exist yet may refuse a token for pulling alone.
        With `pulling` it does not, and its 404 is an error. `also_from` is a second repository that
        the request reads. That takes a token of its own, whose refusal affects no other request.
        """
        connection, pushing = self._connection(reference), method != "GET" and not pulling
        if isinstance(target, str):
            target = await connection.url(f"{reference.repository}/{target}")
        scopes = [f"repository:{reference.repository}:{'pull,push' if pushing else 'pull'}"]
        scopes += [f"repository:{also_from.repository}:pull"] if also_from else []
        access = self._accesses.setdefault((reference.host, *scopes), _Access(scopes))
        challenged = False
        while True:
            sent = dict(headers or {})
            if same_origin(target, connection.origin):
                async with access.lock:
                    if monotonic() >= access.expires:
                        await self._authorize(reference, access)
                if access.authorization:
                    sent["Authorization"] = access.authorization
            async with connection.request(reference, method, target, sent, body) as reply:
                if reply.status < 300 or (pushing and method == "HEAD" and reply.status == 404):
                    yield reply
                    return
                if not same_origin(reply.url, connection.origin):
                    raise await _error_elsewhere(reference, reply)
                if reply.status == 401:
                    async with access.lock:
                        is_wider = _note_challenge(access, reply)
                        if is_wider or sent.get("Authorization", "") == access.authorization:
                            access.expires = -inf  # unless another request has just renewed it
                    if is_wider or not challenged:
                        challenged = True
                        continue
                raise await self._error(reference, access, reply, pushing=pushing)

    async def download(
        self,
        reference: Reference,
        path: str,
        read: Callable[[aiohttp.ClientResponse], Awaitable[T]],
        *,
        headers: Mapping[str, str],
    ) -> T:
        """What `read` makes of the answer. It is called again if the body is cut off."""
        backoff = None
        while True:
            async with self.request(reference, "GET", path, headers=headers) as reply:
                try:
                    return await read(reply)
                except http.DROPPED:
                    backoff = backoff or http.Backoff(RETRY_SECONDS)
                    if not await backoff.pause():
                        raise

    async def origin(self, reference: Reference) -> URL:
        """The scheme, host and port at which the image's registry answers."""
        return (await self._connection(reference).url("")).origin()

    def _connection(self, reference: Reference) -> Connection:
        if file := self._conf.blocked_by(reference):
            remedy = "Use another registry, or ask whoever keeps that file to allow this one."
            raise access_error(reference, f"the registry is blocked in {file}", remedy)
        if (host := reference.host) not in self._connections:
            self._connections[host] = Connection(self._session, host, self.options)
        return self._connections[host]

    async def _authorize(self, reference: Reference, access: _Access) -> None:
        if not access.lookup:
            access.lookup = await find_login(reference, self.options, self._conf.credential_helpers)
        if "bearer" in access.challenges:
            token = await self._token(reference, access)
            access.authorization = f"Bearer {token.token or token.access_token}"
            # It is renewed early, so that it does not expire on its way.
            access.expires = monotonic() + 0.9 * max(token.expires_in or 0, _MIN_TOKEN_SECONDS)
        else:
            login = access.lookup.login
            access.authorization, access.expires = login.basic if login else "", inf

    async def _token(self, reference: Reference, access: _Access) -> _Token:
        challenge, login = access.challenges["bearer"], access.lookup and access.lookup.login
        try:
            realm = URL(challenge.get("realm", "")).with_user(None)
        except ValueError:
            problem = "the registry asks for a token, and names no token service"
            raise access_error(reference, problem, "Check that the host is a registry.") from None
        if login and realm.scheme != "https" and not self.options.is_insecure:
            problem = "the registry's token service does not use HTTPS"
            remedy = "Pass --skip-tls-verify if you trust the network."
            raise access_error(reference, problem, remedy)
        asked = [("scope", scope) for scope in access.scopes]
        if service := challenge.get("service"):
            asked.append(("service", service))
        connection, headers = self._connection(reference), {}
        if login and login.is_refresh_token:
            asked += [("grant_type", "refresh_token"), ("refresh_token", login.secret)]
            form = urlencode([*asked, ("client_id", "olmkit")]).encode()
            headers["Content-Type"] = "application/x-www-form-urlencoded"
            request = connection.request(reference, "POST", realm, headers, form, redirects=False)
        else:
            if login:
                asked.append(("account", login.username))
                headers["Authorization"] = login.basic
            request = connection.request(reference, "GET", realm.extend_query(asked), headers)
        async with request as reply:
            if reply.status >= 300:
                raise await self._error(reference, access, reply, pushing=False)
            content = await http.read_body(reply, limit=1 << 20, what="a token")
        try:
            token = msgspec.json.decode(content, type=_Token, strict=False)
        except (ValueError, RecursionError):
            token = _Token()
        if not (text := token.token or token.access_token) or not text.isprintable():
            problem = f"the token service at {realm.host} did not answer with a token"
            raise access_error(reference, problem, "Check any proxy on the way.")
        return token

    async def _error(
        self, reference: Reference, access: _Access, reply: aiohttp.ClientResponse, *, pushing: bool
    ) -> RegistryError:
        lookup = access.lookup or Lookup()
        secrets = [lookup.login.secret, lookup.login.basic.split()[1]] if lookup.login else []
        answer = await failures.describe_answer(
            reply, [*secrets, *access.authorization.split()[1:]]
        )
        if reply.status not in (401, 403):
            return failures.refusal_error(reference, reply, answer, pushing=pushing)
        remedy = f"podman login {reference.host}  # or docker login, or set REGISTRY_AUTH_FILE"
        places = ", ".join(map(str, auth_files()))
        if not self.options.own_logins:
            remedy = f"Name a pull secret that has a login for {reference.host}."
            places = "the pull secrets"
        if lookup.login:
            problem = f"the registry refused the credentials from {lookup.login.origin}"
            return access_error(reference, f"{problem} for this image", remedy, answer)
        problem = "the registry wants credentials, or has no such repository"
        if lookup.failures:
            problem = f"the registry wants credentials, and {lookup.failures[0]}"
            remedy = "Repair the credential helper, or remove it from the auth file and log in."
        looked = f"no login for {reference.host} in {places}"
        return access_error(reference, problem, remedy, answer, looked, *lookup.failures[1:])


def _note_challenge(access: _Access, refusal: aiohttp.ClientResponse) -> bool:
    """Keep what the registry asks for. True if that is a scope which the token did not have."""
    challenges = parse_challenges(refusal.headers.getall("WWW-Authenticate", ()))
    access.challenges = challenges or access.challenges
    bearer = challenges.get("bearer", {})
    wanted = bearer.get("scope", "").split() if bearer.get("error") == "insufficient_scope" else []
    # A registry that names a new scope each time must not keep the request going forever.
    added = [it for it in wanted if it not in access.scopes] if len(access.scopes) < 8 else []
    access.scopes += added
    return bool(added)


async def _error_elsewhere(reference: Reference, reply: aiohttp.ClientResponse) -> RegistryError:
    """A refusal by the registry's storage, or by a proxy before it, says nothing about logins."""
    problem = f"the request was refused by {failures.other_server(reply.url)}"
    remedy = f"Check that the firewall, HTTPS_PROXY and NO_PROXY let you reach {reply.url.host}."
    return access_error(reference, problem, remedy, f"HTTP {reply.status} {reply.reason}")
