"""`olmkit upgrade`."""

from typing import TYPE_CHECKING, Any

import click

from olmkit.api.v1 import Olm
from olmkit.cli.commands.operators import choose_olm, which_olm_option
from olmkit.cli.options import (
    Cluster,
    cluster_options,
    command,
    dry_run_option,
    ignore_option,
    output_option,
    registry_options,
)
from olmkit.cli.printers import operators as printer
from olmkit.cli.printers.output import Output, echo, print_findings

if TYPE_CHECKING:
    from olmkit.kube.client import Client
    from olmkit.operators.outcome import Outcome, Preview


@command(
    "olmkit upgrade widget -n shop",
    "olmkit upgrade widget -n shop --to 1.3.0 --dry-run",
    "olmkit upgrade widget -n shop --to 1.2.0 --allow-downgrade",
    "olmkit upgrade widget -n shop --unpin",
)
@click.argument("package")
@click.option("--to", metavar="VERSION", help="Stop at this version, and stay on it.")
@click.option("--channel", metavar="NAME", help="Switch to this channel first.")
@click.option(
    "--allow-downgrade",
    is_flag=True,
    help="Let --to name an older version of the catalog. The operator is then pinned to it.",
)
@click.option(
    "--unpin",
    is_flag=True,
    help="Restore the approval, or the range, from before the pin, and take the upgrades that "
    "this allows.",
)
@dry_run_option
@which_olm_option
@ignore_option
@cluster_options("10m")
@registry_options
@output_option()
def upgrade(
    package: str,
    olm: Olm | None,
    dry_run: bool,
    cluster: Cluster,
    output: Output,
    **flags: Any,
) -> None:
    """Upgrade an operator along its channel, one version after another, or roll it back.

    An upgrade that failed earlier is tried again. A rollback keeps the Subscription with its
    config, and the operator's resources.
    """
    if flags["unpin"] and flags["to"]:
        raise click.UsageError("--to pins the operator, so it cannot go with --unpin")
    if flags["allow_downgrade"] and not flags["to"]:
        raise click.UsageError("--allow-downgrade needs --to, to name the older version")

    async def work(client: "Client") -> "Outcome | Preview":
        from olmkit.operators.request import UpgradeRequest
        from olmkit.operators.v0 import preview as v0_preview
        from olmkit.operators.v0 import upgrade as v0
        from olmkit.operators.v1 import upgrade as v1

        request, deadline = UpgradeRequest(**flags), cluster.deadline()
        chosen, namespace = await choose_olm(client, package, olm, cluster)
        if dry_run:
            preview = v1.preview if chosen == "v1" else v0_preview.preview
            return await preview(client, package, namespace, request=request, deadline=deadline)
        move = v1.upgrade_package if chosen == "v1" else v0.upgrade_package
        return await move(client, package, namespace, request=request, deadline=deadline)

    result: Any = cluster.run(work)
    if dry_run:
        output.show(result, _print_preview, passed=result.passed)
    else:
        output.show(result, printer.print_outcome)


def _print_preview(preview: "Preview") -> None:
    from olmkit.cli.printers.inspection import print_inspection

    for inspection in filter(None, (preview.inspection, *preview.dependencies)):
        print_inspection(inspection)
        echo()
    print_findings(preview.findings)
    stops = list(filter(None, [preview.previous, *preview.route]))
    if preview.route:
        echo(f"Route in namespace {preview.namespace}:", " -> ".join(stops))
    if not preview.passed:
        echo("The command would stop at an error. Nothing was changed.")
    elif stops:
        verb, pin = "end" if preview.route else "stay", "pinned" if preview.pinned else "not pinned"
        echo(f"{preview.package} would {verb} at {stops[-1]}, {pin}. Nothing was changed.")
