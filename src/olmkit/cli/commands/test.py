"""`olmkit test`."""

import sys
from pathlib import Path
from typing import Any

import click

from olmkit import files
from olmkit.api.v1 import Olm
from olmkit.cli.options import (
    Cluster,
    OutputPath,
    binaries_option,
    cluster_options,
    command,
    duration_option,
    ignore_option,
    install_mode_option,
    jobs_option,
    olm_option,
    output_option,
    pods_options,
    push_to_option,
    registry_options,
    repeatable,
    strict_option,
    together,
)
from olmkit.cli.printers import progress
from olmkit.cli.printers.output import Output
from olmkit.testing.inputs.selection import Shard
from olmkit.testing.options import STEP_NAMES, Options

_FILE = click.Path(dir_okay=False, path_type=Path)

_what = together(
    olm_option("Test with this OLM. Give it twice for both.", multiple=True),
    repeatable(
        "--package",
        "packages",
        metavar="NAME",
        help="Test only this package of a catalog or of a folder of packages.",
    ),
    repeatable("--channel", "channels", metavar="NAME", help="Test only this channel's head."),
    click.option("--version", metavar="VERSION", help="Test this version, and not the newest."),
    repeatable(
        "--from",
        "from_versions",
        metavar="VERSION",
        help="Upgrade from this version, bundle folder or image, and not from the predecessor. "
        "With `all`, test each edge on the way from every version to the head.",
    ),
    repeatable(
        "--skip",
        type=click.Choice(STEP_NAMES),
        metavar="STEP",
        help="Leave out a step, and those that need it.",
    ),
    install_mode_option("By default one supported mode is tested.", multiple=True),
    repeatable("--apply", type=_FILE, help="Create these objects first."),
    repeatable(
        "--catalog",
        "catalogs",
        metavar="REF",
        help="Take dependencies from this catalog folder or image.",
    ),
    click.option(
        "--create-examples/--no-create-examples",
        default=None,
        help="Create the CSV's examples, or only try them in a dry run. By default they are "
        "created, except on a cluster that you name.",
    ),
    click.option(
        "--check",
        metavar="COMMAND",
        help="Run your own tests after the install and after the upgrade, with KUBECONFIG and "
        "NAMESPACE set.",
    ),
    duration_option("--check-timeout", "10m", "Stop the command of --check after this long."),
    ignore_option,
    strict_option,
    click.option("--keep", is_flag=True, help="Leave the operator, and its sandbox, running."),
)
_on_a_sandbox = together(
    repeatable(
        "--k8s-version",
        "k8s_versions",
        metavar="VERSION",
        help="Use a sandbox with this Kubernetes, such as 1.30.",
    ),
    repeatable(
        "--openshift",
        metavar="4.N",
        help="Test for this release of OpenShift, on its Kubernetes, with stand-ins for its APIs.",
    ),
    binaries_option,
    pods_options,
    click.option("--run", metavar="COMMAND", help="Run the operator's code in place of its pod."),
    duration_option(
        "--run-for",
        None,
        "Watch the running operator for this long. The default is 5s with --run. For real pods it "
        "is 15s, or less once the examples are seen to be reconciled.",
    ),
    click.option(
        "--run-deployment",
        metavar="NAME",
        help="Let the command of --run replace this Deployment, and not the first.",
    ),
    repeatable("--env", metavar="NAME[=VALUE]", help="Pass a variable to the command of --run."),
)
_on_a_cluster = together(
    cluster_options(
        timeout_help="Give up on a step after this long.",
        namespace_help="Install into this namespace.",
    ),
    click.option(
        "--install-olm",
        is_flag=True,
        help="Install upstream's OLM in a sandbox with real pods, or on a cluster that has none.",
    ),
    click.option(
        "--olm-version", metavar="VERSION", help="Install this version of upstream's OLM."
    ),
    click.option("--olm-manifests", metavar="DIR|URL", help="Read that OLM's manifests from here."),
    click.option("--index-image", metavar="IMAGE", help="Run the catalog's pod from this image."),
    push_to_option,
)
_in_ci = together(
    jobs_option(
        metavar="N",
        help="Use this many sandboxes at once. The default is one for each CPU, up to 4.",
    ),
    click.option(
        "--changed-since", metavar="REF", help="Test only the packages changed since this git ref."
    ),
    click.option("--shard", metavar="I/N", help="Test only part I of N, counted from 1."),
    click.option(
        "--junit",
        type=OutputPath(dir_okay=False),
        help="Also write the results to this file as JUnit XML.",
    ),
    click.option(
        "--dump-dir",
        type=OutputPath(file_okay=False),
        metavar="DIR",
        help="Save the cluster's state and logs here after a failure, for `olmkit doctor`. By "
        "default the state is saved without logs, in olmkit-dumps beside the --junit file.",
    ),
)


@command(
    "olmkit test ./bundle",
    "olmkit test ./bundle --olm v0 --olm v1",
    "olmkit test operators/widget --k8s-version 1.29 --k8s-version 1.34",
    "olmkit test ./bundle --openshift 4.19",
    "olmkit test ./bundle --pods real --image quay.io/acme/widget=widget.tar",
    "olmkit test ./bundle --run 'go run ./cmd' --check 'chainsaw test'",
    "olmkit test quay.io/acme/widget-bundle:v1.2.0 --context kind-kind",
    "olmkit test ./catalog --package widget --from all",
    "olmkit test operators --changed-since origin/main --junit results.xml",
)
@click.argument("paths", metavar="PATH...", nargs=-1, required=True)
@_what
@_on_a_sandbox
@_on_a_cluster
@_in_ci
@registry_options
@output_option()
def test(
    paths: tuple[str, ...],
    olm: tuple[Olm, ...],
    shard: str | None,
    junit: Path | None,
    dump_dir: Path | None,
    cluster: Cluster,
    output: Output,
    **flags: Any,
) -> None:
    """Lint, install, upgrade and uninstall an operator.

    PATH is a bundle, a package with a folder for each version, a folder of packages, a bundle
    image, or a catalog's folder, file or image. In a catalog, the head of each channel is tested,
    with the catalog's own edges.

    The steps are lint, diff, catalog, cluster, olm, install, examples, run (when the
    operator's code runs), check (with --check), upgrade and uninstall.

    They run on a throwaway sandbox, whose pods are simulated unless you pass --pods real. With
    --kubeconfig or --context they run on that cluster. The KUBECONFIG variable alone never selects
    one.
    """
    from olmkit.cli.printers import ci
    from olmkit.cli.printers.report import print_report
    from olmkit.testing.runner import run_tests

    options = Options(
        olms=olm,
        kubeconfig=cluster.kubeconfig,
        context=cluster.context,
        namespace=cluster.namespace,
        timeout=cluster.timeout,
        shard=None if shard is None else Shard.parse(shard),
        dump_dir=dump_dir or (junit and junit.parent / "olmkit-dumps"),
        dump_logs=dump_dir is not None,
        **flags,
    )
    report = progress.run(run_tests(paths, options))
    output.show(report, print_report)
    if junit:
        files.write(junit, ci.junit(report))
    ci.publish(report, err=output.is_json)
    if not report.passed:
        sys.exit(2 if report.is_unreadable else 1)
