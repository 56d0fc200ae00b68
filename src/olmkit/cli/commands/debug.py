"""`olmkit doctor`, `explain` and `resolve`."""

from collections.abc import Sequence
from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from olmkit import events
from olmkit.cli.options import (
    Cluster,
    OutputPath,
    cluster_options,
    command,
    ignore_option,
    output_option,
    registry_options,
    repeatable,
    strict_option,
)
from olmkit.cli.printers import doctor as printer
from olmkit.cli.printers import progress
from olmkit.cli.printers.operators import print_resolution
from olmkit.cli.printers.output import Output, echo, print_table
from olmkit.errors import InputError
from olmkit.findings.explanations import explanations
from olmkit.oci.options import RegistryOptions

if TYPE_CHECKING:
    from olmkit.diagnosis.snapshot.model import Snapshot
    from olmkit.kube.client import Client


@command(
    "olmkit doctor",
    "olmkit doctor widget -n shop",
    "olmkit doctor --dump ./dump",
    "olmkit doctor --from ./must-gather -o json",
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
    type=OutputPath(file_okay=False),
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
    cluster: Cluster,
    output: Output,
    **options: Any,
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
    report = diagnose(snapshot, scope, **options)
    output.show(report, printer.print_report, passed=report.healthy)


@command("olmkit explain no-upgrade-edge", "olmkit explain")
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


@command(
    "olmkit resolve --catalog ./catalog greeter",
    "olmkit resolve --catalog ours=./catalog --catalog hub=./hub -f subs.yaml",
    "kubectl get sub,csv -o yaml | olmkit resolve --catalog ours=./catalog -f -",
)
@click.argument("packages", nargs=-1, metavar="[PACKAGE]...")
@repeatable(
    "--catalog",
    "catalogs",
    metavar="[NAME=]REF",
    help="Use this catalog folder, file or image as the CatalogSource NAME.",
)
@repeatable(
    "-f",
    "--filename",
    "paths",
    type=click.Path(dir_okay=False, allow_dash=True, path_type=Path),
    help="Read CatalogSources, Subscriptions and CSVs from this YAML or JSON file, or with - "
    "from standard input.",
)
@click.option("--channel", default="", metavar="NAME", help="Subscribe PACKAGE to this channel.")
@click.option("--starting-csv", default="", metavar="NAME", help="Start PACKAGE at this CSV.")
@click.option(
    "-n", "--namespace", metavar="NAME", help="Resolve this namespace, if the files have several."
)
@click.option(
    "--global-namespace",
    metavar="NAME",
    help="Let every namespace see the catalogs of this one. The defaults are olm and "
    "openshift-marketplace.",
)
@registry_options
@output_option()
def resolve(
    packages: Sequence[str],
    catalogs: Sequence[str],
    paths: Sequence[Path],
    namespace: str | None,
    global_namespace: str | None,
    registry: RegistryOptions,
    output: Output,
    **subscription: str,
) -> None:
    """Show what OLM would install, with no cluster.

    It resolves the Subscriptions in the files, and one for each PACKAGE. If there is no answer it
    gives the smallest set of constraints that conflict, and exits 1.
    """
    from olmkit.catalog.load.sources import open_catalog
    from olmkit.resolver.v0 import offline

    if not packages and not paths:
        raise click.UsageError("name a PACKAGE, or a file of Subscriptions with -f")
    with progress.showing_progress():
        opened = {name: open_catalog(ref, registry) for name, ref in _named(catalogs).items()}
    objects = [obj for path in paths for obj in offline.read_objects(path)]
    objects += (offline.subscription_to(package, opened, **subscription) for package in packages)
    visible = [global_namespace] if global_namespace else offline.GLOBAL_NAMESPACES
    answer = offline.resolve_objects(
        opened, objects, namespace=namespace, global_namespaces=visible
    )
    output.show(answer, print_resolution, passed=answer.satisfiable)


def _named(catalogs: Sequence[str]) -> dict[str, str]:
    named: dict[str, str] = {}
    for text in catalogs:
        name, equals, reference = text.partition("=")
        if not equals or Path(text).exists():
            name, reference = Path(text).resolve().name, text
        if named.setdefault(name, reference) != reference:
            raise click.UsageError(f"two catalogs are named {name!r}; write each as NAME=REF")
    return named
