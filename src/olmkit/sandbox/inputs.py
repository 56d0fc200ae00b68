"""The Secrets, ConfigMaps and PriorityClasses without which a real cluster starts no pod."""

import shlex
from collections.abc import Iterable, Iterator
from typing import TYPE_CHECKING

from olmkit.findings import Finding
from olmkit.kube import kinds
from olmkit.objects import Kind, Object, dig, is_terminating, namespace_of, ref

if TYPE_CHECKING:
    from olmkit.kube.client import Client

_KINDS = {
    "secret": kinds.SECRET,
    "secretRef": kinds.SECRET,
    "secretKeyRef": kinds.SECRET,
    "configMap": kinds.CONFIG_MAP,
    "configMapRef": kinds.CONFIG_MAP,
    "configMapKeyRef": kinds.CONFIG_MAP,
}
_PUBLISHED = (kinds.CONFIG_MAP, "kube-root-ca.crt")  # a controller puts it in every namespace
_BUILT_IN_PRIORITY = ("system-cluster-critical", "system-node-critical")
_CREATE = {
    kinds.SECRET: ("secret generic", "--from-file=FILE"),
    kinds.CONFIG_MAP: ("configmap", "--from-file=FILE"),
    kinds.PRIORITY_CLASS: ("priorityclass", "--value=NUMBER"),
}


async def missing_inputs(client: "Client", namespace: str) -> list[Finding]:
    """A warning for each object that the namespace's pods need, and that does not exist."""
    pods = await client.list(kinds.POD, namespace)
    return await missing_from(client, [pod for pod in pods if not is_terminating(pod)])


async def missing_from(client: "Client", pods: Iterable[Object]) -> list[Finding]:
    needs: dict[tuple[Kind, str, str], list[str]] = {}
    for pod in pods:
        for kind, name, place in required(pod["spec"]):
            needs.setdefault((kind, name, namespace_of(pod)), []).append(f"{ref(pod)}: {place}")
    return [
        _missing(*wanted, places)
        for wanted, places in needs.items()
        if not await client.get(*wanted, metadata_only=True)
    ]


def required(spec: Object) -> Iterator[tuple[Kind, str, str]]:
    """The kind and name of each object that a pod cannot do without, and what uses it."""
    for holder, place in _holders(spec):
        for field, kind in _KINDS.items():
            reference = holder.get(field) or {}
            name = reference.get("name") or reference.get("secretName")
            if name and not reference.get("optional") and (kind, name) != _PUBLISHED:
                yield kind, name, place
    if (priority := spec.get("priorityClassName")) and priority not in _BUILT_IN_PRIORITY:
        yield kinds.PRIORITY_CLASS, priority, "priorityClassName"


def _holders(spec: Object) -> Iterator[tuple[Object, str]]:
    """Every part of a pod's spec that may refer to a Secret or a ConfigMap."""
    for volume in spec.get("volumes") or ():
        for source in dig(volume, "projected", "sources", default=[volume]):
            yield source, f"volume {volume['name']}"
    for container in (*(spec.get("initContainers") or ()), *spec["containers"]):
        for source in container.get("envFrom") or ():
            yield source, f"envFrom of container {container['name']}"
        for variable in container.get("env") or ():
            place = f"variable {variable['name']} of container {container['name']}"
            yield variable.get("valueFrom") or {}, place


def _missing(kind: Kind, name: str, namespace: str, places: list[str]) -> Finding:
    sort, content = _CREATE[kind]
    command = f"kubectl create {sort} {shlex.quote(name)} {content}"
    return Finding(
        "pod-input-missing",
        "warning",
        f"nothing provides {kind.name} {name}; on a real cluster the pod would wait for it",
        object=ref(kind.new(name, namespace)),
        evidence=list(dict.fromkeys(places)),
        remedy=f"Ship it in the bundle, or tell users to create it: {command}",
    )
