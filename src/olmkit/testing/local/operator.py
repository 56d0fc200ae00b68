"""An operator whose code runs as a local process, with only the permissions that its CSV grants."""

import asyncio
from collections.abc import AsyncIterator, Mapping, Sequence
from contextlib import asynccontextmanager
from dataclasses import dataclass
from math import inf
from pathlib import Path
from time import monotonic
from typing import get_args

from olmkit import events, http
from olmkit.api import csv as csvs
from olmkit.bundle.model import Bundle
from olmkit.errors import OlmkitError
from olmkit.findings import Finding, FindingId
from olmkit.kube.wait import Deadline
from olmkit.objects import dig
from olmkit.sandbox.background import alongside
from olmkit.sandbox.processes import Child
from olmkit.testing.local import container as containers
from olmkit.testing.local import probes
from olmkit.testing.local.container import StartupLimit, TargetContainer
from olmkit.testing.local.probes import Probe, Purpose
from olmkit.testing.running.audit import Section
from olmkit.testing.running.operator import LOG_LINES, POLL_SECONDS, RunningOperator, Terms
from olmkit.testing.running.output import GrowingFile
from olmkit.testing.targets.target import Connection

# A readiness probe seldom covers the webhook server, which may start later.
_WEBHOOK_SECONDS = 10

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


@dataclass(frozen=True, slots=True)
class Command:
    """A shell command that stands for the default container of a Deployment."""

    text: str
    deployment: str | None
    """None is the CSV's first."""
    variables: Mapping[str, str]
    """Those that the user passes on."""
    cwd: Path | None = None


class LocalOperator(RunningOperator):
    """The command is started for each block of `watched`, and killed at its end."""

    WATCH_SECONDS = 5

    container: TargetContainer
    _child: Child
    _output: GrowingFile

    def __init__(
        self, connection: Connection, namespace: str, bundle: Bundle, terms: Terms, command: Command
    ) -> None:
        super().__init__(connection, namespace, bundle, terms)
        self._command = command

    @asynccontextmanager
    async def watched(self, task: events.Task) -> AsyncIterator[None]:
        client, command, box = self.client, self._command, self.connection.sandbox
        assert box, "a command runs only beside a sandbox that olmkit has started"
        where = self.bundle.csv, self.namespace, command.deployment
        self.container = container = await containers.select_container(client, *where)
        self._follow([container.pod])
        async with probes.reserve_ports([*container.needed_ports, *container.declared_ports], task):
            deadline = Deadline(self.terms.timeout)  # waiting for the ports does not count
            await probes.require_free_ports(container.needed_ports)
            process = containers.running(
                client, container, command.text, command.variables, box.folder, command.cwd
            )
            async with process as (self._child, secrets):
                self.secrets |= secrets
                self.findings += _probes_not_run(container)
                try:
                    async with alongside(self._fail_on_exit(), self._fail_on_restart()):
                        await self._until_started(task, deadline)
                        yield
                except OlmkitError as error:
                    error.findings += tuple(self._idle_findings(error.findings))
                    raise
                self.findings += self._idle_findings(())

    async def new_output(self) -> list[str]:
        return self._output.new_lines()

    async def until_healthy(self, task: events.Task) -> None:
        backoff = http.Backoff(self.terms.timeout, longest=POLL_SECONDS)
        while complaint := await probes.unhealthy(self.container.spec):
            task.waiting(complaint)
            if "operator-unhealthy" in self.terms.ignore or not await backoff.pause():
                self._fail(self._finding("operator-unhealthy", complaint))
                return

    def is_resting(self) -> bool:
        return False

    async def _until_started(self, task: events.Task, deadline: Deadline) -> None:
        startup = StartupLimit(self._child.process.pid, deadline)
        await self._until_ready(task, startup)
        await self._until_webhooks_listen(task, startup)
        await self._until_active(task, startup)
        self._output = GrowingFile(self._child.log)
        self.trail.catch_up()
        self.trail.written.clear()

    async def _until_ready(self, task: events.Task, startup: StartupLimit) -> None:
        """After a forbidden request it may never get ready, so it then has only `--run-for`."""
        probe, limit = Probe.of(self.container.spec, "readiness"), inf
        while probe and (complaint := await probe.complaint()):
            task.waiting(message := f"the readiness probe fails: {complaint}")
            if await self.lacks_a_rule():
                limit = min(limit, monotonic() + self.watch_seconds)
            if monotonic() > limit or not await startup.pause(POLL_SECONDS):
                self._fail(self._finding("operator-not-ready", message))
                return

    async def _until_webhooks_listen(self, task: events.Task, startup: StartupLimit) -> None:
        has_probe = Probe.of(self.container.spec, "readiness")
        limit = monotonic() + _WEBHOOK_SECONDS if has_probe else inf
        for port in self.container.webhook_ports:
            while not await probes.listens(port):
                complaint = f"nothing listens on port {port}, where the CSV has a webhook"
                task.waiting(complaint)
                if monotonic() > limit or not await startup.pause(POLL_SECONDS):
                    self._fail(self._finding("operator-not-ready", complaint))
                    return

    async def _until_active(self, task: events.Task, startup: StartupLimit) -> None:
        if "operator-idle" in self.terms.ignore:
            return
        while idleness := self._idleness():
            task.waiting(idleness)
            if not await startup.pause(POLL_SECONDS):
                raise OlmkitError.of(self._finding("operator-idle", idleness))

    def _idleness(self) -> str | None:
        """Why the command counts as idle: it has not made the requests that any operator makes."""
        csv, account, unasked = self.bundle.csv, self.container.account, self.unasked_kinds()
        grants = (
            grant for section in get_args(Section) for grant in csvs.permissions(csv, section)
        )
        has_rules = any(
            it.get("serviceAccountName") == account and it.get("rules") for it in grants
        )
        if self.container.webhook_ports and not has_rules:
            return None  # a server of webhooks alone need not call the API server
        if any(self.trail.forbidden.values()) and "operator-forbidden" not in self.terms.ignore:
            return None  # it may be stuck at that refusal, which is reported by itself
        if not self.trail.asked:
            return f"the command has asked for no resource as ServiceAccount {account}"
        # Of several Deployments, another may be the one that reconciles the examples.
        if unasked and len(csvs.deployments(csv)) == 1:
            return f"the command has not asked for {unasked}"
        return None

    def _idle_findings(self, known: Sequence[Finding]) -> list[Finding]:
        """A command that has failed is idle for that reason, which needs no second finding."""
        idleness = self._child.process.returncode in (None, 0) and self._idleness()
        is_new = idleness and not any(it.id == "operator-idle" for it in known)
        return [self._finding("operator-idle", idleness)] if idleness and is_new else []

    async def _fail_on_exit(self) -> None:
        """An operator never ends by itself: a kubelet would restart it even after status 0."""
        message = f"the command {await self._child.ended()}"
        raise OlmkitError.of(self._finding("operator-crashed", message))

    async def _fail_on_restart(self) -> None:
        """Probing starts once the operator is active, since the command may first compile it."""
        while self._idleness() or not await self._has_started():  # noqa: ASYNC110
            await asyncio.sleep(POLL_SECONDS)
        complaint = await probes.until_restart(self.container.spec)
        self._fail(self._finding("operator-unhealthy", complaint))

    async def _has_started(self) -> bool:
        return bool(self.trail.asked) or any(
            [await probes.listens(port) for port in self.container.webhook_ports]
        )

    def _finding(self, id_: FindingId, message: str) -> Finding:
        evidence = self._child.tail(LOG_LINES)
        return Finding(id_, "error", message, evidence=evidence, fix=_REMEDIES[id_])


def _probes_not_run(container: TargetContainer) -> list[Finding]:
    return [
        Finding("probe-not-run", "info", f"the {purpose} probe runs a command in the image")
        for purpose in get_args(Purpose)
        if dig(container.spec, f"{purpose}Probe", "exec")
    ]
