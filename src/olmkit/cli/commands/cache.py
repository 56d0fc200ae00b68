"""`olmkit cache`."""

from collections.abc import Sequence

import click

from olmkit import cache as store
from olmkit.cli.options import examples, output_option
from olmkit.cli.printers import output


@click.group(epilog=examples("olmkit cache list", "olmkit cache clear"))
def cache() -> None:
    """Show or clear the downloads. OLMKIT_CACHE_DIR moves them."""


@cache.command("list", epilog=examples("olmkit cache list -o json"))
@output_option()
def list_(output_format: str) -> None:
    """Show where the cache is and what it holds."""
    sizes = {area: store.size(area) for area in store.AREAS}
    if output_format == "json":
        output.print_json({"path": str(store.root()), "bytes": sizes})
        return
    output.echo(output.plain(store.root()))
    rows = ((area, _megabytes(size), store.AREAS[area]) for area, size in sizes.items())
    output.print_table(("AREA", "SIZE", "HOLDS"), rows)


@cache.command(epilog=examples("olmkit cache clear", "olmkit cache clear blobs images"))
@click.argument("areas", nargs=-1, type=click.Choice(list(store.AREAS)))
@output_option()
def clear(areas: Sequence[store.Area], output_format: str) -> None:
    """Delete what olmkit keeps in these areas, or in all. Running sandboxes keep running."""
    freed = 0
    for area in areas or store.AREAS:
        freed += store.size(area)
        store.clear(area)
    if output_format == "json":
        output.print_json({"freedBytes": freed})
    else:
        output.echo(f"Freed {_megabytes(freed)}.")


def _megabytes(size: int) -> str:
    return f"{size / 1e6:.1f} MB"
