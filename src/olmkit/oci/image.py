"""Pulling an image's files, and pushing files as an image, with no container engine."""

import asyncio
import hashlib
import json
import tempfile
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import msgspec

from olmkit import cache, events, files, tasks
from olmkit.errors import InputError
from olmkit.findings import Finding
from olmkit.objects import Object, dig
from olmkit.oci import layers, registry
from olmkit.oci.failures import RegistryError
from olmkit.oci.reference import Reference
from olmkit.oci.registry import MAX_MANIFEST_BYTES, Descriptor, Manifest, RawManifest, Registries

_DOCKER_LAYER = "application/vnd.docker.image.rootfs.diff.tar.gzip"


@dataclass(frozen=True, slots=True)
class Image:
    """One platform's image, without its layers' content."""

    reference: Reference
    digest: str
    """The digest of what the reference names, which may be an index."""
    config: Object
    layers: Sequence[Descriptor]
    platforms: Sequence[str]
    """All that the reference offers, such as `linux/arm64`."""

    @property
    def labels(self) -> dict[str, str]:
        return dig(self.config, "config", "Labels") or {}


async def inspect(registries: Registries, image: str) -> Image:
    reference = Reference.parse(image)
    manifest, digest = await registries.manifest(reference)
    # Build attestations sit in an index as images of the platform unknown/unknown.
    offered = {
        str(item.platform): item
        for item in reversed(manifest.manifests or ())
        if item.platform and item.platform.os != "unknown"
    }
    if manifest.manifests:
        chosen = offered.get(registries.options.platform) or manifest.manifests[0]
        manifest, _ = await registries.manifest(reference.pinned(chosen.digest))
    if manifest.config is None:
        raise RegistryError(f"{reference} is not an image in the OCI or Docker schema 2 format")
    if manifest.config.size > MAX_MANIFEST_BYTES:
        limit = f"{MAX_MANIFEST_BYTES >> 20} MiB"
        raise RegistryError(f"the configuration of {reference} is larger than the limit of {limit}")
    content = (await cached_blob(registries, reference, manifest.config)).read_bytes()
    try:
        config = msgspec.json.decode(content, type=Object)
    except (msgspec.DecodeError, RecursionError) as error:
        raise RegistryError(f"{reference} has an unreadable configuration: {error}") from None
    platforms = sorted(offered) or [f"{config.get('os')}/{config.get('architecture')}"]
    return Image(reference, digest, config, manifest.layers or (), platforms)


async def pull(
    registries: Registries,
    image: Image,
    *,
    only: Sequence[str] = (),
    limit: int = layers.MAX_UNPACKED_BYTES,
) -> Path:
    """The image's root, with the paths under `only` or all, as a folder of the cache.

    The folder appears whole or not at all, and is unpacked again if it has lost a file.
    """
    key = msgspec.json.encode([[layer.digest for layer in image.layers], only])
    root = cache.private_folder("images") / hashlib.sha256(key).hexdigest()[:32]
    if await asyncio.to_thread(_is_whole, root):
        return root
    size = sum(layer.size for layer in image.layers)
    if size > limit:
        raise RegistryError(f"{image.reference} is larger than the limit of {limit >> 20} MiB")
    with events.task(f"Pulling {image.reference}", total=size, unit="bytes") as task:
        downloads = (
            cached_blob(registries, image.reference, it, task.advance) for it in image.layers
        )
        blobs = await tasks.gather(*downloads, limit=4)
        try:
            await asyncio.to_thread(_unpack_whole, blobs, root, only, limit)
        except RegistryError as error:
            raise RegistryError(f"{image.reference}: {error}") from None
    return root


async def cached_blob(
    registries: Registries,
    reference: Reference,
    blob: Descriptor,
    advance: Callable[[int], None] = lambda _: None,
) -> Path:
    """The blob's file in the cache. Only a whole, verified blob ever has that name."""
    path = cache.private_folder("blobs").joinpath(*blob.digest.split(":"))
    if await find_cached(blob):
        advance(blob.size)
    else:
        open_stream = partial(files.replacing, path, private=True)
        await registries.get_blob(reference, blob, open_stream, advance)
    return path


async def find_cached(blob: Descriptor) -> Path | None:
    """The blob's file, if the cache has it undamaged."""
    path = cache.folder("blobs").joinpath(*blob.digest.split(":"))
    return path if await holds_blob(path, blob) else None


async def holds_blob(path: Path, blob: Descriptor) -> bool:
    """Whether the file exists, and has the blob's digest."""
    algorithm, _, expected = blob.digest.partition(":")
    return path.is_file() and await asyncio.to_thread(_checksum, path, algorithm) == expected


def _checksum(path: Path, algorithm: str) -> str:
    with path.open("rb") as stream:
        return hashlib.file_digest(stream, algorithm).hexdigest()


def _unpack_whole(blobs: Sequence[Path], root: Path, only: Sequence[str], limit: int) -> None:
    with tempfile.TemporaryDirectory(dir=root.parent, prefix=f".{root.name}-") as scratch:
        draft = Path(scratch, "root")
        draft.mkdir(0o700)
        layers.unpack(blobs, draft, only=only, limit=limit)
        files.write(root.with_suffix(".json"), _listing(draft), private=True)
        if root.exists() and not _is_whole(root):
            with suppress(FileNotFoundError):
                root.rename(Path(scratch, "damaged"))
        try:
            draft.rename(root)
        except OSError:
            if not root.exists():  # else another process has just finished the same work
                raise


def _is_whole(root: Path) -> bool:
    """Whether the folder has the files that were listed beside it when it was unpacked."""
    with suppress(OSError):
        return root.is_dir() and root.with_suffix(".json").read_bytes() == _listing(root)
    return False


def _listing(root: Path) -> bytes:
    found = (path for path in root.rglob("*") if path.is_file())
    sizes = sorted((path.relative_to(root).as_posix(), path.stat().st_size) for path in found)
    return json.dumps({"format": 1, "sizes": sizes}).encode()


async def push(
    registries: Registries,
    image: str,
    contents: Mapping[str, bytes | Path],
    *,
    labels: Mapping[str, str],
    base: Image | None = None,
    settings: Mapping[str, object] | None = None,
    objection: Callable[[Image], str | None] | None = None,
) -> Reference:
    """Push `contents`, keyed by relative path, as one layer on `base` or on nothing.

    `settings` override the image's run configuration, such as `Cmd`. The same input gives the
    same digest, by which the returned reference is pinned. If the tag names another image and
    `objection` describes that, nothing is pushed.
    """
    reference = Reference.parse(image)
    if reference.digest:
        raise InputError(f"{image}: push to a tag; the digest follows from the content")
    inherited = list(base.layers) if base else []
    with tempfile.TemporaryDirectory() as scratch:
        archive = Path(scratch, "layer")
        layer, diff_id = await asyncio.to_thread(layers.pack, contents, archive)
        system, _, architecture = registries.options.platform.partition("/")
        start = base.config if base else {"os": system, "architecture": architecture, "history": []}
        raw, config, content = stack(start, inherited, layer, diff_id, labels, settings or {})
        blobs = [*inherited, layer, config]
        own: dict[str, bytes | Path] = {layer.digest: archive, config.digest: content}
        if objection and await registries.find_digest(reference):
            async with Registries(registries.options, use_mirrors=False) as direct:
                tagged = await inspect(direct, str(reference))
            if tagged.digest != raw.digest and (what := objection(tagged)):
                raise _tag_in_use(tagged, what)
        size, origin = sum(blob.size for blob in blobs), base.reference if base else reference
        with events.task(f"Pushing {reference}", total=size, unit="bytes") as task:
            for blob in blobs:
                if not await registries.has_blob(reference, blob):
                    source = own.get(blob.digest) or await cached_blob(registries, origin, blob)
                    await registries.put_blob(reference, blob, source)
                task.advance(blob.size)
    await registries.put_manifest(reference, raw)
    return reference.pinned(raw.digest)


def stack(
    start: Object,
    inherited: Sequence[Descriptor],
    layer: Descriptor,
    diff_id: str,
    labels: Mapping[str, str],
    settings: Mapping[str, object],
) -> tuple[RawManifest, Descriptor, bytes]:
    """The manifest of an image with one more layer, and its configuration with its descriptor."""
    content = msgspec.json.encode(_extended(start, diff_id, labels, settings), order="sorted")
    config = Descriptor(registry.CONFIG, registry.digest_of(content), len(content))
    manifest = Manifest(2, registry.IMAGE, config, [*map(_as_oci, inherited), layer])
    encoded = msgspec.json.encode(manifest)
    return RawManifest(encoded, registry.IMAGE, registry.digest_of(encoded)), config, content


def _tag_in_use(tagged: Image, what: str) -> RegistryError:
    message = f"{tagged.reference} already names {what}, so nothing was pushed"
    evidence = [str(tagged.reference.pinned(tagged.digest))]
    fix = "Push to a new tag, or pass --overwrite to change what the users of this tag get."
    return RegistryError.of(Finding("tag-in-use", "error", message, evidence=evidence, fix=fix))


def _extended(
    config: Object, diff_id: str, labels: Mapping[str, str], settings: Mapping[str, object]
) -> Object:
    merged_labels = {**dig(config, "config", "Labels", default={}), **labels}
    diff_ids = [*dig(config, "rootfs", "diff_ids", default=()), diff_id]
    extended = config | {
        "config": {**dig(config, "config", default={}), **settings, "Labels": merged_labels},
        "rootfs": {"type": "layers", "diff_ids": diff_ids},
    }
    if config.get("history") is not None:  # where there is one, it must cover every layer
        extended["history"] = [*map(_without_nulls, config["history"]), {"created_by": "olmkit"}]
    return _without_nulls(extended | {"config": _without_nulls(extended["config"])})


def _without_nulls(fields: Object) -> Object:
    """Docker's format writes null for an unset field, which older releases of Quay refuse."""
    return {name: value for name, value in fields.items() if value is not None}


def _as_oci(layer: Descriptor) -> Descriptor:
    media_type = registry.GZIP_LAYER if layer.media_type == _DOCKER_LAYER else layer.media_type
    return Descriptor(media_type, layer.digest, layer.size)
