"""How commands are declared, and the options that they share. Each is defined only here."""

import functools
import os
from collections.abc import Awaitable, Callable, Iterable
from dataclasses import dataclass, replace
from itertools import islice
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeVar

import click

from olmkit import files
from olmkit.api.installmode import InstallMode
from olmkit.cli.printers.output import Output
from olmkit.duration import parse_duration
from olmkit.errors import InputError
from olmkit.findings.remedy import UserFlags
from olmkit.oci.options import RegistryOptions

if TYPE_CHECKING:
    from olmkit.kube.client import Client
    from olmkit.kube.wait import Deadline

T = TypeVar("T")
Decorator = Callable[[Callable[..., Any]], Callable[..., Any]]

PATH = click.Path(path_type=Path)
JOBS = min(os.cpu_count() or 1, 4)
"""How many processes parse YAML. Each holds a bundle or a file in memory."""


class Command(click.Command):
    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        return super().parse_args(ctx, without_go_spellings(ctx, args))


def without_go_spellings(context: click.Context, arguments: Iterable[str]) -> list[str]:
    """Rewrite `--use-http=false` and `-n=shop`, which opm and operator-sdk take, for click."""
    options = (it for it in context.command.params if isinstance(it, click.Option))
    known = {name: it for it in options for name in (*it.opts, *it.secondary_opts)}
    given: list[list[str]] = []  # each option with its value, or an argument
    words = iter(arguments)
    for word in words:
        name, equals, value = word.partition("=")
        option = known.get(name)
        if word == "--" or (isinstance(context.command, click.Group) and not word.startswith("-")):
            given.append([word, *words])
        elif not option:
            given.append([word])
        elif not equals:
            # The next word is this option's value, whatever it looks like.
            needs_value = not (option.is_flag or option.count or option._flag_needs_value)
            given.append([word, *islice(words, int(needs_value))])
        elif not option.is_flag:
            given.append([word] if name.startswith("--") else [name, value])
        else:
            is_on = click.BOOL.convert(value, option, context) == (name in option.opts)
            given = [it for it in given if known.get(it[0]) is not option]  # the last one counts
            if spellings := option.opts if is_on else option.secondary_opts:
                given.append(spellings[:1])
    return [word for group in given for word in group]


class OutputPath(click.Path):
    """A path that the command will write. It is checked before the command does any work."""

    def __init__(self, **settings: Any) -> None:
        super().__init__(path_type=Path, **settings)

    def convert(self, value: Any, param: click.Parameter | None, ctx: click.Context | None) -> Any:
        path: Any = super().convert(value, param, ctx)
        try:
            files.require_writable(path)
        except InputError as error:
            self.fail(str(error), param, ctx)
        return path


class Group(click.Group):
    command_class = Command

    def subcommand(self, *examples: str, **settings: Any) -> Callable[[Any], click.Command]:
        return self.command(epilog=_epilog(examples), **settings)


def command(*examples: str, **settings: Any) -> Callable[[Any], click.Command]:
    """Declare a command whose help ends with the examples."""
    return click.command(cls=Command, epilog=_epilog(examples), **settings)


def group(*examples: str, **settings: Any) -> Callable[[Any], Group]:
    return click.group(cls=Group, epilog=_epilog(examples), **settings)


def _epilog(examples: Iterable[str]) -> str:
    return "\b\nExamples:\n" + "\n".join(f"  {example}" for example in examples)


def together(*decorators: Decorator) -> Decorator:
    return lambda function: functools.reduce(lambda it, add: add(it), decorators[::-1], function)


def option_group(name: str, build: Callable[..., object], *options: Decorator) -> Decorator:
    """Options that reach the command as the one argument `name`, which `build` makes of them."""
    holder = click.Command(name)
    together(*options)(holder)

    def decorate(function: Callable[..., Any]) -> Callable[..., Any]:
        @functools.wraps(function)
        def with_group(**values: Any) -> Any:
            own = {
                key: values.pop(key) for key in values.keys() & {it.name for it in holder.params}
            }
            return function(**values, **{name: build(**own)})

        return together(*options)(with_group)

    return decorate


def _parsed_by(parse: Callable[[Any], object]) -> Callable[..., object]:
    """An option's `callback`. An InputError of `parse` becomes a usage error for that option."""

    def callback(_: click.Context, __: click.Parameter, value: object) -> object:
        try:
            return None if value is None else parse(value)
        except InputError as error:
            raise click.BadParameter(str(error)) from None

    return callback


def comma_separated(values: Iterable[str]) -> list[str]:
    """The distinct items of an option that may be repeated, and may list several with commas."""
    items = (item.strip() for value in values for item in value.split(","))
    return list(dict.fromkeys(filter(None, items)))


def key_values(pairs: Iterable[str], form: str = "KEY=VALUE") -> dict[str, str]:
    mapping: dict[str, str] = {}
    for key, sign, value in (pair.partition("=") for pair in pairs):
        if not key or not sign:
            raise InputError(f"write it as {form}")
        if mapping.setdefault(key, value) != value:
            raise InputError(f"{key} is given two different values")
    return mapping


def repeatable(*names: str, parse: Callable[[Any], object] = tuple, **settings: Any) -> Decorator:
    """An option that can be given several times. `parse` gets all its values."""
    settings["help"] += " It can be repeated."
    return click.option(*names, multiple=True, callback=_parsed_by(parse), **settings)


def duration_option(name: str, default: str | None, description: str) -> Decorator:
    """An option that takes a duration as Go writes it, and passes seconds."""
    return click.option(
        name,
        metavar="DURATION",
        default=default,
        show_default=True,
        callback=_parsed_by(parse_duration),
        help=description,
    )


@dataclass(frozen=True, slots=True)
class Cluster:
    """The flags that say which cluster a command works on, where in it, and for how long."""

    kubeconfig: str | None
    context: str | None
    namespace: str | None
    timeout: float
    olm_namespace: str | None = None

    def run(self, operation: Callable[["Client"], Awaitable[T]]) -> T:
        """Connect, and run the operation with its progress shown."""
        from olmkit.cli.printers import progress
        from olmkit.kube.client import connect

        async def connected() -> T:
            async with connect(self.kubeconfig, self.context, self.namespace) as client:
                return await operation(client)

        return progress.run(connected())

    def deadline(self) -> "Deadline":
        """`--timeout`, counted from now."""
        from olmkit.kube.wait import Deadline

        return Deadline(self.timeout)


def cluster_options(
    timeout: str = "2m",
    *,
    is_for_olm: bool = False,
    timeout_help: str = "Give up after this long, such as 90s or 5m.",
    namespace_help: str = "Work in this namespace, and not in the context's.",
) -> Decorator:
    """Passes `cluster`, and makes every printed command repeat these flags.

    With `is_for_olm`, `-n` names OLM's own namespace and not an operator's.
    """

    def build(namespace: str | None, olm_namespace: str | None = None, **flags: Any) -> Cluster:
        if is_for_olm:
            namespace, olm_namespace = None, olm_namespace or namespace
        it = Cluster(namespace=namespace, olm_namespace=olm_namespace, **flags)
        Output.current().flags = UserFlags(it.kubeconfig, it.context, namespace, olm_namespace)
        return it

    alias = click.option("--olm-namespace", metavar="NAME", help="This is the same as -n.")
    return option_group(
        "cluster",
        build,
        click.option("--kubeconfig", metavar="FILE", help="Use the cluster in this kubeconfig."),
        click.option("--context", metavar="NAME", help="Use this context of the kubeconfig."),
        click.option("-n", "--namespace", metavar="NAME", help=namespace_help),
        *([alias] if is_for_olm else []),
        duration_option("--timeout", timeout, timeout_help),
    )


def output_option(*other_formats: str) -> Decorator:
    """Passes `output`, the command's `Output`."""

    def choose(format_: str) -> Output:
        Output.current().format = format_
        return Output.current()

    return click.option(
        "-o",
        "--output",
        type=click.Choice(["text", "json", *other_formats]),
        default="text",
        callback=_parsed_by(choose),
        help="Print the result in this format.",
    )


def _parse_mirrors(pairs: Iterable[str]) -> dict[str, str]:
    form = "FROM=TO with no https://, such as quay.io=mirror.example.com/quay"
    trimmed = ("=".join(part.rstrip("/") for part in pair.split("=", 1)) for pair in pairs)
    mirrors = key_values(trimmed, form)
    if any("://" in name or len(name.split()) != 1 for name in (*mirrors, *mirrors.values())):
        raise InputError(f"write it as {form}")
    return mirrors


def image_mirror_option(remark: str = "") -> Decorator:
    """Passes `mirrors`, which maps prefixes of image names to their replacements."""
    return repeatable(
        "--image-mirror",
        "mirrors",
        metavar="FROM=TO",
        parse=_parse_mirrors,
        help=f"Pull the images whose names start with FROM from TO.{remark}",
    )


def _registry(skip_tls: bool, **flags: Any) -> RegistryOptions:
    options = RegistryOptions(**flags)
    return replace(options, use_http=True, skip_tls_verify=True) if skip_tls else options


registry_options = option_group(
    "registry",
    _registry,
    click.option(
        "--use-http",
        is_flag=True,
        help="Use plain HTTP for registries without TLS, and trust any certificate of the others.",
    ),
    click.option("--skip-tls-verify", is_flag=True, help="Do the same as --use-http, as in opm."),
    click.option("--skip-tls", is_flag=True, hidden=True, help="This is opm's old name for both."),
    click.option(
        "--ca-file",
        type=click.Path(exists=True, dir_okay=False, path_type=Path),
        help="Also trust these PEM certificates for registries.",
    ),
    image_mirror_option(),
)


def install_mode_option(default: str, *, multiple: bool = False) -> Decorator:
    """Passes `mode`. With `multiple` it passes the texts, as `install_modes`, and takes `all`."""

    def parse(value: Any) -> object:
        if not multiple:
            return InstallMode.parse(value) if value else None
        for text in set(value) - {"all"}:
            InstallMode.parse(text)
        return value

    several = "It can be repeated, and `all` tests each supported mode. " if multiple else ""
    return click.option(
        "--install-mode",
        "install_modes" if multiple else "mode",
        metavar="MODE",
        multiple=multiple,
        callback=_parsed_by(parse),
        help="Install in this mode: AllNamespaces, OwnNamespace, SingleNamespace[=a] or "
        f"MultiNamespace[=a,b]. {several}{default}",
    )


def olm_option(
    description: str, default: str | None = "v0", *, multiple: bool = False
) -> Decorator:
    """Passes `olm`, which is `v0` or `v1`. With `multiple` it passes a tuple of them."""
    return click.option(
        "--olm",
        type=click.Choice(["v0", "v1"]),
        default=(default,) if multiple and default else default,
        multiple=multiple,
        show_default=bool(default),
        help=description,
    )


def openshift_option(description: str) -> Decorator:
    """Passes `openshift`, a release such as `4.19`, or None."""

    def parse(text: str) -> str:
        from olmkit.api.openshift import Release

        try:
            return str(Release.parse(text))
        except ValueError as error:
            raise InputError(str(error)) from None

    return click.option("--openshift", metavar="4.N", callback=_parsed_by(parse), help=description)


push_to_option = click.option(
    "--push-to",
    metavar="REPOSITORY",
    help="Push the bundle and a catalog here, for upstream's OLM v1, which installs only images.",
)


def _parse_finding_ids(values: Iterable[str]) -> list[str]:
    if ids := comma_separated(values):
        from olmkit.findings.explanations import explanations

        for id_ in set(ids) - explanations().keys():
            raise InputError(f"no finding has the id {id_!r}; `olmkit explain` lists them")
    return ids


ignore_option = repeatable(
    "--ignore",
    metavar="ID",
    parse=_parse_finding_ids,
    help="Go on in spite of the findings with this id.",
)
jobs_option = functools.partial(click.option, "-j", "--jobs", type=click.IntRange(1, 64))
strict_option = click.option("--strict", is_flag=True, help="Fail on warnings too.")
dry_run_option = click.option(
    "--dry-run", is_flag=True, help="Show what would change, and change nothing."
)
pods_options = together(
    click.option(
        "--pods",
        type=click.Choice(["simulated", "real"]),
        default="simulated",
        show_default=True,
        help="Simulate the sandbox's pods, or run their images. Real pods need Linux, and neither "
        "root nor Docker.",
    ),
    repeatable(
        "--image",
        "images",
        metavar="NAME=SOURCE",
        parse=lambda pairs: key_values(pairs, "NAME=SOURCE"),
        help="Let a local build stand in for the image NAME in real pods. SOURCE is an OCI layout, "
        "a `docker save` archive, or an image in Docker or podman.",
    ),
    click.option("--egress", is_flag=True, help="Let real pods reach the outside network."),
)
binaries_option = click.option(
    "--binaries",
    metavar="DIR",
    help="Take etcd, kube-apiserver and the sandbox's other programs from this folder, and do not "
    "download them. OLMKIT_BINARIES sets it too.",
)
