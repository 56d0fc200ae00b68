"""Reading into a snapshot the catalogs and bundles that doctor's planning needs.

What cannot be read in time is recorded with the reason, and the answer then says what is unknown.
"""

import asyncio
from collections.abc import Awaitable, Callable, Iterable, Sequence
from typing import TypeVar

from olmkit import events, tasks
from olmkit.api import kinds, removals, v1
from olmkit.api.openshift import Release
from olmkit.bundle.image import pull_bundle
from olmkit.catalog.model import Catalog, CatalogBundle
from olmkit.diagnosis import operators
from olmkit.diagnosis.cluster import Cluster
from olmkit.diagnosis.operators import Operator
from olmkit.diagnosis.planning.offers import Offers
from olmkit.diagnosis.planning.question import Question, Target
from olmkit.diagnosis.planning.versions import Versions
from olmkit.diagnosis.scope import Scope
from olmkit.diagnosis.snapshot import contents
from olmkit.diagnosis.snapshot.model import Snapshot
from olmkit.diagnosis.snapshot.redact import mask
from olmkit.diagnosis.v1.cluster import V1Cluster
from olmkit.errors import OlmkitError
from olmkit.kube import readiness
from olmkit.kube.client import Client
from olmkit.objects import Object, condition_holds, name_of, namespace_of, ref
from olmkit.oci.options import RegistryOptions
from olmkit.oci.registry import Registries
from olmkit.operators.v0.catalogs import CatalogReader
from olmkit.operators.v1 import catalogs as cluster_catalogs
from olmkit.operators.v1.state import Api

T = TypeVar("T")

# A bundle that does not block this target blocks no other, so a dump can stop reading there.
_STRICTEST = Target(max(removals.RELEASES), Release(5, 99))


async def read_contents(
    client: Client | None,
    snapshot: Snapshot,
    scope: Scope,
    question: Question,
    *,
    registry: RegistryOptions | None = None,
    for_dump: bool = False,
    timeout: float = 60,
) -> None:
    """Read what the question needs and, `for_dump`, what any later question may need.

    Without a client, as for a dump, it reads only the bundles of the question's own catalogs.
    """
    if not (for_dump or question.target or question.catalogs):
        return
    cluster = Cluster(snapshot, scope)
    offers = Offers(cluster, question.catalogs)
    found = [*operators.of_v0(cluster), *map(Operator.of_extension, V1Cluster(cluster).in_scope)]
    if client:
        snapshot.kubernetes = await client.version()

    def needs_catalogs(operator: Operator) -> bool:
        if for_dump or any(map(offers.is_new, offers.consulted(operator))):
            return True
        target = question.target
        return bool(
            target and operator.bundle and Versions(offers, operator, target).needs_catalogs()
        )

    async with Registries(registry or RegistryOptions()) as registries:
        reader = _Reader(snapshot, registries, timeout)
        for catalog in question.catalogs.values():
            reader.remember(catalog)
        if client:
            wanted = (it for each in filter(needs_catalogs, found) for it in offers.consulted(each))
            await reader.catalogs(client, wanted, [it.package for it in found])
        if for_dump:
            await reader.bundles(Versions(offers.today, it, _STRICTEST) for it in found)
        if target := question.target:
            await reader.bundles(Versions(offers, it, target) for it in found)


class _Reader:
    def __init__(self, snapshot: Snapshot, registries: Registries, timeout: float) -> None:
        self._contents, self._registries = snapshot.contents, registries
        self._deadline = asyncio.get_running_loop().time() + timeout
        self._originals: dict[str, CatalogBundle] = {}

    def remember(self, catalog: Catalog) -> None:
        """Keep where its bundles' manifests are, which a snapshot does not."""
        bundles = (it for package in catalog.packages.values() for it in package.bundles.values())
        self._originals |= {contents.key_of(it): it for it in bundles}

    async def catalogs(
        self, client: Client, wanted: Iterable[Object], packages: Sequence[str]
    ) -> None:
        async def read(named: Object) -> None:
            catalog = await self._attempt(ref(named), lambda: self._fetch(client, named, packages))
            if catalog:
                self.remember(catalog)
                self._contents.catalogs[ref(named)] = contents.reduced(catalog)

        await tasks.gather(*map(read, {ref(it): it for it in wanted}.values()), limit=4)

    async def _fetch(self, client: Client, named: Object, packages: Sequence[str]) -> Catalog:
        """A catalog that does not serve offers nothing to OLM, whatever its image holds."""
        is_v1 = v1.CLUSTER_CATALOG.matches(named)
        kind = v1.CLUSTER_CATALOG if is_v1 else kinds.CATALOG_SOURCE
        # Doctor's least role may list catalogs, but not get one.
        name = f"metadata.name={name_of(named)}"
        live = next(iter(await client.list(kind, namespace_of(named) or None, fields=name)), None)
        if not live or not (
            condition_holds(live, v1.SERVING) if is_v1 else not readiness.pending(live)
        ):
            raise OlmkitError("it does not serve")
        if is_v1:
            api = await Api.read(client)
            [source] = await cluster_catalogs.read(client, api, self._registries, [live], packages)
            return source.catalog
        live["spec"].pop(
            "secrets", None
        )  # doctor reads no Secret, and pulls with the user's logins
        return await CatalogReader(client, self._registries.options).catalog(live)

    async def bundles(self, of_operators: Iterable[Versions]) -> None:
        async def read(versions: Versions) -> None:
            for bundle, is_needed in versions.bundles_to_read():
                await self._bundle(contents.key_of(bundle), may_pull=is_needed)

        await tasks.gather(*map(read, of_operators), limit=4)

    async def _bundle(self, key: str, *, may_pull: bool) -> None:
        listed = self._originals.get(key)
        if not listed or key in self._contents.bundles:
            return

        async def manifests() -> Sequence[Object]:
            if listed.csv():
                return listed.objects()
            if not listed.image:
                raise OlmkitError("the catalog has neither its manifests nor its image")
            if not may_pull or key in self._contents.failures:
                return ()
            with events.task(f"Read {listed.name}"):
                return (await pull_bundle(self._registries, listed.image)).objects

        if objects := await self._attempt(key, manifests):
            self._contents.bundles[key] = contents.needs_of_manifests(objects)

    async def _attempt(self, key: str, read: Callable[[], Awaitable[T]]) -> T | None:
        try:
            async with asyncio.timeout_at(self._deadline):
                return await read()
        except TimeoutError:
            self._contents.failures[key] = "there was no answer in time; raise --timeout"
        except OlmkitError as error:
            self._contents.failures[key] = mask(str(error))
        return None
