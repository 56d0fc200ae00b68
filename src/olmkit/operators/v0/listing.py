"""The operators that are installed, and those that could be."""

from collections.abc import Iterator, Sequence
from itertools import groupby

from olmkit import tasks
from olmkit.api import csv as csvs
from olmkit.api import kinds, pins
from olmkit.api import subscription as subs
from olmkit.kube.client import Client
from olmkit.objects import Object, condition, dig, name_of, namespace_of
from olmkit.operators.listing import Available, Installed
from olmkit.operators.v0 import packages, state
from olmkit.operators.v0.state import Operator

_FAILURES = ("ResolutionFailed", "BundleUnpackFailed", "InstallPlanFailed")


async def list_installed(client: Client, namespace: str | None) -> list[Installed]:
    """Those of one namespace or, with None, of all."""
    await state.require_olm(client)
    lists = await tasks.gather(
        *(client.list(it.kind, namespace, labels=it.labels) for it in state.selections(namespace))
    )
    everything = sorted((obj for some in lists for obj in some), key=namespace_of)
    return [
        describe(operator)
        for where, objects in groupby(everything, namespace_of)
        for operator in _operators(list(objects), where)
    ]


async def list_available(client: Client, namespace: str | None) -> list[Available]:
    await state.require_olm(client)
    channels = await packages.list_channels(client, namespace)
    channels.sort(key=lambda it: (it.package, it.catalog, not it.is_default, it.name))
    return [
        _offered(package, "/".join(catalog), list({it.name: it for it in group}.values()))
        for (package, catalog), group in groupby(channels, lambda it: (it.package, it.catalog))
    ]


def _offered(package: str, catalog: str, channels: Sequence[packages.Channel]) -> Available:
    notices = (notice for it in channels for notice in it.deprecations_of(it.head))
    versions = {it.name: list(it.versions.values()) for it in channels}
    head = channels[0].versions[channels[0].head]
    return Available(package, catalog, head, versions, list(dict.fromkeys(map(str, notices))))


def describe(operator: Operator) -> Installed:
    subscription = next(iter(operator.subscriptions), {})
    csv = csvs.newest(operator.csvs)
    problem = _problem(operator, subscription, csv)
    return Installed(
        operator.namespace,
        operator.package,
        csv=name_of(csv) if csv else None,
        version=dig(csv, "spec", "version"),
        phase=dig(csv, "status", "phase"),
        healthy=problem is None,
        problem=problem,
        upgrade=_awaiting_approval(operator, subscription),
        catalog="/".join(subs.catalog(subscription)) if subscription else None,
        channel=dig(subscription, "spec", "channel"),
        approval=dig(subscription, "spec", "installPlanApproval", default="Automatic")
        if subscription
        else None,
        pinned=subs.is_pinned(subscription),
        deprecations=list(map(str, subs.deprecations(subscription))),
    )


def _awaiting_approval(operator: Operator, subscription: Object) -> str | None:
    """A CSV that was left out of a neighbour's plan still waits, although it has no plan."""
    current = subs.current_csv(subscription)
    has_no_plan = current and not operator.csv(current) and not operator.plans_with(current)
    waits = operator.waiting_plan() or (has_no_plan and subs.is_manual(subscription))
    return current if waits else None


def _operators(objects: list[Object], namespace: str) -> Iterator[Operator]:
    subscriptions = list(filter(kinds.SUBSCRIPTION.matches, objects))
    names = set(map(subs.package, subscriptions))
    names |= {csvs.package(csv, subscriptions) for csv in filter(kinds.CSV.matches, objects)}
    return (Operator.among(objects, package, namespace) for package in sorted(names - {""}))


def _problem(operator: Operator, subscription: Object, csv: Object | None) -> str | None:
    if operator.subscriptions[1:]:
        return "it has several Subscriptions"
    for failure in (condition(subscription, type_) for type_ in _FAILURES):
        if failure.get("status") == "True" and not operator.is_outdated(failure):
            return f"{failure['type']}: {failure.get('message') or failure.get('reason', '')}"
    if (unfinished := pins.unfinished(subscription)) and (csv or unfinished.severity == "error"):
        return unfinished.message
    if not csv:
        return "it waits for approval" if operator.waiting_plan() else "it has no CSV yet"
    if csvs.phase(csv) != "Succeeded":
        return str(dig(csv, "status", "message") or "its CSV has not succeeded yet")
    return None
