"""`olmkit run bundle` and `olmkit run bundle-upgrade`."""

from typing import TYPE_CHECKING, Any

import click

from olmkit.cli import outcome
from olmkit.cli.options import cluster_options, examples, ignore_option, output_option, together
from olmkit.cli.registry import registry_options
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
        help="The image of the catalog's pod, with opm, sh and gzip. If it is a catalog, its "
        "packages satisfy the bundle's dependencies. [default: the one last used, else "
        "a release of opm, by digest]",
    ),
    click.option(
        "--decompression-image",
        metavar="IMAGE",
        help="Unpack the catalog in this image, if the pod's has no gzip.",
    ),
    click.option("--service-account", metavar="NAME", help="The catalog pod's ServiceAccount."),
    click.option(
        "--security-context-config",
        "security_context",
        type=click.Choice(["restricted", "legacy"]),
        help="With legacy, the catalog's pod gets no security context. [default: restricted]",
    ),
    click.option(
        "--pull-secret-name",
        "pull_secret",
        metavar="NAME",
        help="A Secret with the login for the bundle's and the catalog pod's images.",
    ),
    click.option(
        "--ca-secret-name",
        "ca_secret",
        metavar="NAME",
        help="A Secret whose cert.pem holds the registry's CA.",
    ),
    # It told opm how to add a bundle to a SQLite index, and olmkit changes no index.
    click.option(
        "--mode",
        type=click.Choice(["replaces", "semver", "semver-skippatch"]),
        hidden=True,
        expose_value=False,
    ),
    ignore_option("Go on although the preflight refuses with this id."),
    registry_options,
    output_option(),
)


@click.group(epilog=examples("olmkit run bundle ./bundle", "olmkit run bundle-upgrade ./bundle"))
def run() -> None:
    """Run a bundle folder or image on a cluster."""


@run.command(
    cls=outcome.GoFlags,
    epilog=examples(
        "olmkit run bundle ./bundle -n shop",
        "olmkit run bundle quay.io/example/widget-bundle:v1.0.0 --install-mode OwnNamespace",
    ),
)
@outcome.install_mode_option
@_shared_options
def bundle(install_mode: Any, **options: Any) -> None:
    """Install the bundle in the folder or image REF. A folder needs no push.

    Running it again changes nothing, unless the bundle was edited: then it is redeployed.
    """
    from olmkit.operators.v0.run import run_bundle

    _carry_out(run_bundle, {"mode": install_mode}, **options)


@run.command(
    "bundle-upgrade",
    cls=outcome.GoFlags,
    epilog=examples(
        "olmkit run bundle-upgrade ./bundle -n shop",
        "olmkit run bundle-upgrade registry.example.com/widget-bundle:v1.1.0 --ca-file ca.pem",
    ),
)
@click.option("--allow-downgrade", is_flag=True, help="Accept a lower version.")
@click.option(
    "--reinstall", is_flag=True, help="Delete a CSV that is in the way, whoever installed it."
)
@_shared_options
def bundle_upgrade(allow_downgrade: bool, reinstall: bool, **options: Any) -> None:
    """Upgrade an operator to the bundle in the folder or image REF, however it was installed.

    Its catalog is never changed: the Subscription is pointed at one that olmkit serves.
    """
    from olmkit.operators.v0.run import upgrade_bundle

    _carry_out(
        upgrade_bundle, {"allow_downgrade": allow_downgrade, "reinstall": reinstall}, **options
    )


def _carry_out(
    operation: Any,
    choices: dict[str, Any],
    *,
    ref: str,
    kubeconfig: str | None,
    context: str | None,
    namespace: str | None,
    timeout: float,
    ca_secret: str | None,
    ignore: list[str],
    registry: RegistryOptions,
    output_format: str,
    **pod_options: str | None,
) -> None:
    from olmkit.diagnosis.wait import Deadline
    from olmkit.operators.publish import inputs
    from olmkit.operators.publish.catalog_pod import PodOptions

    pod, local = PodOptions(**pod_options), inputs.load_folder(ref)

    async def work(client: "Client") -> "Outcome":
        deadline = Deadline(timeout)
        async with inputs.registries(client, registry, pod.pull_secret, ca_secret) as access:
            loaded = local or await inputs.pull(access, ref)
            dependencies = await inputs.dependencies(access, loaded, pod.image)
        result: Outcome = await operation(
            client,
            loaded,
            client.namespace,
            deadline=deadline,
            pod=pod,
            dependencies=dependencies,
            ignore=ignore,
            **choices,
        )
        return result

    outcome.show(outcome.on_cluster(kubeconfig, context, namespace, work), output_format)
