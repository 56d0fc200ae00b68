"""Keeping what others have changed in the resources and scheduling of OLM's pods.

Each applied workload records the release's own values, so that a later run can tell them from
someone's. Field ownership cannot, because a CSV's list of Deployments is a single field.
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


def annotation(manifest: Object, lists: Object) -> dict[str, str]:
    """The record of a release's values and `lists`, or nothing for an object that runs no pods."""
    values = _values(manifest) | lists
    return {DEFAULTS: json.dumps(values, sort_keys=True, separators=(",", ":"))} if values else {}


def changed(live: Object, manifest: Object, manager: str) -> dict[str, Any]:
    """The live values, by setting, that others have chosen. None stands for a removed one."""
    values, wanted, defaults = _values(live), _values(manifest), recorded(live)
    if defaults is None:
        # With no record, only an object that nobody else has written is sure to be the release's.
        defaults = dict.fromkeys(values) if _has_other_writer(live, manager) else values
    return {
        name: value
        for name, value in values.items()
        if name in wanted and value not in (defaults.get(name), wanted[name], 0)
    }


def applied(manifest: Object, values: dict[str, Any]) -> Object:
    """The manifest with these settings in place of its own."""
    tuned = copy.deepcopy(manifest) if values else manifest
    for name, holder, field in _settings(tuned):
        if name in values:
            holder.pop(field, None)
            holder.update({} if values[name] is None else {field: values[name]})
    return tuned


def contains(live: Any, wanted: Any) -> bool:
    """Whether `live` is `wanted`, but for the defaults and zeros that servers add and drop."""
    if live is None or wanted is None:
        return not wanted
    if isinstance(live, dict) and isinstance(wanted, dict):
        return all(contains(live.get(key), value) for key, value in wanted.items())
    if isinstance(live, list) and isinstance(wanted, list):
        return len(live) == len(wanted) and all(map(contains, live, wanted))
    return bool(live == wanted)


def recorded(live: Object) -> Object | None:
    """What the release had when olmkit last applied the object, if it did."""
    with suppress(ValueError):
        if isinstance(found := json.loads(annotations_of(live).get(DEFAULTS, "")), dict):
            return found
    return None


def deployments(obj: Object) -> list[Object]:
    """Each Deployment that the object is or defines, with a `name` and the object's own `spec`."""
    if olm.CSV.matches(obj):
        return csv.deployments(obj)
    return [obj | {"name": name_of(obj)}] if kinds.DEPLOYMENT.matches(obj) else []


def _has_other_writer(live: Object, manager: str) -> bool:
    entries = dig(live, "metadata", "managedFields", default=())
    writers = {entry.get("manager") for entry in entries if dig(entry, "fieldsV1", "f:spec")}
    return writers != {manager}


def _values(obj: Object) -> dict[str, Any]:
    """None for each that is unset or empty, or is what the API server would fill in."""
    found = ((name, holder.get(field), field) for name, holder, field in _settings(obj))
    return {
        name: None if value in ({}, [], _SERVER_DEFAULTS.get(field)) else value
        for name, value, field in found
    }


def _settings(obj: Object) -> Iterator[tuple[str, Object, str]]:
    """Each setting's name, with the mapping that holds it and its key there."""
    for deployment in deployments(obj):
        name, spec = deployment.get("name"), deployment.get("spec") or {}
        pod = dig(spec, "template", "spec", default={})
        yield f"{name}/replicas", spec, "replicas"
        yield from ((f"{name}/{field}", pod, field) for field in _SCHEDULING)
        for container in csv.containers(deployment):
            yield f"{name}/{container.get('name')}/resources", container, "resources"
