"""Accounts and permissions, in the CSV and in manifests of their own."""

from collections.abc import Iterator

from olmkit.findings import Finding
from olmkit.lint.apiserver import names
from olmkit.lint.node import FieldError, Node, as_findings
from olmkit.lint.subject import Rules, Subject

rule = Rules()


@rule
def accounts_are_left_to_olm(subject: Subject) -> Iterator[Finding]:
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
def the_api_server_accepts_each_role(subject: Subject) -> Iterator[Finding]:
    granted = [
        error
        for item in subject.permissions
        for error in (
            *names.SUBDOMAIN.check(item.at("serviceAccountName")),
            *_rule_errors(item, namespaced="permissions" in item.path),
        )
    ]
    yield from as_findings("rbac-rejected", granted, "Correct the rule.")
    for role in subject.of_kind("Role", "ClusterRole"):
        errors = _rule_errors(role, namespaced=role.get("kind") == "Role")
        yield from as_findings("rbac-rejected", errors, "Correct the rule.")


def _rule_errors(role: Node, *, namespaced: bool) -> Iterator[FieldError]:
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
def the_api_server_accepts_each_binding(subject: Subject) -> Iterator[Finding]:
    for binding in subject.of_kind("RoleBinding", "ClusterRoleBinding"):
        yield from as_findings("rbac-rejected", _binding_errors(binding), "Correct the binding.")


def _binding_errors(binding: Node) -> Iterator[FieldError]:
    namespaced = binding.get("kind") == "RoleBinding"
    roles = ("Role", "ClusterRole") if namespaced else ("ClusterRole",)
    yield from names.one_of(binding.at("roleRef", "kind"), roles, optional=False)
    yield from names.required(binding.at("roleRef", "name"))
    for member in binding.each("subjects"):
        yield from names.required(member.at("name"))
        kinds = ("ServiceAccount", "User", "Group")
        yield from names.one_of(member.at("kind"), kinds, optional=False)
        if member.get("kind") == "ServiceAccount" and not (namespaced or member.get("namespace")):
            yield member.at("namespace"), "is required, unless you use clusterPermissions instead"
