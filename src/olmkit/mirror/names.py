"""The names that images get in a mirror.

A folder holds an image under its own name. A registry holds it at `PREFIX/HOST/REPOSITORY`, so
images from two registries never share a repository, whichever runs copied them.
"""

import re
from dataclasses import dataclass, replace
from pathlib import Path

from olmkit.catalog.load.sources import is_image
from olmkit.errors import InputError
from olmkit.mirror.imageset import CatalogRequest, without_transport
from olmkit.oci.reference import Reference, is_reference

NO_HOST = "olmkit.invalid"
"""The host of a name that no registry has. Such an image goes directly below the prefix."""

_FOLDER = "file://"


@dataclass(frozen=True, slots=True)
class InRegistry:
    prefix: str
    """A host, and any path below it."""

    def __str__(self) -> str:
        return self.prefix

    @property
    def host(self) -> str:
        return self.prefix.partition("/")[0]

    def mirror_of(self, host: str) -> str:
        # No host name has an underscore, so it can stand for the colon before a port.
        folder = re.sub("[^a-z0-9.-]+", "_", host.lower()).strip("_")
        return self.prefix if host == NO_HOST else f"{self.prefix}/{folder}"

    def target(self, name: Reference) -> Reference:
        return Reference.parse(f"{self.mirror_of(name.host)}/{name.repository}:{tag_of(name)}")

    def shown(self, target: Reference, digest: str = "") -> str:
        """The name by which a client pulls it."""
        return str(target.pinned(digest) if digest else target)


@dataclass(frozen=True, slots=True)
class InFolder:
    path: Path

    def __str__(self) -> str:
        return f"{_FOLDER}{self.path}"

    def target(self, name: Reference) -> Reference:
        return replace(name, tag=tag_of(name), digest="")

    def shown(self, target: Reference, digest: str = "") -> str:
        """The name by which skopeo reads it."""
        return f"oci:{self.path}:{target}"


Destination = InRegistry | InFolder


def folder_in(text: str) -> Path | None:
    """The folder that `file://DIR` names."""
    if text == _FOLDER:
        raise InputError(f"{_FOLDER} needs a folder after it")
    return Path(text.removeprefix(_FOLDER)).expanduser() if text.startswith(_FOLDER) else None


def parse_destination(text: str) -> Destination:
    if folder := folder_in(text):
        return InFolder(folder)
    prefix = without_transport(text).rstrip("/")
    probe = f"{prefix}/some/name"
    # A name without a host would be on Docker Hub, where nobody means to send a mistyped folder.
    if not is_reference(probe) or Reference.parse(probe).name != probe:
        shown = re.sub("[^/]*@", "...@", text)
        forms = "HOST/PREFIX, such as registry.example.com/mirror, or file://DIR"
        raise InputError(f"{shown!r} is not a destination; write it as {forms}")
    return InRegistry(prefix)


def tag_of(name: Reference) -> str:
    """An image that a digest names gets a tag, since registries delete images that have none.

    It is not `sha256-DIGEST`, where clients look for the image's signatures.
    """
    return f"digest-{name.digest.partition(':')[2][:64]}" if name.digest else name.version


def renamed(name: Reference, repository: str, tag: str) -> Reference:
    """With the repository and the tag that a user chose, where there are any."""
    name = replace(name, host=NO_HOST, repository=repository) if repository else name
    return replace(name, tag=tag, digest="") if tag else name


def catalog_name(request: CatalogRequest) -> Reference:
    """It has a tag and no digest, since filtering changes the image."""
    if is_image(request.source):
        source = Reference.parse(request.source)
        tag = source.tag or (
            f"from-{source.digest.partition(':')[2][:12]}" if source.digest else "latest"
        )
        name = Reference(source.host, source.repository, tag)
    else:
        words = re.findall("[a-z0-9]+", Path(request.source).resolve().name.lower())
        name = Reference(NO_HOST, "-".join(words) or "catalog", "latest")
    return renamed(name, request.repository, request.tag)
