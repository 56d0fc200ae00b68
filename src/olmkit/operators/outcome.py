"""The results of installing, upgrading and removing an operator."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import TYPE_CHECKING

from olmkit.api.v1 import Olm
from olmkit.errors import OlmkitError
from olmkit.findings import Finding, has_errors
from olmkit.objects import Object
from olmkit.results import Result

if TYPE_CHECKING:
    from olmkit.inspection.view import Inspection


@dataclass(frozen=True, slots=True)
class Outcome(Result):
    JSON_KEYS = "package namespace csv version previous changed subscription catalog findings"
    JSON_KEYS += " olm extension"

    package: str
    namespace: str
    csv: str
    version: str
    previous: str | None
    """The CSV that was there before, if it was another."""
    changed: bool
    subscription: str | None
    catalog: str
    findings: Sequence[Finding]
    extension: str | None = None
    """The ClusterExtension, which takes the Subscription's place under OLM v1."""

    @property
    def olm(self) -> Olm:
        return "v1" if self.extension else "v0"

    def json_extras(self) -> Object:
        return {"passed": True}


@dataclass(frozen=True, slots=True)
class Preview(Result):
    """What an upgrade or a rollback would do."""

    JSON_KEYS = "package namespace previous route pinned inspection dependencies findings olm"

    package: str
    namespace: str
    previous: str | None
    """The installed bundle."""
    route: Sequence[str]
    """The bundles that would be installed, in turn. Empty if the operator would stay as it is."""
    pinned: bool
    """Whether the operator would be pinned afterwards."""
    inspection: "Inspection | None"
    """How the last bundle differs from the installed one."""
    findings: Sequence[Finding]
    olm: Olm = "v0"
    dependencies: Sequence["Inspection"] = ()
    """The other operators that the route installs or moves."""

    @property
    def passed(self) -> bool:
        return not has_errors(self.findings)

    def json_extras(self) -> Object:
        csv = self.route[-1] if self.route else self.previous
        return {"passed": self.passed, "dryRun": True, "csv": csv}


@dataclass(frozen=True, slots=True)
class Kept(Result):
    object: str
    reason: str


@dataclass(frozen=True, slots=True)
class Removal(Result):
    JSON_KEYS = "package namespace dryRun deleted findings olm"

    package: str
    namespace: str
    dry_run: bool
    deleted: Sequence[str]
    """Each as `Kind/namespace/name`. After a dry run, what would be deleted."""
    kept: Sequence[Kept]
    findings: Sequence[Finding]
    olm: Olm = "v0"
    copies: Sequence[str] = ()
    """Those of `deleted` that are OLM's copies of a CSV in other namespaces."""

    def json_extras(self) -> Object:
        return {"passed": True, "kept": list(self.kept)}


@contextmanager
def collecting(*first: Finding) -> Iterator[list[Finding]]:
    """A list for an operation's warnings, which a failure carries too: they still hold."""
    warnings = list(first)
    try:
        yield warnings
    except OlmkitError as error:
        error.findings += tuple(warnings)
        raise
