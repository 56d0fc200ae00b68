"""`olmkit catalog filter` and `images`, which say what an air-gapped site needs."""

from collections.abc import Sequence
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING

import click

from olmkit.cli.commands.catalog_edit import format_option, output_dir_option
from olmkit.cli.options import (
    JOBS,
    command,
    output_option,
    registry_options,
    repeatable,
)
from olmkit.cli.printers import progress
from olmkit.cli.printers.output import Output, count, echo, print_findings, style
from olmkit.oci.options import RegistryOptions

if TYPE_CHECKING:
    from olmkit.catalog.render.write import Format
    from olmkit.mirror.filter import Filtered
    from olmkit.mirror.selection import Selection


def _selections(texts: Sequence[str]) -> list["Selection"]:
    from olmkit.mirror.selection import Selection

    return [Selection.parse(text) for text in texts]


package_option = partial(
    repeatable,
    "-p",
    "--package",
    "selections",
    parse=_selections,
    metavar="NAME[:CHANNEL][@RANGE]",
    help="Take these versions of a package, and what they require. Without a range, take the "
    "head of each channel.",
)


def print_adjustments(filtered: "Filtered") -> None:
    """Say what the catalog holds beyond the selection, and what it lacks."""
    for line in (*filtered.added, *filtered.changes):
        echo(line)
    print_findings(filtered.findings)


@command(
    "olmkit catalog filter catalog --package widget --output-dir small",
    "olmkit catalog filter quay.io/acme/catalog:latest --output-dir small \\\n"
    "    --package 'widget:stable@>=1.2.0' --package gadget",
    name="filter",
)
@click.argument("reference", metavar="REF")
@package_option(required=True)
@output_dir_option
@format_option("--format", "format_", help="Write the catalog's files in this format.")
@click.option("--overwrite", is_flag=True, help="Replace another catalog that is in the folder.")
@output_option()
@registry_options
def filter_(
    reference: str,
    selections: list["Selection"],
    output_dir: Path,
    format_: "Format",
    overwrite: bool,
    output: Output,
    registry: RegistryOptions,
) -> None:
    """Keep some packages of a catalog, and what they need.

    The result is valid, each version in it can be upgraded to the head of its channel, and the
    dependencies of each are there. It says what it added for that, and why.
    """
    from olmkit.catalog.load.sources import open_catalog
    from olmkit.mirror.filter import filter_catalog
    from olmkit.mirror.filtered_folder import require_apart, save

    with progress.showing_progress():
        source = open_catalog(reference, registry, jobs=JOBS)
        require_apart(source, output_dir)
        filtered = filter_catalog(source, selections)
        save(filtered.catalog, output_dir, format_, overwrite=overwrite)

    def print_text(_: object) -> None:
        print_adjustments(filtered)
        packages = filtered.catalog.packages.values()
        bundles = count(sum(len(package.bundles) for package in packages), "bundle")
        echo(style(f"Wrote {output_dir}:", "good"), f"{count(len(packages), 'package')}, {bundles}")

    output.show({"passed": True, "directory": output_dir} | filtered.to_json(), print_text)


@command("olmkit catalog images catalog", "olmkit catalog images ./bundle -o json")
@click.argument("reference", metavar="REF")
@package_option()
@output_option()
@registry_options
def images(
    reference: str, selections: list["Selection"], output: Output, registry: RegistryOptions
) -> None:
    """List the images of a catalog's bundles, or of one bundle.

    These are the bundles' own images, those of their containers, and their related images.
    """
    from olmkit.catalog.load.sources import open_catalog, render
    from olmkit.catalog.model import Catalog
    from olmkit.catalog.references import catalog_images
    from olmkit.mirror.filter import filter_catalog

    with progress.showing_progress():
        if selections:
            filtered = filter_catalog(open_catalog(reference, registry, jobs=JOBS), selections)
            print_findings(filtered.findings, err=True)
            catalog = filtered.catalog
        else:  # as a catalog, a bundle that names no channel would be left out
            catalog = Catalog.of(render([reference], registry, jobs=JOBS))
        names = catalog_images(catalog)

    def print_text(_: object) -> None:
        for name in names:
            echo(name)

    output.show({"images": names}, print_text)
