"""The report of `olmkit list --migration`."""

from collections import Counter
from collections.abc import Sequence
from typing import TYPE_CHECKING

from olmkit.cli.printers.output import count, echo, print_findings, print_table

if TYPE_CHECKING:
    from olmkit.diagnosis.migration import Candidate


def print_candidates(candidates: Sequence["Candidate"]) -> None:
    if not candidates:
        echo("No operators.", err=True)
        return
    print_table(("NAMESPACE", "PACKAGE", "VERSION", "TO OLM V1", "BECAUSE"), map(_row, candidates))
    for finding in (finding for it in candidates for finding in it.findings):
        echo()
        print_findings([finding])
    verdicts = Counter(it.verdict for it in candidates)
    echo()
    echo(
        f"{count(len(candidates), 'operator')}:",
        ", ".join(f"{n} {it}" for it, n in verdicts.items()),
    )


def _row(it: "Candidate") -> Sequence[str | None]:
    """Only the most severe findings decide the verdict, and they come first."""
    ids = (finding.id for finding in it.findings if finding.severity == it.findings[0].severity)
    return it.namespace, it.package, it.version, it.verdict, ", ".join(dict.fromkeys(ids))
