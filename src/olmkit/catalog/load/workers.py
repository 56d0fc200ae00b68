"""Parsing on several cores. YAML is the cost of most catalog commands, and holds the GIL."""

import gc
import os
import signal
import sys
import threading
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from typing import TYPE_CHECKING, Self, TypeVar

from olmkit.errors import OlmkitError

if TYPE_CHECKING:
    from concurrent.futures import Executor, Future

T = TypeVar("T")
R = TypeVar("R")


class Workers:
    """A context manager. With a count of one, the work is done in this process."""

    def __init__(self, count: int) -> None:
        self._pool = _start_pool(count) if count > 1 else None

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        if self._pool:
            self._pool.shutdown(cancel_futures=True)

    def map(self, function: Callable[[T], R], items: Iterable[T], *, ahead: int) -> Iterator[R]:
        """The results in order. At most `ahead` wait to be taken, which bounds the memory."""
        if self._pool is None:
            yield from map(function, items)
            return
        from concurrent.futures import BrokenExecutor

        pending: deque[Future[R]] = deque()
        try:
            for item in items:
                pending.append(self._pool.submit(function, item))
                if len(pending) > ahead:
                    yield pending.popleft().result()
            while pending:
                yield pending.popleft().result()
        except BrokenExecutor:
            raise OlmkitError("a worker process was killed, perhaps for lack of memory") from None


def _start_pool(count: int) -> "Executor":
    from concurrent.futures import ProcessPoolExecutor
    from multiprocessing import get_context

    # Forking starts far sooner, but is safe only on Linux and with no other thread running.
    can_fork = sys.platform == "linux" and threading.active_count() == 1
    context = get_context("fork" if can_fork else "spawn")
    return ProcessPoolExecutor(count, context, _exit_with_parent)


def _exit_with_parent() -> None:
    """Leave Ctrl-C to the parent, and end with it however it ends."""
    from multiprocessing import parent_process

    def wait() -> None:
        if parent := parent_process():
            parent.join()
            os._exit(1)

    gc.set_threshold(100_000)  # parsing makes trees, in which the collector finds nothing
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    threading.Thread(target=wait, daemon=True).start()
