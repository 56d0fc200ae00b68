"""Pulling the images that a cluster's objects name, from this machine and with their pull secrets.

The registry client is imported on first use, since most sandboxes never need it.
"""

import base64
from collections.abc import Awaitable, Callable, Iterable
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, TypeVar

from yarl import URL

from olmkit import yamlio
from olmkit.http import is_loopback
from olmkit.kube import kinds
from olmkit.kube.client import Client
from olmkit.objects import Object, dig
from olmkit.oci.failures import PlainHttpError
from olmkit.oci.options import RegistryOptions
from olmkit.oci.reference import Reference

if TYPE_CHECKING:
    from olmkit.oci.registry import Registries

T = TypeVar("T")


async def pull_as_node(
    read: Callable[["Registries", str], Awaitable[T]], image: str, options: RegistryOptions
) -> T:
    """As containerd does, it takes plain HTTP from a registry on loopback."""
    from olmkit.oci.registry import Registries

    try:
        async with Registries(options) as registries:
            return await read(registries, image)
    except PlainHttpError:
        if not is_loopback(URL(f"//{Reference.parse(image).host}")):
            raise
    async with Registries(replace(options, use_http=True)) as registries:
        return await read(registries, image)


@dataclass(frozen=True)
class Puller:
    client: Client
    registry: RegistryOptions
    own_logins: bool
    """Off for a controller on a real cluster, whose users must not pull with these logins."""

    async def pull(
        self,
        read: Callable[["Registries", str], Awaitable[T]],
        image: str,
        secrets: Iterable[str],
        namespace: str,
    ) -> T:
        logins = await self._logins(secrets, namespace)
        options = replace(self.registry, pull_secrets=logins, own_logins=self.own_logins)
        return await pull_as_node(read, image, options)

    async def _logins(self, secrets: Iterable[str], namespace: str) -> list[Object]:
        logins: list[Object] = []
        for name in filter(None, secrets):
            secret = await self.client.get(kinds.SECRET, name, namespace)
            if data := dig(secret, "data", ".dockerconfigjson"):
                documents = yamlio.parse(base64.b64decode(data), file=f"Secret {name}")
                logins += (each.value for each in documents if isinstance(each.value, dict))
        return logins
