"""Running the engine for OLM v0: what it watches, and the controllers that act on that."""

from collections.abc import AsyncIterator
from contextlib import aclosing, asynccontextmanager

from olmkit import events
from olmkit.api import kinds as olm
from olmkit.catalog.pulling import Puller
from olmkit.engine.runtime.manager import Manager
from olmkit.engine.runtime.writer import Writer
from olmkit.engine.v0 import components, meta
from olmkit.engine.v0.catalogs.controller import reconcile_catalog
from olmkit.engine.v0.catalogs.store import CatalogStore
from olmkit.engine.v0.controller import Engine
from olmkit.engine.v0.csvs import api_roles, conditions, copied_csvs
from olmkit.engine.v0.csvs.controller import reconcile_csv
from olmkit.engine.v0.groups import controllers as groups
from olmkit.engine.v0.plans.controller import reconcile_plan
from olmkit.engine.v0.setup import install_api as install_api
from olmkit.engine.v0.subscriptions.controller import reconcile_subscriptions
from olmkit.kube import kinds
from olmkit.kube.client import Client
from olmkit.kube.watch import Selection
from olmkit.oci.options import RegistryOptions
from olmkit.registry_api.catalog_sources import Reader

_CONTROLLERS = (
    reconcile_catalog,
    groups.reconcile_status,
    groups.reconcile_apis,
    groups.reconcile_roles,
    groups.reconcile_namespace,
    reconcile_subscriptions,
    reconcile_plan,
    reconcile_csv,
    conditions.reconcile_conditions,
    copied_csvs.reconcile_copies,
    copied_csvs.reconcile_config,
    api_roles.reconcile_api_roles,
    components.adopt,
    components.reconcile_operator,
)

_WATCHED = (
    *map(Selection, olm.CUSTOM_KINDS),
    Selection(kinds.API_SERVICE),
    Selection(kinds.CLUSTER_ROLE),
    Selection(kinds.CLUSTER_ROLE_BINDING),
    Selection(kinds.CONFIG_MAP, metadata_only=True),
    Selection(kinds.CRD),
    Selection(kinds.DEPLOYMENT, labels=meta.MANAGED),
    Selection(kinds.MUTATING_WEBHOOKS, labels=meta.MANAGED),
    Selection(kinds.NAMESPACE),
    Selection(kinds.ROLE),
    Selection(kinds.ROLE_BINDING),
    Selection(kinds.SECRET, labels=meta.MANAGED),
    Selection(kinds.SERVICE, labels=meta.MANAGED),
    Selection(kinds.SERVICE_ACCOUNT),
    Selection(kinds.VALIDATING_WEBHOOKS, labels=meta.MANAGED),
)


@asynccontextmanager
async def running(
    client: Client, *, sandbox: bool = False, registry: RegistryOptions | None = None
) -> AsyncIterator[None]:
    """Serve OLM's API for the length of the block. `setup.install_api` must have run.

    A sandbox's API server can reach this process, so there it serves PackageManifests too.
    """
    client = client.using(manager="olmkit-engine")
    async with aclosing(Manager(client)) as manager:
        cache = manager.cache
        writer = Writer(client, cache, (selection.kind for selection in _WATCHED))
        puller = Puller(client, registry or RegistryOptions(), own_logins=sandbox)
        catalogs = CatalogStore(cache, Reader(client, puller, sandbox=sandbox))
        engine = Engine(client, cache, writer, catalogs, await client.version())
        await manager.start(engine, _CONTROLLERS, _WATCHED)
        if sandbox:
            manager.spawn(_serve_packages(engine))
        yield


async def _serve_packages(engine: Engine) -> None:
    try:
        from olmkit.engine.packageserver import serve  # only a sandbox needs a web server

        await serve(engine)
    except Exception as error:  # installs work without it
        events.note(f"packagemanifests are not served: {error}")
