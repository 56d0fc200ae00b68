"""A Deployment's spec and its pod template."""

from collections.abc import Collection

from olmkit.lint.apiserver import container, names, placement, volumes
from olmkit.lint.node import FieldErrors, Node, items_of

_DEFAULT_DEADLINE_SECONDS = 600
_MAX_NAMESERVERS = 3


def pod_of(deployment: Node) -> Node:
    return deployment.at("spec", "template", "spec")


def containers(pod: Node) -> list[Node]:
    return pod.each("initContainers") + pod.each("containers")


def pod_labels(deployment: Node) -> dict[str, str]:
    return deployment.get("spec", "template", "metadata", "labels") or {}


def running_containers(pod: Node) -> list[Node]:
    """The containers and sidecars, which run side by side for the life of the pod."""
    sidecars = [it for it in pod.each("initContainers") if it.get("restartPolicy") == "Always"]
    return sidecars + pod.each("containers")


def validate(spec: Node, *, added_volumes: Collection[str]) -> FieldErrors:
    """`added_volumes` are those that OLM adds before the API server sees the Deployment."""
    pod = spec.at("template", "spec")
    yield from _selector(spec)
    yield from _rollout(spec)
    yield from names.metadata(spec.at("template", "metadata"))
    yield from _pod(pod)
    yield from _network(pod)
    yield from placement.validate(pod)
    yield from container.security_context(pod.at("securityContext"))
    known = {volume.text("name") for volume in pod.each("volumes")} | set(added_volumes)
    for volume in pod.each("volumes"):
        if volume.get("name") not in added_volumes:
            yield from volumes.validate(volume)
    for item in containers(pod):
        yield from container.validate(item)
        yield from volumes.mounts(item, known)


def _selector(spec: Node) -> FieldErrors:
    selector = spec.at("selector")
    if selector.value is None:
        return
    yield from names.selector(selector)
    if not any(selector.value.values()):
        yield selector, "must not be empty"
    elif not selector.selects(spec.get("template", "metadata", "labels") or {}):
        yield selector, "does not match the labels of the pod template"


def _rollout(spec: Node) -> FieldErrors:
    strategy = spec.at("strategy")
    rolling = strategy.at("rollingUpdate")
    yield from names.one_of(strategy.at("type"), ("RollingUpdate", "Recreate"))
    if strategy.get("type") == "Recreate" and rolling.value is not None:
        yield rolling, "may not be given when the type is Recreate"
    for bound in rolling.each():
        yield from names.count_or_percentage(bound, at_most_all=bound.key == "maxUnavailable")
    if all(rolling.get(key) in (0, "0%") for key in ("maxSurge", "maxUnavailable")):
        yield rolling, "cannot have both maxSurge and maxUnavailable at 0"
    for key in ("replicas", "minReadySeconds", "progressDeadlineSeconds"):
        yield from names.between(spec.at(key), 0)
    deadline = spec.get("progressDeadlineSeconds")
    deadline = _DEFAULT_DEADLINE_SECONDS if deadline is None else deadline
    if deadline <= (spec.get("minReadySeconds") or 0):
        yield spec.at("progressDeadlineSeconds"), "must be more than minReadySeconds"


def _pod(pod: Node) -> FieldErrors:
    if pod.get("containers") == []:
        yield pod.at("containers"), "must not be empty"
    yield from names.one_of(pod.at("restartPolicy"), ("Always",))
    yield from names.one_of_or_absent(pod.at("preemptionPolicy"), ("PreemptLowerPriority", "Never"))
    for key in ("serviceAccountName", "nodeName", "priorityClassName"):
        yield from names.SUBDOMAIN.check(pod.at(key), optional=True)
    runtime = pod.at("runtimeClassName")
    yield from names.SUBDOMAIN.check(runtime, optional=runtime.value is None)
    for group in (containers(pod), pod.each("volumes")):
        yield from names.distinct(item.at("name") for item in group)
        for item in group:
            yield from names.LABEL.check(item.at("name"))
    if pod.get("activeDeadlineSeconds") is not None or pod.get("ephemeralContainers"):
        key = "ephemeralContainers" if pod.get("ephemeralContainers") else "activeDeadlineSeconds"
        yield pod.at(key), "is not allowed in a Deployment"
    if pod.get("shareProcessNamespace") and pod.get("hostPID"):
        yield pod.at("shareProcessNamespace"), "cannot be combined with hostPID"
    if pod.get("os") is not None:
        yield from names.one_of(pod.at("os", "name"), ("linux", "windows"), optional=False)
    for gate in pod.each("readinessGates"):
        yield from names.KEY.check(gate.at("conditionType"))


def _network(pod: Node) -> FieldErrors:
    for key in ("hostname", "subdomain"):
        yield from names.LABEL.check(pod.at(key), optional=True)
    policies = ("ClusterFirst", "ClusterFirstWithHostNet", "Default", "None")
    yield from names.one_of(pod.at("dnsPolicy"), policies)
    servers = pod.at("dnsConfig", "nameservers")
    if pod.get("dnsPolicy") == "None":
        yield from names.required(servers)
    if len(servers.each()) > _MAX_NAMESERVERS:
        yield servers, f"may have at most {_MAX_NAMESERVERS} items"
    for address in servers.each() + [alias.at("ip") for alias in pod.each("hostAliases")]:
        yield from names.address(address)
    for domain in pod.each("dnsConfig", "searches"):
        # Newer versions of Kubernetes also take underscores, and a lone dot.
        plain = domain.text().removesuffix(".").replace("_", "a")
        if domain.value != "." and not names.SUBDOMAIN.fits(plain):
            yield domain, "must be a domain in lower case"
    for name in items_of(pod.each("hostAliases"), "hostnames"):
        yield from names.SUBDOMAIN.check(name)
    yield from names.required(*(item.at("name") for item in pod.each("dnsConfig", "options")))
    published = [it for it in items_of(pod.each("containers"), "ports") if it.get("hostPort")]
    anywhere = (port for port in published if not port.get("hostIP"))
    yield from names.distinct(names.with_protocol(port, "hostPort") for port in anywhere)
    for port in published if pod.get("hostNetwork") else ():
        if port.get("hostPort") != port.get("containerPort"):
            yield port.at("hostPort"), "must equal the containerPort on the host's network"
