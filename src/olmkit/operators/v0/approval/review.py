"""What a waiting InstallPlan would change, and approving it."""

from collections.abc import Collection, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass

from olmkit import tasks
from olmkit.api import csv as csvs
from olmkit.api import installmode, installplan, keys, kinds, privileges
from olmkit.api import subscription as subs
from olmkit.api.privileges import Gain
from olmkit.errors import OlmkitError
from olmkit.findings import Finding
from olmkit.kube.client import Client
from olmkit.kube.errors import ForbiddenError
from olmkit.kube.wait import Deadline
from olmkit.objects import Object, dig, labels_of, name_of, ref
from olmkit.operators import preflight
from olmkit.operators.outcome import Outcome, collecting
from olmkit.operators.v0 import plans, state, subscriptions
from olmkit.operators.v0.actions import Goal, Replan, next_action, stale_plans
from olmkit.operators.v0.approval import neighbours, unpacked
from olmkit.operators.v0.state import Operator
from olmkit.operators.v0.transaction import Transaction
from olmkit.results import Result

_RBAC = ("Role", "RoleBinding", "ClusterRole", "ClusterRoleBinding")


@dataclass(frozen=True, slots=True)
class Change(Result):
    action: str
    """`create`, `update`, or `write` where the user may not look."""
    kind: str
    name: str
    details: Sequence[str] = ()


@dataclass(frozen=True, slots=True)
class Review(Result):
    JSON_KEYS = "changes findings"

    operator: Operator
    plan: Object | None
    """None if nothing waits for approval."""
    csvs: Sequence[str] = ()
    """Those of the plan that an approval installs."""
    changes: Sequence[Change] = ()
    findings: Sequence[Finding] = ()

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
    client: Client, package: str, namespace: str, *, ignore: Collection[str] = ()
) -> Review:
    """Read the plan that waits. It writes nothing, and raises what the preflight refuses."""
    operator = await state.read_operator(client, package, namespace)
    state.require_subscription(operator)
    plan = operator.waiting_plan()
    if plan is None or installplan.is_unpacking(plan):
        gone = "its plan has gone, has failed, or was approved without it"
        reason = "its plan is not unpacked yet" if plan else gone
        findings = [_outdated(operator, reason)] if _lacks_plan(operator) else []
        return Review(operator, None, findings=findings)
    approval = neighbours.approval(plan, operator, alone=True, ignore=ignore)
    findings = approval.findings
    if unwanted := ", ".join(neighbours.unwanted(plan, operator)):
        reason = f"{name_of(plan)} also holds {unwanted}, which no Subscription asks for"
        findings.append(_outdated(operator, reason))
    bundles = await unpacked.manifests(client, plan, approval.csvs)
    changes: list[Change] = []
    for name in approval.csvs:
        steps = [step for step in installplan.steps(plan) if step.get("resolving") == name]
        objects = [obj for obj in bundles.get(name, ()) if not _is_generated(obj)]
        gains = await _gains(client, operator, name, objects) if objects else []
        if added := [gain.text for gain in gains]:
            message = f"{name} gains rights"
            fix = "Check that you trust the operator with each of them."
            findings.append(Finding("permissions-added", "warning", message, ref(plan), added, fix))
        changes += await tasks.gather(
            *(_change(client, operator, step, objects, gains) for step in steps)
        )
    with collecting(*preflight.enforce(findings, ignore)) as warnings:
        warnings += await unpacked.check(client, plan, approval.csvs, ignore)
    return Review(operator, plan, approval.csvs, changes, warnings)


async def request_plan(client: Client, reviewed: Review, *, deadline: Deadline) -> None:
    """Have OLM plan the version that is due, for a review whose `lacks_plan` is true."""
    await Transaction(client, reviewed.operator, deadline).reconcile(_goal(reviewed.operator), None)


async def approve(
    client: Client, reviewed: Review, *, deadline: Deadline, ignore: Collection[str] = ()
) -> Outcome:
    """Approve the reviewed versions and no others, and wait until the operator runs."""

    async def check(plan: Object, names: Sequence[str]) -> None:
        # The plan and the cluster may both have changed while the user read the review.
        if unseen := ", ".join(name for name in names if name not in reviewed.csvs):
            raise OlmkitError(
                f"OLM's plan now installs {unseen}, which the review did not show; "
                "run the command again to review it"
            )
        await unpacked.check(client, plan, names, ignore)
        # Any later, and OLM could write the next plan as a Manual one.
        await subscriptions.release(client, before)

    before = reviewed.operator
    with collecting(*reviewed.findings) as warnings:
        transaction = Transaction(client, before, deadline, ignore, warnings)
        after = await transaction.reconcile(_goal(before), check, alone=True)
        after = await transaction.finish(after, _goal(before))
    return state.outcome(before, after, warnings)


def _goal(operator: Operator) -> Goal:
    stale = stale_plans(operator, catalog_changes=False)
    return Goal(subs.current_csv(operator.subscription), stale=stale)


def _lacks_plan(operator: Operator) -> bool:
    if plan := operator.waiting_plan():
        return installplan.is_unpacking(plan)
    current = subs.current_csv(operator.subscription)
    is_due = bool(current) and not operator.csv(current)
    return is_due and isinstance(next_action(operator, _goal(operator)), Replan)


def _outdated(operator: Operator, reason: str) -> Finding:
    subscription = state.require_subscription(operator)
    message = f"{subs.current_csv(subscription)} needs a plan that can be approved: {reason}"
    return Finding("plan-outdated", "info", message, ref(subscription))


def _replaced(operator: Operator, name: str) -> Object:
    """The installed CSV that the planned one takes the place of, or an empty dict."""
    subscribed = [*operator.subscriptions, *operator.neighbours]
    before = [subs.installed_csv(it) for it in subscribed if subs.current_csv(it) == name]
    return next((it for it in (*operator.csvs, *operator.other_csvs) if name_of(it) in before), {})


async def _gains(client: Client, operator: Operator, name: str, new: list[Object]) -> list[Gain]:
    """The rights of a bundle, less those of its predecessor and of the RBAC that is in place."""
    old = _replaced(operator, name)
    steps = {
        planned: step
        for plan in operator.plans
        for step in installplan.steps(plan)
        if step.get("resolving") in (name, name_of(old))
        if (planned := plans.StepResource.of(step)).kind in _RBAC
    }

    async def read(step: Object) -> Object | None:
        with suppress(ForbiddenError):  # what cannot be seen counts as a gain
            return await plans.read_written(client, step, operator.namespace, metadata_only=False)
        return None

    live = await tasks.gather(*map(read, steps.values()))
    held = [old, *(obj for obj in live if obj and not _is_generated(obj))]
    return privileges.gains(held, new, await _install_modes(client, operator.namespace))


def _is_generated(obj: Object) -> bool:
    """Whether OLM derived the role or binding from a CSV's permissions."""
    return obj["kind"] in _RBAC and keys.OWNER_KIND in labels_of(obj)


async def _install_modes(client: Client, namespace: str) -> Sequence[str]:
    """The mode that the namespace's OperatorGroup sets, or all of them if that is unknown."""
    with suppress(ForbiddenError):
        for group in await client.list(kinds.OPERATOR_GROUP, namespace):
            if targets := dig(group, "status", "namespaces"):
                return installmode.needed(namespace, targets)
    return installmode.TYPES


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
