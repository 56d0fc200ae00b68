"""The report of `olmkit test` as JUnit XML: a suite for each package, a case for each step."""

from collections.abc import Sequence
from xml.etree.ElementTree import Element, SubElement, indent, tostring

from olmkit.cli.printers.output import Output
from olmkit.findings.text import escape, finding_lines
from olmkit.testing.results import PackageResult, Report, StepResult


def junit(report: Report) -> bytes:
    steps = [step for result in report.results for step in result.steps]
    root = Element("testsuites", _totals(steps), name="olmkit", time=f"{report.seconds:.3f}")
    root.extend(map(_suite, report.results))
    indent(root)
    document: bytes = tostring(root, encoding="utf-8", xml_declaration=True)
    return document + b"\n"


def _suite(result: PackageResult) -> Element:
    name = _text(result.title)
    suite = Element("testsuite", _totals(result.steps), name=name, time=f"{result.seconds:.3f}")
    properties = SubElement(suite, "properties")
    for key in ("package", "version", "kubernetes", "pods", "install_mode", "from_version"):
        SubElement(properties, "property", name=key, value=_text(getattr(result, key) or ""))
    suite.extend(_case(step, name) for step in result.steps)
    return suite


def _case(step: StepResult, suite: str) -> Element:
    case = Element("testcase", name=step.name, classname=suite, time=f"{step.seconds:.3f}")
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
