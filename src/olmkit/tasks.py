"""Concurrency whose failures stay plain exceptions."""

import asyncio
from collections.abc import Awaitable, Collection
from typing import Any, TypeVar

T = TypeVar("T")


async def gather(*jobs: Awaitable[T], limit: int = 16) -> list[T]:
    """Await a few at a time. The first failure cancels the rest, and is raised as it is."""
    slots = asyncio.Semaphore(limit)

    async def run(job: Awaitable[T]) -> T:
        async with slots:
            return await job

    tasks = [asyncio.ensure_future(run(job)) for job in jobs]
    try:
        return await asyncio.gather(*tasks)
    finally:
        await cancel(tasks)
        for job in jobs:
            if asyncio.iscoroutine(job):
                job.close()  # one that never started would warn


async def cancel(tasks: Collection[asyncio.Task[Any]]) -> None:
    """Cancel the tasks, and wait until they have ended, however they end."""
    for task in tasks:
        task.cancel()
    await asyncio.gather(*tasks, return_exceptions=True)
