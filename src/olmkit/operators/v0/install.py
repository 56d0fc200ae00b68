"""Installing or upgrading an operator from a catalog that olmkit serves."""

from collections.abc import Collection, Sequence

from olmkit.api import csv as csvs
from olmkit.api import installmode
from olmkit.api import subscription as subs
from olmkit.api.installmode import InstallMode
from olmkit.api.kinds import CATALOG_SOURCE, CSV
from olmkit.bundle.model import Bundle
from olmkit.findings import Finding
from olmkit.kube.client import Client
from olmkit.kube.wait import Deadline
from olmkit.objects import Object, name_of, namespace_of
from olmkit.operators import preflight
from olmkit.operators.installer import InstallSpec
from olmkit.operators.locate import locate, locating
from olmkit.operators.outcome import Outcome, collecting
from olmkit.operators.preflight import dependencies
from olmkit.operators.publish import serving
from olmkit.operators.publish.catalog_pod import PodOptions
from olmkit.operators.publish.oversized_crds import OversizedCRDs
from olmkit.operators.v0 import groups, state, subscriptions
from olmkit.operators.v0.actions import Goal, stale_plans
from olmkit.operators.v0.approval import neighbours
from olmkit.operators.v0.state import Operator
from olmkit.operators.v0.transaction import Transaction


async def deploy(
    client: Client,
    spec: InstallSpec,
    before: Operator,
    *,
    deadline: Deadline,
    manual: bool,
    ignore: Collection[str],
    mode: InstallMode | None = None,
    deleted: Collection[str] = (),
    findings: Sequence[Finding] = (),
) -> Outcome:
    """Serve the spec's catalog, and bring the operator from any state to its bundle.

    The CSVs named in `deleted` are deleted first. `manual` is for a new Subscription; one that
    exists keeps its approval.
    """
    bundle, present = spec.bundle, before.subscription
    remaining = [csv for csv in before.csvs if name_of(csv) not in deleted]
    catalog = before.namespace, serving.source_name(bundle.package)
    wanted = subscriptions.new(before, catalog, spec.channel, bundle.name, manual=manual)
    stale = stale_plans(before, catalog_changes=True, deleted=deleted)
    goal = Goal(bundle.name, _versions_up_to(spec), stale)
    is_installed, is_next = before.csv(bundle.name) in remaining, _is_next(spec, remaining)
    with locating(spec.bundles), collecting(*findings) as warnings:
        setup = await groups.plan_setup(client, before, installmode.supported(bundle.csv), mode)
        if not is_installed:
            preflight.enforce(neighbours.would_move(before), ignore)
        if not is_installed and is_next:
            warnings += await _check(client, spec, before, deleted, ignore)
        # Any other bundle is known only from OLM's plan, which must then wait for the preflight.
        has_more = not is_installed and (not is_next or dependencies.are_declared(bundle))
        checked = [] if has_more else [bundle.name]
        is_automatic = subscriptions.is_automatic(present or wanted)
        hold = subscriptions.HOLD if has_more and is_automatic else {}
        transaction = Transaction(
            client, before, deadline, ignore, warnings, changes_the_catalog=True
        )
        staged, oversized = await _stage(transaction, spec, setup)
        if is_automatic and not hold and not is_installed:  # OLM will not wait for an approval
            await oversized.write(transaction.waiter, [bundle.name])
        if present and hold:
            await transaction.hold(present)
        await _break_cycle(client, remaining, bundle)
        async with (
            transaction.rolled_back_if_refused(),
            serving.published(transaction.waiter, staged, bundle.name, transaction.rolls_back),
        ):
            if present:
                change = subscriptions.repointing(present, wanted, afresh=not remaining)
                present = await subscriptions.patch(client, present, change)
                warnings += subscriptions.repointed_notice(present)
            await transaction.delete_csvs([csv for csv in before.csvs if csv not in remaining])
            if not present:
                await client.apply(subscriptions.merged(wanted, hold))
            after = await transaction.reach(goal, checked=checked, oversized=oversized)
    return state.outcome(before, after, [locate(warning, spec.bundles) for warning in warnings])


def _is_next(spec: InstallSpec, installed: Sequence[Object]) -> bool:
    """Whether the catalog has no version between the installed one and the bundle."""
    version = csvs.version(csvs.newest(installed) or {})
    bundles = spec.catalog.package(spec.bundle.package).bundles.values()
    others = [it.version for it in bundles if it.version]
    return not version or not any(version < it < spec.bundle.version for it in others)


def _versions_up_to(spec: InstallSpec) -> set[str]:
    """The CSVs that an upgrade to the bundle may pass through."""
    bundles = spec.catalog.package(spec.bundle.package).bundles.values()
    return {it.name for it in bundles if it.version and it.version <= spec.bundle.version}


async def _check(
    client: Client,
    spec: InstallSpec,
    operator: Operator,
    deleted: Collection[str],
    ignore: Collection[str],
) -> list[Finding]:
    found = await preflight.check(
        client, [spec.bundle], operator.namespace, ignore=ignore, deleted=deleted
    )
    if operator.csvs:
        missing = await dependencies.missing(client, spec.bundle, spec.catalog, operator)
        found += preflight.enforce(missing, ignore)
    return found


async def _break_cycle(client: Client, installed: Sequence[Object], bundle: Bundle) -> None:
    """After a downgrade each CSV would replace the other, and OLM would wait for both for ever."""
    for csv in installed:
        if csvs.replaces(csv) == bundle.name:
            patch = {"spec": {"replaces": None}}
            await client.patch(CSV, name_of(csv), namespace_of(csv), patch=patch)


async def _stage(
    transaction: Transaction, spec: InstallSpec, setup: groups.Setup
) -> tuple[serving.Staged, OversizedCRDs]:
    """Make the last checks, and then write all that does not affect the operator yet."""
    client, operator = transaction.client, transaction.before
    pod: PodOptions | None = await _pod_options(client, spec, operator)
    if await serving.needs_pod(client):
        oversized = OversizedCRDs.of(spec.catalog, operator.namespace)
    else:  # the built-in OLM's plans hold references, so it takes CRDs of any size
        pod, oversized = None, OversizedCRDs(spec.catalog.blobs, {})
    namespace = await transaction.set_up(setup)
    waiter = transaction.waiter
    return await serving.stage(waiter, oversized.blobs, operator.package, namespace, pod), oversized


async def _pod_options(client: Client, spec: InstallSpec, operator: Operator) -> PodOptions:
    """The spec's options, over those that worked for the catalog in use: ours or the sdk's."""
    source = await serving.read_source(client, operator.package, operator.namespace)
    if not source and operator.subscription:
        namespace, name = subs.catalog(operator.subscription)
        if name and namespace == operator.namespace:
            source = await client.get(CATALOG_SOURCE, name, namespace)
    return spec.pod.over(PodOptions.of(source))
