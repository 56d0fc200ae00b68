"""Prints the commands, flags, ids and library of the olmkit that this Python imports, as JSON.

It uses only what every release has, so that it can describe an old one too.
"""

import dataclasses
import inspect
import json
import subprocess
import sys

import click

import olmkit
from olmkit.cli.main import olmkit as root


def commands(command, path="olmkit"):
    """A line for each command, flag and choice."""
    yield path
    for option in (it for it in command.params if isinstance(it, click.Option) and not it.hidden):
        for flag in (*option.opts, *option.secondary_opts):
            yield f"{path} {flag}" + ("" if option.is_flag else " VALUE")
            yield from [f"{path} {flag} repeated"] if option.multiple else ()
        longest = max(option.opts, key=len)
        yield from (f"{path} {longest} {it}" for it in getattr(option.type, "choices", ()))
    if isinstance(command, click.Group):
        context = click.Context(command)
        for name in command.list_commands(context):
            yield from commands(command.get_command(context, name), f"{path} {name}")


def parameters(name, function):
    for index, it in enumerate(inspect.signature(function).parameters.values()):
        place = "" if it.kind is it.KEYWORD_ONLY else f" at {index}"
        yield f"{name}({it.name}{place})" + (" required" if it.default is it.empty else "")


def library():
    for module in (olmkit, olmkit.aio):
        for name in module.__all__:
            member, qualified = getattr(module, name), f"{module.__name__}.{name}"
            yield qualified
            if inspect.isfunction(member):
                yield from parameters(qualified, member)


def attributes(type_):
    fields = dataclasses.fields(type_) if dataclasses.is_dataclass(type_) else ()
    return {*dir(type_), *(field.name for field in fields)}


def finding_ids():
    command = [sys.executable, "-m", "olmkit", "explain", "-o", "json"]
    return [it["id"] for it in json.loads(subprocess.check_output(command))["ids"]]


def describe():
    return {"commands": list(commands(root)), "library": list(library()), "ids": finding_ids()}


if __name__ == "__main__":
    print(json.dumps(describe()))
