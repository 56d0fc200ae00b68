"""Keeping the variables, volumes and sidecars that others have added to OLM's pods.

An apply would remove those that another installer set, and all that are in a CSV. Added flags
are not kept, since the new release's program may not know them: they are only reported.
"""

import copy
import json
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

from olmkit.api import csv
from olmkit.objects import Object, dig
from olmkit.olm.install import overrides

# Each list of a pod or a container, with the field that identifies an entry.
_POD_LISTS = dict.fromkeys(("containers", "initContainers", "imagePullSecrets", "volumes"), "name")
_CONTAINER_LISTS = {"env": "name", "envFrom": None, "volumeMounts": "mountPath"}
_FLAGS = "flags"
# Only some of upstream's releases set these, so their absence from one says nothing.
_RELEASE_FLAGS = ("set-workload-user-id", "writeStatusName")
_UNMODIFYING_INSTALLER = "operator-sdk"

Entries = dict[str, Any]
"""The entries of a list, by what identifies them."""


@dataclass(frozen=True, slots=True)
class Additions:
    kept: dict[str, Entries] = field(default_factory=dict)
    """By the name of the list, such as `olm-operator/olm-operator/env`."""
    dropped: list[str] = field(default_factory=list)
    """The names of what cannot be kept. Values are left out, since they may be secret."""


def defaults(manifest: Object) -> dict[str, Entries]:
    """The release's own entries, to be recorded. A container is known by its name alone."""
    return {
        name: {key: {} for key in entries} if name.lower().endswith("containers") else entries
        for name, entries in _entries(manifest).items()
    }


def find(live: Object, manifest: Object, manager: str, *, repair: bool) -> Additions:
    """What others have added to the live object. To `repair`, the release's own entries win."""
    found, wanted = Additions(), defaults(manifest)
    is_unmodified = _pod_writers(live) <= {manager, _UNMODIFYING_INSTALLER}
    recorded = overrides.recorded(live) or (defaults(live) if is_unmodified else {})
    for name, entries in _entries(live).items():
        if name not in wanted:
            continue
        releases = (recorded.get(name) or {}, wanted[name])
        for key, entry in entries.items():
            if any(key in it and overrides.contains(entry, it[key]) for it in releases):
                continue
            if name.endswith(f"/{_FLAGS}"):
                if key in wanted[name] or key not in _RELEASE_FLAGS:
                    found.dropped.append(f"{name}/{key}")
            elif key in wanted[name] and (repair or name not in recorded):
                found.dropped.append(f"{name}/{key}")  # it may be an earlier release's value
            else:
                found.kept.setdefault(name, {})[key] = entry
    return found


def applied(manifest: Object, additions: Additions) -> Object:
    """The manifest with the kept entries, which follow or replace its own."""
    result = copy.deepcopy(manifest)
    for name, holder, list_field, key in _lists(result):
        if name in additions.kept:
            merged = _by_key(holder.get(list_field), key) | additions.kept[name]
            holder[list_field] = list(merged.values())
    return result


def _entries(obj: Object) -> dict[str, Entries]:
    found = {name: _by_key(holder.get(it), key) for name, holder, it, key in _lists(obj)}
    for deployment in overrides.deployments(obj):
        for container in csv.containers(deployment):
            found[f"{deployment.get('name')}/{container.get('name')}/{_FLAGS}"] = _flags(container)
    return found


def _lists(obj: Object) -> Iterator[tuple[str, Object, str, str | None]]:
    """Each list's name, the mapping that holds it, its field there, and its entries' key."""
    for deployment in overrides.deployments(obj):
        name, pod = deployment.get("name"), dig(deployment, "spec", "template", "spec", default={})
        yield from ((f"{name}/{it}", pod, it, key) for it, key in _POD_LISTS.items())
        for container in csv.containers(deployment):
            for it, key in _CONTAINER_LISTS.items():
                yield f"{name}/{container.get('name')}/{it}", container, it, key


def _by_key(entries: list[Object] | None, key: str | None) -> Entries:
    return {
        str(dig(it, key)) if key else json.dumps(it, sort_keys=True): it for it in entries or ()
    }


def _flags(container: Object) -> Entries:
    """Each flag's values, however it is spelt. Flags that name images change with any release."""
    flags: Entries = {}
    values: list[str] = []
    for word in map(str, (*(container.get("command") or ()), *(container.get("args") or ()))):
        if word.startswith("-"):
            name, has_value, value = word.lstrip("-").partition("=")
            values = flags[name] = [value] if has_value else []
        else:
            values.append(word)
    return {name: " ".join(words) for name, words in flags.items() if "image" not in name.lower()}


def _pod_writers(live: Object) -> set[str]:
    """The field managers that have set something in a pod's spec. Unknown counts as someone."""
    paths = (("f:template", "f:spec"), ("f:install",))
    entries = dig(live, "metadata", "managedFields", default=())
    writers = {
        entry.get("manager", "")
        for entry in entries
        if any(dig(entry, "fieldsV1", "f:spec", *path) for path in paths)
    }
    return writers or {""}
