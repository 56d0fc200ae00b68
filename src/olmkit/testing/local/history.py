"""Judging from an operator's reports whether it has reconciled an example."""

import re
from collections.abc import Collection
from dataclasses import dataclass, field
from itertools import pairwise
from math import inf
from time import monotonic
from typing import Literal

from olmkit.findings import Finding
from olmkit.kube import kinds
from olmkit.kube.watch import View
from olmkit.objects import Kind, Object, dig, name_of, ref, uid_of
from olmkit.testing.local import reports
from olmkit.testing.local.audit import AuditTrail
from olmkit.testing.local.output import GrowingFile
from olmkit.testing.local.reports import Report

Verdict = Literal["passed", "failed", "undecided"]

_GRACE_SECONDS = 15
"""How long failures may go on repeating before they count as lasting."""
_TOGETHER_SECONDS = 1
"""Reports and requests this close together may belong to one reconcile."""
_QUOTED = 5
# The names and addresses of Services and pods, none of which a sandbox serves.
_CLUSTER_ADDRESS = re.compile(r"\.svc\b|\b10\.(96|244)\.\d+\.\d+")


@dataclass(slots=True)
class History:
    """What the operator has reported about one example. Times are those of `monotonic`."""

    example: Object
    _failures: list[tuple[float, Report]] = field(default_factory=list)
    """From Events and output, those that no success has ended."""
    _status: tuple[float, Report] | None = None
    """What the status reports now, and since when."""
    _result_at: float = -inf

    def update(self, example: Object, now: float) -> None:
        """Record the example's current state."""
        report, before = reports.from_status(example), self._status and self._status[1]
        is_new = example.get("status") != self.example.get("status")
        if not report and is_new and reports.shows_a_result(example):
            self._result_at = now
        # A failure whose wording changes is still one failure, which has lasted since its start.
        since = self._status[0] if self._status and before and before.failed else now
        self.example, self._status = example, (since, report) if report else None

    def add(self, report: Report | None, now: float) -> None:
        if report and report.failed:
            self._failures.append((now, report))
        elif report:
            self._failures = [it for it in self._failures if it[1].handler != report.handler]
            self._result_at = now

    def verdict(self, worked_at: float, now: float) -> Verdict:
        """`worked_at` is when the operator last changed any other object, or `-inf`."""
        if self._status and not self._status[1].failed:
            return "passed"
        worked_at = max(worked_at, self._result_at)
        failures = [(at, it) for at, it in self._reports() if it.certain or worked_at == -inf]
        if not failures:
            return "passed"
        times = [at for at, _ in failures]
        latest = [it for at, it in failures if at >= times[-1] - _TOGETHER_SECONDS]
        retry = max(it.retry_within for it in latest)
        if retry == inf:
            return "failed"
        # A backoff doubles, so three times the longest pause so far has room for the next one.
        longest_pause = max((later - earlier for earlier, later in pairwise(times)), default=0)
        if now - times[-1] < max(retry, 3 * longest_pause):
            return "failed" if times[-1] - times[0] >= _GRACE_SECONDS else "undecided"
        if self._status in failures or worked_at == -inf:
            return "failed"
        has_worked_since = worked_at >= times[-1] - _TOGETHER_SECONDS
        return "passed" if has_worked_since or latest[-1].retried_at_once else "failed"

    def finding(self) -> Finding:
        """The failure, in the operator's latest words."""
        # Repeats of a line differ only in their timestamps and ids.
        distinct = {re.sub(r"[\da-f]+", "", it.text): it.text for _, it in self._reports()}
        quotes = list(distinct.values())[-_QUOTED:]
        subject = f"{self.example['kind']} {name_of(self.example)}"
        if all(_CLUSTER_ADDRESS.search(it.text) for it in self._decisive()):
            return Finding(
                "example-needs-network",
                "warning",
                f"the operator cannot finish the example {subject} without a pod or a Service",
                object=ref(self.example),
                evidence=quotes,
                fix="A sandbox runs no containers, so test this example on a real cluster.",
            )
        return Finding(
            "example-not-reconciled",
            "error",
            f"the operator reports only failures for the example {subject}",
            object=ref(self.example),
            evidence=quotes,
            fix="Correct the operator or the example. Give it what the example needs with "
            "--apply or --env, or more time to recover with --run-for.",
        )

    def _reports(self) -> list[tuple[float, Report]]:
        return sorted([*self._failures, *filter(None, [self._status])], key=lambda it: it[0])

    def _decisive(self) -> list[Report]:
        """The latest report that is certainly a failure, or else all the complaints."""
        failures = [it for _, it in self._reports()]
        return [it for it in failures if it.certain][-1:] or failures


class Observer:
    """Keeps a `History` for each example. Create it before the examples, or it misses reports.

    `view` watches Events and the kinds of `examples`, each of which is a kind and a name.
    """

    def __init__(
        self,
        view: View,
        examples: Collection[tuple[Kind, str]],
        output: GrowingFile,
        trail: AuditTrail,
    ) -> None:
        self._view = view
        self._examples = examples
        self._output = output
        self._trail = trail
        self._histories: dict[str, History] = {}
        self._seen_events: set[str] = set()
        trail.catch_up()
        self._began = monotonic()

    def catch_up(self) -> None:
        now = monotonic()
        self._trail.catch_up()
        for kind, name in self._examples:
            for live in (obj for obj in self._view.all(kind) if name_of(obj) == name):
                blank = History(live | {"status": None})
                self._histories.setdefault(uid_of(live), blank).update(live, now)
        for event in self._view.all(kinds.EVENT):
            version = event["metadata"]["resourceVersion"]  # a repeated Event gets a new one
            for history in self._histories.values() if version not in self._seen_events else ():
                subject = [dig(event, "involvedObject", key) for key in ("kind", "name")]
                if subject == [history.example["kind"], name_of(history.example)]:
                    self._seen_events.add(version)
                    history.add(reports.from_event(event), now)
        for line in self._output.new_lines() if self._histories else ():
            for history in self._histories.values():
                history.add(reports.from_output(line, history.example), now)

    def having(self, *verdicts: Verdict) -> list[History]:
        # A write to an example may be only a finalizer, or the report of a failure.
        own = {(kind.group, kind.plural) for kind, _ in self._examples}
        writes = [at for resource, at in self._trail.written.items() if resource not in own]
        worked_at, now = max((at for at in writes if at > self._began), default=-inf), monotonic()
        return [it for it in self._histories.values() if it.verdict(worked_at, now) in verdicts]
