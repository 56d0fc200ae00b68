"""The steps that only read files: `lint` and `diff`."""

import asyncio

from olmkit.errors import InputError
from olmkit.lint.diff import diff_bundles
from olmkit.lint.validate import validate_bundle
from olmkit.testing.context import StepContext, StepOutput
from olmkit.testing.inputs.upgrades import not_installable


async def lint(context: StepContext) -> StepOutput:
    """Apply the rules of `olmkit bundle validate`."""
    bundle, channels = context.subject.bundle, context.subject.package.channels
    findings = await asyncio.to_thread(
        validate_bundle, bundle, k8s_version=context.target.k8s_version, package_channels=channels
    )
    if {"catalog", "cluster", "install"}.isdisjoint(context.options.skip):
        # `install` judges what the pods need on the cluster itself, after --apply.
        findings = [finding for finding in findings if finding.id != "operator-pod-unready"]
    return StepOutput(str(bundle.path), findings)


async def diff(context: StepContext) -> StepOutput:
    """Apply the rules of `olmkit bundle diff` to the version that `upgrade` starts from."""
    upgrade = context.subject.upgrade
    # `upgrade` reports these too, but a test that needs no cluster never reaches it.
    findings = [finding for finding in upgrade.findings if finding.severity == "error"]
    if not (origin := upgrade.origin):
        return StepOutput(upgrade.reason, findings, skipped=True)
    try:
        old = await asyncio.to_thread(origin.load)
    except InputError as error:
        findings.append(not_installable(str(origin.version), error))
        return StepOutput(f"{origin.version} cannot be read", findings, skipped=True)
    found = await asyncio.to_thread(diff_bundles, old, context.subject.bundle, judge_edges=False)
    # The rest lists what any release changes, such as its images.
    findings += [finding for finding in found if finding.severity != "info"]
    return StepOutput(upgrade.noting_place(f"against {origin.version}"), findings)
