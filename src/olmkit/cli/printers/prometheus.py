"""Doctor's report in Prometheus' text format.

No label holds a message, or a name that changes from one attempt at an install to the next.
"""

import time
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping
from typing import TYPE_CHECKING

from olmkit.findings import Finding
from olmkit.findings.text import escape
from olmkit.objects import name_of

if TYPE_CHECKING:
    from olmkit.diagnosis.diagnose import Report
    from olmkit.diagnosis.operators import Operator

_Sample = tuple[Mapping[str, str], int]
_GENERATED_NAMES = ("InstallPlan", "Job", "Pod", "ReplicaSet")


def metrics(report: "Report | None") -> str:
    """Without a report, as when the cluster cannot be read, only the series about doctor itself."""
    is_known = report is not None and report.verdict != "unknown"
    lines = [
        *_gauge("up", "Whether doctor saw enough of the cluster to judge it.", [({}, is_known)]),
        *_gauge(
            "healthy",
            "Whether doctor judged the cluster healthy.",
            [({}, bool(report and report.healthy))],
        ),
        *_gauge("last_run_timestamp_seconds", "When doctor ran.", [({}, int(time.time()))]),
        *(_about_findings(report.findings) if report else ()),
        *(_about_operators(report) if report else ()),
    ]
    return "".join(f"{line}\n" for line in lines)


def _about_findings(findings: list[Finding]) -> Iterator[str]:
    severities = Counter(finding.severity for finding in findings)
    totals = (({"severity": it}, severities[it]) for it in ("error", "warning", "info"))
    yield from _gauge("findings", "The number of findings of each severity.", totals)
    counted = Counter(tuple(_labels_of(finding).items()) for finding in findings)
    each = ((dict(labels), number) for labels, number in counted.items())
    yield from _gauge("finding", "The number of findings with this id about this object.", each)


def _labels_of(finding: Finding) -> dict[str, str]:
    kind, namespace, name = (finding.object or "//").split("/", 2)
    name = "" if kind in _GENERATED_NAMES else name
    about = {"kind": kind, "namespace": namespace, "name": name}
    return {"id": finding.id, "severity": finding.severity} | about


def _about_operators(report: "Report") -> Iterator[str]:
    yield from _gauge(
        "operator_healthy",
        "Whether the operator is installed, and no error concerns it.",
        ((_identity(it.operator), it.is_healthy) for it in report.health),
    )
    operators = [it.operator for it in report.health]
    yield from _gauge(
        "operator_pinned",
        "Whether the operator is pinned to its version.",
        ((_identity(it), it.is_pinned) for it in operators),
    )
    yield from _gauge(
        "operator_info",
        "The version that is installed, and where its upgrades come from.",
        ((_identity(it) | _source(it), 1) for it in operators),
    )
    yield from _gauge(
        "operator_blocks_cluster_upgrade",
        "Whether the operator blocks the upgrade. One that was not fully checked has no series.",
        (
            (_identity(it.operator), it.verdict == "blocks")
            for it in report.cluster_upgrade or ()
            if it.verdict != "unknown"
        ),
    )


def _identity(operator: "Operator") -> dict[str, str]:
    """The name tells apart two installs of a package in one namespace."""
    where = {"olm": operator.olm, "namespace": operator.namespace}
    return where | {"package": operator.package, "name": name_of(operator.top)}


def _source(operator: "Operator") -> dict[str, str]:
    version, channel = str(operator.version or ""), ",".join(operator.channels)
    return {"version": version, "channel": channel, "catalog": operator.catalog}


def _gauge(name: str, description: str, samples: Iterable[_Sample]) -> Iterator[str]:
    name = f"olmkit_doctor_{name}"
    series = {_selector(labels): int(value) for labels, value in samples}
    if series:
        yield f"# HELP {name} {description}"
        yield f"# TYPE {name} gauge"
        yield from (f"{name}{labels} {value}" for labels, value in sorted(series.items()))


def _selector(labels: Mapping[str, str]) -> str:
    pairs = ",".join(f'{key}="{_quoted(value)}"' for key, value in labels.items())
    return f"{{{pairs}}}" if pairs else ""


def _quoted(value: str) -> str:
    """The format's own escapes, after control characters have been made text as in any report."""
    lines = (escape(line) for line in value.split("\n"))
    return "\\n".join(line.replace("\\", "\\\\").replace('"', '\\"') for line in lines)
