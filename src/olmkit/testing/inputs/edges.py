"""Which edges of a package's graph a test takes, and in which order. It needs no bundle's files."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace
from typing import NamedTuple

from olmkit.api import graph
from olmkit.api.v1 import Olm
from olmkit.catalog.model import CatalogPackage
from olmkit.resolver.routes import Routes
from olmkit.resolver.v1.resolve import refusal_of
from olmkit.semver import Version

Edge = tuple[str, str]
"""The names of the old bundle and of the new one."""


class Walk(NamedTuple):
    """The bundles that one install goes through, in one channel."""

    channel: str
    names: list[str]


def head_of(package: CatalogPackage, channel: str, olm: Olm) -> str | None:
    """What a new install gets. In a channel that OLM v0 cannot use, it is the highest head."""
    if olm == "v1":
        return Routes(package, [channel], olm).head
    versions = package.versions
    entries = [entry for entry in package.channels[channel].entries if entry.name in versions]
    names = (entry.name for entry in graph.heads(entries) or entries)
    return max(names, key=versions.__getitem__, default=None)


class Approach:
    """How OLM takes the versions of a package to one bundle, in each of some channels.

    A bundle that is not a channel's head counts as the head, without the versions above it.
    `others` are versions that users may run, although the package lacks them.
    """

    def __init__(
        self,
        package: CatalogPackage,
        target: str,
        channels: Sequence[str],
        olm: Olm,
        others: Mapping[str, Version] | None = None,
    ) -> None:
        self.target = target
        self.versions = {**(others or {}), **package.versions}
        self._package, self._olm = package, olm
        self._leads = {name: head_of(package, name, olm) == target for name in channels}
        self._routes = {
            name: Routes(self._up_to_target(name, olm), [name], olm, others) for name in channels
        }

    def members(self, channel: str) -> set[str]:
        return {it.name for it in self._package.channels[channel].entries} & self.versions.keys()

    def stranded(self, channel: str) -> list[str]:
        """The channel's versions that users can run, and that never reach its head."""
        members = self.members(channel) - {self.target} if self._leads[channel] else set()
        if self._olm == "v1":
            bundles = self._package.bundles
            members -= {name for name in members & bundles.keys() if refusal_of(bundles[name])}
        return self._oldest_first([it for it in members if not self._arrives(it, channel)])

    def walk_from(self, name: str) -> Walk | None:
        """OLM's way from a version, preferably in a channel that has that version."""
        for channel in sorted(self._routes, key=lambda it: name not in self.members(it)):
            if (path := self._routes[channel].path(name))[-1:] == [self.target]:
                return Walk(channel, [name, *path])
        return None

    def last_walk(self) -> Walk | None:
        """One edge to the target: from what it replaces, or else from the newest version."""
        ranked = []
        for position, channel in enumerate(self._routes):
            entries, members = self._package.channels[channel].entries, self.members(channel)
            replaced = {entry.replaces for entry in entries if entry.name == self.target}
            for old, new in self.edges(channel):
                if new == self.target:
                    rank = old in members, old in replaced, -position, self.versions[old]
                    ranked.append((rank, Walk(channel, [old, new])))
        return max(ranked)[1] if ranked else None

    def edges(self, channel: str) -> list[Edge]:
        """The first edge from each version that arrives, oldest first.

        A version outside the channel counts too, since its users may change their channel.
        """
        steps, members = self._routes[channel].steps, self.members(channel)
        limit = self.versions[self.target]
        names = [
            name
            for name in steps.keys() & self.versions.keys()
            if (name in members or self.versions[name] <= limit) and self._arrives(name, channel)
        ]
        return [(name, steps[name]) for name in self._oldest_first(names)]

    def every_walk(self, tested: Collection[Edge] = ()) -> list[Walk]:
        """Each edge that is not `tested` elsewhere once, with the fewest installs.

        OLM takes only one edge from a version, so each version that no edge leads to needs an
        install, and no other does. The oldest goes furthest, since its data has most to survive.
        """
        walks, done = [], set(tested)
        for channel in self._routes:
            steps = dict(edge for edge in self.edges(channel) if edge not in done)
            done.update(steps.items())
            reached = set(steps.values())
            for start in [name for name in steps if name not in reached]:
                names = [start]
                while names[-1] in steps:
                    names.append(steps.pop(names[-1]))
                walks.append(Walk(channel, names))
        return walks

    def _arrives(self, name: str, channel: str) -> bool:
        routes = self._routes[channel]
        return routes.end(name) == self.target or (
            self._leads[channel] and routes.reaches_head(name)
        )

    def _oldest_first(self, names: Collection[str]) -> list[str]:
        return sorted(names, key=lambda name: (self.versions[name], name))

    def _up_to_target(self, name: str, olm: Olm) -> CatalogPackage:
        channel, limit = self._package.channels[name], self.versions[self.target]
        entries = [
            entry
            for entry in channel.entries
            if self._leads[name] or self.versions.get(entry.name, limit) <= limit
        ]
        # v0 resolves nothing in a channel with two heads. The target's own edges can be tested.
        while olm == "v0" and (rivals := {it.name for it in graph.heads(entries)} - {self.target}):
            entries = [entry for entry in entries if entry.name not in rivals]
        return replace(self._package, channels={name: replace(channel, entries=entries)})
