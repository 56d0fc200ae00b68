"""What a test found. `to_json` is the contract of `olmkit test -o json`."""

import traceback
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Literal

from olmkit.api.v1 import Olm
from olmkit.errors import InputError, OlmkitError
from olmkit.findings import Finding, has_errors
from olmkit.results import Result
from olmkit.sandbox import Pods

Status = Literal["passed", "failed", "skipped"]


@dataclass(frozen=True, slots=True)
class StepResult(Result):
    JSON_KEYS = "name status seconds summary findings"

    name: str
    status: Status
    summary: str = ""
    """What the step did, or why it was skipped."""
    findings: Sequence[Finding] = ()
    seconds: float = 0
    stopped: bool = False
    """Whether it ended in an error, so that no step can build on it. `--strict` never does that."""


@dataclass(frozen=True, slots=True)
class EdgeResult(Result):
    """One upgrade from a version straight to another. It is skipped if it was never tried."""

    JSON_KEYS = "channel status"

    old: str
    new: str
    channel: str
    status: Status

    def json_extras(self) -> dict[str, Any]:
        return {"from": self.old, "to": self.new}


@dataclass(frozen=True, slots=True)
class Kept(Result):
    """What `--keep` left running. On the user's cluster there is only the namespace."""

    namespace: str
    sandbox: str | None
    kubeconfig: str | None


@dataclass(frozen=True, slots=True)
class PackageResult(Result):
    """One package under one OLM, on one Kubernetes, in one install mode, from one older version."""

    JSON_KEYS = (
        "package version kubernetes install_mode from_version pods images passed steps ran dump "
        "kept olm channels edges openshift"
    )

    package: str
    version: str | None
    """None if the package could not be read."""
    kubernetes: str
    pods: Pods
    steps: Sequence[StepResult]
    ran: str | None = None
    """The Deployment whose code ran as a local process."""
    dump: str | None = None
    """The folder that holds the cluster's state at the first failure."""
    kept: Kept | None = None
    install_mode: str | None = None
    """The mode that was asked for."""
    from_version: str | None = None
    """The older version of `diff` and `upgrade`."""
    variant: str = ""
    """What tells it from the other results of its package, such as `in AllNamespaces`."""
    images: Mapping[str, str] = field(default_factory=dict)
    """The local build that stood in for each of the operator's images."""
    olm: Olm = "v0"
    channels: Sequence[str] = ()
    """Those in which the version was tested."""
    edges: Sequence[EdgeResult] = ()
    openshift: str | None = None
    """The release that the sandbox stood in for."""

    @property
    def passed(self) -> bool:
        return all(step.status != "failed" for step in self.steps)

    @property
    def seconds(self) -> float:
        return sum(step.seconds for step in self.steps)

    @property
    def findings(self) -> list[Finding]:
        """One that two steps report is listed once."""
        return list(dict.fromkeys(finding for step in self.steps for finding in step.findings))

    @property
    def tried_to_install(self) -> bool:
        installing = (step for step in self.steps if step.name in ("install", "upgrade"))
        return any(step.status != "skipped" or step.stopped for step in installing)

    @property
    def title(self) -> str:
        where = self.kubernetes and f"on Kubernetes {self.kubernetes}"
        openshift = self.openshift and f"for OpenShift {self.openshift}"
        return " ".join(filter(None, (self.package, self.version, self.variant, openshift, where)))

    def step(self, name: str) -> StepResult:
        return {step.name: step for step in self.steps}[name]


@dataclass(frozen=True, slots=True)
class Report(Result):
    JSON_KEYS = "passed seconds results"

    results: Sequence[PackageResult]
    seconds: float = 0

    @property
    def passed(self) -> bool:
        return all(result.passed for result in self.results)

    @property
    def is_unreadable(self) -> bool:
        """Whether nothing could be tested, for faults in the files."""
        return all(
            not result.version and result.findings[0].id == "bundle-invalid"
            for result in self.results
        )

    @property
    def caveat(self) -> str:
        """What the verdicts do not cover, if anything."""
        return " ".join(filter(None, [self._about_pods, self._about_openshift]))

    @property
    def _about_openshift(self) -> str:
        tried = [result for result in self.results if result.openshift and result.tried_to_install]
        text = (
            "This was not OpenShift: its Route, monitoring, Console and SCC APIs and its service "
            "CA were stand-ins, and no controller acted on those APIs."
        )
        if any(result.pods == "real" for result in tried):
            text += (
                " Only the operator's own pods got an arbitrary user, and SELinux played no part."
            )
        return text if tried else ""

    @property
    def _about_pods(self) -> str:
        if ran := sorted({result.ran for result in self.results if result.ran}):
            return (
                f"The code of {', '.join(ran)} ran as a local process, with its own permissions. "
                "Pods were simulated: no image was pulled."
            )
        if not (tried := [result for result in self.results if result.tried_to_install]):
            return "Nothing was installed." if self.results else ""
        if any(result.pods == "simulated" for result in tried):
            return "Pods were simulated: no image was pulled, and no operator code ran."
        stood_in: dict[str, dict[str, None]] = {}
        for name, source in (item for result in tried for item in sorted(result.images.items())):
            stood_in.setdefault(source, {})[name] = None
        return " ".join(
            f"{it} stood in for {' and '.join(names)}." for it, names in stood_in.items()
        )


def findings_of(error: Exception) -> list[Finding]:
    """Any failure as findings with an error among them, so that the other packages can go on."""
    findings = list(error.findings) if isinstance(error, OlmkitError) else []
    if has_errors(findings):
        return findings
    if isinstance(error, InputError) and error.file:
        return [Finding("bundle-invalid", "error", error.cause, file=error.file, line=error.line)]
    if isinstance(error, OlmkitError | OSError):
        return [Finding("step-failed", "error", str(error)), *findings]
    place = traceback.extract_tb(error.__traceback__)[-1]
    message = f"a bug in olmkit: {type(error).__name__}: {error}"
    return [Finding("step-failed", "error", message, evidence=[f"{place.filename}:{place.lineno}"])]
