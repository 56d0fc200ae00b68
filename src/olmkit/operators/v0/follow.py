"""Following a Subscription to its goal: the writes behind `moves`."""

from collections.abc import Awaitable, Callable, Collection, Sequence
from contextlib import suppress
from dataclasses import dataclass, field

from olmkit import events, tasks
from olmkit.api import kinds
from olmkit.diagnosis.scope import Scope
from olmkit.diagnosis.wait import Deadline, wait
from olmkit.errors import OlmkitError
from olmkit.findings import Finding
from olmkit.kube.client import Client
from olmkit.kube.errors import NotFoundError
from olmkit.kube.watch import View, watching
from olmkit.objects import Object, annotations_of, dig, name_of, ref, timestamp
from olmkit.operators import deletion, preflight
from olmkit.operators.v0 import moves, state
from olmkit.operators.v0.approval import neighbours, plans
from olmkit.operators.v0.cleanup.remove import spare_others_objects
from olmkit.operators.v0.moves import (
    Approve,
    Detour,
    Done,
    Goal,
    Move,
    Nudge,
    Reset,
    Wait,
    next_move,
)
from olmkit.operators.v0.state import Operator

BeforeApproval = Callable[[Object, Sequence[str]], Awaitable[None]]
"""Takes a plan, and the names of those of its CSVs that are about to be installed."""

_GENERATED_BY = "olm.generated-by"


async def follow(
    client: Client,
    operator: Operator,
    goal: Goal,
    *,
    deadline: Deadline,
    warnings: list[Finding],
    before_approval: BeforeApproval | None = None,
    ignore: Collection[str] = (),
    alone: bool = False,
) -> Operator:
    """Approve what leads to the goal, and return the operator once it runs there.

    It raises RefusedError instead of approving a plan that `neighbours.approval` objects to.
    """
    title = f"{'Upgrade to' if operator.csvs else 'Install'} {goal.csv or operator.package}"
    if goal.csv and operator.csv(goal.csv):
        title = f"Wait for {goal.csv}"
    with events.task(title) as task:
        async with watching(client, *state.selections(operator.namespace)) as view:
            follower = _Follower(client, view, operator, goal)
            while plan := await follower.next_plan(deadline, task):
                # The view may not show yet that a neighbour waits for this plan too.
                latest = await Operator.read(client, operator.package, operator.namespace)
                approval = neighbours.approval(plan, latest, alone=alone, ignore=ignore)
                findings = preflight.enforce(approval.findings, ignore)
                if before_approval:
                    await before_approval(plan, approval.csvs)
                with suppress(NotFoundError):  # OLM dropped the plan, and the next move knows
                    await plans.approve(client, plan, without=approval.left_out)
                    warnings += (it for it in findings if it not in warnings)
            return follower.operator


async def replan(client: Client, operator: Operator, goal: Goal, *, deadline: Deadline) -> None:
    """Have OLM write a new plan for the goal, and return once it waits for approval."""
    with events.task(f"Wait for a plan for {operator.package}") as task:
        async with watching(client, *state.selections(operator.namespace)) as view:
            await _Follower(client, view, operator, goal).next_plan(deadline, task)


async def withdraw(client: Client, operator: Operator) -> None:
    """Have OLM forget the plan that waits for the operator, if one does."""
    if operator.waiting_plan():
        current = state.current_csv(operator.subscription)
        await _reset(client, operator, moves.reset(operator, current, Goal(None)))


async def delete_csvs(
    client: Client, operator: Operator, doomed: Sequence[Object], deadline: Deadline
) -> None:
    """Clear the way for a new plan: OLM never changes a CSV that exists."""
    if doomed:
        with events.task(f"Remove {', '.join(map(name_of, doomed))}") as task:
            await spare_others_objects(client, operator)
            scope = Scope(operator.namespace)
            await deletion.delete_and_wait(client, doomed, scope, deadline, task)


@dataclass
class _Follower:
    client: Client
    view: View
    operator: Operator
    goal: Goal
    move: Move = field(default_factory=Done)
    acted_on: object = None

    async def next_plan(self, deadline: Deadline, task: events.Task) -> Object | None:
        """Wait for the next plan to approve. None means that the goal is reached."""
        scope = Scope(self.operator.namespace, self.operator.package)
        while True:
            await wait(
                self.client, self.view, self._pending, scope=scope, deadline=deadline, task=task
            )
            if isinstance(self.move, Done):
                return None
            self.acted_on = self._version()
            if not isinstance(self.move, Approve):
                await self._act()
            if isinstance(self.move, Approve):
                return self.move.plan

    def _pending(self) -> str | None:
        self.operator = Operator.seen_in(self.view, self.operator.package, self.operator.namespace)
        self.move = next_move(self.operator, self.goal)
        if isinstance(self.move, Wait):
            return self.move.reason
        # The view lags behind our own writes, and must not make us repeat them.
        return "OLM has not reacted yet" if self.acted_on == self._version() else None

    async def _act(self) -> None:
        # Each watch has its own lag, so a view can show a state that never existed.
        operator = await Operator.read(self.client, self.operator.package, self.operator.namespace)
        move = self.move = next_move(operator, self.goal)
        match move:
            case Reset():
                await _reset(self.client, operator, move)
            case Nudge():
                name, forget = name_of(state.require_subscription(operator)), {"conditions": None}
                address = kinds.SUBSCRIPTION, name, operator.namespace
                await self.client.patch(*address, patch={"status": forget}, subresource="status")
            case Detour(csv):
                raise OlmkitError.of(_detour(operator, csv, self.goal))

    def _version(self) -> object:
        watched = [*self.operator.subscriptions, *self.operator.plans, *self.operator.csvs]
        return {dig(obj, "metadata", "resourceVersion") for obj in watched}


async def _reset(client: Client, operator: Operator, move: Reset) -> None:
    subscription = state.require_subscription(operator)
    address = kinds.SUBSCRIPTION, name_of(subscription), operator.namespace
    events.note(f"Asking OLM to plan {operator.package} afresh")
    if _GENERATED_BY in annotations_of(subscription):
        # OLM would go back to the plan that this names, and block the namespace if that is gone.
        await client.patch(*address, patch={"metadata": {"annotations": {_GENERATED_BY: None}}})
    await tasks.gather(*(deletion.delete(client, plan) for plan in move.discard))
    status = {
        "currentCSV": move.installed,
        "installedCSV": move.installed,
        "state": "AtLatestKnown" if move.installed else None,
        "installPlanRef": None,
        "installplan": None,
        "conditions": None,
        "lastUpdated": timestamp(),
    }
    await client.patch(*address, patch={"status": status}, subresource="status")


def _detour(operator: Operator, csv: str, goal: Goal) -> Finding:
    return Finding(
        "no-upgrade-edge",
        "error",
        f"OLM's next version of {operator.package} is {csv}, which is not on the way to {goal.csv}",
        object=ref(state.require_subscription(operator)),
        evidence=["OLM always takes the edge that ends nearest to the head of the channel."],
        fix=f"Upgrade to {csv} or a later version instead.",
    )
