"""`olmkit resolve`."""

from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING

import click

from olmkit.cli.options import examples, output_option
from olmkit.cli.printers import output, progress
from olmkit.cli.registry import registry_options
from olmkit.oci.options import RegistryOptions

if TYPE_CHECKING:
    from olmkit.resolver.v0.resolve import Resolution


@click.command(
    epilog=examples(
        "olmkit resolve --catalog ./catalog greeter",
        "olmkit resolve --catalog ours=./catalog --catalog hub=./hub -f objects.yaml",
        "kubectl get sub,csv -n shop -o yaml | olmkit resolve --catalog ours=./catalog -f -",
    )
)
@click.argument("packages", nargs=-1, metavar="[PACKAGE]...")
@click.option(
    "--catalog",
    "catalogs",
    multiple=True,
    metavar="[NAME=]REF",
    help="A catalog's folder, file or image, and the name of its CatalogSource. Repeatable.",
)
@click.option(
    "-f",
    "--filename",
    "paths",
    multiple=True,
    type=click.Path(dir_okay=False, allow_dash=True, path_type=Path),
    help="CatalogSources, Subscriptions and CSVs, as YAML or JSON; - for stdin. Repeatable.",
)
@click.option("--channel", default="", help="The channel to subscribe PACKAGE to.")
@click.option("--starting-csv", default="", metavar="NAME", help="The CSV that PACKAGE starts at.")
@click.option("-n", "--namespace", metavar="NAME", help="The namespace, if the files have several.")
@click.option(
    "--global-namespace",
    metavar="NAME",
    help="Whose catalogs every namespace sees.  [default: olm and openshift-marketplace]",
)
@registry_options
@output_option()
@click.pass_context
def resolve(
    context: click.Context,
    packages: Sequence[str],
    catalogs: Sequence[str],
    paths: Sequence[Path],
    channel: str,
    starting_csv: str,
    namespace: str | None,
    global_namespace: str | None,
    registry: RegistryOptions,
    output_format: str,
) -> None:
    """Show what OLM would install, with no cluster.

    It resolves the Subscriptions in the files, and one for each PACKAGE. If there is no answer it
    gives the smallest set of constraints that conflict, and exits 1.
    """
    from olmkit.catalog.load.sources import open_catalog
    from olmkit.resolver.v0 import offline

    if not packages and not paths:
        raise click.UsageError("name a PACKAGE, or a file of Subscriptions with -f")
    with progress.showing_progress():
        opened = {name: open_catalog(ref, registry) for name, ref in _named(catalogs).items()}
    objects = [obj for path in paths for obj in offline.read_objects(path)]
    objects += (
        offline.subscription_to(package, opened, channel=channel, starting_csv=starting_csv)
        for package in packages
    )
    visible = [global_namespace] if global_namespace else offline.GLOBAL_NAMESPACES
    answer = offline.resolve_objects(
        opened, objects, namespace=namespace, global_namespaces=visible
    )
    if output_format == "json":
        output.print_json(answer)
    else:
        _print(answer)
    context.exit(0 if answer.satisfiable else 1)


def _named(catalogs: Sequence[str]) -> dict[str, str]:
    named: dict[str, str] = {}
    for text in catalogs:
        name, equals, reference = text.partition("=")
        if not equals or Path(text).exists():
            name, reference = Path(text).resolve().name, text
        if named.setdefault(name, reference) != reference:
            raise click.UsageError(f"two catalogs are named {name}; write each as NAME=REF")
    return named


def _print(answer: "Resolution") -> None:
    if answer.satisfiable:
        heading = f"OLM would install {output.count(len(answer.install), 'CSV')}:"
        output.echo(
            output.style(heading if answer.install else "OLM would change nothing.", "good")
        )
    else:
        heading = "OLM would give up:" if answer.error else "These cannot all hold:"
        output.echo(output.style(heading, "error"))
    for sentence in answer.explanation:
        output.echo(f"  {output.plain(sentence)}")
