"""The commands about this machine: `version`, `completion`, `cache` and `sandbox`."""

from collections.abc import Sequence
from typing import Any

import click

from olmkit import cache as store
from olmkit.cli.options import (
    binaries_option,
    command,
    group,
    olm_option,
    output_option,
    pods_options,
    registry_options,
)
from olmkit.cli.printers import local as printer
from olmkit.cli.printers import progress
from olmkit.cli.printers.output import Output, echo, style


@command("olmkit version -o json")
@output_option()
def version(output: Output) -> None:
    """Print olmkit's version."""
    import platform
    from importlib import metadata

    about = {"version": metadata.version("olmkit"), "python": platform.python_version()}
    output.show(about, lambda it: echo(f"olmkit {it['version']} on Python {it['python']}"))


@command(
    'eval "$(olmkit completion bash)"',
    "olmkit completion fish > ~/.config/fish/completions/olmkit.fish",
)
@click.argument("shell", type=click.Choice(["bash", "zsh", "fish"]))
@click.pass_context
def completion(context: click.Context, shell: str) -> None:
    """Print the script that makes a shell complete olmkit's commands and options."""
    from click.shell_completion import shell_complete

    root = context.find_root().command
    context.exit(shell_complete(root, {}, "olmkit", "_OLMKIT_COMPLETE", f"{shell}_source"))


@group("olmkit cache list", "olmkit cache clear")
def cache() -> None:
    """Show or clear the downloads. OLMKIT_CACHE_DIR says where they are kept."""


@cache.subcommand("olmkit cache list -o json", name="list")
@output_option()
def list_cache(output: Output) -> None:
    """Show where the cache is and what it holds."""
    sizes = {area: store.size(area) for area in store.AREAS}
    output.show({"path": store.root(), "bytes": sizes}, lambda _: printer.print_cache(sizes))


@cache.subcommand("olmkit cache clear", "olmkit cache clear blobs images")
@click.argument("areas", nargs=-1, metavar="[AREA]...", type=click.Choice(list(store.AREAS)))
@output_option()
def clear(areas: Sequence[store.Area], output: Output) -> None:
    """Delete the downloads in some areas, or in all.

    `olmkit cache list` names the areas. Running sandboxes keep running, and keep their images.
    """
    freed = 0
    for area in areas or store.AREAS:
        freed += store.size(area)
        store.clear(area)
        freed -= store.size(area)
    output.show({"freedBytes": freed}, lambda _: echo(f"Freed {printer.megabytes(freed)}."))


_OLM_SECONDS = 600  # its images may have to be pulled
_name_option = click.option(
    "--name", metavar="NAME", default="default", show_default=True, help="Use this sandbox."
)


@group("olmkit sandbox up", "olmkit sandbox list", "olmkit sandbox down")
def sandbox() -> None:
    """Manage local clusters that need neither root nor Docker.

    A sandbox has a real API server. Its pods are simulated, unless you pass `--pods real`.
    """


@sandbox.subcommand(
    'eval "$(olmkit sandbox up)"',
    "olmkit sandbox up --name old --k8s-version 1.25 --bare",
    "olmkit sandbox up --olm v1",
    "olmkit sandbox up --pods real --image example.com/shop=image.tar",
)
@_name_option
@click.option("--k8s-version", metavar="VERSION", help="Run this Kubernetes, 1.17 or later.")
@click.option("--bare", is_flag=True, help="Leave out the built-in OLM.")
@olm_option("Serve this OLM's API with the built-in OLM. Repeat it for both.", multiple=True)
@pods_options
@click.option(
    "--install-olm", is_flag=True, help="Run upstream's OLM in real pods, in place of the built-in."
)
@click.option("--olm-version", metavar="VERSION", help="Install this release of upstream's OLM.")
@click.option("--olm-manifests", metavar="DIR|URL", help="Read that OLM's manifests from here.")
@click.option("--no-default-catalog", is_flag=True, help="Leave OperatorHub out of that OLM.")
@registry_options
@binaries_option
@output_option()
def up(
    name: str,
    k8s_version: str | None,
    olm: Sequence[str],
    install_olm: bool,
    olm_version: str | None,
    olm_manifests: str | None,
    no_default_catalog: bool,
    output: Output,
    **flags: Any,
) -> None:
    """Start a sandbox, and print the line that points kubectl at it."""
    from olmkit.sandbox import detached

    if "v1" in olm and (flags["bare"] or install_olm or olm_version or olm_manifests):
        raise click.UsageError(
            "--olm v1 runs the built-in OLM, which --bare and --install-olm leave out"
        )
    flags["engines"] = olm
    if install_olm or olm_version or olm_manifests:
        from olmkit.olm.install.converge import Options

        if flags["bare"]:
            raise click.UsageError("--bare leaves OLM out, and --install-olm installs it")
        flags["olm"] = Options(
            version=olm_version,
            manifests=olm_manifests,
            default_catalog=not no_default_catalog,
            timeout=_OLM_SECONDS,
        )
    box = progress.run(detached.up(name, k8s_version, **flags))
    output.show(box, printer.print_started)


@sandbox.subcommand("olmkit sandbox down", "olmkit sandbox down --name old")
@_name_option
@output_option()
def down(name: str, output: Output) -> None:
    """Stop a sandbox, and delete its data."""
    from olmkit.sandbox import detached, state

    stopped = progress.run(detached.down(name))
    document = {"name": name, "stopped": stopped}
    output.show(document, lambda _: printer.print_stopped(name, stopped, state.running()))


@sandbox.subcommand("olmkit sandbox list", "olmkit sandbox list -o json", name="list")
@output_option()
def list_sandboxes(output: Output) -> None:
    """List the sandboxes that are running."""
    from olmkit.sandbox import detached, state

    boxes = state.running()
    for name, words in detached.exit_messages().items():
        echo(style("warning:", "warning"), f"sandbox {name} has stopped: {words}", err=True)
    output.show({"sandboxes": boxes}, lambda _: printer.print_sandboxes(boxes))
