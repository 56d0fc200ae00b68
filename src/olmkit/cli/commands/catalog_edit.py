"""The catalog commands that write a catalog folder."""

import sys
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING

import click

from olmkit.cli.commands.catalog_options import JOBS, render_options
from olmkit.cli.options import examples, ignore_option, output_option
from olmkit.cli.printers import output, progress
from olmkit.cli.registry import registry_options
from olmkit.findings import Finding, has_errors

if TYPE_CHECKING:
    from olmkit.catalog.edit.draft import Edited
    from olmkit.catalog.render.options import RenderOptions
    from olmkit.catalog.render.write import Format
    from olmkit.oci.options import RegistryOptions

_PATH = click.Path(path_type=Path)
_default_channel = click.option(
    "--default-channel", metavar="NAME", default="", help="Make this the default channel."
)


@click.command(
    epilog=examples(
        "olmkit catalog build operators/ --output-dir catalog",
        "olmkit catalog build operators/widget --output-dir catalog --format yaml \\\n"
        "    --image-template 'quay.io/acme/{{.Package}}-bundle:v{{.Version}}' --migrate",
    )
)
@click.argument("paths", metavar="PATH...", nargs=-1, required=True, type=_PATH)
@click.option("--output-dir", type=_PATH, required=True, metavar="DIR", help="The folder to write.")
@click.option(
    "--format",
    "format_",
    type=click.Choice(["json", "yaml"]),
    default="json",
    show_default=True,
    help="The format of the catalog's files.",
)
@click.option(
    "-j",
    "--jobs",
    type=click.IntRange(1, 64),
    default=JOBS,
    metavar="N",
    help="How many processes parse bundles. Default: one for each core, up to 4.",
)
@click.option(
    "--overwrite", is_flag=True, help="Drop what a package's file has and its bundles do not give."
)
@ignore_option("Write the catalog in spite of the errors with this id.")
@render_options
@output_option()
def build(
    paths: tuple[Path, ...],
    output_dir: Path,
    format_: "Format",
    jobs: int,
    overwrite: bool,
    ignore: list[str],
    options: "RenderOptions",
    output_format: str,
) -> None:
    """Build a file-based catalog from package folders.

    A PATH is a bundle, a package or a folder of packages. Upgrade edges follow the `updateGraph`
    of each package's ci.yaml. After an error nothing is written; `--ignore bundle-invalid` leaves
    a broken bundle out, and builds the rest.
    """
    from olmkit.catalog.edit.build import build_catalog
    from olmkit.catalog.edit.rebuild import CONTENT_DROPPED

    accepted = [*ignore, CONTENT_DROPPED] if overwrite else ignore
    with progress.showing_progress():
        built = build_catalog(
            paths, output_dir, format_=format_, options=options, jobs=jobs, ignore=accepted
        )
    if output_format == "json":
        output.print_json(built)
    else:
        output.print_findings(built.findings)
        bundles = output.count(sum(built.packages.values()), "bundle")
        size = [output.count(len(built.packages), "package"), bundles]
        if built.passed:
            print_verdict(f"Built {output_dir}", size, built.findings)
        else:
            print_verdict("Nothing was written", [], built.findings)
            output.echo("Correct the errors, or accept them with --ignore ID.")
    sys.exit(0 if built.passed else 1)


@click.command(
    epilog=examples(
        "olmkit catalog add catalog quay.io/acme/widget-bundle:v1.2.0",
        "olmkit catalog add catalog ./bundle --channel fast --mode semver",
    )
)
@click.argument("root", metavar="CATALOG", type=_PATH)
@click.argument("references", metavar="BUNDLE...", nargs=-1, required=True)
@click.option(
    "--channel",
    "channels",
    metavar="NAME",
    multiple=True,
    help="List the bundle here, not in the channels that it names. Repeatable.",
)
@_default_channel
@click.option(
    "--mode",
    type=click.Choice(["replaces", "semver", "semver-skippatch"]),
    help="Where edges come from. Default: the package's ci.yaml, else the CSV (replaces).",
)
@click.option("--replaces", metavar="NAME", help="The bundle to replace, whatever the CSV says.")
@click.option("--overwrite", is_flag=True, help="Replace a different bundle of the same name.")
@ignore_option()
@render_options
@output_option()
@registry_options
def add(
    root: Path,
    references: tuple[str, ...],
    channels: tuple[str, ...],
    default_channel: str,
    mode: str | None,
    replaces: str | None,
    overwrite: bool,
    ignore: list[str],
    options: "RenderOptions",
    output_format: str,
    registry: "RegistryOptions",
) -> None:
    """Add bundle folders or images to a new or existing catalog."""
    from olmkit.catalog.edit.bundles import add_bundles
    from olmkit.catalog.load.sources import open_bundles

    with progress.showing_progress():
        edited = add_bundles(
            root,
            open_bundles(references, registry),
            channels=channels,
            default_channel=default_channel,
            mode=mode,
            replaces=replaces,
            overwrite=overwrite,
            options=options,
            ignore=ignore,
        )
    _print_edited(edited, output_format)


@click.command(
    epilog=examples(
        "olmkit catalog remove catalog widget.v1.1.0",
        "olmkit catalog remove catalog widget --channel alpha",
        "olmkit catalog remove catalog widget",
    )
)
@click.argument("root", metavar="CATALOG", type=_PATH)
@click.argument("names", metavar="NAME...", nargs=-1, required=True)
@click.option(
    "--channel",
    "channels",
    metavar="NAME",
    multiple=True,
    help="Take a bundle out of only this channel, or remove a package's channel. Repeatable.",
)
@_default_channel
@output_option()
def remove(
    root: Path,
    names: tuple[str, ...],
    channels: tuple[str, ...],
    default_channel: str,
    output_format: str,
) -> None:
    """Remove bundles, channels or packages from a catalog folder.

    A removed bundle's successor takes over its edges and skips it, so that clusters which run it
    can still upgrade.
    """
    from olmkit.catalog.edit import bundles as edit

    with progress.showing_progress():
        edited = edit.remove(root, names, channels=channels, default_channel=default_channel)
    _print_edited(edited, output_format)


def print_verdict(verdict: str, size: Sequence[str], findings: Sequence[Finding]) -> None:
    severities = [finding.severity for finding in findings]
    tallies = [
        output.count(severities.count(s), s) for s in ("error", "warning") if s in severities
    ]
    heading = output.style(f"{verdict}:", "error" if has_errors(findings) else "good")
    output.echo(f"{heading} {', '.join([*size, *tallies])}")


def _print_edited(edited: "Edited", output_format: str) -> None:
    if output_format == "json":
        output.print_json(edited)
        return
    output.print_findings(edited.findings, err=True)
    for change in edited.changes or ["nothing to change"]:
        output.echo(output.plain(change))
    for path in edited.files:
        output.echo(output.style(f"{'wrote' if path.exists() else 'deleted'} {path}", "dim"))
