"""Fetching releases from conda-forge. A release enters the cache only verified and whole."""

import asyncio
import hashlib
import os
import re
import shutil
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from urllib.parse import urlsplit
from urllib.request import url2pathname

import aiohttp
import rattler
from rattler import exceptions, package_streaming
from rattler.networking.middleware import AuthenticationMiddleware

from olmkit import events, http, locks, tasks
from olmkit.errors import InputError, OlmkitError
from olmkit.sandbox.binaries.releases import Release, dotted, numbers

_TRIES = 3
_SILENCE_SECONDS = 90
_BUSY_SECONDS = 240
_INDEX_SECONDS = 300
_OFFLINE = "run the command again, or name a folder of binaries with --binaries"


async def download(releases: Sequence[Release], cache: Path) -> None:
    """Put these releases in the cache. Only one process at a time writes to it."""
    cache.mkdir(parents=True, exist_ok=True)
    scratch = cache / "partial"
    async with locks.holding(cache / "download.lock", "Waiting for another olmkit's download"):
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


async def _query(releases: Sequence[Release], scratch: Path) -> list[rattler.RepoDataRecord]:
    names = [release.package.name for release in releases]
    channel = os.environ.get("OLMKIT_CONDA_CHANNEL") or "conda-forge"
    platform = rattler.Subdir.current()
    with events.task("Reading the list of Kubernetes releases"):
        # The middleware gives the logins that conda's clients have, such as those in ~/.netrc.
        client = rattler.Client([AuthenticationMiddleware()])
        backoff = http.Backoff(_BUSY_SECONDS, longest=30)
        while True:
            try:
                gateway = rattler.Gateway(cache_dir=scratch / "index", client=client)
                async with asyncio.timeout(_INDEX_SECONDS):
                    found = await gateway.query([channel], [platform], names, recursive=False)
                return [record for records in found for record in records]
            except (exceptions.GatewayError, exceptions.InvalidChannelError, TimeoutError) as error:
                # rattler hides the answer's headers, so growing pauses stand in for Retry-After.
                if "429 Too Many Requests" not in str(error) or not await backoff.pause("1"):
                    cause = re.sub(r"\s*Caused by:", ":", str(error)) or "no answer in time"
                    raise _failure("read the list of releases", cause) from error


def _choose(release: Release, records: Sequence[rattler.RepoDataRecord]) -> rattler.RepoDataRecord:
    available = {
        version: record
        for record in sorted(records, key=lambda record: record.build_number)
        if record.name.normalized == release.package.name
        and (version := numbers(str(record.version)))
        and version >= release.package.oldest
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
        try:
            await _save(record.url, archive, progress)
        except (aiohttp.ClientError, OSError) as error:
            raise _failure(f"download {release}", http.describe(error)) from error
        if not await asyncio.to_thread(_is_intact, archive, record):
            raise OlmkitError(f"the download of {release} does not match its checksum; {_OFFLINE}")
        progress.waiting("unpacking")
        # A thread cannot be cancelled. The pool waits for it, before the scratch folder is deleted.
        with ThreadPoolExecutor(1) as pool:
            await asyncio.wrap_future(pool.submit(_unpack, archive, release, cache))


async def _save(url: str, path: Path, progress: events.Task) -> None:
    """Download to `path`. It times out on silence, not on a slow link."""
    if url.startswith("file:"):
        shutil.copyfile(url2pathname(urlsplit(url).path), path)
        progress.advance(path.stat().st_size)
        return
    backoff = http.Backoff(_BUSY_SECONDS, longest=30)
    timeout = aiohttp.ClientTimeout(sock_connect=10, sock_read=_SILENCE_SECONDS)
    async with http.session() as session:
        for tries_left in reversed(range(_TRIES)):
            try:
                async with session.get(url, timeout=timeout, raise_for_status=True) as reply:
                    progress.done = 0
                    with path.open("wb") as stream:
                        async for chunk in reply.content.iter_any():
                            progress.advance(stream.write(chunk))
                return
            except aiohttp.ClientResponseError as error:
                is_retried = tries_left and error.status in http.RETRIED_STATUSES
                wait = error.headers.get("Retry-After") if error.headers else None
                if not is_retried or not await backoff.pause(
                    wait or str(2 ** (_TRIES - tries_left))
                ):
                    raise
            except http.DROPPED:
                if not tries_left:
                    raise


def _is_intact(archive: Path, record: rattler.RepoDataRecord) -> bool:
    """An index may give only MD5. One that gives no checksum is refused."""
    if not (expected := record.sha256 or record.md5):
        raise OlmkitError(f"the channel's index has no checksum for {record.file_name}")
    with archive.open("rb") as stream:
        return (
            hashlib.file_digest(stream, "sha256" if record.sha256 else "md5").digest() == expected
        )


def _failure(action: str, cause: str) -> OlmkitError:
    return OlmkitError(f"cannot {action}: {cause}; {_OFFLINE}")


def _unpack(archive: Path, release: Release, cache: Path) -> None:
    """Keep only the programs. Each is replaced at once, since a sandbox may be using it."""
    whole = archive.with_name(f"{archive.name}.whole")
    try:
        package_streaming.extract(archive, whole)
    except (exceptions.ExtractError, OSError) as error:
        raise OlmkitError(f"cannot unpack {release} in {cache}: {error}") from error
    release.folder(cache).mkdir(exist_ok=True)
    for kept in release.paths(cache):
        source = "lib" if kept.name in release.package.libraries else "bin"
        (whole / source / kept.name).resolve().replace(kept)
