"""The OCI distribution API: manifests as bytes, and blobs as streams, checked against digests."""

import hashlib
import re
from collections.abc import Awaitable, Callable
from contextlib import AbstractContextManager, aclosing, suppress
from dataclasses import replace
from functools import partial
from typing import Annotated, BinaryIO, NamedTuple, TypeVar

import aiohttp
import msgspec
from yarl import URL

from olmkit import http
from olmkit.oci.connection import RETRY_SECONDS, Body, Chunks, Stream, location
from olmkit.oci.failures import PartsUnknownError, RegistryError, access_error
from olmkit.oci.options import RegistryOptions
from olmkit.oci.reference import DIGEST, Reference
from olmkit.oci.transport import Transport

T = TypeVar("T")

IMAGE = "application/vnd.oci.image.manifest.v1+json"
INDEX = "application/vnd.oci.image.index.v1+json"
CONFIG = "application/vnd.oci.image.config.v1+json"
GZIP_LAYER = "application/vnd.oci.image.layer.v1.tar+gzip"
MANIFEST_TYPES = (
    IMAGE,
    INDEX,
    "application/vnd.docker.distribution.manifest.v2+json",
    "application/vnd.docker.distribution.manifest.list.v2+json",
)


MAX_MANIFEST_BYTES = 4 << 20
MAX_BLOB_BYTES = 16 << 30
_ACCEPT = {"Accept": ", ".join(MANIFEST_TYPES)}
_UNCOMPRESSED = {"Accept-Encoding": "identity"}
_DIGEST_HEADER = "Docker-Content-Digest"
_UPLOAD_ATTEMPTS = 3


class RawManifest(NamedTuple):
    """A manifest or an index as the registry holds it. Any re-encoding would change its digest."""

    content: bytes
    media_type: str
    digest: str


class Platform(msgspec.Struct, frozen=True, omit_defaults=True):
    os: str = ""
    architecture: str = ""
    variant: str = ""

    def __str__(self) -> str:
        return f"{self.os}/{self.architecture}"


class Descriptor(msgspec.Struct, frozen=True, rename="camel", omit_defaults=True):
    media_type: str
    # A digest becomes a file name and part of a URL, so nothing else may pass for one.
    digest: Annotated[str, msgspec.Meta(pattern=f"^(?:{DIGEST.pattern})\\Z")]
    size: Annotated[int, msgspec.Meta(ge=0)]
    platform: Platform | None = None
    annotations: dict[str, str] | None = None
    urls: list[str] | None = None
    """Where a foreign layer is, which its registry need not have."""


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
    """A client for any number of registries; use it with `async with`.

    Pulls go to the mirrors of the options and of registries.conf, unless `use_mirrors` is false.
    """

    def __init__(self, options: RegistryOptions | None = None, *, use_mirrors: bool = True) -> None:
        super().__init__(options)
        self._use_mirrors = use_mirrors
        self._served_by: dict[str, Reference] = {}

    async def get_manifest(self, reference: Reference) -> RawManifest:
        algorithm = reference.digest.partition(":")[0] or "sha256"
        read = partial(_read_manifest, reference, algorithm=algorithm)

        async def get(source: Reference) -> RawManifest:
            raw = await self.download(source, f"manifests/{source.version}", read, headers=_ACCEPT)
            if reference.digest not in ("", raw.digest):
                raise _corrupt(source, reference.digest)
            return raw

        return await self._from_any_source(reference, get, by_digest=bool(reference.digest))

    async def require(self, reference: Reference) -> None:
        """Raise unless the image can be pulled. An image that is absent raises NotFoundError."""

        async def ask(source: Reference) -> None:
            path = f"manifests/{source.version}"
            async with self.request(source, "HEAD", path, headers=_ACCEPT, pulling=True):
                pass

        await self._from_any_source(reference, ask, by_digest=bool(reference.digest))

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
        """Write a blob to a stream, which is opened anew for each mirror that is tried.

        If the content is incomplete or has another digest, the stream's context ends in an error.
        """
        if blob.size > MAX_BLOB_BYTES:
            limit = f"{MAX_BLOB_BYTES >> 30} GiB"
            raise RegistryError(f"{reference}: a layer is larger than the limit of {limit}")
        shown = 0

        async def get(source: Reference) -> None:
            nonlocal shown
            size = 0
            with open_stream() as stream:
                async with aclosing(self.read_blob(source, blob)) as chunks:
                    async for chunk in chunks:
                        size += stream.write(chunk)
                        advance(max(size - shown, 0))  # a second mirror counts no byte twice
                        shown = max(size, shown)

        await self._from_any_source(reference, get, by_digest=True)

    def served_by(self, reference: Reference) -> Reference:
        """The mirror, or else the registry, that last answered for this image's repository."""
        return self._served_by.get(reference.name, reference)

    def read_blob(self, source: Reference, blob: Descriptor) -> Chunks:
        """A blob from this very repository, as `verified` gives it."""
        return verified(self._download_blob(source, blob), blob, _corrupt(source, blob.digest))

    async def _download_blob(self, source: Reference, blob: Descriptor) -> Chunks:
        """A download that is cut off resumes, and is never given up while it makes progress."""
        size, backoff = 0, None
        while True:
            start = size
            headers = {**_UNCOMPRESSED, "Range": f"bytes={start}-"} if start else _UNCOMPRESSED
            async with self.request(
                source, "GET", f"blobs/{blob.digest}", headers=headers
            ) as reply:
                try:
                    position = _first_byte(reply)
                    async for received in reply.content.iter_any():
                        # A server that ignores the range sends again what was already passed on.
                        chunk = received[max(size - position, 0) :]
                        position, size = position + len(received), size + len(chunk)
                        yield chunk
                    if size < blob.size and (reply.status == 206 or reply.content_length is None):
                        raise aiohttp.ClientPayloadError
                    return
                except http.DROPPED:
                    if not backoff or size > start:
                        backoff = http.Backoff(RETRY_SECONDS)
                    if not await backoff.pause():
                        raise

    async def _from_any_source(
        self, reference: Reference, get: Callable[[Reference], Awaitable[T]], *, by_digest: bool
    ) -> T:
        """What the first mirror that works gives, or else the registry.

        Content that a digest names is the same everywhere, so it is first asked of the source that
        answered last. That keeps the parts of an image with the mirror that had its manifest.
        """
        sources = configured = self._sources(reference)
        if by_digest and (last := self._served_by.get(reference.name)):
            sources = [replace(last, tag=reference.tag, digest=reference.digest), *configured]
        errors: dict[Reference, RegistryError] = {}
        for source in dict.fromkeys(sources):
            try:
                result = await get(source)
            except RegistryError as error:
                errors[source] = error
            else:
                self._served_by[reference.name] = source
                return result
        failure = errors.pop(configured[-1])
        if not errors or not failure.findings:
            raise failure
        finding, others = failure.findings[0], [f"mirror {error}" for error in errors.values()]
        raise failure.of(replace(finding, evidence=[*finding.evidence, *others]))

    def _sources(self, reference: Reference) -> list[Reference]:
        if not self._use_mirrors:
            return [reference]
        named = self.options.mirrored(reference)
        return self._conf.sources(reference) if named == reference else [named]

    async def has_blob(self, reference: Reference, blob: Descriptor) -> bool:
        """Whether the repository being pushed to has this blob. No mirror is asked."""
        async with self.request(reference, "HEAD", f"blobs/{blob.digest}") as reply:
            return reply.status != 404

    async def find_digest(self, reference: Reference) -> str:
        """What a tag names in the repository being pushed to, or "". No mirror is asked."""
        path = f"manifests/{reference.version}"
        async with self.request(reference, "HEAD", path, headers=_ACCEPT) as reply:
            if reply.status == 404:
                return ""
            if stated := reply.headers.get(_DIGEST_HEADER):
                return stated
        read = partial(_read_manifest, reference)
        return (await self.download(reference, path, read, headers=_ACCEPT)).digest

    async def has_image(self, reference: Reference, digest: str) -> bool:
        """Whether a tag names this image, and the image is whole."""
        return await self.find_digest(reference) == digest

    def blob_scope(self, reference: Reference) -> str:
        """Images with the same scope share their blobs. In a registry it is the repository."""
        return reference.name

    async def mount_blob(self, reference: Reference, blob: Descriptor, holder: Reference) -> bool:
        """Link a blob that another repository of the registry has. False if that is declined."""
        url = await self._connection(reference).url(f"{reference.repository}/blobs/uploads/")
        url = url.with_query({"mount": blob.digest, "from": holder.repository})
        with suppress(RegistryError):  # the upload that follows reports any lasting fault
            async with self.request(reference, "POST", url, also_from=holder) as reply:
                if reply.status == 201:
                    return True
                begun = location(reply)
            async with self.request(reference, "DELETE", begun):
                pass
        return False

    async def put_blob(self, reference: Reference, blob: Descriptor, content: Body) -> None:
        async with self.request(reference, "POST", "blobs/uploads/") as reply:
            upload = location(reply)
        # The query is the registry's own, and must go back exactly as it came.
        joint = "&" if upload.raw_query_string else "?"
        url = URL(f"{upload}{joint}digest={blob.digest}", encoded=True)
        headers = {"Content-Type": "application/octet-stream"}
        async with self.request(reference, "PUT", url, headers=headers, body=content):
            pass

    async def write_blob(
        self, reference: Reference, blob: Descriptor, read: Callable[[], Chunks]
    ) -> None:
        """Upload a blob while it is being read."""
        for attempt in range(1, _UPLOAD_ATTEMPTS + 1):
            stream = Stream(read, blob.size)
            try:
                await self.put_blob(reference, blob, stream)
                break
            except RegistryError:
                # A registry that kept part of a broken upload refuses the same upload again.
                if stream.failure or stream.starts < 2 or attempt == _UPLOAD_ATTEMPTS:
                    raise

    async def put_manifest(self, reference: Reference, raw: RawManifest) -> None:
        """Distribution loses sight of a part while another client writes it, so that is retried."""
        path, headers = f"manifests/{reference.version}", {"Content-Type": raw.media_type}
        put = partial(self.request, reference, "PUT", path, headers=headers, body=raw.content)
        backoff, stored = None, None
        while stored is None:
            try:
                async with put() as reply:
                    stored = reply.headers.get(_DIGEST_HEADER, "")
            except PartsUnknownError:
                backoff = backoff or http.Backoff(RETRY_SECONDS)
                if not await backoff.pause():
                    raise
        if stored.startswith("sha256:") and stored != digest_of(raw.content):
            problem = f"the registry changed the manifest {raw.digest} into {stored}"
            raise access_error(reference, problem, "Use a registry that stores what it is sent.")


class SteadyRegistries(Registries):
    """Asks for each manifest once, so a tag that moves meanwhile names one image throughout."""

    def __init__(self, options: RegistryOptions | None = None) -> None:
        super().__init__(options)
        self._manifests: dict[tuple[str, str], RawManifest] = {}

    async def get_manifest(self, reference: Reference) -> RawManifest:
        if (key := (reference.name, reference.version)) not in self._manifests:
            raw = self._manifests.setdefault(key, await super().get_manifest(reference))
            self._manifests[reference.name, raw.digest] = raw
        return self._manifests[key]


async def verified(chunks: Chunks, blob: Descriptor, mismatch: Exception) -> Chunks:
    """Pass on a blob, or raise `mismatch`. Its last part is held back until the digest is known."""
    algorithm, _, expected = blob.digest.partition(":")
    checksum, size, last = hashlib.new(algorithm), 0, b""
    async with aclosing(chunks):
        async for chunk in chunks:
            checksum.update(chunk)
            size += len(chunk)
            if size > blob.size:
                raise mismatch
            if size < blob.size:
                yield chunk
            else:
                last += chunk
    if size != blob.size or checksum.hexdigest() != expected:
        raise mismatch
    yield last


async def _read_manifest(
    reference: Reference, reply: aiohttp.ClientResponse, algorithm: str = "sha256"
) -> RawManifest:
    what = f"the manifest of {reference}"
    content = await http.read_body(reply, limit=MAX_MANIFEST_BYTES, what=what)
    return RawManifest(content, reply.content_type, digest_of(content, algorithm))


def _first_byte(reply: aiohttp.ClientResponse) -> int:
    """Where in the blob the body begins."""
    found = re.match(r"bytes (\d{1,18})-", reply.headers.get("Content-Range", ""))
    return int(found[1]) if found and reply.status == 206 else 0


def _corrupt(reference: Reference, digest: str) -> RegistryError:
    problem = f"the registry sent content that does not match the digest {digest}"
    return access_error(reference, problem, "Push the image again, and check any proxy on the way.")
