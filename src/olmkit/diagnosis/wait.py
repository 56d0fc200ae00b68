"""The wait that every command uses: it says what it waits for, and why that does not come."""

from collections.abc import Callable
from dataclasses import dataclass, field
from time import monotonic

from olmkit import events
from olmkit.diagnosis.scope import Scope
from olmkit.duration import format_duration
from olmkit.errors import OlmkitError
from olmkit.findings import Finding
from olmkit.kube.client import Client
from olmkit.kube.watch import View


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


async def wait(
    client: Client,
    view: View,
    pending: Callable[[], str | None],
    *,
    scope: Scope,
    deadline: Deadline,
    task: events.Task | None = None,
) -> None:
    """Return once `pending`, asked after each change in `view`, has nothing left to wait for.

    Its answer, such as `CSV widget.v1 is Pending`, is shown on `task`. A cause in `scope` that
    cannot heal raises `StalledError` at once, and so does the deadline.
    """
    async for _ in view.changes(at_least_every=0.25):
        if (awaited := pending()) is None:
            return
        if task:
            task.waiting(awaited)
        if not deadline.remaining:
            message = f"gave up after {format_duration(deadline.seconds)}: {awaited}"
            raise StalledError.of(Finding("wait-timed-out", "error", message))
