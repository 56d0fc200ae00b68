"""The catalog commands that write a catalog folder."""

from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from olmkit.api.graph import MODES
from olmkit.cli.options import (
    JOBS,
    PATH,
    OutputPath,
    command,
    ignore_option,
    jobs_option,
    option_group,
    output_option,
    registry_options,
    repeatable,
)
from olmkit.cli.printers import catalog as printer
from olmkit.cli.printers import progress
from olmkit.cli.printers.output import Output
from olmkit.oci.options import RegistryOptions

if TYPE_CHECKING:
    from olmkit.catalog.render.blobs import RenderOptions

_TO_CSV_METADATA = "bundle-object-to-csv-metadata"


def _render_options(image_template: str, migrate_level: str, migrate: bool) -> "RenderOptions":
    from olmkit.catalog.render.blobs import RenderOptions

    return RenderOptions(image_template, migrate or migrate_level == _TO_CSV_METADATA)


render_options = option_group(
    "options",
    _render_options,
    click.option(
        "--image-template",
        "--alpha-image-ref-template",
        metavar="TEMPLATE",
        default="",
        help="Give each bundle folder this image, which may use {{.Package}}, {{.Name}} and "
        "{{.Version}}.",
    ),
    click.option(
        "--migrate-level",
        type=click.Choice(["none", _TO_CSV_METADATA]),
        default="none",
        help="Give bundles that have an image a summary of the CSV in place of their manifests.",
    ),
    click.option("--migrate", is_flag=True, help="Use the highest --migrate-level."),
)
format_option = partial(
    click.option, type=click.Choice(["json", "yaml"]), default="json", show_default=True
)
_channels = partial(repeatable, "--channel", "channels", metavar="NAME")
_default_channel = click.option(
    "--default-channel", metavar="NAME", default="", help="Make this the default channel."
)


@command(
    "olmkit catalog build operators/ --output-dir catalog",
    "olmkit catalog build operators/widget --output-dir catalog --format yaml \\\n"
    "    --image-template 'quay.io/acme/{{.Package}}-bundle:v{{.Version}}'",
)
@click.argument("paths", metavar="PATH...", nargs=-1, required=True, type=PATH)
@click.option(
    "--output-dir",
    type=OutputPath(),
    required=True,
    metavar="DIR",
    help="Write the catalog to this folder.",
)
@format_option("--format", "format_", help="Write the catalog's files in this format.")
@jobs_option(
    default=JOBS,
    metavar="N",
    help="Parse bundles in this many processes. The default is one for each CPU, up to 4.",
)
@click.option(
    "--overwrite", is_flag=True, help="Drop whatever was added to a package's file by hand."
)
@ignore_option
@render_options
@output_option()
def build(output_dir: Path, overwrite: bool, output: Output, **flags: Any) -> None:
    """Build a file-based catalog from package folders.

    A PATH is a bundle, a package or a folder of packages. Upgrade edges follow the `updateGraph`
    of each package's ci.yaml. After an error nothing is written; `--ignore bundle-invalid` leaves
    a broken bundle out, and builds the rest.
    """
    from olmkit.catalog.edit.build import CONTENT_DROPPED, build_catalog

    if overwrite:
        flags["ignore"].append(CONTENT_DROPPED)
    with progress.showing_progress():
        built = build_catalog(directory=output_dir, **flags)
    output.show(built, printer.print_built, passed=built.passed)


@command(
    "olmkit catalog add catalog quay.io/acme/widget-bundle:v1.2.0",
    "olmkit catalog add catalog ./bundle --channel fast --mode semver",
)
@click.argument("root", metavar="CATALOG", type=OutputPath())
@click.argument("references", metavar="BUNDLE...", nargs=-1, required=True)
@_channels(help="List the bundle in this channel, and not in those that it names.")
@_default_channel
@click.option(
    "--mode",
    type=click.Choice(MODES),
    help="Derive the upgrade edges in this way. By default the package's ci.yaml decides, and "
    "without one the CSV's own edges are used.",
)
@click.option("--replaces", metavar="NAME", help="Replace this bundle, whatever the CSV says.")
@click.option("--overwrite", is_flag=True, help="Replace a different bundle of the same name.")
@ignore_option
@render_options
@output_option()
@registry_options
def add(
    root: Path, references: tuple[str, ...], output: Output, registry: RegistryOptions, **flags: Any
) -> None:
    """Add bundle folders or images to a new or existing catalog."""
    from olmkit.catalog.edit.bundles import add_bundles
    from olmkit.catalog.load.sources import open_bundles

    with progress.showing_progress():
        edited = add_bundles(root, open_bundles(references, registry), **flags)
    output.show(edited, printer.print_edited)


@command(
    "olmkit catalog remove catalog widget.v1.1.0",
    "olmkit catalog remove catalog widget --channel alpha",
    "olmkit catalog remove catalog widget",
)
@click.argument("root", metavar="CATALOG", type=OutputPath())
@click.argument("names", metavar="NAME...", nargs=-1, required=True)
@_channels(help="Take a bundle out of only this channel, or remove this channel of a package.")
@_default_channel
@output_option()
def remove(root: Path, names: tuple[str, ...], output: Output, **flags: Any) -> None:
    """Remove bundles, channels or packages from a catalog folder.

    A removed bundle's successor takes over its edges and skips it, so that clusters which run it
    can still upgrade.
    """
    from olmkit.catalog.edit import bundles as edit

    with progress.showing_progress():
        edited = edit.remove(root, names, **flags)
    output.show(edited, printer.print_edited)
