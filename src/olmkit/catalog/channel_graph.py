"""A channel's upgrade graph as nodes and edges, for `olmkit catalog graph`."""

from dataclasses import dataclass
from functools import cached_property
from typing import Literal

from olmkit.api import graph
from olmkit.api.graph import Entry
from olmkit.catalog import schemas
from olmkit.catalog.model import Catalog, CatalogPackage, Channel, suggest
from olmkit.catalog.validate import mistakes
from olmkit.errors import InputError, OlmkitError
from olmkit.findings import Finding
from olmkit.objects import Object
from olmkit.semver import Version

MAX_RANGE_EDGES = 500
"""For one channel. Ranges can join every pair of versions, and Mermaid draws no more than this."""

Standing = Literal["head", "chain", "skipped", "stranded"]


@dataclass(frozen=True, slots=True)
class Node:
    entry: Entry
    version: Version | None
    standing: Standing
    deprecated: bool

    @property
    def label(self) -> str:
        return str(self.version or self.entry.name)


@dataclass(frozen=True, slots=True)
class Edge:
    old: str
    new: str
    kind: graph.EdgeKind

    @classmethod
    def between(cls, old: str, new: Entry) -> "Edge":
        """For an edge that is known to exist. Only a range does not name the old version."""
        return cls(old, new.name, graph.edge(new, old, None) or "skipRange")

    def to_json(self) -> Object:
        return {"from": self.old, "to": self.new, "by": self.kind}


class ChannelGraph:
    """An invalid channel can be drawn too: each of its heads starts a chain."""

    def __init__(self, package: CatalogPackage, channel: str) -> None:
        self.package = package
        self.channel = package.channel(channel)
        self.is_default = channel == package.default_channel
        self.nodes = {node.entry.name: node for node in _nodes(package, self.channel)}
        """The chains from their heads down, then the other entries, newest first."""

    @cached_property
    def has_all_edges(self) -> bool:
        spans = (span for entry in self.channel.entries for span in self._index.covered_by(entry))
        return sum(map(len, spans)) <= MAX_RANGE_EDGES

    def edges(self) -> list[Edge]:
        """The edges, including those from versions outside the channel.

        Unless `has_all_edges`, ranges give only the one that OLM takes from each version.
        """
        entries = [node.entry for node in self.nodes.values()]
        in_range: dict[str, set[str]] = {name: set() for name in self.nodes}
        if self.has_all_edges:
            for entry in entries:
                covered = (self._index.names[i] for it in self._index.covered_by(entry) for i in it)
                in_range[entry.name].update(name for name in covered if name != entry.name)
        else:
            for old, entry in self._index.successors(self._preferred()).items():
                if old in self.nodes:
                    in_range[entry.name].add(old)
        position = {name: index for index, name in enumerate(self.nodes)}
        edges: list[Edge] = []
        for entry in entries:
            ranged = sorted(in_range[entry.name], key=position.__getitem__)
            olds = filter(None, dict.fromkeys((entry.replaces, *entry.skips, *ranged)))
            edges += (Edge.between(old, entry) for old in olds)
        return edges

    @cached_property
    def _index(self) -> graph.VersionIndex:
        return graph.VersionIndex({n: it.version for n, it in self.nodes.items() if it.version})

    def _preferred(self) -> list[Entry]:
        """OLM's order of preference. Without a single head there is none, so the drawn order."""
        heads = graph.heads(self.channel.entries)
        if len(heads) == 1:
            return graph.preference_order(heads[0], self.channel.entries)
        return [node.entry for node in self.nodes.values()]

    def upgrade_path(self, start: str) -> list[Edge]:
        """The steps that OLM takes from a version or a CSV name, until it stays or comes back."""
        heads = [node.entry for node in self.nodes.values() if node.standing == "head"]
        if len(heads) != 1:
            message = f"channel {self.channel.name} has {len(heads)} heads, so OLM cannot use it"
            remedy = "`olmkit catalog validate` shows the cause."
            raise OlmkitError.of(Finding("catalog-graph-invalid", "error", message, fix=remedy))
        name, version = self._identify(start)
        versions = self.package.versions | ({name: version} if version else {})
        successors = graph.VersionIndex(versions).successors(self._preferred())
        steps = []
        while entry := successors.pop(name, None):
            steps.append(Edge.between(name, entry))
            name = entry.name
        if not steps and name != heads[0].name:
            message = f"nothing in channel {self.channel.name} upgrades from {start}"
            remedy = f"Let {heads[0].name} skip it, or cover it with a skipRange."
            raise OlmkitError.of(Finding("no-upgrade-edge", "error", message, fix=remedy))
        return steps

    def downgrades(self) -> list[Finding]:
        violations = mistakes.downgrades(self.channel.name, self.channel.entries, self._index)
        document = self.channel.document
        return [item.at(document.file, document.line_of(*item.path)) for item in violations]

    def to_json(self) -> Object:
        nodes = [
            node.entry.to_json()
            | {"version": node.version and str(node.version), "standing": node.standing}
            | {"deprecated": node.deprecated}
            for node in self.nodes.values()
        ]
        return {
            "package": self.package.name,
            "channel": self.channel.name,
            "default": self.is_default,
            "entries": nodes,
            "edges": [edge.to_json() for edge in self.edges()],
            "all_edges": self.has_all_edges,
        }

    def _identify(self, start: str) -> tuple[str, Version | None]:
        """A version that has left the catalog may still be named by an edge, or fit a range."""
        text = start.removeprefix("v")
        for bundle in self.package.bundles.values():
            if start == bundle.name or text == str(bundle.version):
                return bundle.name, bundle.version
        named = [old for entry in self.channel.entries for old in (entry.replaces, *entry.skips)]
        endings = (f".v{text}", f".{text}", f"-v{text}")
        name = next((old for ending in endings for old in named if old.endswith(ending)), start)
        try:
            return name, Version.parse_tolerant(text.rpartition(".v")[2])
        except ValueError as error:
            if name in named:
                return name, None
            raise InputError(f"{error}{suggest(start, self.package.bundles)}") from None


def select_graphs(
    catalog: Catalog, package: str | None, channel: str | None, *, only_one: bool = False
) -> list[ChannelGraph]:
    """The channels asked for, each package's default first. `only_one` keeps only the first."""
    packages = [catalog.package(package)] if package else list(catalog.packages.values())
    if channel and len(packages) > 1:
        packages = [item for item in packages if channel in item.channels]
    if not any(item.channels for item in packages):
        raise InputError(f"the catalog has no channel {channel or 'to draw'}")
    if only_one and len(packages) > 1:
        raise InputError(f"name one of the catalog's {len(packages)} packages")
    graphs = []
    for item in sorted(packages, key=lambda item: item.name):
        names = sorted(item.channels, key=lambda name: (name != item.default_channel, name))
        graphs += [ChannelGraph(item, name) for name in ([channel] if channel else names)]
    return graphs[:1] if only_one else graphs


def _nodes(package: CatalogPackage, channel: Channel) -> list[Node]:
    bundles = filter(None, (package.bundles.get(entry.name) for entry in channel.entries))
    versions = {bundle.name: bundle.version for bundle in bundles if bundle.version}
    oldest_first = sorted(channel.entries, key=lambda it: versions.get(it.name, Version(0, 0, 0)))
    newest_first = oldest_first[::-1]
    standings: dict[Entry, Standing] = {}
    skipped = graph.skipped(channel.entries)
    # As `graph.valid_chain` for each head, but no entry is visited twice.
    unvisited = {entry.name: entry for entry in newest_first if entry.name not in skipped}
    for head in graph.heads(newest_first):
        name = head.name
        while link := unvisited.pop(name, None):
            standings[link], name = "head" if link is head else "chain", link.replaces
    for entry in newest_first:
        standings.setdefault(entry, "skipped" if entry.name in skipped else "stranded")
    deprecated = {name for schema, name in package.deprecations if schema == schemas.BUNDLE}
    return [
        Node(entry, versions.get(entry.name), standing, entry.name in deprecated)
        for entry, standing in standings.items()
    ]
