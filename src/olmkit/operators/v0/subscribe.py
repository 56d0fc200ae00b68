"""Subscribing to an operator of the cluster's catalogs, or changing its settings."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace

from olmkit.api import csv as csvs
from olmkit.api import installmode, keys, pins
from olmkit.api import subscription as subs
from olmkit.api.installmode import InstallMode
from olmkit.diagnosis import deprecations
from olmkit.errors import OlmkitError
from olmkit.findings import Finding
from olmkit.findings.remedy import Step, command
from olmkit.kube.client import Client
from olmkit.kube.wait import Deadline
from olmkit.objects import Object, annotations_of, dig, labels_of, name_of, ref
from olmkit.operators import preflight
from olmkit.operators.outcome import Outcome, collecting
from olmkit.operators.request import pin_is_not_automatic
from olmkit.operators.settings import NO_SETTINGS, Settings
from olmkit.operators.v0 import configuring, groups, packages, pinning, state, subscriptions
from olmkit.operators.v0.actions import Goal, stale_plans
from olmkit.operators.v0.approval import neighbours
from olmkit.operators.v0.packages import Channel, PackageQuery
from olmkit.operators.v0.state import Operator
from olmkit.operators.v0.subscriptions import HOLD, MANUAL
from olmkit.operators.v0.transaction import Transaction


@dataclass(frozen=True, slots=True)
class Intent:
    """What an install is to do with one package. Working it out writes nothing."""

    before: Operator
    channel: Channel | None
    """The one to subscribe to, or None if the Subscription that is there stays."""
    csv: str | None
    """The one to pin it to, if any."""
    subscription: Object
    """As it is to be in the end."""
    approval: Object
    """The patch that gives a Subscription that stays its pin or its Manual approval."""
    sets_config: bool
    """Whether the user has given any of the config, even if the Subscription has that already."""
    warnings: Sequence[Finding]

    def becomes_automatic(self, settings: Settings) -> bool:
        return settings.approval == "Automatic" and subs.is_manual(self.subscription)

    def modes(self, mode: InstallMode | None) -> Sequence[str]:
        """The catalog describes only the head, so for another version `mode` is trusted."""
        if not self.channel or (mode and self.csv not in (None, self.channel.head)):
            return installmode.TYPES
        return self.channel.modes or installmode.TYPES


async def install_package(
    client: Client,
    query: PackageQuery,
    namespace: str,
    *,
    deadline: Deadline,
    mode: InstallMode | None = None,
    settings: Settings = NO_SETTINGS,
    ignore: Collection[str] = (),
) -> Outcome:
    """Subscribe to a package. With a version, the operator stays on exactly that one."""
    intent = await plan(client, query, namespace, deadline, settings, ignore)
    return await carry_out(
        client, intent, await plan_setup(client, [intent], mode), deadline, ignore
    )


async def plan(
    client: Client,
    query: PackageQuery,
    namespace: str,
    deadline: Deadline,
    settings: Settings,
    ignore: Collection[str],
    channels: Sequence[Channel] | None = None,
) -> Intent:
    """`channels` are those of a catalog that is not on the cluster yet."""
    if query.version and settings.approval == "Automatic":
        raise pin_is_not_automatic()
    before = await state.read_operator(client, query.package, namespace)
    present, channel = before.subscription or {}, None
    is_chosen_manual = settings.approval == "Manual"
    if not before.csvs and (not present or keys.PACKAGE in labels_of(present)):
        if channels is None:
            channel = await packages.find(client, query, namespace, deadline)
        else:
            channel = packages.find_in(channels, query)
        csv = channel.csv_of(query.version) if query.version else None
        was_manual = not subscriptions.is_automatic(present) and not subs.is_pinned(present)
        is_manual = is_chosen_manual or (was_manual and not settings.approval)
        wanted = subscriptions.new(before, channel.catalog, channel.name, csv, manual=is_manual)
    else:
        csv, wanted = _require_match(before, query), present
    approval = _approval(wanted, is_pinned=bool(csv), is_chosen_manual=is_chosen_manual)
    if not before.csvs:
        preflight.enforce(neighbours.would_move(before), ignore)
    config = settings.applied_to(subs.config(present))
    await configuring.require_fields(client, config.keys() - subs.config(present).keys())
    wanted = subscriptions.merged(wanted, approval)
    marks = {key: value for key, value in annotations_of(wanted).items() if value is not None}
    spec = {key: value for key, value in wanted["spec"].items() if key != "config"}
    wanted = wanted | {
        "metadata": wanted["metadata"] | {"annotations": marks},
        "spec": spec | ({"config": config} if config else {}),
    }
    cause = "pinning" if csv else "Manual approval for"
    warnings = list(subscriptions.pin_warning(before, cause)) if approval else []
    return Intent(
        before, channel, csv, wanted, approval, bool(settings.env or settings.config), warnings
    )


async def plan_setup(
    client: Client, intents: Sequence[Intent], mode: InstallMode | None
) -> groups.Setup | None:
    """The namespaces and the OperatorGroup for the new Subscriptions. None if there is none."""
    new = [(it.before, it.modes(mode)) for it in intents if it.channel]
    return await groups.plan_shared_setup(client, new, mode) if new else None


async def carry_out(
    client: Client,
    intent: Intent,
    setup: groups.Setup | None,
    deadline: Deadline,
    ignore: Collection[str],
) -> Outcome:
    before, wanted = intent.before, intent.subscription
    earlier, config = subs.config(before.subscription), subs.config(wanted)
    goal = Goal(intent.csv, stale=stale_plans(before, catalog_changes=bool(intent.channel)))
    with collecting(*intent.warnings) as warnings:
        transaction = Transaction(client, before, deadline, ignore, warnings)
        async with transaction.rolled_back_if_refused():
            if setup:
                await transaction.set_up(setup)
            if intent.channel:
                await client.apply(
                    subscriptions.merged(wanted, {} if subs.is_manual(wanted) else HOLD)
                )
            else:
                await subscriptions.patch(client, wanted, intent.approval)
                await subscriptions.set_config(client, state.require_subscription(before), config)
            if intent.sets_config:
                await configuring.reinstall_if_stuck(transaction, earlier, config)
            outcome = await reach(transaction, goal, intent.channel)
        if config or intent.sets_config:
            await configuring.await_rollout(transaction, outcome.csv, earlier, config)
    is_edited = wanted["spec"] != dig(before.subscription, "spec")
    return replace(outcome, changed=outcome.changed or is_edited)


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


def _approval(subscription: Object, *, is_pinned: bool, is_chosen_manual: bool) -> Object:
    """The patch for `--version` and `--approval manual`. With both, `--unpin` leaves it Manual."""
    change = pinning.pin(subscription) if is_pinned else MANUAL if is_chosen_manual else {}
    if is_chosen_manual and (is_pinned or subs.is_pinned(subscription)):
        record = {pins.BEFORE_PIN: pins.write_record(spec=MANUAL["spec"])}
        return subscriptions.merged(change, {"metadata": {"annotations": record}})
    return change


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
    # A Subscription that was applied from Git may still wait for its first plan.
    csv = name_of(latest) or dig(subscription, "spec", "startingCSV", default="")
    is_first = not latest and csv.endswith(f".v{(query.version or '').removeprefix('v')}")
    differences = {
        f"from catalog {'/'.join(catalog)}": not query.accepts(catalog),
        f"from channel {channel}": query.channel not in (None, channel),
        f"at {version}": query.version not in (None, version, f"v{version}", csv) and not is_first,
    }
    if facts := [fact for fact, differs in differences.items() if differs]:
        flags = ["--to", query.version] if query.version else []
        flags += ["--channel", query.channel] if query.channel else []
        fix: list[Step] = [command("olmkit upgrade", *where, *flags)]
        if not query.accepts(catalog):
            fix = ["To follow another image, set it as spec.image of that CatalogSource."]
        finding = Finding(
            "operator-already-installed",
            "error",
            f"{operator.package} is already installed {', '.join(facts)}",
            object=ref(subscription),
            fix=[*fix, "Or, to start afresh:", cleanup],
        )
        raise OlmkitError.of(finding)
    return csv if query.version else None
