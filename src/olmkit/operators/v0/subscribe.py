"""Installing and upgrading operators from the cluster's own catalogs."""

from collections.abc import Collection
from dataclasses import replace

from olmkit.api.csv import INSTALL_MODES
from olmkit.diagnosis.wait import Deadline
from olmkit.errors import OlmkitError
from olmkit.findings import Finding
from olmkit.findings.remedy import command
from olmkit.kube.client import Client
from olmkit.objects import Object, dig, labels_of, name_of, ref
from olmkit.operators import marks, preflight
from olmkit.operators.outcome import Outcome, collecting
from olmkit.operators.v0 import groups, packages, state, subscriptions
from olmkit.operators.v0.approval import neighbours
from olmkit.operators.v0.approval.attempt import Attempt
from olmkit.operators.v0.follow import delete_csvs
from olmkit.operators.v0.groups import InstallMode
from olmkit.operators.v0.moves import Goal, spent_plans
from olmkit.operators.v0.packages import Channel, PackageQuery
from olmkit.operators.v0.state import Operator
from olmkit.operators.v0.subscriptions import HELD, HOLD, PIN


async def install_package(
    client: Client,
    query: PackageQuery,
    namespace: str,
    *,
    deadline: Deadline,
    mode: InstallMode | None = None,
    ignore: Collection[str] = (),
) -> Outcome:
    """Subscribe to a package. With a version, the operator stays on exactly that one."""
    await state.require_olm(client)
    before = await Operator.read(client, query.package, namespace)
    subscription = before.subscription
    is_new = not before.csvs and (not subscription or marks.PACKAGE in labels_of(subscription))
    if is_new:
        channel = await packages.find(client, query, namespace, deadline)
        csv = channel.csv_of(query.version) if query.version else None
    else:
        csv = _require_granted(before, query)
    if not before.csvs:
        preflight.enforce(neighbours.would_move(before), ignore)
    goal = Goal(csv, stale=spent_plans(before, catalog_changes=is_new))
    with collecting(*subscriptions.freezing(before) if query.version else ()) as warnings:
        attempt = Attempt(client, before, deadline, ignore, warnings)
        async with attempt.undone_if_refused():
            if is_new:
                await _subscribe(attempt, channel, csv, mode)
            elif query.version:
                await subscriptions.patch(client, state.require_subscription(before), PIN)
            return await _reach(attempt, goal)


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
    await state.require_olm(client)
    before = await Operator.read(client, package, namespace)
    subscription = state.require_subscription(before)
    followed = dig(subscription, "spec", "channel") or None
    query = PackageQuery(package, "/".join(state.catalog_of(subscription)), channel or followed, to)
    found = await packages.find(client, query, namespace, deadline)
    goal = _goal(before, found, to)
    if not before.csv(goal.csv or ""):
        preflight.enforce(neighbours.would_move(before), ignore)
    switches = channel not in (None, followed)
    change: Object = {"spec": {"channel": channel}} if switches else {}
    goal = replace(goal, stale=spent_plans(before, catalog_changes=switches))
    with collecting(*subscriptions.way_back(subscription)) as warnings:
        if subscriptions.is_automatic(subscription):
            if to and goal.csv != found.head:
                change = subscriptions.merged(change, PIN)
                warnings += subscriptions.freezing(before)
            elif switches:  # in the channel that it follows, OLM upgrades it unasked anyway
                change = subscriptions.merged(change, HOLD)
        attempt = Attempt(client, before, deadline, ignore, warnings)
        async with attempt.undone_if_refused():
            await subscriptions.patch(client, subscription, change)
            return await _reach(attempt, goal)


async def _reach(attempt: Attempt, goal: Goal) -> Outcome:
    """A plan that failed is final, and its CSV blocks the next: deleting that is the retry."""
    before = attempt.before
    failed = list(filter(before.plan_failed, before.csvs))
    await delete_csvs(attempt.client, before, failed, attempt.deadline)
    return state.outcome(before, await attempt.reach(goal), attempt.warnings)


async def _subscribe(
    attempt: Attempt, channel: Channel, csv: str | None, mode: InstallMode | None
) -> None:
    client, operator = attempt.client, attempt.before
    # The catalog describes only the head, so for another version the user has the last word.
    modes = INSTALL_MODES if mode and csv not in (None, channel.head) else channel.modes
    home = await groups.plan_home(client, operator, modes or INSTALL_MODES, mode)
    await attempt.prepare(home)
    subscription = subscriptions.new(operator, channel.catalog, channel.name, csv, manual=True)
    subscription["metadata"]["annotations"] = {marks.PINNED if csv else HELD: "true"}
    await client.apply(subscription)


def _require_granted(operator: Operator, query: PackageQuery) -> str | None:
    """The CSV of the wished version, provided that what is there is what was wished for."""
    subscription, latest = operator.subscription, state.newest(operator.csvs) or {}
    where = [operator.package, "-n", operator.namespace]
    cleanup = command("olmkit cleanup", *where)
    if not subscription:
        message = f"{name_of(latest)} is installed with no Subscription, and would block a new one"
        raise OlmkitError.of(Finding("orphaned-csv", "error", message, ref(latest), fix=[cleanup]))
    catalog, channel = state.catalog_of(subscription), dig(subscription, "spec", "channel")
    version = dig(latest, "spec", "version", default="no version")
    differences = {
        f"from catalog {'/'.join(catalog)}": not query.admits(catalog),
        f"from channel {channel}": query.channel not in (None, channel),
        f"at {version}": query.version not in (None, version, f"v{version}", name_of(latest)),
    }
    if facts := [fact for fact, differs in differences.items() if differs]:
        flags = ["--to", query.version] if query.version else []
        flags += ["--channel", query.channel] if query.channel else []
        finding = Finding(
            "operator-already-installed",
            "error",
            f"{operator.package} is already installed {', '.join(facts)}",
            object=ref(subscription),
            fix=[command("olmkit upgrade", *where, *flags), "Or, to start afresh:", cleanup],
        )
        raise OlmkitError.of(finding)
    return name_of(latest) if query.version else None


def _goal(operator: Operator, channel: Channel, to: str | None) -> Goal:
    target = (channel.csv_of(to) if to else None) or channel.head
    current = state.current_csv(operator.subscription)
    if not to and current not in ("", *channel.versions) and not operator.csv(current):
        target = current  # OLM sees a catalog's update before its package server does
    version = channel.version_of(target)
    running = state.newest([csv for csv in operator.csvs if not operator.plan_failed(csv)])
    installed = state.version_of(running) if running else None
    if running and version and installed and version < installed:
        if not to:
            return Goal(name_of(running))
        message = f"{target} is older than the installed {name_of(running)}"
        remedy = (
            "OLM only upgrades. For a bundle, `olmkit run bundle-upgrade` has --allow-downgrade."
        )
        raise OlmkitError.of(
            Finding("downgrade-refused", "error", message, ref(running), fix=remedy)
        )
    if not to:
        return Goal(target, {current, *channel.versions})
    older = (
        it for it in channel.versions if version and (channel.version_of(it) or version) < version
    )
    return Goal(target, set(older))
