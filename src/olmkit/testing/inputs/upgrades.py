"""Which upgrade a test makes, and what is wrong where the package's graph offers none."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import pairwise
from pathlib import Path

from olmkit.api.graph import preference_order, upgrade_path, upgrades
from olmkit.api.v1 import Olm
from olmkit.bundle.model import Bundle
from olmkit.bundle.package import Package, Release
from olmkit.catalog import schemas
from olmkit.catalog.model import Catalog
from olmkit.catalog.render.blobs import channel_blob
from olmkit.catalog.render.packages import plan_channels
from olmkit.errors import OlmkitError
from olmkit.findings import Finding, Severity, abridged
from olmkit.semver import Version
from olmkit.testing.inputs.edges import Approach
from olmkit.testing.inputs.predecessors import Search


@dataclass(frozen=True, slots=True)
class Route:
    """The versions that OLM goes through in one channel, both ends included."""

    channel: str
    releases: list[Release]

    @property
    def edges(self) -> list[tuple[Release, Release]]:
        return list(pairwise(self.releases))


@dataclass(frozen=True, slots=True)
class Upgrade:
    origin: Release | None = None
    """The older version, which `diff` compares with."""
    routes: Sequence[Route] = ()
    """What `upgrade` takes: the way from the origin or, with `every`, each edge once."""
    place: str = ""
    """Where the older version was found, unless in a folder."""
    findings: Sequence[Finding] = ()
    reason: str = "there is no older version"
    """Why there is no route."""
    untagged: Sequence[tuple[str, Release]] = ()
    """Earlier git commits of the origin's version, any of which may be the one released."""
    every: bool = False
    """Whether it is `--from all`."""

    def noting_place(self, summary: str) -> str:
        return f"{summary}, from {self.place}" if self.place else summary


def predecessor(package: Package, release: Release) -> Release | None:
    """The package's choice, or else a version in another channel that the release has an edge from.

    Users of that one upgrade by changing their Subscription's channel.
    """
    if (found := package.predecessor(release)) or package.mode != "replaces":
        return found
    older = [it for it in package.older(release) if upgrades(release.entry, it.name, it.version)]
    return min(older, key=lambda it: it.name != release.entry.replaces, default=None)


def declared_upgrade(package: Package, bundle: Bundle, search: Search, olm: Olm = "v0") -> Upgrade:
    """The upgrade from the bundle's predecessor, once the search has added it to the package."""
    release = package.find(bundle.name)
    origin, older = predecessor(package, release), package.older(release)
    if folder := _unreadable_predecessor(package, release):
        finding = not_installable(folder.name, package.unreadable[folder])
        return Upgrade(findings=[finding], reason=f"{folder.name} cannot be read")
    missing = list(filter(None, [_not_found(package, bundle, search)]))
    stranded = _stranded(package, release)
    if origin:
        # A skipRange into another channel is how a new channel begins; `replaces` promises more.
        severity: Severity = "error" if origin.name == release.entry.replaces else "warning"
        upgrade = upgrade_from(package, bundle, origin, search, severity, olm)
        others = [_no_edge(bundle, it, release, "error") for it in stranded if it != origin]
        return replace(upgrade, findings=[*missing, *upgrade.findings, *others])
    if stranded:
        upgrade = upgrade_from(package, bundle, stranded[0], search, "error", olm)
        return replace(upgrade, findings=[*upgrade.findings, *missing])
    if older:
        findings = [*missing, _no_edge(bundle, older[0], release, "warning")]
        return Upgrade(findings=findings, reason="no older version leads here")
    return Upgrade(findings=missing, reason="no older version was found") if missing else Upgrade()


def route(package: Package, origin: Release, target: Release, olm: Olm = "v0") -> Route | None:
    """A single upgrade if there is one, and otherwise OLM's path. The default channel leads."""
    if direct := package.upgrade_channel(origin, target):
        return Route(direct, [origin, target])
    releases = {release.name: release for release in (target, *package.older(target))}
    versions: dict[str, Version | None] = {name: it.version for name, it in releases.items()}
    shared = [channel for channel in target.channels if channel in origin.channels]
    for channel in sorted(shared, key=lambda name: name != package.default_channel):
        entries = [entry for entry in package.entries(channel) if entry.name in releases]
        order = preference_order(package.entry(target, channel), entries)
        if olm == "v1":  # it takes the highest version that has an edge, even a skipped one
            order = sorted(entries, key=lambda it: releases[it.name].rank, reverse=True)
        steps = [
            releases[it.name] for it in upgrade_path(origin.name, origin.version, order, versions)
        ]
        if steps[-1:] == [target]:
            return Route(channel, [origin, *steps])
    return None


def on_edge(finding: Finding, old: Release, new: Release) -> Finding:
    """Say which of several upgrades a finding is about."""
    return replace(finding, message=f"from {old.version} to {new.version}: {finding.message}")


def not_installable(version: str, error: OlmkitError) -> Finding:
    cause = next(iter(error.findings), None)
    return Finding(
        "predecessor-not-installable",
        "error",
        f"the upgrade is untested, because {version} itself cannot be installed",
        evidence=[f"{cause.id}: {cause.message}", *cause.evidence] if cause else [str(error)],
        fix=[
            "Name another version with --from, or give it what it needs with --apply, --catalog "
            "or --k8s-version.",
            "To go on without the upgrade, pass --skip upgrade or "
            "--ignore predecessor-not-installable.",
        ],
        file=cause.file if cause else None,
        line=cause.line if cause else None,
    )


def upgrade_from(
    package: Package,
    bundle: Bundle,
    origin: Release,
    search: Search,
    severity: Severity,
    olm: Olm = "v0",
) -> Upgrade:
    """The upgrade from `origin`. `severity` is that of having no way from it within a channel."""
    release, place = package.find(bundle.name), search.places.get(origin.name, "")
    untagged = search.untagged.get(origin.name, ())
    if path := route(package, origin, release, olm):
        return Upgrade(origin, [path], place, untagged=untagged)
    for channel in release.channels:
        if upgrades(package.entry(release, channel), origin.name, origin.version):
            path = path or Route(channel, [origin, release])
    if path and olm == "v1":  # an extension that names no channel follows the edges of them all
        severity = "warning"
    findings = [_no_edge(bundle, origin, release, severity, by_switching=path is not None)]
    reason = f"no edge leads from {origin.version}"
    return Upgrade(origin, [path] if path else [], place, findings, reason, untagged)


def every_upgrade(package: Package, bundle: Bundle, declared: Upgrade, olm: Olm) -> Upgrade:
    """The declared upgrade, and every other edge of the catalog that the package would become."""
    release = package.find(bundle.name)
    releases = {it.name: it for it in (*reversed(package.older(release)), release)}
    planned, _ = plan_channels(replace(package, releases=tuple(releases.values())))
    blobs = [channel_blob(package.name, name, entries) for name, entries in planned.items()]
    for it in releases.values():
        identity = {"packageName": package.name, "version": str(it.version)}
        blob = {"schema": schemas.BUNDLE, "name": it.name, "package": package.name}
        blobs.append(blob | {"properties": [{"type": "olm.package", "value": identity}]})
    channels = sorted(release.channels, key=lambda name: name != package.default_channel)
    approach = Approach(Catalog.of(blobs).package(package.name), release.name, channels, olm)
    routes = [
        Route(walk.channel, [releases[name] for name in walk.names])
        for walk in approach.every_walk()
    ]
    findings, csv = list(declared.findings), bundle.csv_document
    reported = {it.name for it in _stranded(package, release)} | {release.name}
    for channel in channels:
        arriving = {old for old, _ in approach.edges(channel)} | reported
        members = (it.name for it in releases.values() if channel in it.channels)
        if names := [name for name in members if name not in arriving]:
            remedy = "List them in spec.skips, or cover them with olm.skipRange."
            finding = stranded_finding(approach, channel, names, remedy)
            findings.append(replace(finding, file=csv.file, line=csv.line_of("spec", "replaces")))
    for folder, error in package.unreadable.items():
        if (Version.try_parse(folder.name) or Version(0, 0, 0)) < release.version:
            findings.append(not_installable(folder.name, error))
    return replace(declared, routes=routes, findings=findings, every=True)


def stranded_finding(approach: Approach, channel: str, names: list[str], remedy: str) -> Finding:
    versions = ", ".join(abridged((str(approach.versions[name]) for name in names), 10))
    target = approach.versions[approach.target]
    return Finding(
        "no-upgrade-edge",
        "error",
        f"users of {versions} have no way to {target} in channel {channel}",
        evidence=[
            f"no upgrade that OLM makes leads from {it} to {approach.target}" for it in names[-5:]
        ],
        fix=[remedy, "If this is meant, pass --ignore no-upgrade-edge."],
    )


def _stranded(package: Package, release: Release) -> list[Release]:
    """In each of the release's channels, the version before it if no edge at all leaves that."""
    found = []
    for channel in release.channels:
        before = next((it for it in package.older(release) if channel in it.channels), None)
        entries = [package.entry(it, channel) for it in package.releases]
        if before and not any(upgrades(it, before.name, before.version) for it in entries):
            found.append(before)
    return list({it.name: it for it in found}.values())


def _unreadable_predecessor(package: Package, release: Release) -> Path | None:
    """A folder that cannot be read, and that the release replaces or follows directly."""
    replaces = release.entry.replaces if package.mode == "replaces" else ""
    older = package.older(release)
    if replaces in (it.name for it in older):
        return None
    for folder in package.unreadable:
        if version := Version.try_parse(folder.name):
            is_next = version < release.version and not (older and version <= older[0].version)
            if is_next or replaces.endswith((f".v{version}", f".{version}")):
                return folder
    return None


def _not_found(package: Package, bundle: Bundle, search: Search) -> Finding | None:
    """A name says that such a version exists. A range does not, and first releases have them."""
    entry, csv = bundle.entry, bundle.csv_document
    older = package.older(package.find(bundle.name))
    severity: Severity = "error"
    if package.mode != "replaces" and older:
        return None
    if entry.replaces and entry.replaces not in (it.name for it in older):
        what, field = f"{entry.replaces}, which it replaces,", ("spec", "replaces")
    elif entry.skips and not older:
        what, field = f"{' or '.join(entry.skips)}, which it skips,", ("spec", "skips")
    elif entry.skip_range and not older:
        what, field = f"a version in its skipRange {entry.skip_range}", ("metadata", "annotations")
        severity = "warning"
    else:
        return None
    evidence = ["looked in the folders beside the bundle, in --catalog and in its git history"]
    evidence += [f"the newest older version is {it.name}" for it in older[:1]]
    remedy = [
        "Name its folder or image with --from, or a catalog that has it with --catalog.",
        "To go on without it, pass --skip upgrade or --ignore predecessor-not-found.",
    ]
    if search.is_shallow:
        evidence.append("this clone is shallow, so most of its history is absent")
        remedy.insert(
            0, "Run `git fetch --unshallow --tags`, or give actions/checkout `fetch-depth: 0`."
        )
    return Finding(
        "predecessor-not-found",
        severity,
        f"an upgrade to {bundle.version} is untested, because {what} was not found",
        evidence=[*evidence, *dict.fromkeys(search.errors)],
        fix=remedy,
        file=csv.file,
        line=csv.line_of(*field),
    )


def _no_edge(
    bundle: Bundle, old: Release, new: Release, severity: Severity, *, by_switching: bool = False
) -> Finding:
    csv, message = bundle.csv_document, f"users of {old.version} have no way to {new.version}"
    if set(old.channels) & set(new.channels):
        evidence = f"{new.name} neither replaces nor skips {old.name}"
        remedy = [
            f"Set spec.replaces to {old.name}, or cover {old.version} with olm.skipRange.",
            "If your catalog links versions in order, set `updateGraph: semver-mode` in ci.yaml.",
        ]
    else:
        evidence = (
            f"{old.name} is in channel {', '.join(old.channels)}, "
            f"and {new.name} in {', '.join(new.channels)}"
        )
        remedy = [f"Publish {new.version} in a channel of {old.version}, with an edge from it."]
    if by_switching:
        message = f"users of {old.version} get {new.version} only by changing their channel"
    return Finding(
        "no-upgrade-edge",
        severity,
        message,
        evidence=[evidence],
        fix=[*remedy, "If this is meant, pass --ignore no-upgrade-edge."],
        file=csv.file,
        line=csv.line_of("spec", "replaces"),
    )
