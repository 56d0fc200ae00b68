"""`upgrade`: install an older version, then publish the newer ones as their author would."""

import asyncio
from collections.abc import Iterator
from contextlib import contextmanager

from olmkit.bundle.package import Release
from olmkit.errors import OlmkitError
from olmkit.findings import Finding, Severity
from olmkit.kube.errors import ClusterError
from olmkit.operators.install import Offer
from olmkit.pipeline.steps.catalog import offer_of
from olmkit.pipeline.steps.examples import submit
from olmkit.pipeline.steps.install import deploy, prepare
from olmkit.pipeline.subject import Route, Subject, route
from olmkit.pipeline.trial import Skip, Trial


async def upgrade(trial: Trial) -> str:
    way = _route(trial)
    origin, *later = way.releases
    offers = [await _offer(trial, release, way.channel) for release in later]
    with _not_our_fault(trial, str(origin.version)):
        first = await _offer(trial, origin, way.channel)
    await prepare(trial, [first, *offers])
    with _not_our_fault(trial, str(origin.version)):
        await deploy(trial, first)
    if trial.options.create_examples:  # so that OLM checks them against the new CRDs
        await submit(trial, first.bundle, create=True)
    for offer in offers:
        trial.findings += await deploy(trial, offer)
    return " → ".join(str(release.version) for release in way.releases)


def _route(trial: Trial) -> Route:
    subject = trial.subject
    package, release = subject.package, subject.release
    if subject.origin:
        if way := route(package, subject.origin, release):
            return way
        raise OlmkitError.of(_no_edge(subject, subject.origin, "error"))
    for folder, error in package.unreadable.items():
        if release.entry.replaces.endswith(folder.name) or not package.older(release):
            with _not_our_fault(trial, folder.name):
                raise error
    if older := package.older(release):
        trial.findings.append(_no_edge(subject, older[0], "warning"))
        raise Skip("no older version leads here")
    raise Skip("there is no older version")


async def _offer(trial: Trial, release: Release, channel: str) -> Offer:
    if release != trial.subject.release:
        return await offer_of(trial, await asyncio.to_thread(release.load), channel)
    if channel != trial.offer.channel:
        return await offer_of(trial, trial.subject.bundle, channel)
    return trial.offer


@contextmanager
def _not_our_fault(trial: Trial, version: str) -> Iterator[None]:
    """An older version that cannot be installed says nothing about the one under test."""
    try:
        yield
    except ClusterError:
        raise  # the trouble is not in that version
    except OlmkitError as error:
        cause = next(iter(error.findings), None)
        finding = Finding(
            "predecessor-not-installable",
            "warning",
            f"the upgrade is untested, because {version} itself cannot be installed",
            evidence=[f"{cause.id}: {cause.message}", *cause.evidence] if cause else [str(error)],
            remedy="Name another version with --from.",
            file=cause.file if cause else None,
            line=cause.line if cause else None,
        )
        trial.findings.append(finding)
        raise Skip(f"{version} cannot be installed") from None


def _no_edge(subject: Subject, old: Release, severity: Severity) -> Finding:
    new, csv = subject.release, subject.bundle.csv_document
    if set(old.channels) & set(new.channels):
        evidence = f"{new.name} neither replaces nor skips {old.name}"
        remedy = f"Set spec.replaces to {old.name}, or cover {old.version} with olm.skipRange."
    else:
        evidence = (
            f"{old.name} is in channel {', '.join(old.channels)}, "
            f"and {new.name} in {', '.join(new.channels)}"
        )
        remedy = f"Publish {new.version} in a channel of {old.version}, with an edge from it."
    return Finding(
        "no-upgrade-edge",
        severity,
        f"users of {old.version} have no way to {new.version}",
        evidence=[evidence],
        remedy=remedy,
        file=csv.file,
        line=csv.line_of("spec", "replaces"),
    )
