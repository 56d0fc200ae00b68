"""The one path from a catalog of ours to a running operator, on either OLM."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass, field
from functools import partial

from olmkit.api import csv as csvs
from olmkit.api.kinds import CATALOG_SOURCE, OPERATOR_GROUP
from olmkit.bundle.model import Bundle
from olmkit.catalog.model import Catalog
from olmkit.diagnosis.wait import Deadline
from olmkit.errors import InputError
from olmkit.findings import Finding
from olmkit.kube.client import Client
from olmkit.objects import Object, name_of
from olmkit.operators import groups, serving, state, subscriptions
from olmkit.operators.blame import blaming, locate
from olmkit.operators.catalog_pod import PodOptions
from olmkit.operators.crds import Withheld
from olmkit.operators.follow import delete_csvs, follow
from olmkit.operators.groups import InstallMode
from olmkit.operators.moves import Goal, spent_plans
from olmkit.operators.outcome import Outcome, collecting
from olmkit.operators.state import Operator


@dataclass(frozen=True, slots=True)
class Offer:
    """A catalog to serve for one package. Its other packages can satisfy dependencies."""

    catalog: Catalog
    bundle: Bundle
    """The version to reach. The catalog holds it with inline objects and no image."""
    channel: str = ""
    """By default the first that holds the bundle, starting with the package's default."""
    sources: Sequence[Bundle] = ()
    """The catalog's other bundles, so that findings can name their files too."""
    pod: PodOptions = field(default_factory=PodOptions)

    def channel_name(self) -> str:
        package = self.catalog.package(self.bundle.package)
        holding = [
            name
            for name, channel in package.channels.items()
            if any(entry.name == self.bundle.name for entry in channel.entries)
        ]
        if not holding:
            raise InputError(f"no channel of {package.name} holds {self.bundle.name}")
        return self.channel or min(holding, key=lambda name: name != package.default_channel)

    def stops(self) -> set[str]:
        """The versions that an upgrade may pass through."""
        bundles = self.catalog.package(self.bundle.package).bundles.values()
        return {it.name for it in bundles if it.version and it.version <= self.bundle.version}


async def install(
    client: Client,
    offer: Offer,
    namespace: str,
    *,
    deadline: Deadline,
    mode: InstallMode | None = None,
    ignore: Collection[str] = (),
) -> Outcome:
    """Serve the catalog and reach the offer's bundle. An upgrade takes the catalog's edges."""
    await state.require_olm(client)
    operator = await Operator.read(client, offer.bundle.package, namespace)
    return await deploy(client, offer, operator, deadline=deadline, mode=mode, manual=True)


async def deploy(
    client: Client,
    offer: Offer,
    before: Operator,
    *,
    deadline: Deadline,
    mode: InstallMode | None,
    manual: bool,
    doomed: Sequence[Object] = (),
    findings: Sequence[Finding] = (),
) -> Outcome:
    """Bring the operator from any state to the offer's bundle, deleting the `doomed` CSVs.

    `manual` is for a new Subscription; one that exists keeps its approval.
    """
    bundle, bundles = offer.bundle, [offer.bundle, *offer.sources]
    remaining = [csv for csv in before.csvs if csv not in doomed]
    catalog = before.namespace, serving.source_name(bundle.package)
    wanted = subscriptions.new(before, catalog, offer.channel_name(), bundle.name, manual=manual)
    stale = spent_plans(before, catalog_changes=True, doomed=set(map(name_of, doomed)))
    goal = Goal(bundle.name, offer.stops(), stale)
    with blaming(bundles), collecting(*findings) as warnings:
        staged, withheld = await _stage(client, offer, before, mode, deadline)
        supply = partial(withheld.supply, client, staged.scope, deadline)
        is_automatic = not state.is_manual(before.subscription or wanted)
        if is_automatic and before.csv(bundle.name) not in remaining:
            await supply([bundle.name])  # OLM will not wait for us
        async with serving.published(client, staged, bundle.name, deadline):
            if present := before.subscription:
                change = subscriptions.repointing(present, wanted, afresh=not remaining)
                warnings += subscriptions.way_back(
                    await subscriptions.patch(client, present, change)
                )
            await delete_csvs(client, before, doomed, deadline)
            if not present:
                await client.apply(wanted)
            after = await follow(
                client,
                before,
                goal,
                deadline=deadline,
                warnings=warnings,
                before_approval=lambda plan, names: supply(names),
            )
    return Outcome.between(before, after, [locate(warning, bundles) for warning in warnings])


async def _stage(
    client: Client, offer: Offer, operator: Operator, mode: InstallMode | None, deadline: Deadline
) -> tuple[serving.Staged, Withheld]:
    """Make every check, and then all that does not yet touch the operator."""
    package, where = operator.package, operator.namespace
    namespace = await groups.read_namespace(client, where)
    await groups.require_targets(client, mode, where)
    present = await client.list(OPERATOR_GROUP, where)
    pod, needs_pod = await _pod_options(client, offer, operator), await serving.needs_pod(client)
    group = groups.choose(operator, present, csvs.supported_modes(offer.bundle.csv), mode)
    # The built-in OLM's plans hold references, so it takes CRDs of any size.
    withheld = Withheld.of(offer.catalog, where) if needs_pod else Withheld(offer.catalog.blobs, {})
    namespace = namespace or await groups.create_namespace(client, where)
    if group:
        await client.apply(group)
    staging = serving.stage(
        client, withheld.blobs, package, namespace, pod if needs_pod else None, deadline
    )
    return await staging, withheld


async def _pod_options(client: Client, offer: Offer, operator: Operator) -> PodOptions:
    """The offer's options, over those that worked for the catalog in use: ours or the sdk's."""
    source = await serving.read_source(client, operator.package, operator.namespace)
    if not source and operator.subscription:
        namespace, name = state.catalog_of(operator.subscription)
        if name and namespace == operator.namespace:
            source = await client.get(CATALOG_SOURCE, name, namespace)
    return offer.pod.over(PodOptions.of(source))
