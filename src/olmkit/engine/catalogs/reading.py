"""Fetching catalogs and bundles. Upstream starts pods for this; the engine does it itself.

Registries and gRPC are imported on first use, since most sandboxes never need them.
"""

import base64
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from dataclasses import replace
from typing import TYPE_CHECKING

from olmkit import tasks, yamlio
from olmkit.catalog import configmaps
from olmkit.catalog.model import Catalog
from olmkit.errors import OlmkitError
from olmkit.kube import kinds
from olmkit.kube.client import Client
from olmkit.objects import Object, dig, namespace_of, ref
from olmkit.oci.options import RegistryOptions

if TYPE_CHECKING:
    from olmkit.oci.registry import Registries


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
    def __init__(self, client: Client, registry: RegistryOptions, *, sandbox: bool) -> None:
        self._client = client
        self._registry = registry
        self._sandbox = sandbox

    async def catalog(self, source: Object) -> Catalog:
        spec = source["spec"]
        if names := configmaps.part_names(source):
            parts = await tasks.gather(*(self._config_map(source, name) for name in names))
            return Catalog.of(configmaps.unpack(parts), source=ref(source))
        if problem := invalid_spec(source):
            raise OlmkitError(problem)
        if spec["sourceType"] != "grpc":
            from olmkit.catalog.legacy import configmap_catalog

            return configmap_catalog(await self._config_map(source, spec["configMap"]))
        if spec.get("image"):
            from olmkit.catalog.sources import pull_catalog

            async with self._registries(source) as registries:
                return await pull_catalog(registries, spec["image"])
        return await self._served(spec["address"], namespace_of(source))

    async def bundle(self, source: Object, image: str) -> list[Object]:
        from olmkit.bundle.image import pull_bundle

        async with self._registries(source) as registries:
            return list((await pull_bundle(registries, image)).objects)

    async def _config_map(self, source: Object, name: str) -> Object:
        if found := await self._client.get(kinds.CONFIG_MAP, name, namespace_of(source)):
            return found
        raise OlmkitError(f'failed to get catalog config map {name}: configmap "{name}" not found')

    async def _served(self, address: str, namespace: str) -> Catalog:
        from olmkit.grpc.client import fetch_catalog
        from olmkit.kube.portforward import backend_of, forwarding

        backend = await backend_of(self._client, address, namespace)
        if backend is None:
            return await fetch_catalog(address, descriptions=self._sandbox)
        if self._sandbox:
            raise OlmkitError(f"{address} is in the sandbox, whose pods run no containers")
        async with forwarding(self._client, *backend) as tunnel:
            try:
                return await fetch_catalog(tunnel.address)
            except OlmkitError as error:
                cause = tunnel.failure or str(error).partition(f"{tunnel.address}: ")[2] or error
                raise OlmkitError(f"cannot read the catalog at {address}: {cause}") from None

    @asynccontextmanager
    async def _registries(self, source: Object) -> AsyncIterator["Registries"]:
        from olmkit.oci.registry import Registries

        logins: list[Object] = []
        for name in filter(None, source["spec"].get("secrets", ())):
            secret = await self._client.get(kinds.SECRET, name, namespace_of(source))
            if data := dig(secret, "data", ".dockerconfigjson"):
                documents = yamlio.parse(base64.b64decode(data), file=f"Secret {name}")
                logins += (each.value for each in documents if isinstance(each.value, dict))
        async with Registries(replace(self._registry, pull_secrets=logins)) as registries:
            yield registries
