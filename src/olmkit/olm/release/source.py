"""Where a release comes from: upstream's downloads, which are cached, a mirror or a folder."""

import os
from contextlib import suppress
from pathlib import Path

import aiohttp
from yarl import URL

from olmkit import cache, events, files, http, tasks, yamlio
from olmkit.errors import InputError, OlmkitError
from olmkit.findings import Finding
from olmkit.kube.wait import Deadline
from olmkit.olm.release.manifests import FILES, Release
from olmkit.semver import Version

DEFAULT_VERSION = "v0.46.0"
RELEASES = "https://github.com/operator-framework/operator-lifecycle-manager/releases"
MAX_MANIFEST_BYTES = 32 << 20

_FIRST_TAG_WITH_V = Version(0, 17, 0)
_RETRY_SECONDS = 10


def parse_version(text: str | None) -> Version | None:
    """The version that a user names; None for `latest` or none."""
    try:
        return None if text in (None, "", "latest") else Version.parse_tolerant(str(text))
    except ValueError:
        raise InputError(f"{text!r} is not a version such as {DEFAULT_VERSION} or latest") from None


async def load_release(
    version: str | None, manifests: str | os.PathLike[str] | None, deadline: Deadline
) -> Release:
    if manifests is None:
        return await _published(parse_version(version or DEFAULT_VERSION), deadline)
    wanted = parse_version(version)
    if "://" in str(manifests):
        url = _url(str(manifests))
        release = _parse(await _download(url, deadline), _shown(url))
    else:
        release = _read(Path(manifests))
    if wanted and wanted != release.version:
        raise InputError(f"--version is {wanted}, but the manifests are those of {release.version}")
    return release


def quotable(manifests: str | os.PathLike[str]) -> str:
    """The folder or URL for a remedy. A URL that may hold credentials becomes the word URL."""
    text = os.fspath(manifests)
    return "URL" if "://" in text and ("@" in text or "?" in text) else text


async def _published(version: Version | None, deadline: Deadline) -> Release:
    base = _url(os.environ.get("OLMKIT_OLM_RELEASES") or RELEASES)
    if version is None:
        url = base / "latest" / "download"
    else:
        with suppress(InputError):  # not cached, or damaged
            return _read(_cached(version))
        url = base / "download" / (f"v{version}" if version >= _FIRST_TAG_WITH_V else str(version))
    contents = await _download(url, deadline)
    release = _parse(contents, _shown(url))
    with suppress(OSError):  # a read-only home only costs the next run a download
        for name, content in zip(FILES, contents, strict=True):
            files.write(_cached(version or release.version) / name, content)
    return release


def _cached(version: Version) -> Path:
    return cache.folder("releases") / f"v{version}"


def _read(folder: Path) -> Release:
    if not folder.is_dir():
        raise InputError(f"not a folder with {' and '.join(FILES)}", file=folder)
    documents = []
    for path in (folder / name for name in FILES):
        saved = (path.with_suffix(suffix) for suffix in yamlio.SUFFIXES)
        documents += yamlio.load(next(filter(Path.exists, saved), path), limit=MAX_MANIFEST_BYTES)
    return Release.parse(documents, origin=str(folder))


def _parse(contents: list[bytes], origin: str) -> Release:
    documents = []
    for name, content in zip(FILES, contents, strict=True):
        documents += yamlio.parse(content, file=f"{origin}/{name}")
    return Release.parse(documents, origin=origin)


async def _download(folder: URL, deadline: Deadline) -> list[bytes]:
    with events.task(f"Downloading {_shown(folder)}"):
        async with http.session() as session:
            urls = (folder.joinpath(name).with_query(folder.query) for name in FILES)
            retry_timeout = min(deadline.remaining, _RETRY_SECONDS)
            return await tasks.gather(*(_fetch(session, url, retry_timeout) for url in urls))


async def _fetch(session: aiohttp.ClientSession, url: URL, retry_timeout: float) -> bytes:
    backoff = http.Backoff(retry_timeout)
    while True:
        retry_after = None
        try:
            async with session.get(url) as reply:
                if reply.status == 200:
                    return await http.read_body(reply, limit=MAX_MANIFEST_BYTES, what=_shown(url))
                if reply.status == 404:
                    raise OlmkitError.of(_missing(url))
                problem, retry_after = f"HTTP {reply.status}", reply.headers.get("Retry-After")
                retry = reply.status in http.RETRIED_STATUSES
        except (aiohttp.ClientError, TimeoutError) as error:
            problem = http.describe(error)
            retry = not isinstance(error, aiohttp.ClientSSLError | aiohttp.ClientResponseError)
        if not retry or not await backoff.pause(retry_after):
            raise OlmkitError(
                f"cannot download {_shown(url)}: {problem}; --manifests takes a folder or a mirror"
            )


def _missing(url: URL) -> Finding:
    return Finding(
        "olm-release-missing",
        "error",
        f"the release does not exist, or was published without {url.name}",
        evidence=[f"HTTP 404 for {_shown(url)}"],
        fix=f"Name another release, such as --version {DEFAULT_VERSION}.",
    )


def _url(text: str) -> URL:
    with suppress(ValueError):
        url = URL(text)
        if url.scheme in ("http", "https") and url.host and url.port:
            return url
    raise InputError("the manifests' address must be an HTTP or HTTPS URL")


def _shown(url: URL) -> str:
    """Without the parts that may hold credentials."""
    return str(url.with_user(None).with_query(None)).rstrip("/")
