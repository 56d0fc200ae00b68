"""The changes to a bundle's other manifests on which an upgrade fails.

OLM tries to create each object, and updates it if the answer is that it exists. It never deletes
one to create it anew. CRDs are in `crd/compatibility.py`, and Deployments in `csv.py`.
"""

import base64
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

from olmkit.objects import Object, dig

FieldPath = tuple[str | int, ...]


class Conflict(NamedTuple):
    path: FieldPath
    text: str
    """What the new manifest does, such as "changes roleRef ...". It holds no Secret's value."""


def changes(old: Object, new: Object, *, creates_first: bool = True) -> Iterator[Conflict]:
    """Why OLM cannot put `new` in the place of the object that it made from `old`.

    `creates_first` is how v0 works. v1 patches an object that exists.
    """
    for key in ("uid", "deletionTimestamp", "deletionGracePeriodSeconds"):
        if dig(new, "metadata", key) not in (None, ""):  # the API server drops these on creation
            yield Conflict(("metadata", key), f"sets metadata.{key}, which an update cannot change")
    if creates_first and new["kind"] == "Service":
        yield from _still_allocated(old, new)
    if check := _BY_KIND.get(new["kind"]):
        yield from check(old, new)


def _changed(old: Object, new: Object, *path: str, default: Any = "") -> Iterator[Conflict]:
    was, now = (dig(obj, *path) or default for obj in (old, new))
    if was != now:
        yield Conflict(
            path, f"changes {'.'.join(path)}, which is immutable, from {was!r} to {now!r}"
        )


def _binding(old: Object, new: Object) -> Iterator[Conflict]:
    yield from _changed(old, new, "roleRef", "kind")
    yield from _changed(old, new, "roleRef", "name")


def _priority_class(old: Object, new: Object) -> Iterator[Conflict]:
    yield from _changed(old, new, "value", default=0)
    yield from _changed(old, new, "preemptionPolicy", default="PreemptLowerPriority")


def _config_map(old: Object, new: Object) -> Iterator[Conflict]:
    contents = {key: (old.get(key) or {}, new.get(key) or {}) for key in ("data", "binaryData")}
    return _frozen(old, new, contents)


def _secret(old: Object, new: Object) -> Iterator[Conflict]:
    yield from _changed(old, new, "type", default="Opaque")
    field = "stringData" if new.get("stringData") else "data"
    yield from _frozen(old, new, {field: (_secret_data(old), _secret_data(new))})


def _secret_data(secret: Object) -> dict[str, str]:
    """As the API server stores it: in base64, with `stringData` on top of `data`."""
    data = {key: "".join(text.split()) for key, text in (secret.get("data") or {}).items()}
    for key, text in (secret.get("stringData") or {}).items():
        data[key] = base64.b64encode(text.encode(errors="replace")).decode()
    return data


def _frozen(
    old: Object, new: Object, contents: dict[str, tuple[Object, Object]]
) -> Iterator[Conflict]:
    if not old.get("immutable"):
        return
    if not new.get("immutable"):
        yield Conflict(("immutable",), "drops `immutable: true`, which cannot be taken back")
    for field, (was, now) in contents.items():
        if keys := sorted(key for key in was | now if was.get(key) != now.get(key)):
            text = f"changes {', '.join(keys)} in {field}, but the old version made it immutable"
            yield Conflict((field,), text)


def _service(old: Object, new: Object) -> Iterator[Conflict]:
    types = [dig(obj, "spec", "type") or "ClusterIP" for obj in (old, new)]
    if "ExternalName" in types:
        return
    was, now = _cluster_ip(old), _cluster_ip(new)
    if now and now != was:  # OLM keeps the address if the new manifest names none
        text = (
            f"changes spec.clusterIP, which is immutable, from {was or 'an assigned one'} to {now}"
        )
        yield Conflict(("spec", "clusterIP"), text)
    elif was == "None" and types[1] != "ClusterIP":
        text = f"becomes a {types[1]}, but keeps the immutable spec.clusterIP None"
        yield Conflict(("spec", "type"), text)
    families = [(dig(obj, "spec", "ipFamilies") or [])[:1] for obj in (old, new)]
    if all(families) and families[0] != families[1] and was != "None":
        yield Conflict(
            ("spec", "ipFamilies"), "changes the first of spec.ipFamilies, which is immutable"
        )
    if types == ["LoadBalancer"] * 2:
        yield from _changed(old, new, "spec", "loadBalancerClass")
        is_checked = all(dig(it, "spec", "externalTrafficPolicy") == "Local" for it in (old, new))
        if is_checked and dig(new, "spec", "healthCheckNodePort"):
            yield from _changed(old, new, "spec", "healthCheckNodePort", default="an assigned one")


def stays_headless(old: Object, new: Object) -> bool:
    """Whether a Service asks for an address, which only a fresh install gives it."""
    is_plain = new["kind"] == "Service" and dig(new, "spec", "type") in (None, "", "ClusterIP")
    return is_plain and _cluster_ip(old) == "None" and not _cluster_ip(new)


def _cluster_ip(service: Object) -> str:
    return str(dig(service, "spec", "clusterIP", default=""))


def _still_allocated(old: Object, new: Object) -> Iterator[Conflict]:
    """The API server allocates before it looks for the name, so OLM never gets to its update."""
    held = _allocations(old)
    for value, path in _allocations(new).items():
        if value in held:
            text = f"asks for the {path[-1]} {value}, which the old Service still holds"
            yield Conflict(path, text)


def _allocations(service: Object) -> dict[str | int, FieldPath]:
    spec = service.get("spec") or {}
    found: dict[Any, FieldPath] = {
        port.get("nodePort"): ("spec", "ports", index, "nodePort")
        for index, port in enumerate(spec.get("ports") or ())
    }
    found |= {spec.get(key): ("spec", key) for key in ("clusterIP", "healthCheckNodePort")}
    return {value: path for value, path in found.items() if value and value != "None"}


_BY_KIND: dict[str, Callable[[Object, Object], Iterator[Conflict]]] = {
    "RoleBinding": _binding,
    "ClusterRoleBinding": _binding,
    "ConfigMap": _config_map,
    "Secret": _secret,
    "Service": _service,
    "PriorityClass": _priority_class,
}
