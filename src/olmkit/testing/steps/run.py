"""`run`: the operator's own code works on its examples, in real pods or as the command of --run."""

import os
from collections.abc import Awaitable, Callable, Collection, Sequence
from contextlib import suppress
from dataclasses import dataclass, field

from olmkit.duration import format_duration
from olmkit.errors import OlmkitError
from olmkit.findings import Finding, has_errors, ignoring
from olmkit.kube import kinds, prune
from olmkit.kube.errors import ApiError
from olmkit.kube.wait import Deadline
from olmkit.kube.watch import Selection, watching
from olmkit.objects import Object, dig, name_of, namespace_of
from olmkit.testing.context import CodeRun, Placement, StepContext, StepOutput
from olmkit.testing.local import environment
from olmkit.testing.local.operator import Command, LocalOperator
from olmkit.testing.pods.operands import WORKLOADS, Operands
from olmkit.testing.pods.operator import OperatorPods
from olmkit.testing.running import history
from olmkit.testing.running.history import Observer
from olmkit.testing.running.operator import POLL_SECONDS, RunningOperator
from olmkit.testing.running.output import stored_secrets
from olmkit.testing.steps.examples import Examples


async def run(context: StepContext) -> StepOutput:
    placement = context.artifact(Placement)
    if not (operator := running_operator(context)):
        return StepOutput("pods are simulated", skipped=True)
    trial = Trial(context, placement, operator)
    try:
        findings = await trial.perform(
            trial.create_and_reconcile, is_last=not context.options.checks
        )
    except Exception as error:  # whatever went wrong, a dump must not contain the secrets
        return StepOutput(artifact=CodeRun(None, operator.secrets), error=error)
    trail, deployment = operator.trail, None
    if isinstance(operator, LocalOperator):
        deployment, account = operator.container.deployment, operator.container.account
        summary = f"{deployment} made {trail.requests} requests as ServiceAccount {account}"
    else:
        requests = f"{trail.requests} requests" if trail.is_complete else ""
        summary = ", ".join(filter(None, [trial.summary, requests]))
    return StepOutput(summary, findings, CodeRun(deployment, operator.secrets))


def running_operator(context: StepContext) -> RunningOperator | None:
    """The version that was installed last, unless none of its code runs."""
    options, namespace = context.options, context.namespace
    if not options.run or "run" in options.skip:
        return namespace.pods
    command = Command(
        options.run, options.run_deployment, environment.passed(options.env, os.environ)
    )
    bundle = context.subject.bundle
    return LocalOperator(namespace.connection, namespace.name, bundle, namespace.terms, command)


@dataclass(slots=True)
class Trial:
    """One step's work with a running operator."""

    context: StepContext
    placement: Placement
    operator: RunningOperator
    inherited: Sequence[Object] = ()
    """The examples and their Events as they were before an upgrade."""
    summary: str = ""
    _findings: list[Finding] = field(default_factory=list)

    async def perform(
        self, *parts: Callable[[], Awaitable[Sequence[Finding]]], is_last: bool
    ) -> list[Finding]:
        """Do the parts while the operator is watched, and return all the findings.

        The last trial of an install deletes the examples, so that their finalizers run too.
        """
        context, operator = self.context, self.operator
        has_pods, findings = isinstance(operator, OperatorPods), self._findings
        deletes = is_last and not (has_pods and context.options.keep)
        try:
            async with operator.watched(context.task):
                for part in parts:
                    if not has_errors(ignoring(findings, context.options.ignore)):
                        findings += await part()
                if deletes:
                    await self._delete_examples()
        except OlmkitError as error:
            if not error.findings:
                raise
            findings += error.findings
        reported = await operator.report(findings)
        # What keeps an operator from finishing an example may keep it from finalizing one too.
        is_hindered = any(
            it.id in ("example-needs-network", "operand-not-running") for it in reported
        )
        has_failed = has_errors(ignoring(reported, context.options.ignore))
        if has_failed or (deletes and (is_hindered or not has_pods)):
            await abandon_examples(context)
        return reported

    async def create_and_reconcile(self) -> list[Finding]:
        """A local process must run before its examples can be admitted. Pods have them already."""
        if isinstance(operator := self.operator, LocalOperator):
            context, deployment = self.context, operator.container.deployment
            submission = Examples(context, self.placement, operator.bundle, running=deployment)
            self._findings += (await submission.submit(create=context.options.creates_examples))[1]
        return await self.reconcile()

    async def reconcile(self, *, briefly: bool = False) -> list[Finding]:
        """Watch for `--run-for`, and then for as long as a failure may still heal.

        Unless the user gave `--run-for`, the watch ends once all is seen to be done and the
        operator has come to rest. `briefly` ends it as soon as all is done.
        """
        context, operator, terms = self.context, self.operator, self.operator.terms
        async with watching(context.client, *self._selections()) as view:
            # After an upgrade, the examples are those of the older version.
            older = {
                (it, name_of(obj))
                for it in operator.kinds
                for obj in filter(it.matches, self.inherited)
            }
            observer = Observer(view, operator.examples | older, operator.trail, self.inherited)
            operands = Operands(view, self._is_operand)
            watch = Deadline(operator.watch_seconds if self._has_work(bool(older)) else 0)
            extension = Deadline(watch.seconds + terms.timeout)
            context.task.waiting(f"watching the operator for {format_duration(watch.seconds)}")
            async for _ in view.changes(at_least_every=POLL_SECONDS):
                observer.catch_up(await operator.new_output())
                seen = [it.shows_success for it in observer.histories]
                is_done = seen and all(seen) and operands.all_run
                may_end = briefly or (terms.run_for is None and operator.is_resting())
                if watch.remaining and not (is_done and may_end):
                    continue
                if await operator.lacks_a_rule():
                    return []
                if not (awaited := _awaited(observer, operands)) or not extension.remaining:
                    break
                context.task.waiting(awaited)
            failing = observer.having("failed", "undecided")
            of_operands = await operands.findings(context.client, with_slow=bool(failing))
            quoted = {namespace_of(pod) for pod in operands.pods if of_operands}
            operator.secrets |= await stored_secrets(context.client, quoted)
            findings = [it.finding(self._obstacles(of_operands)) for it in failing]
            findings += operands.refusals()
        self.summary = f"{seen.count(True)} of {len(seen)} seen to be reconciled" if seen else ""
        await operator.until_healthy(context.task)
        return [*findings, *of_operands, *self._idleness(bool(seen))]

    def _has_work(self, has_older_examples: bool) -> bool:
        """Pods with no example to work on have had their watch while they started."""
        operator = self.operator
        if not isinstance(operator, OperatorPods):
            return True
        if operator.trail.is_complete and operator.unasked_kinds():
            return False
        return bool(operator.examples) or has_older_examples

    def _selections(self) -> list[Selection]:
        """What shows the work on the examples. Other people's namespaces are left out."""
        scope = self.placement.examples_namespace if self.operator.connection.shared else None
        watched = kinds.EVENT, kinds.POD, *WORKLOADS, *self.operator.kinds
        return [Selection(kind, scope) for kind in watched]

    async def _delete_examples(self) -> None:
        client, resources = self.context.client, await own_resources(self.context)
        await prune.delete(client, resources)
        # Survivors are no failure: a finalizer may wait for something that a sandbox lacks.
        await prune.survivors(client, resources, self.operator.watch_seconds)

    def _is_operand(self, pod: Object) -> bool:
        operator, namespace = self.operator, self.context.namespace
        if not isinstance(operator, OperatorPods) or not operator.could_have_created(pod):
            return False
        return not namespace.connection.shared or namespace.owns(pod)

    def _obstacles(self, of_operands: Collection[Finding]) -> list[history.Obstacle]:
        """What this cluster lacks, and users' clusters may have."""
        connection = self.operator.connection
        if connection.simulated:
            return [history.NO_PODS]
        is_offline = connection.sandbox and not connection.sandbox.egress
        return [history.NO_EGRESS] * bool(is_offline) + [history.NO_OPERAND] * bool(of_operands)

    def _idleness(self, has_examples: bool) -> list[Finding]:
        """An operator that may list its examples has been waited for. This is about the others."""
        operator = self.operator
        is_known = isinstance(operator, OperatorPods) and operator.trail.is_complete
        if not (is_known and has_examples and (unasked := operator.unasked_kinds())):
            return []
        message = f"the operator has not asked for {unasked}, so it reconciled no example"
        fix = "If it is meant to, check the image, and let the CSV list and watch those kinds."
        return [Finding("operator-idle", "warning", message, fix=fix)]


def _awaited(observer: Observer, operands: Operands) -> str | None:
    """What could still change the verdict. An example may fail only until its pods are ready."""
    if starting := operands.pending(until_ready=bool(observer.having("failed", "undecided"))):
        return starting
    for undecided in observer.having("undecided"):
        return f"{undecided.example['kind']} {name_of(undecided.example)} failed; awaiting a retry"
    return None


async def own_resources(context: StepContext) -> list[Object]:
    """The resources of the bundle's CRDs that belong to the test."""
    own, _ = await context.namespace.resources(crd.value for crd in context.subject.bundle.crds)
    return own


async def abandon_examples(context: StepContext) -> None:
    """In a sandbox, spare the examples' removal from waiting for an operator that does not work."""
    namespace, client = context.namespace, context.client.using(retry_timeout=0)
    if namespace.connection.shared or (namespace.pods and context.options.keep):
        return
    with suppress(ApiError):  # the removal will say what is in its way
        for kind in (kinds.MUTATING_WEBHOOKS, kinds.VALIDATING_WEBHOOKS) if namespace.pods else ():
            for configuration in await client.list(kind):
                for hook in configuration.get("webhooks") or ():
                    if dig(hook, "clientConfig", "service", "namespace") == namespace.name:
                        hook["failurePolicy"] = "Ignore"
                await client.update(configuration)
        await prune.remove_finalizers(client, await own_resources(context))
