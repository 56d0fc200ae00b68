"""The wait that every command uses: it says what it waits for, and why that does not come."""

import asyncio
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, field
from math import inf
from time import monotonic
from typing import NoReturn

from olmkit import events
from olmkit.catalog.configmaps import SOURCE
from olmkit.diagnosis.cause import Cause
from olmkit.diagnosis.scope import Scope
from olmkit.duration import format_duration
from olmkit.errors import OlmkitError
from olmkit.findings import Finding, by_severity, has_errors
from olmkit.kube.client import Client
from olmkit.kube.errors import ClusterError
from olmkit.kube.watch import View
from olmkit.objects import Object, Ref, condition_holds, dig, is_terminating, labels_of, ref

_QUIET_SECONDS = 1.0
"""How long nothing may change before the first look."""
_ALARM_SECONDS = 0.1
_LONGEST_PAUSE = 5.0
_LAST_LOOK_SECONDS = 5.0
_STALE_SECONDS = 1.5
_SHOWN_AFTER = {"error": 1.0, "warning": 5.0}
"""How long a cause must have stood before it is shown. A healthy install passes through many."""

_CHAIN = ("Subscription", "InstallPlan", "ClusterServiceVersion")
_HOLD_UP_REMOVALS = (
    "olm-pod-unready",
    "olm-engine-stopped",
    "packageserver-unavailable",
    "namespace-stuck-terminating",
    "dead-conversion-webhook",
)

_Key = tuple[str, str, float | None]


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
    if pending() is None:
        return
    lookout = _Lookout(client, view, scope, deadline)

    async def arrive() -> None:
        async for _ in view.changes():
            if (awaited := pending()) is None:
                return
            lookout.notice(awaited)
            if task:
                task.waiting(awaited)

    arrival, watch = jobs = asyncio.create_task(arrive()), asyncio.create_task(lookout.watch())
    try:
        await asyncio.wait(jobs, timeout=deadline.remaining, return_when=asyncio.FIRST_COMPLETED)
    finally:
        for job in jobs:
            job.cancel()
        await asyncio.gather(*jobs, return_exceptions=True)
    if not arrival.cancelled():
        await arrival  # it raises if a watch was lost
    elif (awaited := pending()) is not None:
        await (lookout.give_up(awaited) if watch.cancelled() else watch)


class _Lookout:
    """Diagnoses beside a wait: never while it moves along, and less often the longer it stalls."""

    def __init__(self, client: Client, view: View, scope: Scope, deadline: Deadline) -> None:
        self._client = client
        self._view = view
        self._scope = scope
        self._deadline = deadline
        self._awaited = ""
        self._complaints: set[tuple[Ref, str]] = set()
        self._due = monotonic() + _QUIET_SECONDS
        self._pause = _QUIET_SECONDS
        self._rescheduled = asyncio.Event()
        self._first_seen: dict[_Key, float] = {}
        self._shown: set[_Key] = set()
        self._findings: list[Finding] = []

    def notice(self, awaited: str) -> None:
        """Progress puts the next look off, and a new complaint in the view brings it on."""
        complaints = {(ref(obj), said) for obj in self._view.all() if (said := _complaint(obj))}
        if complaints - self._complaints:
            self._due, self._pause = min(self._due, monotonic() + _ALARM_SECONDS), _QUIET_SECONDS
            self._rescheduled.set()
        elif awaited != self._awaited and not complaints and not self._first_seen:
            self._due = max(self._due, monotonic() + _QUIET_SECONDS)
        self._awaited, self._complaints = awaited, complaints

    async def watch(self) -> NoReturn:
        while True:
            while (delay := self._due - monotonic()) > 0:
                self._rescheduled.clear()
                with suppress(TimeoutError):
                    async with asyncio.timeout(delay):
                        await self._rescheduled.wait()
            self._due = inf
            # The wait's own watch decides whether the cluster is lost.
            with suppress(ClusterError):
                await self._look()
            self._due = min(self._due, monotonic() + self._pause)
            self._pause = min(self._pause * 1.5, _LONGEST_PAUSE)

    async def give_up(self, awaited: str) -> NoReturn:
        with suppress(ClusterError, TimeoutError):
            async with asyncio.timeout(_LAST_LOOK_SECONDS):
                await self._look()
        message = f"gave up after {format_duration(self._deadline.seconds)}: {awaited}"
        findings = by_severity(self._findings)
        if not has_errors(findings):
            retried = self._client.transport.last_error
            evidence = [f"the last request that was retried: {retried}"] if retried else []
            findings.append(Finding("wait-timed-out", "error", message, evidence=evidence))
        raise StalledError(message, findings=findings)

    async def _look(self) -> None:
        # The rules load only now, so a wait that ends in time never pays for them.
        from olmkit.diagnosis.cluster import Cluster
        from olmkit.diagnosis.diagnose import as_finding, root_causes
        from olmkit.diagnosis.snapshot.collect import collect

        began = monotonic()
        cluster = Cluster(await collect(self._client, self._scope, thorough=False), self._scope)
        causes = {
            (cause.id, ref(cause.subject), cause.lasting_after): cause
            for cause in root_causes(cluster)
            if cause.severity != "info" and self._is_awaited(cause)
        }
        findings = {key: as_finding(cluster, cause) for key, cause in causes.items()}
        self._findings = list(findings.values())
        self._first_seen = {key: self._first_seen.get(key, began) for key in causes}
        for key, cause in causes.items():
            first_seen = self._first_seen[key]
            if cause.lasting_after is not None:
                # An object older than the command may bear a verdict on how things were before.
                is_old = cluster.snapshot.age(cause.subject) > began - self._deadline.began + 1
                sure_at = first_seen + cause.lasting_after + (_STALE_SECONDS if is_old else 0)
                if began >= sure_at:
                    ranked = by_severity([findings[key], *self._findings])
                    raise StalledError(cause.message, findings=ranked)
                self._due = min(self._due, sure_at)
            if key not in self._shown and began - first_seen >= _SHOWN_AFTER[cause.severity]:
                self._shown.add(key)
                events.emit(events.Suspected(findings[key]))

    def _is_awaited(self, cause: Cause) -> bool:
        """Whether a cause bears on this wait, and not on another step of the command.

        A command that starts a catalog or removes an operator may be about to cure that cause.
        """
        if cause.id == "olm-absent":  # a command that needs OLM has checked for it already
            return False
        watched, subject = self._view.all(), cause.subject
        staying = [obj for obj in watched if not is_terminating(obj)]
        if any(obj["kind"] in _CHAIN and "spec" in obj for obj in staying):
            return True
        if len(staying) < len(watched):
            return cause.id in _HOLD_UP_REMOVALS and cause.lasting_after is None
        is_catalog = subject["kind"] == "CatalogSource" or SOURCE in labels_of(subject)
        is_staged = is_catalog and subject["kind"] == "Deployment"
        if self._scope.olm or is_staged or ref(subject) in map(ref, watched):
            return True
        return cause.lasting_after is None and (is_catalog or cause.id.startswith("olm-"))


def _complaint(obj: Object) -> str | None:
    """What an object of OLM's says has gone wrong, whether or not that is still true."""
    phase = dig(obj, "status", "phase")
    if obj["kind"] == "Subscription":
        failures = ("ResolutionFailed", "InstallPlanFailed", "BundleUnpackFailed")
        return next((name for name in failures if condition_holds(obj, name)), None)
    if obj["kind"] == "InstallPlan" and dig(obj, "status", "message"):
        return str(phase)
    return phase if phase == "Failed" else None
