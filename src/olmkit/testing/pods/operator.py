"""An operator in real pods: whether they start, and whether they then stay up."""

import asyncio
from collections.abc import AsyncIterator, Awaitable, Callable, Sequence
from contextlib import aclosing, asynccontextmanager
from dataclasses import replace
from math import inf
from time import monotonic

from olmkit import events
from olmkit.api import csv as csvs
from olmkit.api import keys
from olmkit.bundle.model import Bundle
from olmkit.catalog import configmaps
from olmkit.diagnosis.pods import Fault, PodFailure, container_statuses
from olmkit.errors import OlmkitError
from olmkit.findings import Finding
from olmkit.kube import kinds
from olmkit.kube.wait import Deadline, StalledError
from olmkit.kube.watch import watching
from olmkit.objects import Object, labels_of, name_of, namespace_of, uid_of
from olmkit.operators.outcome import Outcome
from olmkit.sandbox.background import alongside
from olmkit.testing.local.container import is_pod_of
from olmkit.testing.local.probes import Probe
from olmkit.testing.pods import logs, probes
from olmkit.testing.pods.guard import Guard
from olmkit.testing.pods.workload import UNREADY, Deployment, Workload, is_ready
from olmkit.testing.running.operator import POLL_SECONDS, RunningOperator, Terms
from olmkit.testing.targets.target import Connection

_REST_SECONDS = 0.5


class OperatorPods(RunningOperator):
    """The pods of the first bundle. Those of the others must start and stay up too."""

    # An operator that is seen to reconcile is let off sooner. Any other has only this to show.
    WATCH_SECONDS = 15

    _workload: Workload

    def __init__(
        self, connection: Connection, namespace: str, bundles: Sequence[Bundle], terms: Terms
    ) -> None:
        super().__init__(connection, namespace, bundles[0], terms)
        self._bundles = bundles
        self._guard = Guard(connection.shared)
        self._output = logs.Output(self.client)
        self._unread: list[str] = []

    async def install(
        self, install: Callable[[], Awaitable[Outcome]], deadline: Deadline
    ) -> Outcome:
        """Install or upgrade, and return once the operator has started. A pod's failure ends it."""
        scope = self.namespace if self.connection.shared else None
        earlier = await self.client.list(kinds.POD, scope, metadata_only=True)
        self.trail.earlier_pods = set(map(uid_of, earlier))
        try:
            with events.task(f"Start the pods of {self.bundle.name}") as task:
                async with self.watched(task):
                    outcome = await install()
                    await self._until_started(task, deadline)
                    await self.until_healthy(task)
                    if not outcome.previous:  # with no example yet, nothing so far was about one
                        await self.new_output()
                        self.trail.written.clear()
        except OlmkitError as error:
            if error.findings:
                error.findings = tuple(await self.report(error.findings))
            raise
        self._guard.has_started = True
        return replace(outcome, findings=[*outcome.findings, *await self.report(rules=False)])

    @asynccontextmanager
    async def watched(self, task: events.Task) -> AsyncIterator[None]:
        box = self.connection.sandbox
        async with watching(self.client, *Workload.selections(self.namespace)) as view:
            where = self.client, view, self.namespace, self._bundles, self.trail.earlier_pods
            self._workload = Workload(*where, box.images if box else None)
            try:
                async with alongside(self._keep_looking()):
                    yield
            except StalledError as error:
                if cause := await self._guard.explain(self._workload):
                    others = (it for it in error.findings if it.id not in (cause.id, UNREADY))
                    error.findings = (cause, *others)
                raise
            await self._look()

    @property
    def pods(self) -> list[Object]:
        """The operator's own, as they were last seen."""
        return [pod for _, pod in self._workload.own_pods()]

    def could_have_created(self, pod: Object) -> bool:
        """Whether a pod is new since the install began, and is no part of the install."""
        deployments = (it for bundle in self._bundles for it in csvs.deployments(bundle.csv))
        is_installed = namespace_of(pod) == self.namespace and any(
            is_pod_of(pod, deployment.get("name", "")) for deployment in deployments
        )
        is_for_olm = {keys.CATALOG_SOURCE, configmaps.SOURCE} & labels_of(pod).keys()
        return not (is_installed or is_for_olm or uid_of(pod) in self.trail.earlier_pods)

    async def new_output(self) -> list[str]:
        await self._read_output()
        lines, self._unread = self._unread, []
        return lines

    async def until_healthy(self, task: events.Task) -> None:
        """Each liveness probe must pass once: when olmkit tries it, or else for the kubelet."""
        if "operator-unhealthy" in self.terms.ignore:
            return
        deadline = Deadline(self.terms.timeout)
        for deployment, pod in self._workload.own_pods():
            for container in (it for it in pod["spec"]["containers"] if it.get("livenessProbe")):
                task.waiting(f"the liveness probe of {container['name']} has not passed yet")
                await self._until_live(deployment, pod, container, deadline)

    def is_resting(self) -> bool:
        written_at = max(self.trail.written.values(), default=-inf)
        rests = [self._guard.monitors[uid_of(pod)].resting_seconds for pod in self.pods]
        return self.trail.is_complete and min([monotonic() - written_at, *rests]) >= _REST_SECONDS

    async def report(
        self, failures: Sequence[Finding] = (), *, rules: bool = True
    ) -> list[Finding]:
        if rules and not self.trail.is_complete:
            await self._read_output()
            self.trail.read_output(line for finding in failures for line in finding.evidence)
        if failures and not self._guard.has_started:  # a restart was only their first sign
            self.findings = [it for it in self.findings if it.id != "operator-restarted"]
        return await super().report(failures, rules=rules)

    async def _read_output(self) -> None:
        for pod in self.pods:
            lines = await self._output.new_lines(pod)
            self.trail.read_output(lines)
            self._unread += lines

    async def _keep_looking(self) -> None:
        async for _ in self._workload.view.changes(at_least_every=POLL_SECONDS):
            await self._look()

    async def _look(self) -> None:
        self._follow(self.pods)
        self.trail.catch_up()
        for kind, _ in self.examples:
            self._guard.active_pods.update(self.trail.asked_by.get((kind.group, kind.plural), ()))
        async with aclosing(self._guard.look(self._workload)) as findings:
            async for finding in findings:
                if finding.id == "operator-restarted":
                    self._note(finding)
                elif finding.id in ("operator-crashed", "operator-unhealthy"):
                    self._fail(finding)
                else:  # even if the user ignores it, a pod that cannot start leaves nothing to test
                    raise OlmkitError.of(finding)
        for deployment, pod in self._workload.own_pods():
            is_stuck = self._guard.monitors[uid_of(pod)].resting_seconds >= probes.GRACE_SECONDS
            if is_stuck and not is_ready(pod) and await self.lacks_a_rule():
                failure = PodFailure(Fault.UNREADY, pod=pod)
                raise OlmkitError.of(await self._workload.finding(deployment, failure))

    async def _until_started(self, task: events.Task, deadline: Deadline) -> None:
        """A pod without a probe is ready at once, so that alone shows nothing.

        An operator that may list its examples has started when it asks for them. Any other must
        stay up for as long as `--run-for`.
        """
        will_ask, runs, up_since = await self._may_list_examples(), None, inf
        async for _ in self._workload.view.changes(at_least_every=POLL_SECONDS):
            deployments = self._workload.deployments()
            pods = [(deployment, pod) for deployment in deployments for pod in deployment.pods]
            current = [it.get("containerID") for _, pod in pods for it in container_statuses(pod)]
            are_ready = all(deployment.is_ready for deployment in deployments)
            if current != runs or not are_ready:
                runs, up_since = current, monotonic()
            closed = (port for pair in pods for port in self._guard.closed_ports(*pair))
            if not are_ready or any(port.id == UNREADY for port in closed):
                awaited = "a pod is not ready, or does not listen for its webhook"
            elif will_ask and self.unasked_kinds() and not await self.lacks_a_rule():
                awaited = f"the operator has not asked for {self.unasked_kinds()}"
                await self._workload.release_leases()
            else:
                has_asked = will_ask and not self.unasked_kinds()
                if has_asked or not pods or monotonic() - up_since >= self.watch_seconds:
                    return
                task.waiting("watching whether the pods stay up")
                continue
            task.waiting(awaited)
            if not deadline.remaining:
                raise OlmkitError.of(
                    await self._guard.explain(self._workload) or await self._idle()
                )

    async def _may_list_examples(self) -> bool:
        if not self.trail.is_complete or "operator-idle" in self.terms.ignore:
            return False
        self._follow(self.pods)
        for kind in {kind for kind, _ in self.examples}:
            request = {"verb": "list", "group": kind.group, "resource": kind.plural}
            request |= {"namespace": self.namespace} if kind.namespaced else {}
            for account in list(self.trail.accounts):
                if await self.trail.may(self.client, account, {"resourceAttributes": request}):
                    return True
        return False

    async def _idle(self) -> Finding:
        message = f"the operator runs, but has not asked for {self.unasked_kinds()}"
        evidence = [line for pod in self.pods[:1] for line in await logs.tail(self.client, pod)]
        fix = "Check that the image starts its controllers. If it is only slow, raise --timeout."
        return Finding("operator-idle", "error", message, evidence=evidence, fix=fix)

    async def _until_live(
        self, deployment: Deployment, pod: Object, container: Object, deadline: Deadline
    ) -> None:
        """The guard ends this wait if the probe's port stays closed, or the kubelet acts on it."""
        name, spec, workload = container["name"], container["livenessProbe"], self._workload
        probe, delay = Probe.of(container, "liveness"), spec.get("initialDelaySeconds", 0)
        limit = monotonic() + max(probes.GRACE_SECONDS, delay)
        while workload.view.get(kinds.POD, name_of(pod), self.namespace):
            status = await probes.answer(self.client, pod, probe) if probe else None
            activity = self._guard.monitors[uid_of(pod)].activity
            is_open = probe and activity and probe.port in activity.ports
            if status == 200 or (is_open and "tcpSocket" in spec):
                return
            if has_passed := await probes.has_passed_liveness(self.client, pod, name):
                return
            has_failed = workload.events(pod, "Unhealthy", "Liveness")
            if (status == 404 and monotonic() > limit) or (has_failed and not deadline.remaining):
                what = "does not serve the path of" if status == 404 else "fails"
                failure = PodFailure(Fault.UNREADY, pod=pod, container=name)
                raise OlmkitError.of(
                    await workload.finding(
                        deployment, failure, "operator-unhealthy", f"{what} its liveness probe"
                    )
                )
            is_out_of_reach = not probe and delay > deadline.seconds
            if has_passed is None or is_out_of_reach or not deadline.remaining:
                message = f"the liveness probe of container {name} was not seen to pass"
                self._note(Finding("probe-not-run", "info", message))
                return
            await asyncio.sleep(5 * POLL_SECONDS)
