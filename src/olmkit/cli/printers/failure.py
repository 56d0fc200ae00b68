"""What a user sees when a command raises."""

import traceback

import click

from olmkit.cli.printers import output
from olmkit.errors import InputError, OlmkitError
from olmkit.findings import Finding


def report_failure(error: BaseException, context: click.Context) -> int:
    """Print the failure, and return the exit status."""
    if context.meta.get("verbose"):
        traceback.print_exception(error)
    while isinstance(error, BaseExceptionGroup):
        error = error.exceptions[0]
    findings: tuple[Finding, ...] = ()
    if isinstance(error, OlmkitError):
        message, findings = str(error), error.findings
    elif isinstance(error, OSError):
        message = ": ".join(str(part) for part in (error.filename, error.strerror or error) if part)
    else:
        message = f"a bug in olmkit: {type(error).__name__}: {error} (--verbose shows where)"
    if context.meta.get("json"):
        output.print_json({"passed": False, "error": message, "findings": findings})
    else:
        output.print_findings(findings, err=True)
    if context.meta.get("json") or all(finding.message != message for finding in findings):
        output.echo(f"{output.style('error:', 'error')} {output.plain(message)}", err=True)
    return 2 if isinstance(error, InputError) else 1
