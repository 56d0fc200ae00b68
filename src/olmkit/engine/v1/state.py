"""What v1's two controllers share, and what they remember between runs."""

from collections.abc import Awaitable, Callable
from dataclasses import dataclass, field
from time import monotonic
from typing import TYPE_CHECKING, TypeVar

from olmkit.api import v1
from olmkit.catalog.model import Catalog
from olmkit.catalog.pulling import Puller
from olmkit.engine.runtime.cache import Cache
from olmkit.engine.runtime.manager import Manager
from olmkit.engine.runtime.writer import Writer
from olmkit.engine.v1.conditions import BlockedError
from olmkit.engine.v1.releases import Release
from olmkit.errors import InputError, OlmkitError
from olmkit.kube import kinds
from olmkit.kube.client import Client
from olmkit.objects import Object, Ref, dig
from olmkit.oci.failures import RegistryError
from olmkit.oci.reference import Reference
from olmkit.yamlio.gojson import quote

if TYPE_CHECKING:
    from olmkit.oci.registry import Registries

T = TypeVar("T")


class BadReferenceError(BlockedError):
    """An image reference does not parse."""


@dataclass(frozen=True)
class Served:
    """A catalog's content."""

    catalog: Catalog
    image: str
    """Pinned by digest."""
    unpacked: str
    is_stored: bool
    """Whether it came from ConfigMaps, so that its bundles may hold their own manifests."""


@dataclass(frozen=True)
class Reading:
    """The last attempt to read a ClusterCatalog."""

    origin: object
    """The inputs of the read. When they change, the catalog is read again."""
    served: Served | None
    """After a failure it is the earlier content, as upstream goes on serving that."""
    error: Exception | None = None
    failures: int = 0
    time: float = field(default_factory=monotonic)


@dataclass
class Memory:
    """What spares a ClusterExtension's next run its work. All of it can be found out again."""

    uid: str
    release: Release | None
    rendered: tuple[object, list[Object]] | None = None
    """Where the last bundle came from, and its objects."""
    settled: dict[Ref, tuple[Object, object]] = field(default_factory=dict)
    """Each object as it was last applied, and the revision of the live one afterwards."""
    failures: int = 0


@dataclass(frozen=True)
class Engine:
    client: Client
    manager: Manager
    writer: Writer
    puller: Puller
    catalogs: dict[str, Reading] = field(default_factory=dict)
    extensions: dict[str, Memory] = field(default_factory=dict)

    @property
    def cache(self) -> Cache:
        return self.manager.cache

    async def pull(
        self, read: Callable[["Registries", str], Awaitable[T]], image: str, controller: str
    ) -> T:
        """The logins are the `imagePullSecrets` of the account that upstream's controller has."""
        try:
            Reference.parse(image)
        except InputError as error:
            raise BadReferenceError(
                f"error parsing image reference {quote(image)}: {error}"
            ) from None
        name = f"{controller}-controller-manager"
        account = await self.client.get(kinds.SERVICE_ACCOUNT, name, v1.NAMESPACE)
        secrets = (item.get("name", "") for item in dig(account, "imagePullSecrets", default=()))
        try:
            return await self.puller.pull(read, image, secrets, v1.NAMESPACE)
        except RegistryError as error:
            raise OlmkitError(f"error creating image source: {error}") from error


def retry_delay(failures: int) -> float:
    return min(0.25 * 2.0 ** min(failures, 10), 30)
