"""Copying images with every platform and byte for byte, so that their digests hold.

A blob is streamed, and is sent once however many images have it. A manifest is written after all
that it names, so an image that can be found is whole, and a copy that was killed can be resumed.
"""

import asyncio
from collections import defaultdict
from collections.abc import Awaitable, Callable, Iterable, Sequence
from contextlib import aclosing
from dataclasses import dataclass, field
from functools import partial

from olmkit import events, tasks
from olmkit.errors import OlmkitError
from olmkit.oci import image as images
from olmkit.oci.connection import Chunks
from olmkit.oci.failures import NotFoundError
from olmkit.oci.folder import read_file
from olmkit.oci.manifests import Parts, read_parts
from olmkit.oci.reference import Reference
from olmkit.oci.registry import Descriptor, RawManifest, Registries

_IMAGES_AT_ONCE = 16
_BLOBS_AT_ONCE = 16


@dataclass(eq=False, slots=True)
class Copy:
    """One image to copy, and how that went."""

    source: Reference
    target: Reference
    """It has a tag, since a registry may delete an image that has none."""
    parts: Parts | None = None
    """Given for an image that was built on `source`."""
    digest: str = ""
    replaces: str | None = None
    """The digest that the target's tag names, or "" for none. If it has moved since, it is left."""
    was_there: bool = False
    error: OlmkitError | None = None
    top: RawManifest | None = field(default=None, repr=False)


@dataclass(frozen=True, slots=True)
class Sizes:
    """In bytes. A blob counts once, however many images have it."""

    total: int | None
    """None if every image was there, so that their manifests were not read."""
    new: int


async def copy_images(
    source: Registries,
    destination: Registries,
    *stages: Sequence[Copy],
    dry_run: bool = False,
) -> Sizes:
    """Copy the images of each stage before any of the next. One that fails stops no other."""
    copier, copies = _Copier(source, destination), [it for stage in stages for it in stage]
    with events.task("Comparing the images with the destination", total=len(copies)) as task:
        await _for_each(copies, copier.compare, task.advance)
        if not dry_run and all(it.was_there or it.error for it in copies):
            return Sizes(None, 0)
        await _for_each(copies, copier.read)
        await _for_each(copies, copier.find_blobs)
    sizes = copier.sizes(copies)
    if not dry_run:
        with events.task("Copying the images", total=sizes.new, unit="bytes") as task:
            for stage in stages:
                await _for_each(stage, partial(copier.write, advance=task.advance))
    return sizes


async def _for_each(
    copies: Iterable[Copy],
    step: Callable[[Copy], Awaitable[None]],
    advance: Callable[[], None] = lambda: None,
) -> None:
    async def attempt(copy: Copy) -> None:
        try:
            await step(copy)
        except OlmkitError as error:
            copy.error = error
        advance()

    await tasks.gather(*(attempt(it) for it in copies if not it.error), limit=_IMAGES_AT_ONCE)


class _Copier:
    def __init__(self, source: Registries, destination: Registries) -> None:
        self._source, self._destination = source, destination
        self._holders: dict[str, dict[str, Reference]] = defaultdict(dict)
        """For each blob's digest, an image of each scope of the destination that has the blob."""
        self._asked: set[tuple[str, str]] = set()
        self._locks: dict[str, asyncio.Lock] = defaultdict(asyncio.Lock)
        """By digest and by scope. Distribution may refuse a manifest while another request writes
        that manifest or one of its parts."""
        self._slots = asyncio.Semaphore(_BLOBS_AT_ONCE)

    async def compare(self, copy: Copy) -> None:
        """A digest costs one request. A tag may have moved, so its source is asked too."""
        copy.digest = copy.parts.digest if copy.parts else copy.source.digest
        if not copy.digest:
            copy.top = await self._source.get_manifest(copy.source)
            copy.digest = copy.top.digest
        copy.was_there = await self._destination.has_image(copy.target, copy.digest)

    async def read(self, copy: Copy) -> None:
        """An image that is there is read too, since a new one may share its blobs."""
        if copy.parts is None and copy.was_there:
            there = copy.target.pinned(copy.digest)
            copy.parts = await read_parts(self._destination, there, copy.top)
        elif copy.parts is None:
            copy.parts = await read_parts(self._source, copy.source, copy.top)
        if copy.was_there:
            for blob in _blobs(copy):
                self._note_held(copy, blob)

    async def find_blobs(self, copy: Copy) -> None:
        scope = self._destination.blob_scope(copy.target)
        for blob in _blobs(copy):
            if scope not in self._holders[blob.digest] and (scope, blob.digest) not in self._asked:
                self._asked.add((scope, blob.digest))
                if await self._destination.has_blob(copy.target, blob):
                    self._note_held(copy, blob)

    def sizes(self, copies: Iterable[Copy]) -> Sizes:
        total: dict[str, int] = {}
        new: dict[str, int] = {}
        for copy in copies:
            if copy.parts and not copy.error:
                manifests = {raw.digest: len(raw.content) for raw in copy.parts.manifests}
                total |= manifests | {blob.digest: blob.size for blob in _blobs(copy)}
                if not copy.was_there:
                    absent = (it for it in _blobs(copy) if not self._holders[it.digest])
                    new |= manifests | {blob.digest: blob.size for blob in absent}
        return Sizes(sum(total.values()), sum(new.values()))

    async def write(self, copy: Copy, advance: Callable[[int], None]) -> None:
        if copy.was_there or not copy.parts:
            return
        await tasks.gather(*(self._place(copy, blob, advance) for blob in _blobs(copy)))
        *listed, top = copy.parts.manifests
        async with self._locks[self._destination.blob_scope(copy.target)]:
            for raw in listed:
                await self._put(copy.target.pinned(raw.digest), raw)
            if copy.replaces is None or (
                copy.replaces == await self._destination.find_digest(copy.target)
            ):
                await self._put(copy.target, top)
        advance(sum(len(raw.content) for raw in copy.parts.manifests))

    async def _put(self, name: Reference, raw: RawManifest) -> None:
        async with self._locks[f"manifest {raw.digest}"]:
            await self._destination.put_manifest(name, raw)

    async def _place(self, copy: Copy, blob: Descriptor, advance: Callable[[int], None]) -> None:
        destination, holders = self._destination, self._holders[blob.digest]
        async with self._locks[blob.digest]:
            if destination.blob_scope(copy.target) in holders:
                return
            holder = next(iter(holders.values()), None)
            if holder and await destination.mount_blob(copy.target, blob, holder):
                self._note_held(copy, blob)
            else:
                await self._send(copy, blob, (lambda _: None) if holder else advance)

    async def _send(self, copy: Copy, blob: Descriptor, advance: Callable[[int], None]) -> None:
        shown = 0

        async def read() -> Chunks:
            nonlocal shown
            size = 0
            async with aclosing(await self._content(copy, blob)) as chunks:
                async for chunk in chunks:
                    yield chunk
                    size += len(chunk)
                    advance(max(size - shown, 0))  # a second attempt counts no byte twice
                    shown = max(size, shown)

        try:
            async with self._slots:
                await self._destination.write_blob(copy.target, blob, read)
        except NotFoundError:
            if not blob.urls:  # a foreign layer may be only at the address that its manifest gives
                raise
        else:
            self._note_held(copy, blob)

    async def _content(self, copy: Copy, blob: Descriptor) -> Chunks:
        """The layers of catalogs and bundles are in the cache, where they were put to be read."""
        own = copy.parts.own.get(blob.digest) if copy.parts else None
        if path := own or await images.find_cached(blob):
            return read_file(path)
        return self._source.read_blob(self._source.served_by(copy.source), blob)

    def _note_held(self, copy: Copy, blob: Descriptor) -> None:
        self._holders[blob.digest][self._destination.blob_scope(copy.target)] = copy.target


def _blobs(copy: Copy) -> Iterable[Descriptor]:
    return copy.parts.blobs.values() if copy.parts else ()
