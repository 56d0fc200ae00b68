"""Failures that users can act on. Any other exception is a bug in olmkit."""

import os
from collections.abc import Iterable
from typing import Self

from olmkit.findings import Finding, location


class OlmkitError(Exception):
    """An operation failed. `findings` name the cause where it is known."""

    def __init__(self, message: str, *, findings: Iterable[Finding] = ()) -> None:
        super().__init__(message)
        self.findings = tuple(findings)

    @classmethod
    def of(cls, finding: Finding) -> Self:
        return cls(finding.message, findings=[finding])


class InputError(OlmkitError):
    """An argument or a file cannot be used as it is."""

    def __init__(
        self,
        cause: str,
        *,
        file: str | os.PathLike[str] | None = None,
        line: int | None = None,
        findings: Iterable[Finding] = (),
    ) -> None:
        self.cause = cause
        self.file = None if file is None else os.fspath(file)
        self.line = line
        where = location(self.file, line)
        super().__init__(f"{where}: {cause}" if where else cause, findings=findings)
