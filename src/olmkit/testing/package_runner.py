"""Taking one package through the steps, and turning their outputs into its result."""

import re
from collections.abc import Mapping, Sequence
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
from olmkit.errors import InputError, OlmkitError
from olmkit.findings import Finding, Severity, by_severity, fails, has_errors, ignoring
from olmkit.kube.wait import Deadline
from olmkit.sandbox import Pods
from olmkit.sandbox.background import alongside
from olmkit.testing.context import (
    Artifact,
    CodeRun,
    Edges,
    Inputs,
    StepContext,
    StepOutput,
    find_artifact,
)
from olmkit.testing.inputs.listed_subject import load_listed
from olmkit.testing.inputs.listings import Listing
from olmkit.testing.inputs.selection import Job, Source
from olmkit.testing.inputs.subject import Subject, load_subject
from olmkit.testing.options import EVERY_VERSION, Options
from olmkit.testing.progress import step_progress
from olmkit.testing.results import PackageResult, StepResult, findings_of
from olmkit.testing.steps import STEPS, Step
from olmkit.testing.targets.namespace import slug
from olmkit.testing.targets.target import Connection, Target


class PackageRunner:
    """Runs one job on a target."""

    def __init__(self, inputs: Inputs, target: Target, job: Job) -> None:
        self._inputs = inputs
        self._options = inputs.options
        self._target = target
        self._job = job
        self._steps = [step for step in STEPS if step.is_listed(inputs.options)]
        self._variant = _variant(job, inputs.options)
        where = job.k8s_version and f"on {job.k8s_version}"
        if target.openshift:
            where = f"for OpenShift {target.openshift}"
        words = "Testing", _name(job.source), self._variant, where
        self._task = events.Task(" ".join(filter(None, words)))
        self._artifacts: list[Artifact] = []

    async def run(self) -> PackageResult:
        events.emit(events.Started(self._task))
        result = None
        try:
            with TemporaryDirectory(prefix="olmkit-") as folder:
                result = await self._run(Path(folder))
            return result
        finally:
            passed = result is not None and result.passed
            events.emit(events.Finished(self._task, passed, monotonic() - self._task.began))

    async def _run(self, folder: Path) -> PackageResult:
        job, options, began = self._job, self._options, monotonic()
        try:
            if isinstance(job.source, Listing):
                subject = await load_listed(job.source, job, self._inputs, folder)
            else:
                subject = await load_subject(job.source, job, self._inputs, folder)
        except OlmkitError as error:
            names_a_version = options.version or job.from_version not in (None, EVERY_VERSION)
            if names_a_version and not error.findings:
                raise
            return self._unreadable(error, monotonic() - began)
        done: dict[str, StepResult] = {}
        dump = None
        try:
            for step in self._steps:
                if reason := _reason_to_skip(step, done, options):
                    done[step.name] = StepResult(step.name, "skipped", reason)
                    continue
                output = await self._perform(step, subject)
                self._artifacts += filter(None, [output.artifact])
                done[step.name] = _judged(step.name, output, options, monotonic() - began)
                if done[step.name].status == "failed":
                    dump = dump or await self._save_dump()
                began = monotonic()
        finally:
            try:
                await self._target.clean_up(self._task)
            except OlmkitError as error:
                done["uninstall"] = _judged("uninstall", StepOutput(error=error), options, 0)
        if done["install"].status != "skipped" and (unused := self._unused_images()):
            install = done["install"]
            output = StepOutput(install.summary, [*install.findings, *unused])
            done["install"] = _judged("install", output, options, install.seconds)
        return self._result(subject, list(done.values()), dump)

    def _unused_images(self) -> list[Finding]:
        """Only the end of a test shows that no pod, not even an operand, has wanted a stand-in."""
        box = self._target.connection.sandbox
        if not (box and box.images and self._inputs.has_one_package):
            return []
        # If none was used, the user believes that their build was tested, and it was not.
        severity: Severity = "warning" if box.images.stood_in or self._target.stood_in else "error"
        pulled = [f"pulled {name}" for name in box.images.pulled]
        return [
            Finding(
                "image-not-used",
                severity,
                f"no pod asked for {name}, so its --image was not tested",
                evidence=pulled,
                fix="Give --image the name as the CSV has it. One with no tag matches every tag.",
            )
            for name in box.images.unused
            if name not in self._target.stood_in.values()
        ]

    async def _perform(self, step: Step, subject: Subject) -> StepOutput:
        try:
            async with AsyncExitStack() as stack:
                context = StepContext(
                    self._inputs,
                    self._target,
                    subject,
                    self._job.install_mode,
                    Deadline(self._options.timeout),
                    stack.enter_context(step_progress(self._task, step.name)),
                    tuple(self._artifacts),
                )
                if find_artifact(self._artifacts, Connection):
                    await stack.enter_async_context(alongside(self._target.failure()))
                return await step.perform(context)
        except Exception as error:
            if isinstance(error, InputError) and step.name in ("cluster", "olm"):
                raise  # a flag is wrong, and would be for every package
            return StepOutput(error=error)

    async def _save_dump(self) -> str | None:
        """Save what `olmkit doctor` would see now. Failing to must not hide the verdict."""
        options, namespace = self._options, self._target.namespace
        if not options.dump_dir or not namespace or self._target.is_lost:
            return None
        parts = slug(namespace.package), namespace.connection.kubernetes
        name = "-".join([*parts, *re.findall(r"[\w.]+", self._variant)])[:200]
        code_run = find_artifact(self._artifacts, CodeRun)
        try:
            snapshot = await collect(namespace.client, Scope(namespace.name), thorough=True)
            stored = namespace.pods.secrets if namespace.pods else ()
            redact(snapshot, [*stored, *(code_run.secrets if code_run else ())])
            return str(write_dump(snapshot, options.dump_dir / name, logs=options.dump_logs))
        except (OlmkitError, OSError) as error:
            events.note(f"The cluster's state could not be saved: {error}")
            return None

    def _result(self, subject: Subject, steps: list[StepResult], dump: str | None) -> PackageResult:
        if listed := subject.listed:
            steps = [replace(it, findings=list(map(listed.locate, it.findings))) for it in steps]
        result, target = self._bare_result(subject.package.name, steps), self._target
        result = replace(result, channels=subject.release.channels)
        if edges := find_artifact(self._artifacts, Edges):
            result = replace(result, edges=edges.results)
        if connection := find_artifact(self._artifacts, Connection):
            pods: Pods = "simulated" if connection.simulated else "real"
            result = replace(result, kubernetes=connection.kubernetes, pods=pods)
        if origin := subject.upgrade.origin:
            result = replace(result, from_version=str(origin.version))
        if code_run := find_artifact(self._artifacts, CodeRun):
            result = replace(result, ran=code_run.deployment)
        if self._options.keep and target.namespace and not target.is_lost:
            result = replace(result, kept=target.keep(target.namespace.name))
        images = {name: self._options.images[given] for name, given in target.stood_in.items()}
        return replace(result, version=str(subject.release.version), dump=dump, images=images)

    def _unreadable(self, error: OlmkitError, seconds: float) -> PackageResult:
        """Nothing of the package can be tested, so no `--ignore` makes it pass."""
        first, *rest = self._steps
        failed = StepResult(first.name, "failed", findings=findings_of(error), seconds=seconds)
        skipped = [StepResult(step.name, "skipped", "the bundle cannot be read") for step in rest]
        return self._bare_result(_name(self._job.source), [failed, *skipped])

    def _bare_result(self, package: str, steps: Sequence[StepResult]) -> PackageResult:
        pods: Pods = "real" if self._options.names_a_cluster else self._options.pods
        result = PackageResult(package, None, self._job.k8s_version or "", pods, steps)
        job = self._job
        if self._target.openshift:
            result = replace(result, openshift=str(self._target.openshift))
        return replace(result, install_mode=job.install_mode, variant=self._variant, olm=job.olm)


def _variant(job: Job, options: Options) -> str:
    origin = len(set(options.from_versions)) > 1 and f"from {job.from_version}"
    mode = options.tests_several_modes and job.install_mode and f"in {job.install_mode}"
    olm = "v1" in options.olms and f"with OLM {job.olm}"
    source = job.source
    channel = (
        isinstance(source, Listing) and source.has_siblings and f"in channel {source.channels[0]}"
    )
    return " ".join(words for words in (channel, origin, mode, olm) if words)


def _judged(name: str, output: StepOutput, options: Options, seconds: float) -> StepResult:
    """A step that an error stopped has not passed, even if the user ignores that error."""
    found = [*output.findings, *(findings_of(output.error) if output.error else ())]
    findings, stopped = by_severity(ignoring(found, options.ignore)), output.error is not None
    result = StepResult(name, "passed", output.summary, findings, seconds, stopped)
    if fails(findings, strict=options.strict):
        return replace(result, status="failed", stopped=stopped or has_errors(findings))
    if stopped:
        return replace(result, status="skipped", summary="stopped by an ignored error")
    return replace(result, status="skipped") if output.skipped else result


def _name(source: Source) -> str:
    if isinstance(source, Listing):
        return source.name
    return source.resolve().name if isinstance(source, Path) else source


def _reason_to_skip(step: Step, done: Mapping[str, StepResult], options: Options) -> str | None:
    if step.name in options.skip:
        return "--skip"
    if step.name == "diff" and "upgrade" in options.skip:
        return "--skip upgrade"
    for name in (*step.needs, *step.follows):
        if name in done and done[name].stopped:
            return f"{name} failed" if done[name].status == "failed" else f"{name} did not finish"
    missing = (name for name in step.needs if done[name].status == "skipped")
    return next((f"{name} was skipped" for name in missing), None)
