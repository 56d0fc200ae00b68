"""Image references, by the grammar that Docker, podman and the kubelet share."""

import re
from dataclasses import dataclass, replace
from typing import Self

from olmkit.errors import InputError

DOCKER_HUB = "docker.io"

_LABEL = "[A-Za-z0-9](?:[A-Za-z0-9-]*[A-Za-z0-9])?"
_HOST = re.compile(rf"(?:{_LABEL}(?:\.{_LABEL})*|\[[0-9A-Fa-f:]+\])(?::[0-9]{{1,5}})?")
_COMPONENT = re.compile("[a-z0-9]+(?:(?:[._]|__|-+)[a-z0-9]+)*")
_TAG = re.compile("[A-Za-z0-9_][A-Za-z0-9_.-]{0,127}")
DIGEST = re.compile("sha256:[0-9a-f]{64}|sha384:[0-9a-f]{96}|sha512:[0-9a-f]{128}")


@dataclass(frozen=True, slots=True)
class Reference:
    host: str
    repository: str
    tag: str = ""
    digest: str = ""

    @classmethod
    def parse(cls, text: str) -> Self:
        rest, pinned, digest = text.partition("@")
        name, tagged, tag = rest.rpartition(":")
        if not tagged or "/" in tag:
            name, tagged, tag = rest, "", ""
        host, slash, repository = name.partition("/")
        is_host = "." in host or ":" in host or host == "localhost" or host != host.lower()
        if not slash or not is_host:
            host, repository = DOCKER_HUB, name
        host = DOCKER_HUB if host == "index.docker.io" else host
        if host == DOCKER_HUB and "/" not in repository:
            repository = f"library/{repository}"
        if len(name) > 512 or len(repository) > 255:
            problem = "its name is longer than 255 characters"
        elif re.fullmatch("[0-9a-f]{64}", text):
            problem = "it is an image's ID, which no registry knows"
        elif not _HOST.fullmatch(host):
            problem = "its registry is not a host name"
        elif not all(map(_COMPONENT.fullmatch, repository.split("/"))):
            problem = "its name must be lower-case letters and digits, joined by . _ - or /"
        elif tagged and not _TAG.fullmatch(tag):
            problem = "its tag must be at most 128 letters, digits, dots, dashes and underscores"
        elif pinned and not DIGEST.fullmatch(digest):
            problem = "its digest is not sha256: and 64 hex digits"
        else:
            return cls(host, repository, tag, digest)
        shown = re.sub("[^/]*:[^/]*@(?!sha)", "...@", text[:300])  # user:password@host
        raise InputError(f"{shown!r} is not an image reference: {problem}")

    def __str__(self) -> str:
        tag = f":{self.tag}" if self.tag else ""
        return f"{self.name}{tag}@{self.digest}" if self.digest else f"{self.name}{tag}"

    @property
    def name(self) -> str:
        return f"{self.host}/{self.repository}"

    @property
    def version(self) -> str:
        """What to ask the registry for."""
        return self.digest or self.tag or "latest"

    def pinned(self, digest: str) -> Self:
        return replace(self, tag="", digest=digest)

    def is_under(self, prefix: str) -> bool:
        """Whether `prefix` is this image's registry, or that and whole parts of its path."""
        return f"{self.name}/".startswith(f"{prefix.rstrip('/')}/")


def is_reference(text: str) -> bool:
    try:
        Reference.parse(text)
    except InputError:
        return False
    return True
