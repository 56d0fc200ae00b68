"""A channel's upgrade graph, read as OLM reads it."""

from collections.abc import Sequence

from olmkit.bundle.edges import replaced_chain, upgrades
from olmkit.bundle.model import Entry
from olmkit.semver import Range, Version


def heads(entries: Sequence[Entry]) -> list[Entry]:
    """The entries that none replaces or skips. A valid channel has exactly one."""
    superseded = {name for entry in entries for name in (entry.replaces, *entry.skips)}
    return [entry for entry in entries if entry.name not in superseded]


def chain(head: Entry, entries: Sequence[Entry]) -> list[Entry]:
    """The `replaces` walk from the head, which ends before an entry that any other skips."""
    skipped = {name for entry in entries for name in entry.skips}
    return replaced_chain(head.name, (entry for entry in entries if entry.name not in skipped))


def stranded(head: Entry, entries: Sequence[Entry]) -> list[Entry]:
    """The entries that are neither on the head's chain nor skipped."""
    reached = {entry.name for entry in chain(head, entries)}
    reached.update(name for entry in entries for name in entry.skips)
    return [entry for entry in entries if entry.name not in reached]


def upgrade_path(
    name: str, version: Version | None, order: Sequence[Entry], versions: dict[str, Version | None]
) -> list[Entry]:
    """The upgrades that OLM makes from a version: each time, the one nearest to the head.

    `order` holds the entries that OLM may install, head first.
    """
    path: list[Entry] = []
    limit = next((index for index, entry in enumerate(order) if entry.name == name), len(order))
    while True:
        steps = (index for index in range(limit) if upgrades(order[index], name, version))
        limit = next(steps, -1)
        if limit < 0:
            return path
        path.append(order[limit])
        name, version = order[limit].name, versions.get(order[limit].name)


def range_error(entry: Entry) -> str | None:
    """Why the entry's `skipRange` cannot be parsed, if it cannot."""
    try:
        if entry.skip_range:
            Range.parse(entry.skip_range)
    except ValueError as error:
        return str(error)
    return None
