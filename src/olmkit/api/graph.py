"""The upgrade graph of a channel: its edges, its head, and the order in which OLM follows them.

Upstream walks a channel in two ways. opm's validation (`valid_chain`) stops at the first skipped
entry. OLM's resolver (`preference_order`) passes over it and goes on. They agree on every channel
that opm accepts.
"""

from bisect import bisect_left
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from itertools import groupby
from typing import Literal, NamedTuple, Protocol, TypeVar

from olmkit.api import keys
from olmkit.objects import Object, annotations_of, dig, name_of
from olmkit.semver import Range, Version

MODES = ("replaces", "semver", "semver-skippatch")
"""The values of `updateGraph`, which says where a package's edges come from."""

EdgeKind = Literal["replaces", "skips", "skipRange"]


class Entry(NamedTuple):
    """A bundle's place in a channel: its name, and the versions that upgrade to it."""

    name: str
    replaces: str = ""
    skips: tuple[str, ...] = ()
    skip_range: str = ""

    @classmethod
    def of_csv(cls, csv: Object) -> "Entry":
        return cls(
            name_of(csv),
            dig(csv, "spec", "replaces", default=""),
            tuple(filter(None, dig(csv, "spec", "skips", default=()))),
            annotations_of(csv).get(keys.SKIP_RANGE, ""),
        )

    @classmethod
    def from_json(cls, item: Object) -> "Entry":
        """An item of an `olm.channel`'s entries."""
        name, skips = item.get("name", ""), tuple(item.get("skips", ()))
        return cls(name, item.get("replaces", ""), skips, item.get("skipRange", ""))

    def to_json(self) -> Object:
        """As an `olm.channel` lists it."""
        edges = {"replaces": self.replaces, "skips": list(self.skips), "skipRange": self.skip_range}
        return {"name": self.name} | {key: value for key, value in edges.items() if value}


class HasEdges(Protocol):
    """An `Entry`, or a richer record with the same fields, such as the resolver's."""

    @property
    def name(self) -> str: ...
    @property
    def replaces(self) -> str: ...
    @property
    def skips(self) -> Sequence[str]: ...
    @property
    def skip_range(self) -> str: ...


E = TypeVar("E", bound=HasEdges)


def edge(entry: HasEdges, name: str, version: Version | None) -> EdgeKind | None:
    """The field by which `entry` supersedes the named version, if any does."""
    if name and name == entry.replaces:
        return "replaces"
    if name and name in entry.skips:
        return "skips"
    # OLM ignores a range that it cannot parse.
    if not (version and entry.skip_range) or range_error(entry):
        return None
    return "skipRange" if version in Range.parse(entry.skip_range) else None


def upgrades(entry: HasEdges, name: str, version: Version | None) -> bool:
    """Whether OLM may go from the named version straight to `entry`, which is another one."""
    return name != entry.name and edge(entry, name, version) is not None


def is_downgrade(old: Version, new: Version) -> bool:
    """Publishers call a rebuild of 1.0.1 `1.0.1-1`, although semver ranks that lower."""
    is_rebuild = new.prerelease[:1].isdigit() and old == replace(new, prerelease="")
    return old > new and not is_rebuild


def range_error(entry: HasEdges) -> str | None:
    """Why the entry's `skipRange` cannot be parsed, if it cannot."""
    try:
        if entry.skip_range:
            Range.parse(entry.skip_range)
    except ValueError as error:
        return str(error)
    return None


def skipped(entries: Iterable[HasEdges]) -> set[str]:
    """The names that any entry lists in `skips`."""
    return {name for entry in entries for name in entry.skips}


def heads(entries: Sequence[E]) -> list[E]:
    """The entries that none replaces or skips. A valid channel has exactly one."""
    superseded = skipped(entries) | {entry.replaces for entry in entries}
    return [entry for entry in entries if entry.name not in superseded]


def replaces_chain(head: str, entries: Iterable[E]) -> list[E]:
    """`head` and what it replaces, in turn, until an entry is absent or repeats."""
    unvisited = {entry.name: entry for entry in entries}
    chain = []
    while head and (entry := unvisited.pop(head, None)):
        chain.append(entry)
        head = entry.replaces
    return chain


def valid_chain(head: E, entries: Sequence[E]) -> list[E]:
    """The `replaces` chain as opm validates it, which ends before the first skipped entry."""
    names = skipped(entries)
    return replaces_chain(head.name, (entry for entry in entries if entry.name not in names))


def stranded(head: E, entries: Sequence[E]) -> list[E]:
    """The entries that opm rejects, because they are neither on the head's chain nor skipped."""
    reached = skipped(entries) | {entry.name for entry in valid_chain(head, entries)}
    return [entry for entry in entries if entry.name not in reached]


def preference_order(head: E, entries: Sequence[E]) -> list[E]:
    """The entries that OLM's resolver may install, best first. Versions play no part."""
    names = skipped(entries)
    return [entry for entry in replaces_chain(head.name, entries) if entry.name not in names]


def upgrade_path(
    name: str, version: Version | None, order: Sequence[E], versions: Mapping[str, Version | None]
) -> list[E]:
    """The upgrades that OLM makes from a version: each time, the one nearest to the head.

    `order` is the channel's `preference_order`.
    """
    path: list[E] = []
    limit = next((index for index, entry in enumerate(order) if entry.name == name), len(order))
    while True:
        steps = (index for index in range(limit) if upgrades(order[index], name, version))
        limit = next(steps, -1)
        if limit < 0:
            return path
        path.append(order[limit])
        name, version = order[limit].name, versions.get(order[limit].name)


class VersionIndex:
    """A package's bundles in the order of their versions, to find what a skipRange covers."""

    def __init__(self, versions: Mapping[str, Version]) -> None:
        self.of = versions
        self.names = sorted(versions, key=versions.__getitem__)
        self._versions = [versions[name] for name in self.names]

    def covered_by(self, entry: HasEdges) -> list[range]:
        """Positions in `names`, in ascending order."""
        if not entry.skip_range or range_error(entry):
            return []
        return Range.parse(entry.skip_range).spans(self._versions)

    def successors(self, order: Sequence[E]) -> dict[str, E]:
        """The entry that OLM takes from each name: the first in `order` with an edge from it.

        That may be a lower version. OLM stays at an entry whose own range is the first to cover it.
        """
        unmatched = list(range(len(self.names)))
        found: dict[str, E] = {}
        for entry in order:
            names = [entry.replaces, *entry.skips]
            for span in self.covered_by(entry):
                covered = slice(
                    bisect_left(unmatched, span.start), bisect_left(unmatched, span.stop)
                )
                names += (self.names[position] for position in unmatched[covered])
                del unmatched[covered]
            for name in filter(None, names):
                found.setdefault(name, entry)
        return {name: entry for name, entry in found.items() if entry.name != name}

    def downgrades(self, entries: Iterable[E]) -> Iterator[tuple[E, EdgeKind, str]]:
        """The edges that lead to a lower version, each with the name that it starts from.

        A range gives only the highest name that it covers.
        """
        for entry in (entry for entry in entries if entry.name in self.of):
            own = self.of[entry.name]
            named: list[tuple[EdgeKind, str]] = [("replaces", entry.replaces)]
            named += (("skips", name) for name in entry.skips)
            named += (("skipRange", self.names[s[-1]]) for s in self.covered_by(entry)[-1:])
            for kind, name in named:
                # A bundle that has left the catalog has only its name to tell its version.
                prefix = entry.name.removesuffix(str(own))
                implied = (
                    Version.try_parse(name[len(prefix) :]) if name.startswith(prefix) else None
                )
                if is_downgrade(self.of.get(name) or implied or own, own):
                    yield entry, kind, name


def link(members: Iterable[tuple[Entry, Version]], mode: str) -> list[Entry]:
    """A channel's entries under one of the `MODES`, from its members in ascending order.

    In the semver modes, as in opm, a CSV's own `replaces` and `skips` play no part.
    """
    if mode == "replaces":
        return [entry for entry, _ in members]
    entries: list[Entry] = []
    for _, minor in groupby(members, key=lambda member: (member[1].major, member[1].minor)):
        start = len(entries)
        for entry, _ in minor:
            # opm's walk down a channel ends at a skipped entry, so `replaces` must pass them by.
            below = start if mode == "semver-skippatch" else len(entries)
            replaces = entries[below - 1].name if below else ""
            skips = tuple(patch.name for patch in entries[below:])
            entries.append(entry._replace(replaces=replaces, skips=skips))
    return entries
