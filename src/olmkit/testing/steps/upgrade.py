"""`upgrade`: install an older version, then publish the newer ones as their author would."""

import asyncio
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace

from olmkit.api import csv as csvs
from olmkit.bundle.package import Release
from olmkit.errors import OlmkitError
from olmkit.kube.errors import ClusterError
from olmkit.operators.v0.install import InstallSpec
from olmkit.testing.context import Skip, Trial
from olmkit.testing.inputs.upgrades import not_installable
from olmkit.testing.modes import parse_mode
from olmkit.testing.steps.catalog import offer_of
from olmkit.testing.steps.examples import submit
from olmkit.testing.steps.install import deploy, prepare


async def upgrade(trial: Trial) -> str:
    planned = trial.subject.upgrade
    trial.findings += planned.findings
    if not (way := planned.route):
        raise Skip(planned.reason)
    origin, *later = way.releases
    offers = [await _offer(trial, release, way.channel) for release in later]
    with _blaming(trial, origin):
        first = await _offer(trial, origin, way.channel)
    if trial.install_mode and trial.options.tests_several_modes:
        mode = parse_mode(trial.install_mode).type
        if mode not in csvs.supported_modes(first.bundle.csv):
            raise Skip(f"nobody runs {origin.version} in {mode}, which it does not support")
    await prepare(trial, [first, *offers])
    with _blaming(trial, origin):
        await deploy(trial, first)
    if trial.options.creates_examples:
        # Its users' resources must survive. One that it refuses itself is none of theirs.
        await submit(trial, first.bundle, create=True)
    for offer in offers:
        trial.findings += await deploy(trial, offer)
    return planned.noting_place(" → ".join(str(release.version) for release in way.releases))


async def _offer(trial: Trial, release: Release, channel: str) -> InstallSpec:
    if release != trial.subject.release:
        return await offer_of(trial, await asyncio.to_thread(release.load), channel)
    if channel != trial.offer.channel:
        return await offer_of(trial, trial.subject.bundle, channel)
    return trial.offer


@contextmanager
def _blaming(trial: Trial, origin: Release) -> Iterator[None]:
    """Report a failure as the older version's, so that nobody looks for it in the newer."""
    try:
        yield
    except ClusterError:
        raise  # the trouble is not in that version
    except OlmkitError as error:
        finding = not_installable(str(origin.version), error)
        if trial.subject.upgrade.place:  # its files are temporary
            finding = replace(finding, file=None, line=None)
        trial.findings.append(finding)
        raise Skip(f"{origin.version} cannot be installed") from None
