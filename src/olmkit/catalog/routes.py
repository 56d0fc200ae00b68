"""A channel as people want to see it: who upgrades to what, and the route from one version."""

from dataclasses import dataclass
from typing import Literal

from olmkit.bundle.edges import upgrades
from olmkit.bundle.model import Entry
from olmkit.catalog import graph, schemas
from olmkit.catalog.model import Catalog, CatalogPackage, Channel, suggest
from olmkit.errors import InputError, OlmkitError
from olmkit.findings import Finding
from olmkit.objects import Object
from olmkit.semver import Version

Standing = Literal["head", "chain", "skipped", "stranded"]
EdgeKind = Literal["replaces", "skips", "skipRange"]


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
    kind: EdgeKind

    def to_json(self) -> Object:
        return {"from": self.old, "to": self.new, "by": self.kind}


class ChannelGraph:
    """An invalid channel can be drawn too: each of its heads starts a chain."""

    def __init__(self, package: CatalogPackage, channel: str) -> None:
        if channel not in package.channels:
            known = ", ".join(sorted(package.channels))
            hint = suggest(channel, package.channels) or f"; it has {known}"
            raise InputError(f"{package.name} has no channel {channel}{hint}")
        self.package = package
        self.channel = package.channels[channel]
        self.nodes = {node.entry.name: node for node in _nodes(package, self.channel)}
        """The chains from their heads down, then the other entries, newest first."""

    @property
    def is_default(self) -> bool:
        return self.channel.name == self.package.default_channel

    def edges(self) -> list[Edge]:
        """All of them, those from versions outside the channel included."""
        edges: list[Edge] = []
        for node in self.nodes.values():
            entry = node.entry
            ranged = self.nodes.values() if entry.skip_range else ()
            olds = [
                old.entry.name for old in ranged if upgrades(entry, old.entry.name, old.version)
            ]
            named = filter(None, dict.fromkeys((entry.replaces, *entry.skips, *olds)))
            edges += (_edge(old, entry) for old in named)
        return edges

    def route(self, start: str) -> list[Edge]:
        """The upgrades that OLM makes from a version or a CSV name. None are left at the head."""
        heads = [node.entry for node in self.nodes.values() if node.standing == "head"]
        if len(heads) != 1:
            message = f"channel {self.channel.name} has {len(heads)} heads, so OLM cannot use it"
            remedy = "`olmkit catalog validate` shows the cause."
            raise OlmkitError.of(Finding("catalog-graph-invalid", "error", message, fix=remedy))
        name, version = self._identify(start)
        versions = {key: node.version for key, node in self.nodes.items()}
        steps = graph.upgrade_path(
            name, version, graph.chain(heads[0], self.channel.entries), versions
        )
        if not steps and name != heads[0].name:
            message = f"nothing in channel {self.channel.name} upgrades from {start}"
            remedy = f"Let {heads[0].name} skip it, or cover it with a skipRange."
            raise OlmkitError.of(Finding("no-upgrade-edge", "error", message, fix=remedy))
        olds = [name, *(step.name for step in steps)]
        return [_edge(old, step) for old, step in zip(olds, steps, strict=False)]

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
    """The channels asked for, each package's default first. `only_one` settles for the default."""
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


def _edge(old: str, new: Entry) -> Edge:
    if old == new.replaces:
        return Edge(old, new.name, "replaces")
    return Edge(old, new.name, "skips" if old in new.skips else "skipRange")


def _nodes(package: CatalogPackage, channel: Channel) -> list[Node]:
    def version(entry: Entry) -> Version | None:
        return package.bundles[entry.name].version if entry.name in package.bundles else None

    newest_first = sorted(channel.entries, key=lambda e: version(e) or Version(0, 0, 0))[::-1]
    standings: dict[Entry, Standing] = {}
    for head in graph.heads(newest_first):
        for entry in graph.chain(head, newest_first):
            standings.setdefault(entry, "head" if entry is head else "chain")
    skipped = {name for entry in channel.entries for name in entry.skips}
    for entry in newest_first:
        standings.setdefault(entry, "skipped" if entry.name in skipped else "stranded")
    return [
        Node(entry, version(entry), standing, (schemas.BUNDLE, entry.name) in package.deprecations)
        for entry, standing in standings.items()
    ]
