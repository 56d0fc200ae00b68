"""The operator's requests in the sandbox's audit log, and the RBAC rules that its CSV lacks."""

import json
import re
from collections.abc import Collection, Iterable, Iterator
from itertools import product
from pathlib import Path
from time import monotonic
from typing import Literal, NamedTuple

from olmkit.api import csv as csvs
from olmkit.findings import Finding
from olmkit.findings.remedy import Snippet
from olmkit.objects import Object, dig
from olmkit.testing.local.output import GrowingFile
from olmkit.yamlio import Document

Section = Literal["permissions", "clusterPermissions"]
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
# How the API server lists what a new role would grant beyond its author's own rules.
_NOT_HELD = re.compile(r"\{APIGroups:\[(.*?)\], Resources:\[(.*?)\],.*? Verbs:\[(.*?)\]\}")
# A write that turns out to create its object is authorized a second time, as a `create`.
_CANNOT_CREATE = re.compile(r"is forbidden: ($|User .* cannot create resource )")
_SHOWN = 10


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


class _RuleKey(NamedTuple):
    """What one rule is about. A URL outside the resources, such as /metrics, has no group."""

    section: Section
    group: str | None
    resource: str


def missing_rules(
    forbidden: Iterable[Object], csv: Document, account: str, namespaces: Collection[str]
) -> list[Finding]:
    """A finding for each resource. `namespaces` are those in which `permissions` apply."""
    needs: dict[_RuleKey, dict[str, str]] = {}
    others: dict[str, str] = {}
    for event in forbidden:
        request = f"{event['verb']} {event['requestURI'].partition('?')[0]}: 403 Forbidden"
        wanted = list(_needs(event, namespaces))
        for key, verb in wanted:
            needs.setdefault(key, {}).setdefault(verb, request)
        if not wanted:
            others[request] = _message(event)
    findings = [_finding(key, requests, csv, account) for key, requests in needs.items()]
    if others:
        message = "admission forbade requests of the operator, which no rule would allow"
        evidence = [f"{request}: {reason}".rstrip(": ") for request, reason in others.items()]
        findings.append(
            Finding("operator-forbidden", "warning", message, evidence=evidence[:_SHOWN])
        )
    return findings


def _needs(event: Object, namespaces: Collection[str]) -> Iterator[tuple[_RuleKey, str]]:
    """What would have let a request through. No rule overrides a quota or a webhook."""
    subject = event.get("objectRef") or {}
    local = subject.get("namespace") in namespaces and subject.get("resource") != "namespaces"
    section: Section = "permissions" if local else "clusterPermissions"
    resource = "/".join(filter(None, (subject.get("resource"), subject.get("subresource"))))
    key = _RuleKey(section, subject.get("apiGroup", ""), resource)
    if not subject:
        key = _RuleKey(section, None, event["requestURI"].partition("?")[0])
    if dig(event, "annotations", "authorization.k8s.io/decision") == "forbid":
        yield key, event["verb"]
    elif _CANNOT_CREATE.search(_message(event)):
        yield key, "create"
    for listed in _NOT_HELD.findall(_message(event)):
        groups, resources, verbs = (re.findall(r'"(.*?)"', part) for part in listed)
        for group, name, verb in product(groups, resources, verbs):
            yield _RuleKey(section, group, name), verb


def _message(event: Object) -> str:
    return str(dig(event, "responseStatus", "message", default=""))


def _finding(key: _RuleKey, requests: dict[str, str], csv: Document, account: str) -> Finding:
    verbs = sorted(requests)
    if key.group is None:
        rule = {"nonResourceURLs": [key.resource], "verbs": verbs}
    else:
        rule = {"apiGroups": [key.group], "resources": [key.resource], "verbs": verbs}
    written = "\n  ".join(f"{name}: {json.dumps(values)}" for name, values in rule.items())
    accounts = [item.get("serviceAccountName") for item in csvs.permissions(csv.value, key.section)]
    place = (accounts.index(account), "rules") if account in accounts else ()
    group = f" in {key.group}" if key.group else ""
    return Finding(
        "operator-forbidden",
        "error",
        f"ServiceAccount {account} may not {' or '.join(verbs)} {key.resource}{group}",
        evidence=list(dict.fromkeys(requests.values())),
        fix=[
            f"Add this to the rules of {account} in the CSV's {key.section}:",
            Snippet(f"- {written}"),
        ],
        file=csv.file,
        line=csv.line_of("spec", "install", "spec", key.section, *place),
    )
