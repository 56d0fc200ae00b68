"""The upgrade edges that a package's versions get from its `updateGraph` mode."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from olmkit.bundle.load import load_bundle
from olmkit.bundle.model import Bundle, Entry, Metadata
from olmkit.semver import Range, Version

MODES = ("replaces", "semver", "semver-skippatch")


@dataclass(frozen=True, slots=True)
class Release:
    """What the upgrade graph needs to know about a bundle, which stays on disk until `load`."""

    path: Path
    version: Version
    entry: Entry
    """The edges that the CSV itself declares."""
    channels: tuple[str, ...]
    default_channel: str = ""
    metadata: Metadata | None = field(default=None, repr=False)
    """Set in the package-manifest format, whose folders have none of their own."""

    @property
    def name(self) -> str:
        return self.entry.name

    def load(self) -> Bundle:
        return load_bundle(self.path, metadata=self.metadata)


def channel_entries(members: Sequence[Release], mode: str) -> list[Entry]:
    """The entries of a channel whose members are given from oldest to newest."""
    if mode == "replaces":
        return [member.entry for member in members]
    entries: list[Entry] = []
    for index, member in enumerate(members):
        replaces = members[index - 1].name if index else ""
        skips = member.entry.skips
        if mode == "semver-skippatch":
            skips += tuple(old.name for old in members[:index] if _same_minor(old, member))
            older = [old.name for old in members[:index] if not _same_minor(old, member)]
            replaces = older[-1] if older else ""
        elif replaces:
            # OLM's walk down a channel ends at a skipped entry, which would strand all below it.
            skips = tuple(name for name in skips if name != replaces)
        entries.append(member.entry._replace(replaces=replaces, skips=tuple(dict.fromkeys(skips))))
    return entries


def upgrades(entry: Entry, name: str, version: Version | None) -> bool:
    """Whether OLM may go from the named version straight to `entry`."""
    if name == entry.name:
        return False
    if name == entry.replaces or name in entry.skips:
        return True
    try:
        return bool(entry.skip_range and version and version in Range.parse(entry.skip_range))
    except ValueError:
        return False  # OLM ignores a range that it cannot parse


def replaced_chain(head: str, entries: Iterable[Entry]) -> list[Entry]:
    """`head` and what it replaces, in turn, until an entry is absent or repeats."""
    unvisited = {entry.name: entry for entry in entries}
    chain = []
    while entry := unvisited.pop(head, None):
        chain.append(entry)
        head = entry.replaces
    return chain


def _same_minor(one: Release, other: Release) -> bool:
    return (one.version.major, one.version.minor) == (other.version.major, other.version.minor)
