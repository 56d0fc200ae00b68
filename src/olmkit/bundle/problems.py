"""Collecting what is wrong with some input, so that all of it is reported at once."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field

from olmkit.errors import InputError
from olmkit.findings import Finding, FindingId, Severity


@dataclass(slots=True)
class Problems:
    id: FindingId = "bundle-invalid"
    findings: list[Finding] = field(default_factory=list)
    fatal: list[InputError] = field(default_factory=list)

    def note(self, error: InputError, remedy: str = "", severity: Severity = "error") -> None:
        """Record something that the input can be used without."""
        self.findings.append(
            Finding(self.id, severity, error.cause, fix=remedy, file=error.file, line=error.line)
        )

    def refuse(self, error: InputError, remedy: str = "") -> None:
        """Record something that makes the input unusable."""
        self.fatal.append(error)
        if error.findings:
            self.findings += error.findings
        else:
            self.note(error, remedy)

    @contextmanager
    def collecting(self) -> Iterator[None]:
        """Record the block's InputError as a refusal, and go on after it."""
        try:
            yield
        except InputError as error:
            self.refuse(error)

    def absorb(self, other: "Problems") -> None:
        self.findings += other.findings
        self.fatal += other.fatal

    def check(self) -> None:
        if self.fatal:
            raise self.error()

    def error(self) -> InputError:
        """The first refusal, carrying every finding."""
        first = self.fatal[0]
        return InputError(first.cause, file=first.file, line=first.line, findings=self.findings)
