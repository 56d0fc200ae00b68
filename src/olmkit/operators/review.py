"""What a waiting InstallPlan would change, and approving it."""

import base64
import gzip
import json
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass

from olmkit import tasks, yamlio
from olmkit.api import csv as csvs
from olmkit.api import kinds
from olmkit.diagnosis.wait import Deadline
from olmkit.findings import Finding
from olmkit.kube.client import Client
from olmkit.kube.errors import ForbiddenError
from olmkit.kube.kinds import CONFIG_MAP
from olmkit.objects import Object, annotations_of, dig, name_of, ref
from olmkit.operators import neighbours, plans, preflight, state
from olmkit.operators.follow import follow
from olmkit.operators.moves import Goal, spent_plans
from olmkit.operators.outcome import Outcome, collecting
from olmkit.operators.state import Operator


@dataclass(frozen=True, slots=True)
class Change:
    action: str
    """`create`, `update`, or `write` where the user may not look."""
    kind: str
    name: str
    details: Sequence[str] = ()

    def to_json(self) -> Object:
        return {
            "action": self.action,
            "kind": self.kind,
            "name": self.name,
            "details": list(self.details),
        }


@dataclass(frozen=True, slots=True)
class Review:
    operator: Operator
    plan: Object | None
    """None if nothing waits for approval."""
    changes: Sequence[Change] = ()
    findings: Sequence[Finding] = ()

    @property
    def is_under_way(self) -> bool:
        """Whether an approved version has yet to succeed, as after an interrupted approval."""
        current = state.current_csv(self.operator.subscription)
        return bool(current) and csvs.phase(self.operator.csv(current) or {}) != "Succeeded"

    def to_json(self) -> Object:
        return {
            "passed": True,
            "package": self.operator.package,
            "namespace": self.operator.namespace,
            "plan": name_of(self.plan) if self.plan else None,
            "changes": [change.to_json() for change in self.changes],
            "findings": [finding.to_json() for finding in self.findings],
        }


async def review(client: Client, package: str, namespace: str) -> Review:
    """Read the plan that waits. It raises if OLM would fail on the plan's CRDs."""
    await state.require_olm(client)
    operator = await Operator.read(client, package, namespace)
    state.require_subscription(operator)
    plan = operator.waiting_plan()
    if plan is None:
        return Review(operator, None)
    approval = neighbours.approval(plan, operator)
    steps = [step for step in state.steps(plan) if step.get("resolving") in approval.csvs]
    manifests = await _manifests(client, steps)
    changes = await tasks.gather(*(_change(client, operator, step, manifests) for step in steps))
    findings = await preflight.check_plan(client, plan, sorted({it["resolving"] for it in steps}))
    return Review(operator, plan, changes, [*approval.findings, *findings])


async def approve(client: Client, reviewed: Review, *, deadline: Deadline) -> Outcome:
    """Approve the reviewed version alone, and wait until it runs."""
    before = reviewed.operator
    goal = Goal(
        state.current_csv(before.subscription), stale=spent_plans(before, catalog_changes=False)
    )
    with collecting(*reviewed.findings) as warnings:
        after = await follow(client, before, goal, deadline=deadline, warnings=warnings)
    return Outcome.between(before, after, warnings)


async def _manifests(client: Client, steps: Sequence[Object]) -> list[Object]:
    """A step holds its manifest, or refers to the ConfigMap that a bundle was unpacked into."""
    manifests: list[Object] = []
    unpacked = set()
    for step in steps:
        with suppress(ValueError):
            written = json.loads(dig(step, "resource", "manifest", default=""))
            if "metadata" in written:
                manifests.append(written)
            elif written.get("kind") == CONFIG_MAP.name:
                unpacked.add((written["name"], written["namespace"]))
    for name, namespace in sorted(unpacked):
        with suppress(ForbiddenError):
            manifests += _unpack(await client.get(CONFIG_MAP, name, namespace) or {})
    return manifests


def _unpack(config_map: Object) -> Iterator[Object]:
    files = {key: text.encode() for key, text in dig(config_map, "data", default={}).items()}
    if annotations_of(config_map).get("olm.contentEncoding") == "gzip+base64":
        # The API adds its own base64 to OLM's.
        packed = dig(config_map, "binaryData", default={}).items()
        files = {key: gzip.decompress(base64.b64decode(base64.b64decode(it))) for key, it in packed}
    for key, data in files.items():
        documents = yamlio.parse(data, file=f"{ref(config_map)}/{key}")
        yield from (it.value for it in documents[:1] if isinstance(it.value, dict))


async def _change(
    client: Client, operator: Operator, step: Object, manifests: Sequence[Object]
) -> Change:
    planned = plans.Planned.of(step)
    if planned.kind == kinds.CSV.name:
        new = next(
            (it for it in filter(kinds.CSV.matches, manifests) if name_of(it) == planned.name), {}
        )
        subscriptions = [*operator.subscriptions, *operator.neighbours]
        before = [
            state.installed_csv(it) for it in subscriptions if state.current_csv(it) == planned.name
        ]
        old = next(
            (it for it in (*operator.csvs, *operator.other_csvs) if name_of(it) in before), {}
        )
        return Change("create", planned.kind, planned.name, list(csv_differences(old, new)))
    try:
        exists = await plans.read_written(client, step, operator.namespace)
    except ForbiddenError:
        return Change("write", planned.kind, planned.name)
    return Change("update" if exists else "create", planned.kind, planned.name)


def csv_differences(old: Object, new: Object) -> Iterator[str]:
    """What an administrator should know before a CSV replaces another, or none."""
    if old:
        yield f"replaces {name_of(old)}"
    if not new:
        yield "its manifest cannot be read"
    yield from (f"runs {image}" for image in sorted(_images(new) - _images(old)))
    granted: dict[tuple[str, str], list[str]] = {}
    for scope, target, verb in sorted(_grants(new) - _grants(old)):
        granted.setdefault((scope, target), []).append(verb)
    for (scope, target), verbs in granted.items():
        yield f"may now {', '.join(verbs)} {target} {scope}"
    known = {hook.get("generateName") for hook in csvs.webhooks(old)}
    for hook in csvs.webhooks(new):
        if hook.get("generateName") not in known:
            yield f"adds {hook.get('type')} {hook.get('generateName')}"


def _images(csv: Object) -> set[str]:
    pods = map(csvs.containers, csvs.deployments(csv))
    return {container.get("image", "") for pod in pods for container in pod}


def _grants(csv: Object) -> set[tuple[str, str, str]]:
    scopes = {
        "in its namespaces": csvs.permissions(csv, "permissions"),
        "cluster-wide": csvs.permissions(csv, "clusterPermissions"),
    }
    return {
        (scope, target, verb)
        for scope, permissions in scopes.items()
        for permission in permissions
        for rule in permission.get("rules") or ()
        for target in _targets(rule)
        for verb in rule.get("verbs") or ()
    }


def _targets(rule: Object) -> Iterator[str]:
    names = ", ".join(rule.get("resourceNames") or ())
    for group in rule.get("apiGroups") or ():
        for resource in rule.get("resources") or ():
            yield f"{resource}.{group}".removesuffix(".") + (f" ({names})" if names else "")
    yield from rule.get("nonResourceURLs") or ()
