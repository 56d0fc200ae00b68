"""A release of OLM: read from upstream's cached downloads, a mirror or a folder."""

import os
import re
from collections.abc import Callable, Iterable, Mapping
from contextlib import suppress
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, Self

import aiohttp
from yarl import URL

from olmkit import cache, events, files, http, tasks, yamlio
from olmkit.api import csv, v1
from olmkit.api import kinds as olm
from olmkit.errors import InputError, OlmkitError
from olmkit.findings import Finding
from olmkit.kube import kinds
from olmkit.kube.wait import Deadline
from olmkit.objects import Object, dig, labels_of, name_of, namespace_of, ref
from olmkit.olm.inventory import PACKAGE_SERVER, V0, Generation
from olmkit.olm.v1.inventory import V1
from olmkit.semver import Version
from olmkit.yamlio.shapes import conform

DEFAULT_VERSION = "v0.46.0"
DEFAULT_V1_VERSION = "v1.11.0"
MAX_MANIFEST_BYTES = 32 << 20
CATALOGS_FILE = "default-catalogs.yaml"
"""The one file that a release may lack."""

_FIRST_TAG_WITH_V = Version(0, 17, 0)
_RETRY_SECONDS = 10
_IMAGE_FIELDS = ("image", "command", "args", "value", "ref")
_IMAGE_FLAG = re.compile(r"(?<!\S)--?([\w-]*[Ii]mage)[= ](\S+/\S+)")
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
class _Publisher:
    repository: str
    variable: str
    """The environment variable that names a mirror of the repository's releases."""
    default_version: str
    files: tuple[str, ...]


_PUBLISHERS = {
    "v0": _Publisher(
        "operator-lifecycle-manager",
        "OLMKIT_OLM_RELEASES",
        DEFAULT_VERSION,
        ("crds.yaml", "olm.yaml"),
    ),
    "v1": _Publisher(
        "operator-controller",
        "OLMKIT_OLM_V1_RELEASES",
        DEFAULT_V1_VERSION,
        (CATALOGS_FILE, "operator-controller.yaml"),
    ),
}


@dataclass(frozen=True, slots=True)
class Release:
    version: Version
    namespace: str
    objects: tuple[Object, ...]
    files: Mapping[str, bytes] = field(default_factory=dict, repr=False, compare=False)
    """The manifests as they were read, by their published names."""

    @classmethod
    def parse(
        cls,
        documents: Iterable[yamlio.Document],
        generation: Generation = V0,
        *,
        origin: str,
        stated: Version | None = None,
    ) -> Self:
        """`stated` is the version to assume if the manifests name none."""
        found = {ref(obj): obj for obj in map(_checked, yamlio.load_objects(documents))}
        objects = tuple(found.values())
        operator = next((obj for obj in objects if _is_operator(obj, generation)), None)
        wrong, crd = f"not a release of {generation.title}", generation.main_kind.resource
        if operator is None or not namespace_of(operator):
            cause = f"{wrong}: no Deployment {generation.operator} with a namespace"
            raise InputError(cause, file=origin)
        if not any(kinds.CRD.matches(obj) and name_of(obj) == crd for obj in objects):
            raise InputError(f"{wrong}: no CRD {crd}", file=origin)
        version = version_of(objects) or stated
        if version is None:
            source = f"CSV {PACKAGE_SERVER}" if generation is V0 else "image's tag"
            cause = f"cannot tell the release's version: no {source} states it; pass --version"
            raise InputError(cause, file=origin)
        return cls(version, namespace_of(operator), objects)

    @property
    def images(self) -> dict[str, str]:
        """The images of OLM's pods and those that its flags name, each with its flag or with ""."""
        deployments = [obj for obj in self.objects if kinds.DEPLOYMENT.matches(obj)]
        deployments += [
            it for obj in filter(olm.CSV.matches, self.objects) for it in csv.deployments(obj)
        ]
        containers = [it for deployment in deployments for it in csv.containers(deployment)]
        words = (
            word for it in containers for key in ("command", "args") for word in it.get(key) or ()
        )
        flagged = {image: flag for flag, image in _IMAGE_FLAG.findall(" ".join(map(str, words)))}
        return flagged | {str(it["image"]): "" for it in containers if it.get("image")}

    def mirrored(self, mirrors: Mapping[str, str]) -> Self:
        """With each image whose name starts with a key moved to that key's value."""
        if not mirrors:
            return self
        # The longest prefix wins, and it must end where a part of the name does, but not at a port.
        prefixes = "|".join(map(re.escape, sorted(mirrors, key=len, reverse=True)))
        pattern = re.compile(rf"(?<![^\s=,])(?:{prefixes})(?![^/:@\s,]|:\d+/)")

        def mirror(text: str, field: str) -> str:
            return pattern.sub(lambda it: mirrors[it[0]], text) if field in _IMAGE_FIELDS else text

        return self._rewritten(mirror)

    def moved(self, namespace: str) -> Self:
        """In another namespace, as upstream's script for v1 puts it there."""
        moved = self._rewritten(lambda text, _: text.replace(self.namespace, namespace))
        return replace(moved, namespace=namespace)

    def _rewritten(self, change: Callable[[str, str], str]) -> Self:
        """`change` gets each string outside the CRDs, and the name of its field."""

        def rewrite(value: Any, field: str = "") -> Any:
            if isinstance(value, dict):
                return {key: rewrite(item, key) for key, item in value.items()}
            if isinstance(value, list):
                return [rewrite(item, field) for item in value]
            return change(value, field) if isinstance(value, str) else value

        objects = (obj if kinds.CRD.matches(obj) else rewrite(obj) for obj in self.objects)
        return replace(self, objects=tuple(objects))


def is_default_catalog(obj: Object) -> bool:
    defaults = ((olm.CATALOG_SOURCE, V0), (v1.CLUSTER_CATALOG, V1))
    return any(kind.matches(obj) and name_of(obj) == it.default_catalog for kind, it in defaults)


def version_of(objects: Iterable[Object]) -> Version | None:
    """What the packageserver CSV says, or else the tag of the main Deployment's image."""
    stated, tagged = [], []
    for obj in objects:
        name, _, suffix = name_of(obj).partition(".")
        if olm.CSV.matches(obj) and name == PACKAGE_SERVER:
            stated += [labels_of(obj).get("olm.version"), suffix, dig(obj, "spec", "version")]
        elif _is_operator(obj, V0) or _is_operator(obj, V1):
            containers = dig(obj, "spec", "template", "spec", "containers", default=())
            own_first = sorted(containers, key=lambda it: dig(it, "name") != "manager")
            images = (str(dig(container, "image")) for container in own_first)
            tagged += [image.partition("@")[0].rpartition(":")[2] for image in images]
    for text in stated + tagged:
        with suppress(ValueError):
            return Version.parse(str(text).removeprefix("v"))
    return None


def _is_operator(obj: Object, generation: Generation) -> bool:
    return kinds.DEPLOYMENT.matches(obj) and name_of(obj) == generation.operator


def _checked(document: yamlio.Document) -> Object:
    shape = _OBJECT | {"spec": _SPECS.get(document.value["kind"], dict)}
    if errors := conform(document, shape):
        raise errors[0]
    if not document.value.get("apiVersion") or not name_of(document.value):
        raise document.error("an object needs an apiVersion and a metadata.name")
    obj = dict(document.value)
    if v1.CLUSTER_CATALOG.matches(obj):
        # Upstream's file gives it a namespace. With this label the API server does not call
        # catalogd's webhook, so the catalog can be applied before catalogd runs.
        metadata = {key: value for key, value in obj["metadata"].items() if key != "namespace"}
        obj["metadata"] = metadata | {"labels": labels_of(obj) | {v1.METADATA_NAME: name_of(obj)}}
    return obj


def parse_version(text: str | None) -> Version | None:
    """The version that a user names; None for `latest` or none."""
    try:
        return None if text in (None, "", "latest") else Version.parse_tolerant(str(text))
    except ValueError:
        raise InputError(f"{text!r} is not a version such as {DEFAULT_VERSION} or latest") from None


async def load_release(
    version: str | None,
    manifests: str | os.PathLike[str] | None,
    deadline: Deadline,
    generation: Generation = V0,
) -> Release:
    if manifests is None:
        default = _PUBLISHERS[generation.name].default_version
        return await _published(parse_version(version or default), deadline, generation)
    wanted = parse_version(version)
    if "://" in str(manifests):
        release = await _download(_url(str(manifests)), deadline, generation, wanted)
    else:
        release = _read(Path(manifests), generation, wanted)
    if wanted and wanted != release.version:
        raise InputError(f"--version is {wanted}, but the manifests are those of {release.version}")
    return release


def quotable(manifests: str | os.PathLike[str]) -> str:
    """The folder or URL for a remedy. A URL that may hold credentials becomes the word URL."""
    text = os.fspath(manifests)
    return "URL" if "://" in text and ("@" in text or "?" in text) else text


async def _published(
    version: Version | None, deadline: Deadline, generation: Generation
) -> Release:
    publisher = _PUBLISHERS[generation.name]
    if version and (version.major > 0) != (generation is V1):
        other = V0 if generation is V1 else V1
        raise InputError(f"v{version} is a release of OLM {other.name}; pass --olm {other.name}")
    upstream = f"https://github.com/operator-framework/{publisher.repository}/releases"
    base = _url(os.environ.get(publisher.variable) or upstream)
    cached = cache.folder("releases")
    if version is None:
        url = base / "latest" / "download"
    else:
        with suppress(InputError):  # not cached, or damaged
            return _read(cached / f"v{version}", generation, version)
        url = base / "download" / (f"v{version}" if version >= _FIRST_TAG_WITH_V else str(version))
    release = await _download(url, deadline, generation, version)
    # The last file is one that is needed, so a folder that was not finished is never used.
    with suppress(OSError):  # a read-only home only costs the next run a download
        for name, content in release.files.items():
            files.write(cached / f"v{version or release.version}" / name, content)
    return release


def _read(folder: Path, generation: Generation = V0, stated: Version | None = None) -> Release:
    names = _PUBLISHERS[generation.name].files
    if not folder.is_dir():
        raise InputError(f"not a folder with {' and '.join(names)}", file=folder)
    contents, documents = {}, []
    for path in (folder / name for name in names):
        saved = next(filter(Path.exists, map(path.with_suffix, yamlio.SUFFIXES)), None)
        if saved or path.name != CATALOGS_FILE:
            contents[path.name] = files.read(saved or path, limit=MAX_MANIFEST_BYTES)
            documents += yamlio.parse(contents[path.name], file=str(saved or path))
    release = Release.parse(documents, generation, origin=str(folder), stated=stated)
    return replace(release, files=contents)


async def _download(
    folder: URL, deadline: Deadline, generation: Generation, stated: Version | None
) -> Release:
    publisher = _PUBLISHERS[generation.name]
    origin, retry_timeout = _shown(folder), min(deadline.remaining, _RETRY_SECONDS)

    async def fetch(name: str) -> bytes:
        url = folder.joinpath(name).with_query(folder.query)
        content = await _fetch(session, url, retry_timeout)
        if content is None and name != CATALOGS_FILE:
            raise OlmkitError.of(_missing(url, publisher))
        return content or b""

    with events.task(f"Downloading {origin}"):
        async with http.session() as session:
            fetched = await tasks.gather(*map(fetch, publisher.files))
    contents, documents = dict(zip(publisher.files, fetched, strict=True)), []
    for name, content in contents.items():
        documents += yamlio.parse(content, file=f"{origin}/{name}")
    release = Release.parse(documents, generation, origin=origin, stated=stated)
    return replace(release, files=contents)


async def _fetch(session: aiohttp.ClientSession, url: URL, retry_timeout: float) -> bytes | None:
    """None if there is no such file."""
    backoff = http.Backoff(retry_timeout)
    while True:
        retry_after = None
        try:
            async with session.get(url) as reply:
                if reply.status == 200:
                    return await http.read_body(reply, limit=MAX_MANIFEST_BYTES, what=_shown(url))
                if reply.status == 404:
                    return None
                problem, retry_after = f"HTTP {reply.status}", reply.headers.get("Retry-After")
                retry = reply.status in http.RETRIED_STATUSES
        except (aiohttp.ClientError, TimeoutError) as error:
            problem = http.describe(error)
            retry = not isinstance(error, aiohttp.ClientSSLError | aiohttp.ClientResponseError)
        if not retry or not await backoff.pause(retry_after):
            raise OlmkitError(
                f"cannot download {_shown(url)}: {problem}; --manifests takes a folder or a mirror"
            )


def _missing(url: URL, publisher: _Publisher) -> Finding:
    message = f"the release does not exist, or was published without {url.name}"
    evidence = [f"HTTP 404 for {_shown(url)}"]
    fix = f"Name another release, such as --version {publisher.default_version}."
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
