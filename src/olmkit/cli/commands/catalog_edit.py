"""The catalog commands that write a catalog folder."""

from collections.abc import Sequence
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
from olmkit.errors import InputError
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
output_dir_option = click.option(
    "--output-dir",
    type=OutputPath(),
    required=True,
    metavar="DIR",
    help="Write the catalog to this folder.",
)
format_option = partial(
    click.option, type=click.Choice(["json", "yaml"]), default="json", show_default=True
)


def _split_channels(values: Sequence[str]) -> tuple[str, ...]:
    """A bundle's annotation lists channels with commas, so users write them so here too."""
    return tuple(filter(None, (name.strip() for value in values for name in value.split(","))))


_channels = partial(repeatable, "--channel", "channels", metavar="NAME")
_default_channel = click.option(
    "--default-channel", metavar="NAME", default="", help="Make this the default channel."
)
_package = click.option(
    "-p", "--package", metavar="NAME", default="", help="Look only in this package."
)
_mode = partial(click.option, "--mode", type=click.Choice(MODES))
_use_image_digests = click.option(
    "--use-image-digests",
    "--pin-digests",
    "pin",
    is_flag=True,
    help="Name each bundle's image by its digest. For a bundle with no image, pin the images in "
    "its CSV.",
)


@command(
    "olmkit catalog build operators/ --output-dir catalog",
    "olmkit catalog build operators/widget --output-dir catalog --format yaml \\\n"
    "    --image-template 'quay.io/acme/{{.Package}}-bundle:v{{.Version}}'",
)
@click.argument("paths", metavar="PATH...", nargs=-1, required=True, type=PATH)
@output_dir_option
@format_option("--format", "format_", help="Write the catalog's files in this format.")
@jobs_option(
    default=JOBS,
    metavar="N",
    help="Parse bundles in this many processes. The default is one for each CPU, up to 4.",
)
@click.option(
    "--overwrite", is_flag=True, help="Drop whatever was added to a package's file by hand."
)
@_use_image_digests
@ignore_option
@render_options
@output_option()
@registry_options
def build(
    output_dir: Path,
    overwrite: bool,
    pin: bool,
    output: Output,
    registry: RegistryOptions,
    **flags: Any,
) -> None:
    """Build a file-based catalog from package folders.

    A PATH is a bundle, a package or a folder of packages. Upgrade edges follow the `updateGraph`
    of each package's ci.yaml. After an error nothing is written; `--ignore bundle-invalid` leaves
    a broken bundle out, and builds the rest.
    """
    from olmkit.catalog.edit.build import CONTENT_DROPPED, build_catalog
    from olmkit.catalog.edit.pinning import Pins

    if overwrite:
        flags["ignore"].append(CONTENT_DROPPED)
    with progress.showing_progress():
        built = build_catalog(directory=output_dir, pins=Pins(registry) if pin else None, **flags)
    output.show(built, printer.print_built, passed=built.passed)


@command(
    "olmkit catalog add catalog quay.io/acme/widget-bundle:v1.2.0",
    "olmkit catalog add catalog ./bundle --channel fast --mode semver",
)
@click.argument("root", metavar="CATALOG", type=OutputPath())
@click.argument("references", metavar="BUNDLE...", nargs=-1, required=True)
@_channels(
    parse=_split_channels, help="List the bundle in this channel, and not in those that it names."
)
@_default_channel
@_mode(
    help="Derive the upgrade edges in this way. By default the package's ci.yaml decides, and "
    "without one the CSV's own edges are used.",
)
@click.option("--replaces", metavar="NAME", help="Replace this bundle, whatever the CSV says.")
@click.option("--overwrite", is_flag=True, help="Replace a different bundle of the same name.")
@_use_image_digests
@ignore_option
@render_options
@output_option()
@registry_options
def add(
    root: Path,
    references: Sequence[str],
    pin: bool,
    output: Output,
    registry: RegistryOptions,
    **flags: Any,
) -> None:
    """Add bundle folders or images to a new or existing catalog.

    With --channel, a BUNDLE may be the name of one that the catalog has, as in `promote`.
    """
    from olmkit.catalog.edit import bundles as edit
    from olmkit.catalog.edit.pinning import Pins
    from olmkit.catalog.load.sources import is_image, open_bundles

    names = [it for it in references if not ("/" in it or is_image(it) or Path(it).exists())]
    is_promotion = bool(names) and root.exists() and "-" not in names
    if is_promotion and (pin or not flags["channels"] or len(names) < len(references)):
        advice = "to promote bundles by name, give only their names and --channel"
        raise InputError(f"no such file or folder; {advice}", file=names[0])
    with progress.showing_progress():
        if is_promotion:
            del flags["overwrite"], flags["options"]
            edited = edit.promote(root, references, **flags)
        else:
            if pins := Pins(registry) if pin else None:
                # The content is pulled by the same digest that the catalog gets.
                pins.look_up(filter(is_image, references))
                references = [pins.digests.get(it, it) for it in references]
            edited = edit.add_bundles(root, open_bundles(references, registry), pins=pins, **flags)
    output.show(edited, printer.print_edited)


@command(
    "olmkit catalog promote catalog widget.v1.2.0 --channel stable",
    "olmkit catalog promote catalog 2.0.0 --channel v2 --default-channel v2",
)
@click.argument("root", metavar="CATALOG", type=OutputPath())
@click.argument("names", metavar="BUNDLE...", nargs=-1, required=True)
@repeatable(
    "--channel",
    "--to",
    "channels",
    metavar="NAME",
    required=True,
    parse=_split_channels,
    help="List the bundle in this channel, which is created if need be.",
)
@_package
@_default_channel
@_mode(help="Derive the upgrade edges in this way, as `add` does.")
@click.option("--replaces", metavar="NAME", help="Replace this bundle, and not the channel's head.")
@ignore_option
@output_option()
def promote(root: Path, names: tuple[str, ...], output: Output, **flags: Any) -> None:
    """List a bundle of a catalog folder in another channel too.

    A BUNDLE is a name, a VERSION or PACKAGE@VERSION. It is linked so that every version of the
    channel still reaches the head.
    """
    from olmkit.catalog.edit import bundles as edit

    with progress.showing_progress():
        edited = edit.promote(root, names, **flags)
    output.show(edited, printer.print_edited)


@command(
    "olmkit catalog deprecate catalog widget.v1.1.0 -m 'Upgrade to 1.1.1.'",
    "olmkit catalog deprecate catalog widget --channel alpha -m 'Use stable.'",
    "olmkit catalog deprecate catalog widget --channel alpha --undo",
)
@click.argument("root", metavar="CATALOG", type=OutputPath())
@click.argument("names", metavar="[NAME]...", nargs=-1)
@_package
@_channels(help="Deprecate this channel of the package, and not all of it.")
@repeatable("--bundle", "bundles", metavar="NAME", help="This is the same as a bundle's NAME.")
@click.option("-m", "--message", metavar="TEXT", help="Tell users this, such as what to use now.")
@click.option("--undo", is_flag=True, help="Take the deprecation back.")
@output_option()
def deprecate(
    root: Path,
    names: tuple[str, ...],
    bundles: tuple[str, ...],
    undo: bool,
    output: Output,
    **flags: Any,
) -> None:
    """Deprecate a package, a channel or a bundle in a catalog folder.

    A NAME is that of a package or a bundle, a VERSION, or PACKAGE@VERSION. OLM shows the message
    to those who use it, and can still install it.
    """
    from olmkit.catalog.edit import deprecations

    if undo == bool((flags["message"] or "").strip()):
        raise click.UsageError("Pass either --message with a text for users, or --undo.")
    if bundles and len(names) == 1 and not flags["package"]:
        flags["package"], names = names[0], ()
    if not (names or bundles or flags["package"] or flags["channels"]):
        raise click.UsageError("Name a package or a bundle, or pass --channel.")
    with progress.showing_progress():
        edited = deprecations.deprecate(root, [*names, *bundles], **flags)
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
