"""Runs controllers, and the watches that trigger them."""

import asyncio
from collections.abc import Awaitable, Callable, Coroutine, Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from math import inf
from typing import Any, Generic, TypeVar

from olmkit import events, http, tasks
from olmkit.engine.runtime.cache import Cache, Key
from olmkit.engine.runtime.queue import Queue
from olmkit.kube.client import Client
from olmkit.kube.errors import ClusterError
from olmkit.kube.watch import Reflector, Selection
from olmkit.objects import Kind, Object

E = TypeVar("E")
"""What the controllers of one engine share."""


@dataclass(frozen=True)
class Controller(Generic[E]):
    name: str
    reconcile: Callable[[E, Key], Awaitable[float | None]]
    """Rereads the state behind a key, and writes only what differs."""
    triggers: Mapping[Kind | None, Callable[[E, Object], Iterable[Key]]]
    """Each maps a changed object to the keys to reconcile. None stands for every watched kind.

    It is called with the old and with the new object.
    """
    workers: int = 8
    delay: float = 0
    """How long to batch changes before reconciling, where nothing waits for the result."""


class Manager:
    """Use it with `aclosing`."""

    def __init__(self, client: Client) -> None:
        self.cache = Cache(self._dispatch)
        self._client = client
        self._triggers: list[
            tuple[str | None, Callable[[Object], Iterable[Key]], Queue, float]
        ] = []
        self._reflectors: dict[Kind, tuple[Reflector, asyncio.Task[None]]] = {}
        self._tasks: list[asyncio.Task[None]] = []

    async def start(
        self, engine: E, controllers: Iterable[Controller[E]], watched: Sequence[Selection]
    ) -> None:
        """The controllers begin once the cache holds all that is watched."""
        queues = [(it, Queue(it.name, partial(it.reconcile, engine))) for it in controllers]
        self._triggers += (
            (kind.name if kind else None, partial(trigger, engine), queue, controller.delay)
            for controller, queue in queues
            for kind, trigger in controller.triggers.items()
        )
        await self.watch(watched)
        for controller, queue in queues:
            for _ in range(controller.workers):
                self.spawn(queue.work())

    async def watch(self, selections: Sequence[Selection]) -> None:
        """Watch the kinds that are not watched yet, and return once they are all in the cache."""
        for selection in selections:
            if selection.kind not in self._reflectors:
                reflector = Reflector(self._client, selection, self.cache.observe)
                task = self.spawn(_reflect(reflector, reports_outages=not self._reflectors))
                self._reflectors[selection.kind] = reflector, task
        for selection in selections:
            reflector, task = self._reflectors[selection.kind]
            await reflector.synced.wait()
            if task.done():
                del self._reflectors[selection.kind]
                task.result()

    def spawn(self, job: Coroutine[Any, Any, None]) -> asyncio.Task[None]:
        self._tasks.append(asyncio.create_task(job))
        return self._tasks[-1]

    async def aclose(self) -> None:
        await tasks.cancel(self._tasks)

    def _dispatch(self, before: Object | None, after: Object | None) -> None:
        for obj in filter(None, (before, after)):
            for kind, trigger, queue, delay in self._triggers:
                for key in trigger(obj) if kind in (None, obj["kind"]) else ():
                    queue.add(key, delay)


async def _reflect(reflector: Reflector, *, reports_outages: bool) -> None:
    """Run a reflector. After its first list, it is restarted whenever it fails.

    An outage breaks every watch, so only one of them reports it.
    """
    backoff = http.Backoff(inf, longest=10)
    while True:
        try:
            await reflector.run()
        except Exception as error:
            if not reflector.synced.is_set():
                reflector.synced.set()  # so that `watch` goes on, and raises the error
                raise
            if reports_outages or not isinstance(error, ClusterError):
                events.note(f"watching {reflector.selection.kind.plural} again after: {error}")
            await backoff.pause()
