"""An installed operator whose code runs, and what is checked wherever it runs."""

from abc import ABC, abstractmethod
from collections.abc import Collection, Iterable, Sequence
from contextlib import AbstractAsyncContextManager
from dataclasses import dataclass
from functools import cached_property
from typing import ClassVar

from olmkit import events
from olmkit.api import keys
from olmkit.api.crd import served_kinds
from olmkit.bundle.model import Bundle
from olmkit.errors import OlmkitError
from olmkit.findings import Finding, has_errors, ignoring
from olmkit.objects import Kind, Object, annotations_of, name_of
from olmkit.testing.inputs.examples import examples_of
from olmkit.testing.running import output
from olmkit.testing.running.audit import AuditTrail, missing_rules
from olmkit.testing.targets.target import Connection

LOG_LINES = 20
"""How much of the end of an operator's output a finding quotes."""
POLL_SECONDS = 0.1
"""Files, logs and ports have no watch, so they are looked at this often."""


@dataclass(frozen=True, slots=True)
class Terms:
    """What the user has said about judging the operator. Durations are in seconds."""

    ignore: Collection[str]
    timeout: float
    run_for: float | None = None


class RunningOperator(ABC):
    """The work of a test goes in the block of `watched`, and `report` then gives the verdict."""

    WATCH_SECONDS: ClassVar[float]
    """The default of `--run-for`."""

    def __init__(
        self, connection: Connection, namespace: str, bundle: Bundle, terms: Terms
    ) -> None:
        self.connection = connection
        self.client = connection.client
        self.namespace = namespace
        self.bundle = bundle
        self.terms = terms
        self.trail = AuditTrail(connection.audit_log, namespace)
        self.findings: list[Finding] = []
        """Those that have not stopped the test, since the last report."""
        self.secrets: set[str] = set()
        """The values that no report or dump may contain."""
        self._namespaces = {namespace}
        """Those in which the CSV's `permissions` apply."""

    @abstractmethod
    def watched(self, task: events.Task) -> AbstractAsyncContextManager[None]:
        """A block in which the operator runs. If it fails, the block ends with an OlmkitError."""

    @abstractmethod
    async def new_output(self) -> list[str]:
        """The lines that it has written since the last call, or since it finished starting."""

    @abstractmethod
    async def until_healthy(self, task: events.Task) -> None:
        """Raise if a kubelet would restart it for its liveness probe, however much later."""

    @abstractmethod
    def is_resting(self) -> bool:
        """Whether it is known to have done nothing for a moment."""

    @property
    def watch_seconds(self) -> float:
        return self.WATCH_SECONDS if self.terms.run_for is None else self.terms.run_for

    @cached_property
    def kinds(self) -> list[Kind]:
        """Those that the bundle's own CRDs define."""
        return [kind for crd in self.bundle.crds for kind in served_kinds(crd.value)[:1]]

    @cached_property
    def examples(self) -> set[tuple[Kind, str]]:
        """The kind and name of each example of those kinds."""
        items = examples_of(self.bundle)
        return {(kind, name_of(it)) for it in items for kind in self.kinds if kind.matches(it)}

    def unasked_kinds(self) -> str:
        """The examples' kinds, in words, if it has asked the API server for none of them."""
        self.trail.catch_up()
        kinds = {kind for kind, _ in self.examples}
        has_asked = any((kind.group, kind.plural) in self.trail.asked for kind in kinds)
        return "" if has_asked else " or ".join(sorted(kind.plural for kind in kinds))

    async def lacks_a_rule(self) -> bool:
        """If so the test has failed, and whatever else goes wrong may be only a symptom."""
        return has_errors(ignoring(await self._missing_rules(), self.terms.ignore))

    async def report(
        self, failures: Sequence[Finding] = (), *, rules: bool = True
    ) -> list[Finding]:
        """What is new since the last report, and the `failures` of `watched`, with no secrets.

        Without `rules`, forbidden requests are left for a later report.
        """
        found = [*(await self._missing_rules() if rules else ()), *self.findings, *failures]
        self.findings = []
        if rules:
            self.trail.forbidden.clear()
        self.secrets |= await output.stored_secrets(self.client, self._namespaces)
        return [output.masked(finding, self.secrets) for finding in found]

    def _follow(self, pods: Iterable[Object]) -> None:
        """Take the requests of these pods' accounts for the operator's."""
        for pod in pods:
            self.trail.accounts.add(pod["spec"]["serviceAccountName"])
            targets = annotations_of(pod).get(keys.TARGET_NAMESPACES, "")
            self._namespaces.update(filter(None, targets.split(",")))

    def _fail(self, finding: Finding) -> None:
        """End the test, unless the user accepts this failure and so wants the rest tested."""
        if finding.id not in self.terms.ignore:
            raise OlmkitError.of(finding)
        self._note(finding)

    def _note(self, finding: Finding) -> None:
        if not any((it.id, it.message) == (finding.id, finding.message) for it in self.findings):
            self.findings.append(finding)

    async def _missing_rules(self) -> list[Finding]:
        await self.trail.forget_granted(self.client)
        return [
            finding
            for account, requests in self.trail.forbidden.items()
            for finding in missing_rules(
                requests, self.bundle.csv_document, account, self._namespaces
            )
        ]
