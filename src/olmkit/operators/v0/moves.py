"""What to do next to bring an operator to a version, decided from the cluster's state alone.

Nothing is remembered between runs, which is why any of them can be killed and repeated.
"""

from collections.abc import Collection
from dataclasses import dataclass

from olmkit.api import csv as csvs
from olmkit.kube import readiness
from olmkit.objects import Object, condition, dig, name_of
from olmkit.operators.v0 import state
from olmkit.operators.v0.approval import neighbours
from olmkit.operators.v0.state import Operator


@dataclass(frozen=True, slots=True)
class Goal:
    csv: str | None
    """None accepts whichever version OLM chooses."""
    stops: Collection[str] = ()
    """The CSVs that may be installed on the way."""
    stale: Collection[str] = ()
    """The uids of plans that will not bring the goal: see `spent_plans`."""


@dataclass(frozen=True, slots=True)
class Done:
    pass


@dataclass(frozen=True, slots=True)
class Wait:
    reason: str


@dataclass(frozen=True, slots=True)
class Approve:
    plan: Object


@dataclass(frozen=True, slots=True)
class Reset:
    """Make OLM resolve again, which it never does while a Subscription awaits a plan."""

    installed: str | None
    discard: list[Object]
    """Plans that no other Subscription waits for."""


@dataclass(frozen=True, slots=True)
class Nudge:
    """Upstream OLM fails to resolve while two versions overlap, and may not retry for hours."""


@dataclass(frozen=True, slots=True)
class Detour:
    """OLM's next version is not on the way to the goal."""

    csv: str


Move = Done | Wait | Approve | Reset | Nudge | Detour


def spent_plans(
    operator: Operator, *, catalog_changes: bool, doomed: Collection[str] = ()
) -> frozenset[str]:
    """The plans that have ended and, if the catalog is about to change, those not yet begun.

    So are those of `doomed` CSVs: upstream OLM retries a failing plan for a minute.
    """
    return frozenset(
        state.uid_of(plan)
        for plan in operator.plans
        if dig(plan, "status", "phase") in ("Complete", "Failed")
        or (catalog_changes and not dig(plan, "spec", "approved"))
        or any(name in doomed for name in state.planned_csvs(plan))
    )


def next_move(operator: Operator, goal: Goal) -> Move:
    subscription = operator.subscription
    if subscription is None:
        return Wait(f"{operator.package} has no Subscription")
    current, installed = state.current_csv(subscription), state.installed_csv(subscription)
    latest = state.newest(operator.csvs)
    if latest and name_of(latest) not in (current, installed):
        if any(_is_live(plan, subscription, goal) for plan in operator.plans_with(name_of(latest))):
            return Wait(f"the Subscription has not recorded {name_of(latest)} yet")
        return reset(operator, current, goal)
    if operator.is_outdated(condition(subscription, "ResolutionFailed")):
        return Nudge()
    if latest and goal.csv in (None, name_of(latest)):
        return _settle(operator, latest, installed) or Done()
    if not current or operator.csv(current):
        unsettled = latest and _settle(operator, latest, installed)
        return unsettled or Wait(f"OLM has not planned {goal.csv or operator.package} yet")
    plans = [plan for plan in operator.plans_with(current) if _is_live(plan, subscription, goal)]
    if not plans:
        return reset(operator, current, goal)
    plan = plans[0]
    if dig(plan, "spec", "approved") or dig(plan, "status", "phase") != "RequiresApproval":
        return Wait(f"InstallPlan {name_of(plan)} {readiness.pending(plan) or 'is complete'}")
    if state.is_unpacking(plan):
        return Wait(f"OLM has not unpacked the bundles of InstallPlan {name_of(plan)} yet")
    if neighbours.unwanted(plan, operator):
        return reset(operator, current, goal)
    if goal.csv not in (None, current) and current not in goal.stops:
        return Detour(current)
    if latest and csvs.phase(latest) not in ("Succeeded", "Replacing"):
        return Wait(f"CSV {name_of(latest)} {readiness.pending(latest)}")
    return Approve(plan)


def _settle(operator: Operator, csv: Object, installed: str) -> Wait | None:
    if awaited := readiness.pending(csv):
        return Wait(f"CSV {name_of(csv)} {awaited}")
    if old := next((other for other in operator.csvs if other is not csv), None):
        return Wait(f"CSV {name_of(old)} has not been removed yet")
    if installed != name_of(csv):
        return Wait(f"the Subscription has not recorded {name_of(csv)} yet")
    return None


def _is_live(plan: Object, subscription: Object, goal: Goal) -> bool:
    if state.uid_of(plan) in goal.stale:
        return False
    # OLM may have planned from the old catalog just as the Subscription was repointed.
    current, source = state.current_csv(subscription), state.catalog_of(subscription)[1]
    return bool(dig(plan, "spec", "approved")) or all(
        dig(step, "resource", "sourceName") in (None, "", source)
        for step in state.steps(plan)
        if step.get("resolving") == current
    )


def reset(operator: Operator, current: str, goal: Goal) -> Reset:
    awaited = {dig(sub, "status", "installPlanRef", "name") for sub in operator.neighbours}
    discard = [
        plan
        for plan in operator.plans_with(current)
        if state.uid_of(plan) in goal.stale or not dig(plan, "spec", "approved")
        if dig(plan, "status", "phase") != "Complete" and name_of(plan) not in awaited
    ]
    latest = state.newest(operator.csvs)
    return Reset(name_of(latest) if latest else None, discard)
