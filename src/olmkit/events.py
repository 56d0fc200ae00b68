"""Progress. Operations emit events, and whoever runs them decides what to show.

The listener belongs to the context, so concurrent operations can each have their own.
"""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field
from time import monotonic
from typing import Literal

from olmkit.findings import Finding


@dataclass(eq=False, slots=True)
class Task:
    """A piece of work in progress."""

    title: str
    total: int | None = None
    unit: Literal["items", "bytes"] = "items"
    done: int = 0
    detail: str = ""
    began: float = field(default_factory=monotonic)

    def waiting(self, detail: str) -> None:
        """Say what the task waits for now. Saying the same again emits nothing."""
        if detail != self.detail:
            self.detail = detail
            emit(Waiting(self, detail))

    def advance(self, amount: int = 1) -> None:
        self.done += amount
        emit(Advanced(self))


@dataclass(frozen=True, slots=True)
class Started:
    task: Task


@dataclass(frozen=True, slots=True)
class Waiting:
    task: Task
    detail: str


@dataclass(frozen=True, slots=True)
class Advanced:
    task: Task


@dataclass(frozen=True, slots=True)
class Finished:
    task: Task
    ok: bool
    seconds: float


@dataclass(frozen=True, slots=True)
class Noted:
    text: str


@dataclass(frozen=True, slots=True)
class Suspected:
    """A possible cause of a stall, seen while waiting. It may still heal."""

    finding: Finding


Event = Started | Waiting | Advanced | Finished | Noted | Suspected
Listener = Callable[[Event], None]

_listener: ContextVar[Listener | None] = ContextVar("listener", default=None)


def emit(event: Event) -> None:
    if listener := _listener.get():
        listener(event)


def note(text: str) -> None:
    emit(Noted(text))


@contextmanager
def listen(listener: Listener | None) -> Iterator[None]:
    """Send the events of the enclosed work to `listener`, or with None to nobody."""
    token = _listener.set(listener)
    try:
        yield
    finally:
        _listener.reset(token)


@contextmanager
def task(
    title: str, *, total: int | None = None, unit: Literal["items", "bytes"] = "items"
) -> Iterator[Task]:
    current = Task(title, total, unit)
    emit(Started(current))
    ok = False
    try:
        yield current
        ok = True
    finally:
        emit(Finished(current, ok, monotonic() - current.began))
