"""Progress as one line for each package: its step and, when that stalls, what it waits for."""

import asyncio
import contextvars
from collections.abc import Iterator
from contextlib import contextmanager

from olmkit import events

# Most waits are over sooner, and a log of them would bury the one that matters.
_REPORT_AFTER_SECONDS = 1.5


@contextmanager
def step_progress(task: events.Task, step: str) -> Iterator[events.Task]:
    """Show the waits of the enclosed work on `task`, and yield a task for the step itself."""
    outside, loop = contextvars.copy_context(), asyncio.get_running_loop()
    timers: list[asyncio.TimerHandle] = []

    def cancel_timers() -> None:
        while timers:
            timers.pop().cancel()

    def report(event: events.Event) -> None:
        match event:
            case events.Started(it) | events.Advanced(it) | events.Finished(it) if (
                it.unit == "bytes"
            ):
                outside.run(events.emit, event)  # a download keeps its own bar
            case events.Waiting(_, text) | events.Started(events.Task(title=text)):
                cancel_timers()
                line = f"{step}: {text}"
                timers.append(
                    loop.call_later(_REPORT_AFTER_SECONDS, task.waiting, line, context=outside)
                )
            case events.Suspected() | events.Noted():
                outside.run(events.emit, event)

    task.waiting(step)
    try:
        with events.listen(report):
            yield events.Task(step)
    finally:
        cancel_timers()


@contextmanager
def without_notes() -> Iterator[None]:
    """Pass on every event of the enclosed work except its notes."""
    outside = contextvars.copy_context()

    def forward(event: events.Event) -> None:
        if not isinstance(event, events.Noted):
            outside.run(events.emit, event)

    with events.listen(forward):
        yield
