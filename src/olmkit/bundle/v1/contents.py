"""Reading a bundle's files as OLM v1 does.

opm and v0 read the first document of each manifest file, and skip what they do not understand.
v1 reads every document of every file, and refuses the bundle for any that it cannot decode.
"""

import codecs
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import Self

from olmkit import files, yamlio
from olmkit.bundle import layout
from olmkit.bundle.load import load_bundle
from olmkit.bundle.metadata import read_metadata
from olmkit.bundle.model import CSV_KIND, PACKAGE, Metadata
from olmkit.bundle.problems import Problems
from olmkit.bundle.v1.refusal import Refusal
from olmkit.errors import InputError
from olmkit.findings import FindingId
from olmkit.objects import Object, dig
from olmkit.yamlio import Document
from olmkit.yamlio.shapes import conform

JSON_NAMES = {str: "string", bool: "bool", list: "array", dict: "object"}
JSON_NAMES |= {int: "number", float: "number"}
"""What Go's JSON decoder calls a value of each type."""

_ANNOTATIONS = "metadata/annotations.yaml"
_PROPERTIES = "metadata/properties.yaml"


@dataclass(frozen=True, slots=True)
class Contents:
    """What a bundle holds. Nothing has checked the types of its manifests' fields."""

    path: Path
    package: str
    manifests: tuple[Document, ...] = field(repr=False)
    """Each is a mapping with a `kind`."""
    metadata: Metadata = field(default_factory=Metadata, repr=False)
    """As opm reads it for the catalog, which is where v1 looks for dependencies."""
    properties: tuple[Object, ...] | None = field(default=None, repr=False)
    """Those of metadata/properties.yaml, or None if there is no such file."""
    refusals: tuple[Refusal, ...] = ()
    """For the files that v1 cannot read."""

    @classmethod
    def of(
        cls, objects: Iterable[Object], package: str, properties: Iterable[Object] | None = None
    ) -> Self:
        """A bundle that is not in files, such as one whose manifests a catalog holds."""
        manifests = tuple(Document(obj, "manifests") for obj in objects)
        declared = None if properties is None else tuple(properties)
        return cls(Path(), package, manifests, properties=declared)

    @property
    def csvs(self) -> list[Document]:
        """v1 installs the last of them."""
        return [manifest for manifest in self.manifests if manifest.value["kind"] == CSV_KIND]


def read_contents(path: Path) -> Contents:
    """As much of a bundle's folder as can be read, with a refusal for all that cannot.

    A version folder of the package-manifest format counts as the bundle that it converts to.
    """
    layout.require_folder(path)
    if layout.is_legacy_version(path):
        bundle = load_bundle(path)
        return Contents(path, bundle.package, bundle.manifests, bundle.metadata)
    refusals: list[Refusal] = []
    package = _package(path, refusals)
    manifests = tuple(_manifests(path, refusals))
    properties = _properties(path, refusals)
    metadata = read_metadata(path / "metadata", Problems())
    return Contents(path, package, manifests, metadata, properties, tuple(refusals))


def unreadable(
    message: str,
    error: InputError,
    fix: str = "Correct the file.",
    id_: FindingId = "bundle-invalid",
) -> Refusal:
    return Refusal.of("loading", id_, message, error, fix)


def _package(path: Path, refusals: list[Refusal]) -> str:
    if not (path / _ANNOTATIONS).is_file():
        error = InputError("OLM v1 needs this file, by this very name", file=path / _ANNOTATIONS)
        fix = "Write it with `olmkit bundle generate --metadata`, or rename the one that you have."
        refusals.append(unreadable(f"open {_ANNOTATIONS}: no such file or directory", error, fix))
        return ""
    try:
        name = dig(_mapping(path / _ANNOTATIONS, {"annotations": dict}), "annotations", PACKAGE)
    except InputError as error:
        refusals.append(unreadable(f"error converting YAML to JSON: {error.cause}", error))
        return ""
    return "" if name is None else str(name)


def _properties(path: Path, refusals: list[Refusal]) -> tuple[Object, ...] | None:
    file = path / _PROPERTIES
    if not (file.is_file() and file.stat().st_size):
        return None
    try:
        return tuple(_mapping(file, {"properties": [dict]}).get("properties", ()))
    except InputError as error:
        refusals.append(unreadable(f"failed to unmarshal {_PROPERTIES}: {error.cause}", error))
        return None


def _mapping(file: Path, shape: Object) -> Object:
    """A metadata file's first document."""
    document = next(iter(yamlio.load(file)), Document({}, str(file)))
    if not isinstance(document.value, dict):
        raise document.error(f"the file must be a mapping with the key {next(iter(shape))}")
    if mistakes := conform(document, shape):
        raise mistakes[0]
    return document.value


def _manifests(path: Path, refusals: list[Refusal]) -> Iterator[Document]:
    if not (path / "manifests").is_dir():
        error = InputError("no such folder", file=path / "manifests")
        fix = "A bundle keeps one ClusterServiceVersion and its CRDs in manifests/."
        refusals.append(unreadable("stat manifests: no such file or directory", error, fix))
    for file in sorted(path.glob("manifests/*")):
        name = f"manifests/{file.name}"
        if file.is_dir():
            message = (
                'subdirectories are not allowed within the "manifests" directory of the bundle '
                f'image filesystem: found "{name}"'
            )
            error = InputError("OLM v1 refuses a folder in manifests/", file=file)
            refusals.append(unreadable(message, error, "Move its manifests up, or remove it."))
            continue
        fix = "Correct it, or remove it: OLM v1 reads every document of every file in manifests/."
        start = f'error parsing objects in "{name}": '
        try:
            documents = _documents(file)
        except InputError as error:
            message = f"{start}error parsing {name}: error converting YAML to JSON: {error.cause}"
            refusals.append(unreadable(message, error, fix))
            continue
        for document in _with_lists_opened(documents):
            if isinstance(kind := dig(document.value, "kind"), str) and kind:
                yield document
                continue
            # Upstream quotes the document too, which could be a Secret.
            cause = "Object 'Kind' is missing"
            if not isinstance(document.value, dict):
                found = JSON_NAMES.get(type(document.value), "null")
                cause = (
                    f"json: cannot unmarshal {found} into Go value of type unstructured.detector"
                )
            message = f'{start}unable to decode "{name}": {cause}'
            place = document.error("not a Kubernetes object: it has no kind")
            refusals.append(unreadable(message, place, fix))


def _documents(file: Path) -> list[Document]:
    data = files.read(file)
    if data.startswith(codecs.BOM_UTF16_LE):
        # Go splits the file after each newline byte, which is half of a character here.
        raise InputError("OLM v1 cannot read UTF-16; save it as UTF-8", file=file, line=1)
    return yamlio.parse(data, file=str(file))


def _with_lists_opened(documents: Iterable[Document]) -> Iterator[Document]:
    for document in documents:
        value = document.value
        if not (dig(value, "kind") and isinstance(value.get("items", ""), list | None)):
            yield document
            continue
        items = [document.child("items", index) for index in range(len(value["items"] or ()))]
        for item in (item.value for item in items if isinstance(item.value, dict)):
            if not (item.get("kind") or item.get("apiVersion")):
                item["kind"] = str(value["kind"]).removesuffix("List")
                item["apiVersion"] = value.get("apiVersion")
        yield from _with_lists_opened(items)
