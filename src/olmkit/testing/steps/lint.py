"""The steps that only read files: `lint` and `diff`."""

import asyncio
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import replace

from olmkit.bundle.model import Bundle
from olmkit.bundle.package import Release
from olmkit.errors import InputError, OlmkitError
from olmkit.findings import Finding
from olmkit.lint.diff import diff_bundles
from olmkit.lint.validate import validate_bundle
from olmkit.testing.context import StepContext, StepOutput
from olmkit.testing.inputs.listed import faults_outside
from olmkit.testing.inputs.subject import Subject
from olmkit.testing.inputs.upgrades import not_installable, on_edge


async def lint(context: StepContext) -> StepOutput:
    """Apply the rules of `olmkit bundle validate`."""
    bundle, channels = context.subject.bundle, context.subject.package.channels
    findings = await asyncio.to_thread(
        validate_bundle,
        bundle,
        k8s_version=context.target.k8s_version,
        package_channels=channels,
        olm=context.subject.olm,
        openshift=str(context.target.openshift) if context.target.openshift else None,
    )
    if {"catalog", "cluster", "install"}.isdisjoint(context.options.skip):
        # `install` judges what the pods need on the cluster itself, after --apply.
        findings = [finding for finding in findings if finding.id != "operator-pod-unready"]
    if listed := context.subject.listed:
        findings += await asyncio.to_thread(list, listed.findings(context.subject.olm))
        if chosen := context.options.packages:
            findings += await asyncio.to_thread(faults_outside, listed.listing.catalog, chosen)
        return StepOutput(f"{bundle.name} in {listed.listing.reference}", findings)
    return StepOutput(str(bundle.path), findings)


async def diff(context: StepContext) -> StepOutput:
    """Apply the rules of `olmkit bundle diff` to the version that `upgrade` starts from."""
    upgrade = context.subject.upgrade
    # `upgrade` reports these too, but a test that needs no cluster never reaches it.
    findings = [finding for finding in upgrade.findings if finding.severity == "error"]
    if upgrade.every and upgrade.routes:
        findings += await asyncio.to_thread(list, _on_every_edge(context.subject))
        edges = sum(len(route.edges) for route in upgrade.routes)
        return StepOutput(f"{edges} edge{'s' * (edges > 1)}", findings)
    if not (origin := upgrade.origin):
        return StepOutput(upgrade.reason, findings, skipped=True)
    try:
        old = await asyncio.to_thread(context.subject.load, origin)
    except OlmkitError as error:
        findings.append(not_installable(str(origin.version), error))
        return StepOutput(f"{origin.version} cannot be read", findings, skipped=True)
    found = await asyncio.to_thread(_compare, old, context.subject)
    # The rest lists what any release changes, such as its images.
    findings += [finding for finding in found if finding.severity != "info"]
    findings += await asyncio.to_thread(_untagged_errors, context.subject, found)
    return StepOutput(upgrade.noting_place(f"against {origin.version}"), findings)


def _on_every_edge(subject: Subject) -> Iterator[Finding]:
    """Warnings count only on the usual edge, since the others were mostly released long ago."""
    upgrade = subject.upgrade
    for old, new in (edge for route in upgrade.routes for edge in route.edges):
        pair = []
        for release in old, new:
            try:
                pair.append(subject.load(release))
            except OlmkitError as error:
                yield not_installable(str(release.version), error)
        if len(pair) == 2:
            is_usual = old == upgrade.origin and new.name == subject.release.name
            shown = ("error", "warning") if is_usual else ("error",)
            found = diff_bundles(*pair, judge_edges=False, olm=subject.olm)
            yield from (on_edge(it, old, new) for it in found if it.severity in shown)


def _compare(old: Bundle, subject: Subject) -> list[Finding]:
    return diff_bundles(old, subject.bundle, judge_edges=False, olm=subject.olm)


def _untagged_errors(subject: Subject, known: Sequence[Finding]) -> list[Finding]:
    """The further errors if an earlier commit of the older version is the one that users run."""
    errors: dict[tuple[object, ...], Finding] = {}
    for label, release in subject.upgrade.untagged:
        with suppress(InputError):  # nobody released a bundle that cannot be read
            for finding in _compare(subject.load(release), subject):
                if finding.severity == "error":
                    errors.setdefault(_identity(finding), _if_released(finding, release, label))
    reported = set(map(_identity, known))
    return [finding for identity, finding in errors.items() if identity not in reported]


def _identity(finding: Finding) -> tuple[object, ...]:
    return finding.id, finding.severity, finding.object


def _if_released(finding: Finding, release: Release, label: str) -> Finding:
    doubt = f"this is against {release.version} in git {label}; no tag says which was released"
    advice = (
        f"If that commit was not the release, tag the one that was as v{release.version}, "
        "or name the released folder or image with --from."
    )
    return replace(finding, evidence=[*finding.evidence, doubt], fix=[*finding.fix, advice])
