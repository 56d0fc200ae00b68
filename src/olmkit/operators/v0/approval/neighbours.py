"""What approving a plan for one operator does to the others in its namespace.

OLM makes one InstallPlan for a whole namespace, so a plan also holds every other upgrade that is
due there. olmkit takes out the steps of those that must stay, or refuses to approve the plan.
"""

import json
from collections.abc import Collection, Sequence
from contextlib import suppress
from dataclasses import dataclass

from olmkit.api import csv as csvs
from olmkit.api import installplan, keys, kinds
from olmkit.api import subscription as subs
from olmkit.findings import Finding, FindingId
from olmkit.objects import (
    Object,
    annotations_of,
    dig,
    name_of,
    ref,
)
from olmkit.operators.v0.state import Operator
from olmkit.operators.v0.subscriptions import approve_command, is_automatic
from olmkit.semver import Range, Version

MOVES_NEIGHBOUR: FindingId = "plan-moves-neighbour"


@dataclass(frozen=True, slots=True)
class Approval:
    """The part of a plan to approve. An error among the findings forbids approving it."""

    csvs: list[str]
    left_out: list[str]
    findings: list[Finding]


def approval(
    plan: Object,
    operator: Operator,
    *,
    alone: bool = False,
    along: Collection[str] = (),
    ignore: Collection[str] = (),
) -> Approval:
    """Decide which of the plan's CSVs to install for this operator.

    Pinned neighbours are always left out. Other Manual ones are an error, but with `alone` they
    are left out too where that is possible, unless the user has accepted that they move.
    `along` are CSVs of neighbours that the user approves in the same command, pinned or not.
    """
    planned, unsubscribed = installplan.csv_names(plan), unwanted(plan, operator)
    subscribed = {subs.current_csv(sub): sub for sub in operator.neighbours}
    awaiting = _awaiting_approval(operator).items()
    waiting = {name: sub for name, sub in awaiting if name in planned and name not in along}
    pinned = {name for name, sub in waiting.items() if subs.is_pinned(sub)}
    own = subs.current_csv(operator.subscription)
    wanted = [name for name in planned if name == own or name in subscribed.keys() - waiting.keys()]
    needed = _with_requirements(wanted, plan, operator)
    held = set(pinned)
    if alone and MOVES_NEIGHBOUR not in ignore:
        held |= waiting.keys() - needed
    moving = [name for name in waiting if name not in held]
    # A dependency stays out if only the operators that are left out need it.
    left_out = _with_requirements([*held, *unsubscribed], plan, operator)
    left_out -= _with_requirements([*wanted, *moving], plan, operator) - held
    kept = [name for name in planned if name not in left_out]
    findings = [_moves_neighbours([waiting[name] for name in moving], operator)] if moving else []
    for name in sorted(held):
        findings.append((_pin_blocks if name in needed else _held_back)(waiting[name], operator))
    if others := [name for name in kept if name not in (own, *moving, *along)]:
        findings.append(_also_installs(plan, own, others, subscribed))
    return Approval(kept, [name for name in planned if name in left_out], findings)


def would_move(operator: Operator) -> list[Finding]:
    """An error if any new plan in the namespace would move a Manual neighbour."""
    moving = [sub for sub in _awaiting_approval(operator).values() if not subs.is_pinned(sub)]
    return [_moves_neighbours(moving, operator)] if moving else []


def unwanted(plan: Object, operator: Operator) -> list[str]:
    """The plan's CSVs that no Subscription asks for, as after the removal of an operator."""
    wanted = set(map(subs.current_csv, [*operator.subscriptions, *operator.neighbours]))
    wanted.update(map(name_of, [*operator.csvs, *operator.other_csvs]))
    # A new dependency gets its Subscription from the plan itself.
    wanted.update(
        step.get("resolving", "")
        for step in installplan.steps(plan)
        if dig(step, "resource", "kind") == kinds.SUBSCRIPTION.name
    )
    return [name for name in installplan.csv_names(plan) if name not in wanted]


def _awaiting_approval(operator: Operator) -> dict[str, Object]:
    """The Manual neighbours' Subscriptions, by the CSV that nobody has approved for them yet."""
    present = {"", *map(name_of, operator.other_csvs)}
    return {
        subs.current_csv(sub): sub
        for sub in operator.neighbours
        if not is_automatic(sub) and subs.current_csv(sub) not in present
        # The first CSV of a pinned operator is the version that its user asked for.
        if subs.installed_csv(sub) or not subs.is_pinned(sub)
    }


def _with_requirements(names: Sequence[str], plan: Object, operator: Operator) -> set[str]:
    """The CSVs, and those of the plan without which they would not work."""
    planned = {name: planned_properties(plan, name) for name in installplan.csv_names(plan)}
    installed = {name_of(csv): _installed_properties(csv) for csv in operator.other_csvs}
    present = [item for properties in installed.values() for item in properties]
    before = {subs.current_csv(it): subs.installed_csv(it) for it in operator.neighbours}

    def needs(name: str, other: str) -> bool:
        requires_it = any(
            _meets(planned[other], item) and not _meets(present, item) for item in planned[name]
        )
        # The installed version of the other may require the version that this one replaces.
        package = csvs.package_in_properties(planned[name])
        breaks_it = any(
            dig(item, "value", "packageName") == package and not _meets(planned[name], item)
            for item in installed.get(before.get(other, ""), ())
            if item.get("type") == "olm.package.required"
        )
        return requires_it or breaks_it

    found = list(names)
    for name in found:
        found += [other for other in planned if other not in found and needs(name, other)]
    return set(found)


def _meets(properties: Sequence[Object], requirement: Object) -> bool:
    value = requirement.get("value")
    if requirement.get("type") == "olm.gvk.required":
        return {"type": "olm.gvk", "value": value} in properties
    if requirement.get("type") != "olm.package.required":
        return False
    package = dig(value, "packageName")
    matching = [it for it in properties if csvs.package_in_properties([it]) == package]
    with suppress(ValueError):
        allowed = Range.parse(str(dig(value, "versionRange")))
        return any(Version.parse(str(dig(it, "value", "version"))) in allowed for it in matching)
    return False


def _installed_properties(csv: Object) -> list[Object]:
    provided = [{"type": "olm.gvk", "value": api._asdict()} for api in csvs.apis(csv, "owned")]
    return provided + csvs.properties(csv)


def planned_properties(plan: Object, name: str) -> list[Object]:
    """They are in the bundle's lookup until upstream OLM unpacks it, and then on the CSV."""
    for lookup in installplan.bundle_lookups(plan):
        if lookup.get("identifier") == name:
            return csvs.parse_properties(lookup.get("properties", ""))
    for resource in (step.get("resource") or {} for step in installplan.steps(plan)):
        if (resource.get("kind"), resource.get("name")) == (kinds.CSV.name, name):
            with suppress(ValueError):
                manifest = json.loads(resource.get("manifest", ""))
                inline = annotations_of(manifest).get(keys.PROPERTIES, "")
                return csvs.parse_properties(manifest.get("properties") or inline)
    return []


def _moves_neighbours(moving: Sequence[Object], operator: Operator) -> Finding:
    packages = ", ".join(map(subs.package, moving))
    return Finding(
        MOVES_NEIGHBOUR,
        "error",
        f"OLM's plan for {operator.package} also moves {packages}, whose approval is Manual",
        object=ref(moving[0]),
        evidence=[
            f"{subs.package(sub)} would go from {subs.installed_csv(sub) or 'not installed'} "
            f"to {subs.current_csv(sub)}"
            for sub in moving
        ],
        fix=["Review and approve each of them first:", *map(approve_command, moving)],
    )


def _pin_blocks(subscription: Object, operator: Operator) -> Finding:
    return Finding(
        "pinned-operator-needed",
        "error",
        f"the plan for {operator.package} needs {subs.current_csv(subscription)}, but "
        f"{subs.package(subscription)} is pinned to {subs.installed_csv(subscription)}",
        object=ref(subscription),
        fix=["Move the pinned operator first:", approve_command(subscription)],
    )


def _held_back(subscription: Object, operator: Operator) -> Finding:
    reason = "is pinned" if subs.is_pinned(subscription) else "needs an approval of its own"
    return Finding(
        "pinned-operator-held-back",
        "info",
        f"{subs.package(subscription)} {reason}, so {subs.current_csv(subscription)} is left "
        f"out of the plan for {subs.current_csv(operator.subscription)}",
        object=ref(subscription),
        fix=["When it should move too:", approve_command(subscription)],
    )


def _also_installs(
    plan: Object, own: str, others: Sequence[str], subscribed: Collection[str]
) -> Finding:
    return Finding(
        "plan-holds-other-operators",
        "warning" if any(name in subscribed for name in others) else "info",
        f"the plan for {own} also installs {', '.join(others)}",
        object=ref(plan),
        evidence=[f"{name} is a dependency" for name in others if name not in subscribed],
        fix="Operators that should change one at a time need a namespace each.",
    )
