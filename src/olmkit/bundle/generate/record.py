"""The record of what `bundle generate` wrote, so that the next run changes only its own files.

It lies beside `manifests/` and `metadata/`, so it is in no image and OLM never sees it.
"""

import hashlib
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from pathlib import Path

import msgspec

from olmkit import files, yamlio
from olmkit.bundle.generate import layout
from olmkit.bundle.generate.inputs import collect
from olmkit.bundle.generate.plan import as_bytes
from olmkit.errors import InputError
from olmkit.findings import Finding, Severity
from olmkit.findings.ids import FindingId
from olmkit.yamlio import Document, splice

FILE_NAME = ".olmkit-generated.json"
NOT_GENERATED: FindingId = "file-not-generated"
_FORMAT = 1


class Record(msgspec.Struct, frozen=True):
    format: int = _FORMAT
    files: dict[str, str] | None = None
    """The checksum of each manifest, by its path in the bundle. None if no run recorded any."""
    labels: list[str] = []
    """The keys of the Dockerfile's generated labels."""

    def to_text(self) -> str:
        return msgspec.json.format(msgspec.json.encode(self, order="sorted")).decode() + "\n"


def read_record(folder: Path) -> Record:
    path = folder / FILE_NAME
    try:
        text = yamlio.read_text(path) if path.exists() else "{}"
        record = msgspec.json.decode(text, type=Record)
    except msgspec.DecodeError as error:
        raise InputError(f"cannot be read ({error}); delete it", file=path) from None
    if record.format > _FORMAT:
        raise InputError("written by a newer olmkit; upgrade olmkit", file=path)
    return record


def checksums(folder: Path, made: Mapping[Path, str]) -> dict[str, str]:
    return {_name(path, folder): _checksum(text) for path, text in made.items()}


def obsolete(record: Record, folder: Path, made: Mapping[Path, str]) -> list[Path]:
    """The files that an earlier run wrote, that nobody has edited, and that this run does not."""
    return [
        path
        for path in (*_manifests(folder), folder / layout.SCORECARD)
        if path not in made and path.is_file() and _is_as_written(record, folder, path)
    ]


def hand_edits(record: Record, folder: Path, inputs: Iterable[Document]) -> dict[Path, str]:
    """The text of each generated file that has been edited since, unless it is also an input."""
    edits = {}
    for path in (*_manifests(folder), folder / layout.SCORECARD):
        is_recorded = _name(path, folder) in (record.files or ()) and path.is_file()
        if is_recorded and not _is_as_written(record, folder, path):
            edits[path] = yamlio.read_text(path)
    values = [document.value for document in inputs]
    return {path: text for path, text in edits.items() if not _holds_only(text, values)}


def lost_edits(edits: Mapping[Path, str], made: Mapping[Path, str]) -> Iterator[Finding]:
    """Report the `hand_edits` that writing `made` would undo."""
    for path, text in edits.items():
        if path in made and not _holds_only(text, _values(made[path])):
            message = "this generated file was edited, and generating it again would undo the edit"
            remedy = f"Make the edit in the input, or discard it with --ignore {NOT_GENERATED}."
            yield not_generated(path, "error", message, remedy)


def _holds_only(text: str, values: Sequence[object]) -> bool:
    """Whether the text has no comment, and no document that is not among the values."""
    try:
        return all(value in values for value in _values(text)) and not splice.comments(text)
    except InputError:
        return False


def _values(text: str) -> list[object]:
    return [document.value for document in yamlio.parse(text, file="")]


def unrecorded_files(
    record: Record, folder: Path, made: Mapping[Path, str], package: str
) -> Iterator[Finding]:
    """Report the manifests that no earlier run is known to have written. They are kept."""
    for path in _manifests(folder):
        is_recorded = _name(path, folder) in (record.files or ())
        if path in made:
            is_foreign = record.files is not None and not is_recorded
            if is_foreign and _checksum(files.read(path)) != _checksum(made[path]):
                message = "a generated manifest would replace this file, which no earlier run wrote"
                yield not_generated(path, "error", message, "Rename it, or move it to the input.")
        elif is_recorded and _is_as_written(record, folder, path):
            continue
        elif is_recorded or (record.files is None and _looks_generated(path, package)):
            message = (
                "this file seems to be left from an earlier run, and the input no longer has it; "
                "it may hold somebody's work, so it is not deleted"
            )
            remedy = "Delete it, or keep it in the bundle with --ignore file-not-generated, once."
            yield not_generated(path, "error", message, remedy)
        else:
            message = "this file does not come from the input, but is part of the bundle"
            yield not_generated(path, "warning", message, "Move it to the input, or delete it.")


def not_generated(path: Path, severity: Severity, message: str, remedy: str) -> Finding:
    return Finding(NOT_GENERATED, severity, message, fix=remedy, file=str(path))


def _manifests(folder: Path) -> list[Path]:
    return sorted((folder / "manifests").glob("[!.]*"))


def _is_as_written(record: Record, folder: Path, path: Path) -> bool:
    recorded = (record.files or {}).get(_name(path, folder))
    return recorded is not None and recorded == _checksum(files.read(path))


def _looks_generated(path: Path, package: str) -> bool:
    """Whether it has the name that operator-sdk and olmkit give to the object that it holds."""
    with suppress(InputError):
        return any(
            layout.file_name(document.value, package) == path.name
            for document in collect(yamlio.load(path)).documents
        )
    return False


def _name(path: Path, folder: Path) -> str:
    return path.relative_to(folder).as_posix()


def _checksum(content: str | bytes) -> str:
    """Git may change the line ends as it checks a file out."""
    return hashlib.sha256(as_bytes(content).replace(b"\r\n", b"\n")).hexdigest()
