"""What to do next to bring an operator to a version, decided from the cluster's state alone.

Nothing is remembered between runs, which is why any of them can be killed and repeated.
"""

from collections.abc import Collection
from dataclasses import dataclass

from olmkit.api import csv as csvs
from olmkit.api import installplan
from olmkit.api import subscription as subs
from olmkit.kube import readiness
from olmkit.objects import Object, condition, dig, name_of, uid_of
from olmkit.operators.v0.approval import neighbours
from olmkit.operators.v0.state import Operator


@dataclass(frozen=True, slots=True)
class Goal:
    csv: str | None
    """None accepts whichever version OLM chooses."""
    via: Collection[str] = ()
    """The CSVs that may be installed on the way."""
    stale: Collection[str] = ()
    """The uids of plans that will not bring the goal: see `stale_plans`."""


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
class Replan:
    """Make OLM resolve again, which it never does while a Subscription awaits a plan."""

    installed: str | None
    discard: list[Object]
    """Plans that no other Subscription waits for."""


@dataclass(frozen=True, slots=True)
class RetryResolution:
    """Clear a stale ResolutionFailed condition, so that OLM resolves again.

    Upstream OLM fails to resolve while two versions overlap, and may not retry for hours.
    """


@dataclass(frozen=True, slots=True)
class OffPath:
    """OLM's next version is not on the way to the goal."""

    csv: str


Action = Done | Wait | Approve | Replan | RetryResolution | OffPath


def stale_plans(
    operator: Operator, *, catalog_changes: bool, deleted: Collection[str] = ()
) -> frozenset[str]:
    """The uids of the plans that this command cannot use.

    These are the plans that have ended, the unapproved ones if the catalog is about to change, and
    those of the CSVs about to be `deleted`, since upstream OLM retries a failing plan for a minute.
    """
    return frozenset(
        uid_of(plan)
        for plan in operator.plans
        if installplan.phase(plan) in ("Complete", "Failed")
        or (catalog_changes and not installplan.is_approved(plan))
        or any(name in deleted for name in installplan.csv_names(plan))
    )


def next_action(operator: Operator, goal: Goal) -> Action:
    subscription = operator.subscription
    if subscription is None:
        return Wait(f"{operator.package} has no Subscription")
    current, installed = subs.current_csv(subscription), subs.installed_csv(subscription)
    latest = csvs.newest(operator.csvs)
    if latest and name_of(latest) not in (current, installed):
        if any(
            _is_usable(plan, subscription, goal) for plan in operator.plans_with(name_of(latest))
        ):
            return Wait(f"the Subscription has not recorded {name_of(latest)} yet")
        return replan(operator, goal)
    if operator.is_outdated(condition(subscription, "ResolutionFailed")):
        return RetryResolution()
    if latest and goal.csv in (None, name_of(latest)):
        return _wait_for_csv(operator, latest, installed) or Done()
    if not current or operator.csv(current):
        waiting = latest and _wait_for_csv(operator, latest, installed)
        return waiting or Wait(f"OLM has not planned {goal.csv or operator.package} yet")
    plans = [plan for plan in operator.plans_with(current) if _is_usable(plan, subscription, goal)]
    if not plans:
        return replan(operator, goal)
    plan = plans[0]
    if not installplan.awaits_approval(plan):
        return Wait(readiness.describe(plan) or f"InstallPlan {name_of(plan)} is complete")
    if installplan.is_unpacking(plan):
        return Wait(f"OLM has not unpacked the bundles of InstallPlan {name_of(plan)} yet")
    if neighbours.unwanted(plan, operator):
        return replan(operator, goal)
    if goal.csv not in (None, current) and current not in goal.via:
        return OffPath(current)
    if latest and csvs.phase(latest) not in ("Succeeded", "Replacing"):
        return Wait(readiness.describe(latest) or f"CSV {name_of(latest)} has not succeeded")
    return Approve(plan)


def unfinished(operator: Operator, goal: Goal) -> dict[str, str]:
    """What the operator's plans still wait for once it runs, by the package that it concerns.

    A CSV succeeds as soon as its own objects and its dependencies' CRDs exist. By then the rest
    of its plan may not have run, and the plan's other operators may yet fail.
    """
    latest = name_of(csvs.newest(operator.csvs) or {})
    passed = [plan for name in goal.via for plan in operator.plans_with(name)]
    plans = [*operator.plans_with(latest)[:1], *(p for p in passed if uid_of(p) not in goal.stale)]
    others, awaited = {name_of(csv): csv for csv in operator.other_csvs}, {}
    for plan in filter(installplan.is_approved, plans):
        if uid_of(plan) not in goal.stale and (reason := readiness.describe(plan)):
            awaited[operator.package] = reason
        for name in installplan.csv_names(plan):
            if csv := others.get(name):
                csv = [csv, *csvs.successors(csv, operator.other_csvs)][-1]
                if reason := readiness.describe(csv):
                    awaited[csvs.package(csv, operator.neighbours)] = reason
            for neighbour in operator.neighbours:
                if name not in others and subs.current_csv(neighbour) == name:
                    awaited[subs.package(neighbour)] = f"CSV {name} does not exist yet"
    return awaited


def _wait_for_csv(operator: Operator, csv: Object, installed: str) -> Wait | None:
    if awaited := readiness.describe(csv):
        return Wait(awaited)
    if old := next((other for other in operator.csvs if other is not csv), None):
        return Wait(f"CSV {name_of(old)} has not been removed yet")
    if installed != name_of(csv):
        return Wait(f"the Subscription has not recorded {name_of(csv)} yet")
    return None


def _is_usable(plan: Object, subscription: Object, goal: Goal) -> bool:
    if uid_of(plan) in goal.stale:
        return False
    # OLM may have planned from the old catalog just as the Subscription was repointed.
    current, source = subs.current_csv(subscription), subs.catalog(subscription)[1]
    return installplan.is_approved(plan) or all(
        dig(step, "resource", "sourceName") in (None, "", source)
        for step in installplan.steps(plan)
        if step.get("resolving") == current
    )


def replan(operator: Operator, goal: Goal) -> Replan:
    awaited = set(map(subs.plan_name, operator.neighbours))
    discard = [
        plan
        for plan in operator.plans_with(subs.current_csv(operator.subscription))
        if uid_of(plan) in goal.stale or not installplan.is_approved(plan)
        if installplan.phase(plan) != "Complete" and name_of(plan) not in awaited
    ]
    latest = csvs.newest(operator.csvs)
    return Replan(name_of(latest) if latest else None, discard)
