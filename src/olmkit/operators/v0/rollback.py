"""Taking an operator back to an older version of its catalog.

OLM has no edge that leads back, and reads `startingCSV` only while nothing is installed. So the
installed CSV is deleted. The Subscription stays, with its config, and so does all that the CSV
owned: the older version takes over the Deployments and what belongs to them, as in an upgrade.

A `pins.Rollback` on the Subscription is the first write and is removed by the last.
"""

from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace

from olmkit import events
from olmkit.api import csv as csvs
from olmkit.api import installplan, pins
from olmkit.api import subscription as subs
from olmkit.api.creator import created_by_olm
from olmkit.api.kinds import OPERATOR_CONDITION
from olmkit.api.pins import Rollback
from olmkit.bundle.model import Bundle
from olmkit.errors import OlmkitError
from olmkit.findings import Finding
from olmkit.kube import kinds, prune
from olmkit.kube.client import Client
from olmkit.kube.wait import covering, remaining
from olmkit.kube.watch import View, watching
from olmkit.objects import (
    Object,
    is_dependent,
    is_terminating,
    name_of,
    owner_reference,
    owners_of,
    ref,
    uid_of,
)
from olmkit.operators import preflight
from olmkit.operators.v0 import checks, forecast, pinning, state, subscriptions
from olmkit.operators.v0.actions import Goal, stale_plans
from olmkit.operators.v0.approval import neighbours
from olmkit.operators.v0.catalogs import CatalogReader
from olmkit.operators.v0.checks import overwrites
from olmkit.operators.v0.cleanup import discover, remove
from olmkit.operators.v0.forecast import Forecast
from olmkit.operators.v0.plans import StepResource
from olmkit.operators.v0.state import Operator
from olmkit.operators.v0.transaction import Transaction

_HOLD_DATA = (kinds.SECRET.name, kinds.CONFIG_MAP.name)


@dataclass(frozen=True, slots=True)
class Assessment:
    """What the preflight has found. An error among the findings forbids the rollback."""

    findings: Sequence[Finding] = ()
    bundles: Sequence[Bundle] = ()
    """The target and its new dependencies; none if they could not be read."""


def to_delete(operator: Operator, target: str) -> list[Object]:
    """All of the operator's CSVs, except a target that an earlier run of the rollback installed."""
    record = Rollback.of(operator.subscription)
    return [
        csv
        for csv in operator.csvs
        if not record
        or uid_of(csv) in record.csvs
        or name_of(csv) != target
        or operator.plan_failed(csv)
    ]


async def assess(
    client: Client,
    reader: CatalogReader,
    operator: Operator,
    target: str,
    channel: str | None,
    ignore: Collection[str],
) -> Assessment:
    """The preflight. It writes nothing."""
    deleted, where = to_delete(operator, target), operator.namespace
    if operator.csv(target) and operator.csv(target) not in deleted:
        return Assessment()
    names, subscription = list(map(name_of, deleted)), state.require_subscription(operator)
    findings = neighbours.would_move(operator)
    if deleted:
        findings += forecast.obstacles(
            operator, await forecast.visible_sources(client, where), names
        )
    spec = subscription["spec"] | {"startingCSV": target} | _switch(channel)
    afresh: Object = subscription | {"spec": spec, "status": {}}
    future = Forecast(client, reader, operator, afresh, operator.other_csvs)
    try:
        plan = await future.next_plan(target)
        bundles = await future.bundles(plan)
    except OlmkitError as error:
        return Assessment([*findings, forecast.unread(operator, target, error)])
    if not future.own(plan):
        return Assessment([*findings, forecast.unresolved(operator, target, plan)])
    findings += await checks.findings(client, bundles, where, ignore, names)
    return Assessment(findings, bundles)


async def roll_back(
    transaction: Transaction, reader: CatalogReader, target: str, channel: str | None
) -> Operator:
    """Install the target in place of whatever is there, and pin it."""
    after = await _reinstall(transaction, reader, target, channel)
    await _finish(transaction, after, {})
    return after


async def abandon(transaction: Transaction, reader: CatalogReader, record: Rollback) -> Operator:
    """End an unfinished rollback at a version that runs, with the pin as it was before."""
    client, operator = transaction.client, transaction.before
    change: Object = {}
    previous = operator.csv(record.previous)
    since = (it for it in operator.csvs if uid_of(it) not in record.csvs)
    running = csvs.newest([it for it in since if csvs.phase(it) == "Succeeded"])
    # No edge need lead back from a version of another channel.
    if running and subs.channel(operator.subscription) == record.channel:
        operator = await _reinstall(transaction, reader, name_of(running), None)
    elif previous and uid_of(previous) in record.csvs and not is_terminating(previous):
        await prune.remove_finalizers(client, operator.csvs, pins.FINALIZER)
        if record.webhooks:
            await _set_webhooks(client, previous, record.webhooks)
        change = {"spec": _switch(record.channel) | {"startingCSV": record.previous}}
    else:
        operator = await _reinstall(transaction, reader, record.previous, record.channel)
    if not record.was_pinned:
        change = subscriptions.merged(change, pinning.unpin(state.require_subscription(operator)))
    await _finish(transaction, operator, change)
    return await transaction.read()


async def _reinstall(
    transaction: Transaction, reader: CatalogReader, target: str, channel: str | None
) -> Operator:
    client, operator = transaction.client, transaction.before
    while True:
        assessment = await assess(client, reader, operator, target, channel, transaction.ignore)
        warnings = preflight.enforce(assessment.findings, transaction.ignore)
        older = next((it for it in assessment.bundles if it.name == target), None)
        subscription = await _record(transaction, operator, target, channel, older)
        assessed, operator = operator, await _settle(transaction, subscription)
        if set(map(uid_of, operator.csvs)) <= set(map(uid_of, assessed.csvs)):
            break  # otherwise an upgrade that was under way has changed what the preflight saw
    transaction.warnings += warnings
    deleted = to_delete(operator, target)
    await _delete_csvs(transaction, operator, deleted, older)
    gone = [] if operator.csv(target) not in deleted else [target]
    stale = stale_plans(operator, catalog_changes=True, deleted=gone)
    checked = [bundle.name for bundle in assessment.bundles]
    afresh = replace(transaction, before=await transaction.read())
    return await afresh.reach(Goal(target, stale=stale), checked=checked)


async def _record(
    transaction: Transaction,
    operator: Operator,
    target: str,
    channel: str | None,
    older: Bundle | None,
) -> Object:
    """Pin the Subscription to the target, with a record of what is about to be deleted."""
    client, subscription = transaction.client, state.require_subscription(operator)
    deleted, newest = to_delete(operator, target), csvs.newest(operator.csvs) or {}
    record = Rollback.of(subscription) or Rollback(
        name_of(newest), target, subs.channel(subscription), subs.is_pinned(subscription)
    )
    found = await discover.discover_for_csvs(client, operator)
    made = [obj for obj in found.owned + found.written if _is_replaceable(obj, deleted)]
    replica_sets = await client.list(kinds.REPLICA_SET, operator.namespace, metadata_only=True)
    made += [obj for obj in replica_sets if is_dependent(obj, list(map(uid_of, made)))]
    superseded = {it["uid"]: it for it in (*record.superseded, *map(_reference, made))}
    record = replace(
        record,
        target=record.target if target == record.previous else target,
        csvs=sorted({*record.csvs, *map(uid_of, deleted)}),
        superseded=list(superseded.values()),
        webhooks=record.webhooks or (csvs.webhooks(newest) if _converted(newest, older) else ()),
    )
    change = {"metadata": {"annotations": record.annotation()}, "spec": _switch(channel)}
    change = subscriptions.merged(pinning.pin(subscription, target), change)
    return await subscriptions.patch(client, subscription, change)


def _switch(channel: str | None) -> Object:
    """None keeps the Subscription's channel, and an empty name is the default one."""
    return {} if channel is None else {"channel": channel or None}


def _is_replaceable(obj: Object, deleted: Sequence[Object]) -> bool:
    """Whether OLM made the object for these CSVs, and it holds no data that could be missed."""
    if not is_dependent(obj, list(map(uid_of, deleted))) or created_by_olm(obj) is False:
        return False
    is_derived = any((obj["kind"], name_of(obj)) in overwrites.derived(csv) for csv in deleted)
    return is_derived or obj["kind"] not in _HOLD_DATA


def _reference(obj: Object) -> Object:
    return {
        "apiVersion": obj["apiVersion"],
        "kind": obj["kind"],
        "name": name_of(obj),
        "uid": uid_of(obj),
    }


async def _settle(transaction: Transaction, subscription: Object) -> Operator:
    """Wait for a plan that OLM has begun for another version, since it would create its CSV.

    No fault ends this wait: the faults of the installed version are what a rollback is for.
    """
    package, namespace = transaction.before.package, transaction.before.namespace
    current = subs.current_csv(subscription)

    def has_ended() -> bool:
        return not Operator.among(view.all(), package, namespace).is_installing(current)

    if current != subscription["spec"]["startingCSV"]:
        async with watching(transaction.client, *state.selections(namespace)) as view:
            await view.until(has_ended, timeout=transaction.deadline.remaining)
            if not has_ended():
                message = f"OLM has not finished the InstallPlan for {current}"
                raise OlmkitError.of(Finding("wait-timed-out", "error", message, ref(subscription)))
    return await transaction.read()


async def _delete_csvs(
    transaction: Transaction, operator: Operator, deleted: Sequence[Object], older: Bundle | None
) -> None:
    client = transaction.client
    if deleted:
        with events.task(f"Remove {', '.join(map(name_of, deleted))}") as task:
            await remove.orphan(client, await discover.discover_for_csvs(client, operator))
            for csv in deleted:
                if names := _converted(csv, older):
                    await _set_webhooks(
                        client, csv, [_without(it, names) for it in csvs.webhooks(csv)]
                    )
            await _delete_alone(transaction, operator, deleted, task)
    # An OperatorCondition would keep its own name in the pods, and a selector is immutable.
    selectors = (
        {it.get("name"): csvs.selector(it) for it in csvs.deployments(older.csv)} if older else {}
    )
    subscription = state.require_subscription(operator)
    left = await discover.superseded(client, subscription)
    in_the_way = [
        obj
        for obj in left
        if OPERATOR_CONDITION.matches(obj)
        or (
            kinds.DEPLOYMENT.matches(obj)
            and selectors.get(name_of(obj)) not in (None, csvs.selector(obj))
        )
    ]
    await _delete(transaction, subscription, in_the_way)


async def _delete_alone(
    transaction: Transaction, operator: Operator, deleted: Sequence[Object], task: events.Task
) -> None:
    """Delete the CSVs, and nothing that they own.

    Orphaning is not enough: if OLM is just reinstalling a CSV, as it does with one that fails, it
    makes that the owner again. Once OLM has removed its own finalizer, it has finished with it.
    """
    client, uids = transaction.client, set(map(uid_of, deleted))
    for csv in deleted:
        await prune.add_finalizer(client, csv, pins.FINALIZER)
    await prune.delete(client, deleted, orphan=True)

    def pending(view: View) -> str | None:
        for csv in remaining(view, deleted):
            others = [it for it in prune.finalizers_of(csv) if it != pins.FINALIZER]
            if others or not is_terminating(csv):
                return f"{ref(csv)} is held by {', '.join(others) or 'OLM'}"
        return None

    view = await transaction.waiter.watch(await covering(client, deleted), pending, task)
    await prune.patch_metadata(
        client,
        (
            (obj, {"ownerReferences": [it for it in owners_of(obj) if it["uid"] not in uids]})
            for obj in await discover.owned_objects(client, operator, list(map(name_of, deleted)))
            if is_dependent(obj, uids)
        ),
    )
    await prune.remove_finalizers(client, remaining(view, deleted), pins.FINALIZER)
    await transaction.waiter.until_gone(deleted, task)


def _converted(csv: Object, older: Bundle | None) -> set[str]:
    """The CRDs whose conversion webhook must outlive the CSV.

    OLM turns off the conversions of a CSV that is deleted, and a write would then drop the fields
    in which the API's versions differ. The CSV's Deployment serves them until it is taken over.
    """
    shipped = {name_of(crd.value) for crd in older.crds} if older else set()
    return csvs.converted_crds(csv) & shipped if csvs.phase(csv) == "Succeeded" else set()


def _without(webhook: Object, crds: Collection[str]) -> Object:
    listed = webhook.get("conversionCRDs")
    return (
        webhook | {"conversionCRDs": [it for it in listed if it not in crds]} if listed else webhook
    )


async def _set_webhooks(client: Client, csv: Object, webhooks: Sequence[Object]) -> None:
    patch = {"spec": {"webhookdefinitions": webhooks}}
    await client.patch(*await client.address_of(csv), patch=patch)


async def _finish(transaction: Transaction, operator: Operator, change: Object) -> None:
    """Delete what only the deleted CSVs needed, and then the record."""
    client, subscription = transaction.client, state.require_subscription(operator)
    csv = csvs.newest(operator.csvs) or {}
    needed = overwrites.derived(csv) | {
        StepResource.of(step)[1:]
        for plan in operator.plans_with(name_of(csv))[:1]
        for step in installplan.steps(plan)
    }
    left = await discover.superseded(client, subscription)
    kept = [obj for obj in left if (obj["kind"], name_of(obj)) in needed]
    # OLM does not become the owner of an object that it finds up to date, such as a certificate.
    owned = {"ownerReferences": [owner_reference(csv)]}
    await prune.patch_metadata(client, ((obj, owned) for obj in kept))
    await _delete(transaction, subscription, [obj for obj in left if obj not in kept])
    done = {"metadata": {"annotations": {pins.ROLLBACK: None}}}
    await subscriptions.patch(client, subscription, subscriptions.merged(change, done))


async def _delete(
    transaction: Transaction, subscription: Object, objects: Sequence[Object]
) -> None:
    """A Deployment takes only its ReplicaSets with it, since it may own the operator's data."""
    client = transaction.client
    if deployments := list(filter(kinds.DEPLOYMENT.matches, objects)):
        await prune.delete_and_wait(transaction.waiter, deployments, orphan=True)
    replica_sets = filter(
        kinds.REPLICA_SET.matches, await discover.superseded(client, subscription)
    )
    others = (
        it for it in objects if it["kind"] not in (kinds.DEPLOYMENT.name, kinds.REPLICA_SET.name)
    )
    await prune.delete(client, [*replica_sets, *others])
