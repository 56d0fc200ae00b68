"""The options of the catalog commands that render bundles."""

import functools
import os
from collections.abc import Callable
from typing import Any

import click

from olmkit.cli.options import together

JOBS = min(os.cpu_count() or 1, 4)
"""How many processes parse YAML. Each holds a bundle or a file in memory."""

_TO_CSV_METADATA = "bundle-object-to-csv-metadata"


def render_options(command: Callable[..., Any]) -> Callable[..., Any]:
    """Passes `options`, a RenderOptions."""

    @together(
        click.option(
            "--image-template",
            "--alpha-image-ref-template",
            "template",
            metavar="TEMPLATE",
            default="",
            help="The image of a bundle folder, made of {{.Package}}, {{.Name}} and {{.Version}}.",
        ),
        click.option(
            "--migrate-level",
            type=click.Choice(["none", _TO_CSV_METADATA]),
            default="none",
            help="Give bundles that have an image a summary in place of their manifests.",
        ),
        click.option("--migrate", is_flag=True, help="Use the highest --migrate-level."),
    )
    @functools.wraps(command)
    def with_options(
        *arguments: Any, template: str, migrate_level: str, migrate: bool, **others: Any
    ) -> Any:
        from olmkit.catalog.render.options import RenderOptions

        options = RenderOptions(template, migrate or migrate_level == _TO_CSV_METADATA)
        return command(*arguments, options=options, **others)

    return with_options
