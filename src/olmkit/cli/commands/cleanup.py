"""`olmkit cleanup`."""

from collections.abc import Sequence
from typing import TYPE_CHECKING

import click

from olmkit.cli import outcome
from olmkit.cli.options import cluster_options, examples, output_option
from olmkit.cli.printers import output
from olmkit.findings import Finding

if TYPE_CHECKING:
    from olmkit.operators.v0.cleanup.remove import Removal


@click.command(
    cls=outcome.GoFlags,
    epilog=examples(
        "olmkit cleanup widget -n shop",
        "olmkit cleanup widget -n shop --delete-crds --dry-run",
    ),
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
    help="What to do with an unused OperatorGroup of olmkit's or operator-sdk's. [default: delete]",
)
@click.option(
    "--delete-all/--no-delete-all", default=None, help="Turn both of the above on, or off."
)
@click.option("--dry-run", is_flag=True, help="Only list what would be deleted.")
@cluster_options()
@output_option()
def cleanup(
    package: str,
    delete_crds: bool,
    delete_operator_groups: bool | None,
    delete_all: bool | None,
    dry_run: bool,
    kubeconfig: str | None,
    context: str | None,
    namespace: str | None,
    timeout: float,
    output_format: str,
) -> None:
    """Remove an operator, and what OLM leaves behind.

    Unlike operator-sdk, it keeps CRDs unless told otherwise. What existed before the operator,
    shared catalogs, and CRDs that another operator owns or requires always stay.
    """
    from olmkit.diagnosis.wait import Deadline
    from olmkit.operators.v0.cleanup.remove import cleanup as remove

    def announce(findings: Sequence[Finding]) -> None:
        output.print_findings(findings, err=output_format == "json")

    groups = next(it for it in (delete_operator_groups, delete_all, True) if it is not None)
    removal = outcome.on_cluster(
        kubeconfig,
        context,
        namespace,
        lambda client: remove(
            client,
            package,
            client.namespace,
            deadline=Deadline(timeout),
            delete_crds=delete_crds or bool(delete_all),
            delete_operator_groups=groups,
            dry_run=dry_run,
            announce=announce,
        ),
    )
    if output_format == "json":
        output.print_json(removal)
    else:
        _print(removal)


def _print(removal: "Removal") -> None:
    verb = "would delete" if removal.dry_run else "deleted"
    for name in removal.deleted:
        output.echo(f"{verb} {output.plain(name)}")
    for kept in removal.kept:
        output.echo(
            f"{output.style('kept', 'info')} {output.plain(f'{kept.object}: {kept.reason}')}"
        )
