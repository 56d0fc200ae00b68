"""An event loop in a thread, for code that is not asynchronous or that has a loop of its own."""

import asyncio
import threading
from collections.abc import Iterator
from concurrent.futures import Future
from contextlib import AbstractAsyncContextManager, contextmanager, suppress
from typing import TypeVar

T = TypeVar("T")


@contextmanager
def in_thread(manager: AbstractAsyncContextManager[T]) -> Iterator[T]:
    """Enter `manager` on a loop of its own, which keeps running while the caller blocks.

    If it fails in the meantime, the failure is raised when the block ends.
    """
    entered: Future[T] = Future()
    loop = asyncio.new_event_loop()

    async def hold() -> None:
        async with manager as value:
            entered.set_result(value)
            await asyncio.Future()

    def run() -> None:
        with asyncio.Runner(loop_factory=lambda: loop) as runner:
            runner.run(asyncio.wait([holder]))
        if not entered.done():
            entered.cancel()

    holder = loop.create_task(hold())
    thread = threading.Thread(target=run, name="olmkit", daemon=True)
    thread.start()
    try:
        yield entered.result()
    finally:
        with suppress(RuntimeError):  # the loop has closed already
            loop.call_soon_threadsafe(holder.cancel)
        thread.join()
        if not holder.cancelled() and (failure := holder.exception()):
            raise failure from failure.__cause__
