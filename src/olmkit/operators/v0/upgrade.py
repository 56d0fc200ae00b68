"""Upgrading an operator from the cluster's own catalogs."""

from collections.abc import Collection
from dataclasses import replace

from olmkit.api import csv as csvs
from olmkit.api import subscription as subs
from olmkit.kube.client import Client
from olmkit.kube.wait import Deadline
from olmkit.objects import Object, name_of
from olmkit.operators import preflight
from olmkit.operators.outcome import Outcome, collecting
from olmkit.operators.v0 import packages, state, subscriptions
from olmkit.operators.v0.actions import Goal, stale_plans
from olmkit.operators.v0.approval import neighbours
from olmkit.operators.v0.packages import Channel, PackageQuery
from olmkit.operators.v0.state import Operator
from olmkit.operators.v0.subscribe import reach
from olmkit.operators.v0.subscriptions import HOLD, PIN
from olmkit.operators.v0.transaction import Transaction


async def upgrade_package(
    client: Client,
    package: str,
    namespace: str,
    *,
    deadline: Deadline,
    to: str | None = None,
    channel: str | None = None,
    ignore: Collection[str] = (),
) -> Outcome:
    """Approve one upgrade after another, as far as `to` or else the head of the channel."""
    before = await state.read_operator(client, package, namespace)
    subscription = state.require_subscription(before)
    followed = subs.channel(subscription) or None
    query = PackageQuery(package, "/".join(subs.catalog(subscription)), channel or followed, to)
    found = await packages.find(client, query, namespace, deadline)
    goal = _goal(before, found, to)
    if not before.csv(goal.csv or ""):
        preflight.enforce(neighbours.would_move(before), ignore)
    switches = channel not in (None, followed)
    change: Object = {"spec": {"channel": channel}} if switches else {}
    goal = replace(goal, stale=stale_plans(before, catalog_changes=switches))
    with collecting(*subscriptions.repointed_notice(subscription)) as warnings:
        if subscriptions.is_automatic(subscription):
            if to and goal.csv != found.head:
                change = subscriptions.merged(change, PIN)
                warnings += subscriptions.pin_warning(before)
            elif switches:  # in its present channel, OLM upgrades it without approval anyway
                change = subscriptions.merged(change, HOLD)
        transaction = Transaction(client, before, deadline, ignore, warnings)
        async with transaction.rolled_back_if_refused():
            await subscriptions.patch(client, subscription, change)
            return await reach(transaction, goal, found)


def _goal(operator: Operator, channel: Channel, to: str | None) -> Goal:
    target = (channel.csv_of(to) if to else None) or channel.head
    current = subs.current_csv(operator.subscription)
    if not to and current not in ("", *channel.versions) and not operator.csv(current):
        target = current  # OLM sees a catalog's update before its package server does
    version = channel.version_of(target)
    running = csvs.newest([csv for csv in operator.csvs if not operator.plan_failed(csv)])
    installed = csvs.version(running) if running else None
    if running and version and installed and version < installed:
        if not to:
            return Goal(name_of(running))
        remedy = "OLM only upgrades. `olmkit run bundle-upgrade` has --allow-downgrade."
        raise state.downgrade_refused(target, running, remedy)
    if not to:
        return Goal(target, {current, *channel.versions})
    older = (
        it for it in channel.versions if version and (channel.version_of(it) or version) < version
    )
    return Goal(target, set(older))
