"""What a generator made, and writing all of it or nothing."""

from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Self

from olmkit import files
from olmkit.changes import changing
from olmkit.errors import OlmkitError
from olmkit.findings import Finding, has_errors, ignoring
from olmkit.objects import Object
from olmkit.results import Result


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
        return [
            path
            for path, content in self.files.items()
            if path.exists() and files.read(path) != as_bytes(content)
        ]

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


def as_bytes(content: str | bytes) -> bytes:
    return content.encode() if isinstance(content, str) else content
