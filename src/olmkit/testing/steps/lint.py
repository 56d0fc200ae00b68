"""`lint`: the rules of `olmkit bundle validate`."""

import asyncio

from olmkit.lint.validate import validate_bundle
from olmkit.testing.context import Trial


async def lint(trial: Trial) -> str:
    bundle, channels = trial.subject.bundle, trial.subject.package.channels
    found = await asyncio.to_thread(
        validate_bundle, bundle, k8s_version=trial.site.k8s_version, package_channels=channels
    )
    if {"catalog", "cluster", "install"}.isdisjoint(trial.options.skip):
        # `install` judges what the pods need on the cluster itself, after --apply.
        found = [finding for finding in found if finding.id != "operator-pod-unready"]
    trial.findings += found
    return str(bundle.path)
