"""The report of `olmkit test` for CI: GitHub's annotations and job summary, and JUnit XML."""

import os
import re
from collections import Counter
from collections.abc import Iterator, Sequence
from pathlib import Path
from xml.etree.ElementTree import Element, SubElement, indent, tostring

import click

from olmkit.cli.printers.output import Output, echo, render_steps
from olmkit.findings import Finding, by_severity, location
from olmkit.findings.text import escape, finding_lines, split_lines
from olmkit.testing.results import PackageResult, Report, StepResult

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
        try:
            with Path(path).open("a", encoding="utf-8") as stream:
                stream.write(summary(report))
        except OSError as error:
            # A container that inherits the runner's variables has the name, but not the file.
            echo(f"The job summary was not written to {path}: {error.strerror}", err=True)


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


def junit(report: Report) -> bytes:
    """A suite for each package, and a case for each step."""
    steps = [step for result in report.results for step in result.steps]
    root = Element("testsuites", _totals(steps), name="olmkit", time=f"{report.seconds:.3f}")
    releases = {(it.package, it.version) for it in report.results}
    with_version = Counter(package for package, _ in releases)
    with_kubernetes = len({it.kubernetes for it in report.results} - {""}) > 1
    for result in report.results:
        # Jenkins follows a test by the names of its suite and class. So they hold a version only
        # where that tells two results apart, and stay the same from release to release.
        version = result.version if with_version[result.package] > 1 else ""
        where = with_kubernetes and result.kubernetes and _on_kubernetes(result, report)
        words = result.package, version, result.variant, where
        root.append(_suite(result, _text(" ".join(word for word in words if word))))
    indent(root)
    document: bytes = tostring(root, encoding="utf-8", xml_declaration=True)
    return document + b"\n"


def _on_kubernetes(result: PackageResult, report: Report) -> str:
    """The minor version, unless the report has several of its patch releases."""
    minor = result.kubernetes.rpartition(".")[0]
    alike = {it.kubernetes for it in report.results if it.kubernetes.startswith(f"{minor}.")}
    return f"on Kubernetes {minor if '.' in minor and len(alike) == 1 else result.kubernetes}"


def _suite(result: PackageResult, name: str) -> Element:
    suite = Element("testsuite", _totals(result.steps), name=name, time=f"{result.seconds:.3f}")
    properties = SubElement(suite, "properties")
    keys = ["package", "version", "kubernetes", "pods", "install_mode", "from_version", "olm"]
    for key in keys + ["openshift"] * bool(result.openshift):
        SubElement(properties, "property", name=key, value=_text(getattr(result, key) or ""))
    for edge in result.edges:
        name_of_edge = _text(f"edge {edge.old} to {edge.new}")
        SubElement(properties, "property", name=name_of_edge, value=edge.status)
    # Jenkins splits a class's name at its last dot, into a package and a class.
    classname = f"olmkit.{name.replace('.', '_')}"
    suite.extend(_case(step, classname) for step in result.steps)
    return suite


def _case(step: StepResult, classname: str) -> Element:
    case = Element("testcase", name=step.name, classname=classname, time=f"{step.seconds:.3f}")
    flags = Output.current().flags
    details = "\n".join(_text(line) for it in step.findings for line in finding_lines(it, flags))
    if step.status == "failed":
        cause = step.findings[0]  # the most severe
        SubElement(case, "failure", type=cause.id, message=_text(cause.message)).text = details
        return case
    if step.status == "skipped":
        SubElement(case, "skipped", message=_text(step.summary))
    if details:
        SubElement(case, "system-out").text = details
    return case


def _totals(steps: Sequence[StepResult]) -> dict[str, str]:
    statuses = [step.status for step in steps]
    return {
        "tests": str(len(steps)),
        "failures": str(statuses.count("failed")),
        "errors": "0",
        "skipped": str(statuses.count("skipped")),
    }


def _text(text: str) -> str:
    """XML has no way to write control characters, U+FFFE or U+FFFF."""
    return escape(text).translate({0xFFFE: r"\ufffe", 0xFFFF: r"\uffff"})
