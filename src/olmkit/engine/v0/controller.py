"""The Engine that v0's controllers share, and the common triggers."""

from collections.abc import AsyncIterator, Awaitable, Callable, Iterable, Mapping
from contextlib import asynccontextmanager
from dataclasses import dataclass, replace

from olmkit.api import keys
from olmkit.api import kinds as olm
from olmkit.engine.runtime.cache import Cache, Key, key_of
from olmkit.engine.runtime.manager import Controller
from olmkit.engine.runtime.writer import Writer
from olmkit.engine.v0 import meta
from olmkit.engine.v0.catalogs.store import CatalogStore
from olmkit.kube import kinds
from olmkit.kube.client import Client
from olmkit.objects import Kind, Object, dig, is_terminating, labels_of, namespace_of, owners_of


@dataclass(frozen=True)
class Engine:
    """The clients and caches that every reconciler is given."""

    client: Client
    cache: Cache
    writer: Writer
    catalogs: CatalogStore
    kubernetes: str
    """The API server's version."""

    def csvs(self, namespace: str | None = None) -> list[Object]:
        """CSVs, without the copies."""
        return [csv for csv in self.cache.all(olm.CSV, namespace) if not keys.is_copy(csv)]

    def csv(self, key: Key) -> Object | None:
        csv = self.cache.by_key(olm.CSV, key)
        return None if csv is None or keys.is_copy(csv) else csv

    def group(self, namespace: str) -> Object | None:
        """The namespace's OperatorGroup, if it has exactly one."""
        groups = self.cache.all(olm.OPERATOR_GROUP, namespace)
        return groups[0] if len(groups) == 1 else None

    def owned(self, owner: Object, *of_kinds: Kind) -> list[Object]:
        """The objects whose labels name this owner."""
        labels = meta.owner_labels(owner)
        return [obj for kind in of_kinds for obj in self.cache.labelled(kind, labels)]

    def is_namespace_terminating(self, namespace: str) -> bool:
        """Whether the namespace is being deleted, and so takes no new objects."""
        return is_terminating(self.cache.get(kinds.NAMESPACE, namespace) or {})

    @asynccontextmanager
    async def writer_for(self, group: Object) -> AsyncIterator[Writer]:
        """A writer with the rights of the group's ServiceAccount, if it names one."""
        account = dig(group, "spec", "serviceAccountName")
        if not account:
            yield self.writer
            return
        config = self.client.config
        user = {key: value for key, value in config.user.items() if not key.startswith("as-")}
        user["as"] = f"system:serviceaccount:{namespace_of(group)}:{account}"
        async with Client(replace(config, user=user), manager=self.client.manager) as scoped:
            yield self.writer.using(scoped)


Reconcile = Callable[[Engine, Key], Awaitable[float | None]]
Trigger = Callable[[Engine, Object], Iterable[Key]]
"""Maps a changed object to the keys to reconcile. It is called with the old and the new object."""


def controller(
    name: str, triggers: Mapping[Kind, Trigger], *, workers: int = 8, delay: float = 0
) -> Callable[[Reconcile], Controller[Engine]]:
    """Decorate a function that rereads the state behind a key, and writes only what differs.

    `delay` is how long to batch changes before reconciling, where nothing waits for the result.
    """
    return lambda reconcile: Controller(name, reconcile, dict(triggers.items()), workers, delay)


def itself(_: Engine, obj: Object) -> list[Key]:
    return [key_of(obj)]


def its_namespace(_: Engine, obj: Object) -> list[Key]:
    return [("", namespace_of(obj))]


def all_in_namespace(kind: Kind) -> Trigger:
    """Every object of a kind in the namespace of the one that changed."""
    return lambda engine, obj: map(key_of, engine.cache.all(kind, namespace_of(obj)))


def owners(kind: Kind) -> Trigger:
    """The owners of a kind that the object names, by reference or by label."""

    def trigger(_: Engine, obj: Object) -> Iterable[Key]:
        for owner in owners_of(obj):
            if owner["kind"] == kind.name:
                yield namespace_of(obj), owner["name"]
        labels = labels_of(obj)
        if labels.get(keys.OWNER_KIND) == kind.name:
            yield labels.get(keys.OWNER_NAMESPACE, ""), labels.get(keys.OWNER, "")

    return trigger
