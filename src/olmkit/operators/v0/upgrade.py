"""Upgrading an operator from the cluster's own catalogs, rolling it back, and unpinning it."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from dataclasses import dataclass, replace

from olmkit.api import csv as csvs
from olmkit.api import pins
from olmkit.api import subscription as subs
from olmkit.api.pins import Rollback
from olmkit.diagnosis import deprecations
from olmkit.errors import OlmkitError
from olmkit.findings import Finding
from olmkit.findings.remedy import Step, command
from olmkit.kube.client import Client
from olmkit.kube.wait import Deadline
from olmkit.objects import Object, name_of, ref
from olmkit.operators import preflight
from olmkit.operators.outcome import Outcome, collecting
from olmkit.operators.preflight.downgrades import undone_by_sync
from olmkit.operators.request import UpgradeRequest
from olmkit.operators.v0 import packages, pinning, rollback, state, subscriptions
from olmkit.operators.v0.actions import Goal, stale_plans
from olmkit.operators.v0.approval import neighbours
from olmkit.operators.v0.catalogs import CatalogReader
from olmkit.operators.v0.packages import Channel, PackageQuery
from olmkit.operators.v0.state import Operator
from olmkit.operators.v0.subscribe import reach
from olmkit.operators.v0.subscriptions import HOLD
from olmkit.operators.v0.transaction import Transaction


@dataclass(frozen=True, slots=True)
class Decision:
    """What a request means for one operator."""

    channel: Channel
    goal: Goal | None
    """None if only the Subscription changes."""
    change: Object
    """The patch of the Subscription that comes first."""
    notices: list[Finding]
    is_rollback: bool = False


async def upgrade_package(
    client: Client,
    package: str,
    namespace: str,
    *,
    request: UpgradeRequest,
    deadline: Deadline,
) -> Outcome:
    """Approve one upgrade after another, as far as the request says or the channel's head."""
    reader = CatalogReader(client, request.registry)
    first = before = await read(client, package, namespace)
    decision = await decide(client, before, request, deadline)
    with collecting(*decision.notices) as warnings:
        transaction = Transaction(client, before, deadline, request.ignore, warnings)
        if decision.is_rollback:
            assert decision.goal and decision.goal.csv
            older = decision.goal.csv
            async with _reporting_if_unfinished(transaction):
                after = await rollback.roll_back(transaction, reader, older, request.channel)
            notices = decision.channel.deprecations_of(older)
            warnings += deprecations.findings(state.require_subscription(after), notices)
            return state.outcome(before, after, warnings)
        if record := Rollback.of(before.subscription):
            async with _reporting_if_unfinished(transaction):
                before = await rollback.abandon(transaction, reader, record)
            decision = await decide(client, before, request, deadline)
            transaction = replace(transaction, before=before, passed=set())
        outcome = await _upgrade(transaction, decision)
    return state.outcome(first, await transaction.read(), outcome.findings) if record else outcome


async def read(client: Client, package: str, namespace: str) -> Operator:
    """Unlike other commands, an upgrade takes an operator whose rollback has not finished."""
    await state.require_olm(client)
    operator = await Operator.read(client, package, namespace)
    if not operator.subscription:
        raise OlmkitError.of(await state.not_here(client, operator))
    return operator


async def decide(
    client: Client, operator: Operator, request: UpgradeRequest, deadline: Deadline
) -> Decision:
    subscription, to = state.require_subscription(operator), request.to
    record, followed = Rollback.of(subscription), subs.channel(subscription) or None
    if record and not request.allow_downgrade and to != record.target:
        followed = record.channel or None  # `rollback.abandon` returns to it
    catalog = "/".join(subs.catalog(subscription))
    query = PackageQuery(operator.package, catalog, request.channel or followed, to)
    with collecting(*subscriptions.repointed_notice(subscription)) as notices:
        found = await packages.find(client, query, operator.namespace, deadline)
    if to and (target := found.csv_of(to)):
        if request.allow_downgrade and (record or is_past(operator, found, target)):
            notices += [*subscriptions.pin_warning(operator), *undone_by_sync(subscription)]
            return Decision(found, Goal(target), {}, notices, is_rollback=True)
        if record and _is_before(found, target, record):
            raise OlmkitError.of(*filter(None, [pins.unfinished(subscription)]))
    switches = request.channel not in (None, followed)
    change: Object = {"spec": {"channel": request.channel}} if switches else {}
    if request.unpin:
        unpinning = pinning.unpin(subscription, automatic=request.automatic)
        change = subscriptions.merged(change, unpinning)
        unpinned = subscriptions.merged(subscription, unpinning)
        if not subscriptions.is_automatic(unpinned) and not switches:
            return Decision(found, None, change, [*notices, _stays_manual(operator)])
    goal = _goal(operator, found, request)
    if subscriptions.is_automatic(subscription):
        if to and goal.csv != found.head:
            change = subscriptions.merged(change, pinning.pin(subscription))
            notices += subscriptions.pin_warning(operator)
        elif switches:  # in its present channel, OLM upgrades it without approval anyway
            change = subscriptions.merged(change, HOLD)
    goal = replace(goal, stale=stale_plans(operator, catalog_changes=switches))
    return Decision(found, goal, change, notices)


async def _upgrade(transaction: Transaction, decision: Decision) -> Outcome:
    client, before, goal = transaction.client, transaction.before, decision.goal
    subscription = state.require_subscription(before)
    if not goal:
        await subscriptions.patch(client, subscription, decision.change)
        return state.outcome(before, await transaction.read(), transaction.warnings)
    if not before.csv(goal.csv or ""):
        preflight.enforce(neighbours.would_move(before), transaction.ignore)
    async with transaction.rolled_back_if_refused():
        await subscriptions.patch(client, subscription, decision.change)
        return await reach(transaction, goal, decision.channel)


@asynccontextmanager
async def _reporting_if_unfinished(transaction: Transaction) -> AsyncIterator[None]:
    """Tell the user of a rollback that fails halfway how to finish it, and how to return."""
    try:
        yield
    except OlmkitError as error:
        if error.findings:  # otherwise the cluster may be unreachable
            subscription = (await transaction.read()).subscription or {}
            if Rollback.of(subscription):
                error.findings += tuple(filter(None, [pins.unfinished(subscription)]))
            else:
                transaction.warnings.clear()  # they are about a pin that was never set
        raise


def is_past(operator: Operator, channel: Channel, target: str) -> bool:
    """Whether any CSV is newer than the target, even one that has failed or is about to come."""
    current = subs.current_csv(operator.subscription)
    versions = list(map(csvs.version, operator.csvs))
    versions += [channel.version_of(current)] if operator.is_installing(current) else []
    version = channel.version_of(target)
    return any(version < it for it in versions if version and it)


def _is_before(channel: Channel, target: str, record: Rollback) -> bool:
    """Whether the target is older than the version at which the unfinished rollback began."""
    version, previous = channel.version_of(target), channel.version_of(record.previous)
    return target == record.target or bool(version and previous and version < previous)


def _stays_manual(operator: Operator) -> Finding:
    subscription = state.require_subscription(operator)
    upgrade = command("olmkit upgrade", operator.package, "-n", operator.namespace)
    message = f"{operator.package} is not pinned now, and its approval stays Manual"
    fix: list[Step] = ["To take the upgrades that wait:", upgrade]
    return Finding("approval-stays-manual", "info", message, ref(subscription), fix=fix)


def _goal(operator: Operator, channel: Channel, request: UpgradeRequest) -> Goal:
    to = request.to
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
        raise state.downgrade_refused(target, running)
    if not to:
        return Goal(target, {current, *channel.versions})
    older = (
        it for it in channel.versions if version and (channel.version_of(it) or version) < version
    )
    return Goal(target, set(older))
