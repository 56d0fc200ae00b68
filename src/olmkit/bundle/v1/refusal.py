"""A reason why OLM v1 refuses a bundle."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Literal, get_args

from olmkit.errors import InputError
from olmkit.findings import Finding, FindingId

Stage = Literal["dependency", "loading", "api-service", "install-mode", "validation", "rendering"]
"""The stages through which v1 takes a bundle, in order. It stops at the first that fails."""


@dataclass(frozen=True, slots=True)
class Refusal:
    stage: Stage
    message: str
    """Upstream's own words."""
    finding: Finding
    """The same for the bundle's author, with the file, the line and the fix."""

    @classmethod
    def of(
        cls, stage: Stage, id_: FindingId, message: str, error: InputError, fix: str
    ) -> "Refusal":
        """`error` gives the place, and the cause in plain words."""
        evidence = [] if message == error.cause else [f"OLM v1 says: {message}"]
        finding = Finding(
            id_, "error", error.cause, evidence=evidence, fix=fix, file=error.file, line=error.line
        )
        return cls(stage, message, finding)


def in_order(refusals: Iterable[Refusal]) -> tuple[Refusal, ...]:
    return tuple(sorted(refusals, key=lambda refusal: get_args(Stage).index(refusal.stage)))
