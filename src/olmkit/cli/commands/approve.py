"""`olmkit approve`."""

import sys
from typing import TYPE_CHECKING

import click

from olmkit.api.v1 import Olm
from olmkit.cli.commands.operators import (
    choose_olm,
    which_olm_option,
)
from olmkit.cli.options import (
    Cluster,
    cluster_options,
    command,
    dry_run_option,
    ignore_option,
    output_option,
)
from olmkit.cli.printers import operators as printer
from olmkit.cli.printers.output import Output
from olmkit.errors import InputError
from olmkit.results import to_json

if TYPE_CHECKING:
    from olmkit.kube.client import Client
    from olmkit.operators.v0.approval.review import Review


@command("olmkit approve widget -n shop --dry-run", "olmkit approve widget -n shop --yes")
@click.argument("package")
@dry_run_option
@click.option(
    "-y",
    "--yes",
    is_flag=True,
    help="Approve without asking. This is required with no terminal, or with -o json.",
)
@which_olm_option
@ignore_option
@cluster_options("5m")
@output_option()
def approve(
    package: str,
    dry_run: bool,
    yes: bool,
    olm: Olm | None,
    ignore: list[str],
    cluster: Cluster,
    output: Output,
) -> None:
    """Review an operator's waiting InstallPlan, and approve it.

    It shows what the plan changes, asks, and then waits until the new version runs.
    """
    from olmkit.operators.v0.approval import review

    may_approve = yes or (not output.is_json and sys.stdin.isatty())

    async def read(client: "Client") -> "Review":
        if (await choose_olm(client, package, olm, cluster)).olm == "v1":
            raise InputError(
                "OLM v1 has no InstallPlans to approve. It holds an operator back by a pinned "
                "version, which `olmkit upgrade` moves"
            )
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
