"""The engine's writes, and how they fail.

None is sent when the cache shows that it would change nothing.
"""

from collections.abc import Iterable
from typing import Any

from olmkit import tasks
from olmkit.api import kinds as olm
from olmkit.engine.runtime.cache import Cache
from olmkit.errors import OlmkitError
from olmkit.kube import kinds
from olmkit.kube.client import Client
from olmkit.kube.errors import ApiError, ClusterError, ConflictError, NotFoundError, NotServedError
from olmkit.kube.transport import is_transient
from olmkit.objects import Kind, Object, is_terminating, name_of, namespace_of, uid_of

_TYPE = ("apiVersion", "kind")


class Writer:
    def __init__(self, client: Client, cache: Cache, cached: Iterable[Kind]) -> None:
        self.client = client
        self._cache = cache
        self._cached = {(kind.api_version, kind.name): kind for kind in cached}

    def using(self, client: Client) -> "Writer":
        return Writer(client, self._cache, self._cached.values())

    def exists(self, wanted: Object) -> bool:
        """Whether the object is in the cache, with the labels and owners wanted."""
        kind = self._cached[wanted["apiVersion"], wanted["kind"]]
        live = self._cache.get(kind, name_of(wanted), namespace_of(wanted))
        return live is not None and satisfies(live["metadata"], wanted["metadata"])

    async def create(self, obj: Object) -> Object:
        is_custom = any(kind.matches(obj) for kind in olm.CUSTOM_KINDS)
        if is_custom and "resourceVersion" not in obj["metadata"]:
            # The API server delays a POST by 2 s while the kind is new, but not an apply.
            return self._remember(await self.client.apply(obj))
        return self._remember(await self.client.create(obj))

    async def update(self, obj: Object) -> Object:
        return self._remember(await self.client.update(obj))

    async def ensure(self, wanted: Object) -> Object:
        """Create the object, or bring the fields that `wanted` sets into line."""
        if live := self._cache.get(*await self._address(wanted)):
            return live if satisfies(live, wanted) else await self.update(_merged(live, wanted))
        try:
            return await self.create(wanted)
        except ConflictError:
            return await self.overwrite(wanted)

    async def ensure_all(self, wanted: Iterable[Object], *, limit: int = 16) -> None:
        await tasks.gather(*map(self.ensure, wanted), limit=limit)

    async def overwrite(self, wanted: Object) -> Object:
        """Update an object that exists, but may not be in the cache."""
        if live := await self.client.get(*await self._address(wanted)):
            refuse_other_uid(live, wanted)
            return await self.update(_merged(live, wanted))
        return await self.create(wanted)

    async def replace(self, wanted: Object) -> Object:
        """Like `overwrite`, but the fields outside `metadata` that `wanted` lacks are removed."""
        live = await self.client.get(*await self._address(wanted))
        if live is None:
            return await self.create(wanted)
        refuse_other_uid(live, wanted)
        kept = {"metadata": live["metadata"]}
        if kinds.SERVICE.matches(live):
            kept["spec"] = {key: it for key, it in live["spec"].items() if key == "clusterIP"}
        return await self.update(_merged(kept | {key: live[key] for key in _TYPE}, wanted))

    async def patch(self, obj: Object, patch: Object, *, if_unchanged: bool = False) -> Object:
        if if_unchanged:
            version = {"resourceVersion": obj["metadata"]["resourceVersion"]}
            patch = patch | {"metadata": patch.get("metadata", {}) | version}
        return self._remember(await self.client.patch(*await self._address(obj), patch=patch))

    async def set_status(self, obj: Object, status: Object) -> Object:
        """Replace the status, leaving out empty fields. It conflicts if `obj` is out of date."""
        status = {key: value for key, value in status.items() if value not in (None, "", [])}
        if status == (obj.get("status") or {}):
            return obj
        written = await self.client.update(obj | {"status": status}, subresource="status")
        return self._remember(written)

    async def delete(self, obj: Object) -> None:
        if not is_terminating(obj):
            await self.client.delete(*await self._address(obj), uid=uid_of(obj))

    async def delete_all(self, objects: Iterable[Object]) -> None:
        await tasks.gather(*map(self.delete, objects))

    async def _address(self, obj: Object) -> tuple[Kind, str, str]:
        kind = self._cached.get((obj["apiVersion"], obj["kind"])) or await self.client.kind_of(obj)
        return kind, name_of(obj), namespace_of(obj)

    def _remember(self, obj: Object) -> Object:
        # ConfigMaps are cached without their content.
        if (obj["apiVersion"], obj["kind"]) in self._cached and not kinds.CONFIG_MAP.matches(obj):
            self._cache.assume(obj)
        return obj


def satisfies(live: Any, wanted: Any) -> bool:
    """Whether `live` has all that `wanted` sets. The server adds defaults and drops empties."""
    if isinstance(wanted, dict):
        fields = live if isinstance(live, dict) else {}
        return all(satisfies(fields.get(key), value) for key, value in wanted.items())
    if isinstance(wanted, list):
        items = live or []
        return len(items) == len(wanted) and all(map(satisfies, items, wanted))
    return not live if wanted is None else bool(live == wanted)


def _merged(live: Object, wanted: Object) -> Object:
    """Other people's labels and annotations survive, as do a Service's address and conditions."""
    metadata = live["metadata"] | wanted["metadata"]
    metadata["resourceVersion"] = live["metadata"]["resourceVersion"]
    for field in ("labels", "annotations"):
        metadata[field] = live["metadata"].get(field, {}) | wanted["metadata"].get(field, {})
    merged = live | wanted | {"metadata": metadata}
    if kinds.SERVICE.matches(live) or olm.OPERATOR_CONDITION.matches(live):
        merged["spec"] = live["spec"] | wanted["spec"]
    return merged


def refuse_other_uid(live: Object, wanted: Object) -> None:
    """The API server reports this as a conflict, but unlike others it would never pass."""
    if (uid := uid_of(wanted)) and uid != uid_of(live):
        fault = f'metadata.uid: Invalid value: "{uid}": field is immutable'
        raise OlmkitError(f'{wanted["kind"]} "{name_of(wanted)}" is invalid: {fault}')


def is_race(error: Exception) -> bool:
    """Whether someone else changed or deleted something first, which the cache will soon show."""
    if isinstance(error, NotServedError):
        return False
    return isinstance(error, ConflictError | NotFoundError) or "being terminated" in str(error)


def is_permanent(error: OlmkitError) -> bool:
    """Whether the object is at fault, so that the same write would fail again."""
    if isinstance(error, ApiError):
        return not (is_race(error) or is_transient(error))
    return not isinstance(error, ClusterError)
