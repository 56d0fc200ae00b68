"""Taking one package through the steps, and clearing up after it."""

import re
import traceback
from collections.abc import Mapping
from contextlib import AsyncExitStack
from dataclasses import replace
from pathlib import Path
from tempfile import TemporaryDirectory
from time import monotonic

from olmkit import events
from olmkit.diagnosis.scope import Scope
from olmkit.diagnosis.snapshot.collect import collect
from olmkit.diagnosis.snapshot.dump import write_dump
from olmkit.diagnosis.snapshot.redact import redact
from olmkit.diagnosis.wait import Deadline
from olmkit.errors import InputError, OlmkitError
from olmkit.findings import Finding, by_severity, fails, has_errors, ignoring
from olmkit.sandbox.background import alongside
from olmkit.testing.context import Inputs, Skip, Trial
from olmkit.testing.inputs.selection import Job, Source
from olmkit.testing.inputs.subject import load_subject
from olmkit.testing.options import Options
from olmkit.testing.progress import narrating
from olmkit.testing.results import Kept, PackageResult, Pods, StepResult
from olmkit.testing.steps import STEPS, Step
from olmkit.testing.targets.namespace import slug
from olmkit.testing.targets.target import Site

_RESTORE_SECONDS = 20


class Conductor:
    """Runs the trials of one site, one after another."""

    def __init__(self, inputs: Inputs, site: Site) -> None:
        self._inputs = inputs
        self._site = site
        self._steps = [step for step in STEPS if step.name != "run" or inputs.options.run]
        self._last: Trial | None = None

    async def test(self, job: Job) -> PackageResult:
        where = job.k8s_version and f"on {job.k8s_version}"
        words = ("Testing", _name(job.source), self._variant(job), where)
        task = events.Task(" ".join(filter(None, words)))
        events.emit(events.Started(task))
        result = None
        try:
            with TemporaryDirectory(prefix="olmkit-") as scratch:
                result = await self._test(job, task, Path(scratch))
            return result
        finally:
            passed = result is not None and result.passed
            events.emit(events.Finished(task, passed, monotonic() - task.began))

    async def _test(self, job: Job, task: events.Task, scratch: Path) -> PackageResult:
        options, began = self._inputs.options, monotonic()
        try:
            subject = await load_subject(job.source, job.from_version, self._inputs, scratch)
        except OlmkitError as error:
            if (options.version or job.from_version) and not error.findings:
                raise
            return self._unreadable(job, error, monotonic() - began)
        trial = self._last = Trial(self._inputs, self._site, subject, job.install_mode)
        done: dict[str, StepResult] = {}
        dump = None
        try:
            for step in self._steps:
                done[step.name] = await self._perform(step, trial, done, began, task)
                if done[step.name].status == "failed" and trial.workspace:
                    dump = dump or await _save_dump(trial, self._variant(job))
                began = monotonic()
        finally:
            if options.names_a_cluster and (trouble := await _leave(trial, task)):
                done["uninstall"] = _judged("uninstall", trouble, options, stopped=True)
        return self._result(job, trial, done, dump)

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
        summary, skipped, stopped = "", False, False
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
            stopped = True
        result = _judged(step.name, trial.findings, trial.options, skipped=skipped, stopped=stopped)
        return replace(result, summary=summary or result.summary, seconds=monotonic() - began)

    def _result(
        self, job: Job, trial: Trial, done: Mapping[str, StepResult], dump: str | None
    ) -> PackageResult:
        result = self._blank(job, trial.subject.package.name, list(done.values()))
        if done["cluster"].status == "passed":
            result = replace(result, kubernetes=trial.cluster.kubernetes, pods=trial.cluster.pods)
        origin = trial.subject.upgrade.origin
        is_kept = trial.options.keep and trial.workspace is not None and not self._site.is_lost
        self._site.keep = is_kept
        return replace(
            result,
            version=str(trial.subject.release.version),
            from_version=str(origin.version) if origin else None,
            ran=trial.ran,
            dump=dump,
            kept=_kept(trial) if is_kept else None,
        )

    def _unreadable(self, job: Job, error: OlmkitError, seconds: float) -> PackageResult:
        """Nothing of it can be tested, so no `--ignore` makes it pass."""
        first, *rest = self._steps
        failed = StepResult(first.name, "failed", findings=_findings_of(error), seconds=seconds)
        skipped = [StepResult(step.name, "skipped", "the bundle cannot be read") for step in rest]
        return self._blank(job, _name(job.source), [failed, *skipped])

    def _blank(self, job: Job, package: str, steps: list[StepResult]) -> PackageResult:
        pods: Pods = "real" if self._inputs.options.names_a_cluster else "simulated"
        result = PackageResult(package, None, job.k8s_version or "", pods, steps)
        return replace(result, install_mode=job.install_mode, variant=self._variant(job))

    def _variant(self, job: Job) -> str:
        options = self._inputs.options
        origin = len(set(options.from_versions)) > 1 and f"from {job.from_version}"
        mode = options.tests_several_modes and job.install_mode and f"in {job.install_mode}"
        return " ".join(words for words in (origin, mode) if words)


def _judged(
    name: str, found: list[Finding], options: Options, *, skipped: bool = False, stopped: bool
) -> StepResult:
    """A step that an error `stopped` has not passed, even if the user accepts that error."""
    findings = by_severity(ignoring(found, options.ignore))
    if fails(findings, strict=options.strict):
        return StepResult(name, "failed", "", findings, stopped=stopped or has_errors(findings))
    if stopped:
        return StepResult(name, "skipped", "stopped by an ignored error", findings, stopped=True)
    return StepResult(name, "skipped" if skipped else "passed", "", findings)


def _name(source: Source) -> str:
    return source.resolve().name if isinstance(source, Path) else source


def _reason_to_skip(step: Step, done: Mapping[str, StepResult], trial: Trial) -> str | None:
    if step.name in trial.options.skip:
        return "--skip"
    if step.name == "diff" and "upgrade" in trial.options.skip:
        return "--skip upgrade"
    for name in (*step.needs, *step.follows):
        if done[name].stopped:
            return f"{name} failed" if done[name].status == "failed" else f"{name} did not finish"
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


async def _save_dump(trial: Trial, variant: str) -> str | None:
    """What `olmkit doctor` would see now. Failing to save it must not hide the verdict."""
    if not trial.options.dump_dir or trial.site.is_lost:
        return None
    parts = (slug(trial.subject.package.name), trial.cluster.kubernetes)
    name = "-".join([*parts, *re.findall(r"[\w.]+", variant)])[:200]
    try:
        snapshot = await collect(trial.client, Scope(trial.namespace), thorough=True)
        redact(snapshot, trial.secrets)
        folder = trial.options.dump_dir / name
        return str(write_dump(snapshot, folder, logs=trial.options.dump_logs))
    except (OlmkitError, OSError) as error:
        events.note(f"The cluster's state could not be saved: {error}")
        return None


async def _leave(trial: Trial, task: events.Task) -> list[Finding]:
    """Leave the user's cluster as it was, even after a failure or Ctrl-C."""
    options = trial.options
    if not trial.workspace or trial.site.is_lost or options.keep or "uninstall" in options.skip:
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
