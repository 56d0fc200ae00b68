"""An install or an upgrade that checks each plan first, and is rolled back if it is refused.

Only OLM's plan tells which bundles a catalog or a dependency brings. So an Automatic Subscription
is held: it is Manual, with an annotation that says so, until its last plan has passed.
"""

from collections.abc import AsyncIterator, Awaitable, Callable, Collection, Sequence
from contextlib import asynccontextmanager, suppress
from dataclasses import dataclass, field

from olmkit import events
from olmkit.api import installplan, keys
from olmkit.api import subscription as subs
from olmkit.api.csv import newest
from olmkit.api.kinds import SUBSCRIPTION
from olmkit.diagnosis import refusals, stalls
from olmkit.diagnosis.rules.plans import error_message, has_failed
from olmkit.diagnosis.scope import Scope
from olmkit.errors import OlmkitError
from olmkit.findings import Finding
from olmkit.findings.remedy import command, kubectl
from olmkit.kube import prune
from olmkit.kube.client import Client
from olmkit.kube.errors import NotFoundError
from olmkit.kube.kinds import NAMESPACE
from olmkit.kube.wait import Deadline, Waiter
from olmkit.kube.watch import Selection, View, watching
from olmkit.objects import (
    Object,
    annotations_of,
    dig,
    name_of,
    namespace_of,
    ref,
    timestamp,
    uid_of,
)
from olmkit.operators import preflight
from olmkit.operators.publish.oversized_crds import OversizedCRDs
from olmkit.operators.v0 import actions, groups, plans, state, subscriptions
from olmkit.operators.v0.actions import Goal
from olmkit.operators.v0.approval import neighbours, unpacked
from olmkit.operators.v0.cleanup import discover, remove
from olmkit.operators.v0.state import Operator

PlanCheck = Callable[[Object, Sequence[str]], Awaitable[None]]
"""Takes a plan and those of its CSVs that are about to be installed. It raises to refuse them."""


@dataclass
class Transaction:
    """Moves one operator during one command."""

    client: Client
    before: Operator
    """The operator as it was when the command began."""
    deadline: Deadline
    ignore: Collection[str] = ()
    warnings: list[Finding] = field(default_factory=list)
    changes_the_catalog: bool = False
    along: Collection[str] = ()
    """The CSVs of other operators that the user approves in the same command."""
    created: list[Object] = field(default_factory=list)
    """The namespaces and the OperatorGroup that this run made."""
    passed: set[str] = field(default_factory=set)
    """The uids of the plans that have passed the preflight. After one, nothing is rolled back."""

    @property
    def waiter(self) -> Waiter:
        return self._waiter(self.before.package)

    def _waiter(self, package: str | None = None) -> Waiter:
        """Without a package, a fault anywhere in the namespace can explain a stall."""
        return stalls.waiter(self.client, Scope(self.before.namespace, package), self.deadline)

    async def read(self) -> Operator:
        return await Operator.read(self.client, self.before.package, self.before.namespace)

    async def set_up(self, setup: groups.Setup) -> Object:
        """Write the namespaces and the OperatorGroup, and return the operator's namespace."""
        created, managed = {}, {"labels": {groups.MANAGED: "true"}}
        for name in setup.to_create:
            events.note(f"Creating namespace {name}")
            created[name] = await self.client.apply(NAMESPACE.new(name, metadata=managed))
        self.created += created.values()
        if setup.group:
            group = await self.client.apply(setup.group)
            self.created += [] if setup.has_group else [group]
        return setup.namespace or created[self.before.namespace]

    async def hold(self, subscription: Object) -> None:
        """Hold a Subscription whose catalog is about to change, and wait until OLM has seen that.

        A pass of OLM that has read it as Automatic could otherwise go on to read the new catalog.
        OLM fills in a missing state only from the latest version, and runs one pass at a time.
        """
        held = await subscriptions.patch(self.client, subscription, subscriptions.HOLD)
        if dig(held, "status", "state") != "AtLatestKnown":
            return
        await self._patch_status(held, {"state": None})
        address = SUBSCRIPTION, name_of(held), self.before.namespace

        def pending(view: View) -> str | None:
            has_state = dig(view.get(*address), "status", "state")
            return None if has_state else f"OLM has not seen Subscription {name_of(held)} yet"

        await self.waiter.watch([Selection.named(*address)], pending)

    async def delete_csvs(self, csvs: Sequence[Object]) -> None:
        """Make way for a new plan, since OLM never changes a CSV that exists."""
        if csvs:
            with events.task(f"Remove {', '.join(map(name_of, csvs))}") as task:
                found = await discover.discover_for_csvs(self.client, self.before)
                await remove.orphan(self.client, found)
                await prune.delete_and_wait(self._waiter(), csvs, task)

    async def reach(
        self, goal: Goal, *, checked: Collection[str] = (), oversized: OversizedCRDs | None = None
    ) -> Operator:
        """Reconcile to the goal. A plan that holds only `checked` CSVs needs no preflight."""

        async def check(plan: Object, names: Sequence[str]) -> None:
            if uid_of(plan) in self.passed:
                return  # the watch has not shown its approval yet
            if not set(names) <= set(checked):
                crds = oversized.crds if oversized else {}
                found = await unpacked.check(self.client, plan, names, self.ignore, crds)
                known = {(it.id, it.message) for it in self.warnings}
                self.warnings += (it for it in found if (it.id, it.message) not in known)
            self.passed.add(uid_of(plan))
            if oversized:
                await oversized.write(self.waiter, names)
            # Any later, and OLM could write a Manual plan that nobody would come to approve.
            if goal.csv is None or goal.csv in names:
                await subscriptions.release(self.client, await self.read())

        after = await self.reconcile(goal, check)
        return await self.finish(after, goal)

    async def finish(self, operator: Operator, goal: Goal) -> Operator:
        """Release the Subscription, and wait for the operator's plans and all that they install."""
        await subscriptions.release(self.client, operator)
        # A fresh read, since the watch of CSVs may lag behind that of plans.
        operator = await self.read()
        if awaited := actions.unfinished(operator, goal):
            title = "dependencies" if awaited.keys() - {operator.package} else "InstallPlan"
            with events.task(f"Wait for the {title}") as task:
                while awaited:
                    await self._wait_for(next(iter(awaited)), goal, task)
                    operator = await self.read()
                    awaited = actions.unfinished(operator, goal)
        # A plan that failed before this command is not waited for, and its CSV may run without it.
        for plan in operator.plans_with(name_of(newest(operator.csvs) or {}))[:1]:
            if has_failed(plan) and (step := await plans.left_undone(self.client, plan)):
                raise OlmkitError.of(_incomplete(operator, plan, step))
        return operator

    async def _wait_for(self, package: str, goal: Goal, task: events.Task) -> None:
        """Only a fault that blocks this package ends the wait, and not one of a bystander."""
        own, namespace = self.before.package, self.before.namespace

        def pending(view: View) -> str | None:
            return actions.unfinished(Operator.among(view.all(), own, namespace), goal).get(package)

        await self._waiter(package).watch(state.selections(namespace), pending, task)

    async def reconcile(
        self, goal: Goal, check: PlanCheck | None, *, alone: bool = False
    ) -> Operator:
        """Approve the plans that lead to the goal, and return the operator once it runs there.

        Without a `check`, it approves nothing, and returns as soon as a plan waits for approval.
        `alone` is passed to `neighbours.approval`, whose errors are raised as RefusedError.
        """
        operator = self.before
        action: actions.Action = actions.Done()
        acted_on: set[str] | None = None

        def pending(view: View) -> str | None:
            nonlocal operator, action
            operator = Operator.among(view.all(), operator.package, operator.namespace)
            action = actions.next_action(operator, goal)
            if isinstance(action, actions.Wait):
                return action.reason
            # The view lags behind our own writes, and must not make us repeat them.
            return "OLM has not reacted yet" if acted_on == _versions(operator) else None

        if not check:
            title = f"Wait for a plan for {operator.package}"
        elif operator.csv(goal.csv) if goal.csv else operator.csvs:
            title = f"Wait for {goal.csv or operator.package}"
        else:
            title = f"{'Upgrade to' if operator.csvs else 'Install'} {goal.csv or operator.package}"
        with events.task(title) as task:
            async with watching(self.client, *state.selections(operator.namespace)) as view:
                while True:
                    await self.waiter.until(view, pending, task)
                    if isinstance(action, actions.Done):
                        return operator
                    acted_on = _versions(operator)
                    # Each watch has its own lag, so a view can show a state that never existed.
                    latest = await self.read()
                    if not isinstance(action, actions.Approve):
                        action = actions.next_action(latest, goal)
                    match action:
                        case actions.Approve(plan) if check:
                            await self._approve(plan, latest, check, alone=alone)
                        case actions.Approve():
                            return latest
                        case actions.Replan():
                            await self._replan(latest, action)
                        case actions.RetryResolution():
                            subscription = state.require_subscription(latest)
                            await self._patch_status(subscription, {"conditions": None})
                        case actions.OffPath(csv):
                            raise OlmkitError.of(off_path(latest, csv, goal))

    def rolls_back(self, error: BaseException) -> bool:
        return isinstance(error, preflight.RefusedError) and not self.passed

    @asynccontextmanager
    async def rolled_back_if_refused(self) -> AsyncIterator[None]:
        try:
            yield
        except OlmkitError as error:
            if self.rolls_back(error):
                is_new = not self.before.subscription and not self.before.csvs
                await (self._roll_back_install() if is_new else self._roll_back_upgrade())
                self.warnings.clear()  # they describe what has been rolled back
            if error.findings:  # otherwise the cluster may be unreachable
                self.warnings += subscriptions.held_warnings(await self.read())
            raise

    async def _discard_waiting_plan(self, operator: Operator) -> None:
        """Have OLM forget the plan that waits for approval, if there is one."""
        if operator.waiting_plan():
            await self._replan(operator, actions.replan(operator, Goal(None)))

    async def _approve(
        self, plan: Object, operator: Operator, check: PlanCheck, *, alone: bool
    ) -> None:
        if any(uid_of(it) == uid_of(plan) and installplan.is_approved(it) for it in operator.plans):
            return  # the watch has not shown its approval yet
        approval = neighbours.approval(
            plan, operator, alone=alone, along=self.along, ignore=self.ignore
        )
        findings = preflight.enforce(approval.findings, self.ignore)
        await check(plan, approval.csvs)
        subscription = state.require_subscription(operator)
        if dig(subscription, "spec", "config") and not operator.csvs:
            # Upstream OLM finds a CSV's config through this field, and may set it only after the
            # first pod has started.
            await self._patch_status(subscription, {"installedCSV": subs.current_csv(subscription)})
        with suppress(NotFoundError):  # OLM has deleted the plan, and the next action deals with it
            await plans.approve(self.client, plan, without=approval.left_out)
            self.warnings += (it for it in findings if it not in self.warnings)

    async def _replan(self, operator: Operator, action: actions.Replan) -> None:
        subscription = state.require_subscription(operator)
        events.note(f"Asking OLM to plan {operator.package} afresh")
        if keys.GENERATED_BY in annotations_of(subscription):
            # OLM would return to the plan that this names, and block the namespace if it is gone.
            change = {"metadata": {"annotations": {keys.GENERATED_BY: None}}}
            await subscriptions.patch(self.client, subscription, change)
        await prune.delete(self.client, action.discard)
        status = {
            "currentCSV": action.installed,
            "installedCSV": action.installed,
            "state": "AtLatestKnown" if action.installed else None,
            "installPlanRef": None,
            "installplan": None,
            "conditions": None,
            "lastUpdated": timestamp(),
        }
        await self._patch_status(subscription, status)

    async def _patch_status(self, subscription: Object, status: Object) -> None:
        address = SUBSCRIPTION, name_of(subscription), namespace_of(subscription)
        await self.client.patch(*address, patch={"status": status}, subresource="status")

    async def _roll_back_install(self) -> None:
        where = self.client, self.before.package, self.before.namespace
        events.note(f"Removing the Subscription to {self.before.package} again")
        await remove.cleanup(*where, deadline=self.deadline, delete_operator_groups=False)
        if self.created:  # a rerun could not use a namespace that is still terminating
            with events.task(f"Remove {', '.join(map(ref, self.created))}") as task:
                await prune.delete_and_wait(self._waiter(), self.created, task)

    async def _roll_back_upgrade(self) -> None:
        client, earlier, now = self.client, self.before.subscription, await self.read()
        subscription = state.require_subscription(now)
        if not earlier:
            await self._discard_waiting_plan(now)
            await prune.delete(client, [subscription])
        elif change := subscriptions.restoring(subscription, earlier):
            # It stays Manual until the refused plan is gone, or OLM would carry that out.
            hold = subscriptions.HOLD if subscriptions.is_automatic(earlier) else {}
            await subscriptions.patch(client, subscription, subscriptions.merged(change, hold))
            await self._discard_waiting_plan(now)
            await subscriptions.patch(client, subscription, change)
        elif self.changes_the_catalog:
            await self._discard_waiting_plan(now)


def _versions(operator: Operator) -> set[str]:
    watched = [*operator.subscriptions, *operator.plans, *operator.csvs]
    return {obj["metadata"]["resourceVersion"] for obj in watched}


def _incomplete(operator: Operator, plan: Object, step: Object) -> Finding:
    missing, why = plans.StepResource.of(step), error_message(plan)
    return Finding(
        refusals.classify_step(why, step.get("resource", {})),
        "error",
        f"{operator.package} runs, but its InstallPlan failed and never wrote "
        f"{missing.kind} {missing.name}",
        object=ref(plan),
        evidence=[why],
        fix=[
            "OLM does not retry a plan. Fix the cause, then remove the operator and install again:",
            command("olmkit cleanup", operator.package, "-n", operator.namespace),
            "Or write the plan's remaining objects yourself, and then delete it:",
            kubectl("delete", plan),
        ],
    )


def off_path(operator: Operator, csv: str, goal: Goal) -> Finding:
    return Finding(
        "no-upgrade-edge",
        "error",
        f"OLM's next version of {operator.package} is {csv}, which is not on the way to {goal.csv}",
        object=ref(state.require_subscription(operator)),
        evidence=["OLM always takes the edge that ends nearest to the head of the channel."],
        fix=f"Upgrade to {csv} or a later version instead.",
    )
