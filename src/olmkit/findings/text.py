"""Findings as lines of text, for the command line and for pytest's reports alike.

Findings quote bundles and clusters. Whatever those hold, it cannot control a terminal, start a
line of its own, or become a command to a CI system that reads the log.
"""

import re
import textwrap
from collections.abc import Callable, Iterable
from typing import Literal

from olmkit.findings import Finding, by_severity, location
from olmkit.findings.remedy import CI_COMMAND, NO_FLAGS, UserFlags, render

Style = Literal["error", "warning", "info", "good", "dim", "bold"]

# Control characters except the tab, line separators, and what reorders text or has no encoding.
_UNSAFE = re.compile("[\x00-\x08\x0a-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069\ud800-\udfff]")
# GitHub's runner strips the indentation, and colours are dropped on the way to a pipe.
_WORKFLOW_COMMAND = re.compile(r"^(?:\s|\x1b\[[\d;]*m)*(?=::)")


def escape(text: object) -> str:
    """The text on one line, with its control characters written as Python writes them."""
    return _UNSAFE.sub(lambda match: ascii(match[0])[1:-1], str(text))


def escape_ci_commands(line: str) -> str:
    """The line, with a backslash wherever a CI system would start to read a command."""
    return CI_COMMAND.sub(r"\g<0>\\", _WORKFLOW_COMMAND.sub(r"\g<0>\\", line))


def split_lines(text: str) -> list[str]:
    """The escaped lines of text that may have several, such as a log."""
    return [escape(line) for line in re.split(r"\r?\n", text.rstrip("\r\n"))] if text else []


def wrap(text: str, width: int | None, indent: str = "") -> list[str]:
    """Break a line at spaces only, so that names and paths stay whole. None leaves it as it is."""
    if width is None:
        return [indent + text]
    room = max(width - len(indent), 20)
    lines = textwrap.wrap(text, room, break_long_words=False, break_on_hyphens=False)
    return [indent + line for line in lines]


def finding_lines(
    finding: Finding,
    flags: UserFlags = NO_FLAGS,
    *,
    width: int | None = None,
    style: Callable[[str, Style], str] = lambda text, _: text,
) -> list[str]:
    """A finding, with its prose wrapped to `width`. A remedy stays whole, so it can be pasted."""
    heading = [style(finding.severity, finding.severity), style(finding.id, "bold")]
    heading += map(escape, filter(None, (finding.object, location(finding.file, finding.line))))
    if finding.ignored:
        heading.append(style("(ignored)", "dim"))
    lines = [" ".join(heading), *wrap(escape(finding.message), width, "  ")]
    for quote in (line for text in finding.evidence for line in split_lines(text)):
        lines += (style(line, "dim") for line in wrap(quote, width, "  | "))
    for symptom in finding.symptoms:
        lines += wrap(f"symptom: {escape(symptom)}", width, "  ")
    for index, line in enumerate(split_lines(render(finding.fix, flags))):
        lines.append(f"       {line}" if index else f"  {style('fix:', 'good')} {line}")
    return [escape_ci_commands(line) for line in lines]


def render_findings(findings: Iterable[Finding], flags: UserFlags = NO_FLAGS) -> str:
    """The findings with no colour, errors first."""
    return "\n".join(line for it in by_severity(findings) for line in finding_lines(it, flags))
