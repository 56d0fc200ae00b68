"""The report of `olmkit test`, for a person."""

import shlex

from olmkit.cli.printers.output import (
    count,
    echo,
    join,
    print_findings,
    render_steps,
    style,
    table_width,
)
from olmkit.findings import Finding
from olmkit.findings.remedy import command
from olmkit.findings.text import Style, escape
from olmkit.testing.results import PackageResult, Report, Status, StepResult

_MARKS: dict[Status, tuple[str, Style]] = {
    "passed": ("✓", "good"),
    "failed": ("✗", "error"),
    "skipped": ("-", "dim"),
}


def print_report(report: Report) -> None:
    """One package shows every step. Several show the steps with findings, then a table."""
    several = len(report.results) > 1
    for result in report.results:
        steps = [step for step in result.steps if step.findings or not several]
        if steps or result.kept:
            _print_package(result, steps)
    if several:
        _print_overview(report)
    echo(_verdict(report))
    if report.caveat:
        echo(style(report.caveat, "dim"))


def _print_package(result: PackageResult, steps: list[StepResult]) -> None:
    echo(style(result.title, "bold"))
    shown: set[Finding] = set()
    for step in steps:
        if step.status == "skipped":
            echo(" ", _mark(step), style(f"{step.name:<17} {step.summary}".rstrip(), "dim"))
        else:
            seconds = style(f"{step.seconds:5.1f}s", "dim")
            echo(" ", _mark(step), f"{step.name:<9}", join(seconds, step.summary, separator="  "))
        if step.name == "upgrade" and result.edges[1:]:
            for edge in result.edges:
                echo("     ", style(*_MARKS[edge.status]), f"{edge.old} → {edge.new}")
        print_findings([it for it in step.findings if it not in shown], indent="      ")
        shown.update(step.findings)
    if result.dump:
        doctor = command("olmkit doctor", "--from", result.dump)
        echo("  The cluster's state is saved:", render_steps(doctor))
    if kept := result.kept:
        echo(f"  Kept in namespace {kept.namespace}")
        if kept.sandbox and kept.kubeconfig:
            echo(f"    export KUBECONFIG={shlex.quote(kept.kubeconfig)}")
            echo(f"    olmkit sandbox down --name {kept.sandbox}")
    echo()


def _print_overview(report: Report) -> None:
    names = [step.name for step in report.results[0].steps]
    titles = [escape(result.title.replace(" on Kubernetes ", " on ")) for result in report.results]
    width = max(map(len, titles))
    is_beside = len(" ".join([" " * width, *names])) <= table_width()
    margin = " " * (width if is_beside else 1)
    echo(margin, style(" ".join(names), "dim"))
    for title, result in zip(titles, report.results, strict=True):
        if not is_beside:
            echo(title)
        marks = [part for step in result.steps for part in (_mark(step), " " * len(step.name))]
        echo(title.ljust(width) if is_beside else margin, join(*marks[:-1], separator=""))
    echo()


def _mark(step: StepResult) -> str:
    if step.status != "failed" and any(item.severity == "warning" for item in step.findings):
        return style("!", "warning")
    return style(*_MARKS[step.status])


def _verdict(report: Report) -> str:
    if not report.results:
        return "No package to test."
    failed = sum(not result.passed for result in report.results)
    passed = len(report.results) - failed
    findings = [finding for result in report.results for finding in result.findings]
    warnings = sum(finding.severity == "warning" for finding in findings)
    ignored = sum(finding.ignored for finding in findings)
    parts = [
        failed and style(f"{failed} failed", "error"),
        passed and style(f"{passed} passed", "good"),
        warnings and style(count(warnings, "warning"), "warning"),
        ignored and f"{count(ignored, 'finding')} ignored",
    ]
    return join(join(*filter(None, parts), separator=", "), f"in {report.seconds:.1f}s")
