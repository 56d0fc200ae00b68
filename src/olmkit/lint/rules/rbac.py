"""Accounts, roles and bindings: the API server accepts them, and they grant what was meant."""

import re
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from olmkit.api import installmode, pods, rbac
from olmkit.lint.apiserver import names
from olmkit.lint.discovery import Discovery, Resource
from olmkit.lint.node import FieldError, FieldErrors, Node, as_findings, items_of
from olmkit.lint.subject import Findings, Rules, Subject, v0_only

rule = Rules()

_GROUP = "rbac.authorization.k8s.io"
_VERBS = ("get", "list", "watch", "create", "update", "patch", "delete", "deletecollection")
_SPECIAL_VERBS = r"\*|use|bind|escalate|impersonate.*|approve|sign|attest|proxy|admin"
_HTTP_VERBS = ("*", "get", "head", "post", "put", "patch", "delete", "options")
_DEFAULT_ROLES = (
    r"system:.+|admin|edit|view|cluster-admin|extension-apiserver-authentication-reader"
    r"|cluster-reader|cluster-monitoring-view|monitoring-(rules-)?(view|edit)"  # OpenShift's
)
_MEANT_VERBS = {"post": "create", "put": "update", "remove": "delete"}
_MEANT_SUBRESOURCES = {
    "logs": "log",
    "finalizer": "finalizers",
    "statuses": "status",
    "*": "status",
}


@rule
@v0_only
def accounts_are_left_to_olm(subject: Subject) -> Findings:
    used = {pod.get("serviceAccountName") for pod in subject.pods} - {None}
    for name in (node.at("metadata", "name") for node in subject.of_kind("ServiceAccount")):
        if name.value in used:
            yield name.error(
                "service-account-duplicated",
                f"the bundle has a manifest for ServiceAccount {name.value}, but OLM manages that "
                "account itself, because a Deployment of the CSV uses it",
                "Remove the manifest. OLM creates the accounts that the CSV's permissions name.",
            )


@rule
def the_api_server_accepts_each_role(subject: Subject) -> Findings:
    granted: list[FieldError] = []
    for item in subject.permissions:
        # v1 reads an empty name as `default`, and makes a ClusterRole of every item.
        granted += names.SUBDOMAIN.check(item.at("serviceAccountName"), optional=subject.is_v1)
        granted += _rule_errors(item, namespaced="permissions" in item.path and not subject.is_v1)
    yield from as_findings("rbac-rejected", granted, "Correct the rule.")
    for role in subject.of_kind("Role", "ClusterRole"):
        errors = _rule_errors(role, namespaced=role.get("kind") == "Role")
        yield from as_findings("rbac-rejected", errors, "Correct the rule.")
        yield from as_findings("rbac-rejected", _aggregation_errors(role), "Correct the role.")


def _aggregation_errors(role: Node) -> FieldErrors:
    if role.get("aggregationRule") is not None:
        selectors = role.at("aggregationRule", "clusterRoleSelectors")
        yield from names.required(selectors)
        for selector in selectors.each():
            yield from names.selector(selector)


def _rule_errors(role: Node, *, namespaced: bool) -> FieldErrors:
    for item in role.each("rules"):
        urls = item.at("nonResourceURLs")
        # In a CSV, absent verbs are reported as a missing field.
        if item.get("verbs") == [] or (not item.get("verbs") and not role.path):
            yield item.at("verbs"), "must not be empty"
        if not urls.value:
            for key in ("apiGroups", "resources"):
                if not item.get(key):
                    yield item.at(key), "must not be empty"
        elif namespaced:
            yield urls, "is allowed only in a ClusterRole or in clusterPermissions"
        elif item.get("apiGroups") or item.get("resources") or item.get("resourceNames"):
            yield urls, "cannot share a rule with resources"


@rule
def the_api_server_accepts_each_binding(subject: Subject) -> Findings:
    for binding in subject.bindings:
        yield from as_findings("rbac-rejected", _binding_errors(binding), "Correct the binding.")


def _binding_errors(binding: Node) -> FieldErrors:
    namespaced = binding.get("kind") == "RoleBinding"
    roles = ("Role", "ClusterRole") if namespaced else ("ClusterRole",)
    yield from names.one_of(binding.at("roleRef", "kind"), roles, optional=False)
    yield from names.PATH_SEGMENT.check(binding.at("roleRef", "name"))
    yield from names.one_of(binding.at("roleRef", "apiGroup"), (_GROUP,))
    for member in binding.each("subjects"):
        if member.get("kind") != "ServiceAccount":
            yield from names.required(member.at("name"))
            yield from names.one_of(member.at("apiGroup"), (_GROUP,))
        else:
            yield from names.SUBDOMAIN.check(member.at("name"))
            if member.get("apiGroup"):
                yield member.at("apiGroup"), "must be empty for a ServiceAccount"
        kinds = ("ServiceAccount", "User", "Group")
        yield from names.one_of(member.at("kind"), kinds, optional=False)
        if member.get("kind") == "ServiceAccount" and not (namespaced or member.get("namespace")):
            yield member.at("namespace"), "is required, unless you use clusterPermissions instead"


class _Role(NamedTuple):
    """An item of the CSV's permissions or clusterPermissions, or a manifest."""

    node: Node
    is_cluster_wide: bool
    holders: frozenset[str]
    """The subjects that are bound to it. An unbound role has its own name here."""


@rule.grouped
def rules_grant_something(subject: Subject) -> Findings:
    """A mistaken rule is not reported if another rule grants what it was meant to grant."""
    discovery, roles = Discovery(subject.crds), _roles(subject)
    # Under an AllNamespaces OperatorGroup, OLM copies `permissions` into a ClusterRole.
    is_promoted = subject.is_v1 or installmode.supported(subject.csv.value) == ["AllNamespaces"]
    for role in roles:
        held = [other for other in roles if other.holders & role.holders]
        for item in role.node.each("rules"):
            yield from _unknown_resources(item, discovery, held)
            yield from _unknown_subresources(item, discovery, held)
            yield from _unknown_verbs(item, discovery, held)
            if not (role.is_cluster_wide or (is_promoted and role.node.path)):
                cluster_wide = [other for other in held if other.is_cluster_wide]
                yield from _cluster_resources(item, discovery, cluster_wide)


def _roles(subject: Subject) -> list[_Role]:
    roles = [
        _Role(item, "clusterPermissions" in item.path, frozenset([item.text("serviceAccountName")]))
        for item in subject.permissions
    ]
    for role in subject.of_kind("Role", "ClusterRole"):
        kind, name = role.text("kind"), role.text("metadata", "name")
        holders = frozenset(
            member.text("name")
            for binding in subject.bindings
            if (binding.get("roleRef", "kind"), binding.get("roleRef", "name")) == (kind, name)
            for member in binding.each("subjects")
        )
        roles.append(_Role(role, kind == "ClusterRole", holders or frozenset([f"{kind}/{name}"])))
    return roles


def _unknown_resources(item: Node, discovery: Discovery, held: list[_Role]) -> Findings:
    groups = item.texts("apiGroups")
    for name in item.each("resources") if groups else ():
        if not (meant := discovery.suggest(groups, name.text())):
            continue
        # An operator writes the status of its own resources, but rarely that of built-in ones.
        subresource = name.text().partition("/")[2] if meant.resource.versions else ""
        if not _is_granted(meant.resource.child(subresource), item, held):
            written = ", ".join(f'"{group}"' for group in groups)
            yield name.warning(
                "rbac-rule-ineffective",
                f"the API group {written} has no {name.value}; did you mean {meant.resource}?",
                "Use the resource's lower-case plural, in a rule that names its API group.",
            )


def _unknown_subresources(item: Node, discovery: Discovery, held: list[_Role]) -> Findings:
    for name, resource in _known_resources(item, discovery):
        meant = _MEANT_SUBRESOURCES.get(name.text().partition("/")[2])
        if not meant or name.value == "nodes/logs":  # the kubelet has this one
            continue
        if not _is_granted(resource.child(meant), item, held):
            yield name.warning(
                "rbac-rule-ineffective",
                f"{name.value} grants nothing, because RBAC matches a subresource exactly",
                f"Write the subresource's exact name, such as {resource.child(meant).plural}.",
            )


def _unknown_verbs(item: Node, discovery: Discovery, held: list[_Role]) -> Findings:
    verbs = item.each("verbs") if "*" not in item.texts("verbs") else []
    usual = _HTTP_VERBS if item.get("nonResourceURLs") else _VERBS
    resources = [resource for _, resource in _known_resources(item, discovery)]
    for verb in verbs:
        if verb.value in (*usual, *_VERBS) or re.fullmatch(_SPECIAL_VERBS, verb.text()):
            continue
        meant = _MEANT_VERBS.get(verb.text().lower(), verb.text().lower())
        if meant not in _VERBS:
            # Other projects define verbs of their own for their resources.
            is_mistake = bool(resources) or discovery.groups.issuperset(item.texts("apiGroups"))
        else:
            is_mistake = not (resources and all(_allows(held, it, meant) for it in resources))
        if is_mistake:
            message = f"the verb {verb.value!r} grants nothing"
            yield verb.warning("rbac-rule-ineffective", message, f"Use one of {', '.join(usual)}.")


def _cluster_resources(item: Node, discovery: Discovery, held: list[_Role]) -> Findings:
    for name, resource in _known_resources(item, discovery):
        is_effective = all(map(resource.is_granted_by_role, item.texts("verbs")))
        if not (is_effective or _is_granted(resource, item, held)):
            yield name.warning(
                "rbac-rule-misplaced",
                f"{resource.plural} are cluster-scoped, so a namespaced rule does not grant them",
                "Move the rule to clusterPermissions or a ClusterRole. OLM makes `permissions` "
                "cluster-wide only in the install mode AllNamespaces.",
            )


def _known_resources(item: Node, discovery: Discovery) -> Iterator[tuple[Node, Resource]]:
    for name in item.each("resources"):
        for group in item.texts("apiGroups"):
            if resource := discovery.find(group, name.text()):
                yield name, resource


def _is_granted(resource: Resource, like: Node, roles: list[_Role]) -> bool:
    """Whether the roles grant all of a rule's verbs on the resource."""
    verbs = like.texts("verbs")
    # Few operators need deletecollection, or a verb that the rule has for another resource.
    usual = [verb for verb in _VERBS[:-1] if verb in verbs or "*" in verbs]
    return _allows(roles, resource, *(usual or verbs), names=like.texts("resourceNames"))


def _allows(roles: list[_Role], resource: Resource, *verbs: str, names: Sequence[str] = ()) -> bool:
    wanted = {"apiGroups": [resource.group], "resources": [resource.plural], "verbs": verbs}
    held = [item for role in roles for item in role.node.get("rules") or ()]
    return rbac.covers(held, wanted | {"resourceNames": names})


@rule
def pods_use_their_permissions(subject: Subject) -> Findings:
    granted = {holder for role in _roles(subject) for holder in role.holders}
    granted |= {member.text("name") for member in items_of(subject.bindings, "subjects")}
    used = {pods.account(pod.value) for pod in subject.pods}
    unused = sorted({item.text("serviceAccountName") for item in subject.permissions} - used)
    for pod in subject.pods:
        if unused and (account := pods.account(pod.value)) not in granted:
            yield pod.at(pods.account_field(pod.value)).warning(
                "permissions-unused",
                f"the pods run as ServiceAccount {account}, which has no permissions, while no "
                f"Deployment uses {', '.join(unused)}",
                "Set serviceAccountName to the account that the CSV's permissions name.",
            )
    with_rights = [pod for pod in subject.pods if pods.account(pod.value) in granted]
    if with_rights and not any(map(_has_token, with_rights)):
        field = with_rights[0].at("automountServiceAccountToken")
        message = "without a ServiceAccount token, the operator cannot call the API server"
        remedy = f"Remove `{field.key}: false`, or mount a projected serviceAccountToken."
        yield field.warning("permissions-unused", message, remedy)


def _has_token(pod: Node) -> bool:
    may_mount_one = any(it.get("secret") or it.get("projected") for it in pod.each("volumes"))
    return may_mount_one or pod.get("automountServiceAccountToken") is not False


@rule.grouped
def bindings_name_what_exists(subject: Subject) -> Findings:
    for binding in subject.bindings:
        yield from _binding_faults(subject, binding)


def _binding_faults(subject: Subject, binding: Node) -> Findings:
    title = f"{binding.text('kind')} {binding.text('metadata', 'name')}"
    kind, name = binding.text("roleRef", "kind"), binding.text("roleRef", "name")
    if name and not (subject.named(kind, name) or re.fullmatch(_DEFAULT_ROLES, name)):
        yield binding.at("roleRef", "name").warning(
            "binding-ineffective",
            f"{title} grants {kind} {name}, which neither the bundle nor Kubernetes provides",
            "Add the role to the bundle, or correct roleRef. OLM generates the names of the "
            "roles for the CSV's permissions.",
        )
    own = {item.text("serviceAccountName") for item in subject.permissions}
    own |= {item.text("metadata", "name") for item in subject.of_kind("ServiceAccount")}
    creates_accounts = _allows(_roles(subject), Resource("", "serviceaccounts", True), "create")
    suggested = subject.annotations.text("operatorframework.io/suggested-namespace")
    for member in (it for it in binding.each("subjects") if it.get("kind") == "ServiceAccount"):
        account, namespace = member.text("name"), member.text("namespace")
        if not namespace and account not in {*own, "default", ""}:
            if binding.get("kind") == "RoleBinding" and not creates_accounts:
                yield member.warning(
                    "binding-ineffective",
                    f"{title} is for ServiceAccount {account}, which the bundle does not create",
                    "Correct the name, or give the namespace that holds the account.",
                )
        elif namespace not in ("", suggested) and account in own:
            if _is_also_in_the_csv(subject, subject.named(kind, name), account):
                continue
            yield member.at("namespace").warning(
                "binding-namespace-fixed",
                f"{title} applies to ServiceAccount {account} only if the operator is installed in "
                f"the namespace {namespace}",
                "Move the rules to the CSV's permissions or clusterPermissions.",
            )


def _is_also_in_the_csv(subject: Subject, role: Node | None, account: str) -> bool:
    items = (item for item in subject.permissions if item.get("serviceAccountName") == account)
    held = [item.value for item in items_of(items, "rules")]
    rules = role.each("rules") if role else []  # an aggregated role has none of its own
    return bool(rules) and all(rbac.covers(held, item.value) for item in rules)
