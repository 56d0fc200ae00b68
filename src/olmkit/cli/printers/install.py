"""The results of `olmkit install`, for one package or several."""

from collections.abc import Sequence
from typing import TYPE_CHECKING

from olmkit.cli.printers import operators as printer
from olmkit.cli.printers.inspection import print_inspection
from olmkit.cli.printers.output import Output, echo, print_findings, style
from olmkit.objects import Object
from olmkit.results import Result, to_json

if TYPE_CHECKING:
    from olmkit.operators.dry_run import DryRun, InstallPreview
    from olmkit.operators.outcome import Outcome


def show_outcomes(output: Output, outcomes: Sequence["Outcome"]) -> None:
    if output.is_json:
        output.print_json(_document(output, outcomes))
        return
    for outcome in outcomes:
        printer.print_outcome(outcome)


def show_dry_run(output: Output, dry_run: "DryRun") -> None:
    findings = [finding for it in dry_run.previews for finding in it.outcome.findings]
    if output.is_json:
        more = {"dryRun": True, "objects": dry_run.objects}
        output.print_json(_document(output, dry_run.previews) | more)
    elif output.format == "yaml":
        print_findings(findings, err=True)
        printer.print_declaration(dry_run.declaration)
    else:
        views = (view for it in dry_run.previews for view in (it.inspection, *it.dependencies))
        for view in filter(None, views):
            print_inspection(view)
            echo()
        print_findings(findings)
        echo(style("Objects that declare it", "bold"), "(-o yaml prints them)")
        for name in dry_run.objects:
            echo(f"  {name}")
        for preview in dry_run.previews:
            _print_verdict(preview)
        echo("This was a dry run: nothing was changed.")


def _print_verdict(preview: "InstallPreview") -> None:
    outcome = preview.outcome
    if preview.is_new:
        verdict = "would be installed"
    elif outcome.previous:
        verdict = f"would replace {outcome.previous}"
    else:
        verdict = "would get new settings" if outcome.changed else "is already installed"
    needed = ", ".join(it.csv for it in preview.dependencies)
    echo(
        style(outcome.csv, "good"),
        f"{verdict} in namespace {outcome.namespace}",
        f"with {needed}" if needed else "",
        f"(variables: {', '.join(preview.variables)})" if preview.variables else "",
    )


def _document(output: Output, results: Sequence[Result]) -> Object:
    """One package's document as it is, or those of several under `results`."""
    documents: list[Object] = to_json(results, output.flags)
    findings = [finding for it in documents for finding in it["findings"]]
    several = {"passed": True, "findings": findings, "results": documents}
    return several if documents[1:] else documents[0]
