"""`run`: the operator's own code, with only the permissions that its CSV grants."""

import asyncio
import os
from dataclasses import dataclass, field
from math import inf
from time import monotonic
from typing import get_args

from olmkit import http
from olmkit.api import csv as csvs
from olmkit.api.crd import served_kinds
from olmkit.bundle.model import Bundle
from olmkit.duration import format_duration
from olmkit.errors import OlmkitError
from olmkit.findings import Finding, FindingId, has_errors, ignoring
from olmkit.kube import prune
from olmkit.kube.kinds import EVENT
from olmkit.kube.wait import Deadline
from olmkit.kube.watch import Selection, watching
from olmkit.objects import Kind, Object, dig, name_of
from olmkit.sandbox.background import alongside
from olmkit.sandbox.processes import Child
from olmkit.testing.context import LocalRun, Placement, StepContext, StepOutput
from olmkit.testing.local import environment, operator, output, probes
from olmkit.testing.local.audit import AuditTrail, Section, missing_rules
from olmkit.testing.local.history import Observer
from olmkit.testing.local.operator import StartupLimit, TargetContainer
from olmkit.testing.local.probes import Probe, Purpose
from olmkit.testing.steps.examples import Examples, examples_of

_LOG_LINES = 20
# A readiness probe seldom covers the webhook server, which may start later.
_WEBHOOK_SECONDS = 10
# Files and ports have no watch, so they are looked at this often.
_POLL_SECONDS = 0.1


async def run(context: StepContext) -> StepOutput:
    client, options, box = context.client, context.options, context.target.sandbox
    assert box, "Options allows --run only on a sandbox"
    assert options.run
    csv, namespace = context.subject.bundle.csv, context.artifact(Placement).namespace
    container = await operator.select_container(client, csv, namespace, options.run_deployment)
    trail = AuditTrail(box.audit_log, namespace, container.account)
    passed = environment.passed(options.env, os.environ)
    findings: list[Finding] = []
    local_run = None
    try:
        async with probes.reserve_ports(
            [*container.needed_ports, *container.declared_ports], context.task
        ):
            deadline = Deadline(options.timeout)  # waiting for the ports does not count
            await probes.require_free_ports(container.needed_ports)
            process = operator.running(client, container, options.run, passed, box.folder)
            async with process as (child, secrets):
                local_run = LocalRun(container.deployment, secrets)
                startup = StartupLimit(child.process.pid, deadline)
                check = _OperatorCheck(context, container, child, trail, startup)
                try:
                    await check.perform()
                finally:
                    found = [*check.missing_rules(), *check.findings, *_probes_not_run(container)]
                    findings = [output.masked(finding, secrets) for finding in found]
        await operator.unroute(client, container)
        # With the process gone, nothing would run the finalizers.
        await prune.remove_finalizers(client, await _operands(context))
    except Exception as error:  # whatever went wrong, a dump must not contain the secrets
        return StepOutput(findings=findings, artifact=local_run, error=error)
    summary = (
        f"{container.deployment} made {trail.requests} requests "
        f"as ServiceAccount {container.account}"
    )
    return StepOutput(summary, findings, local_run)


@dataclass(slots=True)
class _OperatorCheck:
    """Waits for the command to start, has it reconcile the examples, and then deletes them."""

    context: StepContext
    container: TargetContainer
    child: Child
    trail: AuditTrail
    startup: StartupLimit
    findings: list[Finding] = field(default_factory=list)

    async def perform(self) -> None:
        try:
            async with alongside(self._fail_on_exit(), self._fail_on_restart()):
                await self._until_ready()
                await self._until_webhooks_listen()
                await self._until_active()
                await self._reconcile_examples()
                await self._until_healthy()
                await self._delete_examples()
        except OlmkitError as error:
            if not error.findings:
                raise
            self.findings += error.findings
        if (idleness := self._idleness()) and self.child.process.returncode in (None, 0):
            self.findings.append(self._finding("operator-idle", idleness))

    def missing_rules(self) -> list[Finding]:
        self.trail.catch_up()
        placement, csv = self.context.artifact(Placement), self.context.subject.bundle.csv_document
        watched = {placement.namespace, *placement.mode.targets(placement.namespace)}
        return missing_rules(self.trail.forbidden, csv, self.container.account, watched)

    def _lacks_a_rule(self) -> bool:
        """If so the step has failed, and whatever else goes wrong may be only a symptom."""
        return has_errors(ignoring(self.missing_rules(), self.context.options.ignore))

    async def _until_ready(self) -> None:
        """After a forbidden request it may never get ready, so it then has only `--run-for`."""
        probe, limit = Probe.of(self.container.spec, "readiness"), inf
        while probe and (complaint := await probe.complaint()):
            self.context.task.waiting(f"the readiness probe fails: {complaint}")
            if self._lacks_a_rule():
                limit = min(limit, monotonic() + self.context.options.run_for)
            if monotonic() > limit or not await self.startup.pause(_POLL_SECONDS):
                self._fail("operator-not-ready", f"the readiness probe fails: {complaint}")
                return

    async def _until_webhooks_listen(self) -> None:
        has_probe = Probe.of(self.container.spec, "readiness")
        limit = monotonic() + _WEBHOOK_SECONDS if has_probe else inf
        for port in self.container.webhook_ports:
            while not await probes.listens(port):
                complaint = f"nothing listens on port {port}, where the CSV has a webhook"
                self.context.task.waiting(complaint)
                if monotonic() > limit or not await self.startup.pause(_POLL_SECONDS):
                    self._fail("operator-not-ready", complaint)
                    return

    async def _until_active(self) -> None:
        if "operator-idle" in self.context.options.ignore:
            return
        while idleness := self._idleness():
            self.context.task.waiting(idleness)
            if not await self.startup.pause(_POLL_SECONDS):
                raise OlmkitError.of(self._finding("operator-idle", idleness))

    def _idleness(self) -> str | None:
        """Why the command counts as idle: it has not made the requests that any operator makes."""
        bundle, account = self.context.subject.bundle, self.container.account
        csv = bundle.csv
        grants = (
            grant for section in get_args(Section) for grant in csvs.permissions(csv, section)
        )
        has_rules = any(
            it.get("serviceAccountName") == account and it.get("rules") for it in grants
        )
        if self._lacks_a_rule() or (self.container.webhook_ports and not has_rules):
            return None  # a server of webhooks alone need not call the API server
        if not self.trail.asked:
            return f"the command has asked for no resource as ServiceAccount {account}"
        # Of several Deployments, another may be the one that reconciles the examples.
        kinds = {kind for kind, _ in _examples(bundle) if len(csvs.deployments(csv)) == 1}
        if kinds and not any((kind.group, kind.plural) in self.trail.asked for kind in kinds):
            return f"the command has not asked for {' or '.join(sorted(it.plural for it in kinds))}"
        return None

    async def _reconcile_examples(self) -> None:
        """Watch for `--run-for`, and then for as long as a failure may still be retried."""
        context, bundle = self.context, self.context.subject.bundle
        examples = _examples(bundle)
        selections = map(Selection, {EVENT, *(kind for kind, _ in examples)})
        async with watching(context.client, *selections) as view:
            observer = Observer(view, examples, output.GrowingFile(self.child.log), self.trail)
            placement = context.artifact(Placement)
            submission = Examples(context, placement, bundle, running=self.container.deployment)
            _, refusals = await submission.submit(create=context.options.creates_examples)
            self.findings += refusals
            watch = Deadline(context.options.run_for)
            extension = Deadline(watch.seconds + context.options.timeout)
            context.task.waiting(
                f"watching {self.container.deployment} for {format_duration(watch.seconds)}"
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
                context.task.waiting(f"{failed['kind']} {name_of(failed)} failed; awaiting a retry")
            self.findings += (it.finding() for it in observer.having("failed", "undecided"))

    async def _until_healthy(self) -> None:
        """A kubelet may take minutes to act, so a probe that fails now is followed to its end."""
        backoff = http.Backoff(self.context.options.timeout, longest=_POLL_SECONDS)
        while complaint := await probes.unhealthy(self.container.spec):
            self.context.task.waiting(complaint)
            if "operator-unhealthy" in self.context.options.ignore or not await backoff.pause():
                self._fail("operator-unhealthy", complaint)
                return

    async def _delete_examples(self) -> None:
        client, operands = self.context.client, await _operands(self.context)
        await prune.delete(client, operands)
        # Survivors are no failure: a finalizer may wait for something that a sandbox lacks.
        await prune.survivors(client, operands, self.context.options.run_for)

    async def _fail_on_exit(self) -> None:
        """An operator never ends by itself: a kubelet would restart it even after status 0."""
        message = f"the command {await self.child.ended()}"
        raise OlmkitError.of(self._finding("operator-crashed", message))

    async def _fail_on_restart(self) -> None:
        """Probing starts once the operator is active, since the command may first compile it."""
        while self._idleness() or not await self._has_started():  # noqa: ASYNC110
            await asyncio.sleep(_POLL_SECONDS)
        self._fail("operator-unhealthy", await probes.until_restart(self.container.spec))

    async def _has_started(self) -> bool:
        return bool(self.trail.asked) or any(
            [await probes.listens(port) for port in self.container.webhook_ports]
        )

    def _fail(self, id_: FindingId, message: str) -> None:
        """End the check, unless the user accepts this failure and so wants the rest tested."""
        if id_ not in self.context.options.ignore:
            raise OlmkitError.of(self._finding(id_, message))
        if not any((it.id, it.message) == (id_, message) for it in self.findings):
            self.findings.append(self._finding(id_, message))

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


def _probes_not_run(container: TargetContainer) -> list[Finding]:
    return [
        Finding("probe-not-run", "info", f"the {purpose} probe runs a command in the image")
        for purpose in get_args(Purpose)
        if dig(container.spec, f"{purpose}Probe", "exec")
    ]


async def _operands(context: StepContext) -> list[Object]:
    crds = (crd.value for crd in context.subject.bundle.crds)
    return [obj for crd in crds for obj in await prune.list_resources(context.client, crd)]


def _examples(bundle: Bundle) -> set[tuple[Kind, str]]:
    """The kind and name of each example that the bundle's own CRDs define."""
    kinds = [kind for crd in bundle.crds for kind in served_kinds(crd.value)[:1]]
    return {(kind, name_of(it)) for it in examples_of(bundle) for kind in kinds if kind.matches(it)}
