"""The OCI distribution API: manifests as bytes, and blobs as streams, checked against digests."""

import hashlib
from collections.abc import Callable
from contextlib import AbstractContextManager
from pathlib import Path
from typing import Annotated, BinaryIO, NamedTuple

import aiohttp
import msgspec
from yarl import URL

from olmkit import http
from olmkit.oci.failures import RegistryError, access_error
from olmkit.oci.reference import DIGEST, Reference
from olmkit.oci.transport import Transport

IMAGE = "application/vnd.oci.image.manifest.v1+json"
CONFIG = "application/vnd.oci.image.config.v1+json"
GZIP_LAYER = "application/vnd.oci.image.layer.v1.tar+gzip"
_ACCEPTED = (
    IMAGE,
    "application/vnd.oci.image.index.v1+json",
    "application/vnd.docker.distribution.manifest.v2+json",
    "application/vnd.docker.distribution.manifest.list.v2+json",
)


MAX_MANIFEST_BYTES = 4 << 20
MAX_BLOB_BYTES = 4 << 30
_ACCEPT = {"Accept": ", ".join(_ACCEPTED)}
_UNCOMPRESSED = {"Accept-Encoding": "identity"}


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


class Registries(Transport):
    """A client for any number of registries; use it with `async with`. Pulls go to mirrors."""

    async def get_manifest(self, reference: Reference) -> RawManifest:
        reference = self.options.mirrored(reference)
        algorithm = reference.digest.partition(":")[0] or "sha256"

        async def read(reply: aiohttp.ClientResponse) -> RawManifest:
            what = f"the manifest of {reference}"
            content = await http.read_body(reply, limit=MAX_MANIFEST_BYTES, what=what)
            return RawManifest(content, reply.content_type, digest_of(content, algorithm))

        path = f"manifests/{reference.version}"
        raw = await self.download(reference, path, read, headers=_ACCEPT)
        if reference.digest not in ("", raw.digest):
            raise _corrupt(reference, reference.digest)
        return raw

    async def manifest(self, reference: Reference) -> tuple[Manifest, str]:
        """The parsed manifest or index that a reference names, and its digest."""
        raw = await self.get_manifest(reference)
        try:
            return msgspec.json.decode(raw.content, type=Manifest), raw.digest
        except (msgspec.DecodeError, RecursionError) as error:
            source, problem = self.options.mirrored(reference), "its manifest cannot be read"
            remedy = "Check that the host is a registry, and the reference an image."
            raise access_error(source, problem, remedy, str(error)) from None

    async def get_blob(
        self,
        reference: Reference,
        blob: Descriptor,
        open_stream: Callable[[], AbstractContextManager[BinaryIO]],
        advance: Callable[[int], None] = lambda _: None,
    ) -> None:
        """Write a blob to a stream, which is opened anew for each try.

        If the content is incomplete or has another digest, the stream's context ends in an error.
        """
        if blob.size > MAX_BLOB_BYTES:
            limit = f"{MAX_BLOB_BYTES >> 30} GiB"
            raise RegistryError(f"{reference}: a layer is larger than the limit of {limit}")
        algorithm, _, expected = blob.digest.partition(":")
        reference = self.options.mirrored(reference)
        shown = 0

        async def save(reply: aiohttp.ClientResponse) -> None:
            nonlocal shown
            checksum, size = hashlib.new(algorithm), 0
            with open_stream() as stream:
                async for chunk in reply.content.iter_any():
                    size += len(chunk)
                    if size > blob.size:
                        break
                    checksum.update(chunk)
                    stream.write(chunk)
                    advance(max(size - shown, 0))  # a second try counts no byte twice
                    shown = max(size, shown)
                if size != blob.size or checksum.hexdigest() != expected:
                    raise _corrupt(reference, blob.digest)

        await self.download(reference, f"blobs/{blob.digest}", save, headers=_UNCOMPRESSED)

    async def has(self, reference: Reference, path: str) -> bool:
        """Whether the repository being pushed to has this blob or manifest. No mirror is asked."""
        url = self.url(reference, path)
        async with self.request(reference, "HEAD", url, headers=_ACCEPT) as reply:
            return reply.status != 404

    async def put_blob(self, reference: Reference, blob: Descriptor, content: bytes | Path) -> None:
        start = self.url(reference, "blobs/uploads/")
        async with self.request(reference, "POST", start) as reply:
            upload = reply.url.join(URL(reply.headers.get("Location", ""), encoded=True))
        # The query is the registry's own, and must go back exactly as it came.
        joint = "&" if upload.raw_query_string else "?"
        url = URL(f"{upload}{joint}digest={blob.digest}", encoded=True)
        await self._put(reference, url, "application/octet-stream", content)

    async def put_manifest(self, reference: Reference, raw: RawManifest) -> None:
        url = self.url(reference, f"manifests/{reference.version}")
        await self._put(reference, url, raw.media_type, raw.content)

    async def _put(self, reference: Reference, url: URL, type_: str, body: bytes | Path) -> None:
        headers = {"Content-Type": type_}
        async with self.request(reference, "PUT", url, headers=headers, body=body):
            pass


def _corrupt(reference: Reference, digest: str) -> RegistryError:
    problem = f"the registry sent content that does not match the digest {digest}"
    return access_error(reference, problem, "Push the image again, and check any proxy on the way.")
