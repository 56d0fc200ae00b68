"""The results of the commands that check, generate and push bundles."""

import json
from collections.abc import Iterable, Sequence
from typing import TYPE_CHECKING

import click

from olmkit.cli.printers.output import count_problems, echo, join, print_findings, style
from olmkit.findings import Finding
from olmkit.findings.remedy import CI_COMMAND
from olmkit.objects import Object

if TYPE_CHECKING:
    from olmkit.bundle.generate.plan import Generated
    from olmkit.lint.report import Report


def print_report(report: "Report", subject: str) -> None:
    print_findings(report.findings)
    verdict = style("passed", "good") if report.passed else style("failed", "error")
    counts = " and ".join(count_problems(report.findings, zeros=True))
    echo(f"{subject}:", join(verdict, f"with {counts}", separator=", "))


def print_generated(generated: "Generated", *, quiet: bool = False) -> None:
    shown = (item for item in generated.findings if item.severity != "info" or not quiet)
    print_findings(shown, err=True)
    if not quiet:
        for verb, paths in (("wrote", generated.files), ("removed", generated.removed)):
            for path in paths:
                echo(style(verb, "good"), path)


def print_manifests(generated: "Generated") -> None:
    """The files of manifests/ as one YAML stream, byte for byte."""
    for path, content in generated.files.items():
        if path.parent.name == "manifests":
            click.echo("---")
            click.echo(content, nl=False)


def print_rendered(
    objects: Sequence[Object], findings: Iterable[Finding], *, as_json: bool
) -> None:
    """The manifests are alone on standard output, with every number and string exact."""
    from olmkit import yamlio

    print_findings(findings, err=True)
    if as_json:
        click.echo(CI_COMMAND.sub(r"#\\u0023", json.dumps({"objects": objects}, indent=2)))
    else:
        click.echo(yamlio.dump_all(objects).encode(), nl=False)


def print_pushed(image: object, findings: Iterable[Finding]) -> None:
    """The image is alone on standard output, for a script to capture."""
    print_findings(findings, err=True)
    echo(image)
