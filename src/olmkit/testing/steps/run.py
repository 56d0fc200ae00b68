"""`run`: the operator's own code, with only the permissions that its CSV grants."""

import asyncio
import os
from contextlib import suppress
from dataclasses import dataclass, replace
from math import inf
from time import monotonic
from typing import get_args

from olmkit import http, tasks
from olmkit.api import csv as csvs
from olmkit.api.crd.upgrade import served_kinds
from olmkit.diagnosis.wait import Deadline
from olmkit.duration import format_duration
from olmkit.errors import OlmkitError
from olmkit.findings import Finding, has_errors, ignoring
from olmkit.findings.ids import FindingId
from olmkit.kube.errors import NotFoundError
from olmkit.kube.kinds import EVENT
from olmkit.kube.watch import Selection, watching
from olmkit.objects import Kind, dig, name_of, namespace_of
from olmkit.operators import deletion
from olmkit.sandbox.background import alongside
from olmkit.sandbox.processes import Child
from olmkit.testing.context import Trial
from olmkit.testing.local import inherited, operator, output, ports, probes
from olmkit.testing.local.audit import AuditTrail
from olmkit.testing.local.forbidden import missing_rules
from olmkit.testing.local.observer import Observer
from olmkit.testing.local.operator import Role
from olmkit.testing.local.probes import Probe, Purpose
from olmkit.testing.local.startup import StartupLimit
from olmkit.testing.steps.examples import examples_of, submit

_LOG_LINES = 20
# A readiness probe seldom covers the webhook server, which may start later.
_WEBHOOK_SECONDS = 10
# Files and ports have no watch, so they are looked at this often.
_POLL_SECONDS = 0.1


async def run(trial: Trial) -> str:
    box, bundle, options = trial.cluster.box, trial.subject.bundle, trial.options
    assert box
    assert options.run
    role = await operator.cast(trial.client, bundle.csv, trial.namespace, options.run_deployment)
    trail = AuditTrail(box.audit_log, trial.namespace, role.account)
    passed = inherited.passed(options.env, os.environ)
    async with ports.turn_at([*role.needed_ports, *role.declared_ports], trial.task):
        trial.deadline = replace(trial.deadline, began=monotonic())
        await ports.require_free(role.needed_ports)
        trial.ran = role.deployment
        process = operator.running(trial.client, role, options.run, passed, box.folder)
        async with process as (child, secrets):
            trial.secrets |= secrets
            startup = StartupLimit(child.process.pid, trial.deadline)
            exercise = _Exercise(trial, role, child, trail, startup)
            try:
                await exercise.perform()
            finally:
                found = [*exercise.missing_rules(), *trial.findings, *_probes_not_run(role)]
                trial.findings = [output.masked(finding, secrets) for finding in found]
    await operator.unroute(trial.client, role)
    await _release_operands(trial)
    return f"{role.deployment} made {trail.requests} requests as ServiceAccount {role.account}"


@dataclass(slots=True)
class _Exercise:
    """Sees the command start, gives it the examples to work on, and then takes them away."""

    trial: Trial
    role: Role
    child: Child
    trail: AuditTrail
    startup: StartupLimit

    async def perform(self) -> None:
        """Add what goes wrong to the trial's findings."""
        try:
            async with alongside(self._fail_on_exit(), self._fail_on_restart()):
                await self._until_ready()
                await self._until_webhooks_listen()
                await self._until_at_work()
                await self._give_examples()
                await self._until_healthy()
                await self._delete_examples()
        except OlmkitError as error:
            if not error.findings:
                raise
            self.trial.findings += error.findings
        if self._idleness() and self.child.process.returncode in (None, 0):
            self.trial.findings.append(self._idle())

    def missing_rules(self) -> list[Finding]:
        self.trail.catch_up()
        trial, csv = self.trial, self.trial.subject.bundle.csv_document
        watched = {trial.namespace, *trial.targets}
        return missing_rules(self.trail.forbidden, csv, self.role.account, watched)

    def _lacks_a_rule(self) -> bool:
        """Then the step has failed, and whatever else goes wrong may be only a symptom."""
        return has_errors(ignoring(self.missing_rules(), self.trial.options.ignore))

    async def _until_ready(self) -> None:
        """One that has been forbidden something may never be ready, so it gets only `--run-for`."""
        probe, limit = Probe.of(self.role.container, "readiness"), inf
        while probe and (complaint := await probe.complaint()):
            self.trial.task.waiting(f"the readiness probe fails: {complaint}")
            if self._lacks_a_rule():
                limit = min(limit, monotonic() + self.trial.options.run_for)
            if monotonic() > limit or not await self.startup.pause(_POLL_SECONDS):
                self._fail("operator-not-ready", f"the readiness probe fails: {complaint}")
                return

    async def _until_webhooks_listen(self) -> None:
        has_probe = Probe.of(self.role.container, "readiness")
        limit = monotonic() + _WEBHOOK_SECONDS if has_probe else inf
        for port in self.role.webhook_ports:
            while not await ports.listens(port):
                complaint = f"nothing listens on port {port}, where the CSV has a webhook"
                self.trial.task.waiting(complaint)
                if monotonic() > limit or not await self.startup.pause(_POLL_SECONDS):
                    self._fail("operator-not-ready", complaint)
                    return

    async def _until_at_work(self) -> None:
        if "operator-idle" in self.trial.options.ignore:
            return
        while idleness := self._idleness():
            self.trial.task.waiting(idleness)
            if not await self.startup.pause(_POLL_SECONDS):
                raise OlmkitError.of(self._idle())

    def _idleness(self) -> str | None:
        """What the command has not done yet, of the least that any operator does."""
        csv, account = self.trial.subject.bundle.csv, self.role.account
        grants = [
            *csvs.permissions(csv, "permissions"),
            *csvs.permissions(csv, "clusterPermissions"),
        ]
        has_rules = any(
            it.get("serviceAccountName") == account and it.get("rules") for it in grants
        )
        if self._lacks_a_rule() or (self.role.webhook_ports and not has_rules):
            return None  # a server of webhooks alone need not call the API server
        if not self.trail.asked:
            return f"the command has asked for no resource as ServiceAccount {account}"
        # Of several Deployments, another may be the one that reconciles the examples.
        kinds = {kind for kind, _ in _examples(self.trial) if len(csvs.deployments(csv)) == 1}
        if kinds and not any((kind.group, kind.plural) in self.trail.asked for kind in kinds):
            return f"the command has not asked for {' or '.join(sorted(it.plural for it in kinds))}"
        return None

    async def _give_examples(self) -> None:
        """Watch for `--run-for`, and then for as long as a failure may still be retried."""
        trial, examples = self.trial, _examples(self.trial)
        selections = map(Selection, {EVENT, *(kind for kind, _ in examples)})
        async with watching(trial.client, *selections) as view:
            observer = Observer(view, examples, output.GrowingFile(self.child.log), self.trail)
            bundle, create = trial.subject.bundle, trial.options.creates_examples
            trial.findings += await submit(
                trial, bundle, create=create, running=self.role.deployment
            )
            watch = Deadline(trial.options.run_for)
            extension = Deadline(watch.seconds + trial.options.timeout)
            trial.task.waiting(
                f"watching {self.role.deployment} for {format_duration(watch.seconds)}"
            )
            async for _ in view.changes(at_least_every=_POLL_SECONDS):
                observer.catch_up()
                if watch.remaining:
                    continue
                if self._lacks_a_rule():
                    return
                if not (undecided := observer.having("undecided")) or not extension.remaining:
                    break
                failed = undecided[0].example
                trial.task.waiting(f"{failed['kind']} {name_of(failed)} failed; awaiting a retry")
            trial.findings += (it.finding() for it in observer.having("failed", "undecided"))

    async def _until_healthy(self) -> None:
        """A kubelet may take minutes to act, so a probe that fails now is followed to its end."""
        backoff = http.Backoff(self.trial.options.timeout, longest=_POLL_SECONDS)
        while complaint := await probes.unhealthy(self.role.container):
            self.trial.task.waiting(complaint)
            if "operator-unhealthy" in self.trial.options.ignore or not await backoff.pause():
                self._fail("operator-unhealthy", complaint)
                return

    async def _delete_examples(self) -> None:
        client, seconds = self.trial.client, self.trial.options.run_for
        async with watching(client, *map(Selection, _kinds(self.trial))) as view:
            await tasks.gather(*(deletion.delete(client, obj) for obj in view.all()))
            with suppress(TimeoutError):  # a finalizer may wait for something that a sandbox lacks
                await asyncio.wait_for(view.until(lambda: not view.all()), seconds)

    async def _fail_on_exit(self) -> None:
        """An operator never ends by itself: a kubelet would restart it even after status 0."""
        message = f"the command {await self.child.ended()}"
        raise OlmkitError.of(self._finding("operator-crashed", message))

    async def _fail_on_restart(self) -> None:
        """The probes' clock starts with the operator's work, since an image needs no compiling."""
        while self._idleness() or not await self._has_started():  # noqa: ASYNC110
            await asyncio.sleep(_POLL_SECONDS)
        self._fail("operator-unhealthy", await probes.until_restart(self.role.container))

    async def _has_started(self) -> bool:
        return bool(self.trail.asked) or any(
            [await ports.listens(port) for port in self.role.webhook_ports]
        )

    def _fail(self, id_: FindingId, message: str) -> None:
        """End the exercise, unless the user accepts this failure and so wants the rest tested."""
        if id_ not in self.trial.options.ignore:
            raise OlmkitError.of(self._finding(id_, message))
        if not any((it.id, it.message) == (id_, message) for it in self.trial.findings):
            self.trial.findings.append(self._finding(id_, message))

    def _idle(self) -> Finding:
        return self._finding("operator-idle", self._idleness() or "")

    def _finding(self, id_: FindingId, message: str) -> Finding:
        evidence = self.child.tail(_LOG_LINES)
        return Finding(id_, "error", message, evidence=evidence, fix=_REMEDIES[id_])


_ARGS = "The container's args are not passed, so give the command the flags that it needs."
_REMEDIES = {
    "operator-crashed": "The command must stay in the foreground. It has an empty HOME and few of "
    "your variables; pass more with --env NAME.",
    "operator-idle": "Check that it reads KUBECONFIG and starts its controllers. If it was still "
    "starting, raise --timeout.",
    "operator-not-ready": f"Listen on the ports in the CSV. {_ARGS}",
    "operator-unhealthy": "A kubelet would restart the container. Serve the probe, or correct it "
    f"in the CSV. {_ARGS}",
}


def _probes_not_run(role: Role) -> list[Finding]:
    return [
        Finding("probe-not-run", "info", f"the {purpose} probe runs a command in the image")
        for purpose in get_args(Purpose)
        if dig(role.container, f"{purpose}Probe", "exec")
    ]


async def _release_operands(trial: Trial) -> None:
    """With the process gone, nothing would run their finalizers."""
    for kind in _kinds(trial):
        for obj in await trial.client.list(kind, metadata_only=True):
            with suppress(NotFoundError):
                patch = {"metadata": {"finalizers": None}}
                await trial.client.patch(kind, name_of(obj), namespace_of(obj), patch=patch)


def _kinds(trial: Trial) -> list[Kind]:
    return [kind for crd in trial.subject.bundle.crds for kind in served_kinds(crd.value)[:1]]


def _examples(trial: Trial) -> set[tuple[Kind, str]]:
    """The kind and name of each example that the bundle's own CRDs define."""
    examples = list(examples_of(trial.subject.bundle))
    return {(kind, name_of(it)) for kind in _kinds(trial) for it in examples if kind.matches(it)}
