"""`olmkit bundle`: validate, diff and push."""

import os
from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from olmkit.cli.commands.bundle_generate import generate
from olmkit.cli.options import (
    as_mapping,
    examples,
    ignore_option,
    output_option,
    strict_option,
    together,
)
from olmkit.cli.printers import output
from olmkit.cli.registry import registry_options
from olmkit.errors import OlmkitError
from olmkit.findings import has_errors, ignoring
from olmkit.oci.options import RegistryOptions

if TYPE_CHECKING:
    from olmkit.lint.report import Report


@click.group(epilog=examples("olmkit bundle validate ./bundle", "olmkit bundle diff 1.0.0 1.1.0"))
def bundle() -> None:
    """Validate, compare, generate and push bundles."""


bundle.add_command(generate)


def _pairs(_: click.Context, __: click.Parameter, values: tuple[str, ...]) -> dict[str, str]:
    pairs = [pair.partition("=") for value in values for pair in value.split(",")]
    if not all(sign for _, sign, _ in pairs):
        raise click.BadParameter("write it as KEY=VALUE, such as k8s-version=1.34")
    return as_mapping((key, value) for key, _, value in pairs)


_verdict_options: Callable[[Callable[..., Any]], Callable[..., Any]] = together(
    ignore_option("Drop findings with this id."), strict_option
)


@bundle.command(
    epilog=examples(
        "olmkit bundle validate ./bundle",
        "olmkit bundle validate ./bundle --k8s-version 1.34 --strict",
        "olmkit bundle validate ./bundle --select-optional suite=operatorframework",
        "olmkit bundle validate quay.io/example/widget-bundle:v1.0.0 -o json",
    )
)
@click.argument("references", nargs=-1, metavar="REF...")
@click.option("--k8s-version", metavar="VERSION", help="Fail on APIs that this version lacks.")
@_verdict_options
@click.option("--select-optional", metavar="SELECTOR", default="", help="Also run these suites.")
@click.option("--list-optional", is_flag=True, help="List the optional suites, and stop.")
@click.option(
    "--optional-values",
    multiple=True,
    metavar="KEY=VALUE",
    callback=_pairs,
    help="Settings for the suites: k8s-version, index-path.",
)
@click.option("--alpha-select-external", metavar="A:B", default="", help="Also run these programs.")
@click.option(
    "-b",
    "--image-builder",
    type=click.Choice(["docker", "podman", "none"]),
    expose_value=False,
    help="Ignored: images are pulled with no container engine.",
)
@registry_options
@output_option("json-alpha1")
def validate(
    references: tuple[str, ...],
    select_optional: str,
    list_optional: bool,
    optional_values: dict[str, str],
    alpha_select_external: str,
    output_format: str,
    **options: Any,
) -> None:
    """Find what OLM or the API server would refuse, and what no cluster could run.

    REF is a bundle's folder or image, or a package folder, whose every version is checked.
    """
    from olmkit.lint import suites
    from olmkit.lint import validate as checks

    if list_optional:
        rows = (
            (s.name, ",".join(map("=".join, s.labels.items())), s.description)
            for s in suites.SUITES
        )
        output.print_table(("NAME", "LABELS", "DESCRIPTION"), rows)
        return
    if not references:
        raise click.UsageError("Name a bundle's folder or image.")
    with _progress_of_pulls(*references):
        report = checks.validate(
            *references,
            select=select_optional,
            values=optional_values,
            external=list(filter(None, alpha_select_external.split(os.pathsep))),
            jobs=os.cpu_count() or 1,
            **options,
        )
    what = report.bundles[0] if len(report.bundles) == 1 else f"{len(report.bundles)} bundles"
    _finish(report, what, output_format)


@bundle.command(
    epilog=examples(
        "olmkit bundle diff widget/1.0.0 widget/1.1.0",
        "olmkit bundle diff quay.io/example/widget-bundle:v1.0.0 ./bundle --strict",
    )
)
@click.argument("old")
@click.argument("new")
@_verdict_options
@registry_options
@output_option()
def diff(old: str, new: str, output_format: str, **options: Any) -> None:
    """Tell whether OLD can be upgraded to NEW, and what that changes.

    Each is a bundle's folder or image.
    """
    from olmkit.lint import diff as checks

    with _progress_of_pulls(old, new):
        report = checks.diff(old, new, **options)
    _finish(report, f"{old} to {new}", output_format)


@bundle.command(epilog=examples("olmkit bundle push ./bundle quay.io/example/widget-bundle:v1.0.0"))
@click.argument("folder", metavar="DIR", type=click.Path(path_type=Path))
@click.argument("image", metavar="REF")
@click.option("--overwrite", is_flag=True, help="Move the tag even if it names another image.")
@ignore_option("Push in spite of the errors with this id.")
@registry_options
@output_option()
def push(
    folder: Path,
    image: str,
    overwrite: bool,
    ignore: list[str],
    registry: RegistryOptions,
    output_format: str,
) -> None:
    """Validate a bundle and push it as an image, with no container engine.

    It prints the image pinned by digest. The same files always give the same digest.
    """
    from olmkit.bundle.load import load_bundle
    from olmkit.bundle.push import push_bundle
    from olmkit.cli.printers import progress
    from olmkit.lint.validate import validate_bundle

    loaded = load_bundle(folder)
    errors = (finding for finding in validate_bundle(loaded) if finding.severity == "error")
    findings = ignoring(errors, ignore)
    if has_errors(findings):
        message = "the bundle was not pushed; correct its errors, or accept them with --ignore ID"
        raise OlmkitError(message, findings=findings)
    pinned = progress.run(push_bundle(loaded, image, registry, overwrite=overwrite))
    if output_format == "json":
        accepted = findings
        output.print_json({"image": str(pinned), "digest": pinned.digest, "findings": accepted})
    else:
        output.print_findings(findings, err=True)
        output.echo(str(pinned))


def _progress_of_pulls(*references: str) -> AbstractContextManager[None]:
    """Folders are checked in less time than the live view takes to load."""
    if all(Path(reference).exists() for reference in references):
        return nullcontext()
    from olmkit.cli.printers import progress

    return progress.showing_progress()


def _finish(report: "Report", what: str, output_format: str) -> None:
    if output_format == "text":
        output.print_findings(report.findings)
        verdict = (
            output.style("passed", "good") if report.passed else output.style("failed", "error")
        )
        severities = [finding.severity for finding in report.findings]
        counts = (output.count(severities.count(name), name) for name in ("error", "warning"))
        output.echo(f"{output.plain(what)}: {verdict}, with {' and '.join(counts)}")
    else:
        output.print_json(report if output_format == "json" else report.to_sdk_json())
    if not report.passed:
        raise click.exceptions.Exit(1)
