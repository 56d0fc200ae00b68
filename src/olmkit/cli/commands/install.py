"""`olmkit install`."""

from collections.abc import Iterable
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from olmkit.api.v1 import Olm
from olmkit.cli.commands.operators import (
    choose_olm,
    installer_account_option,
    mode_option,
    note_unused,
    require_dry_run,
    which_olm_option,
)
from olmkit.cli.options import (
    Cluster,
    cluster_options,
    command,
    dry_run_option,
    ignore_option,
    key_values,
    output_option,
    registry_options,
    repeatable,
)
from olmkit.cli.printers import install as printer
from olmkit.cli.printers.output import Output
from olmkit.errors import InputError

if TYPE_CHECKING:
    from olmkit.kube.client import Client
    from olmkit.operators.dry_run import DryRun
    from olmkit.operators.generations import Choice
    from olmkit.operators.outcome import Outcome
    from olmkit.operators.request import InstallRequest


@command(
    "olmkit install widget -n shop",
    "olmkit install widget -n shop --channel stable --version 1.2.0",
    "olmkit install widget gadget -n shop --catalog quay.io/acme/catalog:v1",
    "olmkit install widget --env HTTPS_PROXY=http://proxy:3128 --config pods.yaml",
    "olmkit install widget -n shop --dry-run -o yaml > widget.yaml",
)
@click.argument("packages", metavar="PACKAGE...", nargs=-1, required=True)
@click.option("--channel", metavar="NAME", help="Follow this channel, and not the default one.")
@click.option(
    "--version",
    metavar="VERSION",
    help="Install this version, and stay on it. OLM v1 also takes a range.",
)
@click.option(
    "--catalog",
    metavar="[NAMESPACE/]NAME|IMAGE",
    help="Use this CatalogSource or ClusterCatalog. For an image, create one unless the cluster "
    "serves that image already.",
)
@repeatable(
    "--env",
    metavar="NAME=VALUE",
    parse=lambda pairs: key_values(pairs, "NAME=VALUE"),
    help="Set this variable in the operator's containers. It wins over --config.",
)
@click.option(
    "--config",
    type=click.Path(path_type=Path, allow_dash=True),
    metavar="FILE",
    help="Give the operator's pods this Subscription `config`: variables, tolerations, resources "
    "and so on. A key that the file lacks stays as it is.",
)
@click.option(
    "--approval",
    type=click.Choice(["automatic", "manual"], case_sensitive=False),
    help="Take upgrades as they come, or have each wait for approval. A new operator is automatic "
    "by default.",
)
@mode_option
@which_olm_option
@installer_account_option
@dry_run_option
@ignore_option
@cluster_options("5m")
@registry_options
@output_option("yaml")
def install(
    packages: Iterable[str],
    env: dict[str, str],
    config: Path | None,
    approval: str | None,
    olm: Olm | None,
    dry_run: bool,
    cluster: Cluster,
    output: Output,
    **flags: Any,
) -> None:
    """Install operators from a catalog, or change their settings.

    It creates the namespace and OLM v0's OperatorGroup if they are missing. --dry-run shows what
    each operator brings and may do, and with -o yaml prints the objects for Git.
    """
    from olmkit.operators.request import InstallRequest
    from olmkit.operators.settings import APPROVALS, Settings, read_config

    require_dry_run(output, dry_run)
    settings = Settings(env, read_config(config) if config else {}, APPROVALS.get(approval))
    request = InstallRequest(packages=list(dict.fromkeys(packages)), settings=settings, **flags)

    async def carry_out(client: "Client") -> "list[Outcome]":
        chosen, namespace = await _choose(client, request, olm, cluster)
        if chosen == "v1":
            from olmkit.operators.v1.install import install
        else:
            from olmkit.operators.v0.install import install
        return await install(client, request, namespace, cluster.deadline())

    async def foresee(client: "Client") -> "DryRun":
        chosen, namespace = await _choose(client, request, olm, cluster)
        if chosen == "v1":
            from olmkit.operators.v1.install import dry_run
        else:
            from olmkit.operators.v0.dry_run import dry_run
        return await dry_run(client, request, namespace, cluster.deadline())

    if dry_run:
        printer.show_dry_run(output, cluster.run(foresee))
    else:
        printer.show_outcomes(output, cluster.run(carry_out))


async def _choose(
    client: "Client", request: "InstallRequest", olm: Olm | None, cluster: Cluster
) -> "Choice":
    first, *others = {await choose_olm(client, it, olm, cluster) for it in request.packages}
    if others:
        raise InputError("the packages belong to different OLMs or namespaces; pass --olm and -n")
    if first.olm == "v0":
        note_unused("v0", {"--installer-account": request.account})
    return first
