"""Drawing upgrade graphs, for a terminal and as Mermaid."""

import re
from collections.abc import Iterator, Sequence

from olmkit.catalog.routes import ChannelGraph, Edge, Node
from olmkit.cli.printers.output import echo, plain, print_json, style


def print_graphs(
    graphs: Sequence[ChannelGraph], route: Sequence[Edge] | None, format_: str
) -> None:
    """A `route` leads through the only graph."""
    if format_ == "json":
        path = None if route is None else [edge.to_json() for edge in route]
        print_json({"channels": [graph.to_json() for graph in graphs], "path": path})
    elif format_ == "mermaid":
        echo("\n".join(_mermaid_lines(graphs, route or ())))
    else:
        echo("\n\n".join("\n".join(_terminal_lines(graph, route)) for graph in graphs))


def _terminal_lines(graph: ChannelGraph, route: Sequence[Edge] | None) -> Iterator[str]:
    """The `replaces` chain from the head down, with skipped versions hanging off it."""
    default = " (default)" if graph.is_default else ""
    yield style(f"{graph.package.name}, channel {graph.channel.name}{default}", "bold")
    visited = {name for edge in route or () for name in (edge.old, edge.new)}
    width = max((len(plain(node.label)) for node in graph.nodes.values()), default=0)
    order = {name: index for index, name in enumerate(graph.nodes)}
    undrawn = {name: node for name, node in graph.nodes.items() if node.standing == "skipped"}
    for node in graph.nodes.values():
        if node.standing not in ("head", "chain"):
            continue
        yield _row("●", node, width + 2, visited)
        skipped = [undrawn.pop(name) for name in node.entry.skips if name in undrawn]
        for other in sorted(skipped, key=lambda item: order[item.entry.name]):
            yield _row("├─○", other, width, visited)
        if node.entry.replaces and node.entry.replaces not in graph.nodes:
            yield style(f"┊ {node.entry.replaces}, which is not in the channel", "dim")
        elif node.entry.replaces in undrawn:
            yield _row("└─○", undrawn.pop(node.entry.replaces), width, visited)
    for node in graph.nodes.values():
        if node.standing == "stranded" or node.entry.name in undrawn:
            yield _row("○", node, width + 2, visited)
    if route is not None:
        yield ""
        yield from (_step(graph, edge) for edge in route)
        yield from () if route else ["That is the head: there is nothing to upgrade to."]


def _mermaid_lines(graphs: Sequence[ChannelGraph], route: Sequence[Edge]) -> Iterator[str]:
    yield "graph LR"
    yield "  classDef head stroke-width:3px"
    yield "  classDef skipped stroke-dasharray:4 3"
    yield "  classDef absent opacity:0.5"
    for number, graph in enumerate(graphs):
        edges = graph.edges()
        edges += (edge for edge in route if edge not in edges)
        names = dict.fromkeys([*graph.nodes, *(edge.old for edge in edges)])
        ids = {name: f"c{number}n{index}" for index, name in enumerate(names)}
        yield f"  subgraph c{number}[{_quoted(f'{graph.package.name} / {graph.channel.name}')}]"
        for name, id_ in ids.items():
            standing = graph.nodes[name].standing if name in graph.nodes else "absent"
            class_ = f":::{standing}" if standing in ("head", "skipped", "absent") else ""
            yield f"    {id_}[{_quoted(name)}]{class_}"
        for edge in edges:
            arrow = "-->" if edge.kind == "replaces" else "-.->"
            arrow = "==>" if edge in route else arrow
            yield f"    {ids[edge.old]} {arrow}|{edge.kind}| {ids[edge.new]}"
        yield "  end"


def _row(mark: str, node: Node, width: int, visited: set[str]) -> str:
    notes = [] if node.standing == "chain" else [str(node.standing)]
    notes += ["deprecated"] if node.deprecated else []
    notes += [f"skipRange {node.entry.skip_range}"] if node.entry.skip_range else []
    label = f"{mark} {plain(node.label).ljust(width)}"
    label = style(label, "good") if node.entry.name in visited else label
    remark = style(", ".join(notes), "warning" if node.standing == "stranded" else "info")
    return f"{label}  {style(node.entry.name, 'dim')}" + (f"  {remark}" if notes else "")


def _step(graph: ChannelGraph, edge: Edge) -> str:
    old, new = (graph.nodes[n].label if n in graph.nodes else n for n in (edge.old, edge.new))
    return f"{plain(old)} → {plain(new)}  {style(f'by {edge.kind}', 'dim')}"


def _quoted(text: str) -> str:
    """Mermaid's numeric entities keep a name from being read as syntax or as HTML."""
    return '"' + re.sub(r"[^A-Za-z0-9 ./+_-]", lambda char: f"#{ord(char[0])};", text) + '"'
