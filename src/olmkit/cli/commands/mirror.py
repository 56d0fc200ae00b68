"""`olmkit mirror`, which carries catalogs and their images into an air gap."""

from typing import Any

import click

from olmkit.cli.commands.catalog_filter import package_option
from olmkit.cli.options import (
    PATH,
    command,
    dry_run_option,
    output_option,
    registry_options,
    repeatable,
)
from olmkit.cli.printers import progress
from olmkit.cli.printers.mirror import print_report
from olmkit.cli.printers.output import Output


@command(
    "olmkit mirror quay.io/acme/catalog:latest file://kit --package widget",
    "olmkit mirror file://kit registry.example.com/mirror",
    "olmkit mirror --config imageset.yaml file://kit --include-olm v0.46.0",
)
@click.argument("places", metavar="[SOURCE] DEST", nargs=-1, required=True)
@package_option()
@click.option(
    "-c",
    "--config",
    type=PATH,
    metavar="FILE",
    help="Mirror the operators and additional images of this ImageSetConfiguration of oc-mirror.",
)
@repeatable(
    "--include-olm", metavar="VERSION", help="Also carry the manifests and images of this OLM."
)
@click.option(
    "--olm-manifests", metavar="DIR|URL", help="Read that OLM's manifests from here, not GitHub."
)
@click.option(
    "--base-image",
    "--base",
    metavar="IMAGE",
    help="Build the catalog's image on this one, which needs /bin/opm, or on `scratch`. The "
    "default is the catalog's own image, or for a folder the opm image.",
)
@click.option(
    "--replace", is_flag=True, help="Drop from DEST's catalog what this run does not select."
)
@click.option(
    "--output-dir",
    type=PATH,
    default="cluster-resources",
    show_default=True,
    metavar="DIR",
    help="Write the catalog's objects and the mirror settings here, if DEST is a registry.",
)
@click.option(
    "-n",
    "--namespace",
    metavar="NAME",
    default="olm",
    show_default=True,
    help="Put the CatalogSource in this namespace. OpenShift's is openshift-marketplace.",
)
@dry_run_option
@output_option()
@registry_options
def mirror(places: tuple[str, ...], output: Output, **flags: Any) -> None:
    """Copy a catalog and its images to a registry or a folder.

    SOURCE is a catalog's image or folder, or file://DIR from an earlier run. Without --package
    the whole catalog is copied. DEST is HOST/PREFIX, or file://DIR for an OCI layout.

    Every platform is copied byte for byte, so digests hold. What DEST has is skipped, and a run
    that was stopped goes on where it was.
    """
    from olmkit.mirror import run

    *sources, destination = places
    if len(sources) > 1 or not (sources or flags["config"] or flags["include_olm"]):
        raise click.UsageError("Name a SOURCE and a DEST, or with --config only a DEST.")
    options = run.Options(**flags)
    report = progress.run(run.mirror(next(iter(sources), None), destination, options))
    output.show(report, lambda _: print_report(report, options), passed=report.passed)
