"""A CSV's phase machine. The reasons and messages are upstream's."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Literal, NamedTuple

from olmkit.engine.v0.groups.rules import API_CONFLICT, STATIC_APIS
from olmkit.objects import Object, dig

INSTALL_TIMEOUT = 300
GROUP_REASONS = (
    "NoOperatorGroup",
    "TooManyOperatorGroups",
    "NoTargetNamespaces",
    "InvalidInstallModes",
    "UnsupportedOperatorGroup",
    API_CONFLICT.reason,
    STATIC_APIS.reason,
)
"""The reasons of a CSV that is not a member of an OperatorGroup."""


class State(NamedTuple):
    phase: str
    reason: str
    message: str

    @classmethod
    def of(cls, csv: Object) -> "State":
        return cls(*(dig(csv, "status", field, default="") for field in cls._fields))


class InstallProblem(NamedTuple):
    """Why the installed objects are not yet, or no longer, a running operator."""

    reason: Literal["waiting", "drifted", "timed out"]
    message: str


@dataclass(frozen=True)
class Facts:
    """What the cluster says about a CSV. The defaults describe a healthy one."""

    invalid_strategy: str = ""
    invalid_webhooks: str = ""
    owner_conflict: str = ""
    requirements_met: bool = True
    predecessor: str | None = None
    """The phase of the CSV that this one replaces."""
    not_upgradeable: str = ""
    """Why that CSV's operator holds the upgrade back."""
    successor: str = ""
    """The name of the CSV that replaces this one."""
    superseded: bool = False
    """Whether a CSV further along the chain has succeeded."""
    fails_forward: bool = False
    certificates_due: bool = False
    problem: InstallProblem | None = None
    overdue: bool = False
    """Whether it has been installing for too long."""


INSTALLING = State(
    "Installing", "InstallSucceeded", "waiting for install components to report healthy"
)
SUCCEEDED = State("Succeeded", "InstallSucceeded", "install strategy completed with no errors")
UNCHECKED = State("Pending", "RequirementsUnknown", "requirements not yet checked")


def advance(state: State, facts: Facts) -> State:
    """The next state, or the same one. Only the controller leaves InstallReady and Deleting."""
    if not state.phase:
        return UNCHECKED
    if facts.invalid_strategy:
        message = f"install strategy invalid: {facts.invalid_strategy}"
        return State("Failed", "InvalidInstallStrategy", message)
    rule = _RULES.get(state.phase)
    return (rule and rule(state, facts)) or state


def _pending(state: State, facts: Facts) -> State | None:
    if facts.not_upgradeable:
        message = f"operator is not upgradeable: {facts.not_upgradeable}"
        return State("Pending", "OperatorConditionNotUpgradeable", message)
    if not facts.requirements_met:
        return State("Pending", "RequirementsNotMet", "one or more requirements couldn't be found")
    if facts.invalid_webhooks:
        return State("Failed", "InvalidWebhookDescription", facts.invalid_webhooks)
    if facts.owner_conflict:
        return State("Failed", "OwnerConflict", facts.owner_conflict)
    if facts.predecessor not in (None, "Replacing"):
        return None
    return State("InstallReady", "AllRequirementsMet", "all requirements found, attempting install")


def _installing(state: State, facts: Facts) -> State:
    if facts.certificates_due:
        return State("Pending", "NeedsReinstall", "calculated deployment install is bad")
    if facts.problem and facts.problem.reason == "waiting" and facts.overdue:
        return State("Failed", "InstallCheckFailed", "install timeout")
    return _by_health(facts.problem, "Installing", "InstallWaiting")


def _succeeded(state: State, facts: Facts) -> State:
    if facts.successor:
        return State("Replacing", "BeingReplaced", f"being replaced by csv: {facts.successor}")
    if facts.certificates_due:
        message = "CSV owns resources that require a cert refresh"
        return State("Pending", "NeedsCertRotation", message)
    if not facts.requirements_met:
        return State("Failed", "RequirementsNotMet", "requirements no longer met")
    return _by_health(facts.problem, "Failed", "ComponentUnhealthy")


def _failed(state: State, facts: Facts) -> State:
    if facts.fails_forward and facts.successor:
        message = "Fail Forward is enabled, allowing Failed csv to be replaced by csv: "
        return State("Replacing", "BeingReplaced", message + facts.successor)
    if state.reason in GROUP_REASONS:
        return State("Pending", "RequirementsUnknown", "InstallModes now support target namespaces")
    if not facts.requirements_met:
        return State("Pending", "RequirementsNotMet", "requirements not met")
    if facts.certificates_due:
        return State("Pending", "NeedsCertRotation", "owned APIServices need cert refresh")
    if state.reason.startswith("InstallComponentFailed") or facts.owner_conflict:
        return State("Pending", "NeedsReinstall", state.message)
    return _by_health(facts.problem, "Pending", "NeedsReinstall")


def _replacing(state: State, facts: Facts) -> State | None:
    if facts.predecessor is not None or not facts.superseded:
        return None
    message = "has been replaced by a newer ClusterServiceVersion that has successfully installed."
    return State("Deleting", "Replaced", message)


def _by_health(problem: InstallProblem | None, phase: str, reason: str) -> State:
    if problem is None:
        return SUCCEEDED
    if problem.reason == "timed out":
        return State("Failed", "InstallCheckFailed", f"install failed: {problem.message}")
    return State("InstallReady" if problem.reason == "drifted" else phase, reason, problem.message)


_RULES: dict[str, Callable[[State, Facts], State | None]] = {
    "Pending": _pending,
    "Installing": _installing,
    "Succeeded": _succeeded,
    "Failed": _failed,
    "Replacing": _replacing,
}


def recorded(status: Object, states: list[State], now: str) -> Object:
    """The status after passing through these states. It keeps the last 20 in `conditions`."""
    conditions = list(status.get("conditions") or ())
    for state in states:
        changed = state.phase != status.get("phase") or state.reason != status.get("reason")
        since = now if state.phase != status.get("phase") else status.get("lastTransitionTime", now)
        entry = state._asdict() | {"lastUpdateTime": now, "lastTransitionTime": since}
        status = status | entry
        conditions += [entry] if changed else []
    return status | {"conditions": conditions[-20:], "cleanup": {}}
