"""Printing to a terminal or a pipe.

`echo` escapes all text that is not `Styled`, so a printer cannot forget to. It prints exactly one
line, whatever a bundle or a cluster put into a name.
"""

import json
import os
import shutil
import sys
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any, TypeVar

import click

from olmkit.errors import InputError, OlmkitError
from olmkit.findings import Finding, Severity, by_severity
from olmkit.findings.remedy import CI_COMMAND, NO_FLAGS, Step, UserFlags, render
from olmkit.findings.text import Style, escape, escape_ci_commands, finding_lines, split_lines, wrap
from olmkit.results import to_json

T = TypeVar("T")

_GAP = "  "
_LEAST_PROSE_WIDTH = 30


_STYLES: dict[Style, dict[str, Any]] = {
    "error": {"fg": "red", "bold": True},
    "warning": {"fg": "yellow", "bold": True},
    "info": {"fg": "cyan"},
    "good": {"fg": "green"},
    "dim": {"dim": True},
    "bold": {"bold": True},
}


@dataclass(slots=True)
class Output:
    """How the running command prints: `-o`, and the flags that printed commands repeat."""

    format: str = "text"
    flags: UserFlags = NO_FLAGS
    so_far: dict[str, Any] = field(default_factory=dict)
    """What the command has done, for the JSON document of a later failure."""

    @staticmethod
    def current() -> "Output":
        context = click.get_current_context(silent=True)
        return context.find_root().ensure_object(Output) if context else Output()

    @property
    def is_json(self) -> bool:
        return self.format.startswith("json")

    def show(self, result: T, print_text: Callable[[T], None], *, passed: bool = True) -> None:
        """Print the result as JSON or as text, and exit with 1 unless it `passed`."""
        if self.is_json:
            self.print_json(result)
        else:
            print_text(result)
        if not passed:
            sys.exit(1)

    def print_json(self, document: object) -> None:
        text = json.dumps(to_json(document, self.flags), indent=2)
        click.echo(CI_COMMAND.sub(r"#\\u0023", text))  # the same JSON, but no command to a CI

    def print_failure(self, error: BaseException, *, verbose: bool) -> int:
        """Print what a command raised, and return the exit status."""
        if verbose:
            import traceback

            for line in split_lines("".join(traceback.format_exception(error))):
                echo(line, err=True)
        while isinstance(error, BaseExceptionGroup):
            error = error.exceptions[0]
        message = _describe(error)
        findings = error.findings if isinstance(error, OlmkitError) else ()
        if self.is_json:
            self.print_json(self.so_far | {"passed": False, "error": message, "findings": findings})
        else:
            print_findings(findings, err=True)
        if self.is_json or all(finding.message != message for finding in findings):
            # A failed operation may quote the output of another program, on further lines.
            lines = [message] if isinstance(error, InputError | OSError) else split_lines(message)
            echo(style("error:", "error"), *lines[:1], err=True)
            for line in lines[1:]:
                echo("  |", line, err=True)
        return 2 if isinstance(error, InputError) else 1


def _describe(error: BaseException) -> str:
    if isinstance(error, OlmkitError):
        return str(error)
    if isinstance(error, OSError):
        return ": ".join(str(part) for part in (error.filename, error.strerror or error) if part)
    return f"a bug in olmkit: {type(error).__name__}: {error} (--verbose shows where)"


class Styled(str):
    """Text that is escaped already, and may have colours."""


def style(text: object, name: Style) -> Styled:
    escaped = escape(text)
    return Styled(escaped if os.environ.get("NO_COLOR") else click.style(escaped, **_STYLES[name]))


def join(*parts: object, separator: str = " ") -> Styled:
    """The parts that are not empty or None, as one line."""
    texts = (it if isinstance(it, Styled) else escape(it) for it in parts if it not in ("", None))
    return Styled(separator.join(texts))


def echo(*parts: object, err: bool = False) -> None:
    """Print the parts as one line, with spaces between them. A pipe gets no colour."""
    click.echo(escape_ci_commands(join(*parts)), err=err)


def print_findings(findings: Iterable[Finding], *, indent: str = "", err: bool = False) -> None:
    """In a pipe no message is wrapped, so that grep finds it."""
    stream = sys.stderr if err else sys.stdout
    width = shutil.get_terminal_size().columns - len(indent) if stream.isatty() else None
    for finding in by_severity(findings):
        for line in finding_lines(finding, Output.current().flags, width=width, style=style):
            echo(Styled(indent + line), err=err)


def render_steps(*steps: Step) -> str:
    """A remedy's steps, with the user's flags on each command."""
    return render(steps, Output.current().flags)


def count(number: int, noun: str) -> str:
    return f"{number} {noun}" if number == 1 else f"{number} {noun}s"


def count_problems(findings: Iterable[Finding], *, zeros: bool = False) -> list[str]:
    """Such as `["1 error", "2 warnings"]`."""
    found = [finding.severity for finding in findings]
    severities: tuple[Severity, ...] = ("error", "warning")
    return [count(found.count(it), it) for it in severities if zeros or it in found]


def table_width() -> int:
    return shutil.get_terminal_size().columns if sys.stdout.isatty() else 80


def print_table(header: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    """The table fits the terminal, or 80 columns in a pipe. No value is ever cut or split."""
    heading, *lines = table_lines(header, rows, table_width())
    echo(style(heading, "bold"))
    for line in lines:
        echo(line)


def table_lines(header: Sequence[str], rows: Iterable[Sequence[object]], width: int) -> list[str]:
    """Put the most important columns first.

    A last column of prose is wrapped. Any other cell that does not fit goes on an indented line
    below its row, as `catalog: value`. An empty cell is shown as `-`.
    """
    cells = [[escape(cell or "-").replace("\t", " ") for cell in row] for row in rows]
    widths = _column_widths(header, cells, width)
    heading = _GAP.join(map(str.ljust, header, widths)).rstrip()
    return [heading, *(line for row in cells for line in _row_lines(header, row, widths, width))]


def _column_widths(header: Sequence[str], rows: list[list[str]], width: int) -> list[int]:
    """The widths of the leading columns that fit."""
    columns = [sorted(map(len, column)) for column in zip(header, *rows, strict=True)]
    widths = [lengths[-1] for lengths in columns]
    if sum(widths) + len(_GAP) * (len(widths) - 1) <= width:
        return widths
    # In a long table, a few long names push their own rows aside and do not widen the others.
    widths = [
        max(len(title), lengths[len(lengths) * 19 // 20])
        for title, lengths in zip(header, columns, strict=True)
    ]
    start = 0
    for index, lengths in enumerate(columns):
        needed = max(len(header[index]), lengths[len(lengths) // 2])
        if index == len(header) - 1 and any(" " in row[index] for row in rows):
            needed = min(needed, _LEAST_PROSE_WIDTH)
        if index and start + needed > width:
            return widths[:index]
        start += widths[index] + len(_GAP)
    return widths


def _row_lines(
    header: Sequence[str], row: list[str], widths: list[int], width: int
) -> Iterator[str]:
    lines, start = [""], 0
    below: list[str] = []
    for index, (title, cell) in enumerate(zip(header, row, strict=True)):
        lead = (lines[0] + _GAP).ljust(start) if index else ""
        is_prose = index == len(row) - 1 and width - len(lead) >= _LEAST_PROSE_WIDTH
        parts = wrap(cell, width - len(lead)) if is_prose else [cell]
        fits = index < len(widths) and all(len(lead + part) <= width for part in parts)
        if not index or (fits and not below):
            lines = [lead + "".join(parts[:1]), *(" " * len(lead) + part for part in parts[1:])]
            start += widths[index] + len(_GAP)
        elif cell != "-":
            below.append(f"{title.lower()}: {cell}")
    yield from lines
    while below:
        line = below.pop(0)
        while below and len(_GAP + line + _GAP + below[0]) <= width:
            line += _GAP + below.pop(0)
        yield from wrap(line, width, _GAP)
