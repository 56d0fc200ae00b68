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


def annotation(manifest: Object) -> dict[str, str]:
    """The record of a release's values, or nothing for an object that runs no pods."""
    values = _values(manifest)
    return {DEFAULTS: json.dumps(values, sort_keys=True, separators=(",", ":"))} if values else {}


def changed(live: Object, manifest: Object, manager: str) -> dict[str, Any]:
    """The live values, by setting, that others have chosen. None stands for a removed one."""
    values, wanted, defaults = _values(live), _values(manifest), _recorded(live)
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


def _recorded(live: Object) -> Object | None:
    with suppress(ValueError):
        if isinstance(found := json.loads(annotations_of(live).get(DEFAULTS, "")), dict):
            return found
    return None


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
    own: list[Object] = [obj | {"name": name_of(obj)}] if kinds.DEPLOYMENT.matches(obj) else []
    for deployment in csv.deployments(obj) if olm.CSV.matches(obj) else own:
        name, spec = deployment.get("name"), deployment.get("spec") or {}
        pod = dig(spec, "template", "spec", default={})
        yield f"{name}/replicas", spec, "replicas"
        yield from ((f"{name}/{field}", pod, field) for field in _SCHEDULING)
        for container in csv.containers(deployment):
            yield f"{name}/{container.get('name')}/resources", container, "resources"
