"""`upgrade`: install an older version, then publish the newer ones as their author would."""

import asyncio
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from functools import partial

from olmkit.api import installmode
from olmkit.bundle.package import Release
from olmkit.errors import OlmkitError
from olmkit.findings import Finding
from olmkit.kube.errors import ClusterError
from olmkit.kube.kinds import EVENT
from olmkit.objects import Object
from olmkit.testing.context import BundleCatalog, Placement, StepContext, StepOutput
from olmkit.testing.inputs.upgrades import not_installable
from olmkit.testing.steps.check import run_check
from olmkit.testing.steps.examples import Examples
from olmkit.testing.steps.install import build_catalog, deploy, prepare
from olmkit.testing.steps.run import Trial, abandon_examples, running_operator

_OLDER_SECONDS = 5
"""How long the older version gets for its examples, unless it is seen to finish sooner."""


async def upgrade(context: StepContext) -> StepOutput:
    planned = context.subject.upgrade
    findings = list(planned.findings)
    if not (route := planned.route):
        return StepOutput(planned.reason, findings, skipped=True)
    origin, *newer = route.releases
    try:
        later = [await _catalog_of(context, release, route.channel) for release in newer]
        try:
            first = await _catalog_of(context, origin, route.channel)
        except OlmkitError as error:
            return _origin_failed(context, origin, error, findings)
        if mode := _unsupported_mode(context, first):
            reason = f"nobody runs {origin.version} in {mode}, which it does not support"
            return StepOutput(reason, findings, skipped=True)
        placement, ignored = await prepare(context, [first, *later])
        findings += ignored
        try:
            await deploy(context, first, is_older=True)
        except OlmkitError as error:
            return _origin_failed(context, origin, error, findings)
        if context.options.creates_examples:
            # Resources that exist must survive the upgrade. No user has one that is refused here.
            await Examples(context, placement, first.spec.bundle).submit(create=True)
            await _let_reconcile(context, placement)
        for catalog in later[:-1]:
            findings += await deploy(context, catalog, is_older=True)
        inherited = await _examples_and_events(context, placement)
        findings += await deploy(context, later[-1])
        findings += await _try_upgraded(context, placement, inherited)
    except OlmkitError as error:
        if context.target.namespace and context.namespace.pods:
            await abandon_examples(context)
        return StepOutput(findings=findings, error=error)
    versions = " → ".join(str(release.version) for release in route.releases)
    checked = ", then the check" if context.options.checks else ""
    return StepOutput(planned.noting_place(versions) + checked, findings)


async def _let_reconcile(context: StepContext, placement: Placement) -> None:
    """Give the older version its turn, since users upgrade with what it has made."""
    if (pods := context.namespace.pods) and "run" not in context.options.skip:
        # It is not under test, so its failures are not waited for.
        pods.terms = replace(pods.terms, timeout=0, run_for=_OLDER_SECONDS)
        with suppress(OlmkitError):
            async with pods.watched(context.task):
                await Trial(context, placement, pods).reconcile(briefly=True)


async def _examples_and_events(context: StepContext, placement: Placement) -> list[Object]:
    operator = running_operator(context)
    listed = (EVENT, *operator.kinds) if operator else ()
    scope = placement.examples_namespace
    return [obj for kind in listed for obj in await context.client.list(kind, scope)]


async def _try_upgraded(
    context: StepContext, placement: Placement, inherited: Sequence[Object]
) -> list[Finding]:
    """Judge the new version on the older one's examples, and run the check."""
    options, pods = context.options, context.namespace.pods
    checks = [partial(run_check, context, placement, "upgrade")] if options.checks else []
    # The command of --run is started again only for the check's sake.
    if not (operator := running_operator(context) if checks else pods):
        findings = [finding for check in checks for finding in await check()]
        if checks:
            await abandon_examples(context)
        return findings
    trial = Trial(context, placement, operator, inherited)
    reconciles = options.has_run_step and "run" not in options.skip
    return await trial.perform(*[trial.reconcile] * reconciles, *checks, is_last=True)


async def _catalog_of(context: StepContext, release: Release, channel: str) -> BundleCatalog:
    if release != context.subject.release:
        return await build_catalog(
            context, await asyncio.to_thread(context.subject.load, release), channel
        )
    built = context.artifact(BundleCatalog)
    if channel != built.spec.channel:
        return await build_catalog(context, context.subject.bundle, channel)
    return built


def _unsupported_mode(context: StepContext, catalog: BundleCatalog) -> str | None:
    """The test's mode, if it is one of several and the catalog's bundle does not support it."""
    if not (context.install_mode and context.options.tests_several_modes):
        return None
    mode = installmode.InstallMode.parse(context.install_mode).type
    return None if mode in installmode.supported(catalog.spec.bundle.csv) else mode


def _origin_failed(
    context: StepContext, origin: Release, error: OlmkitError, findings: list[Finding]
) -> StepOutput:
    """Report a failure as the older version's, so that nobody looks for it in the newer."""
    if isinstance(error, ClusterError):  # the trouble is not in that version
        return StepOutput(findings=findings, error=error)
    finding = not_installable(str(origin.version), error)
    if context.subject.upgrade.place:  # its files are temporary
        finding = replace(finding, file=None, line=None)
    return StepOutput(f"{origin.version} cannot be installed", [*findings, finding], skipped=True)
