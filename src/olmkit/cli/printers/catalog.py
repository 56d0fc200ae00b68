"""The results of the `catalog` commands, with upgrade graphs for a terminal and as Mermaid."""

import re
from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING

from olmkit.cli.printers.output import count, count_problems, echo, join, print_findings, style
from olmkit.findings import Finding, has_errors
from olmkit.findings.text import escape

if TYPE_CHECKING:
    from olmkit.catalog.channel_graph import ChannelGraph, Edge, Node
    from olmkit.catalog.edit.build import Built
    from olmkit.catalog.edit.draft import Edited
    from olmkit.catalog.validate.report import Report
    from olmkit.lint.catalogs.diff import Diff


def print_report(report: "Report") -> None:
    size = count(report.packages, "package"), count(report.bundles, "bundle")
    _print_verdict("Valid" if report.passed else "Invalid", report.findings, *size)


def print_built(built: "Built") -> None:
    if built.passed:
        size = count(len(built.packages), "package"), count(sum(built.packages.values()), "bundle")
        _print_verdict(f"Built {built.directory}", built.findings, *size)
    else:
        _print_verdict("Nothing was written", built.findings)
        echo("Correct the errors, or accept them with --ignore ID.")


def _print_verdict(verdict: str, findings: Sequence[Finding], *size: str) -> None:
    print_findings(findings)
    heading = style(f"{verdict}:", "error" if has_errors(findings) else "good")
    echo(heading, ", ".join([*size, *count_problems(findings)]))


def print_diff(diff: "Diff", old: str, new: str) -> None:
    """What only informs takes one line, so that the problems stand out."""
    print_findings(it for it in diff.findings if it.severity != "info" or it.ignored)
    for finding in (it for it in diff.findings if it.severity == "info" and not it.ignored):
        echo(style("info", "info"), finding.message)
    if diff.unpinned:
        what = count(len(diff.unpinned), "published bundle")
        echo(f"No digest was compared for {what} named by a tag; `--use-image-digests` pins tags.")
    verdict = style("passed", "good") if diff.passed else style("failed", "error")
    counts = " and ".join(count_problems(diff.findings, zeros=True))
    echo(f"{old} to {new} on OLM {diff.olm}:", join(verdict, f"with {counts}", separator=", "))


def print_edited(edited: "Edited") -> None:
    print_findings(edited.findings, err=True)
    for change in edited.changes or ["nothing to change"]:
        echo(change)
    for path in edited.files:
        echo(style(f"{'wrote' if path.exists() else 'deleted'} {path}", "dim"))


def print_graphs(graphs: Sequence["ChannelGraph"], upgrades: Sequence["Edge"] | None) -> None:
    """With `upgrades`, there is only one graph."""
    for graph in graphs:
        if graph is not graphs[0]:
            echo()
        for line in _terminal_lines(graph, upgrades):
            echo(line)


def _terminal_lines(graph: "ChannelGraph", upgrades: Sequence["Edge"] | None) -> Iterator[str]:
    """The `replaces` chain from the head down, with skipped versions hanging off it."""
    default = " (default)" if graph.is_default else ""
    yield style(f"{graph.package.name}, channel {graph.channel.name}{default}", "bold")
    visited = {name for edge in upgrades or () for name in (edge.old, edge.new)}
    width = max((len(escape(node.label)) for node in graph.nodes.values()), default=0)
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
    if upgrades is not None:
        yield ""
        yield from (_step(graph, edge) for edge in upgrades)
        yield from () if upgrades else ["That is the head: there is nothing to upgrade to."]
        if upgrades and any(edge.old == upgrades[-1].new for edge in upgrades):
            yield style("OLM repeats these steps for ever.", "warning")


def print_mermaid(graphs: Sequence["ChannelGraph"], upgrades: Sequence["Edge"] | None) -> None:
    taken = dict.fromkeys(upgrades or ())
    echo("graph LR")
    echo("  classDef head stroke-width:3px")
    echo("  classDef skipped stroke-dasharray:4 3")
    echo("  classDef absent opacity:0.5")
    for number, graph in enumerate(graphs):
        edges = dict.fromkeys(graph.edges()) | taken
        names = dict.fromkeys([*graph.nodes, *(edge.old for edge in edges)])
        ids = {name: f"c{number}n{index}" for index, name in enumerate(names)}
        echo(f"  subgraph c{number}[{_quoted(f'{graph.package.name} / {graph.channel.name}')}]")
        for name, id_ in ids.items():
            standing = graph.nodes[name].standing if name in graph.nodes else "absent"
            class_ = f":::{standing}" if standing in ("head", "skipped", "absent") else ""
            echo(f"    {id_}[{_quoted(name)}]{class_}")
        for edge in edges:
            arrow = "-->" if edge.kind == "replaces" else "-.->"
            arrow = "==>" if edge in taken else arrow
            echo(f"    {ids[edge.old]} {arrow}|{edge.kind}| {ids[edge.new]}")
        echo("  end")
        if not graph.has_all_edges:
            echo("  %% Of the edges by skipRange, only those that OLM takes are drawn.")


def _row(mark: str, node: "Node", width: int, visited: set[str]) -> str:
    notes = [] if node.standing == "chain" else [str(node.standing)]
    notes += ["deprecated"] if node.deprecated else []
    notes += [f"skipRange {node.entry.skip_range}"] if node.entry.skip_range else []
    label = f"{mark} {escape(node.label).ljust(width)}"
    label = style(label, "good") if node.entry.name in visited else label
    remark = style(", ".join(notes), "warning" if node.standing == "stranded" else "info")
    return join(label, style(node.entry.name, "dim"), remark if notes else "", separator="  ")


def _step(graph: "ChannelGraph", edge: "Edge") -> str:
    old, new = (graph.nodes[n].label if n in graph.nodes else n for n in (edge.old, edge.new))
    return join(f"{old} → {new}", style(f"by {edge.kind}", "dim"), separator="  ")


def _quoted(text: str) -> str:
    """Mermaid's numeric entities keep a name from being read as syntax or as HTML."""
    return '"' + re.sub(r"[^A-Za-z0-9 ./+_-]", lambda char: f"#{ord(char[0])};", text) + '"'
