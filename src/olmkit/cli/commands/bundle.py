"""`olmkit bundle`: validate, diff, render and push."""

import os
from contextlib import AbstractContextManager, nullcontext
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from olmkit.cli.commands.generate import generate
from olmkit.cli.commands.inspect import inspect
from olmkit.cli.options import (
    PATH,
    comma_separated,
    group,
    ignore_option,
    key_values,
    olm_option,
    openshift_option,
    output_option,
    registry_options,
    repeatable,
    strict_option,
)
from olmkit.cli.printers import bundle as printer
from olmkit.cli.printers.output import Output, print_table
from olmkit.errors import OlmkitError
from olmkit.findings import has_errors, ignoring

if TYPE_CHECKING:
    from olmkit.lint.report import Report


@group("olmkit bundle validate ./bundle", "olmkit bundle diff 1.0.0 1.1.0")
def bundle() -> None:
    """Validate, compare, render, generate and push bundles."""


bundle.add_command(generate)
bundle.add_command(inspect)


@bundle.subcommand(
    "olmkit bundle validate ./bundle",
    "olmkit bundle validate operators/widget --only-newest",
    "olmkit bundle validate ./bundle --olm v1",
    "olmkit bundle validate ./bundle --k8s-version 1.34 --strict",
    "olmkit bundle validate ./bundle --openshift 4.19",
    "olmkit bundle validate ./bundle --select-optional suite=operatorframework",
    "olmkit bundle validate quay.io/acme/widget-bundle:v1.0.0 -o json",
)
@click.argument("references", nargs=-1, metavar="REF...")
@olm_option("Check by the rules of this OLM.")
@click.option("--k8s-version", metavar="VERSION", help="Fail on APIs that this Kubernetes lacks.")
@openshift_option("Also check that it installs and runs on this release of OpenShift.")
@click.option(
    "--only-newest",
    is_flag=True,
    help="In a package folder, check the package and only its newest bundle.",
)
@ignore_option
@strict_option
@click.option(
    "--select-optional",
    "select",
    metavar="SELECTOR",
    default="",
    help="Also run the optional suites whose labels match.",
)
@click.option("--list-optional", is_flag=True, help="List the optional suites, and stop.")
@repeatable(
    "--optional-values",
    "values",
    metavar="KEY=VALUE",
    parse=lambda values: key_values(comma_separated(values)),
    help="Set k8s-version or index-path for the optional suites.",
)
@click.option("--alpha-select-external", metavar="A:B", default="", help="Also run these programs.")
@click.option(
    "-b",
    "--image-builder",
    type=click.Choice(["docker", "podman", "none"]),
    expose_value=False,
    help="This has no effect, because images are pulled with no container engine.",
)
@registry_options
@output_option("json-alpha1")
def validate(
    references: tuple[str, ...], list_optional: bool, output: Output, **options: Any
) -> None:
    """Find what would keep a bundle from installing or running.

    It reports what OLM or the API server would refuse, and what no cluster could run. REF is a
    bundle's folder or image, or a package folder. That is checked as OperatorHub's pipeline
    checks it, and so is each of its versions.
    """
    from olmkit.lint import suites
    from olmkit.lint import validate as checks

    if list_optional:
        rows = (
            (s.name, ",".join(map("=".join, s.labels.items())), s.description)
            for s in suites.SUITES
        )
        print_table(("NAME", "LABELS", "DESCRIPTION"), rows)
        return
    if not references:
        raise click.UsageError("Name a bundle's folder or image.")
    external = list(filter(None, options.pop("alpha_select_external").split(os.pathsep)))
    with _progress_of_pulls(*references):
        report = checks.validate(
            *references, external=external, jobs=os.cpu_count() or 1, **options
        )
    what = report.bundles[0] if len(report.bundles) == 1 else f"{len(report.bundles)} bundles"
    _show(report, what, output)


@bundle.subcommand(
    "olmkit bundle diff widget/1.0.0 widget/1.1.0",
    "olmkit bundle diff --olm v1 widget/1.0.0 widget/1.1.0",
    "olmkit bundle diff quay.io/acme/widget-bundle:v1.0.0 ./bundle --strict",
)
@click.argument("old")
@click.argument("new")
@olm_option("Check by the rules of this OLM.")
@ignore_option
@strict_option
@registry_options
@output_option()
def diff(old: str, new: str, output: Output, **options: Any) -> None:
    """Tell whether OLD can be upgraded to NEW, and what that changes.

    Each is a bundle's folder or image.
    """
    from olmkit.lint import diff as checks

    with _progress_of_pulls(old, new):
        report = checks.diff(old, new, **options)
    _show(report, f"{old} to {new}", output)


@bundle.subcommand(
    "olmkit bundle render ./bundle -n widget | kubectl apply --server-side -f -",
    "olmkit bundle render ./bundle -n widget --installer-rbac",
)
@click.argument("reference", metavar="REF")
@click.option(
    "-n", "--namespace", metavar="NAME", required=True, help="Put the operator in this namespace."
)
@click.option(
    "--installer-rbac",
    is_flag=True,
    help="Print instead the least account that OLM v1 needs before v1.11.0 to install them.",
)
@registry_options
@output_option()
def render(reference: str, output: Output, **options: Any) -> None:
    """Print the plain manifests that OLM v1 would apply.

    REF is a bundle's folder or image. The namespace is not among the manifests, and a bundle with
    webhooks needs cert-manager.
    """
    from olmkit.lint.v1.render import render_manifests

    with _progress_of_pulls(reference):
        objects, findings = render_manifests(reference, **options)
    printer.print_rendered(objects, findings, as_json=output.is_json)


@bundle.subcommand("olmkit bundle push ./bundle quay.io/acme/widget-bundle:v1.0.0")
@click.argument("folder", metavar="DIR", type=PATH)
@click.argument("image", metavar="REF")
@click.option("--overwrite", is_flag=True, help="Move the tag even if it names another image.")
@ignore_option
@registry_options
@output_option()
def push(folder: Path, image: str, ignore: list[str], output: Output, **flags: Any) -> None:
    """Validate a bundle, and push it as an image.

    It needs no container engine, and prints the image pinned by digest. The same files always
    give the same digest.
    """
    from olmkit.bundle.image import push_bundle
    from olmkit.bundle.load import load_bundle
    from olmkit.cli.printers import progress
    from olmkit.lint.validate import validate_bundle

    loaded = load_bundle(folder)
    errors = (finding for finding in validate_bundle(loaded) if finding.severity == "error")
    findings = ignoring(errors, ignore)
    if has_errors(findings):
        message = "the bundle was not pushed; correct its errors, or accept them with --ignore ID"
        raise OlmkitError(message, findings=findings)
    pinned = progress.run(push_bundle(loaded, image, flags.pop("registry"), **flags))
    document = {"image": pinned, "digest": pinned.digest, "findings": findings}
    output.show(document, lambda _: printer.print_pushed(pinned, findings))


def _progress_of_pulls(*references: str) -> AbstractContextManager[None]:
    """Folders are checked in less time than the live view takes to load."""
    if all(Path(reference).exists() for reference in references):
        return nullcontext()
    from olmkit.cli.printers import progress

    return progress.showing_progress()


def _show(report: "Report", subject: str, output: Output) -> None:
    document = report.to_sdk_json() if output.format == "json-alpha1" else report
    output.show(document, lambda _: printer.print_report(report, subject), passed=report.passed)
