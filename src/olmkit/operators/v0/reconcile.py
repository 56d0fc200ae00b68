"""The loop that watches a Subscription and carries out `actions.next_action` until its goal."""

from collections.abc import Awaitable, Callable, Collection, Sequence
from contextlib import suppress
from dataclasses import dataclass

from olmkit import events
from olmkit.api import keys
from olmkit.diagnosis import stalls
from olmkit.diagnosis.scope import Scope
from olmkit.errors import OlmkitError
from olmkit.findings import Finding
from olmkit.kube import prune
from olmkit.kube.client import Client
from olmkit.kube.errors import NotFoundError
from olmkit.kube.wait import Deadline, Waiter
from olmkit.kube.watch import View, watching
from olmkit.objects import Object, annotations_of, ref, timestamp
from olmkit.operators import preflight
from olmkit.operators.v0 import actions, plans, state, subscriptions
from olmkit.operators.v0.actions import Goal
from olmkit.operators.v0.approval import neighbours
from olmkit.operators.v0.state import Operator

PlanCheck = Callable[[Object, Sequence[str]], Awaitable[None]]
"""Takes a plan and those of its CSVs that are about to be installed. It raises to refuse them."""


@dataclass
class Reconciler:
    """Moves one operator during one command."""

    client: Client
    before: Operator
    """The operator as it was when the command began."""
    deadline: Deadline
    ignore: Collection[str]
    warnings: list[Finding]

    @property
    def waiter(self) -> Waiter:
        scope = Scope(self.before.namespace, self.before.package)
        return stalls.waiter(self.client, scope, self.deadline)

    async def read(self) -> Operator:
        return await Operator.read(self.client, self.before.package, self.before.namespace)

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

        title = _title(operator, goal) if check else f"Wait for a plan for {operator.package}"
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
                            await subscriptions.patch_status(
                                self.client, subscription, {"conditions": None}
                            )
                        case actions.OffPath(csv):
                            raise OlmkitError.of(_off_path(latest, csv, goal))

    async def discard_waiting_plan(self, operator: Operator) -> None:
        """Have OLM forget the plan that waits for approval, if there is one."""
        if operator.waiting_plan():
            await self._replan(operator, actions.replan(operator, Goal(None)))

    async def _approve(
        self, plan: Object, operator: Operator, check: PlanCheck, *, alone: bool
    ) -> None:
        approval = neighbours.approval(plan, operator, alone=alone, ignore=self.ignore)
        findings = preflight.enforce(approval.findings, self.ignore)
        await check(plan, approval.csvs)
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
        await subscriptions.patch_status(self.client, subscription, status)


def _title(operator: Operator, goal: Goal) -> str:
    if goal.csv and operator.csv(goal.csv):
        return f"Wait for {goal.csv}"
    return f"{'Upgrade to' if operator.csvs else 'Install'} {goal.csv or operator.package}"


def _versions(operator: Operator) -> set[str]:
    watched = [*operator.subscriptions, *operator.plans, *operator.csvs]
    return {obj["metadata"]["resourceVersion"] for obj in watched}


def _off_path(operator: Operator, csv: str, goal: Goal) -> Finding:
    return Finding(
        "no-upgrade-edge",
        "error",
        f"OLM's next version of {operator.package} is {csv}, which is not on the way to {goal.csv}",
        object=ref(state.require_subscription(operator)),
        evidence=["OLM always takes the edge that ends nearest to the head of the channel."],
        fix=f"Upgrade to {csv} or a later version instead.",
    )
