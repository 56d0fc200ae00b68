"""`olmkit run bundle` and `olmkit run bundle-upgrade`."""

from collections.abc import Awaitable, Callable
from functools import partial
from typing import TYPE_CHECKING, Any

import click

from olmkit.api.graph import MODES
from olmkit.api.installmode import InstallMode
from olmkit.cli.commands.operators import mode_option
from olmkit.cli.options import (
    Cluster,
    cluster_options,
    group,
    ignore_option,
    output_option,
    registry_options,
    together,
)
from olmkit.cli.printers.operators import print_outcome
from olmkit.cli.printers.output import Output
from olmkit.oci.options import RegistryOptions

if TYPE_CHECKING:
    from olmkit.kube.client import Client
    from olmkit.operators.outcome import Outcome

_shared_options = together(
    click.argument("ref"),
    cluster_options(),
    click.option(
        "--index-image",
        "--catalog-image",
        "image",
        metavar="IMAGE",
        help="Run the catalog's pod from this image, which needs opm, sh and gzip. If it is a "
        "catalog, its packages satisfy the bundle's dependencies. The default is the image that "
        "was last used, or else a release of opm.",
    ),
    click.option(
        "--decompression-image",
        metavar="IMAGE",
        help="Unpack the catalog in this image, if the pod's has no gzip.",
    ),
    click.option(
        "--service-account", metavar="NAME", help="Run the catalog's pod as this ServiceAccount."
    ),
    click.option(
        "--security-context-config",
        "security_context",
        type=click.Choice(["restricted", "legacy"]),
        help="With legacy, the catalog's pod gets no security context. The default is restricted.",
    ),
    click.option(
        "--pull-secret-name",
        "pull_secret",
        metavar="NAME",
        help="Pull the bundle's and the catalog pod's images with the login in this Secret.",
    ),
    click.option(
        "--ca-secret-name",
        "ca_secret",
        metavar="NAME",
        help="Trust the registry's CA that is in this Secret, under the key cert.pem.",
    ),
    click.option(
        "--mode",
        "index_mode",
        type=click.Choice(MODES),
        hidden=True,
        expose_value=False,
        help="This has no effect. It told operator-sdk how to add a bundle to a SQLite index.",
    ),
    ignore_option,
    registry_options,
    output_option(),
)


@group("olmkit run bundle ./bundle", "olmkit run bundle-upgrade ./bundle")
def run() -> None:
    """Run a bundle folder or image on a cluster."""


@run.subcommand(
    "olmkit run bundle ./bundle -n shop",
    "olmkit run bundle quay.io/acme/widget-bundle:v1 --install-mode OwnNamespace",
)
@mode_option
@_shared_options
def bundle(mode: InstallMode | None, ignore: list[str], **flags: Any) -> None:
    """Install a bundle from its folder or image.

    REF is the folder, which needs no push, or the image. Running it again changes nothing, unless
    the bundle was edited: then it is redeployed.
    """
    from olmkit.operators.v0.run import run_bundle

    _deploy(partial(run_bundle, mode=mode, ignore=ignore), **flags)


@run.subcommand(
    "olmkit run bundle-upgrade ./bundle -n shop",
    "olmkit run bundle-upgrade example.com/widget-bundle:v1.1.0 --ca-file ca.pem",
)
@click.option("--allow-downgrade", is_flag=True, help="Accept a lower version.")
@click.option(
    "--reinstall", is_flag=True, help="Delete a CSV that is in the way, whoever installed it."
)
@_shared_options
def bundle_upgrade(allow_downgrade: bool, reinstall: bool, ignore: list[str], **flags: Any) -> None:
    """Upgrade an installed operator to a bundle.

    REF is the bundle's folder or image. The operator may have been installed in any way. Its
    catalog is never changed: the Subscription is pointed at one that olmkit serves.
    """
    from olmkit.operators.v0.run import upgrade_bundle

    upgrade = partial(upgrade_bundle, allow_downgrade=allow_downgrade, reinstall=reinstall)
    _deploy(partial(upgrade, ignore=ignore), **flags)


def _deploy(
    operation: Callable[..., Awaitable["Outcome"]],
    *,
    ref: str,
    cluster: Cluster,
    ca_secret: str | None,
    registry: RegistryOptions,
    output: Output,
    **pod_options: str | None,
) -> None:
    from olmkit.operators.publish import inputs
    from olmkit.operators.publish.catalog_pod import PodOptions

    pod, local = PodOptions(**pod_options), inputs.load_folder(ref)

    async def deploy(client: "Client") -> "Outcome":
        deadline = cluster.deadline()
        async with inputs.registries(client, registry, pod.pull_secret, ca_secret) as access:
            loaded = local or await inputs.pull(access, ref)
            dependencies = await inputs.dependencies(access, loaded, pod.image)
        return await operation(
            client, loaded, client.namespace, deadline=deadline, pod=pod, dependencies=dependencies
        )

    output.show(cluster.run(deploy), print_outcome)
