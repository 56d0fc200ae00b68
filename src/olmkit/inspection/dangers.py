"""The rights, privileges and webhooks that an administrator should read first."""

from collections.abc import Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import product, starmap
from typing import NamedTuple

from olmkit.api import grants, kinds, v1
from olmkit.api.privileges import PodPrivilege
from olmkit.api.rbac import Right
from olmkit.findings import abridged
from olmkit.inspection.rights import (
    BY_OLM,
    KUBERNETES,
    OPENSHIFT_GROUPS,
    Held,
    Holdings,
    Place,
    grouped,
    in_order,
    takes_effect,
)
from olmkit.inspection.webhooks import Webhook
from olmkit.lint.discovery import Discovery
from olmkit.results import Result

_RBAC = "rbac.authorization.k8s.io"
_WRITE = "create update patch"


def _rights(verbs: str, group: str, resources: str) -> list[Right]:
    return [Right(verb, group, it) for it, verb in product(resources.split(), verbs.split())]


_DANGEROUS = {
    "secrets": _rights(f"get list watch {_WRITE} delete deletecollection", "", "secrets"),
    "escalate": _rights("escalate", _RBAC, "roles clusterroles"),
    "bind": _rights("bind", _RBAC, "roles clusterroles"),
    "impersonate": _rights("impersonate", "", "users groups serviceaccounts"),
}
_EQUIVALENT = {
    "operators": [  # OLM grants an operator whatever it asks for
        *_rights(_WRITE, kinds.GROUP, "clusterserviceversions installplans subscriptions"),
        *_rights(_WRITE, v1.GROUP, "clusterextensions"),
    ],
    "tokens": _rights("create", "", "serviceaccounts/token"),
    "exec": [
        *_rights("get create", "", "pods/exec pods/attach pods/portforward"),
        *_rights("update patch", "", "pods/ephemeralcontainers"),
    ],
    "nodes": [
        *_rights("get create", "", "nodes/proxy"),
        *_rights("create", "", "persistentvolumes"),  # which may name any path on a node
    ],
    "pod-security": [
        *_rights(f"use {_WRITE}", "security.openshift.io", "securitycontextconstraints"),
        *_rights("use", "policy", "podsecuritypolicies"),
        *_rights("update patch", "", "namespaces"),  # whose labels set the Pod Security level
    ],
    "certificates": _rights("approve sign", "certificates.k8s.io", "signers"),
    "admission": [
        *_rights(
            f"{_WRITE} delete",
            "admissionregistration.k8s.io",
            "mutatingwebhookconfigurations validatingwebhookconfigurations "
            "mutatingadmissionpolicies mutatingadmissionpolicybindings "
            "validatingadmissionpolicies validatingadmissionpolicybindings",
        ),
        *_rights(_WRITE, "apiregistration.k8s.io", "apiservices"),
    ],
    "workloads": [
        *_rights(_WRITE, "", "pods replicationcontrollers"),
        *_rights(_WRITE, "apps", "daemonsets deployments replicasets statefulsets"),
        *_rights(_WRITE, "batch", "cronjobs jobs"),
    ],
}
"""Other ways to get at Secrets, at another account's rights or at a node."""

_ORDER = (
    *("cluster-admin", *_DANGEROUS, "wildcard", "privileged", "host-access", "webhook"),
    *("everyone", "other-role", "other-account", *_EQUIVALENT),
)
_EDITING_ROLES = ("ClusterRole admin", "ClusterRole edit")
_OF_EDITING_ROLES = [*_DANGEROUS["secrets"], Right("impersonate", "", "serviceaccounts")]
_SHARED_GROUPS = {*OPENSHIFT_GROUPS, kinds.GROUP, v1.GROUP}
_EVERYONE = ("system:authenticated", "system:unauthenticated", "system:serviceaccounts")
_STRICT_CONSTRAINTS = ("restricted", "restricted-v2", "restricted-v3", "nonroot", "nonroot-v2")
_READ_ONLY_ROLES = (
    "ClusterRole view",
    f"ClusterRole {grants.AUTH_DELEGATOR}",
    f"Role {grants.AUTH_READER}",
)


@dataclass(frozen=True, slots=True)
class Danger(Result):
    kind: str
    subjects: Sequence[str]
    message: str


class _Remark(NamedTuple):
    """A danger before it is merged with the same one of other subjects."""

    kind: str
    subject: str
    predicate: str


def dangers(
    rights: Sequence[Held],
    before: Holdings,
    privileges: Sequence[PodPrivilege],
    webhooks: Sequence[Webhook],
    own_groups: Collection[str],
    discovery: Discovery,
) -> list[Danger]:
    """The worst first. What the operator held `before` is left out, even within a new wildcard.

    A wildcard over the operator's own APIs, which are in `own_groups`, is no danger.
    """

    def is_about_own_api(right: Right) -> bool:
        if right.group not in own_groups or right.group in {*KUBERNETES.groups, "*"}:
            return False
        return right.group not in _SHARED_GROUPS or bool(
            discovery.find(right.group, right.resource)
        )

    rights = [it for it in rights if it.is_effective and it.source != BY_OLM]
    remarks = [*_of_roles(rights), *_of_webhooks(webhooks)]
    remarks += (
        _Remark(it.risk, f"Deployment {it.deployment}", it.text) for it in privileges if it.risk
    )
    editors = [it for it in rights if it.role in _EDITING_ROLES]
    rights += [it._replace(right=one, role="") for it in editors for one in _OF_EDITING_ROLES]
    for own in grouped(rights, lambda it: it.subject).values():
        remarks += _of_rights(own, before)
        remarks += _of_wildcards([it for it in own if it.right and not is_about_own_api(it.right)])
    ranked = sorted(dict.fromkeys(remarks), key=lambda it: _ORDER.index(it.kind))
    merged = []
    for (kind, predicate), some in grouped(ranked, lambda it: (it.kind, it.predicate)).items():
        subjects = [it.subject for it in some]
        merged.append(Danger(kind, subjects, f"{listed_subjects(subjects)}: {predicate}"))
    return merged


def listed_subjects(subjects: Sequence[str]) -> str:
    """Such as `ServiceAccount shop/a, shop/b, User ann`."""
    kinds = grouped(subjects, lambda it: it.partition(" ")[0])
    names = {kind: (it.partition(" ")[2] for it in some) for kind, some in kinds.items()}
    return ", ".join(f"{kind} {', '.join(some)}" for kind, some in names.items())


def _of_rights(own: Sequence[Held], before: Holdings) -> Iterator[_Remark]:
    """`own` are the rights of one subject."""
    holdings = Holdings(own)
    unlimited = [it.place for it in own if it.right == Right("*", "*", "*")]
    for kind, probes in (_DANGEROUS | _EQUIVALENT).items():
        found = (it for probe in probes for it in _widest(holdings, probe, before))
        for place, some in _by_place(found):
            if kind in _EQUIVALENT and any(it.includes(place) for it in unlimited):
                continue  # whoever may do anything has no need of a detour
            is_named = any(it.right and it.right.resource == right.resource for it, right in some)
            how = "" if is_named else ", through a wildcard"
            predicate = _actions((right for _, right in some), place) + how
            yield _Remark(kind, str(own[0].subject), predicate)


def _widest(holdings: Holdings, probe: Right, before: Holdings) -> Iterator[tuple[Held, Right]]:
    """What gives the probe, each with the probe narrowed to the object that it names."""
    for giver in holdings.giving(probe, any_name=True):
        right = probe._replace(name=giver.right and giver.right.name)
        wanted = giver._replace(right=right)
        has_wider = any(
            it.place != giver.place or (it.right and it.right.name) != right.name
            for it in holdings.covering(wanted)
        )
        is_harmless = right.verb == "use" and right.name in _STRICT_CONSTRAINTS
        is_new = not (has_wider or is_harmless or before.has(wanted))
        if is_new and takes_effect(right, giver.place, KUBERNETES):
            yield giver, right


def _by_place(found: Iterable[tuple[Held, Right]]) -> list[tuple[Place, list[tuple[Held, Right]]]]:
    return sorted(grouped(found, lambda it: it[0].place).items(), key=lambda it: it[0].rank)


def _of_wildcards(own: Sequence[Held]) -> Iterator[_Remark]:
    def is_wildcard(right: Right) -> bool:
        if right.url is not None:
            return right.url in ("*", "/*")
        return "*" in (right.verb, right.group, right.resource.partition("/")[0])

    found = [(it, it.right) for it in own if it.right and is_wildcard(it.right)]
    for place, some in _by_place(found):
        # Kubernetes' own resources come first, since a long list is cut short.
        rights = [right for _, right in some]
        rights.sort(key=lambda it: (it.group not in {*KUBERNETES.groups, "*"}, it.resource != "*"))
        yield _Remark("wildcard", str(own[0].subject), _actions(rights, place))


def _actions(rights: Iterable[Right], place: Place) -> str:
    """Such as `may get, list secrets cluster-wide; may create pods cluster-wide`."""
    by_target = grouped(rights, lambda it: it._replace(verb=""))
    verbs = {target: in_order({it.verb for it in some}) for target, some in by_target.items()}
    phrases = []
    for some, targets in grouped(verbs, verbs.__getitem__).items():
        things = []
        for target, named in grouped(targets, lambda it: it._replace(name=None)).items():
            names = None if target in named else " or ".join(str(it.name) for it in named)
            things.append(grants.describe_target(target._replace(name=names)))
        action = "do anything (*) to" if "*" in some else ", ".join(some)
        listed = ", ".join(abridged(things, 7)).replace(", and ", " and ")
        phrases.append(f"may {action} {listed} {place}")
    return "; ".join(phrases)


def _of_roles(rights: Sequence[Held]) -> Iterator[_Remark]:
    for it in rights:
        subject = str(it.subject)
        if it.role == "ClusterRole cluster-admin":
            yield _Remark("cluster-admin", subject, f"is bound to {it.role} {it.place}")
        elif it.role and it.role not in _READ_ONLY_ROLES:
            predicate = f"is bound to {it.role} {it.place}, whose rules are not in the bundle"
            yield _Remark("other-role", subject, predicate)
        is_anonymous = it.subject[:2] == ("User", "system:anonymous")
        if is_anonymous or (it.subject.kind == "Group" and it.subject.name in _EVERYONE):
            yield _Remark("everyone", subject, f"gets rights {it.place}, by {it.source}")


def _of_webhooks(webhooks: Sequence[Webhook]) -> Iterator[_Remark]:
    for webhook in webhooks:
        subject = f"{webhook.type} webhook {webhook.name}"
        built_in = [it for it in webhook.intercepts if it.built_in]
        if built_in and webhook.fails_closed:
            predicate = f"fails closed, so while it is down it blocks {webhook.describe(built_in)}"
            yield _Remark("webhook", subject, predicate)
        if secrets := [it for it in built_in if it.includes("", "secrets")]:
            yield _Remark("secrets", subject, f"sees Secrets in {webhook.describe(secrets)}")
        written = (it for it in built_in if {"*", "CREATE", "UPDATE"} & set(it.operations))
        workloads = [(it.group, it.resource) for it in _EQUIVALENT["workloads"]]
        rewritten = [it for it in written if any(starmap(it.includes, workloads))]
        if rewritten and webhook.type == "mutating":
            yield _Remark(
                "workloads",
                subject,
                f"may change what pods run, through {webhook.describe(rewritten)}",
            )
