"""Registry credentials, from the files and helpers that podman and Docker use."""

import asyncio
import base64
import os
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path

import msgspec

from olmkit import yamlio
from olmkit.errors import InputError
from olmkit.objects import Object, dig
from olmkit.oci.failures import access_error
from olmkit.oci.reference import DOCKER_HUB, Reference

_HUB_LOGIN = "https://index.docker.io/v1/"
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


def auth_files() -> list[Path]:
    """In podman's order. REGISTRY_AUTH_FILE stands in for all the others."""
    if named := os.environ.get("REGISTRY_AUTH_FILE"):
        return [Path(named)]
    home, runtime = Path.home(), os.environ.get("XDG_RUNTIME_DIR")
    return [
        *([Path(runtime, "containers/auth.json")] if runtime else []),
        Path(os.environ.get("XDG_CONFIG_HOME") or home / ".config", "containers/auth.json"),
        Path(os.environ.get("DOCKER_CONFIG") or home / ".docker", "config.json"),
    ]


async def find_login(
    reference: Reference, pull_secrets: Sequence[Object] = (), *, own_logins: bool = True
) -> Login | None:
    for secret in pull_secrets:  # a cluster's Secret never gets to name a program to run
        if login := _stored(reference, secret, "a pull secret"):
            return login
    for origin, config in _configs() if own_logins else ():
        server = _HUB_LOGIN if reference.host == DOCKER_HUB else reference.host
        helpers = dig(config, "credHelpers")
        if helper := dig(helpers, server) or dig(helpers, reference.host):
            login = await _ask_helper(str(helper), server, reference)
        else:
            login = _stored(reference, config, origin)
            if not login and (store := dig(config, "credsStore")):
                login = await _ask_helper(str(store), server, reference)
        if login:
            return login
    return None


def _configs() -> Iterator[tuple[str, Object]]:
    for path in filter(Path.is_file, auth_files()):
        for document in yamlio.load(path)[:1]:
            if not isinstance(dig(document.value, "auths", default={}), dict):
                raise document.error("auths must be a mapping", "auths")
            yield str(path), document.value


def _stored(reference: Reference, config: Object, origin: str) -> Login | None:
    """The entry with the longest path that covers the image."""
    entries = {_scope(key): entry for key, entry in dig(config, "auths", default={}).items()}
    for scope in sorted(filter(reference.is_under, entries), key=len, reverse=True):
        entry = entries[scope]
        if token := dig(entry, "identitytoken"):
            return Login(origin, "<token>", str(token))
        if encoded := dig(entry, "auth"):
            try:
                username, secret = base64.b64decode(str(encoded)).decode().split(":", 1)
            except ValueError:
                cause = f"the auth of {scope} is not user:password in base64"
                raise InputError(cause, file=origin) from None
            return Login(origin, username, secret.rstrip("\r\n"))
        if dig(entry, "username"):
            return Login(origin, str(entry["username"]), str(entry.get("password", "")))
    return None


def _scope(key: str) -> str:
    """Old keys are URLs, whose path means nothing."""
    host, slash, path = key.rpartition("://")[2].partition("/")
    host = DOCKER_HUB if host in ("index.docker.io", "registry-1.docker.io") else host
    return host if "://" in key else host + slash + path


async def _ask_helper(name: str, server: str, reference: Reference) -> Login | None:
    program = f"docker-credential-{name}"
    remedy = f"Check that `echo {server} | {program} get` works, or remove it from the auth file."
    pipe = asyncio.subprocess.PIPE
    try:
        helper = await asyncio.create_subprocess_exec(program, "get", stdin=pipe, stdout=pipe)
    except OSError as error:
        problem = f"the credential helper {program} cannot run: {error.strerror}"
        raise access_error(reference, problem, remedy) from None
    try:
        answer, _ = await asyncio.wait_for(helper.communicate(server.encode()), _HELPER_SECONDS)
        if b"credentials not found" in answer:
            return None
        fields = msgspec.json.decode(answer)
        secret = fields["Secret"]
        return Login(program, str(fields["Username"]), str(secret)) if secret else None
    except (TimeoutError, msgspec.DecodeError, KeyError, TypeError):
        # Its output is not quoted, since it may hold the secret.
        raise access_error(reference, f"the credential helper {program} failed", remedy) from None
    finally:
        if helper.returncode is None:
            helper.kill()
            await helper.wait()
