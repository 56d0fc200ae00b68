"""Who gets which RBAC rule, and where, when OLM installs a bundle."""

from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass
from enum import IntEnum
from typing import NamedTuple

from olmkit.api import csv as csvs
from olmkit.api import kinds, pods, rbac
from olmkit.api.pods import FieldPath, items
from olmkit.api.rbac import policy_rule
from olmkit.objects import Object, dig, labels_of, name_of, selects

READ_NAMESPACES = policy_rule("get list watch", "", "namespaces")
"""OLM adds this to a CSV's `permissions` when it makes them cluster-wide."""
AUTH_DELEGATOR = "system:auth-delegator"
AUTH_READER = "extension-apiserver-authentication-reader"
"""OLM v0 binds the account behind a webhook or an API to both. The second is in kube-system."""
EVERYTHING = policy_rule("*", "*", "*")
DEFAULT_ROLES = {
    "ClusterRole cluster-admin": [EVERYTHING, {"nonResourceURLs": ["*"], "verbs": ["*"]}],
    f"ClusterRole {AUTH_DELEGATOR}": [
        policy_rule("create", "authentication.k8s.io", "tokenreviews"),
        policy_rule("create", "authorization.k8s.io", "subjectaccessreviews"),
    ],
}
"""Those of Kubernetes' own roles whose rules are the same on every cluster."""

KINDS = ("Role", "RoleBinding", "ClusterRole", "ClusterRoleBinding")
BOUND = "whoever is bound to"
"""The kind of a `Subject` that stands for all who hold a role, which its name gives."""

_STRATEGY = ("spec", "install", "spec")
_DEFAULT = {"kubernetes.io/bootstrapping": "rbac-defaults"}
_SELECTABLE = [
    ("ClusterRole cluster-admin", _DEFAULT),
    ("ClusterRole edit", _DEFAULT | {"rbac.authorization.k8s.io/aggregate-to-admin": "true"}),
    ("ClusterRole edit", _DEFAULT | {"rbac.authorization.k8s.io/aggregate-to-edit": "true"}),
]
"""Kubernetes' most powerful roles, and the labels by which an aggregated role gets their rules."""


class Scope(IntEnum):
    """Each includes those before it."""

    OWN_NAMESPACE = 0
    TARGET_NAMESPACES = 1
    CLUSTER = 2


class Subject(NamedTuple):
    kind: str
    name: str
    namespace: str = ""
    """A ServiceAccount without one is in the operator's namespace."""

    @classmethod
    def of(cls, item: Object) -> "Subject":
        """One of a binding's `subjects`."""
        kind, name = str(item.get("kind")), str(item.get("name"))
        if kind == "User" and name.startswith("system:serviceaccount:") and name.count(":") == 3:
            *_, namespace, account = name.split(":")
            return cls("ServiceAccount", account, namespace)
        return cls(kind, name, (item.get("namespace") or "") if kind == "ServiceAccount" else "")

    def __str__(self) -> str:
        return f"{self.kind} {'/'.join(filter(None, (self.namespace, self.name)))}"


@dataclass(frozen=True, slots=True)
class Grant:
    """A rule, or a role whose rules the bundle does not show."""

    subject: Subject
    scope: Scope
    manifest: Object
    """The one of the bundle's objects that holds it, at `path`."""
    path: FieldPath
    rule: Object | None = None
    role: str = ""


def condition_rule(csv: str) -> Object:
    """What OLM v0 lets each of a CSV's accounts do with its OperatorCondition."""
    return policy_rule("get update patch", kinds.GROUP, kinds.OPERATOR_CONDITION.plural, csv)


def certificate_rule(deployment: str) -> Object:
    """What OLM v0 gives the account of a Deployment that serves a webhook or an API."""
    return policy_rule("get", "", "secrets", csvs.secret_name(deployment))


def declared(
    objects: Sequence[Object], modes: Collection[str], held_by_others: Collection[str] = ()
) -> Iterator[Grant]:
    """What a bundle's objects grant, without what OLM adds to it.

    `modes` are the install modes in question. They decide how far a CSV's `permissions` reach.
    A role that no binding of the bundle names gives nobody anything, unless it is aggregated or
    its title is in `held_by_others`.
    """
    scope_of_mode = {"AllNamespaces": Scope.CLUSTER, "OwnNamespace": Scope.OWN_NAMESPACE}
    scopes = {scope_of_mode.get(mode, Scope.TARGET_NAMESPACES) for mode in modes}
    watched = scopes.pop() if len(scopes) == 1 else Scope.TARGET_NAMESPACES
    for csv in of_kind(objects, kinds.CSV.name):
        for field, scope in (("permissions", watched), ("clusterPermissions", Scope.CLUSTER)):
            for path, item in items(csv, *_STRATEGY, field):
                account = Subject("ServiceAccount", item.get("serviceAccountName") or "default")
                for at, rule in items(item, "rules", at=path):
                    yield Grant(account, scope, csv, at, rule)
    shipped = roles(objects)
    for binding in bindings(objects):
        name = role_of(binding)
        for subject in dict.fromkeys(Subject.of(it) for _, it in items(binding, "subjects")):
            if name in shipped:
                yield from _of_role(subject, _scope_of(binding), shipped[name], objects)
            else:
                yield Grant(subject, _scope_of(binding), binding, ("roleRef",), role=name)
    for name, role in shipped.items():
        held = [name] if name in held_by_others else []
        for key, value in labels_of(role).items() if role["kind"] == "ClusterRole" else ():
            if (parent := key.partition("aggregate-to-")[2]) and str(value).lower() == "true":
                held.append(f"the aggregated ClusterRole {parent}")
        for each in held:
            yield from _of_role(Subject(BOUND, each), _scope_of(role), role, objects)


def _of_role(
    subject: Subject, scope: Scope, role: Object, objects: Sequence[Object]
) -> Iterator[Grant]:
    """Kubernetes replaces the rules of an aggregated role with those of the roles it selects."""
    gathered = [role]
    for part in gathered:
        selectors = items(part, "aggregationRule", "clusterRoleSelectors")
        if not selectors:
            yield from (Grant(subject, scope, part, *found) for found in items(part, "rules"))
        for path, selector in selectors:
            terms = describe_selector(selector)
            titles = [f"every ClusterRole that matches {terms}" if terms else "every ClusterRole"]
            titles += [name for name, labels in _SELECTABLE if selects(selector, labels)][:1]
            yield from (Grant(subject, scope, part, path, role=name) for name in titles)
            selected = (it for it in of_kind(objects, "ClusterRole") if it not in gathered)
            gathered += [it for it in selected if selects(selector, labels_of(it))]


def describe_selector(selector: Object) -> str:
    terms = [f"{k}={v}" for k, v in sorted((selector.get("matchLabels") or {}).items())]
    for _, term in items(selector, "matchExpressions"):
        terms.append(f"{term.get('key')} {term.get('operator')} {term.get('values') or ''}".strip())
    return ", ".join(terms)


def describe_target(right: rbac.Right) -> str:
    """What a right is about, with a resource as kubectl names it."""
    if right.url is not None:
        return f"the URL {right.url}"
    resource, slash, subresource = right.resource.partition("/")
    if right.resource == "*":
        group = {"*": "", "": " of the core group"}.get(right.group, f" of {right.group}")
        text = f"every resource{group}"
    else:
        text = ".".join(filter(None, (resource, right.group))) + slash + subresource
    return text if right.name is None else f"{text} named {right.name}"


def created_accounts(objects: Sequence[Object]) -> set[str]:
    """The ServiceAccounts that OLM creates for the bundle."""
    named = (name for csv in of_kind(objects, kinds.CSV.name) for name in csvs.accounts(csv))
    return {*map(name_of, of_kind(objects, "ServiceAccount")), *named}


def own_accounts(objects: Sequence[Object]) -> set[str]:
    """Those, and the ones that its pods run as."""
    return created_accounts(objects) | {pods.account(pod) for *_, pod in pod_specs(objects)}


def pod_specs(objects: Sequence[Object]) -> Iterator[tuple[Object, str, FieldPath, Object]]:
    """For each Deployment: its CSV, its name, and the path and value of its pod's spec."""
    for csv in of_kind(objects, kinds.CSV.name):
        for path, item in items(csv, *_STRATEGY, "deployments"):
            within = "spec", "template", "spec"
            yield csv, item.get("name", ""), (*path, *within), dig(item, *within, default={})


def roles(objects: Sequence[Object]) -> dict[str, Object]:
    return {title(role): role for role in of_kind(objects, "Role", "ClusterRole")}


def bindings(objects: Sequence[Object]) -> list[Object]:
    return of_kind(objects, "RoleBinding", "ClusterRoleBinding")


def title(obj: Object) -> str:
    """Such as `ClusterRole view`."""
    return f"{obj['kind']} {name_of(obj)}"


def role_of(binding: Object) -> str:
    """The `title` of the role that a binding gives."""
    return f"{dig(binding, 'roleRef', 'kind')} {dig(binding, 'roleRef', 'name')}"


def of_kind(objects: Sequence[Object], *names: str) -> list[Object]:
    """OLM goes by the kind alone, whatever group a manifest names."""
    return [obj for obj in objects if obj.get("kind") in names]


def _scope_of(obj: Object) -> Scope:
    return Scope.CLUSTER if obj["kind"].startswith("Cluster") else Scope.OWN_NAMESPACE
