"""`lint`: the rules of `olmkit bundle validate`."""

import asyncio

from olmkit.checks.validate import validate_bundle
from olmkit.pipeline.trial import Trial


async def lint(trial: Trial) -> str:
    bundle = trial.subject.bundle
    trial.findings += await asyncio.to_thread(
        validate_bundle, bundle, k8s_version=trial.site.k8s_version
    )
    return str(bundle.path)
