"""A channel's upgrade graph as nodes and edges, for `olmkit catalog graph`."""

from dataclasses import dataclass
from typing import Literal

from olmkit.api import graph
from olmkit.api.graph import Entry
from olmkit.catalog import schemas
from olmkit.catalog.model import Catalog, CatalogPackage, Channel, suggest
from olmkit.errors import InputError, OlmkitError
from olmkit.findings import Finding
from olmkit.objects import Object
from olmkit.semver import Version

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

    def edges(self) -> list[Edge]:
        """Every edge, including those from versions outside the channel."""
        edges: list[Edge] = []
        for entry in (node.entry for node in self.nodes.values()):
            others = self.nodes.items() if entry.skip_range else ()
            in_range = (name for name, old in others if graph.upgrades(entry, name, old.version))
            olds = filter(None, dict.fromkeys((entry.replaces, *entry.skips, *in_range)))
            edges += (Edge.between(old, entry) for old in olds)
        return edges

    def upgrade_path(self, start: str) -> list[Edge]:
        """The upgrades that OLM makes from a version or a CSV name. The head has none."""
        heads = [node.entry for node in self.nodes.values() if node.standing == "head"]
        if len(heads) != 1:
            message = f"channel {self.channel.name} has {len(heads)} heads, so OLM cannot use it"
            remedy = "`olmkit catalog validate` shows the cause."
            raise OlmkitError.of(Finding("catalog-graph-invalid", "error", message, fix=remedy))
        name, version = self._identify(start)
        order = graph.preference_order(heads[0], self.channel.entries)
        steps = graph.upgrade_path(name, version, order, self.package.versions)
        if not steps and name != heads[0].name:
            message = f"nothing in channel {self.channel.name} upgrades from {start}"
            remedy = f"Let {heads[0].name} skip it, or cover it with a skipRange."
            raise OlmkitError.of(Finding("no-upgrade-edge", "error", message, fix=remedy))
        olds = [name, *(step.name for step in steps)]
        return [Edge.between(old, step) for old, step in zip(olds, steps, strict=False)]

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
    versions = package.versions
    oldest_first = sorted(channel.entries, key=lambda it: versions.get(it.name, Version(0, 0, 0)))
    newest_first = oldest_first[::-1]
    standings: dict[Entry, Standing] = {}
    for head in graph.heads(newest_first):
        for entry in graph.valid_chain(head, newest_first):
            standings.setdefault(entry, "head" if entry is head else "chain")
    skipped = graph.skipped(channel.entries)
    for entry in newest_first:
        standings.setdefault(entry, "skipped" if entry.name in skipped else "stranded")
    deprecated = {name for schema, name in package.deprecations if schema == schemas.BUNDLE}
    return [
        Node(entry, versions.get(entry.name), standing, entry.name in deprecated)
        for entry, standing in standings.items()
    ]
