"""Watching an operator's code while a test does its own work."""

import asyncio
from collections.abc import AsyncIterator, Sequence
from contextlib import asynccontextmanager
from typing import Self

from olmkit import events, tasks
from olmkit.errors import OlmkitError
from olmkit.findings import Finding, by_severity, has_errors, ignoring
from olmkit.testing.running.operator import RunningOperator


@asynccontextmanager
async def judged(operator: RunningOperator, *, rules: bool = True) -> AsyncIterator[None]:
    """Watch the operator for the block, and raise the errors that the user has not accepted.

    Without `rules`, a forbidden request is raised only to explain another failure.
    """
    failures: Sequence[Finding] = ()
    try:
        async with operator.watched(events.Task(operator.bundle.name)):
            yield
    except OlmkitError as error:
        if not (failures := error.findings):
            raise
    found = await operator.report(failures, rules=rules or bool(failures))
    findings = by_severity(ignoring(found, operator.terms.ignore))
    if failures or has_errors(findings):
        raise OlmkitError(findings[0].message, findings=findings)


class RunningCommand:
    """Keeps a local operator running in a task of its own, between the calls of a test."""

    def __init__(self, operator: RunningOperator) -> None:
        self._started: asyncio.Future[None] = asyncio.get_running_loop().create_future()
        self._is_over = asyncio.Event()
        self._task = asyncio.create_task(self._run(operator))

    @classmethod
    async def start(cls, operator: RunningOperator) -> Self:
        """Return once the operator has started."""
        self = cls(operator)
        try:
            await asyncio.wait([self._started, self._task], return_when=asyncio.FIRST_COMPLETED)
        finally:
            if not self._started.done():
                await self.kill()
        if not self._started.done():
            self._task.result()
        return self

    async def failure(self) -> None:
        """Raise when the operator fails."""
        await asyncio.shield(self._task)

    async def stop(self) -> None:
        """End the process, and raise what it has done wrong."""
        self._is_over.set()
        await self._task

    async def kill(self) -> None:
        await tasks.cancel([self._task])

    async def _run(self, operator: RunningOperator) -> None:
        async with judged(operator):
            self._started.set_result(None)
            await self._is_over.wait()
            await operator.until_healthy(events.Task(operator.bundle.name))
