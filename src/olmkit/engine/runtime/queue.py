"""A work queue of keys to reconcile, with exponential backoff."""

import asyncio
import logging
from collections.abc import Awaitable, Callable

from olmkit import events
from olmkit.engine.runtime.cache import Key
from olmkit.engine.runtime.writer import is_race
from olmkit.errors import OlmkitError

_FIRST_RETRY = 0.02
_LONGEST_RETRY = 30.0
_QUIET_RACES = 9

_log = logging.getLogger(__name__)


class Queue:
    """Runs `reconcile` for each key added: never twice at once, and again if added meanwhile.

    A reconciler returns None, or the seconds after which it wants to run again. One that raises
    is retried with a growing delay.
    """

    def __init__(self, name: str, reconcile: Callable[[Key], Awaitable[float | None]]) -> None:
        self._name = name
        self._reconcile = reconcile
        self._ready: asyncio.Queue[Key] = asyncio.Queue()
        self._due: set[Key] = set()
        self._running: set[Key] = set()
        self._timers: dict[Key, asyncio.TimerHandle] = {}
        self._failures: dict[Key, int] = {}

    def add(self, key: Key, delay: float = 0) -> None:
        """Of several delays for one key, the one that ends first holds."""
        if key in self._due:
            return
        loop = asyncio.get_running_loop()
        if timer := self._timers.get(key):
            if delay and timer.when() <= loop.time() + delay:
                return
            self._timers.pop(key).cancel()
        if delay:
            self._timers[key] = loop.call_later(delay, self.add, key)
            return
        self._due.add(key)
        if key not in self._running:
            self._ready.put_nowait(key)

    async def work(self) -> None:
        """One worker. It ends only when cancelled."""
        while True:
            key = await self._ready.get()
            self._due.remove(key)
            self._running.add(key)
            delay = await self._attempt(key)
            self._running.remove(key)
            if key in self._due:
                self._ready.put_nowait(key)
            elif delay is not None:
                self.add(key, max(delay, _FIRST_RETRY))

    async def _attempt(self, key: Key) -> float | None:
        try:
            delay = await self._reconcile(key)
        except Exception as error:  # one bad object must not stop the others
            failures = self._failures[key] = self._failures.get(key, 0) + 1
            self._report(key, error, failures)
            return min(_FIRST_RETRY * 2.0 ** min(failures - 1, 20), _LONGEST_RETRY)
        self._failures.pop(key, None)
        return delay

    def _report(self, key: Key, error: Exception, failures: int) -> None:
        """Report a failure once. A conflict is routine, so it is reported only if it persists."""
        subject = f"{self._name} {'/'.join(filter(None, key))}"
        _log.debug("%s failed", subject, exc_info=error)
        if failures == (_QUIET_RACES if is_race(error) else 1):
            cause = error if isinstance(error, OlmkitError) else repr(error)
            events.note(f"retrying {subject}: {cause}")
