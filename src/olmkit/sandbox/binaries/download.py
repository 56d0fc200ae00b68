"""Fetching releases from conda-forge. A release enters the cache verified and whole, or not."""

import asyncio
import hashlib
import os
import re
import shutil
from collections.abc import AsyncIterator, Sequence
from contextlib import asynccontextmanager
from pathlib import Path

import aiohttp
import filelock
import rattler
from rattler import exceptions, package_streaming
from yarl import URL

from olmkit import events, http, tasks
from olmkit.errors import InputError, OlmkitError
from olmkit.sandbox.binaries.releases import Release, Version, dotted, numbers

_TRIES = 3
_INDEX_SECONDS = 300
_OFFLINE = "run the command again, or name a folder of binaries with --binaries"


async def download(releases: Sequence[Release], cache: Path, *, oldest: Version) -> None:
    """Put these releases in the cache. `oldest` is the first Kubernetes worth offering."""
    async with _turn(cache) as scratch:
        # Whoever had the turn before may have fetched them.
        if missing := [release for release in releases if not release.cached(cache)]:
            records = await _query(missing, scratch)
            chosen = [(release, _choose(release, records, oldest)) for release in missing]
            await tasks.gather(*(_fetch(*choice, cache, scratch) for choice in chosen))


@asynccontextmanager
async def _turn(cache: Path) -> AsyncIterator[Path]:
    """The sole right to write to the cache, and a scratch folder that goes with it."""
    cache.mkdir(parents=True, exist_ok=True)
    lock = filelock.FileLock(cache / "download.lock", blocking=False)
    if not _acquired(lock):
        with events.task("Waiting for another olmkit's download"):
            backoff = http.Backoff(float("inf"), longest=0.5)
            while not _acquired(lock):
                await backoff.pause()
    scratch = cache / "partial"
    try:
        shutil.rmtree(scratch, ignore_errors=True)  # left by a run that was killed
        scratch.mkdir()
        yield scratch
    finally:
        shutil.rmtree(scratch, ignore_errors=True)
        lock.release()


def _acquired(lock: filelock.BaseFileLock) -> bool:
    try:
        lock.acquire()
    except filelock.Timeout:
        return False
    return True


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
            cause = re.sub(r"\s*Caused by:", ":", str(error)) or "no answer in time"
            raise OlmkitError(f"cannot read the list of releases: {cause}; {_OFFLINE}") from error
    return [record for records in found for record in records]


def _choose(
    release: Release, records: Sequence[rattler.RepoDataRecord], oldest: Version
) -> rattler.RepoDataRecord:
    offered = {
        numbers(str(record.version)): record
        for record in sorted(records, key=lambda record: record.build_number)
        if record.name.normalized == release.package.name and numbers(str(record.version)) >= oldest
    }
    if matching := list(filter(release.covers, offered)):
        return offered[max(matching)]
    if not offered:
        raise OlmkitError(
            f"there is no build of {release.package.title} for this platform to download; "
            "name a folder of binaries with --binaries"
        )
    patches = [version for version in offered if version[:2] == release.version[:2]]
    choices = sorted(patches or {version[:2] for version in offered})
    raise InputError(f"{release} is not available; choose from {', '.join(map(dotted, choices))}")


async def _fetch(
    wanted: Release, record: rattler.RepoDataRecord, cache: Path, scratch: Path
) -> None:
    release = Release(wanted.package, numbers(str(record.version)))
    archive = scratch / Path(record.file_name).name
    with events.task(f"Downloading {release}", total=record.size, unit="bytes") as progress:
        for tries_left in reversed(range(_TRIES)):
            try:
                digest = await _save(URL(record.url), archive, progress)
                break
            except (aiohttp.ClientError, TimeoutError) as error:
                if not tries_left:
                    message = f"cannot download {release}: {http.describe(error)}; {_OFFLINE}"
                    raise OlmkitError(message) from error
        if digest != record.sha256:
            raise OlmkitError(f"the download of {release} does not match its checksum; {_OFFLINE}")
        progress.waiting("unpacking")
        await asyncio.to_thread(_unpack, archive, release, cache)


async def _save(url: URL, path: Path, progress: events.Task) -> bytes:
    """Write the answer to `path`, and return its SHA-256."""
    digest, progress.done = hashlib.sha256(), 0
    async with http.session() as session, session.get(url, raise_for_status=True) as reply:
        with path.open("wb") as stream:
            async for chunk in reply.content.iter_chunked(1 << 20):
                stream.write(chunk)
                digest.update(chunk)
                progress.advance(len(chunk))
    return digest.digest()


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
