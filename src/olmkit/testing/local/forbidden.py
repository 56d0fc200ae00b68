"""From the requests that the API server forbade to the rules that the CSV lacks."""

import json
import re
from collections.abc import Collection, Iterable, Iterator
from itertools import product
from typing import Literal, NamedTuple

from olmkit.api import csv as csvs
from olmkit.findings import Finding
from olmkit.findings.remedy import Snippet
from olmkit.objects import Object, dig
from olmkit.yamlio import Document

Section = Literal["permissions", "clusterPermissions"]

# How the API server lists what a new role would grant beyond its author's own rules.
_NOT_HELD = re.compile(r"\{APIGroups:\[(.*?)\], Resources:\[(.*?)\],.*? Verbs:\[(.*?)\]\}")
# A write that turns out to create its object is authorized a second time, as a `create`.
_CANNOT_CREATE = re.compile(r"is forbidden: ($|User .* cannot create resource )")
_SHOWN = 10


class _Target(NamedTuple):
    """What one rule is about. A URL outside the resources, such as /metrics, has no group."""

    section: Section
    group: str | None
    resource: str


def missing_rules(
    forbidden: Iterable[Object], csv: Document, account: str, namespaces: Collection[str]
) -> list[Finding]:
    """A finding for each resource. `namespaces` are those in which `permissions` apply."""
    needs: dict[_Target, dict[str, str]] = {}
    others: dict[str, str] = {}
    for event in forbidden:
        request = f"{event['verb']} {event['requestURI'].partition('?')[0]}: 403 Forbidden"
        wanted = list(_needs(event, namespaces))
        for target, verb in wanted:
            needs.setdefault(target, {}).setdefault(verb, request)
        if not wanted:
            others[request] = _message(event)
    findings = [_finding(target, requests, csv, account) for target, requests in needs.items()]
    if others:
        message = "admission forbade requests of the operator, which no rule would allow"
        evidence = [f"{request}: {reason}".rstrip(": ") for request, reason in others.items()]
        findings.append(
            Finding("operator-forbidden", "warning", message, evidence=evidence[:_SHOWN])
        )
    return findings


def _needs(event: Object, namespaces: Collection[str]) -> Iterator[tuple[_Target, str]]:
    """What would have let a request through. No rule overrides a quota or a webhook."""
    subject = event.get("objectRef") or {}
    local = subject.get("namespace") in namespaces and subject.get("resource") != "namespaces"
    section: Section = "permissions" if local else "clusterPermissions"
    resource = "/".join(filter(None, (subject.get("resource"), subject.get("subresource"))))
    target = _Target(section, subject.get("apiGroup", ""), resource)
    if not subject:
        target = _Target(section, None, event["requestURI"].partition("?")[0])
    if dig(event, "annotations", "authorization.k8s.io/decision") == "forbid":
        yield target, event["verb"]
    elif _CANNOT_CREATE.search(_message(event)):
        yield target, "create"
    for listed in _NOT_HELD.findall(_message(event)):
        groups, resources, verbs = (re.findall(r'"(.*?)"', part) for part in listed)
        for group, name, verb in product(groups, resources, verbs):
            yield _Target(section, group, name), verb


def _message(event: Object) -> str:
    return str(dig(event, "responseStatus", "message", default=""))


def _finding(target: _Target, requests: dict[str, str], csv: Document, account: str) -> Finding:
    verbs = sorted(requests)
    if target.group is None:
        rule = {"nonResourceURLs": [target.resource], "verbs": verbs}
    else:
        rule = {"apiGroups": [target.group], "resources": [target.resource], "verbs": verbs}
    written = "\n  ".join(f"{key}: {json.dumps(values)}" for key, values in rule.items())
    accounts = [
        item.get("serviceAccountName") for item in csvs.permissions(csv.value, target.section)
    ]
    place = (accounts.index(account), "rules") if account in accounts else ()
    group = f" in {target.group}" if target.group else ""
    return Finding(
        "operator-forbidden",
        "error",
        f"ServiceAccount {account} may not {' or '.join(verbs)} {target.resource}{group}",
        evidence=list(dict.fromkeys(requests.values())),
        fix=[
            f"Add this to the rules of {account} in the CSV's {target.section}:",
            Snippet(f"- {written}"),
        ],
        file=csv.file,
        line=csv.line_of("spec", "install", "spec", target.section, *place),
    )
