"""`olmkit olm install` and `upgrade`: different checks, then the same steps to a release."""

import os
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field, replace

from olmkit import events, tasks
from olmkit.api import kinds as olm
from olmkit.api.crd import served_kinds
from olmkit.api.v1 import Olm
from olmkit.diagnosis import stalls
from olmkit.diagnosis.scope import OLM_ITSELF, Scope
from olmkit.errors import InputError, OlmkitError
from olmkit.findings import Finding, has_errors, ignoring
from olmkit.kube import kinds
from olmkit.kube.client import Client
from olmkit.kube.errors import ApiError
from olmkit.kube.wait import Deadline, Waiter, limited
from olmkit.kube.watch import Selection, View
from olmkit.objects import Object, is_terminating, name_of, namespace_of
from olmkit.olm import preflight, record
from olmkit.olm.install import plan, shared_namespaces
from olmkit.olm.install.plan import Change
from olmkit.olm.installation import Installation, Provider, State
from olmkit.olm.inventory import Item
from olmkit.olm.record import Record
from olmkit.olm.release import (
    CATALOGS_FILE,
    Release,
    is_default_catalog,
    load_release,
    parse_version,
)
from olmkit.olm.status import check_default_catalog
from olmkit.olm.survey import read_items, survey
from olmkit.olm.uninstall.remove import finish_deletions
from olmkit.olm.v1 import prerequisites
from olmkit.results import Result
from olmkit.semver import Version


@dataclass(frozen=True, slots=True, kw_only=True)
class Options:
    olm: Olm = "v0"
    version: str | None = None
    """With or without `v`, or `latest`."""
    manifests: str | os.PathLike[str] | None = None
    """A folder or URL with the files of a release."""
    image_mirrors: Mapping[str, str] | None = None
    """Replacements for the starts of images' names. None keeps those of the last run."""
    allow_unused_mirrors: bool = False
    """Whether a mirror may match no image of the release."""
    default_catalog: bool | None = None
    """None keeps the choice of the last run."""
    namespace: str | None = None
    ignore: Collection[str] = ()
    """The ids of refusals to accept."""
    dry_run: bool = False
    wait: bool = True
    timeout: float = 120


@dataclass(frozen=True, slots=True)
class Outcome(Result):
    JSON_KEYS = "olm version provider state dryRun findings"

    version: Version | None
    previous: Version | None
    state: State
    changes: tuple[Change, ...] = ()
    findings: tuple[Finding, ...] = ()
    dry_run: bool = False
    provider: Provider = "upstream"
    olm: Olm = "v0"
    objects: tuple[Object, ...] = field(default=(), repr=False)
    """After a dry run, all of the release as it would be on the cluster, in the order to apply."""

    def json_extras(self) -> Object:
        changes = [{"action": it.action, "object": it.item.ref} for it in self.changes]
        return {"previousVersion": self.previous, "changes": changes}


async def install(client: Client, options: Options) -> Outcome:
    """Install OLM, finish or repair an install of the same version, or do nothing."""
    deadline = Deadline(options.timeout)
    parse_version(options.version)
    async with limited(client, deadline) as client:
        installation = await survey(client, options.namespace, options.olm)
        preflight.refuse_platform(installation)
        unnamed = not options.version and not options.manifests
        if installation.provider == "built-in":
            if unnamed and installation.state == "healthy":
                outcome = Outcome(None, None, "healthy", provider="built-in", olm=options.olm)
                return replace(outcome, dry_run=options.dry_run)
            raise preflight.built_in(installation, "cannot share it with another")
        installation = await _after_deletions(client, installation, options, deadline)
        if unnamed and installation.state == "partial" and installation.version:
            options = replace(options, version=str(installation.version))
        release = await _release_for(client, installation, options, deadline)
        if mismatch := preflight.version_mismatch(installation, release.version):
            raise OlmkitError.of(mismatch)
        return await _converge(client, installation, release, options, deadline, repair=True)


async def upgrade(client: Client, options: Options, *, allow_downgrade: bool = False) -> Outcome:
    """Replace OLM with another release, in place. Installed operators keep running."""
    deadline = Deadline(options.timeout)
    parse_version(options.version)
    async with limited(client, deadline) as client:
        installation = await survey(client, options.namespace, options.olm)
        preflight.refuse_platform(installation)
        if installation.provider == "built-in":
            raise preflight.built_in(installation, "is upgraded with olmkit itself")
        installation = await _after_deletions(client, installation, options, deadline)
        if installation.state == "absent":
            message = f"the cluster has no {installation.generation.title} to upgrade"
            fix = [installation.generation.command("olm install")]
            raise OlmkitError.of(Finding("olm-absent", "error", message, fix=fix))
        release = await _release_for(client, installation, options, deadline)
        if not allow_downgrade:
            preflight.refuse_downgrade(installation, release)
        if options.default_catalog is None and installation.state != "partial":
            has_catalog = any(map(is_default_catalog, installation.owned.values()))
            options = replace(options, default_catalog=has_catalog)
        return await _converge(client, installation, release, options, deadline)


async def _release_for(
    client: Client, installation: Installation, options: Options, deadline: Deadline
) -> Release:
    """The release to apply. For v1, cert-manager is looked for before anything is downloaded."""
    generation = installation.generation
    if options.olm == "v1":
        missing = prerequisites.missing_cert_manager(await prerequisites.find_cert_manager(client))
        _refuse_errors(ignoring(missing, options.ignore))
    release = await load_release(options.version, options.manifests, deadline, generation)
    if options.olm == "v1" and release.namespace == generation.namespace:
        return release.moved(installation.namespace)
    return release


def _refuse_errors(findings: Sequence[Finding]) -> None:
    if has_errors(findings):
        raise OlmkitError("nothing was changed", findings=findings)


async def _after_deletions(
    client: Client, installation: Installation, options: Options, deadline: Deadline
) -> Installation:
    terminating = {item: obj for item, obj in installation.found.items() if is_terminating(obj)}
    if options.dry_run:
        return installation.refreshed(terminating, {})
    if not terminating:
        return installation
    await finish_deletions(client, installation, deadline)
    return await survey(client, options.namespace, options.olm)


async def _converge(
    client: Client,
    installation: Installation,
    release: Release,
    options: Options,
    deadline: Deadline,
    *,
    repair: bool = False,
) -> Outcome:
    adopt = not repair or installation.state != "healthy" or bool(options.image_mirrors)
    preflight.refuse_other_namespace(installation, release, options.namespace)
    intent = _intent(installation, release, options)
    manifests = await _manifests(client, release, intent)
    unseen = manifests.keys() - installation.generation.known(installation.namespace)
    installation = replace(installation, namespace=release.namespace)
    installation = installation.refreshed(unseen, await read_items(client, unseen))
    changes = plan.plan(installation, manifests, adopt=adopt, repair=repair, manager=client.manager)
    outcome = Outcome(
        release.version, installation.version, installation.state, tuple(changes), olm=options.olm
    )
    cert_manager: dict[str, Object] = {}
    if changes:
        await preflight.check_changes(client, installation, changes)
        findings = await shared_namespaces.check(client, installation, changes)
        if options.olm == "v1":
            cert_manager = await prerequisites.find_cert_manager(client)
            findings += await prerequisites.check(client, changes, cert_manager)
        findings = ignoring([*findings, *preflight.dropped_settings(changes)], options.ignore)
        _refuse_errors(findings)
        outcome = replace(outcome, findings=tuple(findings))
        for setting in (setting for change in changes for setting in change.kept):
            events.note(f"Keeping {setting}, which differs from the release's.")
        for name in installation.shared_namespaces:
            events.note(f"Namespace {name} did not come with OLM, but gets the release's objects.")
    if options.dry_run:
        objects = plan.declared(installation, manifests, client.manager)
        return replace(outcome, dry_run=True, objects=objects)

    if changes:
        waiter = stalls.waiter(client, OLM_ITSELF, deadline, options.olm)
        if cert_manager and "cert-manager-unavailable" not in options.ignore:
            with events.task("Waiting for cert-manager") as task:
                await waiter.until_ready(cert_manager.values(), task)
        intent.inventory = plan.inventory_after(installation, manifests, changes)
        intent.dropped = tuple(change.item for change in changes if change.action == "delete")
        intent.ownership = installation.ownership
        await record.write(client, intent, installation.generation)
        await _roll_out(waiter, changes, intent)
        installation = await survey(client, release.namespace, options.olm)
    if not options.wait:
        return replace(outcome, state=installation.state)
    if installation.state != "healthy":
        waiter = stalls.waiter(
            client, Scope(installation.namespace, olm=True), deadline, options.olm
        )
        installation = await _until_healthy(waiter, installation)
    findings = await check_default_catalog(client, installation)
    return replace(outcome, state=installation.state, findings=(*outcome.findings, *findings))


def _intent(installation: Installation, release: Release, options: Options) -> Record:
    """The record to write. A flag that is left out keeps the choice of the last run."""
    intent = Record(release.namespace, str(release.version))
    if installation.record and installation.owned:
        intent.image_mirrors = installation.record.image_mirrors
        intent.default_catalog = installation.record.default_catalog
    if options.image_mirrors is not None:
        intent.image_mirrors = dict(options.image_mirrors)
    if options.default_catalog is not None:
        intent.default_catalog = options.default_catalog
    lacks_catalog = options.olm == "v1" and not any(map(is_default_catalog, release.objects))
    has_catalog = any(map(is_default_catalog, installation.owned.values()))
    if lacks_catalog and has_catalog and intent.default_catalog:
        raise InputError(
            f"the release has no {CATALOGS_FILE}, so the cluster's default catalog would be "
            "deleted; add that file, or pass --no-default-catalog"
        )
    for start, mirror in (options.image_mirrors or {}).items():
        is_unused = start != mirror and release.mirrored({start: mirror}) == release
        if is_unused and not options.allow_unused_mirrors:
            raise InputError(f"--image-mirror: no image of the release is under {start}")
    return intent


async def _manifests(client: Client, release: Release, intent: Record) -> dict[Item, Object]:
    """The release's objects as they are to be applied, by their address."""
    crds = filter(kinds.CRD.matches, release.objects)
    defined = {(k.api_version, k.name): k for crd in crds for k in served_kinds(crd)}
    manifests = {}
    for obj in release.mirrored(intent.image_mirrors).objects:
        if is_default_catalog(obj) and not intent.default_catalog:
            continue
        kind = defined.get((obj["apiVersion"], obj["kind"])) or await client.kind_of(obj)
        namespace = (namespace_of(obj) or release.namespace) if kind.namespaced else ""
        if namespace:
            obj = obj | {"metadata": obj["metadata"] | {"namespace": namespace}}
        manifests[Item(kind, name_of(obj), namespace, plan.digest(obj))] = obj
    return manifests


async def _roll_out(waiter: Waiter, changes: list[Change], intent: Record) -> None:
    crds = [item.kind.new(item.name) for item in intent.inventory if item.kind == kinds.CRD]
    with events.task(f"Applying OLM v{intent.version}", total=len(changes)) as task:

        async def make(change: Change) -> None:
            await _apply(waiter.client, change)
            task.advance()

        foundations, access, *later = plan.phases(changes)
        for phase in (foundations, access):
            await tasks.gather(*map(make, phase))
        await waiter.until_ready(crds, task)
        for phase in later:
            await tasks.gather(*map(make, phase))


async def _until_healthy(waiter: Waiter, installation: Installation) -> Installation:
    home, generation = installation.namespace, installation.generation
    waiting = [part.item for part in installation.parts if part.pending]
    watched = list(dict.fromkeys(waiting + generation.workloads(home) + generation.generated(home)))

    def current(view: View) -> Installation:
        found = {item: obj for item in watched if (obj := view.get(*item.address))}
        return installation.refreshed(watched, found)

    def pending(view: View) -> str | None:
        unready = [part for part in current(view).parts if part.pending and part.is_required]
        # The CSV only waits for the Deployments, which say more.
        first = min(unready, key=lambda part: part.item.kind == olm.CSV, default=None)
        return f"{first.item.kind.name} {first.item.name} {first.pending}" if first else None

    with events.task("Waiting for OLM") as task:
        selections = (Selection.named(*item.address) for item in watched)
        return current(await waiter.watch(selections, pending, task))


async def _apply(client: Client, change: Change) -> None:
    item, wanted, live = change.item, change.wanted, change.live
    try:
        if wanted is None:
            await client.delete(*item.address)
            return
        if live and (patch := plan.preparation(live, wanted, client.manager)):
            await client.patch(*item.address, patch=patch)
        # A release may have fields that are newer than the cluster.
        await client.once_served(lambda: client.apply(wanted, strict=False))
    except ApiError as error:
        message = f"cannot {change.action} {item.kind.name} {item.name}: {error}"
        if item.kind == kinds.CRD and error.status == 422:
            raise OlmkitError.of(Finding("crd-rejected", "error", message, item.ref)) from error
        raise OlmkitError(message) from error
