"""Checking each plan before it is approved, and taking back what led to one that is refused.

Only OLM's plan tells which bundles a catalog or a dependency brings. So an Automatic Subscription
is held: it is Manual, with an annotation that says so, until its last plan has passed.
"""

from collections.abc import AsyncIterator, Collection, Sequence
from contextlib import asynccontextmanager
from dataclasses import dataclass, field

from olmkit import events
from olmkit.api.kinds import SUBSCRIPTION
from olmkit.diagnosis.scope import Scope
from olmkit.diagnosis.wait import Deadline, wait
from olmkit.errors import OlmkitError
from olmkit.findings import Finding
from olmkit.findings.remedy import command
from olmkit.kube.client import Client
from olmkit.kube.watch import Selection, watching
from olmkit.objects import Object, dig, name_of, ref
from olmkit.operators import deletion, preflight
from olmkit.operators.publish.oversized_crds import OversizedCRDs
from olmkit.operators.v0 import groups, state, subscriptions
from olmkit.operators.v0.cleanup.remove import cleanup
from olmkit.operators.v0.follow import follow, withdraw
from olmkit.operators.v0.groups import Home
from olmkit.operators.v0.moves import Goal
from olmkit.operators.v0.state import Operator


@dataclass
class Attempt:
    """One run of an install or an upgrade, from its first write on."""

    client: Client
    before: Operator
    deadline: Deadline
    ignore: Collection[str]
    warnings: list[Finding]
    created: list[Object] = field(default_factory=list)
    """The namespace and the OperatorGroup, if this run made them."""
    changes_the_catalog: bool = False
    passed: set[str] = field(default_factory=set)
    """The uids of the plans that have passed. After the first there is no way back."""

    async def prepare(self, home: Home) -> Object:
        """Write the namespace and the OperatorGroup, and return the namespace."""
        namespace = home.namespace
        if not namespace:
            namespace = await groups.create_namespace(self.client, self.before.namespace)
            self.created.append(namespace)
        if home.group:
            group = await self.client.apply(home.group)
            self.created += [] if home.has_group else [group]
        return namespace

    async def hold(self, subscription: Object) -> None:
        """Hold a Subscription whose catalog is about to change, and wait until OLM knows.

        A pass of OLM that has read it as Automatic could otherwise go on to read the new catalog.
        OLM fills in a missing state only from the latest version, and runs one pass at a time.
        """
        held = await subscriptions.patch(self.client, subscription, subscriptions.HOLD)
        if dig(held, "status", "state") != "AtLatestKnown":
            return
        address = SUBSCRIPTION, name_of(held), self.before.namespace
        await self.client.patch(*address, patch={"status": {"state": None}}, subresource="status")
        async with watching(self.client, Selection.named(*address)) as view:

            def pending() -> str | None:
                has_state = dig(view.get(*address), "status", "state")
                return None if has_state else f"OLM has not seen Subscription {name_of(held)} yet"

            scope = Scope(self.before.namespace, self.before.package)
            await wait(self.client, view, pending, scope=scope, deadline=self.deadline)

    async def reach(
        self, goal: Goal, *, checked: Collection[str] = (), withheld: OversizedCRDs | None = None
    ) -> Operator:
        """Follow OLM to the goal. A plan that holds only `checked` CSVs needs no preflight."""
        client, package, namespace = self.client, self.before.package, self.before.namespace

        async def before_approval(plan: Object, names: Sequence[str]) -> None:
            if state.uid_of(plan) in self.passed:
                return  # the watch has not shown its approval yet
            if not set(names) <= set(checked):
                found = await preflight.check_plan(
                    client,
                    plan,
                    names,
                    ignore=self.ignore,
                    withheld=withheld.crds if withheld else {},
                )
                self.warnings += (it for it in found if not _is_among(it, self.warnings))
            self.passed.add(state.uid_of(plan))
            if withheld:
                await withheld.supply(client, Scope(namespace, package), self.deadline, names)
            # Any later, and OLM could write a Manual plan that nobody would come to approve.
            if goal.csv is None or goal.csv in names:
                latest = await Operator.read(client, package, namespace)
                await subscriptions.release(client, state.require_subscription(latest))

        after = await follow(
            client,
            self.before,
            goal,
            deadline=self.deadline,
            warnings=self.warnings,
            before_approval=before_approval,
            ignore=self.ignore,
        )
        await subscriptions.release(client, state.require_subscription(after))
        return after

    def is_undone_by(self, error: BaseException) -> bool:
        return isinstance(error, preflight.RefusedError) and not self.passed

    @asynccontextmanager
    async def undone_if_refused(self) -> AsyncIterator[None]:
        try:
            yield
        except OlmkitError as error:
            if self.is_undone_by(error):
                await self._undo()
                self.warnings.clear()  # they tell of what has been taken back
            if error.findings:  # otherwise the cluster may be out of reach
                await self._say_if_held()
            raise

    async def _undo(self) -> None:
        client, before = self.client, self.before
        if not before.subscription and not before.csvs:
            events.note(f"Removing the Subscription to {before.package} again")
            await cleanup(
                client,
                before.package,
                before.namespace,
                deadline=self.deadline,
                delete_operator_groups=False,
            )
            if self.created:  # a rerun could not use a namespace that is still going
                with events.task(f"Remove {', '.join(map(ref, self.created))}") as task:
                    scope = Scope(before.namespace)
                    await deletion.delete_and_wait(client, self.created, scope, self.deadline, task)
            return
        now = await Operator.read(client, before.package, before.namespace)
        subscription = state.require_subscription(now)
        if not before.subscription:
            await withdraw(client, now)
            await deletion.delete(client, subscription)
        elif change := subscriptions.restoring(subscription, before.subscription):
            # It stays Manual until the refused plan is gone, or OLM would carry that out.
            hold = subscriptions.HOLD if subscriptions.is_automatic(before.subscription) else {}
            await subscriptions.patch(client, subscription, subscriptions.merged(change, hold))
            await withdraw(client, now)
            await subscriptions.patch(client, subscription, change)
        elif self.changes_the_catalog:
            await withdraw(client, now)

    async def _say_if_held(self) -> None:
        now = await Operator.read(self.client, self.before.package, self.before.namespace)
        for subscription in filter(subscriptions.is_held, now.subscriptions):
            approve = command("olmkit approve", now.package, "-n", now.namespace)
            self.warnings.append(
                Finding(
                    "subscription-held",
                    "warning",
                    f"the Subscription to {now.package} stays Manual until a plan for it has "
                    "passed the preflight",
                    object=ref(subscription),
                    fix=["Run this command again or, once a plan waits:", approve],
                )
            )


def _is_among(finding: Finding, earlier: Sequence[Finding]) -> bool:
    return any((it.id, it.message) == (finding.id, finding.message) for it in earlier)
