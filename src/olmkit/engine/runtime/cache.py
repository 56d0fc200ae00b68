"""The engine's informer cache, which also holds its own writes before a watch reports them."""

import asyncio
from collections import defaultdict
from collections.abc import Callable, Mapping

from olmkit.objects import Kind, Object, dig, labels_of, name_of, namespace_of, uid_of

Key = tuple[str, str]
"""A namespace, empty for a cluster-scoped object, and a name."""

_ASSUME_SECONDS = 30


def key_of(obj: Object) -> Key:
    return namespace_of(obj), name_of(obj)


def _revision(obj: Object | None) -> int:
    return int(dig(obj, "metadata", "resourceVersion", default=0))


class Cache:
    """Objects by name, namespace and label. They are shared: copy one before changing it.

    A watch lags behind the response to a write. A reconciler that read the older state would do
    its work twice, so the response is used until the watch catches up.
    """

    def __init__(self, on_change: Callable[[Object | None, Object | None], None]) -> None:
        self._on_change = on_change
        self._objects: dict[str, dict[Key, Object]] = defaultdict(dict)
        self._index: dict[tuple[str, ...], dict[Key, Object]] = {}
        self._watched: dict[tuple[str, Key], Object] = {}
        self._deleted: set[str] = set()

    def get(self, kind: Kind, name: str, namespace: str = "") -> Object | None:
        return self._objects[kind.name].get((namespace if kind.namespaced else "", name))

    def by_key(self, kind: Kind, key: Key) -> Object | None:
        return self.get(kind, key[1], key[0])

    def all(self, kind: Kind, namespace: str | None = None) -> list[Object]:
        if namespace is None:
            return list(self._objects[kind.name].values())
        return list(self._index.get((kind.name, namespace), {}).values())

    def labelled(self, kind: Kind, labels: Mapping[str, str]) -> list[Object]:
        groups = (self._index.get((kind.name, *label), {}) for label in labels.items())
        fewest = min(groups, key=len)
        return [obj for obj in fewest.values() if labels.items() <= labels_of(obj).items()]

    def observe(self, before: Object | None, after: Object | None) -> None:
        """Take an event from a watch."""
        if after is not None:
            slot = after["kind"], key_of(after)
            self._watched[slot] = _stripped(after)
            if _revision(after) >= _revision(self._objects[slot[0]].get(slot[1])):
                self._set(*slot, after)
        elif before is not None:
            slot, uid = (before["kind"], key_of(before)), uid_of(before)
            self._watched.pop(slot, None)
            self._deleted.add(uid)
            asyncio.get_running_loop().call_later(_ASSUME_SECONDS, self._deleted.discard, uid)
            if dig(self._objects[slot[0]].get(slot[1]), "metadata", "uid") == uid:
                self._set(*slot, None)

    def assume(self, obj: Object) -> None:
        """Store the response to a write, unless the watch has reported something newer."""
        kind, key = obj["kind"], key_of(obj)
        newer = _revision(obj) > _revision(self._objects[kind].get(key))
        if newer and uid_of(obj) not in self._deleted:
            self._set(kind, key, _stripped(obj))
            asyncio.get_running_loop().call_later(_ASSUME_SECONDS, self._expire, obj)

    def touch(self, obj: Object) -> None:
        """Trigger the controllers that watch an object, although the object has not changed."""
        self._on_change(None, obj)

    def _expire(self, obj: Object) -> None:
        """Drop a response that no watch has confirmed, since the object was deleted meanwhile."""
        kind, key = obj["kind"], key_of(obj)
        if self._objects[kind].get(key) is obj:
            self._set(kind, key, self._watched.get((kind, key)))

    def _set(self, kind: str, key: Key, obj: Object | None) -> None:
        before = self._objects[kind].pop(key, None)
        for term in _terms(before):
            del self._index[term][key]
            if not self._index[term]:
                del self._index[term]
        if obj is not None:
            self._objects[kind][key] = obj
            for term in _terms(obj):
                self._index.setdefault(term, {})[key] = obj
        if _revision(before) != _revision(obj):
            self._on_change(before, obj)


def _terms(obj: Object | None) -> list[tuple[str, ...]]:
    if obj is None:
        return []
    kind = obj["kind"]
    return [(kind, namespace_of(obj)), *((kind, *label) for label in labels_of(obj).items())]


def _stripped(obj: Object) -> Object:
    """Drop, in place, the bulk that no controller reads from the cache."""
    obj["metadata"].pop("managedFields", None)
    if obj["kind"] == "CustomResourceDefinition":
        for version in dig(obj, "spec", "versions", default=()):
            version.pop("schema", None)
    return obj
