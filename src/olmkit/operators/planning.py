"""Reading into a snapshot the catalogs and bundles that doctor's planning needs.

What cannot be read in time is recorded with the reason, and the answer then says what is unknown.
"""

import asyncio
from collections import defaultdict
from collections.abc import Awaitable, Callable, Iterable, Sequence
from dataclasses import replace
from typing import TypeVar

from olmkit import events, tasks
from olmkit.api import kinds, removals, v1
from olmkit.api.openshift import Release
from olmkit.bundle.image import pull_bundle
from olmkit.catalog.model import Catalog, CatalogBundle
from olmkit.catalog.pulling import pull_as_node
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
from olmkit.duration import format_duration
from olmkit.errors import OlmkitError
from olmkit.kube import readiness
from olmkit.kube.client import Client
from olmkit.objects import Object, condition_holds, dig, name_of, namespace_of, ref
from olmkit.oci.failures import UnreachableError
from olmkit.oci.options import RegistryOptions
from olmkit.oci.reference import Reference
from olmkit.oci.registry import Registries
from olmkit.operators.v0.catalogs import CatalogReader
from olmkit.operators.v1 import catalogs as cluster_catalogs
from olmkit.operators.v1.state import Api

T = TypeVar("T")

# A bundle that does not block this target blocks no other, so a dump can stop reading there.
_STRICTEST = Target(max(removals.RELEASES), Release(5, 99))
# How long a dump waits for a catalog and for a bundle. It is wanted most when something is down.
_DUMP_CATALOG_SECONDS = 20
_DUMP_BUNDLE_SECONDS = 10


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
        if any(map(offers.is_new, offers.consulted(operator))):
            return True
        target = question.target
        return bool(
            target and operator.bundle and Versions(offers, operator, target).needs_catalogs()
        )

    reader = _Reader(client, offers, found, registry or RegistryOptions(), timeout)
    for catalog in question.catalogs.values():
        reader.remember(catalog)
    await reader.catalogs(filter(needs_catalogs, found))
    if target := question.target:
        await reader.bundles(Versions(offers, it, target) for it in found)
    if for_dump:
        reader.limit_to_dump()
        await reader.catalogs(found)
        await reader.bundles(Versions(offers.today, it, _STRICTEST) for it in found)


class _Reader:
    def __init__(
        self,
        client: Client | None,
        offers: Offers,
        found: Sequence[Operator],
        registry: RegistryOptions,
        timeout: float,
    ) -> None:
        self._client, self._offers, self._registry = client, offers, registry
        self._contents, self._packages = offers.contents, [it.package for it in found]
        self._deadline = asyncio.get_running_loop().time() + timeout
        self._catalog_seconds = self._bundle_seconds = timeout
        self._originals: dict[str, CatalogBundle] = {}
        self._turns: dict[str, asyncio.Semaphore] = defaultdict(lambda: asyncio.Semaphore(4))
        self._unreachable: dict[str, str] = {}

    def limit_to_dump(self) -> None:
        """From now on, wait only briefly, and use none of the user's logins.

        That is for reads that the user did not ask for. Whoever can write a CatalogSource chooses
        the images, and must not get them pulled with an administrator's rights.
        """
        self._registry = replace(self._registry, own_logins=False)
        self._catalog_seconds, self._bundle_seconds = _DUMP_CATALOG_SECONDS, _DUMP_BUNDLE_SECONDS

    def remember(self, catalog: Catalog) -> None:
        """Keep where its bundles' manifests are, which a snapshot does not."""
        bundles = (it for package in catalog.packages.values() for it in package.bundles.values())
        self._originals |= {contents.key_of(it): it for it in bundles}

    async def catalogs(self, of_operators: Iterable[Operator]) -> None:
        if not (client := self._client):
            return

        async def read(named: Object) -> None:
            async def fetch() -> Catalog:
                async with asyncio.timeout(self._catalog_seconds):
                    return await self._fetch(client, named)

            if catalog := await self._attempt(ref(named), fetch):
                self.remember(catalog)
                self._contents.catalogs[ref(named)] = contents.reduced(catalog)

        wanted = {ref(it): it for each in of_operators for it in self._offers.consulted(each)}
        tried = {*self._contents.catalogs, *self._contents.failures}
        await tasks.gather(*(read(it) for key, it in wanted.items() if key not in tried), limit=4)

    async def _fetch(self, client: Client, named: Object) -> Catalog:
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
        if not is_v1:
            live["spec"].pop("secrets", None)  # doctor reads no Secret
            return await CatalogReader(client, self._registry).catalog(live)
        api = await Api.read(client)

        async def read(registries: Registries, _: str) -> Catalog:
            [source] = await cluster_catalogs.read(client, api, registries, [live], self._packages)
            return source.catalog

        image = dig(live, "status", "resolvedSource", "image", "ref", default="")
        return await pull_as_node(read, image, self._registry)

    async def bundles(self, of_operators: Iterable[Versions]) -> None:
        # Operators in several namespaces may need the same bundle.
        locks: dict[str, asyncio.Lock] = defaultdict(asyncio.Lock)

        async def read(versions: Versions) -> None:
            for bundle, is_needed in versions.bundles_to_read():
                async with locks[key := contents.key_of(bundle)]:
                    await self._bundle(key, may_pull=is_needed)

        await tasks.gather(*map(read, of_operators))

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
            return await self._pull(listed)

        if objects := await self._attempt(key, manifests):
            self._contents.bundles[key] = contents.needs_of_manifests(objects)

    async def _pull(self, listed: CatalogBundle) -> Sequence[Object]:
        """A registry that does not answer is waited for once, and holds up no other."""
        host, seconds = Reference.parse(listed.image).host, self._bundle_seconds
        async with self._turns[host]:
            try:
                if host not in self._unreachable:
                    with events.task(f"Read {listed.name}"):
                        async with asyncio.timeout(seconds):
                            bundle = await pull_as_node(pull_bundle, listed.image, self._registry)
                    return bundle.objects
            except TimeoutError:
                self._unreachable[host] = f"{host} did not answer in {format_duration(seconds)}"
            except UnreachableError as error:
                self._unreachable[host] = str(error)
        raise OlmkitError(self._unreachable[host])

    async def _attempt(self, key: str, read: Callable[[], Awaitable[T]]) -> T | None:
        try:
            async with asyncio.timeout_at(self._deadline):
                return await read()
        except TimeoutError:
            self._contents.failures[key] = "there was no answer in time"
        except OlmkitError as error:
            self._contents.failures[key] = mask(str(error))
        return None
