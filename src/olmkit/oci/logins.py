"""Registry credentials, from the files and helpers that podman and Docker use."""

import asyncio
import base64
import os
import sys
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path

import msgspec

from olmkit import yamlio
from olmkit.errors import InputError
from olmkit.objects import Object, dig
from olmkit.oci.config import AUTH_FILES, user_folder
from olmkit.oci.options import RegistryOptions
from olmkit.oci.reference import DOCKER_HUB, Reference

_HUB_LOGIN = "https://index.docker.io/v1/"
# `docker login` keeps the tokens of its browser session under these keys. They are no logins.
_HUB_SESSION = (f"{_HUB_LOGIN}access-token", f"{_HUB_LOGIN}refresh-token")
_LEGACY_FILE = ".dockercfg"
_HELPER_SECONDS = 60


@dataclass(frozen=True, slots=True)
class Login:
    origin: str
    """Where it was found, for messages."""
    username: str = field(repr=False)
    secret: str = field(repr=False)

    @property
    def is_refresh_token(self) -> bool:
        return self.username == "<token>"

    @property
    def basic(self) -> str:
        return "Basic " + base64.b64encode(f"{self.username}:{self.secret}".encode()).decode()


@dataclass(slots=True)
class Lookup:
    login: Login | None = None
    failures: list[str] = field(default_factory=list)
    """The credential helpers that failed. They matter only if the registry insists on a login."""


def auth_files() -> list[Path]:
    """In podman's order. REGISTRY_AUTH_FILE stands in for all the others."""
    if named := os.environ.get("REGISTRY_AUTH_FILE"):
        return [Path(named)]
    home, paths = Path.home(), []
    if runtime := os.environ.get("XDG_RUNTIME_DIR"):
        paths.append(Path(runtime, "containers/auth.json"))
    elif sys.platform == "linux":
        paths.append(Path(f"/run/containers/{os.getuid()}/auth.json"))
    docker = Path(os.environ.get("DOCKER_CONFIG") or home / ".docker", "config.json")
    return [*paths, user_folder() / "auth.json", docker, home / _LEGACY_FILE]


async def find_login(
    reference: Reference, options: RegistryOptions, helpers: Sequence[str] = (AUTH_FILES,)
) -> Lookup:
    """Look in the pull secrets, and then ask the `credential-helpers` of registries.conf."""
    for secret in options.pull_secrets:  # a cluster's Secret never gets to name a program to run
        if login := _stored(reference, secret, "a pull secret"):
            return Lookup(login)
    lookup = Lookup()
    for found in _candidates(reference, helpers) if options.own_logins else ():
        lookup.login = found if isinstance(found, Login) else await _ask(*found, lookup.failures)
        if lookup.login:
            break
    return lookup


def _candidates(reference: Reference, helpers: Sequence[str]) -> Iterator[Login | tuple[str, str]]:
    """Stored logins, and helpers with the server to ask them for, in the order of precedence."""
    server = _HUB_LOGIN if reference.host == DOCKER_HUB else reference.host
    for helper in helpers:
        if helper != AUTH_FILES:
            yield helper, reference.host
            continue
        for origin, config in _configs():
            named = {key: dig(config, "credHelpers", key) for key in (reference.host, server)}
            if any(named.values()):
                yield from ((str(name), key) for key, name in named.items() if name)
            elif login := _stored(reference, config, origin):
                yield login
            elif store := dig(config, "credsStore"):
                yield str(store), server


def _configs() -> Iterator[tuple[str, Object]]:
    for path in filter(os.path.isfile, auth_files()):
        for document in yamlio.load(path)[:1]:
            config = document.value
            if path.name == _LEGACY_FILE and dig(config, "auths") is None:
                config = {"auths": config}
            if not isinstance(dig(config, "auths", default={}), dict):
                raise document.error("auths must be a mapping", "auths")
            yield str(path), config


def _stored(reference: Reference, config: Object, origin: str) -> Login | None:
    """The entry with the longest path that covers the image. The exact spelling comes first."""
    entries = dig(config, "auths", default={})
    keys = [key for key in entries if reference.is_under(_scope(key)) and key not in _HUB_SESSION]
    keys.sort(key=lambda key: (-len(_scope(key)), key != _scope(key), key != _HUB_LOGIN))
    for key in keys:
        entry = entries[key]
        if token := dig(entry, "identitytoken"):
            return Login(origin, "<token>", str(token))
        if encoded := dig(entry, "auth"):
            try:
                username, secret = base64.b64decode(str(encoded)).decode().split(":", 1)
            except ValueError:
                cause = f"the auth of {_scope(key)} is not user:password in base64"
                raise InputError(cause, file=origin) from None
            return Login(origin, username, secret.rstrip("\0\r\n"))
        if dig(entry, "username"):
            return Login(origin, str(entry["username"]), str(entry.get("password", "")))
    return None


def _scope(key: str) -> str:
    """Old keys are URLs, whose path means nothing."""
    host, slash, path = key.rpartition("://")[2].partition("/")
    host = DOCKER_HUB if host in ("index.docker.io", "registry-1.docker.io") else host
    return host if "://" in key else host + slash + path


async def _ask(name: str, server: str, failures: list[str]) -> Login | None:
    """The login that a credential helper has. If it fails, a line is added to `failures`."""
    program, pipe = f"docker-credential-{name}", asyncio.subprocess.PIPE
    try:
        helper = await asyncio.create_subprocess_exec(
            program, "get", stdin=pipe, stdout=pipe, stderr=asyncio.subprocess.DEVNULL
        )
    except OSError as error:
        failures.append(f"the credential helper {program} cannot run: {error.strerror}")
        return None
    try:
        answer, _ = await asyncio.wait_for(helper.communicate(server.encode()), _HELPER_SECONDS)
        if b"credentials not found" in answer:
            return None
        fields = msgspec.json.decode(answer)
        secret = fields["Secret"]
        return Login(program, str(fields["Username"]), str(secret)) if secret else None
    except (TimeoutError, msgspec.DecodeError, KeyError, TypeError):
        # Its output is not quoted, since it may hold the secret.
        failures.append(f"the credential helper failed; try `echo {server} | {program} get`")
        return None
    finally:
        if helper.returncode is None:
            helper.kill()
            await helper.wait()
