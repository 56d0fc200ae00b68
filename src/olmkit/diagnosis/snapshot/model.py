"""A cluster at one moment, and how much of it is known."""

from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass, field
from datetime import UTC, datetime
from math import inf

from olmkit.objects import Kind, Object, dig, group_of, name_of, namespace_of

EVERYWHERE = ""
"""The namespace of cluster-scoped objects, and in `Snapshot.listed` all namespaces."""
LOG_BYTES = 8 << 10
"""How much of the end of a log is kept."""
REVISION = 3
"""It grows when a snapshot keeps more.

Revision 2 added OLM v1, and a CSV's webhooks and rights. Revision 3 added the marks of Argo CD and
Flux, and what an upgrade of the cluster or a new catalog is judged by.
"""
# Three times the duration of the engine's Lease, since two machines' clocks are compared.
_LAPSED_SECONDS = 45


@dataclass(frozen=True, slots=True)
class Gap:
    """Something that could not be read."""

    what: str
    """A kind's resource name, or a file."""
    why: str
    namespace: str = EVERYWHERE


@dataclass(frozen=True, slots=True)
class Needs:
    """What a bundle asks of Kubernetes. Each pair is an API version, and a kind or a resource."""

    min_kubernetes: str = ""
    ships: tuple[tuple[str, str], ...] = ()
    requires: tuple[tuple[str, str], ...] = ()
    intercepts: tuple[tuple[str, str], ...] = ()
    rights: tuple[tuple[str, str], ...] = ()
    """Here the first of a pair is a group."""


@dataclass
class Contents:
    """Catalogs and bundles, as `contents.py` reduces them."""

    catalogs: dict[str, list[Object]] = field(default_factory=dict)
    """The blobs of each CatalogSource and ClusterCatalog, by its reference."""
    bundles: dict[str, Needs] = field(default_factory=dict)
    """By `contents.key_of`."""
    failures: dict[str, str] = field(default_factory=dict)
    """Why a catalog or a bundle could not be read, by its key above."""


@dataclass
class Snapshot:
    """Objects hold only the fields that `fields.py` lists."""

    now: datetime
    listed: set[tuple[str, str]] = field(default_factory=set)
    """The resource names and namespaces that were read in full.

    For Namespaces themselves, the second part is the name of one that was looked up.
    """
    is_inferred: bool = False
    """Whether `listed` is a guess, as it is for another tool's dump."""
    namespace: str = EVERYWHERE
    """The namespace that it was taken for."""
    revision: int = REVISION
    gaps: list[Gap] = field(default_factory=list)
    logs: dict[tuple[str, str], str] = field(default_factory=dict)
    """The last lines that pods wrote, by namespace and name."""
    kubernetes: str = ""
    """The API server's version, if it was asked."""
    contents: Contents = field(default_factory=Contents)
    """What the catalogs hold. It is read only for a dump, or for a question that needs it."""
    _objects: dict[tuple[str, str], dict[str, dict[str, Object]]] = field(
        default_factory=lambda: defaultdict(dict), repr=False
    )

    def add(self, objects: Iterable[Object]) -> None:
        for obj in objects:
            kind = self._objects[group_of(obj.get("apiVersion", "")), obj["kind"]]
            # PackageManifests share a name when several catalogs have the package.
            catalog = dig(obj, "status", "catalogSource")
            name = f"{catalog}/{name_of(obj)}" if catalog else name_of(obj)
            kind.setdefault(namespace_of(obj), {})[name] = obj

    def all(self, kind: Kind, namespace: str | None = None) -> list[Object]:
        spaces = self._objects.get((kind.group, kind.name), {})
        if namespace is not None:
            return list(spaces.get(namespace, {}).values())
        return [obj for space in sorted(spaces) for obj in spaces[space].values()]

    def get(self, kind: Kind, name: str, namespace: str = EVERYWHERE) -> Object | None:
        return self._objects.get((kind.group, kind.name), {}).get(namespace, {}).get(name)

    def named(self, kind: Kind, name: str, namespace: str = EVERYWHERE) -> Object:
        """The object or, if it is not here, one that has only its name."""
        return self.get(kind, name, namespace) or kind.new(name, namespace)

    def find(self, obj: Object) -> Object:
        """The same for an object of any kind."""
        spaces = self._objects.get((group_of(obj.get("apiVersion", "")), obj["kind"]), {})
        return spaces.get(namespace_of(obj), {}).get(name_of(obj), obj)

    def everything(self) -> list[Object]:
        spaces = (space for kind in self._objects.values() for space in kind.values())
        return [obj for space in spaces for obj in space.values()]

    def covers(self, kind: Kind, namespace: str = EVERYWHERE) -> bool:
        """Whether every such object is known. Only then does absence prove anything."""
        return any((kind.resource, space) in self.listed for space in (namespace, EVERYWHERE))

    def lacks(self, kind: Kind, name: str, namespace: str = EVERYWHERE) -> bool:
        """Whether the object is known not to exist."""
        return self.covers(kind, namespace) and not self.get(kind, name, namespace)

    def since(self, stamp: str | None) -> float:
        """The seconds from a timestamp to the snapshot. An unknown time is long ago."""
        then = moment(stamp)
        return (self.now - then).total_seconds() if then else inf

    def age(self, obj: Object) -> float:
        return self.since(dig(obj, "metadata", "creationTimestamp"))


def moment(stamp: str | None) -> datetime | None:
    try:
        parsed = datetime.fromisoformat(stamp or "")
    except ValueError:
        return None
    return parsed if parsed.tzinfo else parsed.replace(tzinfo=UTC)


def has_lapsed(lease: Object, now: datetime) -> bool:
    """Whether the engine has released its Lease, or has stopped renewing it."""
    renewed = moment(dig(lease, "spec", "renewTime"))
    if not renewed or not dig(lease, "spec", "holderIdentity"):
        return True
    return (now - renewed).total_seconds() > _LAPSED_SECONDS
