"""What a release's NetworkPolicies and pod security labels would do to other people's pods."""

from collections.abc import Iterator, Sequence

from olmkit import tasks
from olmkit.api import csv, keys
from olmkit.findings import Finding, FindingId, abridged
from olmkit.kube import kinds
from olmkit.kube.client import Client
from olmkit.objects import (
    Object,
    annotations_of,
    dig,
    is_terminating,
    labels_of,
    owners_of,
    ref,
    selects,
)
from olmkit.olm import inventory
from olmkit.olm.install.plan import Change
from olmkit.olm.installation import Installation
from olmkit.olm.v1.inventory import CONTROLLERS

_ID: FindingId = "olm-namespace-shared"
_ENFORCE = "pod-security.kubernetes.io/enforce"
# A workload counts even while it has no pod.
_AFFECTED_KINDS = (kinds.NETWORK_POLICY, kinds.POD, kinds.DEPLOYMENT, kinds.STATEFUL_SET)
_UNPACKS_BUNDLE = "operatorframework.io/bundle-unpack-ref"


async def check(
    client: Client, installation: Installation, changes: Sequence[Change]
) -> list[Finding]:
    """An error for each namespace in which the changes affect what is not OLM's."""
    by_namespace: dict[str, list[Change]] = {}
    for change in filter(_changes_policy, changes):
        by_namespace.setdefault(change.item.namespace or change.item.name, []).append(change)
    findings: list[Finding] = []
    for namespace, policies in by_namespace.items():
        listings = await tasks.gather(*(client.list(kind, namespace) for kind in _AFFECTED_KINDS))
        present = [obj for listing in listings for obj in listing]
        findings += _judge(installation, namespace, policies, present)
    return findings


def _changes_policy(change: Change) -> bool:
    if change.item.kind == kinds.NAMESPACE:
        before, after = (labels_of(obj or {}).get(_ENFORCE) for obj in (change.live, change.wanted))
        return bool(change.live) and after not in (before, "privileged", None)
    return change.item.kind == kinds.NETWORK_POLICY and not change.keeps_spec


def _judge(
    installation: Installation, namespace: str, changes: list[Change], present: list[Object]
) -> Iterator[Finding]:
    own = {item.ref for item in installation.owned}
    is_own = _is_olms if installation.generation.name == "v0" else _is_v1_controller
    others = [it for it in present if not (ref(it) in own or is_terminating(it) or is_own(it))]
    is_olms = namespace in installation.namespaces
    reached = {change.item: _affected_by(change, others, is_olms=is_olms) for change in changes}
    if affected := sorted({ref(obj) for found in reached.values() for obj in found}):
        yield Finding(
            _ID,
            "error",
            f"the release changes the network policy or pod security of namespace {namespace}, "
            "which has pods or policies that are not OLM's",
            ref(kinds.NAMESPACE.new(namespace)),
            [
                *(_describe(change) for change in changes if reached[change.item]),
                *abridged((f"this reaches {name}" for name in affected), 10),
            ],
            f"Move them to another namespace, or accept the change with --ignore {_ID}",
        )


def _affected_by(change: Change, others: list[Object], *, is_olms: bool) -> list[Object]:
    policies = list(filter(kinds.NETWORK_POLICY.matches, others))
    pods = [_pod(obj) | {"of": obj} for obj in others if not kinds.NETWORK_POLICY.matches(obj)]
    if change.item.kind == kinds.NAMESPACE:
        # The release's level is meant for ordinary operators, unless someone has chosen another.
        is_chosen = _ENFORCE in labels_of(change.live or {})
        return [
            pod["of"]
            for pod in pods
            if is_chosen or keys.OPERATOR_GROUP not in annotations_of(pod) or _exceeds_baseline(pod)
        ]
    is_open = all({} in dig(change.wanted, "spec", it, default=()) for it in ("ingress", "egress"))
    if is_olms and not policies and change.action == "create" and is_open:
        return []
    versions = filter(None, (change.live, change.wanted))
    selectors = [dig(policy, "spec", "podSelector", default={}) for policy in versions]
    chosen = [pod["of"] for pod in pods if any(selects(it, labels_of(pod)) for it in selectors)]
    # Policies add up, so one that selects every pod changes the effect of all the others.
    return chosen + ([] if all(selectors) else policies)


def _exceeds_baseline(pod: Object) -> bool:
    """Whether the pod asks for access to its node, which the baseline level refuses."""
    spec = pod.get("spec", {})
    containers = csv.containers({"spec": {"template": pod}})
    contexts = [item.get("securityContext", {}) for item in containers]
    return (
        any(spec.get(field) for field in ("hostNetwork", "hostPID", "hostIPC"))
        or any("hostPath" in volume for volume in spec.get("volumes", ()))
        or any(port.get("hostPort") for item in containers for port in item.get("ports", ()))
        or any(item.get("privileged") or dig(item, "capabilities", "add") for item in contexts)
    )


def _pod(obj: Object) -> Object:
    return dig(obj, "spec", "template") or obj


def _is_olms(obj: Object) -> bool:
    """Whether it is one of OLM's own pods, or a pod or policy that OLM made for a catalog."""
    owners = {owner.get("kind") for owner in owners_of(obj)}
    labels = labels_of(_pod(obj))
    apps = (inventory.OLM_OPERATOR, "catalog-operator", inventory.PACKAGE_SERVER)
    return (
        "CatalogSource" in owners
        or not labels.keys().isdisjoint((keys.CATALOG_SOURCE, _UNPACKS_BUNDLE))
        or ("Job" in owners and keys.MANAGED in labels)
        or labels.get("app") in apps
    )


def _is_v1_controller(obj: Object) -> bool:
    return labels_of(_pod(obj)).get("control-plane") in CONTROLLERS


def _describe(change: Change) -> str:
    if change.item.kind == kinds.NAMESPACE and change.wanted:
        level = labels_of(change.wanted)[_ENFORCE]
        return f"it would enforce the {level} pod security level in {change.item.name}"
    return f"it would {change.action} {change.item.ref}"
