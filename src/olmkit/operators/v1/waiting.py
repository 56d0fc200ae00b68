"""Waiting for OLM v1, which retries for ever whatever the error, and waits for no pod."""

import asyncio
from collections.abc import Awaitable, Callable, Sequence
from dataclasses import dataclass, replace
from math import inf
from time import monotonic
from typing import NamedTuple, NoReturn

from olmkit import events, tasks
from olmkit.api import v1
from olmkit.diagnosis import stalls
from olmkit.diagnosis.cause import SETTLED, SLOW
from olmkit.diagnosis.scope import Scope
from olmkit.diagnosis.stalls import StallMonitor
from olmkit.diagnosis.v1.failures import Failure, failure_of, is_observed
from olmkit.findings import Finding
from olmkit.findings.remedy import Step, command
from olmkit.kube import kinds, readiness
from olmkit.kube.client import Client
from olmkit.kube.wait import Deadline, Monitor, Pending, StalledError, Waiter
from olmkit.kube.watch import Selection, View
from olmkit.objects import Object, condition, condition_holds, dig, is_terminating, name_of, ref
from olmkit.operators.v1 import checks
from olmkit.operators.v1.checks import Checked
from olmkit.operators.v1.state import Operator
from olmkit.resolver.v1.resolve import precedence
from olmkit.semver import Version

_LOOK_SECONDS = 0.5


class Fault(NamedTuple):
    finding: Finding
    lasting_after: float
    """The seconds after which it is taken not to heal."""


Look = Callable[[View], Awaitable[Fault | None]]


@dataclass(frozen=True, slots=True)
class _Monitor:
    """Ends a wait once `look` has found the same fault for long enough, or doctor's rules have.

    `look` comes first, because it knows the bundle that the command installs.
    """

    look: Look
    doctor: Monitor
    view: View

    def notice(self, awaited: str) -> None:
        self.doctor.notice(awaited)

    async def run(self) -> NoReturn:
        doctor = asyncio.create_task(self.doctor.run())
        last, since = None, monotonic()
        try:
            while True:
                await asyncio.sleep(_LOOK_SECONDS)
                fault = await self.look(self.view)
                if (key := fault and (fault.finding.id, fault.finding.object)) != last:
                    last, since = key, monotonic()
                if fault and monotonic() - since >= fault.lasting_after:
                    raise StalledError.of(fault.finding)
                if doctor.done() and fault:  # its verdict may be out of date when the fault ends
                    doctor.exception()
                    doctor = asyncio.create_task(self.doctor.run())
                elif doctor.done():
                    doctor.result()
        finally:
            await tasks.cancel([doctor])

    async def explain(self) -> list[Finding]:
        fault = await self.look(self.view)
        return [fault.finding] if fault else await self.doctor.explain()


@dataclass(frozen=True, slots=True)
class Waits:
    """The waits of one command for one operator."""

    client: Client
    operator: Operator
    deadline: Deadline

    async def until_serving(self, names: Sequence[str], task: events.Task) -> list[Object]:
        """The named catalogs, once each is served as its present spec says."""

        def unserved(view: View) -> list[Object]:
            named = (it for it in view.all() if name_of(it) in names)
            return [it for it in named if not _is_serving(it)]

        def pending(view: View) -> str | None:
            return next((f"catalog {name_of(it)} is not served yet" for it in unserved(view)), None)

        async def look(view: View) -> Fault | None:
            return next(filter(None, map(_catalog_fault, unserved(view))), None)

        view = await self._watch([Selection(v1.CLUSTER_CATALOG)], pending, look, task)
        return [it for it in view.all() if name_of(it) in names]

    async def until_observed(self) -> None:
        """Return once v1 has acted on the extension's present spec, or failed to."""
        name = self.operator.name

        def pending(view: View) -> str | None:
            is_done = all(map(is_observed, view.all()))
            return None if is_done else f"OLM v1 has not reported on ClusterExtension {name} yet"

        scope = Scope(self.operator.namespace, self.operator.package)
        waiter = stalls.waiter(self.client, scope, self.deadline, "v1")
        await waiter.watch([Selection.named(v1.CLUSTER_EXTENSION, name)], pending)

    async def until_applied(
        self, written: Object, bundle: str, version: Version, checked: Checked, task: events.Task
    ) -> Object:
        """The extension, once v1 has applied the bundle as `written` asks, or a later one."""
        name = name_of(written)
        # The status may still hold the error of an earlier attempt, which v1 is about to repeat.
        stale = failure_of(written)
        rejected: dict[str, list[Finding]] = {}

        def pending(view: View) -> str | None:
            live = view.get(v1.CLUSTER_EXTENSION, name)
            if not live or is_terminating(live):
                return f"ClusterExtension {name} has been deleted"
            installed = v1.installed_bundle(live)
            reached = Version.try_parse(v1.installed_version(live))
            has_moved = installed not in (bundle, self.operator.bundle)
            if has_moved and precedence(reached) > precedence(version):
                return None
            if not is_observed(live):
                return f"OLM v1 has not reported on ClusterExtension {name} yet"
            if failure := failure_of(live):
                return failure.summary
            if installed != bundle and _is_rolling_out(live):
                return f"OLM v1 is rolling out {bundle}"
            return None if installed == bundle else f"OLM v1 stays at {installed or 'no bundle'}"

        async def look(view: View) -> Fault | None:
            live = view.get(v1.CLUSTER_EXTENSION, name)
            if not live or is_terminating(live):
                return Fault(_deleted(written), 0)
            if not (failure := failure_of(live)):
                is_at_rest = is_observed(live) and not _is_rolling_out(live)
                return Fault(_stays(live, bundle), 3 * SLOW) if is_at_rest else None
            # A dry run tells which manifest the API server refuses, which v1 does not always say.
            text = failure.message
            if checked.bundle and text not in rejected:
                rejected[text] = await checks.rejections(
                    self.client, checked.bundle, checked.objects
                )
            if rejected.get(text):
                return Fault(rejected[text][0], 0)
            finding, seconds = failure.finding(live), self._patience(failure)
            finding = checks.place(finding, checked.bundle) if checked.bundle else finding
            return Fault(finding, max(seconds, SLOW) if failure == stale else seconds)

        view = await self._watch([Selection.named(v1.CLUSTER_EXTENSION, name)], pending, look, task)
        return view.all()[0]

    async def until_running(self, checked: Checked, task: events.Task) -> None:
        """Return once the extension's CRDs are served and its Deployments are available."""
        operator, owned = self.operator, v1.owned_by(self.operator.name)
        expected = {ref(it) for it in checked.objects if kinds.DEPLOYMENT.matches(it)}

        def pending(view: View) -> str | None:
            if missing := expected - set(map(ref, view.all())):
                return f"{min(missing)} is missing"
            # The extension's status can report success while a new revision is yet to be applied.
            latest = v1.latest_revision(view.all(v1.CLUSTER_OBJECT_SET))
            if latest and not condition_holds(latest, v1.SUCCEEDED):
                return f"ClusterObjectSet {name_of(latest)} has not rolled out yet"
            applied = (*view.all(kinds.CRD), *view.all(kinds.DEPLOYMENT))
            staying = (it for it in applied if not is_terminating(it))
            return next(filter(None, map(readiness.describe, staying)), None)

        async def look(view: View) -> Fault | None:
            return next(filter(None, map(_crd_fault, view.all(kinds.CRD))), None)

        selections = [
            Selection(kinds.CRD, labels=owned),
            Selection(kinds.DEPLOYMENT, operator.namespace, owned),
        ]
        if dig(operator.extension, "status", "activeRevisions"):
            selections.append(Selection(v1.CLUSTER_OBJECT_SET, labels=owned))
        try:
            await self._watch(selections, pending, look, task)
        except StalledError as error:
            error.findings = tuple(self._of_the_pods(it, checked) for it in error.findings)
            raise

    def _patience(self, failure: Failure) -> float:
        """Upstream may resolve once more with a catalog's earlier content."""
        if not self.operator.api.is_builtin:
            return 4 * SETTLED if failure.permanent else inf
        if failure.permanent:
            return SETTLED
        return 2 * SLOW if failure.id == "extension-failed" else inf

    async def _watch(
        self,
        selections: Sequence[Selection],
        pending: Pending,
        look: Look,
        task: events.Task,
    ) -> View:
        scope = Scope(self.operator.namespace, self.operator.package)

        def monitor(view: View) -> Monitor:
            return _Monitor(look, StallMonitor(self.client, scope, self.deadline, view, "v1"), view)

        return await Waiter(self.client, self.deadline, monitor).watch(selections, pending, task)

    def _of_the_pods(self, finding: Finding, checked: Checked) -> Finding:
        """The finding at its place in the bundle. A timeout here is about a pod with no fault."""
        if finding.id == "wait-timed-out":
            pods = command("kubectl", "-n", self.operator.namespace, "describe", "pods")
            fix: list[Step] = ["If the pods are only slow, raise --timeout. To see why:", pods]
            finding = replace(
                finding, id="operator-pod-unready", fix=fix, field=("spec", "install")
            )
        is_about_olm = finding.id.startswith("olm-")
        return (
            finding if is_about_olm or not checked.bundle else checks.place(finding, checked.bundle)
        )


def _is_rolling_out(extension: Object) -> bool:
    """Only the experimental release waits for the pods before it reports a bundle as installed."""
    return condition(extension, v1.PROGRESSING).get("reason") == v1.ROLLING_OUT


def _is_serving(catalog: Object) -> bool:
    """A poll that fails leaves the earlier content served."""
    return condition_holds(catalog, v1.SERVING) and is_observed(catalog)


def _catalog_fault(catalog: Object) -> Fault | None:
    """Even a passing fault is not borne for long, since it stops other people's extensions."""
    if not (failure := failure_of(catalog)):
        return None
    return Fault(failure.finding(catalog), SETTLED if failure.permanent else 3 * SLOW)


def _deleted(extension: Object) -> Finding:
    message = f"ClusterExtension {name_of(extension)} was deleted while this command waited for it"
    fix = "Find out who or what removed it, and then install the operator again."
    return Finding("operator-not-installed", "error", message, ref(extension), fix=fix)


def _stays(extension: Object, bundle: str) -> Finding:
    message = f"OLM v1 stays at {v1.installed_bundle(extension)}, and does not take {bundle}"
    fix = "Ask why with `olmkit resolve --olm v1`, and run the command again."
    return Finding("no-upgrade-edge", "error", message, ref(extension), fix=fix)


def _crd_fault(crd: Object) -> Fault | None:
    if not (obstacle := readiness.crd_obstacle(crd)):
        return None
    fix = "Give the CRD names that no other CRD of its group has."
    message = f"CRD {name_of(crd)} {obstacle}"
    return Fault(Finding("crd-rejected", "error", message, ref(crd), fix=fix), SETTLED)
