"""Installing and upgrading from a catalog that olmkit serves, as `olmkit run bundle` does."""

from collections.abc import Collection, Sequence

from olmkit.api import csv as csvs
from olmkit.api import installmode
from olmkit.api import subscription as subs
from olmkit.api.installmode import InstallMode
from olmkit.api.kinds import CATALOG_SOURCE, CSV
from olmkit.bundle.model import Bundle
from olmkit.catalog import schemas
from olmkit.catalog.model import Catalog
from olmkit.catalog.render.blobs import render_bundle
from olmkit.errors import OlmkitError
from olmkit.findings import Finding
from olmkit.kube.client import Client
from olmkit.kube.wait import Deadline
from olmkit.objects import Object, name_of, namespace_of
from olmkit.operators import preflight
from olmkit.operators.installer import InstallSpec
from olmkit.operators.locate import locate, locating
from olmkit.operators.outcome import Outcome, collecting
from olmkit.operators.publish import serving
from olmkit.operators.publish.catalog_pod import PodOptions
from olmkit.operators.publish.oversized_crds import OversizedCRDs
from olmkit.operators.v0 import checks, groups, state, subscriptions
from olmkit.operators.v0.actions import Goal, stale_plans
from olmkit.operators.v0.approval import neighbours
from olmkit.operators.v0.checks import requirements
from olmkit.operators.v0.replacement import ReplacementPlan
from olmkit.operators.v0.state import Operator
from olmkit.operators.v0.transaction import Transaction


async def run_bundle(
    client: Client,
    bundle: Bundle,
    namespace: str,
    *,
    deadline: Deadline,
    mode: InstallMode | None = None,
    pod: PodOptions | None = None,
    dependencies: Catalog | None = None,
    ignore: Collection[str] = (),
) -> Outcome:
    """Install the bundle, or redeploy it if it was edited since."""
    plan = ReplacementPlan.of(await state.read_operator(client, bundle.package, namespace), bundle)
    plan.refuse_other_install()
    plan.refuse_reinstall()
    transaction = Transaction(client, plan.operator, deadline, ignore, [*plan.findings()])
    spec = await _spec(client, plan, pod, dependencies)
    return await deploy(transaction, spec, mode=mode, deleted=plan.to_delete)


async def upgrade_bundle(
    client: Client,
    bundle: Bundle,
    namespace: str,
    *,
    deadline: Deadline,
    pod: PodOptions | None = None,
    dependencies: Catalog | None = None,
    allow_downgrade: bool = False,
    reinstall: bool = False,
    ignore: Collection[str] = (),
) -> Outcome:
    """Upgrade to the bundle, whoever installed the operator and from whichever catalog."""
    operator = await state.read_operator(client, bundle.package, namespace)
    if not operator.subscription and not operator.csvs:
        raise OlmkitError.of(await state.not_here(client, operator))
    plan = ReplacementPlan.of(operator, bundle)
    if not allow_downgrade:
        plan.refuse_downgrade()
    if not reinstall:
        plan.refuse_reinstall()
    transaction = Transaction(client, operator, deadline, ignore, [*plan.findings()])
    spec = await _spec(client, plan, pod, dependencies)
    return await deploy(transaction, spec, deleted=plan.to_delete)


async def deploy(
    transaction: Transaction,
    spec: InstallSpec,
    *,
    manual: bool = False,
    mode: InstallMode | None = None,
    deleted: Collection[str] = (),
) -> Outcome:
    """Serve the spec's catalog, and bring the operator from any state to its bundle.

    The CSVs named in `deleted` are deleted first. `manual` is for a new Subscription; one that
    exists keeps its approval. A lone bundle's catalog holds nothing newer, and a Manual
    Subscription to it would only hold up the neighbours.
    """
    client, before, ignore = transaction.client, transaction.before, transaction.ignore
    bundle, present = spec.bundle, before.subscription
    remaining = [csv for csv in before.csvs if name_of(csv) not in deleted]
    catalog = before.namespace, serving.source_name(bundle.package)
    wanted = subscriptions.new(before, catalog, spec.channel, bundle.name, manual=manual)
    stale = stale_plans(before, catalog_changes=True, deleted=deleted)
    versions = spec.catalog.package(bundle.package).versions
    goal = Goal(bundle.name, {name for name in versions if versions[name] <= bundle.version}, stale)
    is_installed = before.csv(bundle.name) in remaining
    version = csvs.version(csvs.newest(remaining))
    is_next = not version or not any(version < it < bundle.version for it in versions.values())
    with locating(spec.bundles), collecting(*transaction.warnings) as warnings:
        transaction.warnings, transaction.changes_the_catalog = warnings, True
        setup = await groups.plan_setup(client, before, installmode.supported(bundle.csv), mode)
        if not is_installed:
            preflight.enforce(neighbours.would_move(before), ignore)
        if not is_installed and is_next:
            warnings += await _check(transaction, spec, deleted)
        # Any other bundle is known only from OLM's plan, which must then wait for the preflight.
        has_more = not is_installed and (not is_next or bundle.has_dependencies)
        checked = [] if has_more else [bundle.name]
        is_automatic = subscriptions.is_automatic(present or wanted)
        hold = subscriptions.HOLD if has_more and is_automatic else {}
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


async def _spec(
    client: Client, plan: ReplacementPlan, pod: PodOptions | None, dependencies: Catalog | None
) -> InstallSpec:
    """The bundle in the channel that the Subscription follows, so that only its source changes."""
    bundle, package = plan.bundle, plan.bundle.package
    others = dependencies.blobs if dependencies else await _still_in_use(client, plan.operator)
    channels = [subs.channel(plan.operator.subscription), bundle.metadata.default_channel]
    if channels[1] not in bundle.channels:
        channels[1:] = bundle.channels
    channel = next(filter(None, channels), "default")
    entries = [plan.entry().to_json()]
    blobs: list[Object] = [
        {"schema": schemas.PACKAGE, "name": package, "defaultChannel": channel},
        {"schema": schemas.CHANNEL, "name": channel, "package": package, "entries": entries},
        render_bundle(bundle, image=""),
        *(blob for blob in others if schemas.package_of(blob) != package),
    ]
    return InstallSpec(Catalog.of(blobs), bundle, channel, pod=pod or PodOptions())


async def _still_in_use(client: Client, operator: Operator) -> list[Object]:
    """Our last catalog, if dependencies came from it: without them nothing would resolve."""
    ours = operator.namespace, serving.source_name(operator.package)
    if ours not in map(subs.catalog, operator.neighbours):
        return []
    source = await serving.read_source(client, operator.package, operator.namespace)
    return await serving.read_blobs(client, source) if source else []


async def _check(
    transaction: Transaction, spec: InstallSpec, deleted: Collection[str]
) -> list[Finding]:
    client, operator, ignore = transaction.client, transaction.before, transaction.ignore
    where = operator.namespace
    found = await checks.check(client, [spec.bundle], where, ignore=ignore, deleted=deleted)
    if operator.csvs:
        missing = await requirements.missing_dependencies(client, spec, operator)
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
    source = await serving.read_source(client, operator.package, operator.namespace)
    home, name = subs.catalog(operator.subscription)
    if not source and name and home == operator.namespace:
        source = await client.get(CATALOG_SOURCE, name, home)
    # What the spec leaves out is as it was for the catalog in use: ours or operator-sdk's.
    pod: PodOptions | None = spec.pod.over(PodOptions.of(source))
    if await serving.needs_pod(client):
        oversized = OversizedCRDs.of(spec.catalog, operator.namespace)
    else:  # the built-in OLM's plans hold references, so it takes CRDs of any size
        pod, oversized = None, OversizedCRDs(spec.catalog.blobs, {})
    namespace = await transaction.set_up(setup)
    waiter = transaction.waiter
    return await serving.stage(waiter, oversized.blobs, operator.package, namespace, pod), oversized
