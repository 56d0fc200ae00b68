"""The Operator Framework's advice on packaging, and on manifests that can disrupt a cluster."""

import re

from olmkit.lint.node import Node, items_of
from olmkit.lint.subject import Findings, Rules, Subject

rule, objects = Rules(), Rules()

_DEFAULT_SCCS = {
    *("privileged", "restricted", "anyuid", "nonroot", "node-exporter"),
    *("hostaccess", "hostmount-anyuid", "hostnetwork"),
}


@rule
def there_is_a_deployment(subject: Subject) -> Findings:
    if not subject.deployments:
        node = subject.csv.at("spec", "install", "spec", "deployments")
        remedy = f"Add the operator's Deployment to {node.where}."
        yield node.error("deployment-missing", "the CSV has no Deployment", remedy)


@rule
def containers_request_resources(subject: Subject) -> Findings:
    for container in items_of(subject.pods, "containers"):
        if not container.get("resources", "requests"):
            message = f"the container {container.text('name')} requests no CPU or memory"
            remedy = "Set resources.requests; a namespace with a quota refuses the pod otherwise."
            yield container.warning("resource-requests-missing", message, remedy)


@rule
def crds_are_described(subject: Subject) -> Findings:
    required = subject.csv.each("spec", "customresourcedefinitions", "required")
    for crd in subject.owned_crds + required:
        if not crd.get("description"):
            message = f"the CRD {crd.text('name')} has no description in the CSV"
            yield crd.warning("description-missing", message, "Say what the resource is for.")


@rule
def names_follow_the_conventions(subject: Subject) -> Findings:
    bundle = subject.bundle
    if not re.fullmatch(r"((?!\.v).)+\.v\d+\.\d+\.\d+(-[-.\w]+)?", bundle.name):
        message = f"the name {bundle.name} is not of the form <name>.v<version>"
        remedy = f"Name it {bundle.package}.v{bundle.version}."
        yield subject.csv.at("metadata", "name").warning("name-unconventional", message, remedy)
    for channel in bundle.channels:
        if not channel.startswith(("candidate", "fast", "stable")):
            message = f"the channel {channel} does not start with candidate, fast or stable"
            remedy = "Rename the channel, unless it has been published already."
            yield subject.channels.warning("name-unconventional", message, remedy)


@rule
def crds_are_left_to_olm(subject: Subject) -> Findings:
    for item in subject.policy_rules:
        if _grants(item, "apiextensions.k8s.io", "customresourcedefinitions", "create", "patch"):
            remedy = "Put the CRDs in the bundle, or depend on the operator that owns them."
            yield item.warning("permission-risky", "the operator may create or patch CRDs", remedy)


@objects
def budgets_let_nodes_drain(subject: Subject) -> Findings:
    for spec in (budget.at("spec") for budget in subject.of_kind("PodDisruptionBudget")):
        if spec.get("maxUnavailable") in (0, "0%") or spec.get("minAvailable") == "100%":
            message = "the budget allows no eviction, so the pods' nodes can never be drained"
            yield spec.error("object-disruptive", message, "Allow one pod to be unavailable.")


@objects
def priority_is_not_the_default(subject: Subject) -> Findings:
    for flag in (item.at("globalDefault") for item in subject.of_kind("PriorityClass")):
        if flag.value:
            message = "the PriorityClass would apply to every pod of the cluster"
            yield flag.error("object-disruptive", message, "Remove globalDefault.")


@objects
def roles_leave_safeguards_alone(subject: Subject) -> Findings:
    writes = ("update", "patch")
    for item in items_of(subject.of_kind("Role", "ClusterRole"), "rules"):
        if _grants(item, "policy", "poddisruptionbudgets", "create", *writes):
            message = "the role may write PodDisruptionBudgets, which can block node upgrades"
            yield item.warning("permission-risky", message, "Ship the budget in the bundle.")
        defaults = _DEFAULT_SCCS.intersection(item.get("resourceNames") or ())
        constraints = ("security.openshift.io", "securitycontextconstraints")
        if defaults and _grants(item, *constraints, "delete", *writes):
            message = f"the role may change OpenShift's default SCCs: {', '.join(sorted(defaults))}"
            yield item.error("permission-risky", message, "Grant only the verb `use`.")


def _grants(item: Node, group: str, resource: str, *verbs: str) -> bool:
    """Whether an RBAC rule that names the API group allows one of the verbs on the resource."""
    return (
        group in (item.get("apiGroups") or ())
        and not {resource, "*"}.isdisjoint(item.get("resources") or ())
        and not {*verbs, "*"}.isdisjoint(item.get("verbs") or ())
    )
