"""Results on a terminal or a pipe. Text from files and clusters goes through `plain`."""

import json
import os
import re
import shutil
import sys
import textwrap
from collections.abc import Iterable, Sequence
from typing import Any, Literal

import click

from olmkit.findings import Finding, by_severity, location
from olmkit.findings.remedy import UserFlags, render
from olmkit.results import to_json

_CLUSTER_COMMANDS = (
    "approve",
    "cleanup",
    "doctor",
    "engine",
    "install",
    "list",
    "olm",
    "run",
    "upgrade",
)

Role = Literal["error", "warning", "info", "good", "dim", "bold"]

_STYLES: dict[Role, dict[str, Any]] = {
    "error": {"fg": "red", "bold": True},
    "warning": {"fg": "yellow", "bold": True},
    "info": {"fg": "cyan"},
    "good": {"fg": "green"},
    "dim": {"dim": True},
    "bold": {"bold": True},
}
# Control characters, and those that reorder text or cannot be encoded.
_UNSAFE = re.compile("[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069\ud800-\udfff]")


def plain(text: object) -> str:
    """Text that a terminal shows instead of obeying."""
    return _UNSAFE.sub(lambda match: ascii(match[0])[1:-1], str(text))


def style(text: object, role: Role) -> str:
    return plain(text) if os.environ.get("NO_COLOR") else click.style(plain(text), **_STYLES[role])


def echo(line: str = "", *, err: bool = False) -> None:
    """Print a line made of `plain` and `style` parts. A pipe gets no colour."""
    click.echo(line, err=err)


def print_json(document: Any) -> None:
    click.echo(json.dumps(to_json(document, user_flags()), indent=2))


def user_flags() -> UserFlags:
    context = click.get_current_context(silent=True)
    given = context.params if context else {}
    return UserFlags(given.get("kubeconfig"), given.get("context"), given.get("namespace"))


def remedy_of(finding: Finding) -> str:
    return render(finding.fix, user_flags())


def print_table(header: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    table = [list(header), *([" ".join(plain(cell).split()) for cell in row] for row in rows)]
    widths = [max(map(len, column)) for column in zip(*table, strict=True)]
    for index, row in enumerate(table):
        line = "  ".join(map(str.ljust, row, widths)).rstrip()
        echo(line if index else style(line, "bold"))


def print_findings(findings: Iterable[Finding], *, indent: str = "", err: bool = False) -> None:
    stream = sys.stderr if err else sys.stdout
    width = shutil.get_terminal_size().columns - len(indent) if stream.isatty() else None
    for finding in by_severity(findings):
        for line in finding_lines(finding, width):
            echo(indent + line, err=err)


def finding_lines(finding: Finding, width: int | None = None) -> list[str]:
    """A finding, its prose wrapped to `width`. A remedy is never wrapped, so it can be pasted."""
    heading = [style(finding.severity, finding.severity), style(finding.id, "bold")]
    heading += map(plain, filter(None, (finding.object, location(finding.file, finding.line))))
    if finding.ignored:
        heading.append(style("(ignored)", "dim"))
    lines = [" ".join(heading), *_wrapped(finding.message, "  ", width)]
    for quote in finding.evidence:
        lines += (style(line, "dim") for line in _wrapped(quote, "  | ", width))
    for symptom in finding.symptoms:
        lines += _wrapped(f"symptom: {symptom}", "  ", width)
    if finding.fix:
        first, *rest = plain(remedy_of(finding)).splitlines()
        lines += [f"  {style('fix:', 'good')} {first}", *(f"       {line}" for line in rest)]
    return lines


def count(number: int, noun: str) -> str:
    return f"{number} {noun}" if number == 1 else f"{number} {noun}s"


def _wrapped(text: str, prefix: str, width: int | None) -> list[str]:
    lines = plain(text).splitlines()
    if width:
        wrapper = textwrap.TextWrapper(
            max(width - len(prefix), 20), break_long_words=False, break_on_hyphens=False
        )
        lines = [part for line in lines for part in wrapper.wrap(line)]
    return [prefix + line for line in lines]
