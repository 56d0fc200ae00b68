"""Following the examples while the operator works on them."""

from collections.abc import Collection
from math import inf
from time import monotonic

from olmkit.kube import kinds
from olmkit.kube.watch import View
from olmkit.objects import Kind, dig, name_of
from olmkit.operators.v0.state import uid_of
from olmkit.testing.local import reports
from olmkit.testing.local.audit import AuditTrail
from olmkit.testing.local.history import History, Verdict
from olmkit.testing.local.output import GrowingFile


class Observer:
    """Gives each example's history what is reported from now on. Make it before the examples.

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
                self._histories.setdefault(uid_of(live), blank).see(live, now)
        for event in self._view.all(kinds.EVENT):
            version = event["metadata"]["resourceVersion"]  # a repeated Event gets a new one
            for history in self._histories.values() if version not in self._seen_events else ():
                subject = [dig(event, "involvedObject", key) for key in ("kind", "name")]
                if subject == [history.example["kind"], name_of(history.example)]:
                    self._seen_events.add(version)
                    history.hear(reports.from_event(event), now)
        for line in self._output.new_lines() if self._histories else ():
            for history in self._histories.values():
                history.hear(reports.from_output(line, history.example), now)

    def having(self, *verdicts: Verdict) -> list[History]:
        # A write to an example may be only a finalizer, or the report of a failure.
        own = {(kind.group, kind.plural) for kind, _ in self._examples}
        writes = [at for resource, at in self._trail.written.items() if resource not in own]
        worked_at, now = max((at for at in writes if at > self._began), default=-inf), monotonic()
        return [it for it in self._histories.values() if it.verdict(worked_at, now) in verdicts]
