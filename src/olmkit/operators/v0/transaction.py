"""An install or an upgrade that checks each plan first, and is rolled back if it is refused.

Only OLM's plan tells which bundles a catalog or a dependency brings. So an Automatic Subscription
is held: it is Manual, with an annotation that says so, until its last plan has passed.
"""

from collections.abc import AsyncIterator, Collection, Sequence
from contextlib import asynccontextmanager
from dataclasses import dataclass, field

from olmkit import events
from olmkit.api import subscription as subs
from olmkit.api.kinds import SUBSCRIPTION
from olmkit.diagnosis import stalls
from olmkit.diagnosis.scope import Scope
from olmkit.errors import OlmkitError
from olmkit.findings import Finding
from olmkit.findings.remedy import command
from olmkit.kube import prune
from olmkit.kube.wait import Waiter
from olmkit.kube.watch import Selection, View
from olmkit.objects import (
    Object,
    dig,
    name_of,
    namespace_of,
    ref,
    uid_of,
)
from olmkit.operators import preflight
from olmkit.operators.publish.oversized_crds import OversizedCRDs
from olmkit.operators.v0 import groups, state, subscriptions
from olmkit.operators.v0.actions import Goal
from olmkit.operators.v0.approval import unpacked
from olmkit.operators.v0.cleanup import remove
from olmkit.operators.v0.reconcile import Reconciler
from olmkit.operators.v0.state import Operator


@dataclass
class Transaction(Reconciler):
    changes_the_catalog: bool = False
    created: list[Object] = field(default_factory=list)
    """The namespaces and the OperatorGroup that this run made."""
    passed: set[str] = field(default_factory=set)
    """The uids of the plans that have passed the preflight. After one, nothing is rolled back."""

    async def set_up(self, setup: groups.Setup) -> Object:
        """Write the namespaces and the OperatorGroup, and return the operator's namespace."""
        created = {it: await groups.create_namespace(self.client, it) for it in setup.to_create}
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
        await subscriptions.patch_status(self.client, held, {"state": None})
        address = SUBSCRIPTION, name_of(held), self.before.namespace

        def pending(view: View) -> str | None:
            has_state = dig(view.get(*address), "status", "state")
            return None if has_state else f"OLM has not seen Subscription {name_of(held)} yet"

        await self.waiter.watch([Selection.named(*address)], pending)

    async def delete_csvs(self, csvs: Sequence[Object]) -> None:
        """Make way for a new plan, since OLM never changes a CSV that exists."""
        if csvs:
            with events.task(f"Remove {', '.join(map(name_of, csvs))}") as task:
                await remove.orphan_others_objects(self.client, self.before)
                await prune.delete_and_wait(self._removal_waiter(), csvs, task)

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
        await subscriptions.release(self.client, after)
        return after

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
                now = await self.read()
                self.warnings += map(_held, filter(subscriptions.is_held, now.subscriptions))
            raise

    def _removal_waiter(self) -> Waiter:
        return stalls.waiter(self.client, Scope(self.before.namespace), self.deadline)

    async def _roll_back_install(self) -> None:
        where = self.client, self.before.package, self.before.namespace
        events.note(f"Removing the Subscription to {self.before.package} again")
        await remove.cleanup(*where, deadline=self.deadline, delete_operator_groups=False)
        if self.created:  # a rerun could not use a namespace that is still terminating
            with events.task(f"Remove {', '.join(map(ref, self.created))}") as task:
                await prune.delete_and_wait(self._removal_waiter(), self.created, task)

    async def _roll_back_upgrade(self) -> None:
        client, earlier, now = self.client, self.before.subscription, await self.read()
        subscription = state.require_subscription(now)
        if not earlier:
            await self.discard_waiting_plan(now)
            await prune.delete(client, [subscription])
        elif change := subscriptions.restoring(subscription, earlier):
            # It stays Manual until the refused plan is gone, or OLM would carry that out.
            hold = subscriptions.HOLD if subscriptions.is_automatic(earlier) else {}
            await subscriptions.patch(client, subscription, subscriptions.merged(change, hold))
            await self.discard_waiting_plan(now)
            await subscriptions.patch(client, subscription, change)
        elif self.changes_the_catalog:
            await self.discard_waiting_plan(now)


def _held(subscription: Object) -> Finding:
    package = subs.package(subscription)
    approve = command("olmkit approve", package, "-n", namespace_of(subscription))
    return Finding(
        "subscription-held",
        "warning",
        f"the Subscription to {package} stays Manual until a plan for it has passed the preflight",
        object=ref(subscription),
        fix=["Run this command again or, once a plan waits:", approve],
    )
