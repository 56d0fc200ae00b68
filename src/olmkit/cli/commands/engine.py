"""`olmkit engine`."""

import click

from olmkit.cli.options import cluster_options, examples
from olmkit.cli.printers import progress
from olmkit.cli.registry import registry_options
from olmkit.oci.options import RegistryOptions


@click.command(
    epilog=examples(
        "olmkit engine --context kind-kind", "olmkit engine --kubeconfig ./dev.yaml --use-http"
    ),
)
@cluster_options()
@registry_options
def engine(
    kubeconfig: str | None,
    context: str | None,
    namespace: str | None,
    timeout: float,
    registry: RegistryOptions,
) -> None:
    """Run the built-in OLM against a cluster, until interrupted.

    It installs OLM's CRDs, then serves every namespace from this machine. Installed operators
    keep running when it stops. It is meant for development clusters: in production, run
    upstream's OLM (`olmkit olm install`). Name the cluster with --kubeconfig or --context.
    """
    from olmkit.engine.standalone import serve
    from olmkit.kube.client import connect

    if not kubeconfig and not context:
        raise click.UsageError(
            "name the cluster with --kubeconfig or --context: the engine installs CRDs and acts "
            "in every namespace, so it never takes the current context"
        )

    async def run() -> None:
        async with connect(kubeconfig, context, namespace) as client:
            await serve(client, registry, timeout=timeout)

    progress.run(run())
