"""The objects without which a real cluster does not start a pod."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import TYPE_CHECKING

from olmkit import tasks
from olmkit.kube import kinds
from olmkit.objects import Kind, Object, dig

if TYPE_CHECKING:
    from olmkit.kube.client import Client

CLAIM = Kind("v1", "PersistentVolumeClaim", "persistentvolumeclaims")
CSI_DRIVER = Kind("storage.k8s.io/v1", "CSIDriver", "csidrivers", namespaced=False)
RUNTIME_CLASS = Kind("node.k8s.io/v1", "RuntimeClass", "runtimeclasses", namespaced=False)
STORAGE_CLASS = Kind("storage.k8s.io/v1", "StorageClass", "storageclasses", namespaced=False)

_REFERENCES = {
    "secret": kinds.SECRET,
    "secretRef": kinds.SECRET,
    "secretKeyRef": kinds.SECRET,
    "configMap": kinds.CONFIG_MAP,
    "configMapRef": kinds.CONFIG_MAP,
    "configMapKeyRef": kinds.CONFIG_MAP,
}
# Kubernetes provides these by itself, though a new sandbox may not have done so yet.
_BUILT_IN = {
    (kinds.CONFIG_MAP, "kube-root-ca.crt"),
    (kinds.PRIORITY_CLASS, "system-cluster-critical"),
    (kinds.PRIORITY_CLASS, "system-node-critical"),
}
_TOKEN_KEYS = {"token", "ca.crt", "namespace"}

Path = tuple[str | int, ...]


@dataclass(frozen=True, slots=True)
class Need:
    """A reference from a pod to an object that must exist."""

    kind: Kind
    name: str
    place: str
    """What refers to it, such as `volume tls`."""
    path: Path
    """Where that is, below the pod's spec."""
    keys: tuple[str, ...] = ()
    after_init: bool = False
    """Whether an init container has run by the time it is needed."""


@dataclass(frozen=True, slots=True)
class Lack:
    """A need that the cluster does not meet."""

    need: Need
    key: str | None = None
    """Given if the object exists, and has no such key."""

    def __str__(self) -> str:
        subject = f"{self.need.kind.name} {self.need.name}"
        return f"key {self.key} of {subject}" if self.key else subject


async def lacks(client: "Client", spec: Object, namespace: str) -> list[Lack]:
    """What a pod with this spec would wait for in the namespace."""
    wanted = list(needs(spec))
    found = await tasks.gather(*(_read(client, need, namespace) for need in wanted))
    return [lack for need, obj in zip(wanted, found, strict=True) for lack in judge(need, obj)]


def needs(spec: Object) -> Iterator[Need]:
    """All that a pod cannot do without. The kubelet only warns of a missing pull secret."""
    for need in (*_of_volumes(spec), *_of_variables(spec), *_of_classes(spec)):
        if need.name and (need.kind, need.name) not in _BUILT_IN:
            yield need


def judge(need: Need, obj: Object | None) -> list[Lack]:
    if obj is None:
        return [Lack(need)]
    keys = {*(obj.get("data") or ()), *(obj.get("binaryData") or ())}
    if obj.get("type") == "kubernetes.io/service-account-token":
        keys |= _TOKEN_KEYS  # a controller fills them in
    return [Lack(need, key) for key in need.keys if key not in keys]


def _of_volumes(spec: Object) -> Iterator[Need]:
    """The kubelet skips a volume that no container uses, while the scheduler wants every claim.

    OLM leaves such volumes behind when it mounts its own certificate in place of a webhook's.
    """
    used = {
        use.get("name")
        for _, container in _containers(spec)
        for field in ("volumeMounts", "volumeDevices")
        for use in container.get(field) or ()
    }
    for index, volume in enumerate(spec.get("volumes") or ()):
        at = f"volume {volume['name']}", ("volumes", index)
        yield Need(CLAIM, dig(volume, "persistentVolumeClaim", "claimName", default=""), *at)
        claim = dig(volume, "ephemeral", "volumeClaimTemplate", "spec", default={})
        yield Need(STORAGE_CLASS, claim.get("storageClassName") or "", *at)
        if volume["name"] in used:
            yield Need(CSI_DRIVER, dig(volume, "csi", "driver", default=""), *at)
            for source in dig(volume, "projected", "sources", default=[volume]):
                yield from _referred_to(source, *at)


def _of_variables(spec: Object) -> Iterator[Need]:
    for position, (path, container) in enumerate(_containers(spec)):
        late, whose = bool(position and spec.get("initContainers")), container["name"]
        for index, source in enumerate(container.get("envFrom") or ()):
            place = f"envFrom of container {whose}"
            yield from _referred_to(source, place, (*path, "envFrom", index), after_init=late)
        for index, variable in enumerate(container.get("env") or ()):
            place = f"variable {variable['name']} of container {whose}"
            source = variable.get("valueFrom") or {}
            yield from _referred_to(source, place, (*path, "env", index), after_init=late)


def _of_classes(spec: Object) -> Iterator[Need]:
    classes = {"priorityClassName": kinds.PRIORITY_CLASS, "runtimeClassName": RUNTIME_CLASS}
    for field, kind in classes.items():
        yield Need(kind, spec.get(field) or "", field, (field,))


def _referred_to(
    source: Object, place: str, path: Path, *, after_init: bool = False
) -> Iterator[Need]:
    for field, kind in _REFERENCES.items():
        if (reference := source.get(field)) and not reference.get("optional"):
            name = reference.get("name") or reference.get("secretName") or ""
            items = [reference, *(reference.get("items") or ())]
            keys = tuple(item["key"] for item in items if "key" in item)
            yield Need(kind, name, place, path, keys, after_init)


def _containers(spec: Object) -> Iterator[tuple[Path, Object]]:
    for field in ("initContainers", "containers"):
        for index, container in enumerate(spec.get(field) or ()):
            yield (field, index), container


async def _read(client: "Client", need: Need, namespace: str) -> Object | None:
    kind = need.kind
    found = await client.get(kind, need.name, namespace)
    if not found and kind in (RUNTIME_CLASS, CSI_DRIVER):  # in beta until 1.20 and 1.18
        beta = Kind(f"{kind.group}/v1beta1", kind.name, kind.plural, namespaced=False)
        return await client.get(beta, need.name)
    return found
