"""Images on disk: OCI layouts, and the archives of `docker save` and `podman save`.

An archive is first extracted into a layout, so that there is one format to read.
"""

import hashlib
import io
import os
import posixpath
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import IO, Self, TypeVar

import msgspec

from olmkit import files
from olmkit.errors import InputError
from olmkit.objects import Object, dig
from olmkit.oci import archives, registry
from olmkit.oci.failures import RegistryError
from olmkit.oci.registry import MAX_MANIFEST_BYTES, Descriptor, Manifest, RawManifest

T = TypeVar("T")

MAX_ARCHIVE_BYTES = 64 << 30
MAX_ARCHIVE_MEMBERS = 100_000

_NAME = "org.opencontainers.image.ref.name"
_FULL_NAME = "io.containerd.image.name"  # Docker puts only the tag in the standard annotation
_PLAIN_LAYER = "application/vnd.oci.image.layer.v1.tar"
_LAYERS = {b"\x1f\x8b": f"{_PLAIN_LAYER}+gzip", b"\x28\xb5": f"{_PLAIN_LAYER}+zstd"}


@dataclass(frozen=True, slots=True)
class Entry:
    """A manifest or an index that a layout lists."""

    name: str
    """A whole reference, a tag alone, or nothing, as its writer chose."""
    descriptor: Descriptor


class _Saved(msgspec.Struct, rename="pascal"):
    """An image in the `manifest.json` of `docker save`. The paths are those of the archive."""

    config: str
    layers: list[str] | None = None
    repo_tags: list[str] | None = None


class Layout:
    """A folder in the OCI image layout. Each write is atomic, but there is one writer at a time."""

    def __init__(self, path: Path) -> None:
        self.path, self._index = path, path / "index.json"

    @classmethod
    def create(cls, path: Path) -> Self:
        """A layout to write to. One that exists keeps its images."""
        layout = cls(path)
        (path / "blobs" / "sha256").mkdir(parents=True, exist_ok=True)
        files.write(path / "oci-layout", '{"imageLayoutVersion":"1.0.0"}')
        if not layout._index.exists():
            layout._write_index({"schemaVersion": 2, "mediaType": registry.INDEX, "manifests": []})
        return layout

    @classmethod
    def extract(cls, archive: io.BufferedReader, path: Path) -> Self:
        """Make a layout of an archive, which may be compressed, and may come through a pipe.

        Files are stored under their digests, so no name in the archive becomes a path.
        """
        layout, blobs, links = cls.create(path), {}, {}
        allowance = archives.Allowance(MAX_ARCHIVE_BYTES, MAX_ARCHIVE_MEMBERS)
        with archives.reading(archive, allowance, "it") as members:
            for member, content in members:
                name = posixpath.normpath(member.name)
                if content:
                    blobs[name] = layout.put_blob(content)
                elif member.issym() or member.islnk():  # Docker links a layer that repeats
                    folder = posixpath.dirname(name) if member.issym() else ""
                    links[name] = posixpath.normpath(posixpath.join(folder, member.linkname))
        blobs |= {name: blobs[target] for name, target in links.items() if target in blobs}
        if "index.json" in blobs:
            layout._write_index(layout.decode(blobs["index.json"], Object))
        # Docker's index may leave out an image that has no tag.
        if "manifest.json" in blobs and not layout.entries():
            for image in layout.decode(blobs["manifest.json"], list[_Saved]):
                layout._add_saved(image, blobs)
        elif "index.json" not in blobs:
            raise RegistryError(
                "it has neither index.json nor manifest.json; "
                "make it with `docker save`, and not with `docker export`"
            )
        return layout

    def entries(self) -> list[Entry]:
        try:
            items = self._read_index().get("manifests") or []
            descriptors = msgspec.convert(items, list[Descriptor])
        except (msgspec.DecodeError, RecursionError) as error:
            raise InputError(f"not the index of an OCI layout: {error}", file=self._index) from None
        return [Entry(_name_of(item), it) for item, it in zip(items, descriptors, strict=True)]

    def blob_path(self, digest: str) -> Path:
        return self.path.joinpath("blobs", *digest.split(":"))

    def read(self, blob: Descriptor) -> bytes:
        """A manifest, an index or a configuration, checked against its digest."""
        content = files.read(self.blob_path(blob.digest), limit=MAX_MANIFEST_BYTES)
        if registry.digest_of(content, blob.digest.partition(":")[0]) != blob.digest:
            raise InputError("it does not match its digest", file=self.blob_path(blob.digest))
        return content

    def decode(self, blob: Descriptor, type_: type[T]) -> T:
        try:
            return msgspec.json.decode(self.read(blob), type=type_)
        except (msgspec.DecodeError, RecursionError) as error:
            raise RegistryError(f"its manifest cannot be read: {error}") from None

    def put_blob(self, content: bytes | IO[bytes], media_type: str = "") -> Descriptor:
        stream = io.BytesIO(content) if isinstance(content, bytes) else content
        draft = self.path / files.DRAFTS.replace("*", os.urandom(8).hex())
        checksum = hashlib.sha256()
        try:
            with draft.open("xb") as file:
                while chunk := stream.read(1 << 20):
                    checksum.update(chunk)
                    file.write(chunk)
                blob = Descriptor(media_type, f"sha256:{checksum.hexdigest()}", file.tell())
            draft.replace(self.blob_path(blob.digest))
        finally:
            draft.unlink(missing_ok=True)
        return blob

    def put_manifest(self, raw: RawManifest, names: Sequence[str] = ("",)) -> None:
        """List a manifest or an index, whose blobs are all here, in place of any of these names."""
        self.name(dict.fromkeys(names, self.put_blob(raw.content, raw.media_type)))

    def name(self, manifests: Mapping[str, Descriptor]) -> None:
        """List manifests that are here under these names, in place of any that had them."""
        index, names = self._read_index(), {*manifests} - {""}
        kept = [it for it in index.get("manifests") or () if _name_of(it) not in names]
        added = [
            msgspec.to_builtins(blob) | ({"annotations": {_NAME: name}} if name else {})
            for name, blob in manifests.items()
        ]
        unlisted = [it for it in added if _name_of(it) or it not in kept]
        self._write_index(index | {"manifests": [*kept, *unlisted]})

    def _add_saved(self, image: _Saved, blobs: Mapping[str, Descriptor]) -> None:
        def described(name: str, media_type: str = "") -> Descriptor:
            if not (blob := blobs.get(posixpath.normpath(name))):
                raise RegistryError(f"it lacks {name}, which its manifest.json lists")
            with self.blob_path(blob.digest).open("rb") as file:
                media_type = media_type or _LAYERS.get(file.read(2), _PLAIN_LAYER)
            return Descriptor(media_type, blob.digest, blob.size)

        config = described(image.config, registry.CONFIG)
        layers = [described(name) for name in image.layers or ()]
        content = msgspec.json.encode(Manifest(2, registry.IMAGE, config, layers))
        raw = RawManifest(content, registry.IMAGE, registry.digest_of(content))
        self.put_manifest(raw, image.repo_tags or [""])

    def _read_index(self) -> Object:
        return msgspec.json.decode(files.read(self._index), type=Object)

    def _write_index(self, index: Object) -> None:
        files.write(self._index, msgspec.json.encode(index))


def _name_of(item: Object) -> str:
    return str(dig(item, "annotations", _FULL_NAME) or dig(item, "annotations", _NAME) or "")
