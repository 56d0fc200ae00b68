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
    olm_option,
    openshift_option,
    output_option,
    registry_options,
    repeatable,
    strict_option,
)
from olmkit.cli.printers import doctor as printer
from olmkit.cli.printers import progress, prometheus
from olmkit.cli.printers.operators import print_resolution, print_v1_resolution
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
    "olmkit doctor --olm v1",
    "olmkit doctor --k8s-version 1.32",
    "olmkit doctor --catalog community=./catalog",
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
@click.option(
    "--k8s-version",
    metavar="VERSION",
    help="Also name the operators that block an upgrade of the cluster to this Kubernetes.",
)
@openshift_option("Also name the operators that block an upgrade of the cluster to this OpenShift.")
@repeatable(
    "--catalog",
    "catalogs",
    metavar="NAME=REF",
    help="Also say what this catalog folder, file or image would do to the operators in place of "
    "the CatalogSource or ClusterCatalog NAME.",
)
@olm_option("Examine only this OLM. The default is each that is there.", None)
@strict_option
@ignore_option
@cluster_options("1m", namespace_help="Look only at the operators in this namespace.")
@registry_options
@output_option("prometheus")
def doctor(
    package: str | None,
    all_namespaces: bool,
    source: Path | None,
    dump: Path | None,
    k8s_version: str | None,
    openshift: str | None,
    catalogs: Sequence[str],
    cluster: Cluster,
    registry: RegistryOptions,
    output: Output,
    **options: Any,
) -> None:
    """Name the root cause of a stuck install, with its evidence and a remedy.

    It only reads. It exits with 1 if it finds an error, if it could not look, or if OLM or what
    you named is not there.
    """
    from olmkit.diagnosis.diagnose import diagnose
    from olmkit.diagnosis.planning.question import Question
    from olmkit.diagnosis.scope import Scope
    from olmkit.diagnosis.snapshot.dump import read_dump, write_dump

    async def plan(client: "Client | None", snapshot: "Snapshot") -> "Snapshot":
        from olmkit.operators.planning import read_contents

        for_dump, timeout = bool(client and dump), cluster.timeout
        await read_contents(
            client, snapshot, scope, question, registry=registry, for_dump=for_dump, timeout=timeout
        )
        return snapshot

    async def read_cluster(client: "Client") -> "Snapshot":
        from olmkit.diagnosis.snapshot.collect import collect

        with events.task("Reading the cluster"):
            snapshot = await collect(client, scope, olm=options["olm"], timeout=cluster.timeout)
        return await plan(client, snapshot) if dump or catalogs or question.target else snapshot

    def read_files(path: Path) -> "Snapshot":
        snapshot = read_dump(path)
        return progress.run(plan(None, snapshot)) if catalogs and question.target else snapshot

    if cluster.namespace and all_namespaces:
        raise click.UsageError("-n and -A exclude each other")
    if source and (cluster.kubeconfig or cluster.context):
        raise click.UsageError("--from reads no cluster, so it takes no --kubeconfig or --context")
    scope = Scope(cluster.namespace or None, package or None)
    report = None
    try:
        with progress.showing_progress():
            question = Question.of(k8s_version, openshift, _named(catalogs), registry)
        snapshot = read_files(source) if source else cluster.run(read_cluster)
        if dump:
            echo("Saved", write_dump(snapshot, dump, logs=True), err=True)
        report = diagnose(snapshot, scope, question=question, **options)
    finally:
        # A monitor must also learn that doctor could not look.
        if output.format == "prometheus":
            click.echo(prometheus.metrics(report), nl=False)
    print_text = (lambda _: None) if output.format == "prometheus" else printer.print_report
    output.show(report, print_text, passed=report.healthy)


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


_RESOLVE_OPTIONS = {
    **dict.fromkeys(("starting_csv", "namespace", "global_namespace"), "v0"),
    **dict.fromkeys(("version", "installed", "self_certified"), "v1"),
}


@command(
    "olmkit resolve --catalog ./catalog greeter",
    "olmkit resolve --catalog ours=./catalog --catalog hub=./hub -f subs.yaml",
    "kubectl get sub,csv -o yaml | olmkit resolve --catalog ours=./catalog -f -",
    "olmkit resolve --olm v1 greeter --catalog fbc --installed greeter.v0.1.0",
)
@click.argument("packages", nargs=-1, metavar="[PACKAGE]...")
@repeatable(
    "--catalog",
    "catalogs",
    metavar="[NAME=]REF",
    help="Use this catalog folder, file or image as the CatalogSource or ClusterCatalog NAME.",
)
@repeatable(
    "-f",
    "--filename",
    "paths",
    type=click.Path(dir_okay=False, allow_dash=True, path_type=Path),
    help="Read CatalogSources, Subscriptions and CSVs from this YAML or JSON file, or with - "
    "from standard input. For v1, read ClusterCatalogs and a ClusterExtension.",
)
@olm_option("Resolve by the rules of this OLM.")
@click.option(
    "--channel",
    "channels",
    multiple=True,
    metavar="NAME",
    help="Take PACKAGE from this channel. For v1 it can be repeated.",
)
@click.option("--version", default="", metavar="RANGE", help="For v1, take only these versions.")
@click.option("--installed", default="", metavar="BUNDLE", help="For v1, upgrade from this bundle.")
@click.option(
    "--self-certified",
    is_flag=True,
    help="For v1, move to any version, whatever the upgrade edges.",
)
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
    olm: str,
    channels: Sequence[str],
    registry: RegistryOptions,
    output: Output,
    **flags: Any,
) -> None:
    """Show what OLM would install, with no cluster.

    It resolves the Subscriptions in the files, and one for each PACKAGE. If there is no answer it
    gives the smallest set of constraints that conflict, and exits 1. With `--olm v1` it shows the
    next bundle of one PACKAGE, or why there is none.
    """
    from olmkit.catalog.load.sources import open_catalog

    for name, owner in _RESOLVE_OPTIONS.items():
        if flags[name] and olm != owner:
            raise click.UsageError(f"--{name.replace('_', '-')} is only for --olm {owner}")
    if not packages and not paths:
        wanted = "a ClusterExtension" if olm == "v1" else "a file of Subscriptions"
        raise click.UsageError(f"name a PACKAGE, or {wanted} with -f")
    if olm == "v1" and len(packages) > 1:
        raise click.UsageError("OLM v1 resolves each package alone; name one PACKAGE")
    with progress.showing_progress():
        opened = {name: open_catalog(ref, registry) for name, ref in _named(catalogs).items()}
    if olm == "v1":
        from olmkit.resolver.v1 import offline as extensions
        from olmkit.resolver.v1.resolve import Request

        request = Request("".join(packages), channels, flags["version"], flags["self_certified"])
        objects = [obj for path in paths for obj in extensions.read_objects(path)]
        step = extensions.resolve_objects(opened, objects, request, flags["installed"])
        output.show(step, print_v1_resolution, passed=step.satisfiable)
        return

    from olmkit.resolver.v0 import offline

    subscription = {"channel": "".join(channels[-1:]), "starting_csv": flags["starting_csv"]}
    objects = [obj for path in paths for obj in offline.read_objects(path)]
    objects += (offline.subscription_to(package, opened, **subscription) for package in packages)
    visible = [name] if (name := flags["global_namespace"]) else offline.GLOBAL_NAMESPACES
    answer = offline.resolve_objects(
        opened, objects, namespace=flags["namespace"], global_namespaces=visible
    )
    output.show(answer, print_resolution, passed=answer.satisfiable)


def _named(catalogs: Sequence[str]) -> dict[str, str]:
    named: dict[str, str] = {}
    for text in catalogs:
        name, equals, reference = text.partition("=")
        if not equals or Path(text).exists():
            name, reference = Path(text).resolve().name, text
        if not reference:  # as from an unset variable; it would name the working directory
            raise click.UsageError(f"--catalog {text!r} names no folder, file or image")
        if named.setdefault(name, reference) != reference:
            raise click.UsageError(f"two catalogs are named {name!r}; write each as NAME=REF")
    return named
