"""What the operator has asked of the API server, as the sandbox's audit log records it."""

import json
from pathlib import Path
from time import monotonic

from olmkit.objects import Object, dig
from olmkit.testing.local.output import GrowingFile

Resource = tuple[str, str]
"""A group and a plural."""

_READS = ("get", "list", "watch")
# Events, leader election and access reviews go on whether or not anything is reconciled.
_ROUTINE_GROUPS = (
    "authentication.k8s.io",
    "authorization.k8s.io",
    "coordination.k8s.io",
    "events.k8s.io",
)


class AuditTrail:
    """One ServiceAccount's requests, from now on. `catch_up` brings the attributes up to date."""

    def __init__(self, log: Path, namespace: str, account: str) -> None:
        self.requests = 0
        self.forbidden: list[Object] = []
        self.asked: set[Resource] = set()
        """The resources of all requests, allowed or not. Discovery has none."""
        self.written: dict[Resource, float] = {}
        """When each resource was last seen to be changed, routine writes aside."""
        self._log = GrowingFile(log)
        self._user = f"system:serviceaccount:{namespace}:{account}"

    def catch_up(self) -> None:
        for event in map(json.loads, self._log.new_lines()):
            if dig(event, "user", "username") == self._user:
                self._record(event)

    def _record(self, event: Object) -> None:
        self.requests += 1
        code = dig(event, "responseStatus", "code", default=0)
        if code == 403:
            self.forbidden.append(event)
        if plural := dig(event, "objectRef", "resource"):
            group = dig(event, "objectRef", "apiGroup", default="")
            self.asked.add((group, plural))
            is_routine = group in _ROUTINE_GROUPS or (group, plural) == ("", "events")
            if event["verb"] not in _READS and 200 <= code < 300 and not is_routine:
                self.written[group, plural] = monotonic()
