"""`olmkit install`."""

from typing import TYPE_CHECKING, Any

import click

from olmkit.api.installmode import InstallMode
from olmkit.api.v1 import Olm
from olmkit.cli.commands.operators import (
    choose_olm,
    installer_account_option,
    mode_option,
    note_unused,
    which_olm_option,
)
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


@command(
    "olmkit install widget -n shop",
    "olmkit install widget -n shop --channel stable --version 1.2.0",
)
@click.argument("package")
@click.option("--channel", metavar="NAME", help="Follow this channel, and not the default one.")
@click.option(
    "--version",
    metavar="VERSION",
    help="Install this version, and stay on it. OLM v1 also takes a range.",
)
@click.option(
    "--catalog",
    metavar="[NAMESPACE/]NAME",
    help="Use this CatalogSource or ClusterCatalog, if several offer the package.",
)
@mode_option
@which_olm_option
@installer_account_option
@ignore_option
@cluster_options("5m")
@registry_options
@output_option()
def install(
    package: str,
    mode: InstallMode | None,
    olm: Olm | None,
    account: str | None,
    ignore: list[str],
    cluster: Cluster,
    registry: RegistryOptions,
    output: Output,
    **query: Any,
) -> None:
    """Install an operator from the cluster's catalogs.

    It creates the namespace and OLM v0's OperatorGroup if they are missing.
    """

    async def work(client: "Client") -> "Outcome":
        terms: dict[str, Any] = {"deadline": cluster.deadline(), "mode": mode, "ignore": ignore}
        chosen, namespace = await choose_olm(client, package, olm, cluster)
        if chosen == "v1":
            from olmkit.operators.v1 import packages

            terms |= {"account": account, "registry": registry}
            return await packages.install_package(client, package, namespace, **query, **terms)
        from olmkit.operators.v0.packages import PackageQuery
        from olmkit.operators.v0.subscribe import install_package

        note_unused(chosen, {"--installer-account": account})
        return await install_package(client, PackageQuery(package, **query), namespace, **terms)

    output.show(cluster.run(work), printer.print_outcome)
