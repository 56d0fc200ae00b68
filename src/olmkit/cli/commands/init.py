"""`olmkit init`."""

import shlex
from functools import partial
from pathlib import Path

import click

from olmkit.cli.commands.bundle_generate import read_manifests, write_and_report
from olmkit.cli.options import examples, ignore_option, output_option
from olmkit.cli.printers import output


@click.command(
    epilog=examples(
        "olmkit init widget-operator",
        "olmkit init --input-dir deploy --package widget",
        "kustomize build config/default | olmkit init --input-dir -",
    )
)
@click.argument("folder", default=".", type=click.Path(file_okay=False, path_type=Path))
@click.option(
    "--input-dir",
    type=click.Path(exists=True, allow_dash=True, path_type=Path),
    help="The operator's manifests: a folder, a file, or - for stdin.",
)
@click.option("--package", default="", metavar="NAME", help="By default, FOLDER's name.")
@click.option("-v", "--version", default="0.1.0", show_default=True, help="The first version.")
@click.option("--image", metavar="REF", help="The operator's image, for the starter manifests.")
@ignore_option("Write the files in spite of the errors with this id.")
@output_option()
def init(
    folder: Path,
    input_dir: Path | None,
    package: str,
    version: str,
    image: str | None,
    ignore: list[str],
    output_format: str,
) -> None:
    """Write an operator's packaging into FOLDER: a base CSV, a bundle and a CI workflow.

    Without --input-dir it also writes starter manifests to deploy/. It writes no controller code,
    and overwrites nothing.
    """
    from olmkit.bundle.scaffold import PLACEHOLDER_IMAGE, scaffold

    if image and input_dir:
        raise click.UsageError("--image is for the starter manifests; yours name their own.")
    sources = [input_dir] if input_dir and str(input_dir) != "-" else []
    manifests = read_manifests(sources, skip=folder / "bundle") if input_dir else None
    make = partial(
        scaffold,
        folder,
        manifests,
        package=package,
        version=version,
        image=image or PLACEHOLDER_IMAGE,
    )
    write_and_report(folder / "bundle", make, ignore, output_format)
    if output_format == "text":
        output.echo(f"Next: olmkit test {output.plain(shlex.quote(str(folder / 'bundle')))}")
