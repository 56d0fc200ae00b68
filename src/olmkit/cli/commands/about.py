"""`olmkit version` and `olmkit completion`."""

import click

from olmkit.cli.options import examples, output_option
from olmkit.cli.printers import output


@click.command(epilog=examples("olmkit version -o json"))
@output_option()
def version(output_format: str) -> None:
    """Print olmkit's version."""
    import platform
    from importlib import metadata

    about = {"version": metadata.version("olmkit"), "python": platform.python_version()}
    if output_format == "json":
        output.print_json(about)
    else:
        output.echo(f"olmkit {about['version']} on Python {about['python']}")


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
