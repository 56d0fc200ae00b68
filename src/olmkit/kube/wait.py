"""The wait that every command uses. It says what it waits for, and why that does not happen."""

import asyncio
from collections.abc import AsyncIterator, Callable, Iterable, Sequence
from contextlib import asynccontextmanager, suppress
from dataclasses import dataclass, field, replace
from time import monotonic
from typing import NoReturn, Protocol

from olmkit import events, tasks
from olmkit.duration import format_duration
from olmkit.errors import OlmkitError
from olmkit.findings import Finding, by_severity, has_errors
from olmkit.kube import readiness
from olmkit.kube.client import Client
from olmkit.kube.errors import NotServedError
from olmkit.kube.watch import Selection, View, watching
from olmkit.objects import Kind, Object, dig, name_of, namespace_of, ref, uid_of

# A wait that runs out of time needs a little more to find out why.
_DIAGNOSIS_SECONDS = 10

Pending = Callable[[View], str | None]
"""Says what is still awaited, such as `CSV widget.v1 is Pending`, or None once nothing is."""


class StalledError(OlmkitError):
    """A wait ended without what it waited for. `findings` is never empty."""


@dataclass(frozen=True, slots=True)
class Deadline:
    """A command's `--timeout`, shared by all its waits. It runs from when it is made."""

    seconds: float
    began: float = field(default_factory=monotonic)

    @property
    def remaining(self) -> float:
        return max(self.began + self.seconds - monotonic(), 0)


class Monitor(Protocol):
    """Explains why one wait makes no progress. `diagnosis.stalls` implements it."""

    def notice(self, awaited: str) -> None:
        """Take note that the view has changed, and of what is still awaited."""

    async def run(self) -> NoReturn:
        """Run beside the wait, and raise `StalledError` for a fault that cannot heal."""

    async def explain(self) -> list[Finding]:
        """What holds the wait up, now that the deadline has passed."""


@dataclass(frozen=True, slots=True)
class Waiter:
    """Waits on a cluster until a deadline. `diagnosis.stalls.waiter` makes one.

    Each wait shows what is pending on its `task`. It raises `StalledError` at the deadline, or as
    soon as the monitor finds a fault that cannot heal.
    """

    client: Client
    deadline: Deadline
    monitor: Callable[[View], Monitor]

    async def until(self, view: View, pending: Pending, task: events.Task | None = None) -> None:
        """Return once `pending`, which is asked after each change in the view, returns None."""
        if pending(view) is None:
            return
        monitor = self.monitor(view)

        async def follow() -> None:
            async for _ in view.changes():
                if (awaited := pending(view)) is None:
                    return
                monitor.notice(awaited)
                if task:
                    task.waiting(awaited)

        jobs = asyncio.create_task(follow()), asyncio.create_task(monitor.run())
        following, monitoring = jobs
        try:
            seconds = self.deadline.remaining
            await asyncio.wait(jobs, timeout=seconds, return_when=asyncio.FIRST_COMPLETED)
        finally:
            await tasks.cancel(jobs)
        if not following.cancelled():
            await following  # it raises if a watch was lost
        elif (awaited := pending(view)) is not None:
            await (self._give_up(monitor, awaited) if monitoring.cancelled() else monitoring)

    async def watch(
        self, selections: Iterable[Selection], pending: Pending, task: events.Task | None = None
    ) -> View:
        """Like `until`, with watches of its own. The view that it returns no longer changes."""
        async with watching(self.client, *selections) as view:
            await self.until(view, pending, task)
        return view

    async def until_ready(self, objects: Iterable[Object], task: events.Task | None = None) -> None:
        """Return once each object exists and is ready, as `readiness.pending` judges it."""
        addresses = [await self.client.address_of(obj) for obj in objects]

        def pending(view: View) -> str | None:
            for kind, name, namespace in addresses:
                if not (live := view.get(kind, name, namespace)):
                    return f"{kind.name} {name} is missing"
                if awaited := readiness.describe(live):
                    return awaited
            return None

        await self.watch((Selection.named(*address) for address in addresses), pending, task)

    async def until_gone(self, objects: Sequence[Object], task: events.Task | None = None) -> None:
        """Return once these objects are gone. A new object with the same name does not count."""

        def pending(view: View) -> str | None:
            if not (left := remaining(view, objects)):
                return None
            finalizers = ", ".join(dig(left[0], "metadata", "finalizers", default=()))
            text = f"{ref(left[0])} {f'is held by {finalizers}' if finalizers else 'still exists'}"
            return f"{text}, and {len(left) - 1} more remain" if left[1:] else text

        await self.watch(await covering(self.client, objects), pending, task)

    async def _give_up(self, monitor: Monitor, awaited: str) -> NoReturn:
        message = f"gave up after {format_duration(self.deadline.seconds)}: {awaited}"
        findings = by_severity(await monitor.explain())
        if not has_errors(findings):
            retried = self.client.transport.last_error
            evidence = [f"the last request that was retried: {retried}"] if retried else []
            findings.append(Finding("wait-timed-out", "error", message, evidence=evidence))
        raise StalledError(message, findings=findings)


async def covering(client: Client, objects: Iterable[Object]) -> list[Selection]:
    """Selections that show the metadata of all these objects, with one watch for each kind."""
    by_kind: dict[Kind, list[Object]] = {}
    for obj in objects:
        with suppress(NotServedError):  # it went with its CRD
            by_kind.setdefault(await client.kind_of(obj), []).append(obj)
    selections = []
    for kind, found in by_kind.items():
        namespace = namespace_of(found[0]) if len(set(map(namespace_of, found))) == 1 else None
        one = Selection.named(kind, name_of(found[0]), namespace, metadata_only=True)
        selections.append(replace(one, fields=None) if found[1:] else one)
    return selections


def remaining(view: View, objects: Iterable[Object]) -> list[Object]:
    """The current state of those of the objects that are still in the view."""
    uids = {uid_of(obj) for obj in objects}
    return [obj for obj in view.all() if uid_of(obj) in uids]


@asynccontextmanager
async def limited(client: Client, deadline: Deadline) -> AsyncIterator[Client]:
    """A client that retries until the deadline, in a block that cannot outlast it by much."""
    try:
        async with asyncio.timeout(deadline.remaining + _DIAGNOSIS_SECONDS):
            yield client.using(retry_timeout=deadline.remaining)
    except TimeoutError:
        error = client.transport.last_error
        message = f"gave up after {format_duration(deadline.seconds)}: {error or 'no answer'}"
        raise StalledError.of(Finding("wait-timed-out", "error", message)) from None
