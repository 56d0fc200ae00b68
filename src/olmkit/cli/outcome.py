"""What the commands that install, upgrade and remove operators share."""

from collections.abc import Awaitable, Callable
from typing import TYPE_CHECKING, TypeVar

import click

from olmkit.cli.printers import output, progress
from olmkit.errors import InputError

if TYPE_CHECKING:
    from olmkit.kube.client import Client
    from olmkit.operators.outcome import Outcome
    from olmkit.operators.v0.groups import InstallMode

T = TypeVar("T")


class GoFlags(click.Command):
    """A command that also reads operator-sdk's `--delete-all=false` and `-n=shop`."""

    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        flags = {
            name: option
            for option in self.params
            if isinstance(option, click.Option) and option.is_flag
            for name in option.opts
        }
        words: list[str] = []
        for word in args:
            name, equals, value = word.partition("=")
            if equals and name == "-n":
                words += [name, value]
            elif not equals or name not in flags:
                words.append(word)
            elif click.BOOL.convert(value, flags[name], ctx):
                words.append(name)
            else:
                words += flags[name].secondary_opts
        return super().parse_args(ctx, words)


def _parse_mode(_: click.Context, __: click.Parameter, text: str | None) -> "InstallMode | None":
    if not text:
        return None
    from olmkit.operators.v0.groups import InstallMode

    try:
        return InstallMode.parse(text)
    except InputError as error:
        raise click.BadParameter(str(error)) from None


install_mode_option = click.option(
    "--install-mode",
    metavar="MODE",
    callback=_parse_mode,
    help="AllNamespaces, OwnNamespace, SingleNamespace=a or MultiNamespace=a,b. "
    "By default the namespace's OperatorGroup decides, else the first of those that is supported.",
)


def on_cluster(
    kubeconfig: str | None,
    context: str | None,
    namespace: str | None,
    operation: Callable[["Client"], Awaitable[T]],
) -> T:
    from olmkit.kube.client import connect

    async def connected() -> T:
        async with connect(kubeconfig, context, namespace) as client:
            return await operation(client)

    return progress.run(connected())


def show(outcome: "Outcome", output_format: str) -> None:
    if output_format == "json":
        output.print_json(outcome)
    else:
        output.print_findings(outcome.findings)
        print_verdict(outcome)


def print_verdict(outcome: "Outcome") -> None:
    if outcome.previous:
        verdict = f"replaced {outcome.previous}"
    else:
        verdict = "is installed" if outcome.changed else "was already installed"
    place = f"{verdict} in namespace {outcome.namespace}"
    output.echo(f"{output.style(outcome.csv, 'good')} {output.plain(place)}")
