"""`olmkit install` under OLM v1: several packages, a catalog image, and the dry run."""

from collections.abc import AsyncIterator, Sequence
from contextlib import asynccontextmanager, suppress
from dataclasses import dataclass

from olmkit import events
from olmkit.api import v1
from olmkit.catalog.load.sources import pull_catalog
from olmkit.catalog.pulling import pull_as_node
from olmkit.errors import OlmkitError
from olmkit.findings import Finding
from olmkit.inspection.view import inspect
from olmkit.kube import prune
from olmkit.kube.client import Client
from olmkit.kube.errors import ClusterError
from olmkit.kube.wait import Deadline
from olmkit.objects import Object, name_of, ref, uid_of
from olmkit.oci.registry import Registries
from olmkit.operators import catalog_image
from olmkit.operators.declaration import Declaration
from olmkit.operators.dry_run import DryRun, InstallPreview
from olmkit.operators.outcome import Outcome
from olmkit.operators.preflight import RefusedError
from olmkit.operators.request import InstallRequest, UpgradeRequest
from olmkit.operators.settings import variables
from olmkit.operators.v1 import catalogs, export, packages, route, state, upgrade
from olmkit.operators.v1.checks import Checked
from olmkit.operators.v1.run import require_all_namespaces
from olmkit.operators.v1.state import Operator
from olmkit.operators.v1.transaction import Transaction
from olmkit.resolver.v1.resolve import Choice, Source

_REMOVAL_SECONDS = 30


@dataclass(frozen=True, slots=True)
class _Foreseen:
    """What the install of one package would write."""

    transaction: Transaction
    source: Object
    choice: Choice | None
    """None if the operator is installed already."""
    checked: Checked


async def install(
    client: Client, request: InstallRequest, namespace: str, deadline: Deadline
) -> list[Outcome]:
    """Install each package. No extension is written until all have been resolved and checked."""
    catalog = await _catalog_for(client, request)
    name = name_of(catalog) if catalog else request.catalog
    for package in request.packages if catalog else ():  # refuse what needs no catalog to tell
        await _transaction(client, request, package, namespace, deadline, name)
    async with _served(client, catalog, request.packages) as served:
        if request.packages[1:]:
            await _foresee(client, request, namespace, deadline, served)
        outcomes = []
        for package in request.packages:
            installed = (await Operator.read(client, package, namespace)).extension
            request.settings.note_changes(v1.deployment_config(installed))
            outcome = await packages.install_package(
                client,
                package,
                namespace,
                deadline=deadline,
                catalog=name,
                channel=request.channel,
                version=request.version,
                mode=request.mode,
                settings=request.settings,
                account=request.account,
                registry=request.registry,
                ignore=request.ignore,
            )
            outcomes.append(outcome)
        return outcomes


async def dry_run(
    client: Client, request: InstallRequest, namespace: str, deadline: Deadline
) -> DryRun:
    """What `install` would do. It reads a catalog image on this machine, and writes nothing."""
    catalog, declaration, previews = await _catalog_for(client, request), Declaration(), []
    await declaration.add_namespaces(client, [namespace])
    for it in await _foresee(client, request, namespace, deadline, catalog):
        operator, bundle = it.transaction.operator, it.checked.bundle
        request.settings.note_changes(v1.deployment_config(operator.extension))
        spec, installer = await it.transaction.wanted(it.checked)
        spec["source"] = {"sourceType": "Catalog", "catalog": it.source}
        earlier = export.as_wanted(operator.extension) if operator.extension else None
        extension = (earlier or v1.CLUSTER_EXTENSION.new(operator.name)) | {"spec": spec}
        if catalog:
            await export.add_catalog(client, declaration, catalog)
        declaration.add(*installer)
        has_account = bool(installer) or await export.add_installer(client, declaration, operator)
        export.add_extension(
            declaration, extension, has_catalog=bool(catalog), has_account=has_account
        )
        outcome = Outcome(
            operator.package,
            namespace,
            it.choice.bundle.name if it.choice else operator.bundle,
            str(it.choice.bundle.version if it.choice else operator.version),
            previous=None,
            changed=bool(it.choice) or extension != earlier,
            subscription=None,
            catalog=it.choice.source.name if it.choice else state.selected_catalog(extension) or "",
            findings=it.checked.warnings,
            extension=operator.name,
        )
        view = inspect(bundle, namespace, olm="v1") if bundle else None
        names = variables(v1.deployment_config(extension))
        preview = InstallPreview(outcome, bool(it.choice), view, (), names)
        if not it.choice and packages.widens(operator, it.source):
            upgrades = await upgrade.preview(
                client,
                operator.package,
                namespace,
                request=UpgradeRequest(registry=request.registry, ignore=request.ignore),
                deadline=deadline,
                within=it.source,
            )
            preview = preview.followed_by(upgrades)
        previews.append(preview)
    return DryRun(previews, declaration)


async def _catalog_for(client: Client, request: InstallRequest) -> Object | None:
    """The ClusterCatalog for `--catalog IMAGE`. It has no uid if it is yet to be created."""
    require_all_namespaces(request.mode)
    if not request.image:
        return None
    return catalog_image.cluster_catalog(request.image, await client.list(v1.CLUSTER_CATALOG))


@asynccontextmanager
async def _served(
    client: Client, catalog: Object | None, packages: Sequence[str]
) -> AsyncIterator[Object | None]:
    """Create the catalog if it is new. After a failure it goes again, if it is ours and unused.

    So do those that an earlier attempt made for other images. That matters, since one that is not
    served stops every extension that selects no catalog.
    """
    if not catalog:
        yield None
        return
    name = name_of(catalog)

    async def remove_earlier() -> None:
        for other in await client.list(v1.CLUSTER_CATALOG):
            if name_of(other) != name and catalog_image.was_created_for(other, packages):
                await _remove_if_unused(client, other)

    await remove_earlier()
    if not uid_of(catalog):
        events.note(f"Creating ClusterCatalog {name}")
        catalog = await client.apply(catalog_image.for_packages(catalog, packages))
    try:
        yield catalog
    except OlmkitError as error:
        with suppress(ClusterError):  # the first failure says more
            if await _remove_if_unused(client, catalog):
                catalog_image.note_removal(error, catalog)
        raise
    await remove_earlier()  # an extension that had installed nothing may have used one until now


async def _remove_if_unused(client: Client, catalog: Object) -> bool:
    """`catalog` is as it was before the install, so a new one is not served yet."""
    extensions = await client.list(v1.CLUSTER_EXTENSION)
    if not catalog_image.is_ours(catalog) or catalogs.user_of(catalog, extensions):
        return False
    events.note(f"Removing ClusterCatalog {name_of(catalog)}")
    await prune.delete(client, [catalog])
    await prune.survivors(client, [catalog], _REMOVAL_SECONDS)
    return True


async def _transaction(
    client: Client,
    request: InstallRequest,
    package: str,
    namespace: str,
    deadline: Deadline,
    catalog: str | None,
) -> tuple[Transaction, Object]:
    """A transaction that has written nothing, and the source that the flags ask for."""
    operator, settings = await Operator.read(client, package, namespace), request.settings
    source = packages.wanted_source(operator, catalog, request.channel, request.version, settings)
    config = await packages.wanted_config(client, operator, settings)
    with events.listen(None):  # the install itself says if the account has no effect
        terms = deadline, request.ignore, request.account
        return Transaction(client, operator, *terms, config=config), source


async def _foresee(
    client: Client,
    request: InstallRequest,
    namespace: str,
    deadline: Deadline,
    catalog: Object | None,
) -> list[_Foreseen]:
    name, found = name_of(catalog) if catalog else request.catalog, []
    for package in request.packages:
        transaction, source = await _transaction(
            client, request, package, namespace, deadline, name
        )
        if transaction.operator.bundle:
            found.append(_Foreseen(transaction, source, None, Checked(())))
            continue
        async with _offered(transaction, source, request, catalog) as offer:
            operator, settings = transaction.operator, request.settings
            source, choice = packages.first_bundle(operator, source, offer, settings)
            checked = await route.check(transaction, offer, choice)
        found.append(_Foreseen(transaction, source, choice, checked))
    _refuse_shared_objects(found)
    return found


@asynccontextmanager
async def _offered(
    transaction: Transaction, source: Object, request: InstallRequest, catalog: Object | None
) -> AsyncIterator[route.Offer]:
    """What the cluster's catalogs offer, or would once it has this one."""
    if not catalog or uid_of(catalog):
        async with route.offered(transaction, source, request.registry) as offer:
            yield offer
        return
    async with Registries(request.registry) as registries:
        with events.task(f"Read {request.image}"):
            content = await pull_as_node(pull_catalog, str(request.image), request.registry)
        sources = [Source(name_of(catalog), content, v1.priority(catalog))]
        yield route.Offer([catalog], sources, registries)


def _refuse_shared_objects(found: Sequence[_Foreseen]) -> None:
    """v1 gives each object to one extension, so the second of two would be refused."""
    holders: dict[str, str] = {}
    for it in found:
        package = it.transaction.operator.package
        for obj in it.checked.objects:
            if (other := holders.setdefault(ref(obj), package)) != package:
                message = f"both {other} and {package} hold {obj['kind']} {name_of(obj)}"
                fix = "Under OLM v1 an object belongs to one operator. Install only one of them."
                raise RefusedError.of(
                    Finding("object-already-exists", "error", message, ref(obj), fix=fix)
                )
