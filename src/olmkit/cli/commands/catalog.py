"""`olmkit catalog`, and those of its commands that only read a catalog."""

import os
import sys
from functools import partial
from typing import TYPE_CHECKING, Any

import click

from olmkit.cli.commands import catalog_edit, catalog_filter
from olmkit.cli.options import (
    JOBS,
    group,
    ignore_option,
    key_values,
    olm_option,
    output_option,
    registry_options,
    repeatable,
    strict_option,
)
from olmkit.cli.printers import catalog as printer
from olmkit.cli.printers import progress
from olmkit.cli.printers.bundle import print_pushed
from olmkit.cli.printers.output import Output, count, echo, print_findings
from olmkit.errors import OlmkitError
from olmkit.findings import has_errors, ignoring
from olmkit.oci.options import RegistryOptions

if TYPE_CHECKING:
    from olmkit.catalog.model import Catalog
    from olmkit.catalog.render.write import Format

_FOR_OPM = "This has no effect. It is accepted so that opm's command lines work."
_opm_option = partial(click.option, hidden=True, expose_value=False, help=_FOR_OPM)


@group(
    "olmkit catalog build operators/ --output-dir catalog",
    "olmkit catalog validate catalog",
    "olmkit catalog diff quay.io/acme/catalog:latest catalog",
    "olmkit catalog push catalog quay.io/acme/catalog:latest",
    commands=[
        catalog_edit.build,
        catalog_edit.add,
        catalog_edit.promote,
        catalog_edit.deprecate,
        catalog_edit.remove,
        catalog_filter.filter_,
        catalog_filter.images,
    ],
)
def catalog() -> None:
    """Build, edit, check, serve and push catalogs.

    A REF is a catalog's folder, file or image, a SQLite index, a template, a bundle's folder or
    image, a package folder, or - for standard input.
    """


@catalog.subcommand(
    "olmkit catalog render ./bundle -o yaml",
    "olmkit catalog render quay.io/operatorhubio/catalog:latest",
    "olmkit catalog render template.yaml --migrate",
)
@click.argument("references", metavar="REF...", nargs=-1, required=True)
@catalog_edit.format_option("-o", "--output", "format_", help="Print the stream in this format.")
@catalog_edit.render_options
@registry_options
def render(format_: "Format", **arguments: Any) -> None:
    """Print any REF as a stream of catalog objects."""
    from olmkit.catalog.load import sources
    from olmkit.catalog.render import write

    with progress.showing_progress():
        blobs = sources.render(**arguments, jobs=JOBS)
    sys.stdout.buffer.writelines(write.stream(blobs, format_))
    sys.stdout.buffer.flush()


@catalog.subcommand(
    "olmkit catalog validate catalog", "olmkit catalog validate catalog --check-images -o json"
)
@click.argument("reference", metavar="REF")
@click.option(
    "--check-images",
    is_flag=True,
    help="Also ask the registries for every bundle image and related image.",
)
@ignore_option
@output_option()
@registry_options
def validate(
    reference: str, check_images: bool, ignore: list[str], output: Output, registry: RegistryOptions
) -> None:
    """Report everything that is wrong with a catalog."""
    from olmkit.catalog.load.sources import inspect_catalog
    from olmkit.catalog.validate.report import report_on

    with progress.showing_progress():
        loaded, findings = inspect_catalog(reference, registry, jobs=JOBS)
        if check_images:
            from olmkit.catalog.validate.images import unpullable

            findings += unpullable(loaded, registry, related=True)
        report = report_on(loaded, findings, ignore=ignore)
    output.show(report, printer.print_report, passed=report.passed)


@catalog.subcommand(
    "olmkit catalog diff quay.io/acme/catalog:latest catalog",
    "olmkit catalog diff released/ catalog --olm v1 -o json",
)
@click.argument("old")
@click.argument("new")
@olm_option("Follow the upgrades by the rules of this OLM.")
@ignore_option
@strict_option
@output_option()
@registry_options
def diff(old: str, new: str, output: Output, registry: RegistryOptions, **flags: Any) -> None:
    """Tell whether a new catalog is safe for the users of the old.

    OLD and NEW are each any REF. Every version that OLD offers must still reach the head of its
    channel. A removed channel, a downgrade and a change to a published bundle are errors too. It
    also lists what is new.
    """
    from olmkit.lint.catalogs.diff import diff_catalogs

    if old == new == "-":
        raise click.UsageError("Only one of OLD and NEW can be standard input.")
    catalogs = _open(old, registry), _open(new, registry)
    with progress.showing_progress():
        result = diff_catalogs(*catalogs, registry=registry, **flags)
    output.show(result, lambda _: printer.print_diff(result, old, new), passed=result.passed)


@catalog.subcommand(
    "olmkit catalog graph catalog widget",
    "olmkit catalog graph catalog widget --from 1.0.0",
    "olmkit catalog graph operators/widget -o mermaid",
)
@click.argument("reference", metavar="REF")
@click.argument("package", required=False)
@click.option(
    "-p",
    "--package",
    "--package-name",
    "named",
    metavar="NAME",
    help="This is the same as PACKAGE.",
)
@click.option(
    "--channel",
    metavar="NAME",
    help="Draw only this channel. With --from, the default channel is drawn.",
)
@click.option(
    "--from",
    "start",
    metavar="VERSION",
    help="Show the upgrades that OLM would make from this version.",
)
@output_option("mermaid")
@registry_options
def graph(
    reference: str,
    package: str | None,
    named: str | None,
    channel: str | None,
    start: str | None,
    output: Output,
    registry: RegistryOptions,
) -> None:
    """Draw the upgrade graph of a package's channels."""
    from olmkit.catalog.channel_graph import select_graphs

    if package and named and package != named:
        raise click.UsageError(f"Name one package, not both {package!r} and {named!r}.")
    loaded = _open(reference, registry)
    graphs = select_graphs(loaded, package or named, channel, only_one=start is not None)
    steps = None if start is None else graphs[0].upgrade_path(start)
    path = None if steps is None else [edge.to_json() for edge in steps]
    findings = [finding for it in graphs for finding in it.downgrades()]
    document = {"channels": [it.to_json() for it in graphs], "path": path, "findings": findings}
    draw = printer.print_mermaid if output.format == "mermaid" else printer.print_graphs
    output.show(document, lambda _: draw(graphs, steps))
    if output.format != "json":
        print_findings(findings, err=True)


def default_host() -> str:
    """In a pod, where the kubelet sets this variable, clients cannot reach 127.0.0.1."""
    return "0.0.0.0" if os.environ.get("KUBERNETES_SERVICE_HOST") else "127.0.0.1"


@catalog.subcommand(
    "olmkit catalog serve catalog", "olmkit catalog serve catalog --host 0.0.0.0 -p 0"
)
@click.argument("reference", metavar="REF")
@click.option(
    "-p",
    "--port",
    type=click.IntRange(0, 65535),
    default=50051,
    show_default=True,
    help="Listen on this port. With 0 a free one is chosen.",
)
@click.option(
    "--host",
    default=default_host,
    metavar="ADDRESS",
    help="Listen on this address. The default is 127.0.0.1, or 0.0.0.0 inside a pod.",
)
@click.option("--cache-only", is_flag=True, hidden=True, help="Check the catalog, and stop.")
@_opm_option("--cache-dir", "-t", "--termination-log")
@_opm_option("--cache-enforce-integrity", "--debug", is_flag=True)
@registry_options
def serve(
    reference: str, port: int, host: str, cache_only: bool, registry: RegistryOptions
) -> None:
    """Serve a catalog over the registry gRPC API.

    There is no TLS and no authentication. It runs until it is interrupted.
    """
    import asyncio

    from olmkit.catalog.validate.report import require_valid
    from olmkit.registry_api.server import serving

    async def forever() -> None:
        async with serving(loaded, host=host, port=port) as bound:
            echo(f"Serving {count(len(loaded.packages), 'package')} on {host}:{bound}")
            await asyncio.Event().wait()

    loaded = require_valid(_open(reference, registry))
    if not cache_only:
        progress.run(forever())


@catalog.subcommand(
    "olmkit catalog push catalog quay.io/acme/catalog:latest",
    "olmkit catalog push catalog localhost:5000/catalog --base scratch --use-http",
)
@click.argument("reference", metavar="REF")
@click.argument("image")
@click.option(
    "--base-image",
    "--base",
    "base",
    metavar="IMAGE",
    help="Build on this image, which needs /bin/opm, or on `scratch` for the catalog alone. "
    "The default is a release of quay.io/operator-framework/opm, by digest.",
)
@repeatable(
    "-l",
    "--label",
    "labels",
    metavar="KEY=VALUE",
    parse=key_values,
    help="Give the image this label.",
)
@click.option("--overwrite", is_flag=True, help="Move the tag even if it names no catalog.")
@ignore_option
@output_option()
@registry_options
def push(
    reference: str, ignore: list[str], output: Output, registry: RegistryOptions, **flags: Any
) -> None:
    """Push a catalog as an image for a CatalogSource.

    It prints the image by digest. It pushes nothing unless the registries have the image of
    every bundle.
    """
    from olmkit.catalog.image import push_catalog
    from olmkit.catalog.validate.images import unpullable
    from olmkit.catalog.validate.report import require_valid, upstream_findings
    from olmkit.oci.reference import Reference

    Reference.parse(flags["image"])
    loaded = require_valid(_open(reference, registry))
    findings = ignoring(upstream_findings(loaded), ignore)
    if not has_errors(findings):
        with progress.showing_progress():
            findings += ignoring(unpullable(loaded, registry, related=False), ignore)
    if has_errors(findings):
        message = "the catalog did not pass its checks, so it was not pushed"
        raise OlmkitError(message, findings=findings)
    pinned = progress.run(push_catalog(loaded, registry, **flags))
    output.show({"image": pinned, "findings": findings}, lambda _: print_pushed(pinned, findings))


def _open(reference: str, registry: RegistryOptions) -> "Catalog":
    from olmkit.catalog.load.sources import open_catalog

    with progress.showing_progress():
        return open_catalog(reference, registry, jobs=JOBS)
