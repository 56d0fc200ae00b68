"""Watching an operator's pods for the failures that waiting will not heal."""

from collections import defaultdict
from collections.abc import AsyncGenerator, Iterator
from dataclasses import dataclass, field, replace
from time import monotonic

from olmkit import sandbox
from olmkit.diagnosis.cause import quote
from olmkit.diagnosis.pods import Fault, PodFailure, container_statuses
from olmkit.findings import Finding, FindingId, has_errors
from olmkit.kube import kinds
from olmkit.objects import Object, is_terminating, uid_of
from olmkit.testing.pods import faults, probes
from olmkit.testing.pods.probes import ClosedPort, PodMonitor
from olmkit.testing.pods.workload import UNREADY, Deployment, Workload, is_ready

_KILLED_BY: dict[str, FindingId] = {"startup": UNREADY, "liveness": "operator-unhealthy"}
_PROBE_REMEDY = (
    "Serve that port and path on the pod's own address, or correct the CSV. If the program is only "
    "slow to open it, give the container a startupProbe that allows for that."
)


@dataclass(slots=True)
class Guard:
    """Remembers what it has seen of the pods, from one step of a test to the next.

    While the operator starts, a container may end once: some do, to load a certificate that they
    have just made. Once it has started, any end is a crash.
    """

    shared: bool
    """Whether other people use the cluster."""
    has_started: bool = False
    active_pods: set[str] = field(default_factory=set)
    """The uids of the pods that have asked for the examples, and so are past their startup."""
    monitors: dict[str, PodMonitor] = field(default_factory=lambda: defaultdict(PodMonitor))
    """By the pod's uid."""
    _ends: dict[tuple[str, str], int] = field(default_factory=dict)
    """How many ends of each container have been judged, by its pod's uid and its name."""
    _failing_since: dict[tuple[str, Fault], float] = field(default_factory=dict)

    async def look(self, workload: Workload) -> AsyncGenerator[Finding, None]:
        """What is wrong now. Only a restart that may be harmless is a warning."""
        deployments = workload.deployments()
        faulty = ((it.name, it.failure.fault) for it in deployments if it.failure)
        self._failing_since = {key: self._failing_since.get(key, monotonic()) for key in faulty}
        starting = {it.name for it in deployments if it.is_starting}
        for deployment in deployments:
            if (failure := deployment.failure) and await self._lasts(workload, deployment, failure):
                yield await workload.finding(deployment, failure)
            for pod in deployment.pods:
                await self.monitors[uid_of(pod)].sample(uid_of(pod))
                for id_, container, what in self._failed_probes(workload, deployment, pod):
                    unready = PodFailure(Fault.UNREADY, pod=pod, container=container)
                    finding = await workload.finding(deployment, unready, id_, what)
                    yield replace(finding, fix=_PROBE_REMEDY)
                # It may crash for want of another Deployment, for as long as that one starts.
                is_early = bool(starting - {deployment.name})
                for status in container_statuses(pod):
                    if ended := await self._end(workload, deployment, pod, status, is_early):
                        yield ended

    async def explain(self, workload: Workload) -> Finding | None:
        """Why a pod does not work, now that the time has run out."""
        # One that is only unready may be waiting for one that has failed.
        for deployment in sorted(workload.deployments(), key=lambda it: it.is_starting):
            if deployment.failure and deployment.failure.fault is not Fault.UNREADY:
                return await workload.finding(deployment, deployment.failure)
            for pod in deployment.pods:
                closed = (it for it in self.closed_ports(deployment, pod) if it.id == UNREADY)
                if (port := next(closed, None)) or not is_ready(pod):
                    container, what = (port.container, port.complaint) if port else ("", "")
                    failure = PodFailure(Fault.UNREADY, pod=pod, container=container)
                    return await workload.finding(deployment, failure, what=what)
        return None

    def closed_ports(self, deployment: Deployment, pod: Object) -> Iterator[ClosedPort]:
        if activity := self.monitors[uid_of(pod)].activity:
            webhooks, is_active = deployment.webhook_ports, uid_of(pod) in self.active_pods
            yield from probes.closed_ports(pod, activity, webhooks, is_active=is_active)

    async def _lasts(self, workload: Workload, deployment: Deployment, failure: PodFailure) -> bool:
        lasted = monotonic() - self._failing_since[deployment.name, failure.fault]
        if lasted < faults.patience(failure, shared=self.shared):
            return False
        if failure.fault is Fault.MISSING:  # another pod may yet create what this one lacks
            return has_errors(await sandbox.missing_inputs(workload.client, workload.namespace))
        may_get_room = any(map(is_terminating, workload.view.all(kinds.POD)))
        return not (failure.fault is Fault.UNSCHEDULABLE and may_get_room)

    def _failed_probes(
        self, workload: Workload, deployment: Deployment, pod: Object
    ) -> Iterator[tuple[FindingId, str, str]]:
        """The id, the container and the complaint of each probe that will never pass."""
        rest = self.monitors[uid_of(pod)].resting_seconds
        for port in self.closed_ports(deployment, pod):
            if rest >= port.grace:
                yield port.id, port.container, port.complaint
        for name in (status["name"] for status in container_statuses(pod)):
            for purpose, id_ in _KILLED_BY.items():
                if workload.events(pod, "Killing", f"Container {name} failed {purpose}"):
                    yield id_, name, f"fails its {purpose} probe, so the kubelet restarts it"
        answers = workload.events(pod, "Unhealthy", "Readiness")
        is_absent = any("statuscode: 404" in answer for answer in answers)
        if is_absent and not is_ready(pod) and rest >= probes.GRACE_SECONDS:
            yield UNREADY, "", "does not serve the path of its readiness probe"

    async def _end(
        self, workload: Workload, deployment: Deployment, pod: Object, status: Object, early: bool
    ) -> Finding | None:
        """The finding for a container that has ended since the last look."""
        name, count = status["name"], faults.ends(status)
        if count <= self._ends.get((uid_of(pod), name), 0):
            return None
        if workload.events(pod, "Killing", f"Container {name} failed"):
            return None  # its probe has a finding
        run = faults.last_run(status)
        evidence = (quote(pod, run["message"]),) if run.get("message") else ()
        fault = Fault.MEMORY if run.get("reason") == "OOMKilled" else Fault.CRASH
        failure = PodFailure(fault, run.get("message", ""), evidence, pod, name)
        id_: FindingId = "operator-crashed" if self.has_started else UNREADY
        finding = await workload.finding(deployment, failure, id_)
        self._ends[uid_of(pod), name] = count
        if not self.has_started and (count == 1 or early):
            message = f"container {name} of Deployment {deployment.name} ended while it started"
            return replace(finding, id="operator-restarted", severity="warning", message=message)
        return finding
