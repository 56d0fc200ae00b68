"""Installing operators from the cluster's own catalogs."""

from collections.abc import Collection

from olmkit.api import csv as csvs
from olmkit.api import installmode, keys
from olmkit.api import subscription as subs
from olmkit.api.installmode import InstallMode
from olmkit.diagnosis import deprecations
from olmkit.errors import OlmkitError
from olmkit.findings import Finding
from olmkit.findings.remedy import command
from olmkit.kube.client import Client
from olmkit.kube.wait import Deadline
from olmkit.objects import dig, labels_of, name_of, ref
from olmkit.operators import preflight
from olmkit.operators.outcome import Outcome, collecting
from olmkit.operators.v0 import groups, packages, state, subscriptions
from olmkit.operators.v0.actions import Goal, stale_plans
from olmkit.operators.v0.approval import neighbours
from olmkit.operators.v0.packages import Channel, PackageQuery
from olmkit.operators.v0.state import Operator
from olmkit.operators.v0.subscriptions import HELD, PIN
from olmkit.operators.v0.transaction import Transaction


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
    before = await state.read_operator(client, query.package, namespace)
    subscription = before.subscription
    is_new = not before.csvs and (not subscription or keys.PACKAGE in labels_of(subscription))
    channel = None
    if is_new:
        channel = await packages.find(client, query, namespace, deadline)
        csv = channel.csv_of(query.version) if query.version else None
    else:
        csv = _require_match(before, query)
    if not before.csvs:
        preflight.enforce(neighbours.would_move(before), ignore)
    goal = Goal(csv, stale=stale_plans(before, catalog_changes=is_new))
    with collecting(*subscriptions.pin_warning(before) if query.version else ()) as warnings:
        transaction = Transaction(client, before, deadline, ignore, warnings)
        async with transaction.rolled_back_if_refused():
            if channel:
                await _subscribe(transaction, channel, csv, mode)
            elif query.version:
                await subscriptions.patch(client, state.require_subscription(before), PIN)
            return await reach(transaction, goal, channel)


async def reach(transaction: Transaction, goal: Goal, channel: Channel | None) -> Outcome:
    """OLM never retries a failed plan, and its CSV blocks a new one, so that CSV is deleted."""
    before = transaction.before
    await transaction.delete_csvs(list(filter(before.plan_failed, before.csvs)))
    after = await transaction.reach(goal)
    # The channel is asked first, since upstream OLM may set the conditions only a while later.
    notices = channel.deprecations_of(name_of(csvs.newest(after.csvs) or {})) if channel else None
    warnings = deprecations.findings(state.require_subscription(after), notices)
    known = set(map(name_of, before.neighbours))
    for dependency in (it for it in after.neighbours if name_of(it) not in known):
        warnings += deprecations.findings(dependency)
    return state.outcome(before, after, [*transaction.warnings, *warnings])


async def _subscribe(
    transaction: Transaction, channel: Channel, csv: str | None, mode: InstallMode | None
) -> None:
    client, operator = transaction.client, transaction.before
    # The catalog describes only the head, so for another version the user's mode is trusted.
    modes = installmode.TYPES if mode and csv not in (None, channel.head) else channel.modes
    setup = await groups.plan_setup(client, operator, modes or installmode.TYPES, mode)
    await transaction.set_up(setup)
    subscription = subscriptions.new(operator, channel.catalog, channel.name, csv, manual=True)
    subscription["metadata"]["annotations"] = {keys.PINNED if csv else HELD: "true"}
    await client.apply(subscription)


def _require_match(operator: Operator, query: PackageQuery) -> str | None:
    """Raise unless the installed operator matches. Return its CSV if the query has a version."""
    subscription, latest = operator.subscription, csvs.newest(operator.csvs) or {}
    where = [operator.package, "-n", operator.namespace]
    cleanup = command("olmkit cleanup", *where)
    if not subscription:
        message = f"{name_of(latest)} is installed with no Subscription, and would block a new one"
        raise OlmkitError.of(Finding("orphaned-csv", "error", message, ref(latest), fix=[cleanup]))
    catalog, channel = subs.catalog(subscription), dig(subscription, "spec", "channel")
    version = dig(latest, "spec", "version", default="no version")
    differences = {
        f"from catalog {'/'.join(catalog)}": not query.accepts(catalog),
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
