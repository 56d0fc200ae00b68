"""The kinds of Kubernetes' own that a bundle may hold, other than CRDs and RBAC."""

import ipaddress
import json
import re
from collections.abc import Callable

from olmkit.api import kinds
from olmkit.catalog.properties import from_base64
from olmkit.lint.apiserver import names
from olmkit.lint.node import FieldErrors, Node

_MAX_DATA_BYTES = 1 << 20
_MAX_USER_PRIORITY = 1_000_000_000
_MAX_AFFINITY_SECONDS = 86400
_SERVICE_TYPES = ("ClusterIP", "NodePort", "LoadBalancer", "ExternalName")
_FOR_LOAD_BALANCERS = (
    *("loadBalancerClass", "loadBalancerSourceRanges"),
    *("allocateLoadBalancerNodePorts", "healthCheckNodePort"),
)
_NOT_A_NETWORK = "must be a network such as 10.0.0.0/8"
_SECRET_KEYS = {
    "kubernetes.io/tls": ("tls.crt", "tls.key"),
    "kubernetes.io/ssh-auth": ("ssh-privatekey",),
    "kubernetes.io/dockercfg": (".dockercfg",),
    "kubernetes.io/dockerconfigjson": (".dockerconfigjson",),
}
_GROUPS = {
    "PodDisruptionBudget": "policy",
    "PriorityClass": "scheduling.k8s.io",
    "NetworkPolicy": "networking.k8s.io",
}


def validate(manifest: Node) -> FieldErrors:
    """Any manifest beside the CSV and the CRDs. Of other projects' kinds, only the name."""
    kind, name = manifest.text("kind"), manifest.at("metadata", "name")
    syntax = names.IDENTIFIER if kind == "Service" else names.SUBDOMAIN
    if kind.endswith(("Role", "RoleBinding")) or kind == "PodDisruptionBudget":
        syntax = names.PATH_SEGMENT
    yield from syntax.check(name)
    prefix = manifest.at("metadata", "generateName")
    if prefix.value and not syntax.fits(re.sub("-$", "a", prefix.value)):
        yield prefix, syntax.complaint(prefix.value)
    group, _, version = manifest.text("apiVersion").rpartition("/")
    if kind not in kinds.TYPED:
        yield from names.required(manifest.at("apiVersion"))
    if version and kind in _GROUPS and group in ("", _GROUPS[kind]):
        served = (f"{_GROUPS[kind]}/v1", f"{_GROUPS[kind]}/v1beta1")
        yield from names.one_of(manifest.at("apiVersion"), served)
    if kind in _BY_KIND and group == _GROUPS.get(kind, group):
        yield from _BY_KIND[kind](manifest)


def _config_map(manifest: Node) -> FieldErrors:
    yield from _entries(manifest, plain="data", encoded="binaryData")
    for item in manifest.each("binaryData"):
        if item.key in (manifest.get("data") or ()):
            yield item, "is also a key of data"


def _secret(manifest: Node) -> FieldErrors:
    yield from _entries(manifest, plain="stringData", encoded="data")
    type_, held = manifest.text("type"), _contents(manifest, plain="stringData", encoded="data")
    for key in _SECRET_KEYS.get(type_, ()):
        if key not in held or (key == "ssh-privatekey" and not held[key]):
            yield manifest.at("type"), f"is {type_}, which needs the key {key}"
        elif key.startswith(".docker") and not _is_json_object(held[key]):
            yield manifest.at("type"), f"is {type_}, whose key {key} must hold a JSON object"
    if type_ == "kubernetes.io/basic-auth" and not held.keys() & {"username", "password"}:
        yield manifest.at("type"), f"is {type_}, which needs the key username or password"
    if type_ == "kubernetes.io/service-account-token":
        account = manifest.at("metadata", "annotations", "kubernetes.io/service-account.name")
        yield from names.required(account)


def _entries(manifest: Node, *, plain: str, encoded: str) -> FieldErrors:
    """No reason quotes a value, since it may be a secret."""
    for item in manifest.each(plain) + manifest.each(encoded):
        if not names.DATA_KEY.fits(item.key):
            yield item, f"is not a valid key: {names.DATA_KEY.description}"
    for item in manifest.each(encoded):
        if from_base64(item.text()) is None:
            yield item, f"is not base64; plain text goes in {plain}"
    held = _contents(manifest, plain=plain, encoded=encoded)
    if (size := sum(map(len, held.values()))) > _MAX_DATA_BYTES:
        yield manifest.at("data"), f"holds {size >> 10} KiB, over the limit of 1024 KiB"


def _contents(manifest: Node, *, plain: str, encoded: str) -> dict[str, bytes]:
    held = {item.key: from_base64(item.text()) or b"" for item in manifest.each(encoded)}
    return held | {item.key: item.text().encode(errors="replace") for item in manifest.each(plain)}


def _is_json_object(content: bytes) -> bool:
    try:
        return isinstance(json.loads(content), dict | None)
    except (ValueError, RecursionError):
        return False


def _service(manifest: Node) -> FieldErrors:
    spec = manifest.at("spec")
    type_ = spec.text("type") or "ClusterIP"
    yield from names.one_of(spec.at("type"), _SERVICE_TYPES)
    yield from names.labels(spec.at("selector"))
    yield from _service_ports(spec, type_)
    yield from _service_addresses(spec, type_)
    yield from names.one_of(spec.at("sessionAffinity"), ("ClientIP", "None"))
    if spec.get("sessionAffinity") == "ClientIP":
        timeout = spec.at("sessionAffinityConfig", "clientIP", "timeoutSeconds")
        yield from names.between(timeout, 1, _MAX_AFFINITY_SECONDS)
    yield from names.one_of_or_absent(spec.at("internalTrafficPolicy"), ("Cluster", "Local"))
    yield from names.one_of(spec.at("externalTrafficPolicy"), ("Cluster", "Local"))
    is_external = type_ in ("NodePort", "LoadBalancer") or spec.get("externalIPs")
    if spec.get("externalTrafficPolicy") and not is_external:
        yield spec.at("externalTrafficPolicy"), "is only for a Service that is reached from outside"
    if spec.get("healthCheckNodePort") and spec.get("externalTrafficPolicy") != "Local":
        yield spec.at("healthCheckNodePort"), "needs externalTrafficPolicy: Local"
    for node in spec.each():
        is_given = node.value is False or bool(node.value)
        if node.key in _FOR_LOAD_BALANCERS and is_given and type_ != "LoadBalancer":
            yield node, "is only for a Service of the type LoadBalancer"
    class_ = spec.at("loadBalancerClass")
    yield from names.KEY.check(class_, optional=class_.value is None)


def _service_ports(spec: Node, type_: str) -> FieldErrors:
    ports = spec.each("ports")
    if not ports and type_ != "ExternalName" and spec.get("clusterIP") != "None":
        yield spec.at("ports"), "is required"
    yield from names.distinct(port.at("name") for port in ports if port.get("name"))
    for key in ("port", "nodePort"):
        yield from names.distinct(names.with_protocol(it, key) for it in ports if it.get(key))
    for port in ports:
        yield from names.LABEL.check(port.at("name"), optional=len(ports) == 1)
        yield from names.port(port.at("port"))
        yield from names.one_of(port.at("protocol"), names.PROTOCOLS)
        yield from names.port(port.at("targetPort"), optional=True)
        yield from names.port(port.at("nodePort"), optional=True)
        yield from names.KEY.check(port.at("appProtocol"), optional=port.get("appProtocol") is None)
        if port.get("nodePort") and type_ == "ClusterIP":
            yield port.at("nodePort"), "needs a Service of the type NodePort or LoadBalancer"


def _service_addresses(spec: Node, type_: str) -> FieldErrors:
    address = spec.at("clusterIP")
    if type_ == "ExternalName":
        if not names.SUBDOMAIN.fits(spec.text("externalName").removesuffix(".")):
            yield spec.at("externalName"), "must be a host name in lower case"
        for key in ("clusterIP", "clusterIPs", "ipFamilies", "ipFamilyPolicy"):
            if spec.get(key):
                yield spec.at(key), "may not be given when the type is ExternalName"
    elif address.value == "None" and type_ != "ClusterIP":
        yield address, f"may not be None when the type is {type_}"
    elif address.value and address.value != "None":
        yield from names.address(address)
    if spec.get("clusterIPs") and spec.get("clusterIPs", 0) != address.value:
        yield spec.at("clusterIPs"), "must start with spec.clusterIP"
    for item in spec.each("externalIPs"):
        yield from names.address(item)
    for item in spec.each("loadBalancerSourceRanges"):
        if _network(item.text().strip()) is None:
            yield item, _NOT_A_NETWORK
    for family in spec.each("ipFamilies"):
        yield from names.one_of(family, ("IPv4", "IPv6"), optional=False)
    yield from names.distinct(spec.each("ipFamilies"))
    policies = ("SingleStack", "PreferDualStack", "RequireDualStack")
    yield from names.one_of_or_absent(spec.at("ipFamilyPolicy"), policies)


def _network(text: str) -> ipaddress.IPv4Network | ipaddress.IPv6Network | None:
    try:
        return ipaddress.ip_network(text, strict=False) if "/" in text else None
    except ValueError:
        return None


def _budget(manifest: Node) -> FieldErrors:
    spec = manifest.at("spec")
    bounds = [spec.at("minAvailable"), spec.at("maxUnavailable")]
    if all(bound.value is not None for bound in bounds):
        yield spec, "cannot have both minAvailable and maxUnavailable"
    for bound in bounds:
        yield from names.count_or_percentage(bound, at_most_all=True)
    yield from names.selector(spec.at("selector"))
    policies = ("IfHealthyBudget", "AlwaysAllow")
    yield from names.one_of_or_absent(spec.at("unhealthyPodEvictionPolicy"), policies)


def _priority_class(manifest: Node) -> FieldErrors:
    if (name := manifest.at("metadata", "name")).text().startswith("system-"):
        yield name, "may not start with system-, which Kubernetes keeps for its own classes"
    yield from names.between(manifest.at("value"), -(1 << 31), _MAX_USER_PRIORITY)
    yield from names.one_of_or_absent(
        manifest.at("preemptionPolicy"), ("PreemptLowerPriority", "Never")
    )


def _network_policy(manifest: Node) -> FieldErrors:
    spec = manifest.at("spec")
    yield from names.selector(spec.at("podSelector"))
    if len(spec.each("policyTypes")) > 2:
        yield spec.at("policyTypes"), "may have at most two items"
    for type_ in spec.each("policyTypes"):
        yield from names.one_of(type_, ("Ingress", "Egress"), optional=False)
    for direction, side in (("ingress", "from"), ("egress", "to")):
        for item in spec.each(direction):
            for port in item.each("ports"):
                yield from _policy_port(port)
            for peer in item.each(side):
                yield from _peer(peer)


def _policy_port(item: Node) -> FieldErrors:
    port, end = item.at("port"), item.at("endPort")
    yield from names.one_of_or_absent(item.at("protocol"), names.PROTOCOLS)
    if port.value is not None:
        yield from names.port(port)
    if end.value is not None and not isinstance(port.value, int):
        yield end, "needs a port that is a number"
    elif end.value is not None:
        yield from names.between(end, port.value, 65535)


def _peer(peer: Node) -> FieldErrors:
    selectors = [it for it in peer.each() if it.key in ("podSelector", "namespaceSelector")]
    for selector in selectors:
        yield from names.selector(selector)
    block = peer.at("ipBlock")
    if bool(selectors) == (block.value is not None):
        yield peer, "needs either selectors or an ipBlock"
    if block.value is None:
        return
    if (whole := _network(block.text("cidr"))) is None:
        yield block.at("cidr"), _NOT_A_NETWORK
        return
    for item in block.each("except"):
        part = _network(item.text())
        if part is None or part.network_address not in whole or part.prefixlen <= whole.prefixlen:
            yield item, f"must be a smaller network inside {whole}"


_BY_KIND: dict[str, Callable[[Node], FieldErrors]] = {
    "ConfigMap": _config_map,
    "Secret": _secret,
    "Service": _service,
    "PodDisruptionBudget": _budget,
    "PriorityClass": _priority_class,
    "NetworkPolicy": _network_policy,
}
