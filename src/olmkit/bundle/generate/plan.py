"""Writing what a generator made, all or nothing, with a record of it for the next run.

The record lets that run change only its own files. It lies beside `manifests/` and `metadata/`, so
it is in no image and OLM never sees it.
"""

import hashlib
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Self

import msgspec

from olmkit import files, yamlio
from olmkit.bundle.generate import layout
from olmkit.bundle.generate.inputs import collect
from olmkit.changes import changing
from olmkit.errors import InputError, OlmkitError
from olmkit.findings import Finding, FindingId, Severity, has_errors, ignoring
from olmkit.objects import Object
from olmkit.results import Result
from olmkit.yamlio import Document, splice

RECORD_FILE = ".olmkit-generated.json"
NOT_GENERATED: FindingId = "file-not-generated"
_FORMAT = 1


@dataclass(frozen=True, slots=True)
class Generated(Result):
    JSON_KEYS = "removed findings"

    files: Mapping[Path, str | bytes]
    findings: Sequence[Finding] = ()
    """What was left out of the bundle, and any errors that prevent writing it."""
    removed: Sequence[Path] = ()
    """Files of an earlier run that no longer belong."""
    record: Mapping[Path, str] = field(default_factory=dict)
    """The file that tells the next run what this one wrote, if it leaves one."""

    def clashes(self) -> list[Path]:
        """The files that exist with other content."""
        existing = filter(Path.exists, self.files)
        return [path for path in existing if files.read(path) != _as_bytes(self.files[path])]

    def accepted(self, ignore: Collection[str] = ()) -> Self:
        """Raise if there is an error whose id is not in `ignore`."""
        findings = ignoring(dict.fromkeys(self.findings), ignore)
        if has_errors(findings):
            message = "nothing was written; correct the errors, or accept them with --ignore ID"
            raise OlmkitError(message, findings=findings)
        return replace(self, findings=findings)

    def json_extras(self) -> Object:
        return {"files": list(self.files)}


def write_generated(
    folder: Path, generate: Callable[[], Generated], *, ignore: Collection[str] = ()
) -> Generated:
    """Generate and write under one lock on `folder`, since a generator reads what is there."""
    with changing(folder) as changes:
        generated = generate().accepted(ignore)
        for path, content in (*generated.files.items(), *generated.record.items()):
            changes.write(path, content)
        for path in generated.removed:
            changes.delete(path)
    return generated


def _as_bytes(content: str | bytes) -> bytes:
    return content.encode() if isinstance(content, str) else content


class Record(msgspec.Struct, frozen=True):
    format: int = _FORMAT
    files: dict[str, str] | None = None
    """The checksum of each manifest, by its path in the bundle. None if no run recorded any."""
    labels: list[str] = []
    """The keys of the Dockerfile's generated labels."""

    def to_text(self) -> str:
        return msgspec.json.format(msgspec.json.encode(self, order="sorted")).decode() + "\n"


def read_record(folder: Path) -> Record:
    path = folder / RECORD_FILE
    try:
        text = yamlio.read_text(path) if path.exists() else "{}"
        record = msgspec.json.decode(text, type=Record)
    except msgspec.DecodeError as error:
        raise InputError(f"cannot be read ({error}); delete it", file=path) from None
    if record.format > _FORMAT:
        raise InputError("written by a newer olmkit; upgrade olmkit", file=path)
    return record


def checksums(folder: Path, made: Mapping[Path, str]) -> dict[str, str]:
    return {path.relative_to(folder).as_posix(): _checksum(text) for path, text in made.items()}


def recorded_files(record: Record, folder: Path) -> dict[Path, bool]:
    """The files that an earlier run wrote, and whether each is still as it was written."""
    known = {folder / name: checksum for name, checksum in (record.files or {}).items()}
    paths = (*manifests_in(folder), folder / layout.SCORECARD)
    present = (path for path in paths if path in known and path.is_file())
    return {path: known[path] == _checksum(files.read(path)) for path in present}


def hand_edits(recorded: Mapping[Path, bool], inputs: Iterable[Document]) -> dict[Path, str]:
    """The text of each generated file that has been edited since, unless it is also an input."""
    edits = {path: yamlio.read_text(path) for path, is_intact in recorded.items() if not is_intact}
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
    record: Record, folder: Path, made: Mapping[Path, str], package: str, removed: Collection[Path]
) -> Iterator[Finding]:
    """Report the manifests that no earlier run is known to have written. They are kept."""
    for path in (path for path in manifests_in(folder) if path not in removed):
        is_recorded = path.relative_to(folder).as_posix() in (record.files or ())
        if path in made:
            is_foreign = record.files is not None and not is_recorded
            if is_foreign and _checksum(files.read(path)) != _checksum(made[path]):
                message = "a generated manifest would replace this file, which no earlier run wrote"
                yield not_generated(path, "error", message, "Rename it, or move it to the input.")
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


def manifests_in(folder: Path) -> list[Path]:
    return sorted((folder / "manifests").glob("[!.]*"))


def _looks_generated(path: Path, package: str) -> bool:
    """Whether it has the name that operator-sdk and olmkit give to the object that it holds."""
    with suppress(InputError):
        held = collect(yamlio.load(path)).documents
        return any(layout.file_name(document.value, package) == path.name for document in held)
    return False


def _checksum(content: str | bytes) -> str:
    """Git may change the line ends as it checks a file out."""
    return hashlib.sha256(_as_bytes(content).replace(b"\r\n", b"\n")).hexdigest()
