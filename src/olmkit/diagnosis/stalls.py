"""Explaining why a wait makes no progress, with the rules of `olmkit doctor`."""

import asyncio
from contextlib import suppress
from functools import partial
from math import inf
from time import monotonic
from typing import NoReturn

from olmkit import events
from olmkit.api import v1
from olmkit.catalog.configmaps import SOURCE
from olmkit.diagnosis.cause import Cause
from olmkit.diagnosis.scope import Scope
from olmkit.findings import Finding, by_severity
from olmkit.kube.client import Client
from olmkit.kube.errors import ClusterError
from olmkit.kube.wait import Deadline, StalledError, Waiter
from olmkit.kube.watch import View
from olmkit.objects import Object, Ref, condition_holds, dig, is_terminating, labels_of, ref

_QUIET_SECONDS = 1.0
"""How long nothing may change before the first diagnosis."""
_AFTER_FAILURE_SECONDS = 0.1
_LONGEST_PAUSE = 5.0
_LAST_DIAGNOSIS_SECONDS = 5.0
_STALE_SECONDS = 1.5
_SHOWN_AFTER = {"error": 1.0, "warning": 5.0}
"""How long a cause must have stood before it is shown. A healthy install passes through many."""

_INSTALL_KINDS = ("Subscription", "InstallPlan", "ClusterServiceVersion", "ClusterExtension")
_BLOCK_DELETION = (
    "olm-pod-unready",
    "olm-engine-stopped",
    "packageserver-unavailable",
    "namespace-stuck-terminating",
    "dead-conversion-webhook",
    "extension-stuck-deleting",
)

_Key = tuple[str, str, float | None]


def waiter(client: Client, scope: Scope, deadline: Deadline, olm: v1.Olm = "v0") -> Waiter:
    """A waiter that explains a stall by the faults in `scope`."""
    return Waiter(client, deadline, partial(StallMonitor, client, scope, deadline, olm=olm))


class StallMonitor:
    """Diagnoses the cluster while a wait is stalled, less often the longer that lasts."""

    def __init__(
        self, client: Client, scope: Scope, deadline: Deadline, view: View, olm: v1.Olm = "v0"
    ) -> None:
        self._olm = olm
        self._client = client
        self._view = view
        self._scope = scope
        self._deadline = deadline
        self._awaited = ""
        self._failures: set[tuple[Ref, str]] = set()
        self._due = monotonic() + _QUIET_SECONDS
        self._pause = _QUIET_SECONDS
        self._rescheduled = asyncio.Event()
        self._first_seen: dict[_Key, float] = {}
        self._shown: set[_Key] = set()
        self._findings: list[Finding] = []

    def notice(self, awaited: str) -> None:
        """Reset the stall timer on progress, and diagnose soon when an object reports a failure."""
        failures = {(ref(obj), why) for obj in self._view.all() if (why := _reported_failure(obj))}
        if failures - self._failures:
            self._due = min(self._due, monotonic() + _AFTER_FAILURE_SECONDS)
            self._pause = _QUIET_SECONDS
            self._rescheduled.set()
        elif awaited != self._awaited and not failures and not self._first_seen:
            self._due = max(self._due, monotonic() + _QUIET_SECONDS)
        self._awaited, self._failures = awaited, failures

    async def run(self) -> NoReturn:
        while True:
            while (delay := self._due - monotonic()) > 0:
                self._rescheduled.clear()
                with suppress(TimeoutError):
                    async with asyncio.timeout(delay):
                        await self._rescheduled.wait()
            self._due = inf
            # The wait's own watch decides whether the cluster is lost.
            with suppress(ClusterError):
                await self._diagnose()
            self._due = min(self._due, monotonic() + self._pause)
            self._pause = min(self._pause * 1.5, _LONGEST_PAUSE)

    async def explain(self) -> list[Finding]:
        with suppress(ClusterError, TimeoutError):
            async with asyncio.timeout(_LAST_DIAGNOSIS_SECONDS):
                await self._diagnose()
        return self._findings

    async def _diagnose(self) -> None:
        # The rules load only now, so a wait that ends in time never pays for them.
        from olmkit.diagnosis.cluster import Cluster
        from olmkit.diagnosis.diagnose import as_finding, root_causes, v1_root_causes
        from olmkit.diagnosis.snapshot.collect import collect
        from olmkit.diagnosis.v1.cluster import V1Cluster

        began = monotonic()
        snapshot = await collect(self._client, self._scope, olm=self._olm, thorough=False)
        cluster = Cluster(snapshot, self._scope)
        roots = v1_root_causes(V1Cluster(cluster)) if self._olm == "v1" else root_causes(cluster)
        causes = {
            (cause.id, ref(cause.subject), cause.lasting_after): cause
            for cause in roots
            if cause.is_blocking and self._is_awaited(cause)
        }
        findings = {key: as_finding(cluster, cause, self._olm) for key, cause in causes.items()}
        self._findings = list(findings.values())
        self._first_seen = {key: self._first_seen.get(key, began) for key in causes}
        for key, cause in causes.items():
            first_seen = self._first_seen[key]
            if cause.lasting_after is not None:
                # The status of an object that is older than the command may be out of date.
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

        A command that starts a catalog or removes an operator may be about to fix that cause.
        """
        if cause.id == "olm-absent":  # a command that needs OLM has checked for it already
            return False
        watched, subject = self._view.all(), cause.subject
        staying = [obj for obj in watched if not is_terminating(obj)]
        if any(obj["kind"] in _INSTALL_KINDS and "spec" in obj for obj in staying):
            return True
        if len(staying) < len(watched):
            return cause.id in _BLOCK_DELETION and cause.lasting_after is None
        is_catalog = subject["kind"] == "CatalogSource" or SOURCE in labels_of(subject)
        is_staged = is_catalog and subject["kind"] == "Deployment"
        if self._scope.olm or is_staged or ref(subject) in map(ref, watched):
            return True
        return cause.lasting_after is None and (is_catalog or cause.id.startswith("olm-"))


def _reported_failure(obj: Object) -> str | None:
    """What an object of OLM's says has gone wrong, whether or not that is still true."""
    phase = dig(obj, "status", "phase")
    if obj["kind"] == "Subscription":
        failures = ("ResolutionFailed", "InstallPlanFailed", "BundleUnpackFailed")
        return next((name for name in failures if condition_holds(obj, name)), None)
    if obj["kind"] == "InstallPlan" and dig(obj, "status", "message"):
        return str(phase)
    return phase if phase == "Failed" else None
