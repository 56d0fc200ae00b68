"""A file-based catalog stored on a cluster, for upstream's OLM and the built-in one alike.

The blobs are one gzipped JSON stream, cut into ConfigMaps. Annotations on a
CatalogSource list them in order. Their names come from the content, so changing a catalog is one
write to its CatalogSource, and no reader sees a mix of two versions.
"""

import base64
import gzip
import hashlib
import zlib
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

import msgspec

from olmkit.errors import OlmkitError
from olmkit.kube.kinds import CONFIG_MAP
from olmkit.objects import Object, annotations_of, dig, ref

FORMAT = "olmkit.catalog-format"
PARTS = "olmkit.catalog-configmaps"
"""The CatalogSource's annotation that lists its ConfigMaps, which are in its own namespace."""
SOURCE = "olmkit.catalog"
"""The label by which a ConfigMap names its CatalogSource."""
KEY = "catalog.json.gz.part"

_VERSION = "1"
_PART_BYTES = 768 << 10  # as base64, a ConfigMap's limit of 1 MiB
MAX_BYTES = 512 << 20
"""The most that a stored catalog may unpack to."""


@dataclass(frozen=True, slots=True)
class Packed:
    config_maps: list[Object]
    annotations: dict[str, str]
    """For the CatalogSource."""


def pack(blobs: Iterable[Object], source: str, namespace: str) -> Packed:
    """The objects that store a catalog for the CatalogSource named `source`."""
    stream = b"".join(msgspec.json.encode(blob) + b"\n" for blob in blobs)
    if len(stream) > MAX_BYTES:
        limit = f"the limit of {MAX_BYTES >> 20} MiB for ConfigMaps"
        raise OlmkitError(f"the catalog is larger than {limit}; push it as an image")
    data = gzip.compress(stream, compresslevel=4, mtime=0)
    digest = hashlib.sha256(data).hexdigest()[:10]
    parts = {
        f"{source}-{digest}-{index}": data[start : start + _PART_BYTES]
        for index, start in enumerate(range(0, len(data), _PART_BYTES))
    }
    config_maps = [
        CONFIG_MAP.new(
            name,
            namespace,
            metadata={"labels": {SOURCE: source}},
            binaryData={KEY: base64.b64encode(part).decode()},
        )
        for name, part in parts.items()
    ]
    return Packed(config_maps, {FORMAT: _VERSION, PARTS: ",".join(parts)})


def part_names(source: Object) -> list[str]:
    """The ConfigMaps of a CatalogSource, in order; none if olmkit did not store its catalog."""
    annotations = annotations_of(source)
    if annotations.get(FORMAT, _VERSION) != _VERSION:
        raise OlmkitError(
            f"{ref(source)} is stored in format {annotations[FORMAT]}, and this olmkit reads "
            f"format {_VERSION}; upgrade olmkit"
        )
    return [name for name in annotations.get(PARTS, "").split(",") if name]


def unpack(config_maps: Sequence[Object]) -> list[Object]:
    """The blobs in the ConfigMaps that `part_names` lists."""
    inflater = zlib.decompressobj(wbits=31)
    try:
        parts = (base64.b64decode(dig(part, "binaryData", KEY, default="")) for part in config_maps)
        stream = inflater.decompress(b"".join(parts), MAX_BYTES + 1)
        if len(stream) > MAX_BYTES:
            raise ValueError(f"it is larger than the limit of {MAX_BYTES >> 20} MiB")
        if not inflater.eof:
            raise ValueError("it is cut short")
        return msgspec.json.Decoder(Object).decode_lines(stream)
    except (ValueError, zlib.error, msgspec.DecodeError) as error:
        where = ", ".join(map(ref, config_maps))
        raise OlmkitError(f"the catalog in {where} cannot be read: {error}") from None
