"""Package folders as catalog blobs, with no upgrade that their authors did not declare."""

from collections.abc import Collection, Iterator
from dataclasses import replace
from pathlib import Path

from olmkit.api import graph
from olmkit.api.graph import Entry
from olmkit.bundle.load import load_csv
from olmkit.bundle.model import DEFAULT_CHANNEL, Bundle
from olmkit.bundle.package import Package, Release
from olmkit.bundle.problems import Problems
from olmkit.catalog.model import Catalog
from olmkit.catalog.render.blobs import (
    RenderOptions,
    annotated_properties,
    channel_blob,
    package_blob,
)
from olmkit.catalog.validate.mistakes import downgrades
from olmkit.catalog.validate.rules import bundle_violations, image_error
from olmkit.errors import InputError
from olmkit.findings import Finding, FindingId
from olmkit.objects import Object, dig


def package_blobs(package: Package, options: RenderOptions, problems: Problems) -> Iterator[Object]:
    channels, warnings = plan_channels(package)
    problems.findings += warnings
    yield from header_blobs(package, channels, problems)
    for release in listed(package, channels):
        with problems.collecting():
            yield bundle_blob(release.load(), options, problems)


def bundle_blob(bundle: Bundle, options: RenderOptions, problems: Problems) -> Object:
    """A blob that opm accepts, or an InputError."""
    blob, csv = options.render(bundle), bundle.csv_document
    problems.findings += ignored_content(bundle)
    # The list is only used for mirroring, so a bad item is dropped and the bundle is kept.
    for item in list(blob["relatedImages"]):
        if item["image"] and item["image"] != blob["image"] and image_error(item["image"]):
            blob["relatedImages"].remove(item)
            cause = f"{item['image']!r} is not an image reference, so relatedImages leaves it out"
            problems.note(csv.error(cause, "spec", "relatedImages"), severity="warning")
    indexed = Catalog.of([blob]).packages[bundle.package].bundles[bundle.name]
    for violation in bundle_violations(indexed):
        if violation.is_refusal:
            raise InputError(violation.message, file=bundle.path)
        problems.findings.append(violation._replace(severity="warning").at(str(bundle.path)))
    return blob


def ignored_content(bundle: Bundle) -> Iterator[Finding]:
    """Warnings of what a bundle declares and its blob lacks."""
    yield from (replace(found, severity="warning") for found in bundle.problems)
    if annotated_properties(bundle.csv) is None:
        message = f"the annotation olm.properties of {bundle.name} is left out: it is not a JSON "
        message += "list of properties"
        yield Finding("property-invalid", "warning", message, file=bundle.csv_document.file)


def guessed_default(package: str, default: str, channels: Collection[str], file: Path) -> Finding:
    return Finding(
        "default-channel-invalid",
        "warning",
        f"no bundle of {package} names one of {', '.join(sorted(channels))} as the default "
        f"channel, so the default is {default}, which is only a guess",
        fix=f"Set the annotation {DEFAULT_CHANNEL} in the newest bundle.",
        file=str(file),
    )


def header_blobs(
    package: Package, channels: dict[str, list[Entry]], problems: Problems | None = None
) -> Iterator[Object]:
    """The `olm.package` and its `olm.channel`s."""
    csv = None
    if channels:
        head = package.find(graph.heads(channels[package.default_channel])[0].name)
        csv = load_csv(head.path if head.metadata else head.path / "manifests")[0]
    blob = package_blob(package.name, package.default_channel, csv.value if csv else None)
    icons = dig(csv.value, "spec", "icon", default=[]) if csv else []
    if problems and csv and icons and icons[0].get("base64data") and "icon" not in blob:
        cause = f"the icon is not base64, so package {package.name} has none"
        problems.note(csv.error(cause, "spec", "icon"), severity="warning")
    yield blob
    for name, entries in channels.items():
        yield channel_blob(package.name, name, entries)


def listed(package: Package, channels: dict[str, list[Entry]]) -> list[Release]:
    """The releases that some channel holds, by name."""
    names = {entry.name for entries in channels.values() for entry in entries}
    held = (release for release in package.releases if release.name in names)
    return sorted(held, key=lambda release: release.name)


def plan_channels(package: Package) -> tuple[dict[str, list[Entry]], list[Finding]]:
    """Each channel's entries, oldest first, and a warning for each choice made on the way."""
    channels = {name: _entries(package, name) for name in package.channels}
    return channels, [*_warnings(package, channels), *_edge_warnings(package, channels)]


def _entries(package: Package, channel: str) -> list[Entry]:
    """As in opm, a channel includes every version that its head replaces, directly or not."""
    if package.mode != "replaces":
        return list(map(without_bad_range, package.entries(channel)))
    members = [release for release in package.releases if channel in release.channels]
    declared = {release.name: without_bad_range(release.entry) for release in package.releases}
    head = (graph.heads([declared[member.name] for member in members]) or [members[-1].entry])[-1]
    chain = graph.replaces_chain(head.name, declared.values())
    on_chain = {entry.name for entry in chain}
    if chain[-1].replaces in on_chain:
        chain[-1] = chain[-1]._replace(replaces="")
    chain = _without_stranding_skips(chain)
    skipped = graph.skipped(chain)
    for member in members:
        if member.name not in on_chain and member.name not in skipped:
            skipped |= _skip_by_range(chain, member)
    walked = on_chain - skipped
    entries = {
        name: _without_conflicting_edges(declared[name], head, walked)
        for name in skipped & declared.keys()
    }
    entries |= {entry.name: entry for entry in chain}
    return [entries[release.name] for release in package.releases if release.name in entries]


def without_bad_range(entry: Entry) -> Entry:
    """OLM ignores a skipRange that it cannot parse, but opm refuses it in a catalog."""
    return entry._replace(skip_range=entry.skip_range if graph.range_error(entry) is None else "")


def bad_range_warning(entry: Entry, bundle: Path) -> Iterator[Finding]:
    if error := graph.range_error(entry):
        message = f"the olm.skipRange of {entry.name} is left out: {error}"
        fix = "Correct it. OLM ignores such a range, and opm refuses it in a file-based catalog."
        yield Finding("no-upgrade-edge", "warning", message, fix=fix, file=str(bundle))


def _without_stranding_skips(chain: list[Entry]) -> list[Entry]:
    """opm's walk ends at a skipped entry, so only the end of the chain may stay skipped."""
    skipped = graph.skipped(chain)
    end = len(chain)
    while end > 1 and chain[end - 1].name in skipped:
        end -= 1
    walked = {entry.name for entry in chain[:end]}
    return [
        entry._replace(skips=tuple(name for name in entry.skips if name not in walked))
        for entry in chain
    ]


def _without_conflicting_edges(skipped: Entry, head: Entry, walked: set[str]) -> Entry:
    """A skipped entry without the edges that would replace the head or cut its chain short."""
    return skipped._replace(
        replaces="" if skipped.replaces == head.name else skipped.replaces,
        skips=tuple(name for name in skipped.skips if name not in walked),
    )


def _skip_by_range(chain: list[Entry], member: Release) -> set[str]:
    """Spell out a `skipRange` edge, which OLM follows but opm's validation does not count."""
    for index, entry in enumerate(chain):
        if graph.upgrades(entry, member.name, member.version) and entry.skip_range:
            chain[index] = entry._replace(skips=(*entry.skips, member.name))
            return {member.name}
    return set()


def _warnings(package: Package, channels: dict[str, list[Entry]]) -> Iterator[Finding]:
    for name, entries in channels.items():
        kept = {entry.name for entry in entries}
        members = (release for release in package.releases if name in release.channels)
        if lost := [release for release in members if release.name not in kept]:
            versions = ", ".join(str(release.version) for release in lost)
            head = graph.heads(entries)[0].name
            yield _warning(
                lost[-1],
                f"channel {name} leaves out {versions}: no upgrade leads from there to {head}",
                f"Name {lost[-1].name} in a newer CSV's spec.replaces or spec.skips, "
                "or set `updateGraph: semver-mode` in ci.yaml.",
            )
        held = (release for release in package.releases if release.name in kept)
        if joined := [item for item in held if item.channels and name not in item.channels]:
            versions = ", ".join(f"{item.version} ({', '.join(item.channels)})" for item in joined)
            yield _warning(
                joined[-1],
                f"channel {name} takes in versions that name only other channels, because a "
                f"version of {name} replaces or skips them: {versions}",
                f"Add {name} to their channels if its subscribers should get them. If not, "
                f"let each version of {name} replace the one before it in {name}.",
                "channel-not-named",
            )
    for release in (release for release in package.releases if not release.channels):
        fix = "Name a channel in its annotations, or let a version that has one replace it."
        yield _warning(release, f"{release.name} is in no channel", fix)
    for release in package.releases:
        yield from bad_range_warning(release.entry, release.path)
    if channels and (newest := package.releases[-1]).default_channel not in ("", *channels):
        message = (
            f"{newest.name} names the default channel {newest.default_channel}, which holds no "
            f"bundle; the default is {package.default_channel} instead"
        )
        yield _warning(newest, message, id_="default-channel-invalid")
    elif len(channels) > 1 and not any(it.default_channel in channels for it in package.releases):
        yield guessed_default(package.name, package.default_channel, channels, newest.path)


def _edge_warnings(package: Package, channels: dict[str, list[Entry]]) -> Iterator[Finding]:
    releases = {release.name: release for release in package.releases}
    versions = graph.VersionIndex({name: release.version for name, release in releases.items()})
    for channel, entries in channels.items():
        for violation in downgrades(channel, entries, versions):
            yield violation.at(str(releases[entries[int(violation.path[1])].name].path))
        for entry in entries if package.mode == "replaces" else ():
            release, kept = releases[entry.name], {entry.replaces, *entry.skips, ""}
            declared = dict.fromkeys(release.entry.skips, "skips")
            declared[release.entry.replaces] = "replaces"
            for old in (old for old in declared if old not in kept):
                message = (
                    f"channel {channel} leaves out that {entry.name} {declared[old]} {old}, since "
                    "that edge would make a cycle or cut older versions off from the head"
                )
                fix = "Correct spec.replaces and spec.skips, so that one chain leads to the head."
                yield _warning(release, message, fix, "catalog-graph-invalid")


def _warning(
    release: Release, message: str, fix: str = "", id_: FindingId = "no-upgrade-edge"
) -> Finding:
    return Finding(id_, "warning", message, fix=fix, file=str(release.path))
