"""A small channel that holds some entries of a larger one, and in which each can reach the head.

No upgrade is invented: each edge of the result is one that the larger channel declares. But OLM v0
moves only along the head's chain of `replaces`, and opm does not count a `skipRange`, so an edge
may be written in another field.
"""

from collections.abc import Collection, Mapping, Sequence
from itertools import pairwise

from olmkit.api import graph
from olmkit.api.graph import Entry
from olmkit.semver import Version


def trim(
    entries: Sequence[Entry], versions: Mapping[str, Version], wanted: Collection[str]
) -> list[Entry]:
    """The wanted entries of a valid channel, and those that lead from them to a single head.

    The head is the lowest that will do. An entry from which none can be reached is left out.
    """
    channel = _Channel(entries, versions)
    kept = [entry for entry in entries if entry.name in wanted]
    own = sorted(graph.heads(kept), key=lambda entry: versions[entry.name], reverse=True)
    whole = channel.chain(graph.heads(entries)[0])
    reached = next((i for i, entry in enumerate(whole) if entry.name in wanted), len(whole))
    best: dict[str, Entry] = {}
    for head in (*own[:1], *reversed(whole[: reached + 1])):
        linked = channel.linked(head, kept)
        if _count(linked, wanted) > _count(best, wanted):
            best = linked
        if _count(best, wanted) == len(kept):
            break
    return [best[entry.name] for entry in entries if entry.name in best]


def _count(names: Collection[str], wanted: Collection[str]) -> int:
    return sum(name in wanted for name in names)


class _Channel:
    def __init__(self, entries: Sequence[Entry], versions: Mapping[str, Version]) -> None:
        self._entries = {entry.name: entry for entry in entries}
        self._index = graph.VersionIndex({name: versions[name] for name in self._entries})
        self._links = [Entry(entry.name, self._below(entry)) for entry in entries]

    def _below(self, entry: Entry) -> str:
        """What the entry replaces in this channel, or else the highest version that it skips."""
        if entry.replaces in self._entries:
            return entry.replaces
        skipped = (name for name in entry.skips if name in self._entries)
        return max(skipped, key=self._index.of.__getitem__, default="")

    def chain(self, head: Entry) -> list[Entry]:
        """From the head down, entries that each upgrade to the one before."""
        return [self._entries[it.name] for it in graph.replaces_chain(head.name, self._links)]

    def linked(self, head: Entry, wanted: Sequence[Entry]) -> dict[str, Entry]:
        """The channel under this head, with those of the wanted entries that can reach it."""
        path = self._path(self.chain(head), wanted)
        takers = self._index.successors(path)
        on_path = {entry.name for entry in path}
        beside = [it for it in wanted if it.name in takers and it.name not in on_path]
        beside = [it for it in beside if it.replaces != head.name]
        skipped = graph.skipped([*path, *beside])
        further: dict[str, list[str]] = {entry.name: [] for entry in (*path, *beside)}
        for entry in (it for it in beside if it.name not in skipped):
            further[takers[entry.name].name].append(entry.name)
        below = {upper.name: lower.name for upper, lower in pairwise(path)}
        result = {}
        for entry in (*path, *beside):
            replaces = below.get(entry.name, entry.replaces)
            displaced = [entry.replaces] if entry.replaces not in ("", replaces) else []
            # OLM v0 never moves to a skipped entry, so none of the path may be one.
            skips = dict.fromkeys((*entry.skips, *displaced, *further[entry.name]))
            result[entry.name] = entry._replace(
                replaces=replaces, skips=tuple(name for name in skips if name not in on_path)
            )
        return result

    def _path(self, chain: Sequence[Entry], wanted: Sequence[Entry]) -> list[Entry]:
        """The part of the chain that the wanted entries need in order to reach its head."""
        positions = {entry.name: index for index, entry in enumerate(chain)}
        skipped = graph.skipped([*chain, *wanted])
        stops = {0} | {positions.get(it.name, 0) for it in wanted if it.name not in skipped}
        served = self._index.successors([chain[index] for index in sorted(stops)])
        # The publisher may have withdrawn a skipped version, so one is used only as a last resort.
        takers = self._index.successors(sorted(chain, key=lambda entry: entry.name in skipped))
        unserved = (it.name for it in wanted if it.name not in served and it.name != chain[0].name)
        stops |= {positions[takers[name].name] for name in unserved if name in takers}
        path = [chain[0]]
        for upper, lower in pairwise(sorted(stops)):
            name, between = chain[lower].name, chain[upper : lower + 1]
            steps = graph.upgrade_path(name, self._index.of[name], between, self._index.of)
            path += [*reversed(steps[:-1]), chain[lower]]
        return path
