"""`olmkit list` and `cleanup`, and the options that the commands for operators share."""

from collections.abc import Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from olmkit import events
from olmkit.api.v1 import Olm
from olmkit.cli.options import (
    Cluster,
    cluster_options,
    command,
    dry_run_option,
    install_mode_option,
    olm_option,
    output_option,
    registry_options,
)
from olmkit.cli.printers import operators as printer
from olmkit.cli.printers.output import Output, print_findings
from olmkit.findings import has_errors
from olmkit.oci.options import RegistryOptions

if TYPE_CHECKING:
    from olmkit.kube.client import Client
    from olmkit.operators.generations import Choice
    from olmkit.operators.outcome import Removal

mode_option = install_mode_option(
    "By default the namespace's OperatorGroup decides. If there is none, the first of these that "
    "the operator supports is used."
)


which_olm_option = olm_option(
    "Work with this OLM, on a cluster that has both. There the default is v0, unless only v1 has "
    "installed the package in the namespace.",
    default=None,
)
installer_account_option = click.option(
    "--installer-account",
    "account",
    metavar="NAME",
    help="Have OLM v1 before v1.11.0 install as this ServiceAccount. By default olmkit makes the "
    "least one that the bundle needs.",
)


async def choose_olm(client: "Client", package: str, olm: Olm | None, cluster: Cluster) -> "Choice":
    from olmkit.operators import generations

    return await generations.choose(client, package, olm, cluster.namespace)


def note_unused(olm: Olm, flags: Mapping[str, object]) -> None:
    """Say which of these flags were given, although only the other OLM has a use for them."""
    for flag in (flag for flag, value in flags.items() if value):
        events.note(f"{flag} has no effect under OLM {olm}")


def require_dry_run(output: Output, dry_run: bool) -> None:
    if output.format == "yaml" and not dry_run:
        raise click.UsageError("-o yaml prints the objects and applies none, so it needs --dry-run")


@command(
    "olmkit list -A",
    "olmkit list -n shop -o yaml > shop.yaml",
    "olmkit list --available -n shop",
    "olmkit list --migration -A",
    name="list",
)
@click.option("-A", "--all-namespaces", is_flag=True, help="Look in every namespace.")
@click.option("--available", is_flag=True, help="List the packages that the catalogs offer.")
@click.option(
    "--migration",
    is_flag=True,
    help="Say which of OLM v0's operators could move to OLM v1, and what blocks the others.",
)
@click.option(
    "--from",
    "source",
    type=click.Path(path_type=Path, allow_dash=True),
    help="With --migration, read a dump as doctor does, and not a cluster.",
)
@olm_option(
    "List only this OLM's. By default it lists the operators of both, and the packages of "
    "v0 where there is one.",
    default=None,
)
@cluster_options()
@registry_options
@output_option("yaml")
def list_(
    all_namespaces: bool,
    available: bool,
    migration: bool,
    source: Path | None,
    olm: Olm | None,
    cluster: Cluster,
    registry: RegistryOptions,
    output: Output,
) -> None:
    """List the installed operators, with their health and waiting upgrades.

    With -o yaml it prints the objects that declare them, for Git.
    """
    if output.format == "yaml" and (available or migration):
        raise click.UsageError(
            "-o yaml exports what is installed, so not --available or --migration"
        )
    if migration and (available or olm == "v1"):
        raise click.UsageError("--migration lists v0's operators, so not --available or --olm v1")
    if source and not migration:
        raise click.UsageError("--from is only for --migration")
    if migration:
        _list_migration(cluster, source, output, everywhere=all_namespaces)
        return

    from olmkit.operators import generations

    if output.format == "yaml":
        declared = cluster.run(
            lambda it: generations.export(it, olm, cluster.namespace, everywhere=all_namespaces)
        )
        output.show(declared, printer.print_declaration, passed=not has_errors(declared.findings))
        return

    async def read(client: "Client") -> Sequence[Any]:
        client = client.using(retry_timeout=min(cluster.timeout, client.retry_timeout))
        if available:
            namespace = None if all_namespaces else client.namespace
            return await generations.list_available(client, olm, namespace, registry)
        rows = await generations.list_installed(
            client, olm, cluster.namespace, registry, everywhere=all_namespaces
        )
        if not rows and not all_namespaces:
            await generations.note_elsewhere(client)
        return rows

    rows = cluster.run(read)
    if available:
        output.show({"packages": rows}, lambda _: printer.print_available(rows))
    else:
        output.show({"operators": rows}, lambda _: printer.print_installed(rows))


def _list_migration(
    cluster: Cluster, source: Path | None, output: Output, *, everywhere: bool
) -> None:
    from olmkit.cli.printers.migration import print_candidates
    from olmkit.diagnosis.migration import Candidate, assess
    from olmkit.diagnosis.scope import Scope
    from olmkit.diagnosis.snapshot.dump import read_dump

    async def read(client: "Client") -> list[Candidate]:
        from olmkit.diagnosis.snapshot.collect import collect_installs

        scope = Scope(None if everywhere else client.namespace)
        snapshot = await collect_installs(client, scope, timeout=cluster.timeout)
        return assess(snapshot, scope.namespace)

    if source and (cluster.kubeconfig or cluster.context):
        raise click.UsageError("--from reads no cluster, so it takes no --kubeconfig or --context")
    namespace = None if everywhere else cluster.namespace or None
    rows = assess(read_dump(source), namespace) if source else cluster.run(read)
    output.show({"operators": rows}, lambda _: print_candidates(rows))


@command(
    "olmkit cleanup widget -n shop",
    "olmkit cleanup widget -n shop --delete-crds --dry-run",
)
@click.argument("package")
@click.option(
    "--delete-crds",
    is_flag=True,
    help="Also delete its CRDs, with all their resources in every namespace.",
)
@click.option(
    "--delete-operator-groups/--keep-operator-groups",
    default=None,
    help="Delete or keep an unused OperatorGroup that olmkit or operator-sdk made. By default it "
    "is deleted.",
)
@click.option(
    "--delete-all/--no-delete-all",
    default=None,
    help="Turn --delete-crds and --delete-operator-groups both on, or both off.",
)
@which_olm_option
@dry_run_option
@cluster_options()
@output_option()
def cleanup(
    package: str,
    delete_all: bool | None,
    delete_operator_groups: bool | None,
    olm: Olm | None,
    cluster: Cluster,
    output: Output,
    **flags: Any,
) -> None:
    """Remove an operator, and what OLM leaves behind.

    Unlike operator-sdk and OLM v1, it keeps CRDs unless told otherwise. What existed before the
    operator, shared catalogs, and CRDs that another operator owns or requires always stay.
    """
    flags["delete_crds"] |= bool(delete_all)
    flags["announce"] = partial(print_findings, err=output.is_json)

    async def work(client: "Client") -> "Removal":
        flags["deadline"] = cluster.deadline()
        chosen, namespace = await choose_olm(client, package, olm, cluster)
        if chosen == "v1":
            from olmkit.operators.v1 import cleanup as v1_cleanup

            note_unused(
                chosen,
                {
                    "--delete-operator-groups": delete_operator_groups,
                    "--keep-operator-groups": delete_operator_groups is False,
                },
            )
            return await v1_cleanup.cleanup(client, package, namespace, **flags)
        from olmkit.operators.v0.cleanup.remove import cleanup as remove

        groups = (
            delete_all is not False if delete_operator_groups is None else delete_operator_groups
        )
        return await remove(client, package, namespace, delete_operator_groups=groups, **flags)

    output.show(cluster.run(work), printer.print_removal)
