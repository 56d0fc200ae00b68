"""OpenShift's admission of a pod under one SecurityContextConstraints object.

Admission fills in each field that the pod leaves out, so only what the pod states can be refused.
"""

import re
from collections.abc import Iterator
from fnmatch import fnmatchcase

from olmkit.api.openshift import Release
from olmkit.api.pods import SAFE_SYSCTLS
from olmkit.lint.apiserver.deployment import containers
from olmkit.lint.node import FieldErrors, Node, items_of
from olmkit.objects import Object
from olmkit.yamlio import Document

NAMESPACE_IDS = range(1_000_000_000, 2_000_000_000)
"""Each namespace gets a block of these, for its users and groups."""

_ANY, _MUST = {"type": "RunAsAny"}, {"type": "MustRunAs"}
_VOLUMES = [
    *("configMap", "csi", "downwardAPI", "emptyDir", "ephemeral", "image"),
    *("persistentVolumeClaim", "projected", "secret"),
]
_RESTRICTED = {
    "runAsUser": {"type": "MustRunAsRange"},
    "fsGroup": _MUST,
    "seLinuxContext": _MUST,
    "volumes": _VOLUMES,
}
_V2 = {
    "allowPrivilegeEscalation": False,
    "allowedCapabilities": ["NET_BIND_SERVICE"],
    "seccompProfiles": ["runtime/default"],
}
_NONROOT = _RESTRICTED | {"runAsUser": {"type": "MustRunAsNonRoot"}, "fsGroup": _ANY}
_ANYUID = _NONROOT | {"runAsUser": _ANY}
_HOSTMOUNT = _ANYUID | {"volumes": [*_VOLUMES, "hostPath", "nfs"]}
_HOSTNETWORK = _RESTRICTED | {"allowHostNetwork": True, "allowHostPorts": True}
_HOST = dict.fromkeys(("allowHostNetwork", "allowHostPorts", "allowHostPID", "allowHostIPC"), True)
_ALL = {key: ["*"] for key in ("allowedCapabilities", "allowedUnsafeSysctls", "seccompProfiles")}


def _in_user_namespace(lowest: int) -> Object:
    groups = _MUST | {"ranges": [{"min": lowest, "max": 65534}]}
    users = {"type": "MustRunAsRange", "uidRangeMin": lowest, "uidRangeMax": 65534}
    ids = {"runAsUser": users, "fsGroup": groups, "supplementalGroups": groups}
    return _RESTRICTED | ids | {"userNamespaceLevel": "RequirePodLevel"}


_NESTED = {
    "allowedCapabilities": ["SETUID", "SETGID"],
    "seccompProfiles": ["*"],
    "seLinuxContext": _MUST | {"seLinuxOptions": {"type": "container_engine_t"}},
}
# The minor release of OpenShift 4 that brought each constraint, and the fields that can refuse.
_BUILT_IN: dict[str, tuple[int, Object]] = {
    "restricted-v2": (11, _RESTRICTED | _V2),
    "restricted": (0, _RESTRICTED),
    "restricted-v3": (20, _in_user_namespace(1000) | _V2),
    "nonroot-v2": (11, _NONROOT | _V2),
    "nonroot": (0, _NONROOT),
    "anyuid": (0, _ANYUID),
    "hostnetwork-v2": (11, _HOSTNETWORK | _V2 | {"supplementalGroups": _MUST}),
    "hostnetwork": (0, _HOSTNETWORK | {"supplementalGroups": _MUST}),
    "hostmount-anyuid": (0, _HOSTMOUNT),
    "hostmount-anyuid-v2": (18, _HOSTMOUNT | {"seLinuxContext": _ANY}),
    "hostaccess": (0, _RESTRICTED | _HOST | {"volumes": [*_VOLUMES, "hostPath"]}),
    "nested-container": (20, _in_user_namespace(0) | _NESTED),
    "privileged": (0, _HOST | _ALL | {"allowPrivilegedContainer": True, "volumes": ["*"]}),
}
BUILT_IN_NAMES = frozenset(_BUILT_IN)
_SECCOMP_NAMES = {"RuntimeDefault": "runtime/default", "Unconfined": "unconfined"}


def built_in(release: Release) -> dict[str, Node]:
    """The constraints that the release comes with, roughly from the strictest to the laxest."""
    return {
        name: Node.of(Document(fields, ""))
        for name, (minor, fields) in _BUILT_IN.items()
        if release >= Release(4, minor)
    }


def open_to_all(release: Release) -> list[str]:
    """The constraints that every ServiceAccount may use, the usual one first."""
    present = built_in(release)
    return [name for name in ("restricted-v2", "restricted-v3") if name in present] or [
        "restricted"
    ]


def validate(pod: Node, constraint: Node, namespace_ids: range = NAMESPACE_IDS) -> FieldErrors:
    """Each field that the constraint refuses, if the namespace owns those ids."""
    yield from _host(pod, constraint)
    yield from _users(pod, constraint, namespace_ids)
    yield from _groups(pod, constraint, namespace_ids)
    yield from _privileges(pod, constraint)
    yield from _profiles(pod, constraint)
    yield from _sysctls(pod, constraint)


def _host(pod: Node, constraint: Node) -> FieldErrors:
    for name in ("Network", "PID", "IPC"):
        if (node := pod.at(f"host{name}")).value and not constraint.get(f"allowHost{name}"):
            yield node, f"{node.key}: true"
    for port in (it.at("hostPort") for it in items_of(containers(pod), "ports")):
        if port.value and not constraint.get("allowHostPorts"):
            yield port, f"hostPort: {port.value}"
    needs_own_users = constraint.get("userNamespaceLevel") == "RequirePodLevel"
    if needs_own_users and pod.get("hostUsers") is not False:
        yield pod.at("hostUsers"), "a pod without hostUsers: false"
    allowed = {"name", *constraint.texts("volumes")}
    if constraint.get("allowHostDirVolumePlugin"):
        allowed.add("hostPath")
    for source in items_of(pod.each("volumes")):
        if allowed.isdisjoint(("*", source.key)):
            yield source, f"a volume of type {source.key}"


def _effective(pod: Node, field: str) -> Iterator[Node]:
    """For each container its own setting, or else the pod's, if there is one."""
    for container in containers(pod):
        settings = (holder.at("securityContext", field) for holder in (container, pod))
        yield from [node for node in settings if node.value is not None][:1]


def _users(pod: Node, constraint: Node, namespace_ids: range) -> FieldErrors:
    strategy = constraint.at("runAsUser")
    match strategy.get("type"):
        case "MustRunAs":
            allowed = _span(strategy, "uid", "uid")
        case "MustRunAsRange":
            allowed = _span(strategy, "uidRangeMin", "uidRangeMax") or namespace_ids
        case "MustRunAsNonRoot":
            allowed = range(1, 1 << 63)
            may_be_root = (it for it in _effective(pod, "runAsNonRoot") if not it.value)
            yield from ((node, "runAsNonRoot: false") for node in may_be_root)
        case _:
            return
    for user in _effective(pod, "runAsUser"):
        if user.value not in allowed:
            yield user, f"runAsUser: {user.value}"


def _groups(pod: Node, constraint: Node, namespace_ids: range) -> FieldErrors:
    context = pod.at("securityContext")
    fields = {"fsGroup": [context.at("fsGroup")]}
    fields["supplementalGroups"] = context.each("supplementalGroups")
    for field, groups in fields.items():
        if constraint.get(field, "type") == "MustRunAs":
            spans = [_span(it, "min", "max") for it in constraint.each(field, "ranges")]
            for group in (group for group in groups if group.value is not None):
                if not any(group.value in span for span in spans or [namespace_ids]):
                    yield group, f"{field}: {group.value}"


def _span(node: Node, first: str, last: str) -> range:
    low, high = node.get(first) or 0, node.get(last)
    return range(low, high + 1) if isinstance(low, int) and isinstance(high, int) else range(0)


def _privileges(pod: Node, constraint: Node) -> FieldErrors:
    refused = {
        "privileged": None if constraint.get("allowPrivilegedContainer") else True,
        "allowPrivilegeEscalation": constraint.get("allowPrivilegeEscalation") is False or None,
        "readOnlyRootFilesystem": False if constraint.get("readOnlyRootFilesystem") else None,
    }
    allowed = constraint.texts("allowedCapabilities") + constraint.texts("defaultAddCapabilities")
    for context in (container.at("securityContext") for container in containers(pod)):
        for field, value in refused.items():
            if value is not None and context.get(field) is value:
                yield context.at(field), f"{field}: {str(value).lower()}"
        for capability in context.each("capabilities", "add"):
            if "*" not in allowed and capability.value not in allowed:
                yield capability, f"the capability {capability.value}"


def _profiles(pod: Node, constraint: Node) -> FieldErrors:
    allowed = {it.replace("docker/", "runtime/") for it in constraint.texts("seccompProfiles")}
    for context in (holder.at("securityContext") for holder in (pod, *containers(pod))):
        if type_ := (profile := context.at("seccompProfile")).text("type"):
            name = _SECCOMP_NAMES.get(type_, f"localhost/{profile.text('localhostProfile')}")
            if allowed.isdisjoint(("*", name)):
                yield profile, f"seccompProfile: {type_}"
        labels = context.at("seLinuxOptions")
        if labels.value is not None and constraint.get("seLinuxContext", "type") == "MustRunAs":
            # Without a level of the constraint's own, it is one that the namespace is given.
            wanted = constraint.at("seLinuxContext", "seLinuxOptions")
            if not wanted.get("level") or labels.value != wanted.value:
                yield labels, "seLinuxOptions of the pod's own"


def _sysctls(pod: Node, constraint: Node) -> FieldErrors:
    for sysctl in pod.each("securityContext", "sysctls"):
        name = sysctl.text("name")
        is_forbidden, is_allowed = (
            any(fnmatchcase(name, pattern) for pattern in constraint.texts(field))
            for field in ("forbiddenSysctls", "allowedUnsafeSysctls")
        )
        if is_forbidden or not (is_allowed or re.fullmatch(SAFE_SYSCTLS, name)):
            yield sysctl, f"the sysctl {name}"
