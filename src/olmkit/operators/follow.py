"""Following a Subscription to its goal: the writes behind `moves`."""

from collections.abc import Awaitable, Callable, Sequence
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
from olmkit.operators import deletion, plans, state
from olmkit.operators.moves import Approve, Detour, Done, Goal, Move, Nudge, Reset, Wait, next_move
from olmkit.operators.state import Operator

BeforeApproval = Callable[[Sequence[str]], Awaitable[None]]
"""Takes the names of the CSVs that a plan is about to install."""

_GENERATED_BY = "olm.generated-by"


async def follow(
    client: Client,
    operator: Operator,
    goal: Goal,
    *,
    deadline: Deadline,
    warnings: list[Finding],
    before_approval: BeforeApproval | None = None,
) -> Operator:
    """Approve what leads to the goal, and return the operator once it runs there."""
    title = f"{'Upgrade to' if operator.csvs else 'Install'} {goal.csv or operator.package}"
    if goal.csv and operator.csv(goal.csv):
        title = f"Wait for {goal.csv}"
    with events.task(title) as task:
        async with watching(client, *state.selections(operator.namespace)) as view:
            scope = Scope(operator.namespace, operator.package)
            follower = _Follower(client, view, operator, goal, warnings, before_approval)
            while True:
                await wait(
                    client, view, follower.pending, scope=scope, deadline=deadline, task=task
                )
                if isinstance(follower.move, Done):
                    return follower.operator
                await follower.act()


async def delete_csvs(
    client: Client, operator: Operator, doomed: Sequence[Object], deadline: Deadline
) -> None:
    """Clear the way for a new plan: OLM never changes a CSV that exists."""
    if doomed:
        with events.task(f"Remove {', '.join(map(name_of, doomed))}") as task:
            scope = Scope(operator.namespace)
            await deletion.delete_and_wait(client, doomed, scope, deadline, task)


@dataclass
class _Follower:
    client: Client
    view: View
    operator: Operator
    goal: Goal
    warnings: list[Finding]
    before_approval: BeforeApproval | None
    move: Move = field(default_factory=Done)
    acted_on: object = None

    def pending(self) -> str | None:
        self.operator = Operator.seen_in(self.view, self.operator.package, self.operator.namespace)
        self.move = next_move(self.operator, self.goal)
        if isinstance(self.move, Wait):
            return self.move.reason
        # The view lags behind our own writes, and must not make us repeat them.
        return "OLM has not reacted yet" if self.acted_on == self._version() else None

    async def act(self) -> None:
        self.acted_on = self._version()
        operator, move = self.operator, self.move
        if not isinstance(move, Approve):
            # Each watch has its own lag, so a view can show a state that never existed.
            operator = await Operator.read(self.client, operator.package, operator.namespace)
            move = next_move(operator, self.goal)
        match move:
            case Approve(plan):
                await self._approve(operator, plan)
            case Reset():
                await _reset(self.client, operator, move)
            case Nudge():
                name, forget = name_of(state.require_subscription(operator)), {"conditions": None}
                address = kinds.SUBSCRIPTION, name, operator.namespace
                await self.client.patch(*address, patch={"status": forget}, subresource="status")
            case Detour(csv):
                raise OlmkitError.of(_detour(operator, csv, self.goal))

    async def _approve(self, operator: Operator, plan: Object) -> None:
        pinned = plans.pinned_csvs(plan, operator)
        if self.before_approval:
            await self.before_approval([n for n in state.planned_csvs(plan) if n not in pinned])
        with suppress(NotFoundError):  # OLM dropped the plan, and the next move knows
            await plans.approve(self.client, plan, without=pinned)
            self.warnings += (w for w in plans.warnings(plan, operator) if w not in self.warnings)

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
        remedy=f"Upgrade to {csv} or a later version instead.",
    )
