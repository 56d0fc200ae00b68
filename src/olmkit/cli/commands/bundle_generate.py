"""`olmkit bundle generate`, with the flags of `operator-sdk generate bundle`."""

import sys
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from olmkit.cli.options import examples, ignore_option, output_option
from olmkit.cli.printers import output
from olmkit.cli.registry import registry_options

if TYPE_CHECKING:
    from olmkit.bundle.generate.plan import Generated
    from olmkit.yamlio import Document

_PATH = click.Path(path_type=Path)
_EXISTING = click.Path(exists=True, path_type=Path)


def _names(_: click.Context, __: click.Parameter, values: tuple[str, ...]) -> list[str]:
    names = (name.strip() for value in values for name in value.split(","))
    return list(dict.fromkeys(filter(None, names)))


@click.command(
    epilog=examples(
        "kustomize build config/manifests | olmkit bundle generate -v 1.1.0",
        "helm template ./chart --include-crds | olmkit bundle generate --package widget -v 1.1.0",
        "olmkit bundle generate --input-dir deploy -v 1.1.0 --replaces 1.0.0",
        "olmkit bundle generate --input-dir old-format-package --output-dir bundles",
    )
)
@click.option("-v", "--version", default="", metavar="SEMVER", help="The bundle's version.")
@click.option("--package", default="", metavar="NAME", help="By default PROJECT's or the base's.")
@click.option(
    "--replaces",
    default="",
    metavar="PREVIOUS",
    help="The previous release: a version, a CSV's name, a bundle, a package folder or an image.",
)
@click.option("--input-dir", "--deploy-dir", type=_EXISTING, help="Read this and not stdin.")
@click.option("--crds-dir", type=_EXISTING, help="Also read this.")
@click.option(
    "--kustomize-dir",
    type=_PATH,
    default="config/manifests",
    show_default=True,
    help="Its bases/ holds the base CSV, unless the input does.",
)
@click.option("--output-dir", type=_PATH, help="Where to write.  [default: bundle]")
@click.option(
    "--channels",
    multiple=True,
    metavar="A,B",
    callback=_names,
    help="By default those of the last run, or alpha.",
)
@click.option("--default-channel", default="", metavar="NAME", help="The package's default.")
@click.option(
    "--extra-service-accounts",
    multiple=True,
    metavar="A,B",
    callback=_names,
    help="Accounts besides the Deployments' whose roles go into the CSV.",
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
@ignore_option("Write the bundle in spite of the errors with this id.")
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
    output_format: str,
    **options: Any,
) -> None:
    """Make a bundle from plain manifests and a base CSV.

    The manifests come on stdin or from --input-dir. A folder in the old package-manifest format
    is converted into a bundle for each version.
    """
    from olmkit.bundle import legacy
    from olmkit.bundle.generate.bundle import Settings, generate_bundle
    from olmkit.bundle.generate.convert import convert_package
    from olmkit.bundle.generate.record import NOT_GENERATED
    from olmkit.catalog.load.sources import is_image, locate

    if stdout and (output_dir or output_format != "text"):
        raise click.UsageError("--stdout cannot be combined with --output-dir or -o.")
    folder = output_dir or Path("bundle")
    if is_image(options["replaces"]):
        options["replaces"] = str(locate([options["replaces"]], options["registry"])[0])
    if input_dir and legacy.package_file(input_dir) and legacy.version_folders(input_dir):
        make = partial(convert_package, input_dir, folder)
    else:
        settings = Settings(
            output_dir=folder,
            manifests=manifests or not metadata,
            metadata=(metadata or not manifests) and not stdout,
            **options,
        )
        sources = [source for source in (input_dir, crds_dir) if source]
        documents = read_manifests(sources, skip=folder) if settings.manifests else []
        make = partial(generate_bundle, documents, settings)
    if not stdout:
        write_and_report(folder, make, ignore, output_format, quiet=quiet)
        return
    generated = make().accepted([*ignore, NOT_GENERATED])
    for path, content in generated.files.items():
        if path.parent.name == "manifests":
            click.echo("---")
            click.echo(content, nl=False)
    # The files in the output folder are not part of what is printed.
    output.print_findings((it for it in generated.findings if it.id != NOT_GENERATED), err=True)


def read_manifests(sources: list[Path], *, skip: Path) -> list["Document"]:
    """The documents of the files and folders, or with none of stdin."""
    from olmkit import files, yamlio
    from olmkit.bundle.generate.inputs import read_folders

    if sources:
        return read_folders(sources, skip=skip)
    if sys.stdin is None or sys.stdin.isatty():
        raise click.UsageError("Pipe the manifests in, or name their folder with --input-dir.")
    return yamlio.parse(files.read_stream(sys.stdin.buffer, name="stdin"), file="stdin")


def write_and_report(
    folder: Path,
    make: Callable[[], "Generated"],
    ignore: list[str],
    output_format: str,
    *,
    quiet: bool = False,
) -> None:
    from olmkit.bundle.generate.plan import write_generated
    from olmkit.cli.printers import progress

    with progress.showing_progress():
        generated = write_generated(folder, make, ignore=ignore)
    if output_format == "json":
        output.print_json(generated)
        return
    shown = (item for item in generated.findings if item.severity != "info" or not quiet)
    output.print_findings(shown, err=True)
    for path in () if quiet else generated.files:
        output.echo(f"{output.style('wrote', 'good')} {output.plain(path)}")
    for path in () if quiet else generated.removed:
        output.echo(f"{output.style('removed', 'good')} {output.plain(path)}")
