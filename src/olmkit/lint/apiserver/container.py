"""A container, and the security context that it shares with its pod."""

import re

from olmkit.api.pods import quantity
from olmkit.lint.apiserver import names
from olmkit.lint.node import FieldErrors, Node

_PROBES = ("livenessProbe", "readinessProbe", "startupProbe")
_PROBE_HANDLERS = ("httpGet", "tcpSocket", "grpc", "exec")
_HOOK_HANDLERS = ("httpGet", "tcpSocket", "sleep", "exec")
_PROBE_NUMBERS = (
    *("initialDelaySeconds", "timeoutSeconds", "periodSeconds"),
    *("successThreshold", "failureThreshold"),
)
_FIELD_PATH = (
    r"metadata\.(name|namespace|uid|(labels|annotations)\['.+'\])"
    r"|spec\.(nodeName|host|serviceAccountName)|status\.(hostIP|podIP)s?"
)
_STANDARD_RESOURCE = r"cpu|memory|ephemeral-storage|hugepages-.+"
_CPU_UNITS = ("1m", "1")
_BYTE_UNITS = ("1", *(f"1{unit}" for unit in "kMGTPE"), *(f"1{unit}i" for unit in "KMGTPE"))
_SYSCTL = names.Syntax(
    r"[a-z0-9]([-_a-z0-9]*[a-z0-9])?([./][a-z0-9]([-_a-z0-9]*[a-z0-9])?)*",
    253,
    "lower-case words that are joined by '.' or '/'",
)
_VARIABLE = names.Syntax("[ -<>-~]+", 1 << 20, "printable ASCII other than '='")


def validate(container: Node) -> FieldErrors:
    yield from names.required(container.at("image"))
    yield from names.one_of(container.at("imagePullPolicy"), ("Always", "IfNotPresent", "Never"))
    policies = ("File", "FallbackToLogsOnError")
    yield from names.one_of(container.at("terminationMessagePolicy"), policies)
    yield from names.one_of_or_absent(
        container.at("restartPolicy"), ("Always", "OnFailure", "Never")
    )
    yield from security_context(container.at("securityContext"))
    for check in (_ports, _environment, _resources, _probes_and_hooks):
        yield from check(container)


def security_context(context: Node) -> FieldErrors:
    ids = [context.at(key) for key in ("runAsUser", "runAsGroup", "fsGroup")]
    for number in ids + context.each("supplementalGroups"):
        yield from names.between(number, 0)
    if context.get("allowPrivilegeEscalation") is False:
        if context.get("privileged"):
            yield context, "cannot be privileged while it forbids privilege escalation"
        if "CAP_SYS_ADMIN" in context.texts("capabilities", "add"):
            yield context, "cannot add CAP_SYS_ADMIN while it forbids privilege escalation"
    yield from names.one_of_or_absent(context.at("procMount"), ("Default", "Unmasked"))
    yield from names.one_of_or_absent(
        context.at("fsGroupChangePolicy"), ("OnRootMismatch", "Always")
    )
    for profile in (context.at("seccompProfile"), context.at("appArmorProfile")):
        if profile.value is not None:
            types = ("RuntimeDefault", "Localhost", "Unconfined")
            yield from names.one_of(profile.at("type"), types, optional=False)
            if (profile.get("type") == "Localhost") != (
                profile.get("localhostProfile") is not None
            ):
                yield profile.at("localhostProfile"), "must be given with Localhost, and only then"
    sysctls = [item.at("name") for item in context.each("sysctls")]
    yield from names.distinct(sysctls)
    for name in sysctls:
        yield from _SYSCTL.check(name)


def _ports(container: Node) -> FieldErrors:
    ports = container.each("ports")
    yield from names.distinct(port.at("name") for port in ports if port.get("name"))
    for port in ports:
        yield from names.port(port.at("containerPort"))
        yield from names.port(port.at("hostPort"), optional=True)
        yield from names.PORT_NAME.check(port.at("name"), optional=True)
        yield from names.one_of(port.at("protocol"), names.PROTOCOLS)


def _environment(container: Node) -> FieldErrors:
    for variable in container.each("env"):
        source = variable.at("valueFrom")
        yield from _VARIABLE.check(variable.at("name"))
        if source.value is None:
            continue
        if variable.get("value") or len(source.value) != 1:
            yield source, "needs exactly one source, and no value beside it"
        field = source.at("fieldRef", "fieldPath")
        if source.get("fieldRef") is not None and not re.fullmatch(_FIELD_PATH, field.text()):
            yield field, f"is {field.text()!r}, which a pod cannot read into a variable"
        yield from pod_field(source)
        for reference in (source.at("secretKeyRef"), source.at("configMapKeyRef")):
            if reference.value is not None:
                yield from names.SUBDOMAIN.check(reference.at("name"))
                yield from names.DATA_KEY.check(reference.at("key"))
    for item in container.each("envFrom"):
        yield from _VARIABLE.check(item.at("prefix"), optional=True)
        references = [source for source in item.each() if source.key != "prefix"]
        if len(references) != 1:
            yield item, "needs exactly one of configMapRef and secretRef"
        for reference in references:
            yield from names.SUBDOMAIN.check(reference.at("name"))


def pod_field(source: Node) -> FieldErrors:
    """What a variable and a file have in common when they read a field of their own pod."""
    yield from names.one_of(source.at("fieldRef", "apiVersion"), ("v1",))
    if source.get("resourceFieldRef") is None:
        return
    name, divisor = (source.at("resourceFieldRef", key) for key in ("resource", "divisor"))
    if not re.fullmatch(rf"(limits|requests)\.({_STANDARD_RESOURCE})", name.text()):
        yield name, "must name a request or a limit, such as limits.memory"
    units = _CPU_UNITS if name.text().endswith(".cpu") else _BYTE_UNITS
    if divisor.value is not None and quantity(divisor.value) not in (0, *map(quantity, units)):
        yield divisor, f"must be one of {', '.join(units)}"


def _resources(container: Node) -> FieldErrors:
    resources = container.at("resources")
    for amount in resources.each("requests") + resources.each("limits"):
        yield from names.amount(amount)
        if "/" not in amount.key and not re.fullmatch(_STANDARD_RESOURCE, amount.key):
            yield amount, "is not cpu, memory, ephemeral-storage, huge pages or a domain's resource"
    for request in resources.each("requests"):
        wanted, limit = quantity(request.value), resources.get("limits", request.key)
        if wanted and (most := quantity(limit)) is not None and wanted > most:
            yield request, "must not be more than its limit"
        is_device = "/" in request.key and "kubernetes.io/" not in request.key
        if (is_device or request.key.startswith("hugepages-")) and wanted != quantity(limit):
            yield request, "needs a limit of the same amount"


def _probes_and_hooks(container: Node) -> FieldErrors:
    given = [item for item in container.each() if item.key in (*_PROBES, "lifecycle")]
    if "initContainers" in container.path and container.get("restartPolicy") != "Always":
        for item in given:
            yield item, "is not allowed in an init container, unless restartPolicy is Always"
    for probe in (item for item in given if item.key in _PROBES):
        yield from _handler(probe, _PROBE_HANDLERS)
        for key in _PROBE_NUMBERS:
            yield from names.between(probe.at(key), 0)
        grace = probe.at("terminationGracePeriodSeconds")
        yield from names.between(grace, 1, names.MAX_INT64)
        if probe.key == "readinessProbe" and grace.value is not None:
            yield grace, "is not allowed in a readiness probe"
        if probe.key != "readinessProbe" and (probe.get("successThreshold") or 1) != 1:
            yield probe.at("successThreshold"), "must be 1"
    for hook in container.each("lifecycle"):
        if hook.key in ("postStart", "preStop"):
            yield from _handler(hook, _HOOK_HANDLERS)


def _handler(holder: Node, allowed: tuple[str, ...]) -> FieldErrors:
    handlers = [handler for handler in holder.each() if handler.key in allowed]
    if len(handlers) != 1:
        yield holder, f"needs exactly one of {', '.join(allowed)}"
    for handler in handlers:
        if handler.key == "exec":
            yield from names.required(handler.at("command"))
        elif handler.key == "sleep":
            yield from names.between(handler.at("seconds"), 0)
        else:
            yield from names.port(handler.at("port"))
    yield from names.one_of(holder.at("httpGet", "scheme"), ("HTTP", "HTTPS"))
    for header in holder.each("httpGet", "httpHeaders"):
        if not re.fullmatch("[-A-Za-z0-9]+", header.text("name")):
            yield header.at("name"), "must be letters, digits and '-'"
