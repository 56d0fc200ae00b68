"""`olmkit approve`."""

import sys
from typing import TYPE_CHECKING, Any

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
    from olmkit.operators.outcome import Outcome
    from olmkit.operators.v0.approval.review import Review


@command("olmkit approve widget -n shop --dry-run", "olmkit approve widget gadget -n shop --yes")
@click.argument("packages", nargs=-1, required=True, metavar="PACKAGE...")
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
    packages: tuple[str, ...],
    dry_run: bool,
    yes: bool,
    olm: Olm | None,
    ignore: list[str],
    cluster: Cluster,
    output: Output,
) -> None:
    """Review the waiting InstallPlans of operators, and approve them.

    It shows what each new version may do and what the plan writes, asks once, and then waits until
    the new versions run.
    """
    from olmkit.cli.printers.inspection import print_reviews
    from olmkit.operators.v0.approval import review

    names = list(dict.fromkeys(packages))
    may_approve = yes or (not output.is_json and sys.stdin.isatty())

    async def read(client: "Client") -> list["Review"]:
        for package in names:
            _require_v0((await choose_olm(client, package, olm, cluster)).olm)
        where = client, names, client.namespace
        if dry_run or not may_approve:
            return await review.review(*where, ignore=ignore)
        return await review.review_with_plans(*where, deadline=cluster.deadline(), ignore=ignore)

    async def approve_each(client: "Client") -> None:
        terms: dict[str, Any] = {"deadline": cluster.deadline(), "ignore": ignore}
        for one, document in zip(reviews, documents, strict=True):
            if one.plan or one.is_under_way:
                others = [it for it in reviews if it is not one]
                outcomes.append(await review.approve(client, one, others=others, **terms))
                document |= to_json(outcomes[-1], output.flags) | {"approved": bool(one.plan)}

    reviews = cluster.run(read)
    documents = [to_json(it, output.flags) | {"approved": False} for it in reviews]
    findings = [finding for it in reviews for finding in it.findings]
    outcomes: list[Outcome] = []
    if not output.is_json:
        print_reviews(reviews)
    if any(it.plan or it.lacks_plan for it in reviews) and not (dry_run or yes):
        if not may_approve:
            raise InputError(
                "nothing was approved: with no terminal or with -o json, pass --yes or --dry-run",
                findings=findings if output.is_json else (),
            )
        if not click.confirm("Approve them?" if names[1:] else "Approve it?", err=True):
            return
    try:
        if not dry_run and any(it.plan or it.is_under_way for it in reviews):
            cluster.run(approve_each)
    finally:  # those that were approved before a failure are reported too
        for outcome in () if output.is_json else outcomes:
            printer.print_verdict(outcome)
    if output.is_json:
        several = {"passed": True, "findings": findings, "results": documents}
        output.print_json(several if names[1:] else documents[0])


def _require_v0(olm: Olm) -> None:
    if olm == "v1":
        raise InputError(
            "OLM v1 has no InstallPlans to approve. It holds an operator back by a pinned "
            "version, which `olmkit upgrade` moves"
        )
