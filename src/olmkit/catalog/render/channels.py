"""Valid channels from a package's versions, with no upgrade that their authors did not declare."""

from olmkit.api import graph
from olmkit.api.graph import Entry
from olmkit.bundle.package import Package, Release
from olmkit.findings import Finding


def plan_channels(package: Package) -> tuple[dict[str, list[Entry]], list[Finding]]:
    """Each channel's entries, oldest first, and warnings of versions left out or taken in."""
    if package.mode != "replaces":
        channels = {
            name: list(map(_without_bad_range, package.entries(name))) for name in package.channels
        }
    else:
        channels = {name: _follow_edges(package, name) for name in package.channels}
    findings = []
    for name, entries in channels.items():
        kept = {entry.name for entry in entries}
        members = (release for release in package.releases if name in release.channels)
        if lost := [release for release in members if release.name not in kept]:
            findings.append(_left_out(name, entries, lost))
        held = (release for release in package.releases if release.name in kept)
        if joined := [item for item in held if item.channels and name not in item.channels]:
            findings.append(_taken_in(name, joined))
    findings += (_in_no_channel(release) for release in package.releases if not release.channels)
    findings += filter(None, map(_bad_range, package.releases))
    if channels and package.releases[-1].default_channel not in ("", *channels):
        findings.append(_no_such_default(package))
    return channels, findings


def _follow_edges(package: Package, channel: str) -> list[Entry]:
    """As in opm, a channel includes every version that its head replaces, directly or not."""
    members = [release for release in package.releases if channel in release.channels]
    declared = {release.name: _without_bad_range(release.entry) for release in package.releases}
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


def _without_bad_range(entry: Entry) -> Entry:
    """OLM ignores a skipRange that it cannot parse, but opm refuses it in a catalog."""
    return entry._replace(skip_range=entry.skip_range if graph.range_error(entry) is None else "")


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


def _left_out(channel: str, entries: list[Entry], lost: list[Release]) -> Finding:
    versions = ", ".join(str(release.version) for release in lost)
    head = graph.heads(entries)[0].name
    return Finding(
        "no-upgrade-edge",
        "warning",
        f"channel {channel} leaves out {versions}: no upgrade leads from there to {head}",
        fix=f"Name {lost[-1].name} in a newer CSV's spec.replaces or spec.skips, "
        "or set `updateGraph: semver-mode` in ci.yaml.",
        file=str(lost[-1].path),
    )


def _taken_in(channel: str, joined: list[Release]) -> Finding:
    versions = ", ".join(f"{item.version} ({', '.join(item.channels)})" for item in joined)
    return Finding(
        "channel-not-named",
        "warning",
        f"channel {channel} takes in versions that name only other channels, because a version "
        f"of {channel} replaces or skips them: {versions}",
        fix=f"Add {channel} to their channels if its subscribers should get them. If not, "
        f"let each version of {channel} replace the one before it in {channel}.",
        file=str(joined[-1].path),
    )


def _bad_range(release: Release) -> Finding | None:
    if error := graph.range_error(release.entry):
        message = f"the olm.skipRange of {release.name} is left out: {error}"
        return Finding("no-upgrade-edge", "warning", message, file=str(release.path))
    return None


def _no_such_default(package: Package) -> Finding:
    newest = package.releases[-1]
    return Finding(
        "default-channel-invalid",
        "warning",
        f"{newest.name} names the default channel {newest.default_channel}, which holds no bundle; "
        f"the default is {package.default_channel} instead",
        file=str(newest.path),
    )


def _in_no_channel(release: Release) -> Finding:
    return Finding(
        "no-upgrade-edge",
        "warning",
        f"{release.name} is in no channel",
        fix="Name a channel in its annotations, or let a version that has one replace it.",
        file=str(release.path),
    )
