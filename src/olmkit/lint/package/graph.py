"""The upgrade graph that the bundles declare. Catalog templates replace it, if there are any."""

from collections.abc import Iterable, Mapping
from difflib import get_close_matches
from graphlib import CycleError, TopologicalSorter

from olmkit.api import graph, keys
from olmkit.api.graph import Entry
from olmkit.bundle.model import CHANNELS, DEFAULT_CHANNEL
from olmkit.bundle.package import Package, Release
from olmkit.catalog.render.packages import plan_channels
from olmkit.findings import abridged
from olmkit.lint.package.folder import (
    PackageFolder,
    PackageRules,
    annotations_of,
    csv_of,
    for_openshift,
)
from olmkit.lint.subject import Findings

rule = PackageRules()


@rule
def what_a_version_replaces_is_there(folder: PackageFolder) -> Findings:
    """The pipeline asks this only of the version that is added, since old ones may be deleted."""
    if not (package := folder.linked):
        return
    names = [release.name for release in package.releases]
    for release in package.releases:
        old, is_newest = release.entry.replaces, release is folder.newest
        if not old or old in names or not (is_newest or package.mode == "replaces"):
            continue
        node = csv_of(release).at("spec", "replaces")
        message = f"{release.name} replaces {old}, which is not in the package folder"
        earlier = [it.name for it in package.older(release)]
        same_version = [it for it in earlier if _version_in(it) == _version_in(old)]
        meant = same_version or get_close_matches(old, earlier[:1])
        remedy = f"Did you mean {meant[0]}? " if meant else ""
        remedy += "Name a version that is here, add the missing one first, or remove spec.replaces."
        if package.mode != "replaces":
            yield for_openshift(node, message, remedy)
        else:
            yield node.finding(
                "replaces-missing", "error" if is_newest else "warning", message, remedy
            )


def _version_in(name: str) -> str:
    return name.partition(".")[2].removeprefix("v") or name


@rule
def replaces_is_not_empty(folder: PackageFolder) -> Findings:
    if (package := folder.linked) and package.mode == "replaces":
        for release in (it for it in package.releases if not it.entry.replaces):
            if (node := csv_of(release).at("spec", "replaces")).value == "":
                yield for_openshift(node, "spec.replaces is an empty string", "Remove the field.")
                return


@rule
def each_channel_leads_to_its_newest_version(folder: PackageFolder) -> Findings:
    """In the semver modes every channel does."""
    if not ((package := folder.linked) and folder.newest and package.mode == "replaces"):
        return
    built, _ = plan_channels(package)
    touched = {*folder.newest.channels, folder.newest.default_channel}
    # OperatorHub.io links a package by its versions when ci.yaml names no mode, and takes this one.
    is_unlinked = not folder.settings.get("updateGraph") and not any(
        _named(release.entry) for release in package.releases
    )
    for channel in package.channels:
        members = {it.name: it for it in package.releases if channel in it.channels}
        if cycle := _cycle({name: _named(it.entry) - {name} for name, it in members.items()}):
            yield from _named_cycle(channel, [members[name] for name in cycle])
            continue
        sources = _sources(members)
        if cycle := _cycle(sources):
            first = min((members[name] for name in cycle), key=lambda it: it.rank)
            yield for_openshift(
                csv_of(first).at("metadata", "annotations", keys.SKIP_RANGE),
                f"with olm.skipRange, channel {channel} has a cycle: {' -> '.join(cycle)}",
                f"End the range below {first.version}.",
            )
        *older, head = members.values()
        superseded = {old for name, olds in sources.items() for old in olds if old != name}
        if dangling := [it for it in older if it.name not in superseded]:
            is_refused = channel in touched and not is_unlinked
            yield from _dangling(channel, dangling, head, built[channel], is_refused)
        else:
            yield from _stranded(channel, older, head, built[channel])


def _named(entry: Entry) -> set[str]:
    return {entry.replaces, *entry.skips} - {""}


def _sources(members: Mapping[str, Release]) -> dict[str, set[str]]:
    """For each version, those that upgrade straight to it."""
    index = graph.VersionIndex({name: release.version for name, release in members.items()})
    return {
        name: (_named(release.entry) - {name})
        | {index.names[i] for span in index.covered_by(release.entry) for i in span}
        for name, release in members.items()
    }


def _cycle(sources: Mapping[str, Iterable[str]]) -> list[str]:
    """The names along a cycle, with the first one again at the end."""
    try:
        TopologicalSorter({name: sorted(olds) for name, olds in sources.items()}).prepare()
    except CycleError as error:
        return list(error.args[1])
    return []


def _named_cycle(channel: str, cycle: list[Release]) -> Findings:
    oldest = min(cycle, key=lambda release: release.rank)
    field = "replaces" if oldest.entry.replaces in (it.name for it in cycle) else "skips"
    yield (
        csv_of(oldest)
        .at("spec", field)
        .error(
            "catalog-graph-invalid",
            f"channel {channel} has a cycle: {' -> '.join(release.name for release in cycle)}",
            "Remove the edge that points at a newer version.",
        )
    )


def _dangling(
    channel: str, dangling: list[Release], head: Release, built: list[Entry], is_refused: bool
) -> Findings:
    """A catalog's channel also holds what its head replaces by way of other channels."""
    kept = {entry.name for entry in built}
    lost = [release for release in dangling if release.name not in kept]
    versions = ", ".join(abridged(str(release.version) for release in lost or dangling))
    message = f"in channel {channel}, whose newest version is {head.version}, nothing upgrades "
    message += f"from {versions}"
    node = csv_of(head).at("spec", "replaces")
    remedy = (
        f"Name {(lost or dangling)[-1].name} in a newer CSV's spec.replaces or spec.skips, or set "
        "`updateGraph: semver-mode` in ci.yaml."
    )
    if lost or head.name not in kept:
        message += ", so the channel has several heads"
        yield node.finding(
            "catalog-graph-invalid", "error" if is_refused else "warning", message, remedy
        )
    elif is_refused:
        yield for_openshift(node, f"{message} without leaving the channel", remedy)


def _stranded(channel: str, older: list[Release], head: Release, built: list[Entry]) -> Findings:
    """The pipeline asks only that each version has an edge, even one that OLM v0 never takes."""
    kept = {entry.name for entry in built}
    if lost := [release for release in older if release.name not in kept]:
        versions = ", ".join(abridged(str(release.version) for release in lost))
        node = csv_of(head).at("spec", "replaces")
        yield node.warning(
            "no-upgrade-edge",
            f"in channel {channel}, OLM v0 does not upgrade {versions} to {head.version}",
            f"Name {lost[-1].name} in the spec.skips of {head.name}, or add an olm.skipRange.",
            ["v0 takes no version that is skipped, or off the head's chain of replaces"],
        )


@rule
def the_default_channel_exists(folder: PackageFolder) -> Findings:
    if not (package := folder.linked):
        return
    channels = ", ".join(package.channels)
    chooser = next((it for it in reversed(package.releases) if it.default_channel), None)
    if chooser and chooser.default_channel not in package.channels:
        yield (
            annotations_of(chooser)
            .at(DEFAULT_CHANNEL)
            .error(
                "default-channel-invalid",
                f"the default channel is {chooser.default_channel}, but no version is in it",
                f"Name one of {channels}.",
            )
        )
    elif not chooser and len(package.channels) > 1:
        yield (
            annotations_of(package.releases[-1])
            .at(CHANNELS)
            .finding(
                "default-channel-invalid",
                "warning" if _has_implied_default(package) else "error",
                f"no version names one of {channels} as the default channel",
                f"Set the annotation {DEFAULT_CHANNEL}.",
            )
        )


def _has_implied_default(package: Package) -> bool:
    """opm takes the channel of a package's first version, if it has only one."""
    return len(package.releases[0].channels) == 1
