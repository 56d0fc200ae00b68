"""A Deployment's spec and its pod template."""

import re
from collections.abc import Collection

from olmkit.api.pods import quantity
from olmkit.lint.apiserver import names
from olmkit.lint.node import FieldErrors, Node

_HANDLERS = ("httpGet", "tcpSocket", "grpc", "exec")
_FIELD_PATH = (
    r"metadata\.(name|namespace|uid|(labels|annotations)\['.+'\])"
    r"|spec\.(nodeName|host|serviceAccountName)|status\.(hostIP|podIP)s?"
)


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
    volumes = {volume.text("name") for volume in pod.each("volumes")} | set(added_volumes)
    for container in containers(pod):
        for check in (_container, _environment, _resources, _probes):
            yield from check(container)
        yield from _mounts(container, volumes)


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
        if isinstance(bound.value, str) and not re.fullmatch(r"\d+%", bound.value):
            yield bound, "must be an integer or a percentage"
    if all(rolling.get(key) in (0, "0%") for key in ("maxSurge", "maxUnavailable")):
        yield rolling, "cannot have both maxSurge and maxUnavailable at 0"
    if (spec.get("replicas") or 0) < 0:
        yield spec.at("replicas"), "must not be negative"


def _pod(pod: Node) -> FieldErrors:
    if pod.get("containers") == []:
        yield pod.at("containers"), "must not be empty"
    yield from names.one_of(pod.at("restartPolicy"), ("Always",))
    yield from names.SUBDOMAIN.check(pod.at("serviceAccountName"), optional=True)
    yield from names.labels(pod.at("nodeSelector"))
    for group in (containers(pod), pod.each("volumes")):
        yield from names.distinct(item.at("name") for item in group)
        for item in group:
            yield from names.LABEL.check(item.at("name"))
    for volume in pod.each("volumes"):
        for source, key in (("secret", "secretName"), ("configMap", "name"), ("hostPath", "path")):
            if volume.get(source) is not None:
                yield from names.required(volume.at(source, key))


def _container(container: Node) -> FieldErrors:
    yield from names.required(container.at("image"))
    yield from names.one_of(container.at("imagePullPolicy"), ("Always", "IfNotPresent", "Never"))
    security = container.at("securityContext")
    if security.get("privileged") and security.get("allowPrivilegeEscalation") is False:
        yield security, "cannot be privileged while it forbids privilege escalation"
    ports = container.each("ports")
    yield from names.distinct(port.at("name") for port in ports if port.get("name"))
    for port in ports:
        yield from names.port(port.at("containerPort"))
        yield from names.PORT_NAME.check(port.at("name"), optional=True)
        yield from names.one_of(port.at("protocol"), ("TCP", "UDP", "SCTP"))


def _environment(container: Node) -> FieldErrors:
    for variable in container.each("env"):
        source = variable.at("valueFrom")
        yield from names.required(variable.at("name"))
        if source.value is None:
            continue
        if variable.get("value") or len(source.value) != 1:
            yield source, "needs exactly one source, and no value beside it"
        field = source.at("fieldRef", "fieldPath")
        if source.get("fieldRef") is not None and not re.fullmatch(_FIELD_PATH, field.text()):
            yield field, f"is {field.text()!r}, which a pod cannot read into a variable"
        for reference in (source.at("secretKeyRef"), source.at("configMapKeyRef")):
            if reference.value is not None and not (reference.get("name") and reference.get("key")):
                yield reference, "needs a name and a key"


def _resources(container: Node) -> FieldErrors:
    resources = container.at("resources")
    for amount in resources.each("requests") + resources.each("limits"):
        if quantity(amount.value) is None:
            yield amount, f"is {amount.value!r}, but must be a quantity such as 100m or 128Mi"
    for request in resources.each("requests"):
        wanted, limit = quantity(request.value), quantity(resources.get("limits", request.key))
        if wanted and limit is not None and wanted > limit:
            yield request, "must not be more than its limit"


def _probes(container: Node) -> FieldErrors:
    for key in ("livenessProbe", "readinessProbe", "startupProbe"):
        probe = container.at(key)
        handlers = [handler for handler in probe.each() if handler.key in _HANDLERS]
        if probe.value is not None and len(handlers) != 1:
            yield probe, f"needs exactly one of {', '.join(_HANDLERS)}"
        for handler in handlers:
            if handler.key != "exec":
                yield from names.port(handler.at("port"))
        yield from names.one_of(probe.at("httpGet", "scheme"), ("HTTP", "HTTPS"))
        if key != "readinessProbe" and (probe.get("successThreshold") or 1) != 1:
            yield probe.at("successThreshold"), "must be 1"


def _mounts(container: Node, volumes: Collection[str]) -> FieldErrors:
    mounts = container.each("volumeMounts")
    yield from names.distinct(mount.at("mountPath") for mount in mounts)
    for mount in mounts:
        if mount.text("name") not in volumes:
            yield mount.at("name"), f"is {mount.text('name')!r}, but the pod has no such volume"
        yield from names.required(mount.at("mountPath"))
