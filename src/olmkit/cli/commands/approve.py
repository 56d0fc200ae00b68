"""`olmkit approve`."""

import sys
from collections.abc import Sequence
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
from olmkit.cli.printers.output import Output, echo
from olmkit.errors import InputError, OlmkitError
from olmkit.objects import Object
from olmkit.results import to_json

if TYPE_CHECKING:
    from olmkit.kube.client import Client
    from olmkit.operators.outcome import Outcome
    from olmkit.operators.v0.approval.review import Review

_UNFINISHED = {
    True: "is approved, but was not seen to run.",
    False: "was not approved.",
    None: "may or may not be approved.",
}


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
        await _require_v0(client, names, olm, cluster)
        where = client, names, client.namespace
        if dry_run or not may_approve:
            return await review.review(*where, ignore=ignore)
        return await review.review_with_plans(*where, deadline=cluster.deadline(), ignore=ignore)

    async def approve_each(client: "Client") -> None:
        terms: dict[str, Any] = {"deadline": cluster.deadline(), "ignore": ignore}
        try:
            while due:
                one, document = due[0]
                others = [it for it in reviews if it is not one]
                outcomes.append(await review.approve(client, one, others=others, **terms))
                document |= to_json(outcomes[-1], output.flags) | {"approved": bool(one.plan)}
                del due[0]
        except OlmkitError:
            # A version may be approved and not run, also by a plan that it shares.
            for one, document in due:
                document |= {"passed": False, "approved": await review.is_approved(client, one)}
            raise

    reviews = cluster.run(read)
    documents = [to_json(it, output.flags) | {"approved": False} for it in reviews]
    pairs = zip(reviews, documents, strict=True)
    due = [(it, document) for it, document in pairs if it.plan or it.is_under_way]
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
    several = {"passed": True, "findings": findings, "results": documents}
    output.so_far = several if names[1:] else documents[0]
    try:
        if due and not dry_run:
            cluster.run(approve_each)
    finally:  # those that were approved before a failure are reported too
        if not output.is_json:
            _print_verdicts(outcomes, documents)
    if output.is_json:
        output.print_json(output.so_far)


def _print_verdicts(outcomes: Sequence["Outcome"], documents: Sequence[Object]) -> None:
    for outcome in outcomes:
        printer.print_verdict(outcome)
    for document in (it for it in documents if not it["passed"]):
        echo(document["package"], _UNFINISHED[document["approved"]])


async def _require_v0(
    client: "Client", packages: Sequence[str], olm: Olm | None, cluster: Cluster
) -> None:
    for package in packages:
        if (await choose_olm(client, package, olm, cluster)).olm == "v1":
            raise InputError(
                "OLM v1 has no InstallPlans to approve. It holds an operator back by a pinned "
                "version, which `olmkit upgrade` moves"
            )
