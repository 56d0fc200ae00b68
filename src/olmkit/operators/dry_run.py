"""The result of `olmkit install --dry-run`, under either OLM."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Self

from olmkit.inspection.view import Inspection
from olmkit.objects import Object, ref
from olmkit.operators.declaration import Declaration
from olmkit.operators.outcome import Outcome, Preview
from olmkit.operators.preflight import RefusedError
from olmkit.results import Result


@dataclass(frozen=True, slots=True)
class InstallPreview(Result):
    """What the install of one package would do."""

    JSON_KEYS = "inspection dependencies"

    outcome: Outcome
    is_new: bool
    inspection: Inspection | None
    """None if the operator would stay at its version, or its bundle cannot be read."""
    dependencies: Sequence[Inspection] = ()
    variables: Sequence[str] = ()
    """The names of those that its config sets."""

    def followed_by(self, upgrades: Preview) -> Self:
        """With the upgrades that the new settings let through. It raises if one is refused."""
        if not upgrades.passed:
            raise RefusedError.of(*upgrades.findings)
        if not upgrades.route:
            return self
        outcome = replace(
            self.outcome,
            csv=upgrades.route[-1],
            version=upgrades.inspection.version if upgrades.inspection else "",
            previous=upgrades.previous,
            findings=[*self.outcome.findings, *upgrades.findings],
        )
        return replace(self, outcome=outcome, inspection=upgrades.inspection)

    def json_extras(self) -> Object:
        shared = {key: getattr(self.outcome, key) for key in Outcome.JSON_KEYS.split()}
        return shared | {"passed": True}


@dataclass(frozen=True, slots=True)
class DryRun:
    previews: Sequence[InstallPreview]
    """In the order in which the packages would be installed."""
    declaration: Declaration

    @property
    def objects(self) -> list[str]:
        """Only their names, since a config may hold credentials."""
        return list(map(ref, self.declaration.objects))
