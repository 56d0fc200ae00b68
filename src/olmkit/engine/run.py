"""Running the engine: what it watches, and the controllers that act on that."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from functools import partial
from math import inf

from olmkit import events, http, tasks
from olmkit.api import kinds as olm
from olmkit.engine.runtime.cache import Cache
from olmkit.engine.runtime.queue import Queue
from olmkit.engine.runtime.writer import Writer
from olmkit.engine.v0 import components, meta
from olmkit.engine.v0.catalogs.controller import reconcile_catalog
from olmkit.engine.v0.catalogs.store import CatalogStore, Reader
from olmkit.engine.v0.controller import Engine
from olmkit.engine.v0.csvs import api_roles, conditions, copied_csvs
from olmkit.engine.v0.csvs.controller import reconcile_csv
from olmkit.engine.v0.groups import controllers as groups
from olmkit.engine.v0.plans.controller import reconcile_plan
from olmkit.engine.v0.subscriptions.controller import reconcile_subscriptions
from olmkit.kube import kinds
from olmkit.kube.client import Client
from olmkit.kube.errors import ClusterError
from olmkit.kube.watch import Reflector, Selection
from olmkit.objects import Object
from olmkit.oci.options import RegistryOptions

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

    def dispatch(before: Object | None, after: Object | None) -> None:
        for obj in filter(None, (before, after)):
            for controller, queue in queues:
                for kind, trigger in controller.triggers.items():
                    for key in trigger(engine, obj) if kind.name == obj["kind"] else ():
                        queue.add(key, controller.delay)

    cache = Cache(dispatch)
    writer = Writer(client, cache, (selection.kind for selection in _WATCHED))
    catalogs = CatalogStore(cache, Reader(client, registry or RegistryOptions(), sandbox=sandbox))
    engine = Engine(client, cache, writer, catalogs, await client.version())
    queues = [(each, Queue(each.name, partial(each.reconcile, engine))) for each in _CONTROLLERS]

    reflectors = [Reflector(client, selection, cache.observe) for selection in _WATCHED]
    background = [asyncio.create_task(_reflect(reflector)) for reflector in reflectors]
    try:
        await tasks.gather(*map(_wait_for_sync, reflectors, background), limit=len(reflectors))
        for controller, queue in queues:
            background += (asyncio.create_task(queue.work()) for _ in range(controller.workers))
        if sandbox:
            background.append(asyncio.create_task(_serve_packages(engine)))
        yield
    finally:
        for task in background:
            task.cancel()
        await asyncio.gather(*background, return_exceptions=True)


async def _serve_packages(engine: Engine) -> None:
    try:
        from olmkit.engine.packageserver import serve  # only a sandbox needs a web server

        await serve(engine)
    except Exception as error:  # installs work without it
        events.note(f"packagemanifests are not served: {error}")


async def _reflect(reflector: Reflector) -> None:
    """Run a reflector. After its first list, it is restarted whenever it fails."""
    backoff = http.Backoff(inf, longest=10)
    while True:
        try:
            await reflector.run()
        except Exception as error:
            if not reflector.synced.is_set():
                raise
            # An outage breaks every watch, so only one of them reports it.
            if reflector.selection.kind == olm.CSV or not isinstance(error, ClusterError):
                events.note(f"watching {reflector.selection.kind.plural} again after: {error}")
            await backoff.pause()


async def _wait_for_sync(reflector: Reflector, task: asyncio.Task[None]) -> None:
    task.add_done_callback(lambda _: reflector.synced.set())
    await reflector.synced.wait()
    if task.done():
        task.result()
