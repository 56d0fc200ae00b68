"""Upgrade edges: following them, and making them from versions as `updateGraph` may ask."""

from collections.abc import Iterable
from itertools import groupby

from olmkit.bundle.model import Entry
from olmkit.semver import Range, Version

MODES = ("replaces", "semver", "semver-skippatch")


def link(members: Iterable[tuple[Entry, Version]], mode: str) -> list[Entry]:
    """A channel's entries, from its members in ascending order.

    In the semver modes, as in opm, a CSV's own `replaces` and `skips` play no part.
    """
    if mode == "replaces":
        return [entry for entry, _ in members]
    entries: list[Entry] = []
    for _, minor in groupby(members, key=lambda member: (member[1].major, member[1].minor)):
        start = len(entries)
        for entry, _ in minor:
            # OLM's walk down a channel ends at a skipped entry, so `replaces` must pass them by.
            below = start if mode == "semver-skippatch" else len(entries)
            replaces = entries[below - 1].name if below else ""
            skips = tuple(patch.name for patch in entries[below:])
            entries.append(entry._replace(replaces=replaces, skips=skips))
    return entries


def upgrades(entry: Entry, name: str, version: Version | None) -> bool:
    """Whether OLM may go from the named version straight to `entry`."""
    if name == entry.name:
        return False
    if name and (name == entry.replaces or name in entry.skips):
        return True
    try:
        return bool(entry.skip_range and version and version in Range.parse(entry.skip_range))
    except ValueError:
        return False  # OLM ignores a range that it cannot parse


def replaced_chain(head: str, entries: Iterable[Entry]) -> list[Entry]:
    """`head` and what it replaces, in turn, until an entry is absent or repeats."""
    unvisited = {entry.name: entry for entry in entries}
    chain = []
    while head and (entry := unvisited.pop(head, None)):
        chain.append(entry)
        head = entry.replaces
    return chain
