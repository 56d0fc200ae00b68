"""The one path from a catalog of ours to a running operator, on either OLM."""

from collections.abc import Collection, Sequence

from olmkit.api import csv as csvs
from olmkit.api.kinds import CATALOG_SOURCE, CSV
from olmkit.bundle.model import Bundle
from olmkit.diagnosis.wait import Deadline
from olmkit.findings import Finding
from olmkit.kube.client import Client
from olmkit.objects import Object, dig, name_of, namespace_of
from olmkit.operators import preflight
from olmkit.operators.installer import InstallSpec
from olmkit.operators.locate import blaming, locate
from olmkit.operators.outcome import Outcome, collecting
from olmkit.operators.preflight import dependencies
from olmkit.operators.publish import serving
from olmkit.operators.publish.catalog_pod import PodOptions
from olmkit.operators.publish.oversized_crds import OversizedCRDs
from olmkit.operators.v0 import groups, state, subscriptions
from olmkit.operators.v0.approval import neighbours
from olmkit.operators.v0.approval.attempt import Attempt
from olmkit.operators.v0.follow import delete_csvs
from olmkit.operators.v0.groups import Home, InstallMode
from olmkit.operators.v0.moves import Goal, spent_plans
from olmkit.operators.v0.state import Operator


async def install(
    client: Client,
    offer: InstallSpec,
    namespace: str,
    *,
    deadline: Deadline,
    mode: InstallMode | None = None,
    ignore: Collection[str] = (),
) -> Outcome:
    """Serve the catalog and reach the offer's bundle. An upgrade takes the catalog's edges."""
    await state.require_olm(client)
    operator = await Operator.read(client, offer.bundle.package, namespace)
    return await deploy(
        client, offer, operator, deadline=deadline, mode=mode, manual=True, ignore=ignore
    )


async def deploy(
    client: Client,
    offer: InstallSpec,
    before: Operator,
    *,
    deadline: Deadline,
    mode: InstallMode | None,
    manual: bool,
    doomed: Sequence[Object] = (),
    findings: Sequence[Finding] = (),
    ignore: Collection[str] = (),
) -> Outcome:
    """Bring the operator from any state to the offer's bundle, deleting the `doomed` CSVs.

    `manual` is for a new Subscription; one that exists keeps its approval.
    """
    bundle, bundles = offer.bundle, [offer.bundle, *offer.sources]
    remaining = [csv for csv in before.csvs if csv not in doomed]
    catalog = before.namespace, serving.source_name(bundle.package)
    wanted = subscriptions.new(before, catalog, offer.channel, bundle.name, manual=manual)
    stale = spent_plans(before, catalog_changes=True, doomed=set(map(name_of, doomed)))
    goal = Goal(bundle.name, _versions_up_to(offer), stale)
    is_there, is_next = before.csv(bundle.name) in remaining, _is_next(offer, remaining)
    with blaming(bundles), collecting(*findings) as warnings:
        home = await groups.plan_home(client, before, csvs.supported_modes(bundle.csv), mode)
        if not is_there:
            preflight.enforce(neighbours.would_move(before), ignore)
        if not is_there and is_next:
            warnings += await _check(client, offer, before, doomed, ignore)
        # Any other bundle is known only from OLM's plan, which must then wait for the preflight.
        has_more = not is_there and (not is_next or dependencies.are_declared(bundle))
        checked = [] if has_more else [bundle.name]
        is_automatic = subscriptions.is_automatic(before.subscription or wanted)
        hold = subscriptions.HOLD if has_more and is_automatic else {}
        attempt = Attempt(client, before, deadline, ignore, warnings, changes_the_catalog=True)
        staged, withheld = await _stage(attempt, offer, home)
        if is_automatic and not hold and not is_there:  # OLM will not wait for us
            await withheld.supply(client, staged.scope, deadline, [bundle.name])
        if (present := before.subscription) and hold:
            await attempt.hold(present)
        await _break_cycle(client, remaining, bundle)
        async with (
            attempt.undone_if_refused(),
            serving.published(client, staged, bundle.name, deadline, attempt.is_undone_by),
        ):
            if present:
                change = subscriptions.repointing(present, wanted, afresh=not remaining)
                warnings += subscriptions.way_back(
                    await subscriptions.patch(client, present, change)
                )
            await delete_csvs(client, before, doomed, deadline)
            if not present:
                await client.apply(subscriptions.merged(wanted, hold))
            after = await attempt.reach(goal, checked=checked, withheld=withheld)
    return state.outcome(before, after, [locate(warning, bundles) for warning in warnings])


def _is_next(spec: InstallSpec, installed: Sequence[Object]) -> bool:
    """Whether the catalog has no version between the installed one and the bundle."""
    version = state.version_of(state.newest(installed) or {})
    bundles = spec.catalog.package(spec.bundle.package).bundles.values()
    others = [it.version for it in bundles if it.version]
    return not version or not any(version < it < spec.bundle.version for it in others)


def _versions_up_to(spec: InstallSpec) -> set[str]:
    """The CSVs that an upgrade to the bundle may pass through."""
    bundles = spec.catalog.package(spec.bundle.package).bundles.values()
    return {it.name for it in bundles if it.version and it.version <= spec.bundle.version}


async def _check(
    client: Client,
    offer: InstallSpec,
    operator: Operator,
    doomed: Sequence[Object],
    ignore: Collection[str],
) -> list[Finding]:
    names = [name_of(csv) for csv in doomed]
    found = await preflight.check(
        client, [offer.bundle], operator.namespace, ignore=ignore, doomed=names
    )
    if operator.csvs:
        missing = await dependencies.missing(client, offer.bundle, offer.catalog, operator)
        found += preflight.enforce(missing, ignore)
    return found


async def _break_cycle(client: Client, installed: Sequence[Object], bundle: Bundle) -> None:
    """After a downgrade each CSV would replace the other, and OLM would wait for both for ever."""
    for csv in installed:
        if dig(csv, "spec", "replaces") == bundle.name:
            patch = {"spec": {"replaces": None}}
            await client.patch(CSV, name_of(csv), namespace_of(csv), patch=patch)


async def _stage(
    attempt: Attempt, offer: InstallSpec, home: Home
) -> tuple[serving.Staged, OversizedCRDs]:
    """Make the last checks, and then all that does not yet touch the operator."""
    client, operator = attempt.client, attempt.before
    package, where = operator.package, operator.namespace
    pod, needs_pod = await _pod_options(client, offer, operator), await serving.needs_pod(client)
    # The built-in OLM's plans hold references, so it takes CRDs of any size.
    withheld = (
        OversizedCRDs.of(offer.catalog, where)
        if needs_pod
        else OversizedCRDs(offer.catalog.blobs, {})
    )
    namespace = await attempt.prepare(home)
    staging = serving.stage(
        client, withheld.blobs, package, namespace, pod if needs_pod else None, attempt.deadline
    )
    return await staging, withheld


async def _pod_options(client: Client, offer: InstallSpec, operator: Operator) -> PodOptions:
    """The offer's options, over those that worked for the catalog in use: ours or the sdk's."""
    source = await serving.read_source(client, operator.package, operator.namespace)
    if not source and operator.subscription:
        namespace, name = state.catalog_of(operator.subscription)
        if name and namespace == operator.namespace:
            source = await client.get(CATALOG_SOURCE, name, namespace)
    return offer.pod.over(PodOptions.of(source))
