"""A release of OLM: read from upstream's cached downloads, a mirror or a folder."""

import os
import re
from collections.abc import Iterable, Mapping
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Self

import aiohttp
from yarl import URL

from olmkit import cache, events, files, http, tasks, yamlio
from olmkit.api import kinds as olm
from olmkit.errors import InputError, OlmkitError
from olmkit.findings import Finding
from olmkit.kube import kinds
from olmkit.kube.wait import Deadline
from olmkit.objects import Object, dig, labels_of, name_of, namespace_of, ref
from olmkit.olm.inventory import DEFAULT_CATALOG, OLM_OPERATOR, PACKAGE_SERVER
from olmkit.semver import Version
from olmkit.yamlio.shapes import conform

DEFAULT_VERSION = "v0.46.0"
RELEASES = "https://github.com/operator-framework/operator-lifecycle-manager/releases"
MAX_MANIFEST_BYTES = 32 << 20
FILES = ("crds.yaml", "olm.yaml")

_FIRST_TAG_WITH_V = Version(0, 17, 0)
_RETRY_SECONDS = 10
_IMAGE_FIELDS = ("image", "command", "args", "value")
# What olmkit itself reads. The API server judges the rest.
_POD = {"template": {"spec": {"containers": [dict], "initContainers": [dict]}}}
_OBJECT = {
    "apiVersion": str,
    "metadata": {"name": str, "namespace": str, "labels": {str: str}, "annotations": {str: str}},
}
_SPECS = {
    kinds.CRD.name: {"group": str, "names": {"kind": str, "plural": str}, "versions": [dict]},
    kinds.DEPLOYMENT.name: _POD,
    olm.CSV.name: {"install": {"spec": {"deployments": [{"spec": _POD}]}}},
}


@dataclass(frozen=True, slots=True)
class Release:
    version: Version
    namespace: str
    objects: tuple[Object, ...]

    @classmethod
    def parse(cls, documents: Iterable[yamlio.Document], *, origin: str) -> Self:
        found = {ref(obj): obj for obj in map(_checked, yamlio.load_objects(documents))}
        objects = tuple(found.values())
        operator = next((obj for obj in objects if _is_olm_operator(obj)), None)
        if operator is None or not namespace_of(operator):
            cause = f"not a release of OLM: no Deployment {OLM_OPERATOR} with a namespace"
            raise InputError(cause, file=origin)
        if not any(kinds.CRD.matches(obj) and name_of(obj) == olm.CSV.resource for obj in objects):
            raise InputError(f"not a release of OLM: no CRD {olm.CSV.resource}", file=origin)
        version = version_of(objects)
        if version is None:
            cause = f"cannot tell the release's version: no CSV {PACKAGE_SERVER} states it"
            raise InputError(cause, file=origin)
        return cls(version, namespace_of(operator), objects)

    def mirrored(self, mirrors: Mapping[str, str]) -> Self:
        """With each image whose name starts with a key moved to that key's value."""
        if not mirrors:
            return self
        # The longest prefix wins, and it must end where a part of the name does, but not at a port.
        prefixes = "|".join(map(re.escape, sorted(mirrors, key=len, reverse=True)))
        pattern = re.compile(rf"(?<![^\s=,])(?:{prefixes})(?![^/:@\s,]|:\d+/)")

        def rewrite(value: Any, field: str = "") -> Any:
            if isinstance(value, dict):
                return {key: rewrite(item, key) for key, item in value.items()}
            if isinstance(value, list):
                return [rewrite(item, field) for item in value]
            if isinstance(value, str) and field in _IMAGE_FIELDS:
                return pattern.sub(lambda match: mirrors[match[0]], value)
            return value

        objects = (obj if kinds.CRD.matches(obj) else rewrite(obj) for obj in self.objects)
        return replace(self, objects=tuple(objects))


def is_default_catalog(obj: Object) -> bool:
    return olm.CATALOG_SOURCE.matches(obj) and name_of(obj) == DEFAULT_CATALOG


def version_of(objects: Iterable[Object]) -> Version | None:
    """What the packageserver CSV says, or else the tag of olm-operator's image."""
    stated, tagged = [], []
    for obj in objects:
        name, _, suffix = name_of(obj).partition(".")
        if olm.CSV.matches(obj) and name == PACKAGE_SERVER:
            stated += [labels_of(obj).get("olm.version"), suffix, dig(obj, "spec", "version")]
        elif _is_olm_operator(obj):
            containers = dig(obj, "spec", "template", "spec", "containers", default=())
            images = (str(dig(container, "image")) for container in containers)
            tagged += [image.partition("@")[0].rpartition(":")[2] for image in images]
    for text in stated + tagged:
        with suppress(ValueError):
            return Version.parse(str(text).removeprefix("v"))
    return None


def _is_olm_operator(obj: Object) -> bool:
    return kinds.DEPLOYMENT.matches(obj) and name_of(obj) == OLM_OPERATOR


def _checked(document: yamlio.Document) -> Object:
    shape = _OBJECT | {"spec": _SPECS.get(document.value["kind"], dict)}
    if errors := conform(document, shape):
        raise errors[0]
    if not document.value.get("apiVersion") or not name_of(document.value):
        raise document.error("an object needs an apiVersion and a metadata.name")
    return dict(document.value)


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
        release, _ = await _download(_url(str(manifests)), deadline)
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
    cached = cache.folder("releases")
    if version is None:
        url = base / "latest" / "download"
    else:
        with suppress(InputError):  # not cached, or damaged
            return _read(cached / f"v{version}")
        url = base / "download" / (f"v{version}" if version >= _FIRST_TAG_WITH_V else str(version))
    release, contents = await _download(url, deadline)
    with suppress(OSError):  # a read-only home only costs the next run a download
        for name, content in zip(FILES, contents, strict=True):
            files.write(cached / f"v{version or release.version}" / name, content)
    return release


def _read(folder: Path) -> Release:
    if not folder.is_dir():
        raise InputError(f"not a folder with {' and '.join(FILES)}", file=folder)
    documents = []
    for path in (folder / name for name in FILES):
        saved = (path.with_suffix(suffix) for suffix in yamlio.SUFFIXES)
        documents += yamlio.load(next(filter(Path.exists, saved), path), limit=MAX_MANIFEST_BYTES)
    return Release.parse(documents, origin=str(folder))


async def _download(folder: URL, deadline: Deadline) -> tuple[Release, list[bytes]]:
    origin, retry_timeout = _shown(folder), min(deadline.remaining, _RETRY_SECONDS)
    with events.task(f"Downloading {origin}"):
        async with http.session() as session:
            urls = (folder.joinpath(name).with_query(folder.query) for name in FILES)
            contents = await tasks.gather(*(_fetch(session, url, retry_timeout) for url in urls))
    documents = []
    for name, content in zip(FILES, contents, strict=True):
        documents += yamlio.parse(content, file=f"{origin}/{name}")
    return Release.parse(documents, origin=origin), contents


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
    message = f"the release does not exist, or was published without {url.name}"
    evidence = [f"HTTP 404 for {_shown(url)}"]
    fix = f"Name another release, such as --version {DEFAULT_VERSION}."
    return Finding("olm-release-missing", "error", message, evidence=evidence, fix=fix)


def _url(text: str) -> URL:
    with suppress(ValueError):
        url = URL(text)
        if url.scheme in ("http", "https") and url.host and url.port:
            return url
    raise InputError("the manifests' address must be an HTTP or HTTPS URL")


def _shown(url: URL) -> str:
    """Without the parts that may hold credentials."""
    return str(url.with_user(None).with_query(None)).rstrip("/")
