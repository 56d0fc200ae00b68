"""Local copies of a cluster's objects, kept current by watches."""

import asyncio
from collections.abc import AsyncIterator, Callable, Iterator
from contextlib import aclosing, asynccontextmanager, suppress
from dataclasses import dataclass
from math import inf
from time import monotonic

import msgspec

from olmkit import http, tasks
from olmkit.kube.client import Client, Labels, accepting, collection, selecting, typed
from olmkit.kube.errors import ApiError, NotServedError, UnreachableError
from olmkit.kube.transport import Request, is_transient, retry_after
from olmkit.objects import Kind, Object, dig, name_of, namespace_of

OnChange = Callable[[Object | None, Object | None], None]
"""Takes an object before and after a change; None where it did not or does not exist."""

# The server ends each watch before the transport takes its silence for a dead connection.
_WATCH_SECONDS = 60
# The end of a watch that lasted this long resets the backoff.
_SETTLED_SECONDS = 1


@dataclass(frozen=True)
class Selection:
    """The objects to watch. A namespace of None means all of them."""

    kind: Kind
    namespace: str | None = None
    labels: Labels = None
    fields: str | None = None
    metadata_only: bool = False

    @classmethod
    def named(
        cls, kind: Kind, name: str, namespace: str | None = None, *, metadata_only: bool = False
    ) -> "Selection":
        escaped = name.replace("\\", "\\\\").replace(",", "\\,").replace("=", "\\=")
        return cls(kind, namespace, fields=f"metadata.name={escaped}", metadata_only=metadata_only)


class Reflector:
    """A selection's objects. They are shared: copy one before changing it.

    It lists, then watches; resumes a broken watch where it stopped; and lists again when the
    server has forgotten that point. A kind that is not served is empty until it is.
    """

    def __init__(self, client: Client, selection: Selection, on_change: OnChange) -> None:
        self.selection = selection
        self.synced = asyncio.Event()
        self._client = client
        self._on_change = on_change
        self._query = selecting(selection.labels, selection.fields)
        self._objects: dict[tuple[str, str], Object] = {}
        self._version = ""
        self._opened = inf

    def __iter__(self) -> Iterator[Object]:
        return iter(list(self._objects.values()))

    def get(self, name: str, namespace: str = "") -> Object | None:
        return self._objects.get((namespace if self.selection.kind.namespaced else "", name))

    async def run(self) -> None:
        """Keep the copy current until cancelled, or until the cluster is lost for good."""
        idle = http.Backoff(inf, longest=0.5)
        chosen = self.selection
        while True:
            try:
                items, self._version = await self._client.list_at(
                    chosen.kind, chosen.namespace, self._query, metadata_only=chosen.metadata_only
                )
                self._replace(items)
                await self._follow()
            except NotServedError:
                self._replace([])
            await idle.pause()

    def _replace(self, items: list[Object]) -> None:
        listed = {(namespace_of(item), name_of(item)): item for item in items}
        for key in self._objects.keys() - listed.keys():
            self._store(key, None)
        for key, item in listed.items():
            known = dig(self._objects.get(key), "metadata", "resourceVersion")
            if known is None or known != dig(item, "metadata", "resourceVersion"):
                self._store(key, item)
        self.synced.set()

    def _store(self, key: tuple[str, str], obj: Object | None) -> None:
        before = self._objects.pop(key, None)
        if obj is not None:
            self._objects[key] = obj
        if before is not None or obj is not None:
            self._on_change(before, obj)

    async def _follow(self) -> None:
        """Watch until only a new list can say what happened."""
        backoff = http.Backoff(self._client.retry_timeout)
        while True:
            wait, self._opened = None, inf
            try:
                await self._stream()
            except UnreachableError as error:
                self._client.transport.last_error = error
            except ApiError as error:
                if error.status == 410:
                    return
                if not is_transient(error):
                    raise
                wait = retry_after(error)
            if monotonic() - self._opened > _SETTLED_SECONDS:
                backoff = http.Backoff(self._client.retry_timeout)
            elif not await backoff.pause(wait):
                return  # the list will fail with the reason, or find the server well again

    async def _stream(self) -> None:
        chosen = self.selection
        query = {
            **self._query,
            "watch": "true",
            "resourceVersion": self._version,
            "allowWatchBookmarks": "true",
            "timeoutSeconds": _WATCH_SECONDS,
        }
        path = collection(chosen.kind, chosen.namespace)
        request = Request("GET", path, query, accept=accepting(chosen.metadata_only))
        async with self._client.transport.open(request) as reply:
            self._opened = monotonic()
            # Split by hand: an event for a CRD is longer than aiohttp lets a line be.
            pending = bytearray()
            async for chunk in reply.content.iter_any():
                pending += chunk
                if b"\n" in chunk:
                    *lines, pending = pending.split(b"\n")
                    for line in filter(None, lines):
                        self._handle(line)

    def _handle(self, line: bytearray) -> None:
        try:
            event = msgspec.json.decode(line)
        except msgspec.DecodeError:
            raise ApiError(502, "a proxy broke into the watch") from None
        obj = event["object"]
        if event["type"] == "ERROR":
            raise ApiError(obj.get("code", 500), obj.get("message", "the watch failed"), obj)
        self._version = obj["metadata"]["resourceVersion"]
        if event["type"] != "BOOKMARK":
            current = None if event["type"] == "DELETED" else typed(obj, self.selection.kind)
            self._store((namespace_of(obj), name_of(obj)), current)


class View:
    """Several reflectors, and a way to wait for any of them to change."""

    def __init__(self, client: Client, on_change: OnChange | None) -> None:
        self._client = client
        self._on_change = on_change
        self._reflectors: dict[Reflector, asyncio.Task[None]] = {}
        self._changed = asyncio.Event()
        self._failure: BaseException | None = None

    async def add(self, *selections: Selection) -> None:
        """Watch these too. It returns once they have been listed."""
        reflectors = [Reflector(self._client, selection, self._notice) for selection in selections]
        for reflector in reflectors:
            self._reflectors[reflector] = asyncio.create_task(self._run(reflector))
        for reflector in reflectors:
            await reflector.synced.wait()
            self._check()

    def all(self, kind: Kind | None = None) -> list[Object]:
        return [obj for reflector in self._of(kind) for obj in reflector]

    def get(self, kind: Kind, name: str, namespace: str = "") -> Object | None:
        return next(filter(None, (it.get(name, namespace) for it in self._of(kind))), None)

    async def changes(self, *, at_least_every: float | None = None) -> AsyncIterator[None]:
        """Yield now, and again whenever something has changed. It raises if a watch is lost."""
        while True:
            self._check()
            changed = self._changed
            yield
            with suppress(TimeoutError):
                async with asyncio.timeout(at_least_every):
                    await changed.wait()

    async def until(self, done: Callable[[], object], *, timeout: float | None = None) -> bool:
        """Wait until `done` returns something true. False if the timeout came first."""
        with suppress(TimeoutError):
            async with asyncio.timeout(timeout):
                async for _ in self.changes():
                    if done():
                        return True
        return False

    async def aclose(self) -> None:
        await tasks.cancel(self._reflectors.values())

    def _of(self, kind: Kind | None) -> Iterator[Reflector]:
        return (it for it in self._reflectors if kind in (None, it.selection.kind))

    async def _run(self, reflector: Reflector) -> None:
        try:
            await reflector.run()
        except Exception as error:
            self._failure = self._failure or error
            reflector.synced.set()
            self._wake()

    def _notice(self, before: Object | None, after: Object | None) -> None:
        if self._on_change:
            self._on_change(before, after)
        self._wake()

    def _wake(self) -> None:
        self._changed.set()
        self._changed = asyncio.Event()

    def _check(self) -> None:
        if self._failure:
            raise self._failure


@asynccontextmanager
async def watching(
    client: Client, *selections: Selection, on_change: OnChange | None = None
) -> AsyncIterator[View]:
    """A view that is complete on entry and current until exit."""
    async with aclosing(View(client, on_change)) as view:
        await view.add(*selections)
        yield view
