"""Whether any node can take the operator's pods."""

from itertools import product
from typing import NamedTuple

from olmkit.api.pods import quantity
from olmkit.findings import Severity
from olmkit.lint.apiserver.deployment import containers, pod_labels
from olmkit.lint.node import Node, grouped, items_of
from olmkit.lint.subject import Findings, Rules, Subject

rule = Rules()

OS, ARCH = "kubernetes.io/os", "kubernetes.io/arch"
# The kubelet sets these two labels itself, to Go's names for its platform.
_PLATFORMS = {
    OS: ("linux", "windows"),
    ARCH: ("amd64", "arm64", "arm", "386", "ppc64le", "s390x", "riscv64", "loong64", "mips64le"),
}
_OTHER_NAMES = {"x86_64": "amd64", "x86-64": "amd64", "x64": "amd64", "aarch64": "arm64"}
_NODE_ROLES = "node-role.kubernetes.io/"
# For each resource, a request from the first size up is an error, and from the second a warning.
_LARGEST = {"cpu": (2000, 64), "memory": (2**46, 2**37), "ephemeral-storage": (2**50, 2**40)}
REQUIRED_AFFINITY = ("affinity", "nodeAffinity", "requiredDuringSchedulingIgnoredDuringExecution")


class _Requirement(NamedTuple):
    """An entry of `nodeSelector`, or an expression of a required node affinity."""

    node: Node
    key: str
    operator: str
    values: list[str]

    @property
    def label(self) -> str:
        """The key, under its present name if it is a deprecated one with the same values."""
        current = self.key.removeprefix("beta.")
        return current if current in _PLATFORMS else self.key

    def allows(self, value: str | None) -> bool:
        """Whether a node with this label value matches. None means that it lacks the label."""
        if self.operator in ("In", "NotIn"):
            return (value in self.values) == (self.operator == "In")
        return (value is None) == (self.operator == "DoesNotExist")

    def __str__(self) -> str:
        return f"{self.key} {self.operator} {', '.join(self.values)}".strip()


@rule
def some_node_matches(subject: Subject) -> Findings:
    for pod in subject.pods:
        alternatives = _alternatives(pod)
        conflicts = list(map(_conflict, alternatives))
        if not alternatives:
            message = "each nodeSelectorTerm is empty, and an empty term matches no node"
            affinity = pod.at(*REQUIRED_AFFINITY)
            yield affinity.error("pod-unschedulable", message, "Remove the node affinity.")
        elif all(conflicts):
            first = conflicts[0][0]
            known = _PLATFORMS.get(first.label)
            yield first.node.error(
                "pod-unschedulable",
                f"no node can meet the pods' requirement {' and '.join(map(str, conflicts[0]))}",
                f"Require one of {', '.join(known)}." if known else "Remove one of them.",
            )
        else:
            possible = [it for it, bad in zip(alternatives, conflicts, strict=True) if not bad]
            yield from grouped([*_misspelt_platforms(alternatives), *_unusual_labels(possible)])


def _alternatives(pod: Node) -> list[list[_Requirement]]:
    """A node must meet all the requirements of one of these lists."""
    always = [_Requirement(it, it.key, "In", [it.text()]) for it in pod.each("nodeSelector")]
    if (system := pod.at("os", "name")).text():  # the kubelet of another system refuses the pod
        always.append(_Requirement(system, OS, "In", [system.value]))
    terms = pod.each(*REQUIRED_AFFINITY, "nodeSelectorTerms")
    if not terms:
        return [always]
    matching = (term for term in terms if term.get("matchExpressions") or term.get("matchFields"))
    return [always + list(map(_expression, term.each("matchExpressions"))) for term in matching]


def _expression(node: Node) -> _Requirement:
    return _Requirement(node, node.text("key"), node.text("operator"), node.texts("values"))


def _conflict(requirements: list[_Requirement]) -> list[_Requirement]:
    """The requirements on one label that no value can meet together, if there are any."""
    for label in dict.fromkeys(item.label for item in requirements):
        about = [item for item in requirements if item.label == label]
        named = [value for item in about for value in item.values]
        # No label can hold a space, so that value stands for all that are not named.
        candidates = _PLATFORMS.get(label, (*named, " ", None))
        if not any(all(item.allows(value) for item in about) for value in candidates):
            return about
    return []


def _misspelt_platforms(alternatives: list[list[_Requirement]]) -> Findings:
    requirements = [item for items in alternatives for item in items if item.label in _PLATFORMS]
    named = {value for item in requirements for value in item.values}
    for item in requirements:
        for value in item.values:
            meant = _OTHER_NAMES.get(value.lower(), value.lower())
            if meant in _PLATFORMS[item.label] and meant not in named:
                message = f"no node has the label {item.key}={value}"
                yield item.node.warning("pod-unschedulable", message, f"Use {meant} instead.")


def _unusual_labels(alternatives: list[list[_Requirement]]) -> Findings:
    needs = [list(filter(_is_unusual, requirements)) for requirements in alternatives]
    for item in needs[0] if all(needs) else ():
        yield item.node.warning(
            "pod-unschedulable",
            f"the pods stay Pending until a node meets the requirement {item}",
            "Remove it, since users can set a nodeSelector in their Subscription; or tell them "
            "to label a node.",
        )


def _is_unusual(item: _Requirement) -> bool:
    """Whether it needs a label that the nodes of a fresh cluster lack."""
    if item.allows(None) or item.label in _PLATFORMS or item.key.startswith(_NODE_ROLES):
        return False
    return not (item.operator == "Exists" and "kubernetes.io/" in item.key)


@rule
def no_gate_or_scheduler_blocks_the_pods(subject: Subject) -> Findings:
    obstacles = {
        "nodeName": "run only on a node of that name",
        "schedulerName": "wait until that scheduler is installed",
        "schedulingGates": "wait until something removes the gates",
        "readinessGates": "are not Ready until something sets those conditions",
    }
    for pod, (key, outcome) in product(subject.pods, obstacles.items()):
        if (node := pod.at(key)).value and node.value != "default-scheduler":
            message = f"with {key}, the pods {outcome}"
            yield node.warning("pod-unschedulable", message, f"Remove {key}.")


@rule
def pod_affinity_selects_a_pod_of_the_csv(subject: Subject) -> Findings:
    labels = list(map(pod_labels, subject.deployments))
    for term in items_of(subject.pods, "affinity", "podAffinity", REQUIRED_AFFINITY[-1]):
        if not any(term.at("labelSelector").selects(own) for own in labels):
            yield term.warning(
                "pod-unschedulable",
                "the required podAffinity selects no pod of the CSV, so the pods wait for one",
                "Make it a preferred affinity, or tell users what must run first.",
            )


@rule.grouped
def devices_are_not_needed(subject: Subject) -> Findings:
    for amount in items_of(subject.containers, "resources", "limits"):
        if ("/" in amount.key or amount.key.startswith("hugepages-")) and quantity(amount.value):
            message = f"the pods stay Pending until a node offers {amount.key}"
            remedy = "Remove the limit, or tell users what their nodes need."
            yield amount.warning("pod-unschedulable", message, remedy)


@rule.grouped
def requests_fit_a_node(subject: Subject) -> Findings:
    remedy = "Correct the unit. Half a CPU is 500m, and memory is usually in Mi."
    holders = (holder for pod in subject.pods for holder in (pod, *containers(pod)))
    for holder, (resource, (impossible, rare)) in product(holders, _LARGEST.items()):
        request, limit = (holder.at("resources", k, resource) for k in ("requests", "limits"))
        if request.value is None:
            request = limit  # as the API server defaults it
        if (amount := quantity(request.value) or 0) >= rare:
            severity: Severity = "error" if amount >= impossible else "warning"
            nodes = "no node has" if amount >= impossible else "few nodes have"
            message = f"the pods request {request.value} of {resource}, which {nodes}"
            yield request.finding("quantity-implausible", severity, message, remedy)
        elif (quantity(limit.value) or 0) >= impossible:
            message = f"the {resource} limit {limit.value} is more than any node has"
            yield limit.warning("quantity-implausible", message, remedy)
