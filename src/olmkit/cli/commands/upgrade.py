"""`olmkit upgrade`."""

from typing import TYPE_CHECKING, Any

import click

from olmkit.api.v1 import Olm
from olmkit.cli.commands.operators import choose_olm, which_olm_option
from olmkit.cli.options import (
    Cluster,
    cluster_options,
    command,
    ignore_option,
    output_option,
    registry_options,
)
from olmkit.cli.printers import operators as printer
from olmkit.cli.printers.output import Output
from olmkit.oci.options import RegistryOptions

if TYPE_CHECKING:
    from olmkit.kube.client import Client
    from olmkit.operators.outcome import Outcome


@command("olmkit upgrade widget -n shop", "olmkit upgrade widget -n shop --to 1.3.0")
@click.argument("package")
@click.option("--to", metavar="VERSION", help="Stop at this version, and stay on it.")
@click.option("--channel", metavar="NAME", help="Switch to this channel first.")
@which_olm_option
@ignore_option
@cluster_options("10m")
@registry_options
@output_option()
def upgrade(
    package: str,
    olm: Olm | None,
    cluster: Cluster,
    registry: RegistryOptions,
    output: Output,
    **flags: Any,
) -> None:
    """Upgrade an operator along its channel, one version after another.

    An upgrade that failed earlier is tried again.
    """

    async def work(client: "Client") -> "Outcome":
        flags["deadline"] = cluster.deadline()
        chosen, namespace = await choose_olm(client, package, olm, cluster)
        if chosen == "v1":
            from olmkit.operators.v1 import upgrade as v1

            return await v1.upgrade_package(client, package, namespace, registry=registry, **flags)
        from olmkit.operators.v0.upgrade import upgrade_package

        return await upgrade_package(client, package, namespace, **flags)

    output.show(cluster.run(work), printer.print_outcome)
