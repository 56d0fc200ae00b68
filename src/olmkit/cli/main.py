"""The entry point: finds the command, and turns its failures into messages and exit statuses."""

import gc
import importlib
import os
import sys
from copy import copy
from typing import Any

import click

# A command's module loads only when it runs, which keeps `--help` and completion instant.
_COMMANDS = {
    "Test": {
        "test": ("test:test", "Lint, install, upgrade and uninstall an operator."),
        "sandbox": ("local:sandbox", "Manage local control planes."),
    },
    "Operate": {
        "olm": ("olm:olm", "Install, upgrade, inspect and remove OLM itself."),
        "run": ("run:run", "Run a bundle folder or image on a cluster."),
        "install": ("install:install", "Install an operator from the cluster's catalogs."),
        "upgrade": ("upgrade:upgrade", "Upgrade an operator along its channel."),
        "list": ("operators:list_", "List installed or available operators."),
        "approve": ("approve:approve", "Review and approve a waiting InstallPlan."),
        "cleanup": ("operators:cleanup", "Remove an operator and what OLM leaves behind."),
        "engine": ("olm:engine", "Run the built-in OLM against a cluster."),
    },
    "Debug": {
        "doctor": ("debug:doctor", "Name the cause of a stuck install."),
        "resolve": ("debug:resolve", "Show what OLM would install, offline."),
        "explain": ("debug:explain", "Describe a finding id."),
    },
    "Publish": {
        "init": ("generate:init", "Write the packaging for an operator."),
        "bundle": ("bundle:bundle", "Validate, compare, generate and push bundles."),
        "catalog": ("catalog:catalog", "Build, edit, check, serve and push catalogs."),
        "mirror": ("mirror:mirror", "Copy a catalog and its images into an air gap."),
    },
    "Other": {
        "cache": ("local:cache", "Show or clear the downloads."),
        "completion": ("local:completion", "Print a shell's completion script."),
        "version": ("local:version", "Print the version."),
    },
}
_TARGETS = {name: entry for section in _COMMANDS.values() for name, entry in section.items()}


def _be_verbose(context: click.Context, _: click.Parameter, value: bool) -> None:
    if value:
        context.meta["verbose"] = True


_verbose = click.option(
    "--verbose",
    is_flag=True,
    expose_value=False,
    is_eager=True,
    callback=_be_verbose,
    help="Show a traceback on failure.",
)


def _add_verbose(command: click.Command) -> None:
    if all(parameter.name != "verbose" for parameter in command.params):
        _verbose(command)
    for child in getattr(command, "commands", {}).values():
        _add_verbose(child)


def refuse_repeats(command: click.Command, arguments: list[str], *, parent: click.Context) -> None:
    """Refuse an option that takes one value and is given two, where click would keep the last."""
    from olmkit.cli.options import without_go_spellings

    # A resilient context leaves every other mistake to the real parser.
    context = click.Context(command, parent, command.name, resilient_parsing=True)
    gathering = copy(command)
    gathering.params = [copy(parameter) for parameter in command.params]
    options = (it for it in gathering.params if isinstance(it, click.Option))
    singles = [it for it in options if it.expose_value and not it.multiple and not it.count]
    for option in singles:
        option.multiple = True
    given, rest, _ = gathering.make_parser(context).parse_args(
        without_go_spellings(context, arguments)
    )
    for option in singles:
        if len(set(given.get(option.name or "", ()))) > 1:
            name = " or ".join([max(option.opts, key=len), *option.secondary_opts])
            message = f"{name} is given more than once, with different values. Give it once."
            raise click.UsageError(message, context)
    if isinstance(command, click.Group) and rest and (child := command.commands.get(rest[0])):
        refuse_repeats(child, rest[1:], parent=context)


class _Root(click.Group):
    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(_TARGETS)

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        if cmd_name not in _TARGETS:
            return None
        module, _, attribute = _TARGETS[cmd_name][0].partition(":")
        command: click.Command = getattr(
            importlib.import_module(f"olmkit.cli.commands.{module}"), attribute
        )
        _add_verbose(command)
        return command

    def resolve_command(
        self, ctx: click.Context, args: list[str]
    ) -> tuple[str | None, click.Command | None, list[str]]:
        name, command, rest = super().resolve_command(ctx, args)
        if command and not ctx.resilient_parsing:
            refuse_repeats(command, rest, parent=ctx)
        return name, command, rest

    def format_commands(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        for title, commands in _COMMANDS.items():
            with formatter.section(title):
                formatter.write_dl([(name.ljust(10), text) for name, (_, text) in commands.items()])

    def invoke(self, ctx: click.Context) -> Any:
        try:
            return super().invoke(ctx)
        except (click.ClickException, click.exceptions.Exit):
            raise
        except (KeyboardInterrupt, click.Abort):
            click.echo("Interrupted.", err=True)
            ctx.exit(130)
        except BrokenPipeError:
            # The reader has what it wanted. Python would complain again when it flushes at exit.
            os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
            ctx.exit(141)
        except Exception as error:
            from olmkit.cli.printers.output import Output

            ctx.exit(Output.current().print_failure(error, verbose="verbose" in ctx.meta))


@click.group(
    cls=_Root,
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 80},
    epilog="\b\nExamples:\n  olmkit test ./bundle\n  olmkit olm install\n  olmkit doctor",
)
@click.version_option(package_name="olmkit", message="olmkit %(version)s")
@_verbose
def olmkit() -> None:
    """Install, test and debug Kubernetes operators that ship through OLM."""


def main() -> None:
    # Manifests are millions of containers with no cycles, so frequent collections find nothing.
    gc.set_threshold(100_000)
    as_plugin = "kubectl-olmkit" in sys.argv[0]
    try:
        olmkit(prog_name="kubectl olmkit" if as_plugin else "olmkit")
    finally:
        gc.freeze()  # Python would otherwise scan them all once more at exit
