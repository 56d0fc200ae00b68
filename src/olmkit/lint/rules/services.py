"""Whether traffic reaches the operator's pods, through the bundle's Services and OLM's."""

from collections.abc import Mapping
from dataclasses import replace
from itertools import chain

from olmkit.api import v1
from olmkit.findings import FindingId, Severity
from olmkit.lint.apiserver import names
from olmkit.lint.apiserver.deployment import pod_labels, pod_of, running_containers
from olmkit.lint.node import Node, grouped, items_of
from olmkit.lint.rules.containers import mentions_port
from olmkit.lint.subject import Findings, Rules, Subject
from olmkit.objects import labels_of, name_of

rule = Rules()

_HTTPS = 443
_WEBHOOK_DEFAULT = 9443  # controller-runtime listens here, whether or not the port is declared


@rule
def olm_can_make_each_service(subject: Subject) -> Findings:
    """OLM makes one Service for all the webhooks and APIs of a Deployment."""
    for deployment, served in subject.servers:
        id_: FindingId = "webhook-rejected" if served[0] in subject.webhooks else "csv-invalid"
        name = deployment.at("name")
        service = v1.service_name(name.text()) if subject.is_v1 else f"{name.text()}-service"
        if not names.IDENTIFIER.fits(service):
            complaint = names.IDENTIFIER.complaint(service)
            message = f"the name of the Service that OLM makes {complaint}"
            yield name.error(id_, message, "Rename the Deployment, since OLM uses its name.")
        targets: dict[int, int | str] = {}
        for item in served:
            port, target = item.get("containerPort") or _HTTPS, _target(item)
            if targets.setdefault(port, target.value) != target.value:
                yield target.error(
                    id_,
                    f"containerPort {port} leads to both {targets[port]} and {target.value}, and "
                    "the API server refuses a Service with one port twice",
                    "Use one targetPort, or give each its own containerPort.",
                )


@rule
def webhooks_and_apis_reach_their_pods(subject: Subject) -> Findings:
    for deployment, served in subject.servers:
        selector, name = deployment.at("spec", "selector"), deployment.text("name")
        if not selector.get("matchLabels"):
            if selector.get("matchExpressions"):
                yield selector.error(
                    "service-without-pods",
                    f"OLM's Service for {name} selects by matchLabels alone, so it finds no pod",
                    "Add matchLabels to the selector.",
                )
            continue
        selected = _selected(subject, selector.get("matchLabels"))
        if deployment not in selected:
            continue  # reported as deployment-rejected
        faults = (_unreachable(_target(it), [deployment], _title(it), "error") for it in served)
        yield from grouped(chain.from_iterable(faults))
        if all(isinstance(_target(item).value, int) for item in served):
            for other in (item for item in selected if item != deployment):
                yield selector.warning(
                    "service-selects-others",
                    f"OLM's Service for {name} also selects the pods of {other.text('name')}, "
                    "so some of the API server's calls go to them and fail",
                    "Add a label to the selector that only this Deployment's pods have.",
                )


@rule.grouped
def bundled_services_reach_a_pod(subject: Subject) -> Findings:
    """These are warnings, because a Service may be meant for pods that the operator creates."""
    for service in subject.of_kind("Service"):
        selector, title = service.at("spec", "selector"), f"Service {name_of(service.value)}"
        if not selector.value or service.get("spec", "type") == "ExternalName":
            continue
        if not (selected := _selected(subject, selector.value)):
            wanted = ",".join(f"{key}={value}" for key, value in selector.value.items())
            message = f"{title} selects {wanted}, but no pod of the CSV has those labels"
            remedy = "If it is for the operator's own pods, select the labels of their template."
            yield selector.warning("service-without-pods", message, remedy)
            continue
        for port in service.each("spec", "ports"):
            target = port.at("targetPort" if port.get("targetPort") else "port")
            protocol = port.text("protocol") or "TCP"
            # Metrics are often served on an undeclared port, so a number is checked only if
            # the pods declare a port that no Service or webhook uses.
            if target.text() or _has_unused_port(subject, selected):
                yield from _unreachable(target, selected, title, "warning", protocol)


def _has_unused_port(subject: Subject, deployments: list[Node]) -> bool:
    used = {_target(item).value for item in subject.served}
    exposed = items_of(subject.of_kind("Service"), "spec", "ports")
    used |= {it.get("targetPort") or it.get("port") for it in exposed}
    return any(used.isdisjoint(_port_aliases(port)) for port in _ports(deployments))


def _ports(deployments: list[Node]) -> list[Node]:
    running = (it for item in deployments for it in running_containers(pod_of(item)))
    return items_of(running, "ports")


def _port_aliases(port: Node) -> list[int | str]:
    """The number and the name by which a targetPort can refer to a container's port."""
    return list(filter(None, (port.get("containerPort"), port.get("name"))))


@rule
def monitors_name_a_port_of_their_service(subject: Subject) -> Findings:
    for monitor in subject.of_kind("ServiceMonitor"):
        selector = monitor.at("spec", "selector")
        candidates = subject.of_kind("Service") if selector.value else []
        services = [it for it in candidates if selector.selects(labels_of(it.value))]
        ports = [port.text("name") for port in items_of(services, "spec", "ports")]
        for name in (endpoint.at("port") for endpoint in monitor.each("spec", "endpoints")):
            if services and name.text() and name.value not in ports:
                message = f"the monitor scrapes a port named {name.value}, which its Service lacks"
                yield name.warning(
                    "port-unknown", message, "Use the name of a port of the Service."
                )


@rule
def network_policies_let_the_api_server_through(subject: Subject) -> Findings:
    """These are warnings, because the cluster may have other policies, or enforce none."""
    for deployment in subject.deployments:
        policies, rules = _isolation(subject, deployment, "Egress")
        if policies and not rules:
            yield policies[0].warning(
                "network-policy-blocks",
                f"the pods of {deployment.text('name')} may make no connection, not even to the "
                "API server",
                "Add an egress rule for the API server's ports.",
            )
    for deployment, served in subject.servers:
        policies, rules = _isolation(subject, deployment, "Ingress")
        for item in served if policies else ():
            target = _target(item).value
            if not any(_admits(allowed, target, deployment) for allowed in rules):
                yield policies[0].warning(
                    "network-policy-blocks",
                    f"no ingress rule lets the API server reach {deployment.text('name')} on port "
                    f"{target}, where it serves a webhook or an API",
                    "Add an ingress rule for that port.",
                )


def _isolation(subject: Subject, deployment: Node, direction: str) -> tuple[list[Node], list[Node]]:
    """The specs of the policies that isolate the pods in one direction, and the rules of those."""
    specs = [policy.at("spec") for policy in subject.of_kind("NetworkPolicy")]
    policies = [
        spec
        for spec in specs
        if spec.at("podSelector").selects(pod_labels(deployment))
        and direction in (spec.texts("policyTypes") or ["Ingress", spec.get("egress") and "Egress"])
    ]
    return policies, items_of(policies, direction.lower())


def _admits(allowed: Node, target: int | str, deployment: Node) -> bool:
    """Whether an ingress rule may cover the port, by its number, its name or a range."""
    declared = (_port_aliases(port) for port in _ports([deployment]))
    covering = [None, target, *next((it for it in declared if target in it), ())]
    ports = allowed.each("ports")
    return not ports or any(it.get("port") in covering or it.get("endPort") for it in ports)


def _target(served: Node) -> Node:
    """The field that gives the pod's port for a webhook or an API, with its default filled in."""
    node = served.at("targetPort" if served.get("targetPort") else "containerPort")
    return replace(node, value=node.value or _HTTPS)


def _title(served: Node) -> str:
    if "webhookdefinitions" in served.path:
        return f"webhook {served.text('generateName')}"
    return f"APIService {served.text('version')}.{served.text('group')}"


def _selected(subject: Subject, labels: Mapping[str, str]) -> list[Node]:
    return [item for item in subject.deployments if labels.items() <= pod_labels(item).items()]


def _unreachable(
    node: Node, deployments: list[Node], title: str, severity: Severity, protocol: str = "TCP"
) -> Findings:
    """An unknown name has `severity`. An undeclared number may still work, so it is a warning."""
    target, pods = node.value, map(pod_of, deployments)
    ports = [port for port in _ports(deployments) if (port.text("protocol") or "TCP") == protocol]
    if not target or any(target in _port_aliases(port) for port in ports):
        return
    evidence = [f"the pods declare {' '.join(map(str, _port_aliases(port)))}" for port in ports]
    remedy = f"Set {node.key} to the port that the process listens on, and declare it in `ports`."
    if isinstance(target, str):
        message = f"{title} has the targetPort {target}, which names no {protocol} port of the pods"
        yield node.finding("port-unknown", severity, message, remedy, evidence)
        return
    is_default = target == _WEBHOOK_DEFAULT and not any("hook" in it.text("name") for it in ports)
    if ports and not is_default and not any(mentions_port(pod, target) for pod in pods):
        message = f"{title} sends requests to port {target}, which the pods do not declare"
        yield node.warning("port-undeclared", message, remedy, evidence)
