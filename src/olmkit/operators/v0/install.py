"""`olmkit install` under OLM v0: several packages, and the CatalogSource for an image."""

from collections.abc import AsyncIterator, Sequence
from contextlib import asynccontextmanager, suppress
from dataclasses import replace

from olmkit import events
from olmkit.api import keys, kinds
from olmkit.api import subscription as subs
from olmkit.diagnosis import stalls
from olmkit.diagnosis.scope import Scope
from olmkit.errors import OlmkitError
from olmkit.kube import prune
from olmkit.kube.client import Client
from olmkit.kube.errors import ClusterError
from olmkit.kube.kinds import NAMESPACE
from olmkit.kube.wait import Deadline
from olmkit.objects import Object, name_of, namespace_of, ref, uid_of
from olmkit.operators import catalog_image
from olmkit.operators.outcome import Outcome
from olmkit.operators.request import InstallRequest
from olmkit.operators.v0 import dry_run, groups, subscribe
from olmkit.operators.v0.catalogs import CatalogReader
from olmkit.operators.v0.checks.owners import list_everywhere
from olmkit.operators.v0.state import Operator
from olmkit.operators.v0.upgrade import upgrade_package

_REMOVAL_SECONDS = 60


async def install(
    client: Client, request: InstallRequest, namespace: str, deadline: Deadline
) -> list[Outcome]:
    """Install each package. None is subscribed to until all have been resolved and checked."""
    source = await dry_run.source_for(client, request, namespace)

    async def plan(*names: str) -> list[subscribe.Intent]:
        some = replace(request, packages=names)
        return await dry_run.plan_all(client, some, namespace, deadline, source)

    for package in request.packages if source else ():
        if (await Operator.read(client, package, namespace)).csvs:
            await plan(package)  # one that is installed from another catalog needs no new one
    async with _served(client, source, request.packages, namespace, deadline):
        intents = await plan(*request.packages)
        setup = await subscribe.plan_setup(client, intents, request.mode)
        if intents[1:]:
            reader = CatalogReader(client, request.registry)
            intents = [it.intent for it in await dry_run.foresee(client, reader, intents, request)]
        outcomes: list[Outcome] = []
        for planned in intents:
            # The plans of the earlier ones have changed the namespace.
            (intent,) = await plan(planned.before.package) if outcomes else [planned]
            request.settings.note_changes(subs.config(intent.before.subscription))
            outcome = await subscribe.carry_out(client, intent, setup, deadline, request.ignore)
            if intent.becomes_automatic(request.settings):
                outcome = await _make_automatic(client, request, outcome, deadline)
            outcomes.append(outcome)
            setup = None
        return outcomes


async def _make_automatic(
    client: Client, request: InstallRequest, outcome: Outcome, deadline: Deadline
) -> Outcome:
    """The upgrades that have waited for approval go through the preflight first."""
    upgraded = await upgrade_package(
        client, outcome.package, outcome.namespace, request=request.unpinning(), deadline=deadline
    )
    return replace(upgraded, changed=True)


@asynccontextmanager
async def _served(
    client: Client,
    source: Object | None,
    packages: Sequence[str],
    namespace: str,
    deadline: Deadline,
) -> AsyncIterator[None]:
    """Have OLM serve the CatalogSource. After a failure it goes again, if it is ours and unused.

    So do those that an earlier attempt made for other images. That matters, since a catalog that
    does not start stops OLM in its whole namespace.
    """
    if not source:
        yield
        return
    where, created, wanted = namespace_of(source), [], ref(source)

    async def remove_earlier() -> None:
        found = await client.list(kinds.CATALOG_SOURCE, namespace)
        earlier = (it for it in found if catalog_image.was_created_for(it, packages))
        unused = [it for it in earlier if ref(it) != wanted and await _is_unused(client, it)]
        await _remove(client, unused, namespace)

    await remove_earlier()
    try:
        if not uid_of(source):
            if not await groups.read_namespace(client, where):
                events.note(f"Creating namespace {where}")
                ours = {"labels": {keys.MADE_BY_OLMKIT: "true"}}
                created.append(await client.apply(NAMESPACE.new(where, metadata=ours)))
            # Before 0.23, OLM has no field for the pod's security context.
            source = await client.apply(catalog_image.for_packages(source, packages), strict=False)
        with events.task(f"Serve the catalog {name_of(source)}") as task:
            await stalls.waiter(client, Scope(where), deadline).until_ready([source], task)
        yield
    except OlmkitError as error:
        with suppress(ClusterError):  # the first failure says more
            if catalog_image.is_ours(source) and await _is_unused(client, source):
                catalog_image.note_removal(error, source)
                await _remove(client, [it for it in (source, *created) if uid_of(it)], where)
        raise
    await remove_earlier()  # a Subscription that had installed nothing may have used one until now


async def _is_unused(client: Client, source: Object) -> bool:
    address = namespace_of(source), name_of(source)
    users, _ = await list_everywhere(client, kinds.SUBSCRIPTION, namespace_of(source))
    return address not in map(subs.catalog, users)


async def _remove(client: Client, objects: list[Object], namespace: str) -> None:
    """It waits, since a rerun could not use a namespace that is still terminating."""
    if objects:
        with events.task(f"Remove {', '.join(map(ref, objects))}") as task:
            waiter = stalls.waiter(client, Scope(namespace), Deadline(_REMOVAL_SECONDS))
            await prune.delete_and_wait(waiter, objects, task)
