"""Where olmkit reads a command line differently from click."""

from copy import copy

import click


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


def refuse_repeats(command: click.Command, arguments: list[str], *, parent: click.Context) -> None:
    """Refuse an option that takes one value and is given two, where click would keep the last."""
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
