"""`diff`: the rules of `olmkit bundle diff`, against the version that `upgrade` starts from."""

import asyncio

from olmkit.errors import InputError
from olmkit.lint.diff import diff_bundles
from olmkit.testing.context import Skip, Trial
from olmkit.testing.inputs.upgrades import not_installable


async def diff(trial: Trial) -> str:
    upgrade = trial.subject.upgrade
    # `upgrade` reports these too, but a test that needs no cluster never reaches it.
    trial.findings += [finding for finding in upgrade.findings if finding.severity == "error"]
    if not (origin := upgrade.origin):
        raise Skip(upgrade.reason)
    try:
        old = await asyncio.to_thread(origin.load)
    except InputError as error:
        trial.findings.append(not_installable(str(origin.version), error))
        raise Skip(f"{origin.version} cannot be read") from None
    found = await asyncio.to_thread(diff_bundles, old, trial.subject.bundle, judge_edges=False)
    # The rest lists what any release changes, such as its images.
    trial.findings += [finding for finding in found if finding.severity != "info"]
    return upgrade.noting_place(f"against {origin.version}")
