"""`olmkit olm`, which manages upstream's OLM, and `olmkit engine`, which runs the built-in one."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING, Any

import click

from olmkit.cli.commands.operators import require_dry_run
from olmkit.cli.options import (
    Cluster,
    cluster_options,
    command,
    dry_run_option,
    group,
    ignore_option,
    image_mirror_option,
    olm_option,
    output_option,
    registry_options,
    together,
)
from olmkit.cli.printers import olm as printer
from olmkit.cli.printers.output import Output
from olmkit.findings import has_errors
from olmkit.oci.options import RegistryOptions

if TYPE_CHECKING:
    from olmkit.api.v1 import Olm
    from olmkit.olm.install.converge import Options, Outcome

_cluster_options = cluster_options(
    is_for_olm=True, namespace_help="Look for OLM in this namespace. By default it is detected."
)
_olm_option = olm_option("Act on this generation of OLM. A cluster can have both.")
_release_options = together(
    _olm_option,
    click.option(
        "--version",
        metavar="VERSION",
        help="Use this release of OLM, or `latest`. The default is v0.46.0, or for v1 v1.11.0.",
    ),
    click.option(
        "--manifests",
        metavar="DIR|URL",
        help="Read crds.yaml and olm.yaml from here, or for v1 operator-controller.yaml and "
        "default-catalogs.yaml.",
    ),
    image_mirror_option(" Later runs remember it."),
    click.option(
        "--default-catalog/--no-default-catalog",
        default=None,
        help="Install OperatorHub's catalog, or leave it out. Later runs remember the choice.",
    ),
    click.option("--no-wait", is_flag=True, help="Return as soon as everything is applied."),
    ignore_option,
    dry_run_option,
)


@group("olmkit olm install", "olmkit olm status")
def olm() -> None:
    """Install, upgrade, inspect and remove OLM itself."""


@olm.subcommand(
    "olmkit olm install",
    "olmkit olm install --olm v1",
    "olmkit olm install --version 0.45.0 --no-default-catalog",
    "olmkit olm install --manifests ./olm --image-mirror quay.io=mirror.local",
    "olmkit olm install --dry-run -o yaml > olm.yaml",
)
@_release_options
@_cluster_options
@output_option("yaml")
def install(cluster: Cluster, output: Output, **flags: Any) -> None:
    """Install OLM, or finish an install that stopped.

    With --dry-run -o yaml it prints OLM's objects, for Git.
    """
    from olmkit.olm.install.converge import install

    options = _options(cluster, output, **flags)
    _show(output, cluster.run(partial(install, options=options)))


@olm.subcommand("olmkit olm upgrade --dry-run", "olmkit olm upgrade --version latest")
@_release_options
@click.option("--allow-downgrade", is_flag=True, help="Accept an older release.")
@_cluster_options
@output_option("yaml")
def upgrade(allow_downgrade: bool, cluster: Cluster, output: Output, **flags: Any) -> None:
    """Replace OLM with another release, keeping every operator."""
    from olmkit.olm.install.converge import upgrade

    options = _options(cluster, output, **flags)
    outcome = cluster.run(partial(upgrade, options=options, allow_downgrade=allow_downgrade))
    _show(output, outcome)


@olm.subcommand("olmkit olm status", "olmkit olm status -o json")
@_olm_option
@click.option("--version", metavar="VERSION", help="Fail if the cluster has another version.")
@_cluster_options
@output_option()
def status(cluster: Cluster, output: Output, **flags: Any) -> None:
    """Show OLM's version and the readiness of its objects.

    It exits with 0 only if OLM is healthy.
    """
    from olmkit.olm.status import status

    result = cluster.run(
        partial(status, namespace=cluster.olm_namespace, timeout=cluster.timeout, **flags)
    )
    is_healthy = result.state == "healthy" and not has_errors(result.findings)
    output.show(result, printer.print_status, passed=is_healthy)


@olm.subcommand("olmkit olm uninstall --dry-run", "olmkit olm uninstall --force")
@_olm_option
@click.option(
    "--force", is_flag=True, help="Also remove operators, and whatever is in OLM's namespaces."
)
@dry_run_option
@click.option("--version", metavar="VERSION", help="Stop if the cluster has another version.")
@_cluster_options
@output_option()
def uninstall(cluster: Cluster, output: Output, **flags: Any) -> None:
    """Remove OLM, in whatever state it is. Operators' CRDs stay."""
    from olmkit.olm.uninstall.remove import uninstall

    remove = partial(uninstall, namespace=cluster.olm_namespace, timeout=cluster.timeout, **flags)
    output.show(cluster.run(remove), printer.print_removal)


def _show(output: Output, outcome: "Outcome") -> None:
    output.show(
        outcome, printer.print_objects if output.format == "yaml" else printer.print_outcome
    )


def _options(
    cluster: Cluster, output: Output, mirrors: dict[str, str], no_wait: bool, **flags: Any
) -> "Options":
    """The options of an install or upgrade. One that a remedy prints must repeat them."""
    from olmkit.olm.install.converge import Options
    from olmkit.olm.release import quotable

    require_dry_run(output, flags["dry_run"])
    options = Options(
        image_mirrors=mirrors or None,
        wait=not no_wait,
        namespace=cluster.olm_namespace,
        timeout=cluster.timeout,
        **flags,
    )
    words = ["--manifests", quotable(options.manifests)] if options.manifests else []
    words += (word for pair in mirrors.items() for word in ("--image-mirror", "=".join(pair)))
    words += (word for id_ in options.ignore for word in ("--ignore", id_))
    if options.default_catalog is not None:
        words.append("--default-catalog" if options.default_catalog else "--no-default-catalog")
    if no_wait:
        words.append("--no-wait")
    output.flags = replace(output.flags, olm_release=tuple(words))
    return options


@command(
    "olmkit engine --context kind-kind", "olmkit engine --kubeconfig ./dev.yaml --olm v1 --use-http"
)
@olm_option("Serve this OLM's API. Repeat it for both.", multiple=True)
@cluster_options()
@registry_options
def engine(olm: "Sequence[Olm]", cluster: Cluster, registry: RegistryOptions) -> None:
    """Run the built-in OLM against a cluster, until interrupted.

    It installs OLM's CRDs, then serves every namespace from this machine. Installed operators
    keep running when it stops. It is meant for development clusters: in production, run
    upstream's OLM (`olmkit olm install`). Name the cluster with --kubeconfig or --context.
    """
    from olmkit.engine.standalone import serve

    if not cluster.kubeconfig and not cluster.context:
        raise click.UsageError(
            "name the cluster with --kubeconfig or --context: the engine installs CRDs and acts "
            "in every namespace, so it never takes the current context"
        )
    cluster.run(lambda client: serve(client, registry, olm, timeout=cluster.timeout))
