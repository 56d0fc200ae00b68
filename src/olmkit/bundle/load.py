"""Loading a bundle from its folder."""

import re
from collections.abc import Iterable, Iterator
from contextlib import suppress
from pathlib import Path

from olmkit import yamlio
from olmkit.api.graph import Entry
from olmkit.bundle import layout
from olmkit.bundle.fields import shape_of
from olmkit.bundle.metadata import metadata_by_name, read_metadata
from olmkit.bundle.model import CSV_KIND, Bundle, Metadata
from olmkit.bundle.problems import Problems
from olmkit.errors import InputError
from olmkit.findings import Finding
from olmkit.objects import Object, dig, name_of
from olmkit.semver import Version
from olmkit.yamlio import Document
from olmkit.yamlio.shapes import conform

# Go splits a stream at each `---` before it parses, so comments above one count as a document.
MAX_MANIFEST_VALUES = 300_000
"""More than fit into the 1.5 MiB that etcd stores for an object, at five bytes a value."""

_EMPTY_START = re.compile(r"(?:[ \t\r]*(?:#.*)?\n|%.*\n|---[ \t\r]*(?:#.*)?\n)+(?=---)")


def load_bundle(path: Path, *, metadata: Metadata | None = None) -> Bundle:
    """The bundle in a folder, or an InputError whose findings hold all that is wrong with it.

    A version folder of the package-manifest format is a bundle too. Its `metadata` is worked out
    from the package file, unless the caller has it already.
    """
    problems = Problems()
    bundle = _read(path, metadata, problems)
    if bundle is None or problems.fatal:
        raise problems.error()
    return bundle


def bundle_of(objects: Iterable[Object], package: str, properties: Iterable[Object] = ()) -> Bundle:
    """A bundle that has no files, from the objects that a catalog or a cluster holds of it.

    They must include its CSV. Their wrongly typed fields are removed, in place.
    """
    documents = tuple(Document(obj, "") for obj in objects)
    for document in documents:
        conform(document, shape_of(document.value["kind"], document.value.get("apiVersion")))
    csv = next(it for it in documents if it.value["kind"] == CSV_KIND)
    metadata = Metadata(package, properties=tuple(Document(item, "") for item in properties))
    version = Version.try_parse(dig(csv.value, "spec", "version")) or Version(0, 0, 0)
    return Bundle(Path(), csv, documents, metadata, version)


def inspect_bundle(path: Path) -> tuple[Bundle | None, list[Finding]]:
    """As much of a bundle as can be read, for linting, and what is wrong with its files.

    Broken files and wrongly typed fields are left out of it. With no CSV there is no bundle.
    """
    problems = Problems()
    return _read(path, None, problems), problems.findings


def load_csv(folder: Path) -> tuple[Document, Version]:
    """Only the CSV among a folder's manifests. CRDs, which are far larger, stay unparsed."""
    problems = Problems()
    for path in layout.csv_candidates(folder):
        manifest = _read_manifest(path, problems)
        if manifest and manifest.value["kind"] == CSV_KIND:
            if (version := checked_version(manifest, problems)) is None:
                raise problems.error()
            return manifest, version
    _refuse_no_csv(folder, problems)
    raise problems.error()


def _read(path: Path, metadata: Metadata | None, problems: Problems) -> Bundle | None:
    layout.require_folder(path)
    if metadata is None and layout.is_legacy_version(path):
        metadata = _legacy_metadata(path)
    folder = path if metadata else path / "manifests"
    manifests = list(_read_manifests(folder, problems))
    csvs = [manifest for manifest in manifests if manifest.value["kind"] == CSV_KIND]
    if not csvs:
        _refuse_no_csv(folder, problems)
    for extra in csvs[1:]:
        cause = f"a second ClusterServiceVersion, after the one in {Path(csvs[0].file).name}"
        problems.refuse(extra.error(cause), "Give each version a bundle folder of its own.")
        manifests.remove(extra)
    metadata = metadata or read_metadata(path / "metadata", problems)
    if not csvs:
        return None
    version = checked_version(csvs[0], problems) or Version(0, 0, 0)
    return Bundle(path, csvs[0], tuple(manifests), metadata, version, tuple(problems.findings))


def _legacy_metadata(path: Path) -> Metadata | None:
    parent, entries = path.resolve().parent, {}
    for folder in layout.version_folders(parent):
        with suppress(InputError):  # reported when that folder is read
            entries[folder] = Entry.of_csv(load_csv(folder)[0].value)
    package = layout.package_file(parent)
    if package is None or path.resolve() not in entries:
        return Metadata()
    return metadata_by_name(package, list(entries.values()))[entries[path.resolve()].name]


def _refuse_no_csv(folder: Path, problems: Problems) -> None:
    cause = "no ClusterServiceVersion in this folder" if folder.is_dir() else "no such folder"
    remedy = "A bundle keeps one ClusterServiceVersion and its CRDs in manifests/."
    if not problems.fatal:  # else the CSV may be in a file that could not be read
        problems.refuse(InputError(cause, file=folder), remedy)


def checked_version(csv: Document, problems: Problems) -> Version | None:
    """The CSV's version. A missing name, or a missing or invalid version, is a problem."""
    text = dig(csv.value, "spec", "version", default="")
    if not name_of(csv.value):
        error = csv.error("the ClusterServiceVersion has no metadata.name", "metadata", "name")
    elif not text:
        error = csv.error("the ClusterServiceVersion has no spec.version", "spec", "version")
    else:
        try:
            return Version.parse(text)
        except ValueError as mistake:
            error = csv.error(f"spec.version: {mistake}", "spec", "version")
    # A wrongly typed field has been removed, and reported already.
    if all((known.file, known.line) != (error.file, error.line) for known in problems.fatal):
        problems.refuse(error)
    return None


def _read_manifests(folder: Path, problems: Problems) -> Iterator[Document]:
    for path in sorted(folder.glob("*")):
        if path.name.startswith("."):
            problems.note(InputError("a hidden file, which OLM ignores", file=path), "Remove it.")
        elif not path.is_file():
            cause = "not a file; OLM reads only the files directly in this folder"
            problems.note(InputError(cause, file=path), "Move its manifests up, or remove it.")
        elif manifest := _read_manifest(path, problems):
            yield manifest


def _count_values(values: Iterable[object]) -> int:
    """The keys and items inside these values, at any depth."""
    parents = (it for it in values if isinstance(it, dict | list))
    return sum(
        len(it) + _count_values(it.values() if isinstance(it, dict) else it) for it in parents
    )


def _read_manifest(path: Path, problems: Problems) -> Document | None:
    """A file's first document, which is the only one that OLM installs."""
    try:
        documents = yamlio.load(path)
    except InputError as error:
        if path.suffix.lower() in yamlio.SUFFIXES:
            problems.refuse(error)
            return None
        documents = []
    if _count_values([it.value for it in documents]) > MAX_MANIFEST_VALUES:
        cause = f"holds more than the limit of {MAX_MANIFEST_VALUES:,} values for a manifest"
        problems.refuse(InputError(cause, file=path))
        return None
    kind = dig(documents[0].value, "kind") if documents else None
    if not kind or not isinstance(kind, str):
        line = documents[0].line if documents else None
        cause = "not a Kubernetes object, so OLM ignores it: it has no kind"
        problems.note(
            InputError(cause, file=path, line=line), "Give it a kind, or remove the file."
        )
        return None
    if documents[0].source and (empty := _EMPTY_START.match(documents[0].source.text)):
        cause = "OLM ignores this file: it reads only the empty document that ends at this ---"
        line = empty[0].count("\n") + 1
        problems.note(InputError(cause, file=path, line=line), "Remove this line.")
    for extra in documents[1:]:
        cause = "OLM reads only the first document of a file, and ignores this one"
        if kind == dig(extra.value, "kind") == CSV_KIND:
            problems.refuse(extra.error("a second ClusterServiceVersion in this file"))
        else:
            problems.note(extra.error(cause), "Move it to a file of its own.", "warning")
    for mistake in conform(documents[0], shape_of(kind, documents[0].value.get("apiVersion"))):
        problems.refuse(mistake)
    return documents[0]
