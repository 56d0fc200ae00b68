"""Checking bundles against the rules."""

from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import NamedTuple

from olmkit.api.openshift import target
from olmkit.api.v1 import Olm
from olmkit.bundle import layout
from olmkit.bundle.load import inspect_bundle
from olmkit.bundle.metadata import read_metadata
from olmkit.bundle.model import Bundle
from olmkit.bundle.problems import Problems
from olmkit.catalog.load.workers import Workers
from olmkit.errors import InputError
from olmkit.findings import Finding, by_severity
from olmkit.lint import suites
from olmkit.lint.package.check import check_package
from olmkit.lint.report import Report, local_folder, relocated
from olmkit.lint.rules import (
    containers,
    crds,
    csv,
    deployments,
    fields,
    image,
    inputs,
    kubernetes,
    manifests,
    metadata,
    rbac,
    scc,
    scheduling,
    services,
    webhooks,
)
from olmkit.lint.rules import openshift as openshift_rules
from olmkit.lint.subject import Options, Rules, Subject
from olmkit.lint.v1 import rules as v1_rules
from olmkit.lint.v1.load import inspect_for_v1
from olmkit.oci.options import RegistryOptions

_BUNDLES_PER_PROCESS = 8  # with fewer, starting a process costs more than it saves
_TOPICS = (
    *(metadata, fields, csv, kubernetes, crds),
    *(deployments, containers, inputs, scheduling, webhooks, services, rbac, manifests, image),
    *(openshift_rules, scc),
)
_ONLY_OLDER_FAIL = Finding(
    "older-versions-fail",
    "info",
    "every error is in an older version, which OperatorHub's pipeline does not check again",
    fix="Pass --only-newest to judge a pull request that adds the newest version.",
)


class _Source(NamedTuple):
    folder: Path
    labels: Mapping[str, str] | None
    """The image's, if the bundle was pulled."""
    is_older: bool = False
    """Whether its package folder has a newer version."""


def validate_bundle(
    bundle: Bundle,
    *,
    k8s_version: str | None = None,
    package_channels: Collection[str] = (),
    olm: Olm = "v0",
    openshift: str | None = None,
) -> list[Finding]:
    """What the default rules and the loader find in a bundle, errors first. It needs no network.

    With `k8s_version`, what that version of Kubernetes would refuse is an error. With
    `openshift`, such as `4.19`, so is what that release would refuse.
    `package_channels` are the channels that the package's other versions are in. For v1, a
    bundle that was read by v0's rules is read again.
    """
    channels = {bundle.package: package_channels}
    options = replace(_target(k8s_version, openshift), channels=channels, olm=olm)
    if olm == "v1" and bundle.v1_refusals is None:
        return by_severity(_check_folder(options, "", (), _Source(bundle.path, bundle.labels)))
    return by_severity(_check(Subject(bundle, options), ()))


def validate(
    *references: str | Path,
    k8s_version: str | None = None,
    select: str = "",
    values: Mapping[str, str] | None = None,
    external: Sequence[str] = (),
    ignore: Collection[str] = (),
    strict: bool = False,
    registry: RegistryOptions | None = None,
    jobs: int = 1,
    olm: Olm = "v0",
    openshift: str | None = None,
    only_newest: bool = False,
) -> Report:
    """Check bundle folders, bundle images, and package folders with every version in them.

    `select` is a label selector for the optional suites, and `values` are their settings.
    `external` names programs to run on each bundle. `jobs` is how many processes may share the
    work. With `only_newest`, a package folder's older bundles count only for its own rules. It
    blocks while it asks a registry.
    """
    values = values or {}
    suites.select(select)  # a bad selector is refused before anything is pulled
    options = _target(k8s_version or values.get("k8s-version"), openshift)
    options = replace(options, values=values, registry=registry, olm=olm)
    found: dict[str, _Source] = {}
    parents: list[Path] = []
    for reference in dict.fromkeys(references):
        root, labels = local_folder(reference, registry)
        if layout.is_empty_package(root):
            parents.append(root)
            continue
        for folder in layout.bundle_folders(root):
            found[str(folder if labels is None else reference)] = _Source(folder, labels)
            parents += [folder.parent] if folder != root else []
    parents = list(dict.fromkeys(parents))
    options = replace(options, channels=_channels_by_package(it.folder for it in found.values()))
    findings: list[Finding] = []
    with Workers(min(jobs, len(found) // _BUNDLES_PER_PROCESS)) as workers:
        older: set[Path] = set()
        for result in workers.map(partial(check_package, options), parents, ahead=len(parents)):
            findings += map(_with_remedy, result.findings)
            older |= result.older
        if only_newest:
            named = set(map(Path, references))
            found = {name: it for name, it in found.items() if it.folder not in older - named}
        sources = (it._replace(is_older=it.folder in older) for it in found.values())
        check = partial(_check_version, options, select, external)
        results = workers.map(check, sources, ahead=len(found))
        # The package's rules settle what a bundle's could only warn of.
        settled = {(it.id, it.file, it.line) for it in findings}
        failed: set[Path | None] = {None for it in findings if _fails(it, ignore)}
        for (name, source), own in zip(found.items(), results, strict=True):
            for it in own:
                if it.severity == "error" or (it.id, it.file, it.line) not in settled:
                    findings.append(relocated(it, source.folder, name))
            failed |= {source.folder for it in own if _fails(it, ignore)}
    if failed and failed <= older:
        findings.append(_ONLY_OLDER_FAIL)
    return Report.of(findings, found, ignore=ignore, strict=strict)


def _fails(finding: Finding, ignore: Collection[str]) -> bool:
    return finding.severity == "error" and finding.id not in ignore


def _check_version(
    options: Options, select: str, external: Sequence[str], source: _Source
) -> list[Finding]:
    """The older versions of a package were made for older releases than `--openshift` names."""
    if not (options.openshift and source.is_older):
        return _check_folder(options, select, external, source)
    findings = _check_folder(replace(options, kubernetes=None), select, external, source)
    return list(openshift_rules.for_older_version(findings))


def _channels_by_package(folders: Iterable[Path]) -> dict[str, set[str]]:
    channels: dict[str, set[str]] = {}
    for folder in folders:
        problems = Problems()  # these are reported when the bundle itself is read
        with problems.collecting():
            found = read_metadata(folder / "metadata", problems)
            channels.setdefault(found.package, set()).update(found.channels)
    return channels


def _check_folder(
    options: Options, select: str, external: Sequence[str], source: _Source
) -> list[Finding]:
    (folder, labels, _), bundle, problems = source, None, Problems()
    with problems.collecting():  # one unreadable package file must not hide other bundles
        inspect = inspect_for_v1 if options.olm == "v1" else inspect_bundle
        bundle, problems.findings = inspect(folder)
    findings = list(map(_with_remedy, problems.findings))
    if bundle:
        subject = Subject(replace(bundle, labels=labels), options)
        findings = list(_check(subject, suites.select(select)))
    for program in external:
        findings += suites.run_validator(program, folder)
    return findings


def _check(subject: Subject, optional: Sequence[Rules]) -> Iterator[Finding]:
    yield from map(_with_remedy, subject.bundle.problems)
    topics = (*_TOPICS, v1_rules) if subject.is_v1 else _TOPICS
    # v1 itself refuses some mistakes that the rules also find.
    refused = {(it.id, it.file, it.line) for it in subject.bundle.problems if subject.is_v1}
    for rules in (*(topic.rule for topic in topics), *optional):
        yield from (it for it in rules.check(subject) if (it.id, it.file, it.line) not in refused)


def _with_remedy(finding: Finding) -> Finding:
    return replace(finding, fix=finding.fix or "Correct the file.")


def _target(k8s_version: str | None, release: str | None) -> Options:
    """The options that say which cluster the bundle is meant for."""
    try:
        version, found = target(k8s_version, release)
    except ValueError as error:
        raise InputError(str(error)) from None
    return Options(version, openshift=found)
