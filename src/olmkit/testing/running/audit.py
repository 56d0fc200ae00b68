"""The operator's requests in the sandbox's audit log, and the RBAC rules that its CSV lacks."""

import json
import re
from collections.abc import Collection, Iterable, Iterator
from contextlib import suppress
from itertools import product
from pathlib import Path
from time import monotonic
from typing import Literal, NamedTuple

from olmkit.api import csv as csvs
from olmkit.findings import Finding
from olmkit.findings.remedy import Snippet
from olmkit.kube.client import Client
from olmkit.kube.errors import ForbiddenError
from olmkit.objects import Object, dig
from olmkit.testing.running.output import GrowingFile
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
_QUOTED_REFUSAL = re.compile(
    r'User "(?P<user>[^"]+)" cannot (?P<verb>\w+) resource "(?P<resource>[^"]+)" '
    r'in API group "(?P<group>[^"]*)" (?:at the cluster|in the namespace "(?P<namespace>[^"]+)")'
)
_DECISION = "authorization.k8s.io/decision"
_SHOWN = 10


class AuditTrail:
    """The requests of a namespace's `accounts`, from now on. `catch_up` reads the new ones.

    Without an audit log, it knows only the refusals that the operator quotes in its output.
    """

    def __init__(self, log: Path | None, namespace: str) -> None:
        self.is_complete = log is not None
        self.accounts: set[str] = set()
        self.earlier_pods: set[str] = set()
        """The uids of the pods that run an older version, whose requests do not count."""
        self.requests = 0
        self.forbidden: dict[str, list[Object]] = {}
        """The audit events of the refused requests, by account."""
        self.asked: set[Resource] = set()
        """The resources of all requests, allowed or not. Discovery has none."""
        self.asked_by: dict[Resource, set[str]] = {}
        """The uids of the pods that have asked for each resource."""
        self.written: dict[Resource, float] = {}
        """When each resource was last seen to be changed, routine writes aside."""
        self._log = GrowingFile(log) if log else None
        self._namespace = namespace
        self._prefix = f"system:serviceaccount:{namespace}:"

    def catch_up(self) -> None:
        for line in self._log.new_lines() if self._log and self.accounts else ():
            self._record(json.loads(line))

    def read_output(self, lines: Iterable[str]) -> None:
        for line in () if self.is_complete else lines:
            if found := _QUOTED_REFUSAL.search(line.replace("\\", "")):
                self._record(_as_event(**found.groupdict("")))

    async def forget_granted(self, client: Client) -> None:
        """Drop the refusals that would not recur: OLM may grant a role after a pod has started."""
        self.catch_up()
        allowed: dict[str, bool] = {}
        for account, requests in list(self.forbidden.items()):
            for event in [it for it in requests if dig(it, "annotations", _DECISION) == "forbid"]:
                if (key := f"{account} {(request := _attributes(event))}") not in allowed:
                    allowed[key] = await self.may(client, account, request)
                if allowed[key] and event in requests:
                    requests.remove(event)

    async def may(self, client: Client, account: str, request: Object) -> bool:
        """Whether the account is now allowed a request, given as in a SubjectAccessReview."""
        everyone = "system:serviceaccounts"
        groups = [everyone, f"{everyone}:{self._namespace}", "system:authenticated"]
        spec = {"user": self._prefix + account, "groups": groups, **request}
        path = "/apis/authorization.k8s.io/v1/subjectaccessreviews"
        with suppress(ForbiddenError):
            review = await client.request("POST", path, body={"spec": spec})
            return bool(dig(review, "status", "allowed"))
        return False

    def _record(self, event: Object) -> None:
        account = dig(event, "user", "username", default="").removeprefix(self._prefix)
        pods = dig(event, "user", "extra", "authentication.kubernetes.io/pod-uid", default=())
        if account not in self.accounts or self.earlier_pods.intersection(pods):
            return
        self.requests += 1
        code = dig(event, "responseStatus", "code", default=0)
        if code == 403:
            self.forbidden.setdefault(account, []).append(event)
        if plural := dig(event, "objectRef", "resource"):
            group = dig(event, "objectRef", "apiGroup", default="")
            self.asked.add((group, plural))
            self.asked_by.setdefault((group, plural), set()).update(pods)
            is_routine = group in _ROUTINE_GROUPS or (group, plural) == ("", "events")
            if event["verb"] not in _READS and 200 <= code < 300 and not is_routine:
                self.written[group, plural] = monotonic()


def _as_event(user: str, verb: str, resource: str, group: str, namespace: str) -> Object:
    """The audit event of a refusal that is known only by its message."""
    plural, _, subresource = resource.partition("/")
    subject = {"apiGroup": group, "resource": plural, "subresource": subresource}
    return {
        "user": {"username": user},
        "verb": verb,
        "requestURI": f"{resource} in namespace {namespace}" if namespace else resource,
        "objectRef": subject | {"namespace": namespace},
        "responseStatus": {"code": 403},
        "annotations": {_DECISION: "forbid"},
    }


def _attributes(event: Object) -> Object:
    """An audited request, as a SubjectAccessReview describes it."""
    verb = {"verb": event["verb"]}
    if not (subject := event.get("objectRef")):
        return {"nonResourceAttributes": verb | {"path": event["requestURI"].partition("?")[0]}}
    fields = {key: subject.get(key) for key in ("namespace", "resource", "subresource", "name")}
    return {"resourceAttributes": verb | fields | {"group": subject.get("apiGroup")}}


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
    if dig(event, "annotations", _DECISION) == "forbid":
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
