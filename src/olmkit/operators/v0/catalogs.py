"""The bundles of a cluster's CatalogSources, read without writing to the cluster."""

from collections.abc import Sequence

from olmkit import events
from olmkit.api.kinds import CATALOG_SOURCE
from olmkit.bundle.load import bundle_of
from olmkit.bundle.model import Bundle
from olmkit.catalog import configmaps
from olmkit.catalog.model import Catalog
from olmkit.catalog.pulling import Puller
from olmkit.errors import OlmkitError
from olmkit.inspection.sources import as_listed
from olmkit.kube.client import Client
from olmkit.objects import Object, dig, name_of, namespace_of, ref
from olmkit.oci.options import RegistryOptions
from olmkit.operators.publish import serving
from olmkit.registry_api.catalog_sources import Reader


class CatalogReader:
    """It reads each catalog once, and raises OlmkitError for what it cannot read.

    A catalog is named by its CatalogSource's namespace and name. For one that is not on the
    cluster yet, pass the CatalogSource itself, or list it in `planned`.
    """

    def __init__(
        self,
        client: Client,
        registry: RegistryOptions | None = None,
        planned: Sequence[Object] = (),
    ) -> None:
        self._planned = {(namespace_of(it), name_of(it)): it for it in planned}
        registry = registry or RegistryOptions()
        puller = Puller(client, registry, registry.own_logins)
        self._client, self._reader = client, Reader(client, puller, sandbox=False)
        self._catalogs: dict[str, Catalog] = {}

    async def catalog(self, where: tuple[str, str] | Object) -> Catalog:
        source = await self._source(where)
        if ref(source) not in self._catalogs:
            with events.task(f"Read {ref(source)}"):
                self._catalogs[ref(source)] = await self._read(source)
        return self._catalogs[ref(source)]

    async def bundle(self, where: tuple[str, str] | Object, package: str, csv: str) -> Bundle:
        """As OLM does, it prefers a bundle's image to the manifests in the catalog."""
        source = await self._source(where)
        offered = (await self.catalog(source)).packages.get(package)
        listed = offered.bundles.get(csv) if offered else None
        if listed and listed.image:
            return as_listed(await self._reader.bundle(source, listed.image), listed)
        if not (listed and listed.csv()):
            raise OlmkitError(f"{ref(source)} does not hold the manifests of {csv}")
        return as_listed(bundle_of(listed.objects(), package), listed)

    async def _source(self, where: tuple[str, str] | Object) -> Object:
        if isinstance(where, dict):
            return where
        if source := self._planned.get(where) or await self._client.get(
            CATALOG_SOURCE, *where[::-1]
        ):
            return source
        raise OlmkitError(f"there is no CatalogSource {'/'.join(where)}")

    async def _read(self, source: Object) -> Catalog:
        """The catalog's pod is asked first, as the image's tag may have moved since it started."""
        address = dig(source, "status", "connectionState", "address")
        has_pod = address and dig(source, "spec", "image") and not configmaps.part_names(source)
        if has_pod and await serving.needs_pod(self._client):
            try:
                return await self._reader.served(address, namespace_of(source))
            except OlmkitError as error:
                events.note(f"Pulling the catalog's image instead: {error}")
        return await self._reader.catalog(source)
