"""`olmkit install`, `upgrade`, `list` and `approve`: operators from the cluster's catalogs."""

import sys
from typing import TYPE_CHECKING

import click

from olmkit.cli import outcome
from olmkit.cli.options import cluster_options, examples, ignore_option, output_option
from olmkit.cli.printers import output
from olmkit.errors import InputError
from olmkit.objects import name_of
from olmkit.results import to_json

if TYPE_CHECKING:
    from olmkit.kube.client import Client
    from olmkit.operators.v0.approval.review import Review
    from olmkit.operators.v0.groups import InstallMode
    from olmkit.operators.v0.listing import Available, Installed

_ignore_option = ignore_option("Go on in spite of the refusal with this id.")


@click.command(
    epilog=examples(
        "olmkit install widget -n shop",
        "olmkit install widget -n shop --channel stable --version 1.2.0",
    )
)
@click.argument("package")
@click.option("--channel", metavar="NAME", help="The channel to follow, if not the default.")
@click.option("--version", metavar="VERSION", help="Install this version, and stay on it.")
@click.option("--catalog", metavar="[NAMESPACE/]NAME", help="The CatalogSource, if several fit.")
@outcome.install_mode_option
@_ignore_option
@cluster_options(timeout="5m")
@output_option()
def install(
    package: str,
    channel: str | None,
    version: str | None,
    catalog: str | None,
    install_mode: "InstallMode | None",
    ignore: list[str],
    kubeconfig: str | None,
    context: str | None,
    namespace: str | None,
    timeout: float,
    output_format: str,
) -> None:
    """Install an operator from the cluster's catalogs, with its namespace and OperatorGroup."""
    from olmkit.diagnosis.wait import Deadline
    from olmkit.operators.v0.packages import PackageQuery
    from olmkit.operators.v0.subscribe import install_package

    query = PackageQuery(package, catalog, channel, version)
    result = outcome.on_cluster(
        kubeconfig,
        context,
        namespace,
        lambda client: install_package(
            client,
            query,
            client.namespace,
            deadline=Deadline(timeout),
            mode=install_mode,
            ignore=ignore,
        ),
    )
    outcome.show(result, output_format)


@click.command(
    epilog=examples("olmkit upgrade widget -n shop", "olmkit upgrade widget -n shop --to 1.3.0")
)
@click.argument("package")
@click.option("--to", metavar="VERSION", help="Stop at this version, and stay on it.")
@click.option("--channel", metavar="NAME", help="Switch to this channel first.")
@_ignore_option
@cluster_options(timeout="10m")
@output_option()
def upgrade(
    package: str,
    to: str | None,
    channel: str | None,
    ignore: list[str],
    kubeconfig: str | None,
    context: str | None,
    namespace: str | None,
    timeout: float,
    output_format: str,
) -> None:
    """Upgrade an operator along its channel, one plan after another. A failed plan is retried."""
    from olmkit.diagnosis.wait import Deadline
    from olmkit.operators.v0.subscribe import upgrade_package

    result = outcome.on_cluster(
        kubeconfig,
        context,
        namespace,
        lambda client: upgrade_package(
            client,
            package,
            client.namespace,
            deadline=Deadline(timeout),
            to=to,
            channel=channel,
            ignore=ignore,
        ),
    )
    outcome.show(result, output_format)


@click.command("list", epilog=examples("olmkit list -A", "olmkit list --available -n shop"))
@click.option("-A", "--all-namespaces", is_flag=True, help="Look in every namespace.")
@click.option("--available", is_flag=True, help="List what the catalogs offer instead.")
@cluster_options()
@output_option()
def list_(
    all_namespaces: bool,
    available: bool,
    kubeconfig: str | None,
    context: str | None,
    namespace: str | None,
    timeout: float,
    output_format: str,
) -> None:
    """List the installed operators, with their health and waiting upgrades."""
    from olmkit.operators.v0 import listing

    async def report(client: "Client") -> "list[Available] | list[Installed]":
        read = listing.list_available if available else listing.list_installed
        hurried = client.using(retry_timeout=min(timeout, client.retry_timeout))
        return await read(hurried, None if all_namespaces else client.namespace)

    rows = outcome.on_cluster(kubeconfig, context, namespace, report)
    if output_format == "json":
        output.print_json({"packages" if available else "operators": rows})
    elif not rows:
        output.echo("No packages." if available else "No operators.", err=True)
    else:
        _print_available([row for row in rows if isinstance(row, listing.Available)])
        _print_installed([row for row in rows if isinstance(row, listing.Installed)])


@click.command(
    epilog=examples(
        "olmkit approve widget -n shop --dry-run", "olmkit approve widget -n shop --yes"
    )
)
@click.argument("package")
@click.option("--dry-run", is_flag=True, help="Only show what the plan changes.")
@click.option(
    "-y", "--yes", is_flag=True, help="Do not ask. Required with no terminal, or with -o json."
)
@_ignore_option
@cluster_options(timeout="5m")
@output_option()
def approve(
    package: str,
    dry_run: bool,
    yes: bool,
    ignore: list[str],
    kubeconfig: str | None,
    context: str | None,
    namespace: str | None,
    timeout: float,
    output_format: str,
) -> None:
    """Show what an operator's waiting plan changes, approve it, and wait until it runs."""
    from olmkit.diagnosis.wait import Deadline
    from olmkit.operators.v0.approval import review

    cluster = kubeconfig, context, namespace
    may_approve = yes or (output_format == "text" and sys.stdin.isatty())

    async def read(client: "Client") -> "Review":
        found = await review.review(client, package, client.namespace, ignore=ignore)
        if dry_run or not (found.lacks_plan and may_approve):
            return found
        await review.request_plan(client, found, deadline=Deadline(timeout))
        return await review.review(client, package, client.namespace, ignore=ignore)

    reviewed = outcome.on_cluster(*cluster, read)
    document = to_json(reviewed, output.user_flags()) | {"approved": False}
    if output_format == "text":
        _print_review(reviewed)
    if (reviewed.plan or reviewed.lacks_plan) and not (dry_run or yes):
        if not may_approve:
            raise InputError(
                "nothing was approved: with no terminal or with -o json, pass --yes or --dry-run",
                findings=reviewed.findings if output_format == "json" else (),
            )
        if not click.confirm("Approve it?", err=True):
            return
    if not dry_run and (reviewed.plan or reviewed.is_under_way):
        result = outcome.on_cluster(
            *cluster,
            lambda client: review.approve(
                client, reviewed, deadline=Deadline(timeout), ignore=ignore
            ),
        )
        document |= to_json(result, output.user_flags()) | {"approved": bool(reviewed.plan)}
        if output_format == "text":
            outcome.print_verdict(result)
    if output_format == "json":
        output.print_json(document)


def _print_review(reviewed: "Review") -> None:
    if reviewed.plan:
        output.echo(output.style(f"InstallPlan {name_of(reviewed.plan)}", "bold"))
    else:
        output.echo(output.plain(f"No plan of {reviewed.operator.package} waits for approval."))
    quoted = {line for finding in reviewed.findings for line in finding.evidence}
    for change in reviewed.changes:
        output.echo(output.plain(f"  {change.action} {change.kind} {change.name}"))
        for detail in (it for it in change.details if it not in quoted):
            output.echo(output.plain(f"    {detail}"))
    output.print_findings(reviewed.findings)


def _print_available(packages: "list[Available]") -> None:
    if packages:
        rows = (
            (it.package, it.version, ",".join(channel.name for channel in it.channels), it.catalog)
            for it in packages
        )
        output.print_table(("PACKAGE", "VERSION", "CHANNELS", "CATALOG"), rows)


def _print_installed(operators: "list[Installed]") -> None:
    if operators:
        rows = list(map(_cells, operators))
        output.print_table(list(rows[0]), ([cell or "-" for cell in row.values()] for row in rows))
    for it in operators:
        if it.problem:
            output.echo(output.plain(f"{it.namespace}/{it.package}: {it.problem}"))


def _cells(operator: "Installed") -> dict[str, str | None]:
    return {
        "NAMESPACE": operator.namespace,
        "PACKAGE": operator.package,
        "VERSION": operator.version,
        "HEALTH": "healthy" if operator.healthy else "unhealthy",
        "UPGRADE": operator.upgrade,
        "APPROVAL": "pinned" if operator.pinned else operator.approval,
        "CHANNEL": operator.channel,
        "CATALOG": operator.catalog,
    }
