"""The results of the commands that check, generate and push bundles."""

from collections.abc import Iterable
from typing import TYPE_CHECKING

import click

from olmkit.cli.printers.output import count_problems, echo, join, print_findings, style
from olmkit.findings import Finding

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


def print_pushed(image: object, findings: Iterable[Finding]) -> None:
    """The image is alone on standard output, for a script to capture."""
    print_findings(findings, err=True)
    echo(image)
