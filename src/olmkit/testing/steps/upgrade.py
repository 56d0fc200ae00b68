"""`upgrade`: install an older version, then publish the newer ones as their author would."""

import asyncio
from dataclasses import replace

from olmkit.api import installmode
from olmkit.bundle.package import Release
from olmkit.errors import OlmkitError
from olmkit.findings import Finding
from olmkit.kube.errors import ClusterError
from olmkit.testing.context import BundleCatalog, StepContext, StepOutput
from olmkit.testing.inputs.upgrades import not_installable
from olmkit.testing.steps.examples import Examples
from olmkit.testing.steps.install import build_catalog, deploy, prepare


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
            await deploy(context, first)
        except OlmkitError as error:
            return _origin_failed(context, origin, error, findings)
        if context.options.creates_examples:
            # Resources that exist must survive the upgrade. No user has one that is refused here.
            await Examples(context, placement, first.spec.bundle).submit(create=True)
        for catalog in later:
            findings += await deploy(context, catalog)
    except OlmkitError as error:
        return StepOutput(findings=findings, error=error)
    versions = " → ".join(str(release.version) for release in route.releases)
    return StepOutput(planned.noting_place(versions), findings)


async def _catalog_of(context: StepContext, release: Release, channel: str) -> BundleCatalog:
    if release != context.subject.release:
        return await build_catalog(context, await asyncio.to_thread(release.load), channel)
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
