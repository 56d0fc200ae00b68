"""`olmkit bundle inspect`."""

from typing import Any

import click

from olmkit.cli.options import (
    JOBS,
    command,
    install_mode_option,
    olm_option,
    output_option,
    registry_options,
)
from olmkit.cli.printers.output import Output


@command(
    "olmkit bundle inspect ./bundle --install-mode OwnNamespace",
    "olmkit bundle inspect quay.io/acme/widget-bundle:v1.0.0 -n shop",
    "olmkit bundle inspect widget --catalog ./catalog --version 1.2.0 -o json",
)
@click.argument("reference", metavar="REF")
@click.option(
    "--catalog", metavar="REF", help="Take REF as a package of this catalog, a folder or an image."
)
@click.option("--channel", metavar="NAME", help="Show the newest version in this channel.")
@click.option("--version", metavar="VERSION", help="Show this version, or the bundle of this name.")
@click.option(
    "-n",
    "--namespace",
    metavar="NAME",
    help="Assume this namespace, and not the one that the CSV suggests or the package's name.",
)
@install_mode_option("The default is the one that `olmkit install` would choose.")
@olm_option("Show what this OLM would install.")
@registry_options
@output_option()
def inspect(reference: str, output: Output, **options: Any) -> None:
    """Show what an operator brings and may do, the dangerous first.

    It lists APIs, dependencies, images, rights, host access and webhooks, and needs no cluster.
    REF is a bundle's folder or image, a package folder, or a package of --catalog.
    """
    from olmkit.cli.printers import progress
    from olmkit.cli.printers.inspection import print_inspection
    from olmkit.inspection.sources import inspect_reference

    with progress.showing_progress():
        inspection = inspect_reference(reference, jobs=JOBS, **options)
    output.show(inspection, print_inspection)
