"""Manifests and blobs over the OCI distribution API. All content is checked against its digest."""

import asyncio
import hashlib
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Self

import aiohttp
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
_ACCEPT = {"Accept": ", ".join(manifests.ACCEPTED)}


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
        read = partial(
            http.read_body, limit=MAX_MANIFEST_BYTES, what=f"the manifest of {reference}"
        )
        content = await self._transport.download(reference, url, read, headers=_ACCEPT)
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
        path = cache.private_folder("blobs") / algorithm / expected
        if path.is_file() and await asyncio.to_thread(_checksum, path, algorithm) == expected:
            advance(blob.size)
            return path
        if blob.size > MAX_BLOB_BYTES:
            raise RegistryError(
                f"{reference}: a layer is larger than the limit of {MAX_BLOB_BYTES >> 30} GiB"
            )
        reference = self.options.mirrored(reference)
        url = self._transport.url(reference, f"blobs/{blob.digest}")
        shown = 0

        async def save(reply: aiohttp.ClientResponse) -> None:
            nonlocal shown
            checksum, size = hashlib.new(algorithm), 0
            with files.replacing(path, private=True) as stream:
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

        as_stored = {"Accept-Encoding": "identity"}
        await self._transport.download(reference, url, save, headers=as_stored)
        return path

    async def has_blob(self, reference: Reference, blob: Descriptor) -> bool:
        return await self._has(reference, f"blobs/{blob.digest}")

    async def has_tag(self, reference: Reference) -> bool:
        return await self._has(reference, f"manifests/{reference.version}")

    async def _has(self, reference: Reference, path: str) -> bool:
        """Whether the repository that is being pushed to has this. No mirror is asked."""
        url = self._transport.url(reference, path)
        async with self._transport.request(
            reference, "HEAD", url, headers=_ACCEPT, missing_ok=True, pushing=True
        ) as reply:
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


def _checksum(path: Path, algorithm: str) -> str:
    with path.open("rb") as stream:
        return hashlib.file_digest(stream, algorithm).hexdigest()


def _corrupt(reference: Reference, digest: str) -> RegistryError:
    problem = f"the registry sent content that does not match the digest {digest}"
    return access_error(reference, problem, "Push the image again, and check any proxy on the way.")
