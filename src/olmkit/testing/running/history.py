"""Judging from an operator's reports whether it has reconciled an example."""

import re
from collections.abc import Collection, Iterable
from dataclasses import dataclass, field
from itertools import pairwise
from math import inf
from time import monotonic
from typing import Literal

from olmkit.findings import Finding
from olmkit.kube import kinds
from olmkit.kube.watch import View
from olmkit.objects import Kind, Object, dig, name_of, ref, uid_of
from olmkit.testing.running import reports
from olmkit.testing.running.audit import AuditTrail
from olmkit.testing.running.reports import Report

Verdict = Literal["passed", "failed", "undecided"]

_GRACE_SECONDS = 15
"""How long failures may go on repeating before they count as lasting."""
_TOGETHER_SECONDS = 1
"""Reports and requests this close together may belong to one reconcile."""
_QUOTED = 5


@dataclass(frozen=True, slots=True)
class Obstacle:
    """Something that a test's cluster lacks, so that an example fails for no fault of its own."""

    lacking: str
    pattern: str
    """What an operator's complaint about it contains."""
    remedy: str


NO_PODS = Obstacle(
    "a pod or a Service",
    r"\.svc\b|\b10\.(96|244)\.\d+\.\d+",
    "Simulated pods run no containers, so test this example with --pods real.",
)
NO_EGRESS = Obstacle(
    "the outside network",
    r"(?is)^(?!.*lookup \S*\.svc\b).*"
    r"(network is unreachable|no such host|server misbehaving|name resolution|UnknownHost)",
    "Pods reach no outside network unless you pass --egress.",
)
NO_OPERAND = Obstacle("a pod that does not run here", "", "See the finding for that pod.")


@dataclass(slots=True)
class History:
    """What the operator has reported about one example. Times are those of `monotonic`."""

    example: Object
    inherited: object = None
    """The status that an older version wrote. It tells nothing of this version's work."""
    _failures: list[tuple[float, Report]] = field(default_factory=list)
    """From Events and output, those that no success has ended."""
    _status: tuple[float, Report] | None = None
    """What the status reports now, and since when."""
    _result_at: float = -inf

    @property
    def shows_success(self) -> bool:
        """Whether the operator is seen to have reconciled it, and has no complaint left."""
        report = reports.from_status(self.example)
        has_result = self._result_at > -inf or reports.shows_a_result(self.example)
        return not self._failures and (not report.failed if report else has_result)

    def update(self, example: Object, now: float) -> None:
        """Record the example's current state."""
        report, before = reports.from_status(example), self._status and self._status[1]
        if report and not report.failed and example.get("status") == self.inherited:
            report = None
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

    def finding(self, obstacles: Iterable[Obstacle] = ()) -> Finding:
        """The failure, in the operator's latest words. If an obstacle explains it, a warning."""
        # Repeats of a line differ only in their timestamps and ids.
        distinct = {re.sub(r"[\da-f]+", "", it.text): it.text for _, it in self._reports()}
        quotes = list(distinct.values())[-_QUOTED:]
        subject = f"{self.example['kind']} {name_of(self.example)}"
        for obstacle in obstacles:
            if all(re.search(obstacle.pattern, it.text) for it in self._decisive()):
                return Finding(
                    "example-needs-network",
                    "warning",
                    f"the operator cannot finish the example {subject} without {obstacle.lacking}",
                    object=ref(self.example),
                    evidence=quotes,
                    fix=obstacle.remedy,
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
    """Keeps a `History` for each example.

    `view` watches Events and the kinds of `examples`, each of which is a kind and a name.
    `inherited` are the examples and the Events as they were before an upgrade.
    """

    def __init__(
        self,
        view: View,
        examples: Collection[tuple[Kind, str]],
        trail: AuditTrail,
        inherited: Collection[Object] = (),
    ) -> None:
        self._view = view
        self._examples = examples
        self._trail = trail
        self._histories: dict[str, History] = {}
        self._statuses = {uid_of(obj): obj.get("status") for obj in inherited}
        self._seen_events = {obj["metadata"]["resourceVersion"] for obj in inherited}

    @property
    def histories(self) -> list[History]:
        return list(self._histories.values())

    def catch_up(self, output: Iterable[str]) -> None:
        """Take in the current state of the view, and the operator's new lines of output."""
        now = monotonic()
        self._trail.catch_up()
        for kind, name in self._examples:
            for live in (obj for obj in self._view.all(kind) if name_of(obj) == name):
                status = self._statuses.get(uid_of(live))
                first = History(live | {"status": status}, status)
                self._histories.setdefault(uid_of(live), first).update(live, now)
        for event in self._view.all(kinds.EVENT):
            version = event["metadata"]["resourceVersion"]  # a repeated Event gets a new one
            for history in self._histories.values() if version not in self._seen_events else ():
                subject = [dig(event, "involvedObject", key) for key in ("kind", "name")]
                if subject == [history.example["kind"], name_of(history.example)]:
                    self._seen_events.add(version)
                    history.add(reports.from_event(event), now)
        for line in output:
            for history in self._histories.values():
                history.add(reports.from_output(line, history.example), now)

    def having(self, *verdicts: Verdict) -> list[History]:
        # A write to an example may be only a finalizer, or the report of a failure.
        own, now = {(kind.group, kind.plural) for kind, _ in self._examples}, monotonic()
        writes = [at for resource, at in self._trail.written.items() if resource not in own]
        # Where its writes cannot be seen, the operator gets the benefit of the doubt.
        worked_at = max(writes, default=-inf) if self._trail.is_complete else now
        return [it for it in self.histories if it.verdict(worked_at, now) in verdicts]
