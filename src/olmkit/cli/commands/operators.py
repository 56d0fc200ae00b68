"""`olmkit install`, `upgrade`, `list`, `approve` and `cleanup`."""

import sys
from collections.abc import Awaitable, Callable, Sequence
from functools import partial
from typing import TYPE_CHECKING, Any

import click

from olmkit.api.installmode import InstallMode
from olmkit.cli.options import (
    Cluster,
    cluster_options,
    command,
    dry_run_option,
    ignore_option,
    install_mode_option,
    output_option,
)
from olmkit.cli.printers import operators as printer
from olmkit.cli.printers.output import Output, print_findings
from olmkit.errors import InputError
from olmkit.results import to_json

if TYPE_CHECKING:
    from olmkit.kube.client import Client
    from olmkit.operators.v0.approval.review import Review

mode_option = install_mode_option(
    "By default the namespace's OperatorGroup decides. If there is none, the first of these that "
    "the operator supports is used."
)


def _run(cluster: Cluster, operation: Callable[..., Awaitable[Any]], on: Any, **flags: Any) -> Any:
    """Run an operation on a package, in the cluster's namespace and within its timeout."""
    return cluster.run(
        lambda client: operation(client, on, client.namespace, deadline=cluster.deadline(), **flags)
    )


@command(
    "olmkit install widget -n shop",
    "olmkit install widget -n shop --channel stable --version 1.2.0",
)
@click.argument("package")
@click.option("--channel", metavar="NAME", help="Follow this channel, and not the default one.")
@click.option("--version", metavar="VERSION", help="Install this version, and stay on it.")
@click.option(
    "--catalog",
    metavar="[NAMESPACE/]NAME",
    help="Use this CatalogSource, if several offer the package.",
)
@mode_option
@ignore_option
@cluster_options("5m")
@output_option()
def install(
    mode: InstallMode | None, ignore: list[str], cluster: Cluster, output: Output, **query: Any
) -> None:
    """Install an operator from the cluster's catalogs.

    It creates the namespace and the OperatorGroup if they are missing.
    """
    from olmkit.operators.v0.packages import PackageQuery
    from olmkit.operators.v0.subscribe import install_package

    outcome = _run(cluster, install_package, PackageQuery(**query), mode=mode, ignore=ignore)
    output.show(outcome, printer.print_outcome)


@command("olmkit upgrade widget -n shop", "olmkit upgrade widget -n shop --to 1.3.0")
@click.argument("package")
@click.option("--to", metavar="VERSION", help="Stop at this version, and stay on it.")
@click.option("--channel", metavar="NAME", help="Switch to this channel first.")
@ignore_option
@cluster_options("10m")
@output_option()
def upgrade(package: str, cluster: Cluster, output: Output, **flags: Any) -> None:
    """Upgrade an operator along its channel, one InstallPlan after another.

    An InstallPlan that failed earlier is tried again.
    """
    from olmkit.operators.v0.subscribe import upgrade_package

    output.show(_run(cluster, upgrade_package, package, **flags), printer.print_outcome)


@command("olmkit list -A", "olmkit list --available -n shop", name="list")
@click.option("-A", "--all-namespaces", is_flag=True, help="Look in every namespace.")
@click.option("--available", is_flag=True, help="List the packages that the catalogs offer.")
@cluster_options()
@output_option()
def list_(all_namespaces: bool, available: bool, cluster: Cluster, output: Output) -> None:
    """List the installed operators, with their health and waiting upgrades."""
    from olmkit.operators.v0 import listing

    async def read(client: "Client") -> Sequence[Any]:
        list_rows = listing.list_available if available else listing.list_installed
        client = client.using(retry_timeout=min(cluster.timeout, client.retry_timeout))
        return await list_rows(client, None if all_namespaces else client.namespace)

    rows = cluster.run(read)
    if available:
        output.show({"packages": rows}, lambda _: printer.print_available(rows))
    else:
        output.show({"operators": rows}, lambda _: printer.print_installed(rows))


@command("olmkit approve widget -n shop --dry-run", "olmkit approve widget -n shop --yes")
@click.argument("package")
@dry_run_option
@click.option(
    "-y",
    "--yes",
    is_flag=True,
    help="Approve without asking. This is required with no terminal, or with -o json.",
)
@ignore_option
@cluster_options("5m")
@output_option()
def approve(
    package: str, dry_run: bool, yes: bool, ignore: list[str], cluster: Cluster, output: Output
) -> None:
    """Review an operator's waiting InstallPlan, and approve it.

    It shows what the plan changes, asks, and then waits until the new version runs.
    """
    from olmkit.operators.v0.approval import review

    may_approve = yes or (not output.is_json and sys.stdin.isatty())

    async def read(client: "Client") -> "Review":
        found = await review.review(client, package, client.namespace, ignore=ignore)
        if dry_run or not (found.lacks_plan and may_approve):
            return found
        await review.request_plan(client, found, deadline=cluster.deadline())
        return await review.review(client, package, client.namespace, ignore=ignore)

    reviewed = cluster.run(read)
    document = to_json(reviewed, output.flags) | {"approved": False}
    if not output.is_json:
        printer.print_review(reviewed)
    if (reviewed.plan or reviewed.lacks_plan) and not (dry_run or yes):
        if not may_approve:
            raise InputError(
                "nothing was approved: with no terminal or with -o json, pass --yes or --dry-run",
                findings=reviewed.findings if output.is_json else (),
            )
        if not click.confirm("Approve it?", err=True):
            return
    if not dry_run and (reviewed.plan or reviewed.is_under_way):
        outcome = cluster.run(
            lambda it: review.approve(it, reviewed, deadline=cluster.deadline(), ignore=ignore)
        )
        document |= to_json(outcome, output.flags) | {"approved": bool(reviewed.plan)}
        output.show(document, lambda _: printer.print_verdict(outcome))
    elif output.is_json:
        output.print_json(document)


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
@dry_run_option
@cluster_options()
@output_option()
def cleanup(
    package: str, delete_all: bool | None, cluster: Cluster, output: Output, **flags: Any
) -> None:
    """Remove an operator, and what OLM leaves behind.

    Unlike operator-sdk, it keeps CRDs unless told otherwise. What existed before the operator,
    shared catalogs, and CRDs that another operator owns or requires always stay.
    """
    from olmkit.operators.v0.cleanup.remove import cleanup as remove

    flags["delete_crds"] |= bool(delete_all)
    if flags["delete_operator_groups"] is None:
        flags["delete_operator_groups"] = delete_all is not False
    announce = partial(print_findings, err=output.is_json)
    output.show(_run(cluster, remove, package, announce=announce, **flags), printer.print_removal)
