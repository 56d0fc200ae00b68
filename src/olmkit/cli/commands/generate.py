"""`olmkit init`, and `olmkit bundle generate` with the flags of `operator-sdk generate bundle`."""

import shlex
import sys
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from olmkit import files
from olmkit.cli.options import (
    PATH,
    OutputPath,
    comma_separated,
    command,
    ignore_option,
    output_option,
    registry_options,
    repeatable,
)
from olmkit.cli.printers import bundle as printer
from olmkit.cli.printers.output import Output, echo, print_findings

if TYPE_CHECKING:
    from olmkit.bundle.generate.plan import Generated
    from olmkit.yamlio import Document

_EXISTING = click.Path(exists=True, path_type=Path)
_list_option = partial(repeatable, metavar="A,B", parse=comma_separated)


@command(
    "kustomize build config/manifests | olmkit bundle generate -v 1.1.0",
    "helm template ./chart --include-crds |",
    "    olmkit bundle generate --package widget -v 1.1.0",
    "olmkit bundle generate --input-dir deploy -v 1.1.0 --replaces 1.0.0",
    "olmkit bundle generate --input-dir old-format-package --output-dir bundles",
)
@click.option("-v", "--version", default="", metavar="SEMVER", help="Give the bundle this version.")
@click.option(
    "--package",
    default="",
    metavar="NAME",
    help="Name the package. By default PROJECT or the base CSV names it.",
)
@click.option(
    "--replaces",
    default="",
    metavar="PREVIOUS",
    help="Replace this release, given as a version, a CSV's name, a bundle, a package folder or "
    "an image.",
)
@click.option(
    "--input-dir",
    "--deploy-dir",
    type=_EXISTING,
    help="Read the manifests from here, and not from standard input.",
)
@click.option("--crds-dir", type=_EXISTING, help="Also read the CRDs here.")
@click.option(
    "--kustomize-dir",
    type=PATH,
    default="config/manifests",
    show_default=True,
    help="Read the base CSV from bases/ in this folder, unless the input has one.",
)
@click.option("--output-dir", type=PATH, help="Write here, and not to ./bundle.")
@_list_option(
    "--channels",
    help="Put the bundle in these channels. The default is those of the last run, or alpha.",
)
@click.option(
    "--default-channel", default="", metavar="NAME", help="Make this the package's default channel."
)
@_list_option(
    "--extra-service-accounts", help="Also put the roles of these ServiceAccounts into the CSV."
)
@click.option("--manifests", is_flag=True, help="Generate only manifests/.")
@click.option("--metadata", is_flag=True, help="Generate only metadata/ and the Dockerfile.")
@click.option(
    "--overwrite",
    type=bool,
    is_flag=False,
    flag_value="true",
    default=True,
    metavar="[=false]",
    help="With false, existing metadata stays as it is.",
)
@click.option("--use-image-digests", is_flag=True, help="Pin every image by its digest.")
@click.option("--stdout", is_flag=True, help="Print the manifests, and write nothing.")
@click.option("-q", "--quiet", is_flag=True, help="Print only warnings.")
@ignore_option
@registry_options
@output_option()
def generate(
    input_dir: Path | None,
    crds_dir: Path | None,
    output_dir: Path | None,
    manifests: bool,
    metadata: bool,
    stdout: bool,
    quiet: bool,
    ignore: list[str],
    output: Output,
    **options: Any,
) -> None:
    """Make a bundle from plain manifests and a base CSV.

    The manifests come on stdin or from --input-dir. A folder in the old package-manifest format
    is converted into a bundle for each version.
    """
    from olmkit.bundle import layout
    from olmkit.bundle.generate.bundle import Settings, generate_bundle
    from olmkit.bundle.generate.convert import convert_package
    from olmkit.bundle.generate.plan import NOT_GENERATED
    from olmkit.catalog.load.sources import is_image, locate

    if stdout and (output_dir or output.is_json):
        raise click.UsageError("--stdout cannot be combined with --output-dir or -o.")
    folder = output_dir or Path("bundle")
    if not stdout:
        files.require_writable(folder)
    if is_image(options["replaces"]):
        options["replaces"] = str(locate([options["replaces"]], options["registry"])[0])
    if input_dir and layout.package_file(input_dir) and layout.version_folders(input_dir):
        make = partial(convert_package, input_dir, folder)
    else:
        settings = Settings(
            output_dir=folder,
            manifests=manifests or not metadata,
            metadata=(metadata or not manifests) and not stdout,
            **options,
        )
        sources = [source for source in (input_dir, crds_dir) if source]
        documents = _read_manifests(sources, skip=folder) if settings.manifests else []
        make = partial(generate_bundle, documents, settings)
    if not stdout:
        output.show(_write(folder, make, ignore), partial(printer.print_generated, quiet=quiet))
        return
    generated = make().accepted([*ignore, NOT_GENERATED])
    printer.print_manifests(generated)
    # The files in the output folder are not part of what is printed.
    print_findings((it for it in generated.findings if it.id != NOT_GENERATED), err=True)


@command(
    "olmkit init widget-operator",
    "olmkit init --input-dir deploy --package widget",
    "kustomize build config/default | olmkit init --input-dir -",
)
@click.argument("folder", default=".", type=OutputPath(file_okay=False))
@click.option(
    "--input-dir",
    type=click.Path(exists=True, allow_dash=True, path_type=Path),
    help="Read the operator's manifests from this folder or file, or with - from standard input.",
)
@click.option(
    "--package", default="", metavar="NAME", help="Name the package. The default is FOLDER's name."
)
@click.option("-v", "--version", default="0.1.0", show_default=True, help="Start at this version.")
@click.option("--image", metavar="REF", help="Use this image in the starter manifests.")
@ignore_option
@output_option()
def init(
    folder: Path, input_dir: Path | None, ignore: list[str], output: Output, **flags: Any
) -> None:
    """Write an operator's packaging into FOLDER: a base CSV, a bundle and a CI workflow.

    Without --input-dir it also writes starter manifests to deploy/. It writes no controller code,
    and overwrites nothing.
    """
    from olmkit.bundle.scaffold import PLACEHOLDER_IMAGE, scaffold

    image = flags.pop("image")
    if image and input_dir:
        raise click.UsageError("--image is for the starter manifests; yours name their own.")
    sources = [input_dir] if input_dir and str(input_dir) != "-" else []
    manifests = _read_manifests(sources, skip=folder / "bundle") if input_dir else None
    make = partial(scaffold, folder, manifests, image=image or PLACEHOLDER_IMAGE, **flags)
    output.show(_write(folder / "bundle", make, ignore), printer.print_generated)
    if not output.is_json:
        echo("Next: olmkit test", shlex.quote(str(folder / "bundle")))


def _read_manifests(sources: list[Path], *, skip: Path) -> list["Document"]:
    """The documents in the files and folders, or on standard input if there are none."""
    from olmkit import yamlio
    from olmkit.bundle.generate.inputs import read_folders

    if sources:
        return read_folders(sources, skip=skip)
    if sys.stdin is None or sys.stdin.isatty():
        raise click.UsageError("Pipe the manifests in, or name their folder with --input-dir.")
    return yamlio.parse(files.read_stream(sys.stdin.buffer, name="stdin"), file="stdin")


def _write(folder: Path, make: Callable[[], "Generated"], ignore: list[str]) -> "Generated":
    from olmkit.bundle.generate.plan import write_generated
    from olmkit.cli.printers import progress

    with progress.showing_progress():
        return write_generated(folder, make, ignore=ignore)
