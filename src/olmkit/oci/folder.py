"""An OCI layout in the place of all registries. It holds each image under its whole name."""

from collections.abc import AsyncIterator, Callable
from contextlib import aclosing, asynccontextmanager
from functools import cached_property
from pathlib import Path

from olmkit import files, locks
from olmkit.errors import InputError
from olmkit.findings import Finding
from olmkit.oci.connection import Chunks
from olmkit.oci.failures import NotFoundError, RegistryError
from olmkit.oci.image import holds_blob
from olmkit.oci.layout import Layout
from olmkit.oci.manifests import read_parts
from olmkit.oci.reference import Reference
from olmkit.oci.registry import Descriptor, RawManifest, Registries, verified


class Folder(Registries):
    """Reads and writes as `Registries` does, and sends no request. Write inside `writing`."""

    def __init__(self, path: Path) -> None:
        super().__init__()
        self.path, self._layout = path, Layout(path)
        self._unlisted: dict[str, Descriptor] = {}
        self._intact: set[str] = set()
        """The digests of the files that were read and found to match."""

    @cached_property
    def _tags(self) -> dict[str, Descriptor]:
        entries = self._layout.entries() if (self.path / "index.json").exists() else []
        return {entry.name: entry.descriptor for entry in entries}

    @asynccontextmanager
    async def writing(self) -> AsyncIterator[None]:
        """Wait for any other writer, make the layout, and delete what a killed writer left."""
        if (self.path / "index.json").exists() and not (self.path / "oci-layout").exists():
            raise InputError("it has an index.json, but is no OCI layout", file=self.path)
        self.path.mkdir(parents=True, exist_ok=True)
        waiting = f"Waiting for another olmkit, which is writing to {self.path}"
        async with locks.holding(self.path / ".olmkit.lock", waiting):
            for pattern in (files.DRAFTS, f"blobs/*/{files.DRAFTS}"):
                for draft in self.path.glob(pattern):
                    draft.unlink()
            Layout.create(self.path)
            try:
                yield
            finally:
                self.write_index()

    def write_index(self) -> None:
        """List the images that were tagged since. Once for each would take quadratic time."""
        if self._unlisted:
            self._layout.name(self._unlisted)
            self._unlisted = {}

    async def get_manifest(self, reference: Reference) -> RawManifest:
        by_digest = Descriptor("", reference.digest, 0) if reference.digest else None
        found = by_digest or self._tags.get(f"{reference.name}:{reference.version}")
        if found is None or not self._layout.blob_path(found.digest).is_file():
            raise NotFoundError.of(self._finding(reference, "does not hold it"))
        try:
            return RawManifest(self._layout.read(found), found.media_type, found.digest)
        except InputError:
            raise self._damaged(reference, found) from None

    def read_blob(self, source: Reference, blob: Descriptor) -> Chunks:
        path = self._layout.blob_path(blob.digest)
        if not path.is_file():
            raise NotFoundError.of(self._finding(source, f"lacks its blob {blob.digest}"))
        return verified(read_file(path), blob, self._damaged(source, blob))

    def _sources(self, reference: Reference) -> list[Reference]:
        return [reference]

    async def find_digest(self, reference: Reference) -> str:
        found = self._tags.get(f"{reference.name}:{reference.version}")
        return found.digest if found else ""

    async def has_image(self, reference: Reference, digest: str) -> bool:
        """An image with a lost or damaged file counts as absent, so that it is copied again."""
        try:
            parts = await read_parts(self, reference)
        except RegistryError:
            return False
        needed = (blob for blob in parts.blobs.values() if not blob.urls)
        return parts.digest == digest and all([await self.has_blob(reference, it) for it in needed])

    async def has_blob(self, reference: Reference, blob: Descriptor) -> bool:
        """The file is read, since damage that shows on the far side can no longer be repaired."""
        path = self._layout.blob_path(blob.digest)
        if blob.digest not in self._intact and await holds_blob(path, blob):
            self._intact.add(blob.digest)
        return blob.digest in self._intact

    def blob_scope(self, reference: Reference) -> str:
        return ""

    async def write_blob(
        self, reference: Reference, blob: Descriptor, read: Callable[[], Chunks]
    ) -> None:
        with files.replacing(self._layout.blob_path(blob.digest)) as file:
            async with aclosing(read()) as chunks:
                async for chunk in chunks:
                    file.write(chunk)

    async def put_manifest(self, reference: Reference, raw: RawManifest) -> None:
        files.write(self._layout.blob_path(raw.digest), raw.content)
        if not reference.digest:
            name = f"{reference.name}:{reference.version}"
            described = Descriptor(raw.media_type, raw.digest, len(raw.content))
            self._tags[name] = self._unlisted[name] = described

    def _damaged(self, reference: Reference, blob: Descriptor) -> RegistryError:
        problem = f"has a file that does not match the digest {blob.digest}"
        return RegistryError.of(self._finding(reference, problem))

    def _finding(self, reference: Reference, problem: str) -> Finding:
        fix = "Mirror into the folder again, where the image's registry can be reached."
        return Finding("registry-access", "error", f"{reference}: {self.path} {problem}", fix=fix)


async def read_file(path: Path) -> Chunks:
    """A fault of the disk is no OSError here, which an upload would blame on its connection."""
    try:
        with path.open("rb") as file:
            while chunk := file.read(1 << 20):
                yield chunk
    except OSError as error:
        raise InputError(error.strerror or str(error), file=path) from error
