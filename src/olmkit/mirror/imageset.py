"""What a user asks to mirror, and oc-mirror's ImageSetConfiguration as a way to say it."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

from olmkit import yamlio
from olmkit.errors import InputError
from olmkit.findings import Finding
from olmkit.mirror.selection import ALL_VERSIONS, Selection
from olmkit.oci.reference import Reference, is_reference
from olmkit.semver import Version
from olmkit.yamlio import Document
from olmkit.yamlio.shapes import Record, complaint, decode, dotted

_KIND = "ImageSetConfiguration"
_API_VERSIONS = ("mirror.openshift.io/v2alpha1", "mirror.openshift.io/v1alpha2")
_CHANNEL = Record("name minVersion maxVersion minBundle", needs="name")
_PACKAGE = Record(
    "name defaultChannel minVersion maxVersion minBundle",
    needs="name",
    channels=[_CHANNEL],
    bundles=list,
)
_OPERATOR = Record(
    "catalog targetCatalog targetName targetTag targetCatalogSourceTemplate originalRef",
    needs="catalog",
    packages=[_PACKAGE],
    full=bool,
    skipDependencies=bool,
    platforms=list,
)
_MIRROR = Record(
    operators=[_OPERATOR],
    additionalImages=[Record("name targetRepo targetTag", needs="name", platforms=list)],
    blockedImages=[Record("name", needs="name")],
    platform=dict,
    helm=dict,
    samples=list,
)
_SHAPE = Record(
    "apiVersion kind",
    needs="mirror",
    mirror=_MIRROR,
    metadata=dict,
    storageConfig=dict,
    archiveSize=int,
)
_IGNORED = {
    "platform": "OpenShift's releases are not mirrored",
    "helm": "Helm charts are not mirrored",
    "samples": "samples are not mirrored",
    "archiveSize": "a folder is not split into archives",
    "skipDependencies": "dependencies are always mirrored",
    "platforms": "every platform is mirrored, so that digests hold",
    "targetCatalogSourceTemplate": "the CatalogSource is written without a template",
}


@dataclass(frozen=True, slots=True)
class CatalogRequest:
    source: str
    selections: Sequence[Selection] = ()
    """With none it is the whole catalog, or with `heads_only` the heads of all its channels."""
    heads_only: bool = False
    repository: str = ""
    """Its repository below the destination's prefix, if that is not to follow from its source."""
    tag: str = ""


@dataclass(frozen=True, slots=True)
class ImageRequest:
    source: str
    repository: str = ""
    """With `tag`, a second name for it below the destination's prefix."""
    tag: str = ""


@dataclass(frozen=True, slots=True)
class ImageSet:
    catalogs: Sequence[CatalogRequest] = ()
    images: Sequence[ImageRequest] = ()
    blocked: Sequence[re.Pattern[str]] = ()
    """An image whose name has a match for one of these is left out."""
    findings: Sequence[Finding] = ()


def without_transport(name: str) -> str:
    """oc-mirror and skopeo write `docker://` before a registry."""
    return name.removeprefix("docker://")


def read_config(path: Path) -> ImageSet:
    documents = yamlio.load_argument(path)
    if len(documents) != 1 or not isinstance(documents[0].value, dict):
        raise InputError(f"it must hold one {_KIND}", file=path)
    document = documents[0]
    if document.value.get("kind") != _KIND:
        raise document.error(f"kind must be {_KIND}", "kind")
    if document.value.get("apiVersion") not in _API_VERSIONS:
        raise document.error(f"apiVersion must be {' or '.join(_API_VERSIONS)}", "apiVersion")
    _check_fields(document)
    mirror = document.child("mirror")
    operators, images = _items(mirror, "operators"), _items(mirror, "additionalImages")
    return ImageSet(
        [_catalog(operator) for operator in operators],
        [ImageRequest(_image(it, "name"), *_target(it, "targetRepo")) for it in images],
        [_pattern(item) for item in _items(mirror, "blockedImages")],
        [it for part in (document, mirror, *operators, *images) for it in _ignored(part)],
    )


def _check_fields(document: Document) -> None:
    """A misspelt field is refused, since without it more or less would be mirrored."""
    for flaw in decode(document.value, _SHAPE):
        if flaw.kind == "type":
            raise document.error(complaint(document, flaw), *flaw.path)
        if flaw.kind != "case":
            problem = "is missing" if flaw.kind == "missing" else f"is not a field of an {_KIND}"
            raise document.error(f"{dotted(flaw.path)} {problem}", *flaw.path)


def _items(parent: Document, key: str) -> list[Document]:
    items = [parent.child(key, index) for index in range(len(parent.value.get(key, ())))]
    for item in items:
        if not item.value:
            raise item.error(f"an item of {key} is empty")
    return items


def _ignored(part: Document) -> Iterator[Finding]:
    for key, reason in _IGNORED.items():
        if part.value.get(key):
            message, line = f"{key} has no effect: {reason}", part.line_of(key)
            fix = "Remove it from the file, or use oc-mirror for that part."
            yield Finding(
                "mirror-setting-ignored", "warning", message, fix=fix, file=part.file, line=line
            )


def _catalog(operator: Document) -> CatalogRequest:
    source, is_full = without_transport(operator.value["catalog"]), bool(operator.value.get("full"))
    if "://" in source:
        raise operator.error("a catalog must be an image in a registry, or a folder", "catalog")
    packages = _items(operator, "packages")
    selections = [it for package in packages for it in _selections(package, is_full=is_full)]
    key = "targetName" if "targetName" in operator.value else "targetCatalog"
    return CatalogRequest(source, selections, not is_full and not packages, *_target(operator, key))


def _selections(package: Document, *, is_full: bool) -> Iterator[Selection]:
    """A channel's own bounds come before the package's, and both before `full`."""
    name, default = package.value["name"], package.value.get("defaultChannel", "")
    versions = _range(package) or (ALL_VERSIONS if is_full else "")
    channels = _items(package, "channels")
    for channel in channels:
        yield Selection(name, [channel.value["name"]], _range(channel) or versions, default)
    if not channels:
        yield Selection(name, (), versions, default)


def _range(part: Document) -> str:
    for key in part.value.keys() & {"bundles", "minBundle"}:
        raise part.error(f"{key} is not supported; use minVersion and maxVersion", key)
    bounds = []
    for key, sign in (("minVersion", ">="), ("maxVersion", "<=")):
        if text := part.value.get(key):
            try:
                bounds.append(f"{sign}{Version.parse_tolerant(text)}")
            except ValueError:
                raise part.error(f"{key} must be a version such as 1.2.0", key) from None
    return " ".join(bounds)


def _image(item: Document, key: str) -> str:
    name = without_transport(item.value[key])
    try:
        Reference.parse(name)
    except InputError as error:
        raise item.error(error.cause, key) from None
    return name


def _target(item: Document, key: str) -> tuple[str, str]:
    repository, tag = item.value.get(key, ""), item.value.get("targetTag", "")
    if repository and not is_reference(f"localhost/{repository}:tag"):
        raise item.error(f"{key} must be a repository such as team/name, with no tag", key)
    if tag and not is_reference(f"localhost/name:{tag}"):
        raise item.error(f"{tag!r} cannot be a tag", "targetTag")
    return repository, tag


def _pattern(item: Document) -> re.Pattern[str]:
    try:
        return re.compile(item.value["name"])
    except re.error as error:
        raise item.error(f"not a regular expression: {error}", "name") from None
