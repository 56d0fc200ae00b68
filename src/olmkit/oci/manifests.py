"""All the parts of an image: its manifest or index, the manifests below that, and their blobs."""

from dataclasses import dataclass, field
from pathlib import Path

import msgspec

from olmkit.oci import registry
from olmkit.oci.failures import RegistryError
from olmkit.oci.reference import Reference
from olmkit.oci.registry import Descriptor, Manifest, RawManifest, Registries

_MAX_MANIFESTS = 1000


@dataclass(slots=True)
class Parts:
    manifests: list[RawManifest] = field(default_factory=list)
    """Each comes after those that it lists, so the last is the one that the image's name names."""
    blobs: dict[str, Descriptor] = field(default_factory=dict)
    own: dict[str, Path] = field(default_factory=dict)
    """For an image that was just built, the files of the blobs that no registry has yet."""

    @property
    def digest(self) -> str:
        return self.manifests[-1].digest


async def read_parts(
    registries: Registries, reference: Reference, top: RawManifest | None = None
) -> Parts:
    """Read every manifest, whatever its platform. `top` is the first, if the caller has it."""
    parts, seen = Parts(), set()

    async def add(raw: RawManifest) -> None:
        manifest = _parse(reference, raw)
        for item in manifest.manifests or ():
            if item.digest not in seen:
                seen.add(item.digest)
                if len(seen) > _MAX_MANIFESTS:
                    raise RegistryError(f"{reference} has more than {_MAX_MANIFESTS} manifests")
                await add(await registries.get_manifest(reference.pinned(item.digest)))
        blobs = [manifest.config, *(manifest.layers or ())] if manifest.config else []
        parts.blobs |= {blob.digest: blob for blob in blobs}
        parts.manifests.append(raw._replace(media_type=_media_type(manifest, raw)))

    await add(top or await registries.get_manifest(reference))
    return parts


def _parse(reference: Reference, raw: RawManifest) -> Manifest:
    try:
        manifest = msgspec.json.decode(raw.content, type=Manifest)
    except (msgspec.DecodeError, RecursionError) as error:
        raise RegistryError(f"{reference} has an unreadable manifest: {error}") from None
    if manifest.config is None and manifest.manifests is None:
        raise RegistryError(f"{reference} is not an image in the OCI or Docker schema 2 format")
    return manifest


def _media_type(manifest: Manifest, raw: RawManifest) -> str:
    """An OCI manifest need not state its type, and a file has no header that would."""
    by_shape = registry.IMAGE if manifest.config else registry.INDEX
    by_header = raw.media_type if raw.media_type in registry.MANIFEST_TYPES else ""
    return manifest.media_type or by_header or by_shape
