"""The options of every command that pulls or pushes images."""

import functools
from collections.abc import Callable
from pathlib import Path
from typing import Any

import click

from olmkit.cli.options import as_mapping, together
from olmkit.oci.options import RegistryOptions


def parse_mirrors(_: click.Context, __: click.Parameter, pairs: tuple[str, ...]) -> dict[str, str]:
    """The `callback` of an option that takes FROM=TO."""
    mirrors = as_mapping(pair.partition("=")[::2] for pair in pairs)
    if not all((*mirrors, *mirrors.values())):
        raise click.BadParameter("write it as FROM=TO, such as quay.io=mirror.example.com/quay")
    return mirrors


def registry_options(command: Callable[..., Any]) -> Callable[..., Any]:
    """Passes `registry`, a RegistryOptions."""

    @together(
        click.option("--use-http", is_flag=True, help="Speak plain HTTP to registries."),
        click.option("--skip-tls-verify", is_flag=True, help="Trust any registry's certificate."),
        click.option("--skip-tls", is_flag=True, hidden=True),  # opm's old name for both
        click.option(
            "--ca-file",
            type=click.Path(exists=True, dir_okay=False, path_type=Path),
            help="Also trust these PEM certificates for registries.",
        ),
        click.option(
            "--image-mirror",
            "mirrors",
            multiple=True,
            metavar="FROM=TO",
            callback=parse_mirrors,
            help="Pull images whose name starts with FROM from TO. Repeatable.",
        ),
    )
    @functools.wraps(command)
    def with_registry(
        *arguments: Any,
        use_http: bool,
        skip_tls_verify: bool,
        skip_tls: bool,
        ca_file: Path | None,
        mirrors: dict[str, str],
        **others: Any,
    ) -> Any:
        registry = RegistryOptions(
            use_http=use_http or skip_tls,
            skip_tls_verify=skip_tls_verify or skip_tls,
            ca_file=ca_file,
            mirrors=mirrors,
        )
        return command(*arguments, registry=registry, **others)

    return with_registry
