"""What a generator made, before any of it is written."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from olmkit import files
from olmkit.findings import Finding
from olmkit.objects import Object


@dataclass(frozen=True, slots=True)
class Generated:
    files: Mapping[Path, str | bytes]
    findings: Sequence[Finding] = ()
    """What could not be carried over."""

    def changed(self) -> list[Path]:
        """The files that are absent, or hold something else."""
        return [
            path
            for path, content in self.files.items()
            if not path.is_file()
            or files.read(path) != (content.encode() if isinstance(content, str) else content)
        ]

    def write(self) -> None:
        """Write what changed, so that make sees the rest as up to date."""
        for path in self.changed():
            files.write(path, self.files[path])

    def to_json(self) -> Object:
        findings = [finding.to_json() for finding in self.findings]
        return {"files": list(map(str, self.files)), "findings": findings}
