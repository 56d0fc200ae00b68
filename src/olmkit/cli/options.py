"""Options and help conventions that commands share."""

from collections.abc import Callable, Iterable
from typing import Any, TypeVar

import click

from olmkit.duration import parse_duration
from olmkit.errors import InputError

F = TypeVar("F", bound=Callable[..., Any])


def duration(text: str | float) -> float:
    """An option's `type`: a Go duration, passed on in seconds."""
    try:
        return parse_duration(text) if isinstance(text, str) else text
    except InputError as error:
        raise click.BadParameter(str(error)) from None


def as_mapping(pairs: Iterable[tuple[str, str]], *, option: str | None = None) -> dict[str, str]:
    """The KEY=VALUE pairs of a repeatable option. A key may not have two values."""
    mapping: dict[str, str] = {}
    for key, value in pairs:
        if mapping.setdefault(key, value) != value:
            raise click.BadParameter(f"{key} is given two different values", param_hint=option)
    return mapping


def examples(*commands: str) -> str:
    """A command's `epilog`."""
    return "\b\nExamples:\n" + "\n".join(f"  {command}" for command in commands)


def together(*decorators: Callable[[F], F]) -> Callable[[F], F]:
    def decorate(command: F) -> F:
        for decorator in reversed(decorators):
            command = decorator(command)
        return command

    return decorate


def cluster_options(*, timeout: str = "2m") -> Callable[[F], F]:
    """Passes `kubeconfig`, `context`, `namespace` and `timeout`."""
    return together(
        click.option("--kubeconfig", metavar="FILE", help="The kubeconfig file to use."),
        click.option("--context", metavar="NAME", help="The kubeconfig context to use."),
        click.option("-n", "--namespace", metavar="NAME", help="The namespace to work in."),
        click.option(
            "--timeout",
            type=duration,
            default=timeout,
            show_default=True,
            help="How long to wait.",
        ),
    )


def _finding_ids(_: click.Context, __: click.Parameter, values: tuple[str, ...]) -> list[str]:
    ids = [id_.strip() for value in values for id_ in value.split(",")]
    if ids:
        from olmkit.findings.explanations import explanations

        for id_ in set(ids) - explanations().keys():
            raise click.BadParameter(f"no finding has the id {id_!r}; `olmkit explain` lists them")
    return ids


def ignore_option(effect: str = "Accept the findings with this id.") -> Callable[[F], F]:
    """Passes `ignore`, a list of finding ids."""
    return click.option(
        "--ignore", multiple=True, metavar="ID", callback=_finding_ids, help=f"{effect} Repeatable."
    )


strict_option = click.option("--strict", is_flag=True, help="Fail on warnings too.")


def output_option(*extra: str) -> Callable[[F], F]:
    """Passes `output_format`. With a JSON format, a failure prints a JSON document too."""

    def remember(context: click.Context, _: click.Parameter, value: str) -> str:
        context.meta["json"] = value.startswith("json")
        return value

    return click.option(
        "-o",
        "--output",
        "output_format",
        type=click.Choice(["text", "json", *extra]),
        default="text",
        callback=remember,
        help="The format of the result.",
    )
