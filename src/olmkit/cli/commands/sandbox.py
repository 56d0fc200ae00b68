"""`olmkit sandbox`: control planes that outlive the command."""

import shlex

import click

from olmkit.cli.options import examples, output_option
from olmkit.cli.printers import output, progress

binaries_option = click.option(
    "--binaries",
    metavar="DIR",
    help="A folder with etcd, kube-apiserver and kube-controller-manager, to use instead of "
    "downloading them.  [env var: OLMKIT_BINARIES]",
)
_name_option = click.option(
    "--name", metavar="NAME", default="default", show_default=True, help="The sandbox's name."
)


@click.group(epilog=examples("olmkit sandbox up", "olmkit sandbox list", "olmkit sandbox down"))
def sandbox() -> None:
    """Manage local control planes: a real API server, with pods that are only simulated."""


@sandbox.command(
    epilog=examples(
        'eval "$(olmkit sandbox up)"', "olmkit sandbox up --name old --k8s-version 1.25 --bare"
    )
)
@_name_option
@click.option("--k8s-version", metavar="VERSION", help="A minor version, from 1.17 on.")
@click.option("--bare", is_flag=True, help="Leave out the built-in OLM.")
@binaries_option
@output_option()
def up(
    name: str, k8s_version: str | None, bare: bool, binaries: str | None, output_format: str
) -> None:
    """Start a sandbox, and print the line that points kubectl at it."""
    from olmkit.sandbox import detached

    box = progress.run(detached.up(name, k8s_version, bare=bare, binaries=binaries))
    if output_format == "json":
        output.print_json(box)
    else:
        olm = "no OLM" if box.bare else "the built-in OLM"
        output.echo(f"Sandbox {box.name} runs Kubernetes {box.kubernetes} with {olm}.", err=True)
        output.echo(output.plain(f"export KUBECONFIG={shlex.quote(str(box.kubeconfig))}"))


@sandbox.command(epilog=examples("olmkit sandbox down", "olmkit sandbox down --name old"))
@_name_option
@output_option()
def down(name: str, output_format: str) -> None:
    """Stop a sandbox, and delete its data."""
    from olmkit.sandbox import detached, state

    stopped = progress.run(detached.down(name))
    if output_format == "json":
        output.print_json({"name": name, "stopped": stopped})
    elif stopped:
        output.echo(f"Sandbox {name} is gone.")
    else:
        others = ", ".join(box.name for box in state.running())
        output.echo(
            f"Sandbox {name} is not running." + (f" These are: {others}." if others else "")
        )


@sandbox.command("list", epilog=examples("olmkit sandbox list", "olmkit sandbox list -o json"))
@output_option()
def list_(output_format: str) -> None:
    """List the sandboxes that are running."""
    from olmkit.sandbox import detached, state

    boxes = state.running()
    for name, words in detached.last_words().items():
        warning = output.style("warning:", "warning")
        output.echo(f"{warning} {output.plain(f'sandbox {name} has stopped: {words}')}", err=True)
    if output_format == "json":
        output.print_json({"sandboxes": boxes})
    elif boxes:
        output.print_table(
            ("NAME", "KUBERNETES", "OLM", "KUBECONFIG"),
            ((b.name, b.kubernetes, "none" if b.bare else "built-in", b.kubeconfig) for b in boxes),
        )
    else:
        output.echo("No sandbox is running. Start one with `olmkit sandbox up`.", err=True)
