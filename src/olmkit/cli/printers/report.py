"""The report of `olmkit test`, for a person."""

import shlex

from olmkit.cli.printers.output import Role, count, echo, plain, print_findings, style
from olmkit.findings import Finding
from olmkit.testing.results import Kept, PackageResult, Report, Status, StepResult

_MARKS: dict[Status, tuple[str, Role]] = {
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
            echo(f"  {_mark(step)} " + style(f"{step.name:<17} {step.summary}".rstrip(), "dim"))
        else:
            seconds = style(f"{step.seconds:5.1f}s", "dim")
            echo(f"  {_mark(step)} {step.name:<9} {seconds}  {plain(step.summary)}".rstrip())
        print_findings([it for it in step.findings if it not in shown], indent="      ")
        shown.update(step.findings)
    if result.dump:
        command = f"olmkit doctor --from {shlex.quote(result.dump)}"
        echo(f"  The cluster's state is saved: {plain(command)}")
    if result.kept:
        _print_kept(result.kept)
    echo()


def _print_kept(kept: Kept) -> None:
    echo(f"  Kept in namespace {plain(kept.namespace)}")
    if kept.sandbox and kept.kubeconfig:
        echo(f"    export KUBECONFIG={plain(shlex.quote(kept.kubeconfig))}")
        echo(f"    olmkit sandbox down --name {kept.sandbox}")


def _print_overview(report: Report) -> None:
    names = [step.name for step in report.results[0].steps]
    titles = [plain(result.title.replace(" on Kubernetes ", " on ")) for result in report.results]
    width = max(map(len, titles))
    echo(style(" ".join([" " * width, *names]), "dim"))
    for title, result in zip(titles, report.results, strict=True):
        marks = [_mark(step) + " " * len(step.name) for step in result.steps]
        echo(f"{title:<{width}} {''.join(marks)}".rstrip())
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
    return f"{', '.join(part for part in parts if part)} in {report.seconds:.1f}s"
