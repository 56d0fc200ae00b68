"""`olmkit doctor` and `olmkit explain`."""

from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING

import click

from olmkit import events
from olmkit.cli.options import (
    Cluster,
    cluster_options,
    examples,
    ignore_option,
    output_option,
    strict_option,
)
from olmkit.cli.printers import doctor as printer
from olmkit.cli.printers.output import Output, echo
from olmkit.cli.printers.table import print_table
from olmkit.errors import InputError
from olmkit.findings.explanations import explanations

if TYPE_CHECKING:
    from olmkit.diagnosis.snapshot.model import Snapshot
    from olmkit.kube.client import Client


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
    help="Read a dump, a must-gather, or kubectl's YAML or JSON, and not a cluster. Use - for "
    "standard input.",
)
@click.option(
    "--dump",
    type=click.Path(path_type=Path, file_okay=False),
    help="Also save what was read in this folder, with credentials masked.",
)
@strict_option
@ignore_option
@cluster_options("1m", namespace_help="Look only at the operators in this namespace.")
@output_option()
def doctor(
    package: str | None,
    all_namespaces: bool,
    source: Path | None,
    dump: Path | None,
    strict: bool,
    ignore: list[str],
    cluster: Cluster,
    output: Output,
) -> None:
    """Name the root cause of a stuck install, with its evidence and a remedy.

    It only reads. It exits with 1 if it finds an error, if it could not look, or if OLM or what
    you named is not there.
    """
    from olmkit.diagnosis.diagnose import diagnose
    from olmkit.diagnosis.scope import Scope
    from olmkit.diagnosis.snapshot.dump import read_dump, write_dump

    async def read_cluster(client: "Client") -> "Snapshot":
        from olmkit.diagnosis.snapshot.collect import collect

        with events.task("Reading the cluster"):
            return await collect(client, scope, timeout=cluster.timeout)

    if cluster.namespace and all_namespaces:
        raise click.UsageError("-n and -A exclude each other")
    if source and (cluster.kubeconfig or cluster.context):
        raise click.UsageError("--from reads no cluster, so it takes no --kubeconfig or --context")
    scope = Scope(cluster.namespace or None, package or None)
    snapshot = read_dump(source) if source else cluster.run(read_cluster)
    if dump:
        echo("Saved", write_dump(snapshot, dump, logs=True), err=True)
    report = diagnose(snapshot, scope, ignore=ignore, strict=strict)
    output.show(report, printer.print_report, passed=report.healthy)


@click.command(epilog=examples("olmkit explain no-upgrade-edge", "olmkit explain"))
@click.argument(
    "id_",
    metavar="[ID]",
    required=False,
    shell_complete=lambda _, __, start: [id_ for id_ in explanations() if id_.startswith(start)],
)
@output_option("markdown")
def explain(id_: str | None, output: Output) -> None:
    """Describe a finding id, or list them all."""
    from difflib import get_close_matches

    known = explanations()
    if id_ is not None and id_ not in known:
        close = get_close_matches(id_, known, n=3) or [name for name in known if id_ in name][:3]
        hint = f"did you mean {' or '.join(close)}?" if close else "`olmkit explain` lists them"
        raise InputError(f"there is no finding id {id_!r}; {hint}")
    entries = list(known.values())
    if output.format == "markdown":
        click.echo(printer.markdown_section(known[id_]) if id_ else printer.markdown_page(entries))
    elif id_:
        output.show(asdict(known[id_]), lambda _: printer.print_explanation(known[id_]))
    else:
        rows = ((entry.id, entry.summary) for entry in entries)
        document = {"ids": [asdict(entry) for entry in entries]}
        output.show(document, lambda _: print_table(("ID", "MEANING"), rows))
