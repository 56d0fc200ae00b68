"""What `olmkit upgrade` would do under OLM v0. Nothing here writes."""

from collections.abc import Collection
from dataclasses import dataclass, field

from olmkit.api import csv as csvs
from olmkit.api import keys, pins
from olmkit.api import subscription as subs
from olmkit.bundle.model import Bundle
from olmkit.errors import OlmkitError
from olmkit.findings import Finding
from olmkit.inspection.rights import grouped
from olmkit.inspection.view import Inspection, inspect
from olmkit.kube.client import Client
from olmkit.kube.wait import Deadline
from olmkit.objects import Object, annotations_of, name_of
from olmkit.operators import preflight
from olmkit.operators.outcome import Preview
from olmkit.operators.request import UpgradeRequest
from olmkit.operators.v0 import checks, forecast, rollback, state, subscriptions, upgrade
from olmkit.operators.v0.actions import Goal
from olmkit.operators.v0.approval import neighbours
from olmkit.operators.v0.approval.installed import as_bundle, targets
from olmkit.operators.v0.catalogs import CatalogReader
from olmkit.operators.v0.forecast import Forecast
from olmkit.operators.v0.state import Operator
from olmkit.operators.v0.transaction import off_path
from olmkit.resolver.routes import Routes


@dataclass(slots=True)
class _Route:
    names: list[str] = field(default_factory=list)
    bundles: list[Bundle] = field(default_factory=list)
    """Those that could be read, dependencies included."""
    findings: list[Finding] = field(default_factory=list)


async def preview(
    client: Client,
    package: str,
    namespace: str,
    *,
    request: UpgradeRequest,
    deadline: Deadline,
) -> Preview:
    """Every step is checked against the cluster as it is now."""
    operator = await upgrade.read(client, package, namespace)
    reader, ignore = CatalogReader(client, request.registry), request.ignore
    decision = await upgrade.decide(client, operator, request, deadline)
    subscription = subscriptions.merged(state.require_subscription(operator), decision.change)
    installed = csvs.newest([it for it in operator.csvs if not operator.plan_failed(it)])
    route, goal = _Route(), decision.goal
    if goal and goal.csv and decision.is_rollback:
        found = await rollback.assess(client, reader, operator, goal.csv, request.channel, ignore)
        route = _Route([goal.csv], [*found.bundles], [*found.findings])
    elif pins.Rollback.of(subscription):
        raise OlmkitError.of(*filter(None, [pins.unfinished(subscription)]))
    elif goal and goal.csv and goal.csv != name_of(installed or {}):
        status = {"installedCSV": name_of(installed or {})}
        staying = [*operator.other_csvs, *filter(None, [installed])]
        future = Forecast(client, reader, operator, subscription | {"status": status}, staying)
        route.findings += neighbours.would_move(operator)
        try:
            await _follow(future, goal, installed, route, ignore)
        except OlmkitError as error:
            route.findings.append(forecast.unread(operator, goal.csv, error))
    is_pinned = annotations_of(subscription).get(keys.PINNED) and subs.is_manual(subscription)
    inspections = await _inspections(client, operator, installed, route)
    return Preview(
        package,
        namespace,
        name_of(installed) if installed else None,
        route.names,
        pinned=decision.is_rollback or bool(is_pinned),
        inspection=inspections.pop(package, None),
        dependencies=list(inspections.values()),
        findings=preflight.reported([*route.findings, *decision.notices], ignore),
    )


async def _follow(
    future: Forecast, goal: Goal, installed: Object | None, route: _Route, ignore: Collection[str]
) -> None:
    """Extend the route by one plan after another, as far as OLM would go towards the goal."""
    operator, subscription = future.operator, future.subscription
    assert goal.csv
    offered = (await future.reader.catalog(subs.catalog(subscription))).package(operator.package)
    name, version = name_of(installed or {}), csvs.version(installed)
    channels = list(filter(None, [subs.channel(subscription)]))
    routes = Routes(offered, channels, installed={name: version} if version else None)
    while name != goal.csv:
        expected = (
            routes.steps.get(name)
            if name
            else subscription["spec"].get("startingCSV") or routes.head
        )
        if not expected or expected in route.names:
            route.findings.append(forecast.no_edge(operator, name, goal.csv))
            return
        plan = await future.next_plan(expected)
        if not (own := future.own(plan)):
            route.findings.append(forecast.unresolved(operator, expected, plan))
            return
        if (name := own.entry.name) != goal.csv and name not in goal.via:
            route.findings.append(off_path(operator, name, goal))
            return
        route.names.append(name)
        bundles = await future.bundles(plan)
        route.bundles += bundles
        route.findings += await checks.findings(future.client, bundles, operator.namespace, ignore)
        future.carry_out(plan)


async def _inspections(
    client: Client, operator: Operator, installed: Object | None, route: _Route
) -> dict[str, Inspection]:
    """The change for each package on the route, from its installed version to its last."""
    present = {csvs.package(it, operator.neighbours): it for it in operator.other_csvs}
    watched, found = await targets(client, operator.namespace), {}
    for package, bundles in grouped(route.bundles, lambda it: it.package).items():
        csv = installed if package == operator.package else present.get(package)
        objects = [obj for bundle in bundles for obj in bundle.objects]
        old = await as_bundle(client, operator, csv, objects) if csv else None
        *via, last = bundles
        if package != operator.package or last.name in route.names[-1:]:
            found[package] = inspect(last, operator.namespace, watched, installed=old, via=via)
    return found
