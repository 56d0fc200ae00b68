"""Where a catalog leads an installed operator, by the rules of OLM v0 or of OLM v1.

The resolvers answer for one operator and one step. This answers for every version of a package at
once, in about linear time. It takes for granted that v0 can meet a bundle's dependencies.
"""

from collections.abc import Collection, Mapping

from olmkit.api import graph
from olmkit.api.graph import Entry
from olmkit.catalog.model import CatalogPackage
from olmkit.resolver.v1.resolve import by_preference, precedence, refusal_of
from olmkit.semver import Version


class Routes:
    """The upgrades that OLM makes for a Subscription or a ClusterExtension on these channels.

    With no channels, all of them count, as they do in OLM. A channel that the package lacks offers
    nothing. `installed` gives the versions of bundles that need not be in the catalog any more.
    """

    def __init__(
        self,
        package: CatalogPackage,
        channels: Collection[str] = (),
        olm: str = "v0",
        installed: Mapping[str, Version] | None = None,
    ) -> None:
        names = package.channels.keys() & channels if channels else package.channels.keys()
        graphs = [
            [entry for entry in package.channels[name].entries if entry.name in package.bundles]
            for name in sorted(names, key=lambda name: (name != package.default_channel, name))
        ]
        index = graph.VersionIndex({**package.versions, **(installed or {})})
        offered, steps = (_by_v1 if olm == "v1" else _by_v0)(package, graphs, index)
        self.steps = steps
        """The bundle that OLM installs next, for each name from which it moves."""
        self.head = offered[0] if offered else None
        """The bundle that a new install gets. For v1 that need not be the head of the graph."""
        self._goals = {self.head}
        if olm == "v1" and len(graphs) == 1 and len(heads := graph.heads(graphs[0])) == 1:
            self._goals.add(heads[0].name)
        self._ends: dict[str, str | None] = {}

    def path(self, name: str) -> list[str]:
        """The bundles that OLM installs in turn, until it stays or would repeat a step."""
        taken: dict[str, str] = {}
        while name in self.steps and name not in taken:
            taken[name] = self.steps[name]
            name = taken[name]
        return list(taken.values())

    def end(self, name: str) -> str | None:
        """The bundle at which OLM stays, which may be this one. None if it goes round for ever."""
        trail: dict[str, None] = {}
        while name in self.steps and name not in trail and name not in self._ends:
            trail[name] = None
            name = self.steps[name]
        end = None if name in trail else self._ends.get(name, name)
        self._ends.update(dict.fromkeys(trail, end))
        return end

    def reaches_head(self, name: str) -> bool:
        """Whether the operator ends at the head, or is there already."""
        end = self.end(name)
        return end is not None and end in self._goals


_Answer = tuple[list[str], dict[str, str]]
"""The bundles that OLM may choose, best first, and the step that it takes from each name."""


def _by_v0(
    package: CatalogPackage, graphs: list[list[Entry]], index: graph.VersionIndex
) -> _Answer:
    """v0 takes the entry nearest to the head on its `replaces` chain, and never a skipped one."""
    order: list[Entry] = []
    for entries in filter(None, graphs):
        heads = graph.heads(entries)
        chain = graph.replaces_chain(heads[0].name, entries) if len(heads) == 1 else []
        if not chain or any(entry.name == chain[-1].replaces for entry in chain):
            return [], {}  # several heads or a cycle stop all resolution
        order += graph.preference_order(chain[0], entries)
    order = [it for it in order if not package.bundles[it.name].values("olm.deprecated")]
    steps = {name: entry.name for name, entry in index.successors(order).items()}
    return [entry.name for entry in order], steps


def _by_v1(
    package: CatalogPackage, graphs: list[list[Entry]], index: graph.VersionIndex
) -> _Answer:
    """v1 takes the best bundle that has an edge from the installed one, or has its version."""
    entries = [entry for entries in graphs for entry in entries]
    listed = {entry.name for entry in entries}
    bundles = by_preference(package, [it for it in package.bundles.values() if it.name in listed])
    rank = {bundle.name: position for position, bundle in enumerate(bundles)}
    by_version = {precedence(bundle.version): bundle.name for bundle in reversed(bundles)}
    by_edge = index.successors(sorted(entries, key=lambda entry: rank[entry.name]))
    steps = {}
    for name in (*index.of, *by_edge):
        candidates = [by_edge[name].name] if name in by_edge else []
        candidates += filter(None, [by_version.get(precedence(index.of.get(name)))])
        best = min(candidates, key=rank.__getitem__, default=name)
        if best != name and not refusal_of(package.bundles[best]):
            steps[name] = best
    return list(rank), steps
