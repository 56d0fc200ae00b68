"""Keeping work going for the length of a block: on the caller's event loop, or in a thread."""

import asyncio
import threading
from collections.abc import AsyncIterator, Coroutine, Iterator
from concurrent.futures import Future
from contextlib import AbstractAsyncContextManager, asynccontextmanager, contextmanager, suppress
from typing import Any, TypeVar

T = TypeVar("T")


@asynccontextmanager
async def alongside(*jobs: Coroutine[Any, Any, object]) -> AsyncIterator[None]:
    """Run `jobs` until the block ends. The first failure cancels the rest, and is raised as is."""
    failure = None
    try:
        async with asyncio.TaskGroup() as group:
            running = [group.create_task(job) for job in jobs]
            yield
            for task in running:
                task.cancel()
    except BaseExceptionGroup as failures:
        failure = failures.exceptions[0]
    if failure:
        raise failure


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
