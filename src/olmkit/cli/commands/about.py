"""The commands about olmkit itself: `version`, `completion` and `cache`."""

from collections.abc import Sequence

import click

from olmkit import cache as store
from olmkit.cli.options import examples, output_option
from olmkit.cli.printers.local import megabytes, print_cache
from olmkit.cli.printers.output import Output, echo


@click.command(epilog=examples("olmkit version -o json"))
@output_option()
def version(output: Output) -> None:
    """Print olmkit's version."""
    import platform
    from importlib import metadata

    about = {"version": metadata.version("olmkit"), "python": platform.python_version()}
    output.show(about, lambda it: echo(f"olmkit {it['version']} on Python {it['python']}"))


@click.command(
    epilog=examples(
        'eval "$(olmkit completion bash)"',
        "olmkit completion fish > ~/.config/fish/completions/olmkit.fish",
    )
)
@click.argument("shell", type=click.Choice(["bash", "zsh", "fish"]))
@click.pass_context
def completion(context: click.Context, shell: str) -> None:
    """Print the script that makes a shell complete olmkit's commands and options."""
    from click.shell_completion import shell_complete

    root = context.find_root().command
    context.exit(shell_complete(root, {}, "olmkit", "_OLMKIT_COMPLETE", f"{shell}_source"))


@click.group(epilog=examples("olmkit cache list", "olmkit cache clear"))
def cache() -> None:
    """Show or clear the downloads. OLMKIT_CACHE_DIR says where they are kept."""


@cache.command("list", epilog=examples("olmkit cache list -o json"))
@output_option()
def list_(output: Output) -> None:
    """Show where the cache is and what it holds."""
    sizes = {area: store.size(area) for area in store.AREAS}
    output.show({"path": store.root(), "bytes": sizes}, lambda _: print_cache(sizes))


@cache.command(epilog=examples("olmkit cache clear", "olmkit cache clear blobs images"))
@click.argument("areas", nargs=-1, metavar="[AREA]...", type=click.Choice(list(store.AREAS)))
@output_option()
def clear(areas: Sequence[store.Area], output: Output) -> None:
    """Delete the downloads in some areas, or in all.

    `olmkit cache list` names the areas. Running sandboxes keep running.
    """
    freed = 0
    for area in areas or store.AREAS:
        freed += store.size(area)
        store.clear(area)
    output.show({"freedBytes": freed}, lambda _: echo(f"Freed {megabytes(freed)}."))
