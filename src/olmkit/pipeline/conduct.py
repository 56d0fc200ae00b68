"""Taking one package through the steps, and clearing up after it."""

import traceback
from collections.abc import Mapping
from contextlib import AsyncExitStack
from dataclasses import replace
from pathlib import Path
from time import monotonic

from olmkit import events
from olmkit.diagnosis.collect import collect
from olmkit.diagnosis.dump import write_dump
from olmkit.diagnosis.scope import Scope
from olmkit.diagnosis.wait import Deadline
from olmkit.errors import InputError, OlmkitError
from olmkit.findings import Finding, by_severity, fails, has_errors, ignoring
from olmkit.pipeline.narration import narrating
from olmkit.pipeline.results import Kept, PackageResult, Pods, Status, StepResult
from olmkit.pipeline.selection import Source
from olmkit.pipeline.site import Site
from olmkit.pipeline.steps import STEPS, Step
from olmkit.pipeline.subject import load_subject
from olmkit.pipeline.trial import Inputs, Skip, Trial
from olmkit.pipeline.workspace import slug
from olmkit.sandbox.background import alongside

_RESTORE_SECONDS = 20


class Conductor:
    """Runs the trials of one site, one after another."""

    def __init__(self, inputs: Inputs, site: Site) -> None:
        self._inputs = inputs
        self._site = site
        self._steps = [step for step in STEPS if step.name != "run" or inputs.options.run]
        self._last: Trial | None = None

    async def test(self, source: Source) -> PackageResult:
        version = self._site.k8s_version
        task = events.Task(f"Testing {_name(source)}" + (f" on {version}" if version else ""))
        events.emit(events.Started(task))
        result = None
        try:
            result = await self._test(source, task)
            return result
        finally:
            passed = result is not None and result.passed
            events.emit(events.Finished(task, passed, monotonic() - task.began))

    async def _test(self, source: Source, task: events.Task) -> PackageResult:
        options, began = self._inputs.options, monotonic()
        try:
            subject = await load_subject(source, options)
        except OlmkitError as error:
            if (options.version or options.from_version) and not error.findings:
                raise
            return self._unreadable(source, error, monotonic() - began)
        trial = self._last = Trial(self._inputs, self._site, subject, options.install_mode)
        done: dict[str, StepResult] = {}
        dump = None
        try:
            for step in self._steps:
                done[step.name] = await self._perform(step, trial, done, began, task)
                if done[step.name].status == "failed" and trial.workspace:
                    dump = dump or await _save_dump(trial)
                began = monotonic()
        finally:
            if options.names_a_cluster and (trouble := await _leave(trial, task)):
                done["uninstall"] = StepResult("uninstall", "failed", findings=trouble)
        return self._result(trial, done, dump)

    async def restore(self) -> bool:
        """Make the site as it was before the last trial, or say that this cannot be promised."""
        options, trial = self._inputs.options, self._last
        if self._site.is_lost:
            return False
        if options.names_a_cluster or not trial or not trial.workspace:
            return True
        if options.run or options.keep or options.namespace or not trial.baseline:
            return False
        self._last, trial.deadline = None, Deadline(_RESTORE_SECONDS)
        try:
            with events.listen(None):
                await trial.remove_operators()
                await trial.workspace.withdraw(trial.deadline)
                return await trial.baseline.restore(trial.deadline)
        except OlmkitError:
            return False

    async def _perform(
        self,
        step: Step,
        trial: Trial,
        done: Mapping[str, StepResult],
        began: float,
        task: events.Task,
    ) -> StepResult:
        if reason := _reason_to_skip(step, done, trial):
            return StepResult(step.name, "skipped", reason)
        trial.deadline, trial.findings = Deadline(trial.options.timeout), []
        summary, skipped = "", False
        try:
            async with AsyncExitStack() as stack:
                trial.task = stack.enter_context(narrating(task, step.name))
                if "cluster" in done:
                    await stack.enter_async_context(alongside(self._site.failure()))
                summary = await step.perform(trial)
        except Skip as skip:
            summary, skipped = str(skip), True
        except Exception as error:
            if isinstance(error, InputError) and step.name in ("cluster", "olm"):
                raise  # a flag is wrong, and would be for every package
            trial.findings += _findings_of(error)
        findings = by_severity(ignoring(trial.findings, trial.options.ignore))
        if fails(findings, strict=trial.options.strict):
            return StepResult(step.name, "failed", summary, findings, monotonic() - began)
        status: Status = "skipped" if skipped else "passed"
        return StepResult(step.name, status, summary, findings, monotonic() - began)

    def _result(
        self, trial: Trial, done: Mapping[str, StepResult], dump: str | None
    ) -> PackageResult:
        cluster = trial.cluster if done["cluster"].status == "passed" else None
        result = self._blank(trial.subject.package.name, list(done.values()))
        is_kept = trial.options.keep and trial.workspace is not None
        self._site.keep = is_kept
        return replace(
            result,
            version=str(trial.subject.release.version),
            kubernetes=cluster.kubernetes if cluster else result.kubernetes,
            ran=trial.ran,
            dump=dump,
            kept=_kept(trial) if is_kept else None,
        )

    def _unreadable(self, source: Source, error: OlmkitError, seconds: float) -> PackageResult:
        first, *rest = self._steps
        failed = StepResult(first.name, "failed", findings=_findings_of(error), seconds=seconds)
        skipped = [StepResult(step.name, "skipped", "the bundle cannot be read") for step in rest]
        return self._blank(_name(source), [failed, *skipped])

    def _blank(self, package: str, steps: list[StepResult]) -> PackageResult:
        pods: Pods = "real" if self._inputs.options.names_a_cluster else "simulated"
        return PackageResult(package, None, self._site.k8s_version or "", pods, steps)


def _name(source: Source) -> str:
    return source.resolve().name if isinstance(source, Path) else source


def _reason_to_skip(step: Step, done: Mapping[str, StepResult], trial: Trial) -> str | None:
    if step.name in trial.options.skip:
        return "--skip"
    for name in (*step.needs, *step.follows):
        if done[name].status == "failed":
            return f"{name} failed"
    missing = (name for name in step.needs if done[name].status == "skipped")
    return next((f"{name} was skipped" for name in missing), None)


def _findings_of(error: Exception) -> list[Finding]:
    """Any failure as findings with an error among them, so that the other packages can go on."""
    findings = list(error.findings) if isinstance(error, OlmkitError) else []
    if has_errors(findings):
        return findings
    if isinstance(error, InputError) and error.file:
        return [Finding("bundle-invalid", "error", error.cause, file=error.file, line=error.line)]
    if isinstance(error, OlmkitError | OSError):
        return [Finding("step-failed", "error", str(error)), *findings]
    place = traceback.extract_tb(error.__traceback__)[-1]
    message = f"a bug in olmkit: {type(error).__name__}: {error}"
    return [Finding("step-failed", "error", message, evidence=[f"{place.filename}:{place.lineno}"])]


async def _save_dump(trial: Trial) -> str | None:
    """What `olmkit doctor` would see now. Failing to save it must not hide the verdict."""
    if not trial.options.dump_dir:
        return None
    name = f"{slug(trial.subject.package.name)}-{trial.cluster.kubernetes}"
    try:
        snapshot = await collect(trial.client, Scope(trial.namespace), thorough=True)
        return str(write_dump(snapshot, trial.options.dump_dir / name))
    except (OlmkitError, OSError) as error:
        events.note(f"The cluster's state could not be saved: {error}")
        return None


async def _leave(trial: Trial, task: events.Task) -> list[Finding]:
    """Leave the user's cluster as it was, even after a failure or Ctrl-C."""
    options = trial.options
    if not trial.workspace or options.keep or "uninstall" in options.skip:
        return []
    trial.deadline = Deadline(options.timeout)
    try:
        with narrating(task, "cleaning up"):
            await trial.remove_operators()
            await trial.workspace.close(trial.deadline)
    except OlmkitError as error:
        return _findings_of(error)
    return []


def _kept(trial: Trial) -> Kept:
    box = trial.cluster.box
    return Kept(trial.namespace, box.name if box else None, str(box.kubeconfig) if box else None)
