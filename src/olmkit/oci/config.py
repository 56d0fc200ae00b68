"""The configuration that olmkit shares with opm, podman and skopeo: registries.conf and certs.d."""

import os
import ssl
import tomllib
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Literal, Self

import msgspec

from olmkit import yamlio
from olmkit.errors import InputError
from olmkit.oci.options import RegistryOptions
from olmkit.oci.reference import Reference

AUTH_FILES = "containers-auth.json"
"""The entry of `credential-helpers` that stands for the auth files."""

_SYSTEM_FOLDERS = (Path("/etc/containers"), Path("/usr/share/containers"))
_DOCKER_CERTIFICATES = Path("/etc/docker/certs.d")


class _Mirror(msgspec.Struct, rename="kebab"):
    location: str
    pull_from_mirror: Literal["", "all", "digest-only", "tag-only"] = ""


class _Registry(msgspec.Struct, rename="kebab"):
    """A `[[registry]]` table. As in opm, `insecure` has no effect: only a flag turns off TLS."""

    prefix: str = ""
    location: str = ""
    blocked: bool = False
    mirror: list[_Mirror] = []
    mirror_by_digest_only: bool = False


class _File(msgspec.Struct, rename="kebab"):
    registry: list[_Registry] = []
    credential_helpers: list[str] | None = None
    registries: dict[str, dict[str, list[str]]] = {}
    """The tables of the first version of the format."""


@dataclass(frozen=True, slots=True)
class RegistriesConf:
    registries: dict[str, tuple[_Registry, Path]]
    """For each prefix, its table and the file that has it."""
    credential_helpers: Sequence[str]

    @classmethod
    def load(cls) -> Self:
        """A later file replaces a prefix's table. Within a file, the first table counts."""
        registries: dict[str, tuple[_Registry, Path]] = {}
        helpers = None
        for path in _conf_files():
            file = _parse(path)
            registries |= {table.prefix: (table, path) for table in reversed(file.registry)}
            helpers = helpers if file.credential_helpers is None else file.credential_helpers
        return cls(registries, helpers or [AUTH_FILES])

    def sources(self, reference: Reference) -> list[Reference]:
        """Where to pull the image from, in order: its mirrors, and then its registry."""
        if not (found := self._find(reference)):
            return [reference]
        table, path = found
        unsuitable = "tag-only" if reference.digest else "digest-only"
        mirrors = table.mirror if reference.digest or not table.mirror_by_digest_only else []
        locations = [it.location for it in mirrors if it.pull_from_mirror != unsuitable]
        start = reference.host if table.prefix.startswith("*.") else table.prefix
        rest = str(reference).removeprefix(start)
        try:
            return [Reference.parse(it + rest) for it in (*locations, table.location or start)]
        except InputError as error:
            raise InputError(error.cause, file=path) from None

    def blocked_by(self, reference: Reference) -> Path | None:
        """The file that forbids all requests for this image, if one does."""
        found = self._find(reference)
        return found[1] if found and found[0].blocked else None

    def _find(self, reference: Reference) -> tuple[_Registry, Path] | None:
        def covers(prefix: str) -> bool:
            if prefix.startswith("*."):
                return reference.host.partition(":")[0].endswith(prefix[1:])
            return reference.is_under(prefix)

        return self.registries.get(max(filter(covers, self.registries), key=len, default=""))


def user_folder() -> Path:
    return Path(os.environ.get("XDG_CONFIG_HOME") or Path.home() / ".config", "containers")


def _conf_files() -> list[Path]:
    """The first main file, and then the drop-in files by name."""
    if named := os.environ.get("CONTAINERS_REGISTRIES_CONF"):
        paths = [Path(named)]
    else:
        mains = (folder / "registries.conf" for folder in (user_folder(), *_SYSTEM_FOLDERS))
        found = reversed(list(_drop_ins("registries", "conf")))
        by_name = {path.name: path for path in found if path.suffix == ".conf"}
        paths = [*filter(os.path.isfile, mains)][:1]
        paths += filter(os.path.isfile, map(by_name.__getitem__, sorted(by_name)))
    override = os.environ.get("CONTAINERS_REGISTRIES_CONF_OVERRIDE")
    return [*paths, Path(override)] if override else paths


def _drop_ins(name: str, extension: str = "", below: str = "") -> Iterator[Path]:
    """The files in folders such as `registries.conf.d`, the user's before the system's."""
    end = f"{extension}.d" if extension else "d"
    uid = os.getuid() if hasattr(os, "getuid") else 0
    rootless = [f"{name}.rootless.{end}/{uid}", f"{name}.rootless.{end}"]
    yield from _listing(user_folder() / f"{name}.{end}" / below)
    for folder in _SYSTEM_FOLDERS:
        for variant in (*(rootless if uid else [f"{name}.rootful.{end}"]), f"{name}.{end}"):
            yield from _listing(folder / variant / below)


def _listing(folder: Path) -> list[Path]:
    """A folder that cannot be read counts as empty. On some systems only root reads /etc/docker."""
    with suppress(OSError):
        return sorted(folder.iterdir())
    return []


def _parse(path: Path) -> _File:
    try:
        file = msgspec.convert(tomllib.loads(yamlio.read_text(path)), _File)
    except (ValueError, msgspec.ValidationError) as error:
        raise InputError(str(error), file=path) from None
    blocked = file.registries.get("block", {}).get("registries", ())
    file.registry += [_Registry(location=location, blocked=True) for location in blocked]
    for table in file.registry:
        table.location = table.location.rstrip("/")
        table.prefix = table.prefix.rstrip("/") or table.location
        for mirror in table.mirror:
            mirror.location = mirror.location.rstrip("/")
        names = [table.prefix, *(mirror.location for mirror in table.mirror)]
        if not all(names) or any("://" in name for name in (*names, table.location)):
            raise InputError(
                "each registry and mirror needs a location with no https://", file=path
            )
    return file


def tls_context(host: str, options: RegistryOptions) -> ssl.SSLContext:
    """Trusts the host's `*.crt` in certs.d, and presents its first `*.cert` with the `*.key`."""
    found = [*_drop_ins("certs", below=host), *_listing(_DOCKER_CERTIFICATES / host)]
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    if options.is_insecure:
        context.check_hostname, context.verify_mode = False, ssl.CERT_NONE
    else:
        context.verify_flags |= ssl.VERIFY_X509_PARTIAL_CHAIN
        context.load_default_certs()
        for file in (it for it in found if it.suffix == ".crt"):
            try:
                context.load_verify_locations(file)
            except (FileNotFoundError, ssl.SSLError):
                continue  # containers/image also passes over a broken link, and what is not PEM
            except OSError as error:
                raise InputError(str(error.strerror), file=file) from None
        if options.ca_file:
            try:
                context.load_verify_locations(options.ca_file)
            except OSError as error:
                cause = f"not PEM certificates: {error.strerror}"
                raise InputError(cause, file=options.ca_file) from None
    certificate = next((it for it in found if it.suffix == ".cert"), None)
    if certificate and options.own_logins:
        key = certificate.with_suffix(".key")
        try:
            context.load_cert_chain(certificate, key, password="")  # never prompt for one
        except OSError as error:
            cause = (
                f"cannot use this client certificate with {key.name}: {error.strerror}. "
                "The certificate of an authority must end in .crt"
            )
            raise InputError(cause, file=certificate) from None
    return context
