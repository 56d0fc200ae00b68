"""Manifests and blobs over the OCI distribution API. All content is checked against its digest."""

import hashlib
from collections.abc import Callable
from pathlib import Path
from typing import Self

import msgspec
from yarl import URL

from olmkit import cache, files, http
from olmkit.oci import manifest as manifests
from olmkit.oci.failures import RegistryError, access_error
from olmkit.oci.manifest import Descriptor, Manifest
from olmkit.oci.options import RegistryOptions
from olmkit.oci.reference import Reference
from olmkit.oci.transport import Transport

MAX_MANIFEST_BYTES = 4 << 20
MAX_BLOB_BYTES = 4 << 30


class Registries:
    """A client for any number of registries; use it with `async with`. Pulls go to mirrors."""

    def __init__(self, options: RegistryOptions | None = None) -> None:
        self.options = options or RegistryOptions()
        self._transport = Transport(self.options)

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *exception: object) -> None:
        await self._transport.close()

    async def manifest(self, reference: Reference) -> tuple[Manifest, str]:
        """The manifest or index that a reference names, and its digest."""
        reference = self.options.mirrored(reference)
        url = self._transport.url(reference, f"manifests/{reference.version}")
        accept = {"Accept": ", ".join(manifests.ACCEPTED)}
        async with self._transport.request(reference, "GET", url, headers=accept) as reply:
            what = f"the manifest of {reference}"
            content = await http.read_body(reply, limit=MAX_MANIFEST_BYTES, what=what)
        digest = manifests.digest_of(content, reference.digest.partition(":")[0] or "sha256")
        if reference.digest not in ("", digest):
            raise _corrupt(reference, reference.digest)
        try:
            return msgspec.json.decode(content, type=Manifest), digest
        except (msgspec.DecodeError, RecursionError) as error:
            remedy = "Check that the host is a registry, and the reference an image."
            raise access_error(
                reference, "its manifest cannot be read", remedy, str(error)
            ) from None

    async def blob(
        self,
        reference: Reference,
        blob: Descriptor,
        *,
        advance: Callable[[int], None] = lambda _: None,
    ) -> Path:
        """The blob's file in the cache. Only a whole, verified blob ever has that name."""
        algorithm, _, expected = blob.digest.partition(":")
        path = cache.folder("blobs") / algorithm / expected
        if path.exists() and path.stat().st_size == blob.size:
            advance(blob.size)
            return path
        if blob.size > MAX_BLOB_BYTES:
            raise RegistryError(
                f"{reference}: a layer is larger than the limit of {MAX_BLOB_BYTES >> 30} GiB"
            )
        reference = self.options.mirrored(reference)
        url = self._transport.url(reference, f"blobs/{blob.digest}")
        checksum, size = hashlib.new(algorithm), 0
        as_stored = {"Accept-Encoding": "identity"}
        async with self._transport.request(reference, "GET", url, headers=as_stored) as reply:
            with files.replacing(path) as stream:
                async for chunk in reply.content.iter_any():
                    size += len(chunk)
                    if size > blob.size:
                        break
                    checksum.update(chunk)
                    stream.write(chunk)
                    advance(len(chunk))
                if size != blob.size or checksum.hexdigest() != expected:
                    raise _corrupt(reference, blob.digest)
        return path

    async def has_blob(self, reference: Reference, blob: Descriptor) -> bool:
        url = self._transport.url(reference, f"blobs/{blob.digest}")
        async with self._transport.request(reference, "HEAD", url, missing_ok=True) as reply:
            return reply.status != 404

    async def put_blob(self, reference: Reference, blob: Descriptor, content: bytes | Path) -> None:
        start = self._transport.url(reference, "blobs/uploads/")
        async with self._transport.request(reference, "POST", start) as reply:
            upload = reply.url.join(URL(reply.headers.get("Location", ""), encoded=True))
        # The query is the registry's own, and must go back exactly as it came.
        joint = "&" if upload.raw_query_string else "?"
        url = URL(f"{upload}{joint}digest={blob.digest}", encoded=True)
        headers = {"Content-Type": "application/octet-stream"}
        async with self._transport.request(reference, "PUT", url, headers=headers, body=content):
            pass

    async def put_manifest(self, reference: Reference, manifest: Manifest) -> str:
        """Returns its digest."""
        content = msgspec.json.encode(manifest)
        url = self._transport.url(reference, f"manifests/{reference.version}")
        headers = {"Content-Type": manifest.media_type}
        async with self._transport.request(reference, "PUT", url, headers=headers, body=content):
            return manifests.digest_of(content)


def _corrupt(reference: Reference, digest: str) -> RegistryError:
    problem = f"the registry sent content that does not match the digest {digest}"
    return access_error(reference, problem, "Push the image again, and check any proxy on the way.")
