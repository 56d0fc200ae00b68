"""The report of `olmkit test` for GitHub Actions: annotations on files, and a job summary."""

import os
import re
from collections.abc import Iterator
from pathlib import Path

import click

from olmkit.cli.printers.output import render_steps
from olmkit.findings import Finding, by_severity, location
from olmkit.findings.text import escape, split_lines
from olmkit.testing.results import PackageResult, Report

_LEVELS = {"error": "error", "warning": "warning", "info": "notice"}
_MARKS = {"passed": "✅", "failed": "❌", "skipped": "skipped"}
_IN_MESSAGE, _IN_PROPERTY = "%", "[%:,]"
# GitHub drops a summary over 1 MiB whole.
_SUMMARY_BYTES = 900_000


def publish(report: Report, *, err: bool) -> None:
    """Does nothing outside GitHub Actions. The runner reads annotations from either stream."""
    if os.environ.get("GITHUB_ACTIONS") == "true":
        workspace = Path(os.environ.get("GITHUB_WORKSPACE", ".")).resolve()
        # GitHub shows only the first few, so errors lead.
        for finding in by_severity(item for result in report.results for item in result.findings):
            click.echo(annotation(finding, workspace), err=err)
    if path := os.environ.get("GITHUB_STEP_SUMMARY"):
        with Path(path).open("a", encoding="utf-8") as stream:
            stream.write(summary(report))


def annotation(finding: Finding, workspace: Path) -> str:
    properties = {}
    if finding.file and (file := Path(finding.file).resolve()).is_relative_to(workspace):
        properties["file"] = file.relative_to(workspace).as_posix()
        if finding.line:
            properties["line"] = str(finding.line)
    title = (finding.id, finding.object, "(ignored)" if finding.ignored else "")
    properties["title"] = " ".join(filter(None, title))
    listed = ",".join(f"{key}={_percent(value, _IN_PROPERTY)}" for key, value in properties.items())
    lines = (_percent(line, _IN_MESSAGE) for line in (finding.message, *_details(finding)))
    return f"::{_LEVELS[finding.severity]} {listed}::" + "%0A".join(lines)


def summary(report: Report) -> str:
    text = f"## olmkit test {'passed' if report.passed else 'failed'}\n\n"
    for block in _blocks(report):
        if len((text + block).encode()) > _SUMMARY_BYTES:
            return text + "\nThe rest is in the job's log.\n"
        text += block
    return text


def _blocks(report: Report) -> Iterator[str]:
    if not report.results:
        yield "No package to test.\n"
        return
    yield _markdown(report.caveat) + "\n\n"
    names = [step.name for step in report.results[0].steps]
    yield f"| package | {' | '.join(names)} |\n|---|{':-:|' * len(names)}\n"
    for result in report.results:
        marks = " | ".join(_MARKS[step.status] for step in result.steps)
        yield f"| {_markdown(result.title)} | {marks} |\n"
    for result in sorted(report.results, key=lambda result: result.passed):
        if result.findings:
            yield f"\n### {_markdown(result.title)}\n\n" + "".join(_items(result))


def _items(result: PackageResult) -> Iterator[str]:
    for step in result.steps:
        for finding in step.findings:
            where = location(finding.file, finding.line)
            message = _markdown(f"{where}: {finding.message}" if where else finding.message)
            level = "ignored" if finding.ignored else finding.severity
            yield f"- **{level}** `{finding.id}` in {step.name}: {message}\n"
            if quoted := _details(finding):
                yield "\n" + "".join(f"      {line}\n" for line in quoted) + "\n"


def _details(finding: Finding) -> list[str]:
    """The lines of the evidence, marked as quotations, and those of the remedy."""
    evidence = (f"| {line}" for text in finding.evidence for line in split_lines(text))
    return [*evidence, *split_lines(render_steps(*finding.fix))]


def _markdown(text: str) -> str:
    """One line in which nothing is markup."""
    return re.sub(r"[\\`*_\[\]<>|&~#!$@]", r"\\\g<0>", escape(text).strip())


def _percent(text: str, special: str) -> str:
    return re.sub(special, lambda match: f"%{ord(match[0]):02X}", escape(text))
