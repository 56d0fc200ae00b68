"""`run`: the operator's own code, with only the permissions that its CSV grants."""

import asyncio
from contextlib import suppress
from dataclasses import replace
from time import monotonic

from olmkit import http, tasks
from olmkit.api.crd_upgrade import served_kinds
from olmkit.duration import format_duration
from olmkit.errors import OlmkitError
from olmkit.findings import Finding
from olmkit.kube.errors import NotFoundError
from olmkit.kube.watch import Selection, watching
from olmkit.objects import Kind, name_of, namespace_of
from olmkit.operators import deletion
from olmkit.pipeline.local import operator, ports
from olmkit.pipeline.local.forbidden import AuditTrail, missing_rules
from olmkit.pipeline.local.operator import Role
from olmkit.pipeline.steps.examples import submit
from olmkit.pipeline.trial import Trial
from olmkit.sandbox.background import alongside
from olmkit.sandbox.processes import Child

_LOG_LINES = 20
# A readiness probe seldom covers the webhook server, which may start later.
_WEBHOOK_SECONDS = 10


async def run(trial: Trial) -> str:
    box, bundle, options = trial.cluster.box, trial.subject.bundle, trial.options
    assert box
    assert options.run
    role = await operator.cast(trial.client, bundle.csv, trial.namespace, options.run_deployment)
    trail = AuditTrail(box.audit_log, trial.namespace, role.account)
    async with ports.turn_at([*role.needed_ports, *role.declared_ports], trial.task):
        trial.deadline = replace(trial.deadline, began=monotonic())
        await ports.require_free(role.needed_ports)
        trial.ran = role.deployment
        try:
            async with (
                operator.running(trial.client, role, options.run, box.folder) as child,
                alongside(_fail_on_exit(child)),
            ):
                await _exercise(trial, role, child, trail)
        except OlmkitError as error:
            if not error.findings:
                raise
            trial.findings += error.findings
    trail.catch_up()
    watched = {trial.namespace, *trial.targets}
    trial.findings[:0] = missing_rules(trail.forbidden, bundle.csv_document, role.account, watched)
    await operator.unroute(trial.client, role)
    await _release_operands(trial)
    return f"{role.deployment} made {trail.requests} requests as ServiceAccount {role.account}"


async def _exercise(trial: Trial, role: Role, child: Child, trail: AuditTrail) -> None:
    """See it start, give it the examples to work on, and then take them away."""
    seconds = trial.options.run_for
    await _until_ready(trial, role, child, trail)
    await _until_webhooks_listen(trial, role, child)
    trial.findings += await submit(trial, trial.subject.bundle, create=True)
    trial.task.waiting(f"watching {role.deployment} for {format_duration(seconds)}")
    await asyncio.sleep(seconds)
    async with watching(trial.client, *map(Selection, _kinds(trial))) as view:
        await tasks.gather(*(deletion.delete(trial.client, obj) for obj in view.all()))
        with suppress(TimeoutError):  # a finalizer may wait for something that a sandbox lacks
            await asyncio.wait_for(view.until(lambda: not view.all()), seconds)
    trail.catch_up()
    if not trail.requests:
        message = f"the command made no request as ServiceAccount {role.account}"
        remedy = "Check that it reads KUBECONFIG. If it was still starting, raise --run-for."
        evidence = child.tail(_LOG_LINES)
        trial.findings.append(Finding("operator-idle", "warning", message, None, evidence, remedy))


async def _until_ready(trial: Trial, role: Role, child: Child, trail: AuditTrail) -> None:
    """One that has been forbidden something may never be ready, so it gets only `--run-for`."""
    backoff, limit = http.Backoff(trial.deadline.remaining, longest=0.1), float("inf")
    while complaint := await ports.unready(role.container):
        trial.task.waiting(complaint)
        trail.catch_up()
        if trail.forbidden:
            limit = min(limit, monotonic() + trial.options.run_for)
        if monotonic() > limit or not await backoff.pause():
            raise _failure("operator-not-ready", f"the command is not ready: {complaint}", child)


async def _until_webhooks_listen(trial: Trial, role: Role, child: Child) -> None:
    has_probe = ports.probe_port(role.container) is not None
    patience = _WEBHOOK_SECONDS if has_probe else trial.deadline.remaining
    backoff = http.Backoff(patience, longest=0.1)
    for port in role.webhook_ports:
        while not await ports.listens(port):
            complaint = f"nothing listens on port {port}, where the CSV has a webhook"
            trial.task.waiting(complaint)
            if not await backoff.pause():
                raise _failure("operator-not-ready", complaint, child)


async def _fail_on_exit(child: Child) -> None:
    """An operator never ends by itself: a kubelet would restart it even after status 0."""
    raise _failure("operator-crashed", f"the command {await child.ended()}", child)


def _failure(id_: str, message: str, child: Child) -> OlmkitError:
    return OlmkitError.of(Finding(id_, "error", message, evidence=child.tail(_LOG_LINES)))


async def _release_operands(trial: Trial) -> None:
    """With the process gone, nothing would run their finalizers."""
    for kind in _kinds(trial):
        for obj in await trial.client.list(kind, metadata_only=True):
            with suppress(NotFoundError):
                patch = {"metadata": {"finalizers": None}}
                await trial.client.patch(kind, name_of(obj), namespace_of(obj), patch=patch)


def _kinds(trial: Trial) -> list[Kind]:
    return [kind for crd in trial.subject.bundle.crds for kind in served_kinds(crd.value)[:1]]
