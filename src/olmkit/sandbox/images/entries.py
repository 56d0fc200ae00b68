"""Unpacked images in the cache, which any number of olmkit processes share.

An entry is a folder named by the image's id. It is whole once it has its listing, which is written
last. A sandbox holds the entries that it uses, so that nothing deletes them under its containers.
"""

import asyncio
import json
import shutil
import threading
import time
from collections.abc import Awaitable, Callable, Sequence
from contextlib import suppress
from pathlib import Path

import filelock

from olmkit import cache, files
from olmkit.sandbox.images import rootfs
from olmkit.sandbox.images.unpacked import LISTING, ROOT

KEPT_DAYS = 7
_FORMAT = 1


def path_of(image_id: str) -> Path:
    return cache.private_folder("containers") / image_id.replace(":", "-")


async def fill(entry: Path, layers: Callable[[], Awaitable[Sequence[tuple[Path, str]]]]) -> None:
    """Make a held entry whole. `layers` is called only if no one else has done the work."""
    async with filelock.AsyncFileLock(entry / "unpack.lock", run_in_executor=False):
        if await asyncio.to_thread(_is_whole, entry):
            (entry / LISTING).touch()
            return
        found, cancelled = await layers(), threading.Event()
        work = asyncio.create_task(asyncio.to_thread(_unpack, entry, found, cancelled))
        try:
            await asyncio.shield(work)
        finally:
            cancelled.set()
            await asyncio.wait([work])  # the lock must outlast the thread


def remove_stale() -> None:
    """Delete what a killed process left unfinished, and images that are no longer used."""

    def is_stale(entry: Path) -> bool:
        with suppress(OSError):
            return (entry / LISTING).stat().st_mtime < time.time() - KEPT_DAYS * 86400
        return True

    def is_abandoned(blob: Path) -> bool:
        with suppress(OSError):
            return blob.match(files.DRAFTS) and blob.stat().st_mtime < time.time() - 3600
        return False

    cache.clear("containers", only=is_stale)
    cache.clear("blobs", only=is_abandoned)


def _unpack(entry: Path, layers: Sequence[tuple[Path, str]], cancelled: threading.Event) -> None:
    def check_in() -> None:
        if cancelled.is_set():
            raise asyncio.CancelledError

    (entry / LISTING).unlink(missing_ok=True)
    shutil.rmtree(entry / ROOT, ignore_errors=True)
    try:
        listing = {"format": _FORMAT, "files": rootfs.unpack(layers, entry / ROOT, check_in)}
    except BaseException:
        shutil.rmtree(entry / ROOT, ignore_errors=True)
        raise
    files.write(entry / LISTING, json.dumps(listing), private=True)


def _is_whole(entry: Path) -> bool:
    """Whether every listed file is there. A cleaner of old files, or a power cut, may take some."""
    with suppress(OSError, ValueError):
        listing, root = json.loads((entry / LISTING).read_bytes()), entry / ROOT
        return listing["format"] == _FORMAT and all(
            size in ((root / name).lstat().st_size, None)
            for name, (*_, size) in listing["files"].items()
        )
    return False
