"""Running an operation with its progress on stderr: live on a terminal, plain lines elsewhere."""

import os
import sys
from collections.abc import Coroutine, Iterator
from contextlib import closing, contextmanager
from typing import Any, TypeVar

from olmkit import events
from olmkit.cli.printers.output import echo

T = TypeVar("T")


@contextmanager
def showing_progress() -> Iterator[None]:
    if sys.stderr.isatty() and os.environ.get("TERM") != "dumb":
        from olmkit.cli.printers.live import LiveView

        with closing(LiveView()) as view, events.listen(view.show):
            yield
    else:
        with events.listen(_print_line):
            yield


def run(operation: Coroutine[Any, Any, T]) -> T:
    """Run to the end. SIGTERM cancels it as Ctrl-C does, so that it cleans up."""
    import asyncio
    import signal

    signal.signal(signal.SIGTERM, lambda *_: signal.raise_signal(signal.SIGINT))
    # A shell starts background jobs with SIGINT ignored, and asyncio would leave it so.
    signal.signal(signal.SIGINT, signal.default_int_handler)
    with showing_progress():
        return asyncio.run(operation)


def _print_line(event: events.Event) -> None:
    match event:
        case events.Started(task):
            line = f"{task.title} ..."
        case events.Waiting(task, detail) if detail:
            line = f"{task.title}: {detail}"
        case events.Finished(task, ok, seconds):
            line = f"{task.title}: {'done' if ok else 'stopped'} in {seconds:.1f}s"
        case events.Noted(text):
            line = text
        case events.Suspected(finding):
            line = f"still waiting, {finding.id}: {finding.message}"
        case _:
            return
    echo(line, err=True)
