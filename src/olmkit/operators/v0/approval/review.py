"""What a waiting InstallPlan would change, and approving it."""

from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass, replace

from olmkit import tasks
from olmkit.api import csv as csvs
from olmkit.api import installmode, installplan, kinds, privileges
from olmkit.api import subscription as subs
from olmkit.api.privileges import Gain
from olmkit.bundle.model import Bundle
from olmkit.errors import OlmkitError
from olmkit.findings import Finding
from olmkit.inspection.view import Inspection, inspect
from olmkit.kube.client import Client
from olmkit.kube.errors import ForbiddenError
from olmkit.kube.wait import Deadline
from olmkit.objects import Object, name_of, ref
from olmkit.operators import preflight
from olmkit.operators.outcome import Outcome, collecting
from olmkit.operators.v0 import plans, state, subscriptions
from olmkit.operators.v0.actions import Goal, Replan, next_action, stale_plans
from olmkit.operators.v0.approval import installed, neighbours, unpacked
from olmkit.operators.v0.state import Operator
from olmkit.operators.v0.transaction import Transaction
from olmkit.results import Result
from olmkit.yamlio import Document


@dataclass(frozen=True, slots=True)
class Change(Result):
    action: str
    """`create`, `update`, or `write` where the user may not look."""
    kind: str
    name: str
    details: Sequence[str] = ()


@dataclass(frozen=True, slots=True)
class Review(Result):
    JSON_KEYS = "changes inspections findings"

    operator: Operator
    plan: Object | None
    """None if nothing waits for approval."""
    csvs: Sequence[str] = ()
    """Those of the plan that an approval installs."""
    changes: Sequence[Change] = ()
    findings: Sequence[Finding] = ()
    inspections: Sequence[Inspection] = ()
    """One for each of the `csvs` whose manifests could be read."""

    @property
    def lacks_plan(self) -> bool:
        """Whether a version is due, but has no plan yet that can be reviewed."""
        return not self.plan and _lacks_plan(self.operator)

    @property
    def is_under_way(self) -> bool:
        """Whether an approved version has yet to succeed, as after an interrupted approval."""
        current = subs.current_csv(self.operator.subscription)
        return bool(current) and csvs.phase(self.operator.csv(current) or {}) != "Succeeded"

    def json_extras(self) -> Object:
        return {
            "passed": True,
            "package": self.operator.package,
            "namespace": self.operator.namespace,
            "plan": name_of(self.plan) if self.plan else None,
        }


async def review(
    client: Client, packages: Sequence[str], namespace: str, *, ignore: Collection[str] = ()
) -> list[Review]:
    """Read the plans that wait. It writes nothing, and raises what the preflight refuses."""
    operators = [await state.read_subscribed(client, package, namespace) for package in packages]
    along = [subs.current_csv(operator.subscription) for operator in operators]
    return [await _review(client, operator, along, ignore) for operator in operators]


async def _review(
    client: Client, operator: Operator, along: Collection[str], ignore: Collection[str]
) -> Review:
    plan = operator.waiting_plan()
    if plan is None or installplan.is_unpacking(plan):
        gone = "its plan has gone, has failed, or was approved without it"
        gone = gone if subs.current_csv(operator.subscription) else "OLM has not planned it yet"
        reason = "its plan is not unpacked yet" if plan else gone
        findings = [_outdated(operator, reason)] if _lacks_plan(operator) else []
        return Review(operator, None, findings=findings)
    approval = neighbours.approval(plan, operator, alone=True, along=along, ignore=ignore)
    findings = approval.findings
    if unwanted := ", ".join(neighbours.unwanted(plan, operator)):
        reason = f"{name_of(plan)} also holds {unwanted}, which no Subscription asks for"
        findings.append(_outdated(operator, reason))
    bundles = {it.name: it for it in await unpacked.bundles(client, plan, approval.csvs, {})}
    changes: list[Change] = []
    inspections: list[Inspection] = []
    for name in approval.csvs:
        steps = [step for step in installplan.steps(plan) if step.get("resolving") == name]
        objects: list[Object] = []
        gains: list[Gain] = []
        if bundle := bundles.get(name):
            objects = bundle.objects
            inspection, gains = await _compare(client, operator, plan, bundle)
            inspections.append(inspection)
        if added := [gain.text for gain in gains]:
            message = f"{name} gains rights"
            fix = "Check that you trust the operator with each of them."
            findings.append(Finding("permissions-added", "warning", message, ref(plan), added, fix))
        changes += await tasks.gather(
            *(_change(client, operator, step, objects, gains) for step in steps)
        )
    with collecting(*preflight.enforce(findings, ignore)) as warnings:
        warnings += await unpacked.check(client, plan, approval.csvs, ignore)
    return Review(operator, plan, approval.csvs, changes, warnings, inspections)


async def review_with_plans(
    client: Client,
    packages: Sequence[str],
    namespace: str,
    *,
    deadline: Deadline,
    ignore: Collection[str] = (),
) -> list[Review]:
    """`review`, after having OLM plan each version that is due and `lacks_plan`."""
    found = await review(client, packages, namespace, ignore=ignore)
    for position in range(len(packages)):
        if found[position].lacks_plan:
            operator = found[position].operator
            await Transaction(client, operator, deadline).reconcile(_goal(operator), None)
            found = await review(client, packages, namespace, ignore=ignore)
    return found


async def approve(
    client: Client,
    reviewed: Review,
    *,
    others: Sequence[Review] = (),
    deadline: Deadline,
    ignore: Collection[str] = (),
) -> Outcome:
    """Approve the reviewed versions and no others, and wait until the operator runs.

    `others` are the reviews that the user accepts in the same command, whose plan may be this one.
    """
    accepted = {name for it in (reviewed, *others) for name in it.csvs}

    async def check(plan: Object, names: Sequence[str]) -> None:
        # The plan and the cluster may both have changed while the user read the review.
        if unseen := ", ".join(name for name in names if name not in accepted):
            raise OlmkitError(
                f"OLM's plan now installs {unseen}, which the review did not show; "
                "run the command again to review it"
            )
        await unpacked.check(client, plan, names, ignore)
        # Any later, and OLM could write the next plan as a Manual one.
        for operator in (
            before,
            *(it.operator for it in others if _goal(it.operator).csv in names),
        ):
            await subscriptions.release(client, operator)

    before = reviewed.operator
    with collecting(*reviewed.findings) as warnings:
        transaction = Transaction(client, before, deadline, ignore, warnings, along=accepted)
        after = await transaction.reconcile(_goal(before), check, alone=True)
        after = await transaction.finish(after, _goal(before))
    return state.outcome(before, after, warnings)


async def is_approved(client: Client, reviewed: Review) -> bool | None:
    """Whether the reviewed version has been approved since, or None if the cluster does not say."""
    before = reviewed.operator
    try:
        now = await Operator.read(client, before.package, before.namespace)
    except OlmkitError:
        return None
    csv = subs.current_csv(before.subscription)
    return bool(now.csv(csv)) or installplan.is_approved(next(iter(now.plans_with(csv)), None))


def _goal(operator: Operator) -> Goal:
    stale = stale_plans(operator, catalog_changes=False)
    return Goal(subs.current_csv(operator.subscription) or None, stale=stale)


def _lacks_plan(operator: Operator) -> bool:
    if plan := operator.waiting_plan():
        return installplan.is_unpacking(plan)
    current = subs.current_csv(operator.subscription)
    if not current and not operator.csvs:  # as just after its Subscription was applied
        return subs.is_manual(operator.subscription)
    is_due = bool(current) and not operator.csv(current)
    return is_due and isinstance(next_action(operator, _goal(operator)), Replan)


def _outdated(operator: Operator, reason: str) -> Finding:
    subscription = state.require_subscription(operator)
    due = subs.current_csv(subscription) or operator.package
    message = f"{due} needs a plan that can be approved: {reason}"
    return Finding("plan-outdated", "info", message, ref(subscription))


def _replaced(operator: Operator, name: str) -> Object:
    """The installed CSV that the planned one takes the place of, or an empty dict."""
    subscribed = [*operator.subscriptions, *operator.neighbours]
    before = [subs.installed_csv(it) for it in subscribed if subs.current_csv(it) == name]
    return next((it for it in (*operator.csvs, *operator.other_csvs) if name_of(it) in before), {})


async def _compare(
    client: Client, operator: Operator, plan: Object, bundle: Bundle
) -> tuple[Inspection, list[Gain]]:
    """A planned bundle's view and gains, against the installed version if there is one."""
    namespace, replaced = operator.namespace, _replaced(operator, bundle.name)
    old = (
        await installed.as_bundle(client, operator, replaced, bundle.objects) if replaced else None
    )
    targets = await installed.targets(client, namespace)
    properties = [Document(it, "") for it in neighbours.planned_properties(plan, bundle.name)]
    new = replace(bundle, metadata=replace(bundle.metadata, properties=tuple(properties)))
    modes = installmode.needed(namespace, targets) if targets else installmode.TYPES
    gains = privileges.gains(old.objects if old else [], bundle.objects, modes)
    return inspect(new, namespace, targets, installed=old), gains


async def _change(
    client: Client, operator: Operator, step: Object, objects: list[Object], gains: Sequence[Gain]
) -> Change:
    planned = plans.StepResource.of(step)

    def is_planned(obj: Object) -> bool:
        return (obj["kind"], name_of(obj)) == (planned.kind, planned.name)

    details = [gain.text for gain in gains if is_planned(gain.manifest)]
    if planned.kind == kinds.CSV.name:
        old, new = _replaced(operator, planned.name), next(filter(is_planned, objects), {})
        return Change("create", planned.kind, planned.name, [*csv_differences(old, new), *details])
    try:
        exists = await plans.read_written(client, step, operator.namespace)
    except ForbiddenError:
        return Change("write", planned.kind, planned.name, details)
    return Change("update" if exists else "create", planned.kind, planned.name, details)


def csv_differences(old: Object, new: Object) -> Iterator[str]:
    """What an administrator should know, rights aside, before a CSV replaces another or none."""
    if old:
        yield f"replaces {name_of(old)}"
    if not new:
        yield "its manifest cannot be read"
    yield from (f"runs {image}" for image in sorted(_images(new) - _images(old)))
    known = {hook.get("generateName") for hook in csvs.webhooks(old)}
    for hook in csvs.webhooks(new):
        if hook.get("generateName") not in known:
            yield f"adds {hook.get('type')} {hook.get('generateName')}"


def _images(csv: Object) -> set[str]:
    pods = map(csvs.containers, csvs.deployments(csv))
    return {container.get("image", "") for pod in pods for container in pod}
