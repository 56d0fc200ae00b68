"""Extra manifests that can destabilise a cluster."""

from collections.abc import Iterator

from olmkit.findings import Finding
from olmkit.lint.optional.practices import grants
from olmkit.lint.subject import Rules, Subject

rule = Rules()

_DEFAULT_CONSTRAINTS = {
    *("privileged", "restricted", "anyuid", "nonroot", "node-exporter"),
    *("hostaccess", "hostmount-anyuid", "hostnetwork"),
}


@rule
def budgets_let_nodes_drain(subject: Subject) -> Iterator[Finding]:
    for spec in (budget.at("spec") for budget in subject.of_kind("PodDisruptionBudget")):
        if spec.get("maxUnavailable") in (0, "0%") or spec.get("minAvailable") == "100%":
            message = "the budget allows no eviction, so the pods' nodes can never be drained"
            yield spec.error("object-disruptive", message, "Allow one pod to be unavailable.")


@rule
def priority_is_not_the_default(subject: Subject) -> Iterator[Finding]:
    for flag in (item.at("globalDefault") for item in subject.of_kind("PriorityClass")):
        if flag.value:
            message = "the PriorityClass would apply to every pod of the cluster"
            yield flag.error("object-disruptive", message, "Remove globalDefault.")


@rule
def roles_leave_safeguards_alone(subject: Subject) -> Iterator[Finding]:
    writes = ("update", "patch")
    for item in (i for role in subject.of_kind("Role", "ClusterRole") for i in role.each("rules")):
        if grants(item, "policy", "poddisruptionbudgets", "create", *writes):
            message = "the role may write PodDisruptionBudgets, which can block node upgrades"
            yield item.warning("permission-risky", message, "Ship the budget in the bundle.")
        defaults = _DEFAULT_CONSTRAINTS.intersection(item.get("resourceNames") or ())
        constraints = ("security.openshift.io", "securitycontextconstraints")
        if defaults and grants(item, *constraints, "delete", *writes):
            message = (
                f"the role may change OpenShift's own constraints: {', '.join(sorted(defaults))}"
            )
            yield item.error("permission-risky", message, "Grant only the verb `use`.")
