"""`olmkit doctor`."""

import sys
from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING

import click

from olmkit.cli.options import (
    cluster_options,
    examples,
    ignore_option,
    output_option,
    strict_option,
)
from olmkit.cli.printers import output

if TYPE_CHECKING:
    from olmkit.diagnosis.diagnose import Report
    from olmkit.diagnosis.scope import Scope
    from olmkit.diagnosis.snapshot.model import Snapshot
    from olmkit.diagnosis.tree import Node

_MOST_HEALTHY_TREES = 3


@click.command(
    epilog=examples(
        "olmkit doctor",
        "olmkit doctor widget -n shop",
        "olmkit doctor --dump ./dump",
        "olmkit doctor --from ./must-gather -o json",
    )
)
@click.argument("package", required=False)
@click.option("-A", "--all-namespaces", is_flag=True, help="Look everywhere, which is the default.")
@click.option(
    "--from",
    "source",
    type=click.Path(path_type=Path, allow_dash=True),
    help="Read a dump, a must-gather, or kubectl's YAML or JSON (- for stdin), not a cluster.",
)
@click.option(
    "--dump",
    type=click.Path(path_type=Path, file_okay=False),
    help="Also save the snapshot in this folder, with credentials masked.",
)
@strict_option
@ignore_option()
@cluster_options(timeout="1m")
@output_option()
def doctor(
    package: str | None,
    all_namespaces: bool,
    source: Path | None,
    dump: Path | None,
    strict: bool,
    ignore: list[str],
    kubeconfig: str | None,
    context: str | None,
    namespace: str | None,
    timeout: float,
    output_format: str,
) -> None:
    """Name the root cause of a stuck install, with its evidence and a remedy.

    It only reads. It exits with 1 if it finds an error, if it could not look, or if OLM or what
    you named is not there.
    """
    from olmkit.diagnosis.diagnose import diagnose
    from olmkit.diagnosis.scope import Scope
    from olmkit.diagnosis.snapshot.dump import read_dump, write_dump

    if namespace and all_namespaces:
        raise click.UsageError("-n and -A exclude each other")
    if source and (kubeconfig or context):
        raise click.UsageError("--from reads no cluster, so it takes no --kubeconfig or --context")
    scope = Scope(namespace or None, package or None)
    snapshot = read_dump(source) if source else _take_snapshot(kubeconfig, context, scope, timeout)
    if dump:
        output.echo(f"Saved {output.plain(write_dump(snapshot, dump, logs=True))}", err=True)
    report = diagnose(snapshot, scope, ignore=ignore, strict=strict)
    if output_format == "json":
        output.print_json(report)
    else:
        _print_report(report)
    if not report.healthy:
        click.get_current_context().exit(1)


def _take_snapshot(
    kubeconfig: str | None, context: str | None, scope: "Scope", timeout: float
) -> "Snapshot":
    from olmkit import events
    from olmkit.cli.printers import progress
    from olmkit.diagnosis.snapshot.collect import collect
    from olmkit.kube.client import connect

    async def take() -> "Snapshot":
        async with connect(kubeconfig, context, scope.namespace) as client:
            with events.task("Reading the cluster"):
                return await collect(client, scope, timeout=timeout)

    return progress.run(take())


def _print_report(report: "Report") -> None:
    unwell = [tree for tree in report.trees if not tree.is_well]
    shown = report.trees if len(report.trees) <= _MOST_HEALTHY_TREES else unwell
    for tree in shown:
        for line in _tree_lines(tree, home=None):
            output.echo(line)
        output.echo()
    for finding in report.findings:
        output.print_findings([finding])
        output.echo()
    severities = [finding.severity for finding in report.findings]
    counts = [
        output.count(severities.count(name), name)
        for name in ("error", "warning")
        if name in severities
    ]
    if ignored := sum(finding.ignored for finding in report.findings):
        counts.append(f"{ignored} ignored")
    verdict = ", ".join(counts) or output.style("no problems found", "good")
    if report.verdict == "unknown":
        verdict = output.style("health unknown", "error")
    output.echo(f"{output.count(len(report.trees), 'operator')}: {verdict}")


def _tree_lines(node: "Node", home: str | None) -> Iterator[str]:
    """A name has its namespace only where that differs from its parent's."""
    kind, namespace, name = node.object.split("/", 2)
    place = f"{namespace}/" if namespace and namespace != home else ""
    words = [f"{output.style(kind, 'dim')} {output.plain(place + name)}"]
    if node.state.text:
        words.append(output.style(node.state.text, "good" if node.state.is_well else "warning"))
    if node.cause:
        words.append(output.style(f"<-- {node.cause[0]}", node.cause[1]))
    yield "  ".join(words)
    is_unicode = (sys.stdout.encoding or "").lower().startswith("utf")
    fork, stem, end = ("├─ ", "│  ", "└─ ") if is_unicode else ("|- ", "|  ", "`- ")
    for child in node.children:
        is_last = child is node.children[-1]
        first, *rest = _tree_lines(child, namespace)
        yield (end if is_last else fork) + first
        yield from (("   " if is_last else stem) + line for line in rest)
