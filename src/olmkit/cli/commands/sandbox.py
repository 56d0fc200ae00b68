"""`olmkit sandbox`: control planes that outlive the command."""

import click

from olmkit.cli.options import binaries_option, examples, output_option
from olmkit.cli.printers import local as printer
from olmkit.cli.printers import progress
from olmkit.cli.printers.output import Output, echo, style

_name_option = click.option(
    "--name", metavar="NAME", default="default", show_default=True, help="Use this sandbox."
)


@click.group(epilog=examples("olmkit sandbox up", "olmkit sandbox list", "olmkit sandbox down"))
def sandbox() -> None:
    """Manage local control planes.

    A sandbox has a real API server, but its pods are only simulated.
    """


@sandbox.command(
    epilog=examples(
        'eval "$(olmkit sandbox up)"', "olmkit sandbox up --name old --k8s-version 1.25 --bare"
    )
)
@_name_option
@click.option("--k8s-version", metavar="VERSION", help="Run this Kubernetes, 1.17 or later.")
@click.option("--bare", is_flag=True, help="Leave out the built-in OLM.")
@binaries_option
@output_option()
def up(
    name: str, k8s_version: str | None, bare: bool, binaries: str | None, output: Output
) -> None:
    """Start a sandbox, and print the line that points kubectl at it."""
    from olmkit.sandbox import detached

    box = progress.run(detached.up(name, k8s_version, bare=bare, binaries=binaries))
    output.show(box, printer.print_started)


@sandbox.command(epilog=examples("olmkit sandbox down", "olmkit sandbox down --name old"))
@_name_option
@output_option()
def down(name: str, output: Output) -> None:
    """Stop a sandbox, and delete its data."""
    from olmkit.sandbox import detached, state

    stopped = progress.run(detached.down(name))
    document = {"name": name, "stopped": stopped}
    output.show(document, lambda _: printer.print_stopped(name, stopped, state.running()))


@sandbox.command("list", epilog=examples("olmkit sandbox list", "olmkit sandbox list -o json"))
@output_option()
def list_(output: Output) -> None:
    """List the sandboxes that are running."""
    from olmkit.sandbox import detached, state

    boxes = state.running()
    for name, words in detached.exit_messages().items():
        echo(style("warning:", "warning"), f"sandbox {name} has stopped: {words}", err=True)
    output.show({"sandboxes": boxes}, lambda _: printer.print_sandboxes(boxes))
