"""Taking turns with other olmkit processes."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from pathlib import Path

from olmkit import events


@asynccontextmanager
async def holding(path: Path, waiting: str) -> AsyncIterator[None]:
    """Hold a lock that ends with its process. `waiting` is shown while another process has it."""
    import filelock

    lock = filelock.AsyncFileLock(path)
    try:
        await lock.acquire(blocking=False)
    except filelock.Timeout:
        with events.task(waiting):
            await lock.acquire()
    try:
        yield
    finally:
        await lock.release()
