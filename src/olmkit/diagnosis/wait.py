"""Superseded by `kube.wait` and `diagnosis.stalls`."""

from collections.abc import Callable

from olmkit import events
from olmkit.diagnosis.scope import Scope
from olmkit.diagnosis.stalls import waiter
from olmkit.kube.client import Client
from olmkit.kube.wait import Deadline, StalledError
from olmkit.kube.watch import View

__all__ = ["Deadline", "StalledError", "wait"]


async def wait(
    client: Client,
    view: View,
    pending: Callable[[], str | None],
    *,
    scope: Scope,
    deadline: Deadline,
    task: events.Task | None = None,
) -> None:
    await waiter(client, scope, deadline).until(view, lambda _: pending(), task)
