"""The Operator Framework's advice on packaging."""

import re
from collections.abc import Iterator

from olmkit.findings import Finding
from olmkit.lint.node import Node
from olmkit.lint.subject import Rules, Subject

rule = Rules()


def grants(item: Node, group: str, resource: str, *verbs: str) -> bool:
    """Whether an RBAC rule that names the API group allows one of the verbs on the resource."""
    return (
        group in (item.get("apiGroups") or ())
        and not {resource, "*"}.isdisjoint(item.get("resources") or ())
        and not {*verbs, "*"}.isdisjoint(item.get("verbs") or ())
    )


@rule
def there_is_a_deployment(subject: Subject) -> Iterator[Finding]:
    if not subject.deployments:
        node = subject.csv.at("spec", "install", "spec", "deployments")
        yield node.error("deployment-missing", "the CSV has no Deployment", "Add the operator's.")


@rule
def containers_request_resources(subject: Subject) -> Iterator[Finding]:
    for container in (container for pod in subject.pods for container in pod.each("containers")):
        if not container.get("resources", "requests"):
            message = f"the container {container.text('name')} requests no CPU or memory"
            remedy = "Set resources.requests; a namespace with a quota refuses the pod otherwise."
            yield container.warning("resource-requests-missing", message, remedy)


@rule
def crds_are_described(subject: Subject) -> Iterator[Finding]:
    required = subject.csv.each("spec", "customresourcedefinitions", "required")
    for crd in subject.owned_crds + required:
        if not crd.get("description"):
            message = f"the CRD {crd.text('name')} has no description in the CSV"
            yield crd.warning("description-missing", message, "Say what the resource is for.")


@rule
def names_follow_the_conventions(subject: Subject) -> Iterator[Finding]:
    bundle = subject.bundle
    if not re.fullmatch(r"((?!\.v).)+\.v\d+\.\d+\.\d+(-[-.\w]+)?", bundle.name):
        message = f"the name {bundle.name} is not of the form <name>.v<version>"
        remedy = f"Name it {bundle.package}.v{bundle.version}."
        yield subject.csv.at("metadata", "name").warning("name-unconventional", message, remedy)
    for channel in bundle.channels:
        if not channel.startswith(("candidate", "fast", "stable")):
            message = f"the channel {channel} does not start with candidate, fast or stable"
            remedy = "Rename it before it is published."
            yield subject.channels.warning("name-unconventional", message, remedy)


@rule
def crds_are_left_to_olm(subject: Subject) -> Iterator[Finding]:
    for item in (item for permission in subject.permissions for item in permission.each("rules")):
        if grants(item, "apiextensions.k8s.io", "customresourcedefinitions", "create", "patch"):
            remedy = "Put the CRDs in the bundle, or depend on the operator that owns them."
            yield item.warning("permission-risky", "the operator may create or patch CRDs", remedy)
