"""`olmkit resolve`."""

from collections.abc import Sequence
from pathlib import Path

import click

from olmkit.cli.options import examples, output_option, registry_options, repeatable
from olmkit.cli.printers import progress
from olmkit.cli.printers.operators import print_resolution
from olmkit.cli.printers.output import Output
from olmkit.oci.options import RegistryOptions


@click.command(
    epilog=examples(
        "olmkit resolve --catalog ./catalog greeter",
        "olmkit resolve --catalog ours=./catalog --catalog hub=./hub -f subs.yaml",
        "kubectl get sub,csv -o yaml | olmkit resolve --catalog ours=./catalog -f -",
    )
)
@click.argument("packages", nargs=-1, metavar="[PACKAGE]...")
@repeatable(
    "--catalog",
    "catalogs",
    metavar="[NAME=]REF",
    help="Use this catalog folder, file or image as the CatalogSource NAME.",
)
@repeatable(
    "-f",
    "--filename",
    "paths",
    type=click.Path(dir_okay=False, allow_dash=True, path_type=Path),
    help="Read CatalogSources, Subscriptions and CSVs from this YAML or JSON file, or with - "
    "from standard input.",
)
@click.option("--channel", default="", metavar="NAME", help="Subscribe PACKAGE to this channel.")
@click.option("--starting-csv", default="", metavar="NAME", help="Start PACKAGE at this CSV.")
@click.option(
    "-n", "--namespace", metavar="NAME", help="Resolve this namespace, if the files have several."
)
@click.option(
    "--global-namespace",
    metavar="NAME",
    help="Let every namespace see the catalogs of this one. The defaults are olm and "
    "openshift-marketplace.",
)
@registry_options
@output_option()
def resolve(
    packages: Sequence[str],
    catalogs: Sequence[str],
    paths: Sequence[Path],
    channel: str,
    starting_csv: str,
    namespace: str | None,
    global_namespace: str | None,
    registry: RegistryOptions,
    output: Output,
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
    output.show(answer, print_resolution, passed=answer.satisfiable)


def _named(catalogs: Sequence[str]) -> dict[str, str]:
    named: dict[str, str] = {}
    for text in catalogs:
        name, equals, reference = text.partition("=")
        if not equals or Path(text).exists():
            name, reference = Path(text).resolve().name, text
        if named.setdefault(name, reference) != reference:
            raise click.UsageError(f"two catalogs are named {name!r}; write each as NAME=REF")
    return named
