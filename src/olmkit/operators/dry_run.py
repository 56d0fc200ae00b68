"""The result of `olmkit install --dry-run`, under either OLM."""

from collections.abc import Sequence
from dataclasses import dataclass

from olmkit.inspection.view import Inspection
from olmkit.objects import Object, ref
from olmkit.operators.declaration import Declaration
from olmkit.operators.outcome import Outcome
from olmkit.results import Result


@dataclass(frozen=True, slots=True)
class InstallPreview(Result):
    """What the install of one package would do."""

    JSON_KEYS = "inspection dependencies"

    outcome: Outcome
    is_new: bool
    inspection: Inspection | None
    """None if the operator is installed already, or its bundle cannot be read."""
    dependencies: Sequence[Inspection] = ()
    variables: Sequence[str] = ()
    """The names of those that its config sets."""

    def json_extras(self) -> Object:
        return {key: getattr(self.outcome, key) for key in Outcome.JSON_KEYS.split()} | {
            "passed": True
        }


@dataclass(frozen=True, slots=True)
class DryRun:
    previews: Sequence[InstallPreview]
    """In the order in which the packages would be installed."""
    declaration: Declaration

    @property
    def objects(self) -> list[str]:
        """Only their names, since a config may hold credentials."""
        return list(map(ref, self.declaration.objects))
