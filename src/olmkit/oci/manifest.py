"""The documents of the OCI image format, as far as olmkit reads them."""

import hashlib
from typing import Annotated, NamedTuple

import msgspec

from olmkit.oci.reference import DIGEST

IMAGE = "application/vnd.oci.image.manifest.v1+json"
CONFIG = "application/vnd.oci.image.config.v1+json"
GZIP_LAYER = "application/vnd.oci.image.layer.v1.tar+gzip"
ACCEPTED = (
    IMAGE,
    "application/vnd.oci.image.index.v1+json",
    "application/vnd.docker.distribution.manifest.v2+json",
    "application/vnd.docker.distribution.manifest.list.v2+json",
)


class RawManifest(NamedTuple):
    """A manifest or an index as the registry holds it. Any re-encoding would change its digest."""

    content: bytes
    media_type: str
    digest: str


class Platform(msgspec.Struct, frozen=True):
    os: str = ""
    architecture: str = ""

    def __str__(self) -> str:
        return f"{self.os}/{self.architecture}"


class Descriptor(msgspec.Struct, frozen=True, rename="camel", omit_defaults=True):
    media_type: str
    # A digest becomes a file name and part of a URL, so nothing else may pass for one.
    digest: Annotated[str, msgspec.Meta(pattern=f"^(?:{DIGEST.pattern})\\Z")]
    size: Annotated[int, msgspec.Meta(ge=0)]
    platform: Platform | None = None


class Manifest(msgspec.Struct, frozen=True, rename="camel", omit_defaults=True):
    """An image's manifest, or with `manifests` an index of them."""

    schema_version: int
    media_type: str = ""
    config: Descriptor | None = None
    layers: list[Descriptor] | None = None
    manifests: list[Descriptor] | None = None


def digest_of(content: bytes, algorithm: str = "sha256") -> str:
    return f"{algorithm}:{hashlib.new(algorithm, content).hexdigest()}"
