"""What a pod reads from the cluster, and cannot start without.

The spec may come from a manifest that nothing has validated, so a value of the wrong type reads
as absent.
"""

import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field, replace
from decimal import Decimal
from typing import Any

from olmkit.objects import Object, dig

FieldPath = tuple[str | int, ...]

SAFE_SYSCTLS = (
    r"kernel.shm_rmid_forced|net.ipv4.(ip_local_(port_range|reserved_ports)|ping_group_range"
    r"|ip_unprivileged_port_start|tcp_(syncookies|fin_timeout|[rw]mem|keepalive_\w+))"
)

_SOURCES = {
    **dict.fromkeys(("secret", "secretRef", "secretKeyRef"), "Secret"),
    **dict.fromkeys(("configMap", "configMapRef", "configMapKeyRef"), "ConfigMap"),
}
_ON_EVERY_CLUSTER = {
    ("ConfigMap", "kube-root-ca.crt"),
    ("PriorityClass", "system-cluster-critical"),
    ("PriorityClass", "system-node-critical"),
}
_QUANTITY = r"\+?(\d{1,30}\.?\d{0,30}|\.\d{1,30})([numkMGTPE]|[KMGTPE]i|[eE][-+]?\d{1,2})?"
_CLASSES = {"priorityClassName": "PriorityClass", "runtimeClassName": "RuntimeClass"}
_EPHEMERAL_CLASS = ("ephemeral", "volumeClaimTemplate", "spec", "storageClassName")


@dataclass(frozen=True, slots=True)
class Input:
    """A reference from a pod to an object that must exist. Paths start below the pod's spec."""

    kind: str
    name: str
    path: FieldPath
    """Of the field that holds the name."""
    used_by: str
    """Such as `volume tls`."""
    keys: Mapping[str, FieldPath] = field(default_factory=dict)
    """The keys that the object must have, and where the pod names each."""
    after_init: bool = False
    """Whether an init container has run by the time it is needed."""

    def readable_keys(self, obj: Object) -> set[str]:
        """The keys of a Secret or ConfigMap that this reference can read."""
        # A variable cannot hold binary data.
        binary = [] if "configMapKeyRef" in self.path else ["binaryData"]
        maps = (obj.get(name) for name in ("data", "stringData", *binary))
        keys = {str(key) for entries in maps if isinstance(entries, dict) for key in entries}
        if obj.get("type") == "kubernetes.io/service-account-token":
            keys |= {"token", "ca.crt", "namespace"}  # a controller fills them in
        return keys


def inputs(spec: Object, olm_mounts: Mapping[str, str] | None = None) -> Iterator[Input]:
    """The required references. The kubelet only warns of a missing pull secret.

    `olm_mounts` are the names and mount paths of the volumes that OLM has yet to add to the pod.
    They replace any volume of the same name, and any mount at the same path.
    """
    classes = (Input(kind, _text(spec, key), (key,), key) for key, kind in _CLASSES.items())
    for item in (*_of_volumes(spec, olm_mounts or {}), *_of_variables(spec), *classes):
        if item.name and (item.kind, item.name) not in _ON_EVERY_CLUSTER:
            yield item


def account_field(spec: Object) -> str:
    """The field that names the pod's account. `serviceAccount` is its deprecated spelling."""
    is_deprecated = dig(spec, "serviceAccount") and not dig(spec, "serviceAccountName")
    return "serviceAccount" if is_deprecated else "serviceAccountName"


def account(spec: Object) -> str:
    return _text(spec, account_field(spec)) or "default"


def containers(spec: Object) -> Iterator[tuple[FieldPath, Object]]:
    """The init containers and then the containers, each with its path."""
    yield from items(spec, "initContainers")
    yield from items(spec, "containers")


def quantity(value: object) -> Decimal | None:
    """The number that a resource quantity such as 128Mi stands for, or None if it is not one."""
    if not (match := re.fullmatch(_QUANTITY, str(value).strip() or "0")):
        return None
    number, suffix = match.groups("")
    if suffix.endswith("i"):
        return Decimal(number) * Decimal(1024) ** ("KMGTPE".index(suffix[0]) + 1)
    if len(suffix) == 1:
        return Decimal(number) * Decimal(1000) ** ("num kMGTPE".index(suffix) - 3)
    return Decimal(number + suffix)


def references(source: Object, path: FieldPath = (), used_by: str = "") -> Iterator[Input]:
    """The Secrets and ConfigMaps, optional or not, that a volume, `envFrom` or `valueFrom` has."""
    for key, kind in _SOURCES.items():
        if isinstance(reference := dig(source, key), dict):
            at, name = (*path, key), "secretName" if reference.get("secretName") else "name"
            holders = [(at, reference), *items(reference, "items", at=at)]
            keys = {_text(it, "key"): (*where, "key") for where, it in holders if _text(it, "key")}
            yield Input(kind, _text(reference, name), (*at, name), used_by, keys)


def _of_volumes(spec: Object, olm_mounts: Mapping[str, str]) -> Iterator[Input]:
    """The kubelet skips a volume that no container uses, while the scheduler wants every claim."""
    used = {
        _text(use, "name")
        for path, container in containers(spec)
        for key in ("volumeMounts", "volumeDevices")
        for _, use in items(container, key, at=path)
        # OLM replaces no mount of an init container.
        if "initContainers" in path
        or _text(use, "mountPath").rstrip("/") not in olm_mounts.values()
    }
    for path, volume in items(spec, "volumes"):
        name = _text(volume, "name")
        is_used, used_by = name in used and name not in olm_mounts, f"volume {name}"
        for kind, keys in (
            ("PersistentVolumeClaim", ("persistentVolumeClaim", "claimName")),
            ("StorageClass", _EPHEMERAL_CLASS),
            *([("CSIDriver", ("csi", "driver"))] if is_used else []),
        ):
            yield Input(kind, _text(volume, *keys), (*path, *keys), used_by)
        if is_used:
            for at, source in ((path, volume), *items(volume, "projected", "sources", at=path)):
                yield from _required(source, at, used_by)


def _of_variables(spec: Object) -> Iterator[Input]:
    for position, (path, container) in enumerate(containers(spec)):
        whose = f"of container {_text(container, 'name')}"
        found: list[Input] = []
        for at, source in items(container, "envFrom", at=path):
            found += _required(source, at, f"envFrom {whose}")
        for at, variable in items(container, "env", at=path):
            used_by = f"variable {_text(variable, 'name')} {whose}"
            found += _required(dig(variable, "valueFrom"), (*at, "valueFrom"), used_by)
        after_init = bool(position and dig(spec, "initContainers"))
        yield from (replace(item, after_init=after_init) for item in found)


def _required(source: Object, path: FieldPath, used_by: str) -> list[Input]:
    found = references(source, path, used_by)
    return [item for item in found if not dig(source, str(item.path[-2]), "optional")]


def items(value: Any, *keys: str, at: FieldPath = ()) -> list[tuple[FieldPath, Object]]:
    """The mappings in the list below `keys`, each with its path. `at` is the path of `value`."""
    listed = dig(value, *keys)
    numbered = enumerate(listed) if isinstance(listed, list) else ()
    return [((*at, *keys, index), item) for index, item in numbered if isinstance(item, dict)]


def _text(value: Any, *keys: str) -> str:
    found = dig(value, *keys)
    return found if isinstance(found, str) else ""
