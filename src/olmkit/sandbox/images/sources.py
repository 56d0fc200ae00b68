"""Finding this machine's image in a registry or an OCI layout."""

import asyncio
from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Protocol

import msgspec

from olmkit import files
from olmkit.objects import Object
from olmkit.oci import image as oci_image
from olmkit.oci.failures import RegistryError
from olmkit.oci.reference import Reference
from olmkit.oci.registry import MAX_MANIFEST_BYTES, Descriptor, Manifest, Registries, digest_of
from olmkit.sandbox.images import platforms

_MAX_MANIFESTS = 32
Advance = Callable[[int], None]


class Source(Protocol):
    async def top(self) -> tuple[Manifest, str]:
        """The manifest or index that the image's name stands for now, and its digest."""

    async def manifest(self, item: Descriptor) -> Manifest: ...

    async def blob(self, blob: Descriptor, advance: Advance) -> Path: ...


@dataclass(frozen=True, slots=True)
class InRegistry:
    client: Registries
    reference: Reference
    downloads: defaultdict[str, asyncio.Lock]
    """By digest, so that a layer which several images share is downloaded once."""

    async def top(self) -> tuple[Manifest, str]:
        return await self.client.manifest(self.reference)

    async def manifest(self, item: Descriptor) -> Manifest:
        manifest, _ = await self.client.manifest(self.reference.pinned(item.digest))
        return manifest

    async def blob(self, blob: Descriptor, advance: Advance) -> Path:
        async with self.downloads[blob.digest]:
            return await oci_image.cached_blob(self.client, self.reference, blob, advance)


class _Settings(msgspec.Struct, rename="pascal", omit_defaults=True):
    user: str | None = None
    env: list[str] | None = None
    entrypoint: list[str] | None = None
    cmd: list[str] | None = None
    working_dir: str | None = None
    stop_signal: str | None = None
    volumes: Object | None = None


class _RootFs(msgspec.Struct):
    diff_ids: list[str] | None = None


class _Config(msgspec.Struct):
    rootfs: _RootFs
    os: str = ""
    architecture: str = ""
    config: _Settings | None = None

    @property
    def platform(self) -> str:
        """Runtimes take an image that names no platform to be for their own."""
        return f"{self.os or 'linux'}/{self.architecture or platforms.ARCHITECTURE}"


@dataclass(frozen=True, slots=True)
class Image:
    id: str
    """The digest of its configuration, which covers the content of its layers."""
    digest: str
    settings: Object
    layers: Sequence[Descriptor]
    diff_ids: Sequence[str]


async def find_image(name: str, source: Source) -> Image:
    """The image for this machine. An index may hold other indexes, as those of BuildKit do."""
    top, digest = await source.top()
    pending: list[Manifest | Descriptor] = [top]
    offered: list[str] = []
    for _ in range(_MAX_MANIFESTS):
        if not pending:
            break
        item = pending.pop(0)
        manifest = item if isinstance(item, Manifest) else await source.manifest(item)
        if manifest.manifests is not None:
            for child in sorted(manifest.manifests, key=_variant):
                if child.platform is None or str(child.platform) == platforms.PLATFORM:
                    pending.append(child)
                elif child.platform.os != "unknown":  # which marks a build's attestations
                    offered.append(str(child.platform))
            continue
        if manifest.config is None:
            raise RegistryError("it is not an image in the OCI or Docker schema 2 format")
        config = await _config(source, manifest.config)
        if config.platform == platforms.PLATFORM:
            layers, diff_ids = manifest.layers or (), config.rootfs.diff_ids or ()
            if len(layers) != len(diff_ids):
                raise RegistryError("its manifest and its configuration list different layers")
            settings = msgspec.to_builtins(config.config) or {}
            return Image(manifest.config.digest, digest, settings, layers, diff_ids)
        offered.append(config.platform)
    raise platforms.no_match(name, offered)


def _variant(item: Descriptor) -> str:
    """The lowest variant, such as amd64 before amd64/v3, runs on the most processors."""
    return item.platform.variant if item.platform else ""


async def _config(source: Source, blob: Descriptor) -> _Config:
    if blob.size > MAX_MANIFEST_BYTES:
        limit = f"{MAX_MANIFEST_BYTES >> 20} MiB"
        raise RegistryError(f"its configuration is larger than the limit of {limit}")
    content = files.read(await source.blob(blob, lambda _: None), limit=MAX_MANIFEST_BYTES)
    if digest_of(content, blob.digest.partition(":")[0]) != blob.digest:
        raise RegistryError(f"its configuration does not match the digest {blob.digest}")
    try:
        return msgspec.json.decode(content, type=_Config)
    except (msgspec.DecodeError, RecursionError) as error:
        raise RegistryError(
            f"its configuration is not that of a container image: {error}"
        ) from None
