"""`olmkit run bundle` and `olmkit run bundle-upgrade`."""

from typing import TYPE_CHECKING, Any

import click

from olmkit.api.graph import MODES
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
    group,
    ignore_option,
    output_option,
    push_to_option,
    registry_options,
    together,
)
from olmkit.cli.printers.operators import print_outcome
from olmkit.cli.printers.output import Output
from olmkit.oci.options import RegistryOptions

if TYPE_CHECKING:
    from olmkit.kube.client import Client
    from olmkit.operators.outcome import Outcome

_POD_FLAGS = {
    "image": "--index-image",
    "decompression_image": "--decompression-image",
    "service_account": "--service-account",
    "security_context": "--security-context-config",
}
"""Those for the catalog's pod, which OLM v1 does not have."""

_shared_options = together(
    click.argument("ref"),
    cluster_options(),
    which_olm_option,
    push_to_option,
    installer_account_option,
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
def bundle(mode: InstallMode | None, **flags: Any) -> None:
    """Install a bundle from its folder or image.

    REF is the folder or the image. Only upstream's OLM v1 needs a push, for which there is
    --push-to. Running it again changes nothing, unless the bundle was edited: then it is
    redeployed.
    """
    _deploy({"mode": mode}, is_upgrade=False, **flags)


@run.subcommand(
    "olmkit run bundle-upgrade ./bundle -n shop",
    "olmkit run bundle-upgrade example.com/widget-bundle:v1.1.0 --ca-file ca.pem",
)
@click.option("--allow-downgrade", is_flag=True, help="Accept a lower version.")
@click.option(
    "--reinstall", is_flag=True, help="Delete a CSV that is in the way, whoever installed it."
)
@_shared_options
def bundle_upgrade(allow_downgrade: bool, **flags: Any) -> None:
    """Upgrade an installed operator to a bundle.

    REF is the bundle's folder or image. The operator may have been installed in any way. Its
    catalog is never changed: its Subscription or ClusterExtension is pointed at one of olmkit's.
    """
    _deploy({"allow_downgrade": allow_downgrade}, is_upgrade=True, **flags)


def _deploy(
    terms: dict[str, Any],
    *,
    is_upgrade: bool,
    ref: str,
    cluster: Cluster,
    olm: Olm | None,
    push_to: str | None,
    account: str | None,
    ca_secret: str | None,
    ignore: list[str],
    registry: RegistryOptions,
    output: Output,
    reinstall: bool = False,
    **pod_options: str | None,
) -> None:
    """`terms` are the arguments that only this command's operation takes, under either OLM."""
    from olmkit.operators.publish import inputs
    from olmkit.operators.publish.catalog_pod import PodOptions

    pod, local = PodOptions(**pod_options), inputs.load_folder(ref)

    async def deploy(client: "Client") -> "Outcome":
        terms.update(deadline=cluster.deadline(), ignore=ignore)
        async with inputs.registries(client, registry, pod.pull_secret, ca_secret) as access:
            loaded = local or await inputs.pull(access, ref)
            chosen, namespace = await choose_olm(client, loaded.package, olm, cluster)
            if chosen == "v1":
                from olmkit.operators.v1 import run as v1_run
                from olmkit.operators.v1.publishing import Push

                for_pod = {flag: pod_options[name] for name, flag in _POD_FLAGS.items()}
                note_unused(chosen, for_pod | {"--reinstall": reinstall})
                terms.update(push=Push(push_to, access.options), account=account)
                operation = v1_run.upgrade_bundle if is_upgrade else v1_run.run_bundle
                return await operation(client, loaded, namespace, **terms)
            terms.update(pod=pod, dependencies=await inputs.dependencies(access, loaded, pod.image))
        from olmkit.operators.v0.run import run_bundle, upgrade_bundle

        note_unused(chosen, {"--push-to": push_to, "--installer-account": account})
        if is_upgrade:
            return await upgrade_bundle(client, loaded, namespace, reinstall=reinstall, **terms)
        return await run_bundle(client, loaded, namespace, **terms)

    output.show(cluster.run(deploy), print_outcome)
