"""Fetching releases from conda-forge. A release enters the cache only verified and whole."""

import asyncio
import contextvars
import hashlib
import os
import re
import shutil
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path
from types import SimpleNamespace

import filelock
import rattler
from rattler import exceptions, package_streaming

from olmkit import events, tasks
from olmkit.errors import InputError, OlmkitError
from olmkit.sandbox.binaries.releases import OLDEST_VERSION, Release, dotted, numbers

_TRIES = 3
_SILENCE_SECONDS = 90
_INDEX_SECONDS = 300
_OFFLINE = "run the command again, or name a folder of binaries with --binaries"


async def download(releases: Sequence[Release], cache: Path) -> None:
    """Put these releases in the cache. Only one process at a time writes to it."""
    cache.mkdir(parents=True, exist_ok=True)
    lock, scratch = filelock.AsyncFileLock(cache / "download.lock"), cache / "partial"
    try:
        await lock.acquire(blocking=False)
    except filelock.Timeout:
        with events.task("Waiting for another olmkit's download"):
            await lock.acquire()
    try:
        shutil.rmtree(scratch, ignore_errors=True)  # left by a run that was killed
        scratch.mkdir()
        # The process that held the lock before may have fetched them.
        if missing := [release for release in releases if not release.cached(cache)]:
            records = await _query(missing, scratch)
            chosen = [(release, _choose(release, records)) for release in missing]
            await tasks.gather(*(_fetch(*choice, cache, scratch) for choice in chosen))
    finally:
        shutil.rmtree(scratch, ignore_errors=True)
        await lock.release()


async def _query(releases: Sequence[Release], scratch: Path) -> list[rattler.RepoDataRecord]:
    names = [release.package.name for release in releases]
    channel = os.environ.get("OLMKIT_CONDA_CHANNEL") or "conda-forge"
    platform = rattler.Subdir.current()
    with events.task("Reading the list of Kubernetes releases"):
        try:
            gateway = rattler.Gateway(cache_dir=scratch / "index")
            async with asyncio.timeout(_INDEX_SECONDS):
                found = await gateway.query([channel], [platform], names, recursive=False)
        except (exceptions.GatewayError, exceptions.InvalidChannelError, TimeoutError) as error:
            raise _failure("read the list of releases", error) from error
    return [record for records in found for record in records]


def _choose(release: Release, records: Sequence[rattler.RepoDataRecord]) -> rattler.RepoDataRecord:
    available = {
        version: record
        for record in sorted(records, key=lambda record: record.build_number)
        if record.name.normalized == release.package.name
        and (version := numbers(str(record.version))) >= OLDEST_VERSION
    }
    if matching := list(filter(release.covers, available)):
        return available[max(matching)]
    if not available:
        raise OlmkitError(
            f"there is no build of {release.package.title} for this platform to download; "
            "name a folder of binaries with --binaries"
        )
    patches = [version for version in available if version[:2] == release.version[:2]]
    choices = sorted(patches or {version[:2] for version in available})
    raise InputError(f"{release} is not available; choose from {', '.join(map(dotted, choices))}")


async def _fetch(
    wanted: Release, record: rattler.RepoDataRecord, cache: Path, scratch: Path
) -> None:
    release = Release(wanted.package, numbers(str(record.version)))
    archive = scratch / Path(record.file_name).name
    with events.task(f"Downloading {release}", total=record.size, unit="bytes") as progress:
        for tries_left in reversed(range(_TRIES)):
            try:
                digest = await _save(record.url, archive, progress)
                break
            except (OSError, RuntimeError) as error:
                if not tries_left:
                    raise _failure(f"download {release}", error) from error
        if digest != record.sha256:
            raise OlmkitError(f"the download of {release} does not match its checksum; {_OFFLINE}")
        progress.waiting("unpacking")
        # A thread cannot be cancelled. The pool waits for it, before the scratch folder is deleted.
        with ThreadPoolExecutor(1) as pool:
            await asyncio.wrap_future(pool.submit(_unpack, archive, release, cache))


async def _save(url: str, path: Path, progress: events.Task) -> bytes:
    """Download to `path`, and return the SHA-256. It times out on silence, not on a slow link."""
    digest, progress.done = hashlib.sha256(), 0
    loop, context = asyncio.get_running_loop(), contextvars.copy_context()

    def advance(size: int) -> None:
        with suppress(RuntimeError):  # the download has ended meanwhile
            silence.reschedule(loop.time() + _SILENCE_SECONDS)
        progress.advance(size)

    def write(chunk: bytes) -> None:  # rattler calls this in a thread of its own
        stream.write(chunk)
        digest.update(chunk)
        loop.call_soon_threadsafe(advance, len(chunk), context=context)

    with path.open("wb") as stream:
        async with asyncio.timeout(_SILENCE_SECONDS) as silence:
            writer = SimpleNamespace(write=write)
            await package_streaming.download_to_writer(rattler.Client(), url, writer)
    return digest.digest()


def _failure(action: str, error: Exception) -> OlmkitError:
    cause = re.sub(r"\s*Caused by:", ":", str(error)) or "no answer in time"
    cause = cause.replace("error decoding response body", "the answer was cut off")
    return OlmkitError(f"cannot {action}: {cause}; {_OFFLINE}")


def _unpack(archive: Path, release: Release, cache: Path) -> None:
    """Keep only the programs: they are written in Go, and need nothing from other packages."""
    whole, kept = (archive.with_name(f"{archive.name}.{part}") for part in ("whole", "kept"))
    try:
        package_streaming.extract(archive, whole)
    except (exceptions.ExtractError, OSError) as error:
        raise OlmkitError(f"cannot unpack {release} in {cache}: {error}") from error
    kept.mkdir()
    for program in release.package.programs:
        (whole / "bin" / program).rename(kept / program)
    shutil.rmtree(release.folder(cache), ignore_errors=True)  # it may have lost a program
    kept.rename(release.folder(cache))
