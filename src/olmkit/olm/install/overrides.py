"""Keeping what others have changed in OLM's pods: resources, scheduling, variables and sidecars.

Each applied workload records the release's own values, so that a later run can tell them from
someone's. Field ownership cannot, because a CSV's list of Deployments is a single field. Added
flags are not kept, since the new release's program may not know them: they are only reported.
"""

import copy
import json
from collections.abc import Iterator
from contextlib import suppress
from typing import Any

from olmkit.api import csv
from olmkit.api import kinds as olm
from olmkit.kube import kinds
from olmkit.objects import Object, annotations_of, dig, name_of

DEFAULTS = "olmkit.defaults"
"""The annotation that holds the release's values of the settings that others may change."""

_SCHEDULING = (
    "affinity",
    "nodeSelector",
    "priorityClassName",
    "runtimeClassName",
    "schedulerName",
    "tolerations",
    "topologySpreadConstraints",
)
_SERVER_DEFAULTS = {"replicas": 1, "schedulerName": "default-scheduler"}
# Each list of a pod or a container, with the field that identifies an entry. The flags
# are read from a container's `command` and `args`.
_POD_LISTS = dict.fromkeys(("containers", "initContainers", "imagePullSecrets", "volumes"), "name")
_CONTAINER_LISTS = {"env": "name", "envFrom": None, "volumeMounts": "mountPath", "flags": None}
_LISTS = _POD_LISTS | _CONTAINER_LISTS
# Only some of upstream's releases set these, so their absence from one says nothing.
_RELEASE_FLAGS = ("set-workload-user-id", "writeStatusName")
_GATES = "feature-gates"
_UNMODIFYING_INSTALLER = "operator-sdk"


def annotation(manifest: Object) -> dict[str, str]:
    """The record of a release's values, or nothing for an object that runs no pods."""
    values = _defaults(manifest)
    return {DEFAULTS: json.dumps(values, sort_keys=True, separators=(",", ":"))} if values else {}


def carry_over(
    live: Object, manifest: Object, manager: str, *, repair: bool
) -> tuple[Object, tuple[str, ...], tuple[str, ...]]:
    """The manifest with others' settings, the names of those, and of those that cannot be kept.

    To `repair`, the release's own values win. Values are never named, since they may be secret.
    """
    result, kept, dropped = copy.deepcopy(manifest), [], []
    found = {name: _value(holder, field) for name, holder, field in _settings(live)}
    wanted = _defaults(manifest)
    earlier_values, earlier_lists = _earlier_defaults(live, manager)
    for name, holder, field in _settings(result):
        if name not in found or name not in wanted:
            continue
        if field not in _LISTS:
            if not repair and found[name] not in (earlier_values.get(name), wanted[name], 0):
                kept.append(name)
                holder.pop(field, None)
                holder.update({} if found[name] is None else {field: found[name]})
            continue
        added = {}
        releases = (earlier_lists.get(name) or {}, wanted[name])
        for key, entry in found[name].items():
            if any(key in it and contains(entry, it[key]) for it in releases):
                continue
            if field == "flags":
                # Releases list the gates that are off, and drop those that no longer exist.
                is_unused_gate = key.startswith(_GATES) and entry == "false"
                if key in wanted[name] or not (key in _RELEASE_FLAGS or is_unused_gate):
                    dropped.append(f"{name}/{key}")
            elif key in wanted[name] and (repair or name not in earlier_lists):
                dropped.append(f"{name}/{key}")  # it may be an earlier release's value
            else:
                added[key] = entry
        if added:
            kept.append(name)
            holder[field] = list((_value(holder, field) | added).values())
    return result, tuple(kept), tuple(dropped)


def contains(live: Any, wanted: Any) -> bool:
    """Whether `live` is `wanted`, but for the defaults and zeros that servers add and drop."""
    if live is None or wanted is None:
        return not wanted
    if isinstance(live, dict) and isinstance(wanted, dict):
        return all(contains(live.get(key), value) for key, value in wanted.items())
    if isinstance(live, list) and isinstance(wanted, list):
        return len(live) == len(wanted) and all(map(contains, live, wanted))
    return bool(live == wanted)


def _earlier_defaults(live: Object, manager: str) -> tuple[Object, Object]:
    """What the live object's release had: its single values, and its lists."""
    with suppress(ValueError):
        recorded = json.loads(annotations_of(live).get(DEFAULTS, ""))
        if isinstance(recorded, dict):
            return recorded, recorded
    # With no record, only what nobody else has written is sure to be the release's.
    pod_writers = _writers(live, "f:template", "f:spec") | _writers(live, "f:install")
    is_unmodified = pod_writers and pod_writers <= {manager, _UNMODIFYING_INSTALLER}
    own = _defaults(live)
    return own if _writers(live) == {manager} else {}, own if is_unmodified else {}


def _writers(live: Object, *path: str) -> set[str]:
    """The field managers that have set something in this part of the spec."""
    entries = dig(live, "metadata", "managedFields", default=())
    return {it.get("manager", "") for it in entries if dig(it, "fieldsV1", "f:spec", *path)}


def _defaults(obj: Object) -> Object:
    """Each setting's value, as it is recorded. A container is known by its name alone."""
    values = {name: _value(holder, field) for name, holder, field in _settings(obj)}
    containers = (name for name in values if name.lower().endswith("containers"))
    return values | {name: {key: {} for key in values[name]} for name in containers}


def _settings(obj: Object) -> Iterator[tuple[str, Object, str]]:
    """Each setting's name, such as `olm-operator/replicas`, its holder, and its field there."""
    defined = csv.deployments(obj) if olm.CSV.matches(obj) else []
    for deployment in [{**obj, "name": name_of(obj)}] if kinds.DEPLOYMENT.matches(obj) else defined:
        name, spec = deployment.get("name"), deployment.get("spec") or {}
        pod = dig(spec, "template", "spec", default={})
        yield f"{name}/replicas", spec, "replicas"
        yield from ((f"{name}/{field}", pod, field) for field in (*_SCHEDULING, *_POD_LISTS))
        for container in csv.containers(deployment):
            for field in ("resources", *_CONTAINER_LISTS):
                yield f"{name}/{container.get('name')}/{field}", container, field


def _value(holder: Object, field: str) -> Any:
    """A list's entries by key. Any other value is None if it is empty or the server's default."""
    value = holder.get(field)
    if field == "flags":
        return _flags(holder)
    if field not in _LISTS:
        return None if value in ({}, [], _SERVER_DEFAULTS.get(field)) else value
    key = _LISTS[field]
    return {str(dig(it, key)) if key else json.dumps(it, sort_keys=True): it for it in value or ()}


def _flags(container: Object) -> Object:
    """Each flag's values, however it is spelt. Flags that name images change with any release."""
    flags: Object = {}
    values: list[str] = []
    for word in map(str, (*(container.get("command") or ()), *(container.get("args") or ()))):
        if word.startswith("-"):
            name, has_value, value = word.lstrip("-").partition("=")
            earlier = flags.get(name, []) if name == _GATES else []  # this one may be repeated
            values = flags[name] = [*earlier, value] if has_value else earlier
        else:
            values.append(word)
    for gate in filter(None, ",".join(flags.pop(_GATES, ())).split(",")):
        name, _, value = gate.partition("=")
        flags[f"{_GATES}/{name}"] = [value]
    return {name: " ".join(words) for name, words in flags.items() if "image" not in name.lower()}
