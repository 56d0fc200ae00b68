"""What `olmkit install` would do under OLM v0, worked out from the catalogs with no write."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, replace

from olmkit.api import csv as csvs
from olmkit.api import installmode, kinds
from olmkit.api import subscription as subs
from olmkit.bundle.model import Bundle
from olmkit.diagnosis import deprecations
from olmkit.errors import OlmkitError
from olmkit.findings import Finding
from olmkit.inspection.view import inspect
from olmkit.kube.client import Client
from olmkit.kube.wait import Deadline
from olmkit.objects import Object, dig, name_of, namespace_of, uid_of
from olmkit.operators import catalog_image, preflight
from olmkit.operators.declaration import Declaration
from olmkit.operators.dry_run import DryRun, InstallPreview
from olmkit.operators.outcome import Outcome
from olmkit.operators.request import InstallRequest
from olmkit.operators.settings import variables
from olmkit.operators.v0 import checks, export, forecast, packages, state, subscribe, subscriptions
from olmkit.operators.v0.catalogs import CatalogReader
from olmkit.operators.v0.forecast import Forecast
from olmkit.operators.v0.packages import Channel, PackageQuery
from olmkit.operators.v0.preview import preview as preview_upgrade
from olmkit.operators.v0.subscribe import Intent


@dataclass(frozen=True, slots=True)
class Foreseen:
    intent: Intent
    bundles: Sequence[Bundle] = ()
    """Those that its plan would hold. There are none if it is installed, or they cannot be read."""
    findings: Sequence[Finding] = ()
    catalogs: Sequence[tuple[str, str]] = ()
    """The namespace and name of each one that its plan would take a bundle from."""


async def dry_run(
    client: Client, request: InstallRequest, namespace: str, deadline: Deadline
) -> DryRun:
    """It raises where `install` would refuse. A catalog image is read on this machine."""
    source, channels = await source_for(client, request, namespace), None
    planned = [source] if source and not uid_of(source) else []
    reader = CatalogReader(client, request.registry, planned)
    if source and planned:
        channels = packages.channels_in(source, await reader.catalog(source))
    intents = await plan_all(client, request, namespace, deadline, source, channels)
    setup = await subscribe.plan_setup(client, intents, request.mode)
    present = await client.list(kinds.OPERATOR_GROUP, namespace)
    groups = [setup.group] if setup and setup.group else present
    targets = installmode.group_targets(groups[0]) if groups else None
    declaration, previews = Declaration(), []
    await export.add_groups(client, declaration, namespace, groups)
    own = [*await client.list(kinds.CATALOG_SOURCE, namespace), *filter(None, [source])]
    sources = {(namespace_of(it), name_of(it)): it for it in own}
    for it in await foresee(client, reader, intents, request):
        approval = {"installPlanApproval": request.settings.approval}
        change = {"spec": approval} if request.settings.approval else {}
        wanted = export.as_wanted(subscriptions.merged(it.intent.subscription, change))
        request.settings.note_changes(subs.config(it.intent.before.subscription))
        export.add_subscription(declaration, wanted)
        for catalog in dict.fromkeys([subs.catalog(wanted), *it.catalogs]):
            await export.add_catalog(client, declaration, wanted, catalog, sources.get(catalog))
        preview = _preview(it, wanted, targets)
        if it.intent.before.csvs and it.intent.becomes_automatic(request.settings):
            upgrades = await preview_upgrade(
                client,
                it.intent.before.package,
                namespace,
                request=request.unpinning(),
                deadline=deadline,
            )
            preview = preview.followed_by(upgrades)
        previews.append(preview)
    return DryRun(previews, declaration)


async def source_for(client: Client, request: InstallRequest, namespace: str) -> Object | None:
    """The CatalogSource for `--catalog IMAGE`. It has no uid if it is yet to be created."""
    await state.require_olm(client)
    if not request.image:
        return None
    visible = await forecast.visible_sources(client, namespace)
    return catalog_image.catalog_source(request.image, namespace, visible)


async def plan_all(
    client: Client,
    request: InstallRequest,
    namespace: str,
    deadline: Deadline,
    source: Object | None,
    channels: Sequence[Channel] | None = None,
) -> list[Intent]:
    catalog = f"{namespace_of(source)}/{name_of(source)}" if source else request.catalog
    queries = [
        PackageQuery(it, catalog, request.channel, request.version) for it in request.packages
    ]
    terms = deadline, request.settings, request.ignore, channels
    return [await subscribe.plan(client, query, namespace, *terms) for query in queries]


async def foresee(
    client: Client, reader: CatalogReader, intents: Sequence[Intent], request: InstallRequest
) -> list[Foreseen]:
    """Resolve and check the packages one after another, and return them in that order.

    A package comes before those that need it, or OLM would install it without its settings.
    """
    first = intents[0].before
    present = [*first.csvs, *first.other_csvs]

    def forecast_of(intent: Intent) -> Forecast:
        return Forecast(client, reader, intent.before, intent.subscription, present)

    sizes = dict.fromkeys(request.packages, 0)
    for intent in intents if intents[1:] else ():
        if not intent.before.csvs:
            with suppress(OlmkitError):  # it is reported below
                plan = await forecast_of(intent).next_plan(_csv_of(intent))
                sizes[intent.before.package] = len(plan.choices)
    found = []
    for intent in sorted(intents, key=lambda it: sizes[it.before.package]):
        if intent.before.csvs:
            found.append(Foreseen(intent))
            continue
        future, csv = forecast_of(intent), _csv_of(intent)
        operator = replace(intent.before, subscriptions=[intent.subscription])
        try:
            plan = await future.next_plan(csv)
            bundles = await future.bundles(plan)
        except OlmkitError as error:  # the install itself checks what OLM's plan holds
            unread = replace(forecast.unread(operator, csv, error), severity="warning")
            found.append(Foreseen(intent, findings=preflight.enforce([unread], request.ignore)))
            continue
        unresolved = [] if future.own(plan) else [forecast.unresolved(operator, csv, plan)]
        findings = preflight.enforce(unresolved, request.ignore)
        if bundles:
            where, ignore = operator.namespace, request.ignore
            findings += await checks.check(client, bundles, where, ignore=ignore, is_resolved=True)
        future.carry_out(plan)
        present = future.csvs
        catalogs = [(it.source.namespace, it.source.name) for it in plan.choices]
        found.append(Foreseen(intent, bundles, findings, catalogs))
    return found


def _csv_of(intent: Intent) -> str:
    """The CSV that is installed, or that OLM will start with."""
    if latest := csvs.newest(intent.before.csvs):
        return name_of(latest)
    if intent.channel:
        return intent.csv or intent.channel.head
    starting: str = dig(intent.subscription, "spec", "startingCSV", default="")
    return subs.current_csv(intent.subscription) or starting


def _preview(found: Foreseen, wanted: Object, targets: Sequence[str] | None) -> InstallPreview:
    before, channel, csv = found.intent.before, found.intent.channel, _csv_of(found.intent)
    views = {it.package: inspect(it, before.namespace, targets) for it in found.bundles}
    view = views.pop(before.package, None)
    version = channel.versions.get(csv) if channel else dig(before.csv(csv), "spec", "version")
    earlier = export.as_wanted(before.subscription)["spec"] if before.subscription else None
    notices = channel.deprecations_of(csv) if channel else []
    outcome = Outcome(
        before.package,
        before.namespace,
        view.csv if view else csv,
        view.version if view else version or "",
        previous=None,
        changed=not before.csvs or wanted["spec"] != earlier,
        subscription=name_of(wanted),
        catalog="/".join(subs.catalog(wanted)),
        findings=[*found.intent.warnings, *found.findings, *deprecations.findings(wanted, notices)],
    )
    names = variables(subs.config(wanted))
    return InstallPreview(outcome, not before.csvs, view, list(views.values()), names)
