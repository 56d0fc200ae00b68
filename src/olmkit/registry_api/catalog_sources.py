"""Reading what a CatalogSource offers, wherever it keeps that. Nothing here writes to a cluster.

Registries and gRPC are imported on first use, since most sandboxes never need them.
"""

from collections.abc import Awaitable, Callable
from typing import TYPE_CHECKING, TypeVar

from olmkit import tasks
from olmkit.bundle.model import Bundle
from olmkit.catalog import configmaps
from olmkit.catalog.model import Catalog
from olmkit.catalog.pulling import Puller
from olmkit.errors import OlmkitError
from olmkit.kube import kinds
from olmkit.kube.client import Client
from olmkit.objects import Object, namespace_of, ref

if TYPE_CHECKING:
    from olmkit.oci.registry import Registries

T = TypeVar("T")


def invalid_spec(source: Object) -> str:
    spec = source["spec"]
    match spec["sourceType"]:
        case "grpc" if not spec.get("image") and not spec.get("address"):
            return "image and address unset: at least one must be set for sourcetype: grpc"
        case "configmap" | "internal" if not spec.get("configMap"):
            return f"configmap name unset: must be set for sourcetype: {spec['sourceType']}"
        case "grpc" | "configmap" | "internal":
            return ""
    return f"unknown sourcetype: {spec['sourceType']}"


class Reader:
    def __init__(self, client: Client, puller: Puller, *, sandbox: bool) -> None:
        self._client = client
        self._puller = puller
        self._sandbox = sandbox

    async def catalog(self, source: Object) -> Catalog:
        spec = source["spec"]
        if names := configmaps.part_names(source):
            parts = await tasks.gather(*(self._config_map(source, name) for name in names))
            return Catalog.of(configmaps.unpack(parts), source=ref(source))
        if problem := invalid_spec(source):
            raise OlmkitError(problem)
        if spec["sourceType"] != "grpc":
            from olmkit.catalog.load.legacy import configmap_catalog

            return configmap_catalog(await self._config_map(source, spec["configMap"]))
        if spec.get("image"):
            from olmkit.catalog.load.sources import pull_catalog

            return await self._pull(pull_catalog, source, spec["image"])
        return await self.served(spec["address"], namespace_of(source))

    async def bundle(self, source: Object, image: str) -> Bundle:
        from olmkit.bundle.image import pull_bundle

        return await self._pull(pull_bundle, source, image)

    async def _config_map(self, source: Object, name: str) -> Object:
        if found := await self._client.get(kinds.CONFIG_MAP, name, namespace_of(source)):
            return found
        raise OlmkitError(f'failed to get catalog config map {name}: configmap "{name}" not found')

    async def served(self, address: str, namespace: str) -> Catalog:
        """The catalog at an address, through the API server if that is inside the cluster."""
        from olmkit.kube.portforward import backend_of, forwarding
        from olmkit.registry_api.client import FetchError, fetch_catalog

        backend = await backend_of(self._client, address, namespace)
        if backend is None:
            return await fetch_catalog(address, descriptions=self._sandbox)
        if self._sandbox:
            raise OlmkitError(f"{address} is in the sandbox, whose pods run no containers")
        async with forwarding(self._client, *backend) as tunnel:
            try:
                return await fetch_catalog(tunnel.address)
            except FetchError as error:  # it names the local end of the tunnel
                raise FetchError(address, tunnel.failure or error.problem) from None

    async def _pull(
        self, pull: Callable[["Registries", str], Awaitable[T]], source: Object, image: str
    ) -> T:
        secrets = source["spec"].get("secrets", ())
        return await self._puller.pull(pull, image, secrets, namespace_of(source))
