"""`olmkit test`."""

from pathlib import Path
from typing import Any

import click

from olmkit import files
from olmkit.cli.commands.sandbox import binaries_option
from olmkit.cli.options import (
    duration,
    examples,
    ignore_option,
    output_option,
    strict_option,
    together,
)
from olmkit.cli.printers import output, progress
from olmkit.cli.registry import registry_options
from olmkit.testing.inputs.selection import Shard
from olmkit.testing.options import STEP_NAMES, Options
from olmkit.testing.results import Report

_FILE = click.Path(dir_okay=False, path_type=Path)

_what = together(
    click.option("--version", metavar="VERSION", help="The version to test.  [default: newest]"),
    click.option(
        "--from",
        "from_versions",
        metavar="VERSION",
        multiple=True,
        help="The version, bundle folder or image to upgrade from. Repeatable.  "
        "[default: the predecessor]",
    ),
    click.option(
        "--skip",
        type=click.Choice(STEP_NAMES),
        metavar="STEP",
        multiple=True,
        help="Leave out a step, and those that need it. Repeatable.",
    ),
    click.option(
        "--install-mode",
        "install_modes",
        metavar="MODE",
        multiple=True,
        help="OwnNamespace, AllNamespaces, SingleNamespace[=a], MultiNamespace[=a,b], or `all` for "
        "each that is supported. Repeatable.  [default: the first that is supported]",
    ),
    click.option("-n", "--namespace", metavar="NAME", help="The namespace to install into."),
    click.option(
        "--apply", type=_FILE, multiple=True, help="Create these objects first. Repeatable."
    ),
    click.option(
        "--catalog",
        "catalogs",
        metavar="REF",
        multiple=True,
        help="A catalog folder or image that holds dependencies. Repeatable.",
    ),
    click.option(
        "--create-examples/--no-create-examples",
        default=None,
        help="Create the examples, or only try them in a dry run.  "
        "[default: create them, except on a cluster that you name]",
    ),
    ignore_option("Accept the findings with this id, even errors."),
    strict_option,
    click.option("--keep", is_flag=True, help="Leave the operator, and its sandbox, running."),
    click.option(
        "--timeout", type=duration, default="2m", show_default=True, help="The limit of each step."
    ),
)
_on_a_sandbox = together(
    click.option(
        "--k8s-version",
        "k8s_versions",
        metavar="VERSION",
        multiple=True,
        help="The sandbox's Kubernetes, such as 1.30. Repeatable.",
    ),
    binaries_option,
    click.option("--run", metavar="COMMAND", help="Run the operator's code in place of its pod."),
    click.option(
        "--run-for", type=duration, default="5s", show_default=True, help="How long to watch it."
    ),
    click.option(
        "--run-deployment", metavar="NAME", help="The Deployment to stand for.  [default: first]"
    ),
    click.option(
        "--env",
        metavar="NAME[=VALUE]",
        multiple=True,
        help="Pass a variable to the command of --run. Repeatable.",
    ),
)
_on_a_cluster = together(
    click.option("--kubeconfig", metavar="FILE", help="Test on this cluster, with real pods."),
    click.option("--context", metavar="NAME", help="Test on this context, with real pods."),
    click.option("--install-olm", is_flag=True, help="Install OLM there if it has none."),
    click.option("--olm-version", metavar="VERSION", help="The OLM to install if it has none."),
    click.option("--olm-manifests", metavar="DIR|URL", help="Where that OLM's manifests are."),
    click.option("--index-image", metavar="IMAGE", help="The opm image for the catalog's pod."),
)
_in_ci = together(
    click.option(
        "-j",
        "--jobs",
        type=click.IntRange(1, 64),
        metavar="N",
        help="Sandboxes to use at once.  [default: one for each CPU, up to 4]",
    ),
    click.option("--changed-since", metavar="REF", help="Only packages changed since a git ref."),
    click.option("--shard", metavar="I/N", help="Only the I-th of N parts, counted from 1."),
    click.option("--junit", type=_FILE, help="Also write the results as JUnit XML."),
    click.option(
        "--dump-dir",
        type=click.Path(file_okay=False, path_type=Path),
        metavar="DIR",
        help="Save the cluster's state and logs here after a failure, for `olmkit doctor`.  "
        "[default: olmkit-dumps beside the --junit file, without logs]",
    ),
)


@click.command(
    epilog=examples(
        "olmkit test ./bundle",
        "olmkit test operators/widget --k8s-version 1.29 --k8s-version 1.34",
        "olmkit test ./bundle --run 'go run ./cmd'",
        "olmkit test quay.io/example/widget-bundle:v1.2.0 --context kind-kind",
        "olmkit test operators --changed-since origin/main --junit results.xml",
    )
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
    shard: str | None,
    junit: Path | None,
    dump_dir: Path | None,
    output_format: str,
    **flags: Any,
) -> None:
    """Lint, install, upgrade and uninstall an operator.

    PATH is a bundle, a package with a folder for each version, a folder of packages, or a bundle
    image. The steps are lint, diff, catalog, cluster, olm, install, examples, run (with --run),
    upgrade and uninstall.

    They run on a throwaway sandbox, whose pods are simulated, unless --kubeconfig or --context
    names a cluster. The KUBECONFIG variable alone never does.
    """
    from olmkit.testing.runner import run_tests

    options = Options(
        shard=None if shard is None else Shard.parse(shard),
        dump_dir=dump_dir or (junit and junit.parent / "olmkit-dumps"),
        dump_logs=dump_dir is not None,
        **flags,
    )
    report = progress.run(run_tests(paths, options))
    _publish(report, junit, as_json=output_format == "json")
    if not report.passed:
        raise click.exceptions.Exit(2 if report.is_unreadable else 1)


def _publish(report: Report, junit: Path | None, *, as_json: bool) -> None:
    from olmkit.cli.printers import github
    from olmkit.cli.printers import junit as test_junit
    from olmkit.cli.printers import report as test_report

    if as_json:
        output.print_json(report)
    else:
        test_report.print_report(report)
    if junit:
        files.write(junit, test_junit.junit(report))
    github.publish(report, err=as_json)
