"""The record of what a ClusterExtension installed, which upstream keeps as a Helm release.

It is gzipped JSON in a Secret of `olmv1-system`. What does not fit goes into further Secrets, which
are named after their content and written first, so that a kill leaves the old record or the new.
"""

import base64
import gzip
import hashlib
import zlib
from typing import NamedTuple

import msgspec

from olmkit import tasks
from olmkit.api import v1
from olmkit.errors import OlmkitError
from olmkit.kube import kinds, prune
from olmkit.kube.client import Client
from olmkit.objects import Object, annotations_of, dig, name_of, owner_reference, owners_of, uid_of

_LABEL = "olmkit.release"
_PARTS = "olmkit.release-secrets"
_TYPE = "olmkit/release.v1"
_PART_BYTES = 768 << 10


class Bundle(NamedTuple):
    name: str
    version: str
    image: str


class Release(msgspec.Struct, frozen=True):
    bundle: Bundle | None
    """None if no install has succeeded yet."""
    objects: list[Object]
    """Those of `bundle`, or else of the last attempt."""
    failed: bool = False
    """Whether the last attempt stopped midway, so that the cluster may hold parts of it."""


async def load(client: Client, extension: Object) -> Release | None:
    """An extension inherits the record of a namesake only if that was deleted with orphaning."""
    first = await client.get(kinds.SECRET, _name(extension), v1.NAMESPACE)
    if first is None or any(owner["uid"] != uid_of(extension) for owner in owners_of(first)):
        return None
    names = annotations_of(first).get(_PARTS, "").split()
    rest = await tasks.gather(*(client.get(kinds.SECRET, name, v1.NAMESPACE) for name in names))
    try:
        parts = (base64.b64decode(dig(it, "data", "part", default="")) for it in (first, *rest))
        return msgspec.json.decode(gzip.decompress(b"".join(parts)), type=Release)
    except (OSError, EOFError, zlib.error, msgspec.DecodeError) as error:
        where = f"Secret {v1.NAMESPACE}/{name_of(first)}"
        raise OlmkitError(f"the release in {where} cannot be read: {error}") from None


async def save(client: Client, extension: Object, release: Release) -> None:
    data = gzip.compress(msgspec.json.encode(release), compresslevel=1, mtime=0)
    first, *rest = (data[start : start + _PART_BYTES] for start in range(0, len(data), _PART_BYTES))
    name, labels = _name(extension), {_LABEL: name_of(extension)}
    parts = {f"{name}.{hashlib.sha256(part).hexdigest()[:12]}": part for part in rest}

    async def write(secret: str, part: bytes, annotations: dict[str, str]) -> None:
        owners = [owner_reference(extension)]
        metadata = {"labels": labels, "annotations": annotations, "ownerReferences": owners}
        content = {"type": _TYPE, "data": {"part": base64.b64encode(part).decode()}}
        await client.put(kinds.SECRET.new(secret, v1.NAMESPACE, metadata=metadata, **content))

    await tasks.gather(*(write(secret, part, {}) for secret, part in parts.items()))
    await write(name, first, {_PARTS: " ".join(parts)})
    stored = await client.list(kinds.SECRET, v1.NAMESPACE, labels=labels, metadata_only=True)
    await prune.delete(client, (it for it in stored if name_of(it) not in (name, *parts)))


def _name(extension: Object) -> str:
    return f"olmkit-release.{name_of(extension)}"[:253]
