"""`olmkit catalog`, and those of its commands that only read a catalog."""

import os
import sys
from typing import TYPE_CHECKING

import click

from olmkit.cli.commands import catalog_edit
from olmkit.cli.commands.catalog_options import JOBS, render_options
from olmkit.cli.options import as_mapping, examples, ignore_option, output_option
from olmkit.cli.printers import output, progress
from olmkit.cli.registry import registry_options
from olmkit.errors import OlmkitError
from olmkit.findings import has_errors, ignoring

if TYPE_CHECKING:
    from olmkit.catalog.model import Catalog
    from olmkit.catalog.render.options import RenderOptions
    from olmkit.catalog.render.write import Format
    from olmkit.oci.options import RegistryOptions


@click.group(
    commands=[catalog_edit.build, catalog_edit.add, catalog_edit.remove],
    epilog=examples(
        "olmkit catalog build operators/ --output-dir catalog",
        "olmkit catalog validate catalog",
        "olmkit catalog push catalog quay.io/acme/catalog:latest",
    ),
)
def catalog() -> None:
    """Build, edit, check, serve and push catalogs.

    A REF is a catalog's folder, file or image, a SQLite index, a template, a bundle's folder or
    image, a package folder, or - for standard input.
    """


@catalog.command(
    epilog=examples(
        "olmkit catalog render ./bundle -o yaml",
        "olmkit catalog render quay.io/operatorhubio/catalog:latest",
        "olmkit catalog render template.yaml --migrate-level bundle-object-to-csv-metadata",
    )
)
@click.argument("references", metavar="REF...", nargs=-1, required=True)
@click.option(
    "-o",
    "--output",
    "format_",
    type=click.Choice(["json", "yaml"]),
    default="json",
    show_default=True,
    help="The format of the stream.",
)
@render_options
@registry_options
def render(
    references: tuple[str, ...],
    format_: "Format",
    options: "RenderOptions",
    registry: "RegistryOptions",
) -> None:
    """Print any REF as a stream of catalog objects."""
    from olmkit.catalog.load import sources
    from olmkit.catalog.render import write

    with progress.showing_progress():
        blobs = sources.render(references, registry, options, jobs=JOBS)
    sys.stdout.buffer.writelines(write.stream(blobs, format_))
    sys.stdout.buffer.flush()


@catalog.command(
    epilog=examples("olmkit catalog validate catalog", "olmkit catalog validate catalog -o json")
)
@click.argument("reference", metavar="REF")
@ignore_option()
@output_option()
@registry_options
def validate(
    reference: str, ignore: list[str], output_format: str, registry: "RegistryOptions"
) -> None:
    """Report every fault of a catalog at once."""
    from olmkit.catalog.load.sources import inspect_catalog
    from olmkit.catalog.validate.report import report_on

    with progress.showing_progress():
        report = report_on(*inspect_catalog(reference, registry, jobs=JOBS), ignore=ignore)
    if output_format == "json":
        output.print_json(report)
    else:
        output.print_findings(report.findings)
        size = [output.count(report.packages, "package"), output.count(report.bundles, "bundle")]
        catalog_edit.print_verdict("Valid" if report.passed else "Invalid", size, report.findings)
    sys.exit(0 if report.passed else 1)


@catalog.command(
    epilog=examples(
        "olmkit catalog graph catalog widget",
        "olmkit catalog graph catalog widget --from 1.0.0",
        "olmkit catalog graph operators/widget -o mermaid",
    )
)
@click.argument("reference", metavar="REF")
@click.argument("package", required=False)
@click.option("-p", "--package", "--package-name", "named", metavar="NAME", help="As PACKAGE.")
@click.option("--channel", metavar="NAME", help="Default: all, or with --from the default one.")
@click.option("--from", "start", metavar="VERSION", help="Show the upgrades that OLM would make.")
@output_option("mermaid")
@registry_options
def graph(
    reference: str,
    package: str | None,
    named: str | None,
    channel: str | None,
    start: str | None,
    output_format: str,
    registry: "RegistryOptions",
) -> None:
    """Draw the upgrade graph of a package's channels."""
    from olmkit.catalog.load.sources import open_catalog
    from olmkit.catalog.routes import select_graphs
    from olmkit.cli.printers.graph import print_graphs

    if package and named and package != named:
        raise click.UsageError(f"Name one package, not both {package} and {named}.")
    with progress.showing_progress():
        loaded = open_catalog(reference, registry, jobs=JOBS)
    graphs = select_graphs(loaded, package or named, channel, only_one=start is not None)
    print_graphs(graphs, None if start is None else graphs[0].route(start), output_format)


def default_host() -> str:
    """A pod is reached only by its own address. The kubelet sets this variable in every one."""
    return "0.0.0.0" if os.environ.get("KUBERNETES_SERVICE_HOST") else "127.0.0.1"


@catalog.command(
    epilog=examples(
        "olmkit catalog serve catalog", "olmkit catalog serve catalog --host 0.0.0.0 -p 0"
    )
)
@click.argument("reference", metavar="REF")
@click.option(
    "-p",
    "--port",
    type=click.IntRange(0, 65535),
    default=50051,
    show_default=True,
    help="The port to listen on; 0 takes a free one.",
)
@click.option(
    "--host",
    default=default_host,
    metavar="ADDRESS",
    help="The address to listen on. Default: 127.0.0.1, or inside a pod 0.0.0.0.",
)
# opm's flags for its cache and logs, so that its command lines work. There is no cache here.
@click.option("--cache-only", is_flag=True, hidden=True)
@click.option("--cache-dir", "-t", "--termination-log", hidden=True, expose_value=False)
@click.option("--cache-enforce-integrity", "--debug", is_flag=True, hidden=True, expose_value=False)
@registry_options
def serve(
    reference: str, port: int, host: str, cache_only: bool, registry: "RegistryOptions"
) -> None:
    """Serve a catalog over the registry gRPC API.

    There is no TLS and no authentication. It runs until it is interrupted.
    """
    import asyncio

    from olmkit.registry_api.server import serving

    async def forever() -> None:
        async with serving(loaded, host=host, port=port) as bound:
            size = output.count(len(loaded.packages), "package")
            output.echo(f"Serving {size} on {output.plain(host)}:{bound}")
            await asyncio.Event().wait()

    loaded = _open_valid(reference, registry)
    if not cache_only:
        progress.run(forever())


@catalog.command(
    epilog=examples(
        "olmkit catalog push catalog quay.io/acme/catalog:latest",
        "olmkit catalog push catalog localhost:5000/catalog:1 --base-image scratch --use-http",
    )
)
@click.argument("reference", metavar="REF")
@click.argument("image")
@click.option(
    "--base-image",
    "--base",
    "base",
    metavar="IMAGE",
    help="An image with /bin/opm, or `scratch` for the catalog alone. Default: a release of "
    "quay.io/operator-framework/opm, by digest.",
)
@click.option("-l", "--label", "labels", metavar="KEY=VALUE", multiple=True, help="Repeatable.")
@click.option("--overwrite", is_flag=True, help="Move the tag even if it names no catalog.")
@ignore_option()
@output_option()
@registry_options
def push(
    reference: str,
    image: str,
    base: str | None,
    labels: tuple[str, ...],
    overwrite: bool,
    ignore: list[str],
    output_format: str,
    registry: "RegistryOptions",
) -> None:
    """Push a catalog as an image for a CatalogSource.

    It prints the image by digest.
    """
    from olmkit.catalog.image import opm_image, push_catalog
    from olmkit.catalog.render.inline import size_findings
    from olmkit.oci.registry import Registries

    if not all(key and sign for key, sign, _ in (label.partition("=") for label in labels)):
        raise click.BadParameter("write it as KEY=VALUE", param_hint="--label")
    extra = as_mapping((label.partition("=")[::2] for label in labels), option="--label")

    async def send() -> str:
        async with Registries(registry) as registries:
            return str(
                await push_catalog(
                    registries,
                    loaded,
                    image,
                    base=base or opm_image(),
                    labels=extra,
                    overwrite=overwrite,
                )
            )

    loaded = _open_valid(reference, registry)
    findings = ignoring(size_findings(loaded), ignore)
    if has_errors(findings):
        message = "upstream OLM could not install from the catalog, so it was not pushed"
        raise OlmkitError(message, findings=findings)
    pinned = progress.run(send())
    if output_format == "json":
        output.print_json({"image": pinned, "findings": findings})
    else:
        output.print_findings(findings, err=True)
        output.echo(pinned)


def _open_valid(reference: str, registry: "RegistryOptions") -> "Catalog":
    from olmkit.catalog.load.sources import open_catalog
    from olmkit.catalog.validate.report import require_valid

    with progress.showing_progress():
        return require_valid(open_catalog(reference, registry, jobs=JOBS))
