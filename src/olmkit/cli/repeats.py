"""Refusing an option that takes one value and is given two. click would keep the last."""

from copy import copy

import click


def refuse_repeats(command: click.Command, arguments: list[str], *, parent: click.Context) -> None:
    """Raise a usage error for such an option of the command, or of the subcommand that it names."""
    # A resilient context leaves every other mistake to the real parser.
    context = click.Context(command, parent, command.name, resilient_parsing=True)
    gathering = copy(command)
    gathering.params = [copy(parameter) for parameter in command.params]
    singles = [it for it in gathering.params if isinstance(it, click.Option) and _is_single(it)]
    for option in singles:
        option.multiple = True
    given, rest, _ = gathering.make_parser(context).parse_args(list(arguments))
    for option in singles:
        if len(set(given.get(option.name or "", ()))) > 1:
            name = " or ".join([max(option.opts, key=len), *option.secondary_opts])
            message = f"{name} is given more than once, with different values. Give it once."
            raise click.UsageError(message, context)
    if isinstance(command, click.Group) and rest and (child := command.commands.get(rest[0])):
        refuse_repeats(child, rest[1:], parent=context)


def _is_single(option: click.Option) -> bool:
    return option.expose_value and not option.multiple and not option.count
