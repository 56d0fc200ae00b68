"""Building the image of a mirrored catalog, for every platform of its base."""

import asyncio
import posixpath
import re
from collections.abc import Sequence
from pathlib import Path

import msgspec

from olmkit.catalog.image import CONFIGS_LABEL, DATABASE_LABEL, catalog_files
from olmkit.catalog.model import Catalog
from olmkit.errors import InputError
from olmkit.objects import Object, dig
from olmkit.oci import image as images
from olmkit.oci import layers, registry
from olmkit.oci.manifests import Parts, read_parts
from olmkit.oci.reference import Reference
from olmkit.oci.registry import Descriptor, Manifest, Platform, RawManifest, Registries

FILTERED_LABEL = "olmkit.filtered"
"""On a catalog image that holds only a part of its source."""

_FOLDER = "/configs"
_ARCHITECTURES = ("amd64", "arm64", "ppc64le", "s390x")
_CACHE_FLAG = re.compile(r"\s*--cache-(?:dir[= ]\S+|enforce-integrity(?:=\w+)?)")


class Base:
    """An image with opm, which may hold a catalog already. With no reference it is `scratch`."""

    def __init__(self, reference: Reference | None, variants: Sequence[images.Image] = ()) -> None:
        self.reference, self._variants = reference, variants
        first = variants[0].labels if variants else {}
        self._has_catalog = CONFIGS_LABEL in first
        self.folder = posixpath.normpath(f"/{first.get(CONFIGS_LABEL, _FOLDER).lstrip('/')}")
        if DATABASE_LABEL in first or self.folder == "/":
            raise InputError(f"{reference} cannot be a base, so name another with --base-image")

    @classmethod
    async def read(cls, registries: Registries, reference: Reference) -> "Base":
        """Attestations are left out, since they would not be true of the new image."""
        manifests = (await read_parts(registries, reference)).manifests
        found = [
            await images.inspect(registries, str(reference.pinned(raw.digest)))
            for raw in manifests
            if msgspec.json.decode(raw.content, type=Manifest).config
        ]
        variants = [it for it in found if it.config.get("os") not in (None, "unknown")]
        if not variants:
            raise InputError(f"{reference} has no image that a node could run")
        return cls(reference, variants)

    @property
    def has_server(self) -> bool:
        """Whether an image that is built on it can be run."""
        return any(not self._has_catalog or has_command(it) for it in self._variants)

    async def build(self, catalog: Catalog, scratch: Path, *, is_filtered: bool) -> Parts:
        """The same catalog gives the same digest. The new blobs are written in `scratch`."""
        inside = self.folder.lstrip("/")
        contents = catalog_files(catalog, inside)
        if self._has_catalog:
            contents[f"{inside}/.wh..wh..opq"] = b""  # a whiteout, which hides the base's catalog
        layer, diff_id = await asyncio.to_thread(layers.pack, contents, scratch / "layer")
        parts = Parts(own={layer.digest: (scratch / "layer").replace(scratch / layer.digest[7:])})
        labels = {CONFIGS_LABEL: self.folder} | ({FILTERED_LABEL: "true"} if is_filtered else {})
        empty = [({"os": "linux", "architecture": it}, ()) for it in _ARCHITECTURES]
        listed = []
        for start, inherited in [(it.config, it.layers) for it in self._variants] or empty:
            settings = self._command(start) if self._variants else {}
            raw, config, content = images.stack(start, inherited, layer, diff_id, labels, settings)
            parts.own[config.digest] = scratch / config.digest[7:]
            parts.own[config.digest].write_bytes(content)
            parts.blobs |= {blob.digest: blob for blob in (*inherited, layer, config)}
            parts.manifests.append(raw)
            platform = msgspec.convert(start, Platform)
            listed.append(Descriptor(raw.media_type, raw.digest, len(raw.content), platform))
        if len(listed) > 1:
            content = msgspec.json.encode(Manifest(2, registry.INDEX, manifests=listed))
            parts.manifests.append(
                RawManifest(content, registry.INDEX, registry.digest_of(content))
            )
        return parts

    def _command(self, config: Object) -> Object:
        if not self._has_catalog:
            return {"Entrypoint": ["/bin/opm"], "Cmd": ["serve", self.folder]}
        commands = {key: dig(config, "config", key) for key in ("Entrypoint", "Cmd")}
        return {key: without_cache(words) for key, words in commands.items() if words}


def has_command(image: images.Image) -> bool:
    return any(dig(image.config, "config", key) for key in ("Entrypoint", "Cmd"))


def without_cache(words: Sequence[str]) -> list[str]:
    """opm refuses to serve with a cache of other content. With none, it makes one as it starts."""
    values = {index + 1 for index, word in enumerate(words) if word == "--cache-dir"}
    kept = (word for index, word in enumerate(words) if not {index, index + 1} & values)
    return [rest for word in kept if (rest := _CACHE_FLAG.sub("", word))]
