"""Printing to a terminal or a pipe.

`echo` escapes all text that is not `Styled`, so a printer cannot forget to. It prints exactly one
line, whatever a bundle or a cluster put into a name.
"""

import json
import os
import shutil
import sys
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Any, TypeVar

import click

from olmkit.errors import InputError, OlmkitError
from olmkit.findings import Finding, Severity, by_severity
from olmkit.findings.remedy import CI_COMMAND, NO_FLAGS, Step, UserFlags, render
from olmkit.findings.text import Style, escape, escape_ci_commands, finding_lines, split_lines
from olmkit.results import to_json

T = TypeVar("T")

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
            self.print_json({"passed": False, "error": message, "findings": findings})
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
