"""The three-way merge with which Helm updates an object, and leaves other writers' fields alone."""

from typing import Any

from olmkit.objects import Object, group_of

# Kubernetes merges these lists of its own kinds item by item. It replaces every other list.
_MERGE_KEYS = {
    **dict.fromkeys(("containers", "initContainers", "env", "volumes", "webhooks"), ("name",)),
    **dict.fromkeys(("imagePullSecrets", "secrets", "matchConditions"), ("name",)),
    "volumeMounts": ("mountPath",),
    "volumeDevices": ("devicePath",),
    "hostAliases": ("ip",),
    "topologySpreadConstraints": ("topologyKey",),
    "ports": ("containerPort", "port"),
    "ownerReferences": ("kind", "name"),
}
# These hold one of several alternatives, so a field that the manifest lacks must go.
_UNIONS = ("strategy", "volumes")


def merged(live: Object, wanted: Object, previous: Object | None = None) -> Object:
    """`live` with all that `wanted` sets, and without what only the `previous` manifest set."""
    group = group_of(wanted["apiVersion"])
    is_built_in = "." not in group or group == "admissionregistration.k8s.io"
    keys = _MERGE_KEYS if is_built_in else {"ownerReferences": _MERGE_KEYS["ownerReferences"]}
    result: Object = _merged("", live, wanted, previous, keys)
    return result


def _merged(name: str, live: Any, wanted: Any, old: Any, keys: dict[str, tuple[str, ...]]) -> Any:
    if isinstance(live, dict) and isinstance(wanted, dict):
        old = old if isinstance(old, dict) else {}
        is_union = bool(wanted) and name in _UNIONS
        result = {key: it for key, it in live.items() if old.get(key) is None and not is_union}
        return result | {
            key: _merged(key, live.get(key), value, old.get(key), keys)
            for key, value in wanted.items()
            if value is not None
        }
    if name == "finalizers" and isinstance(live, list) and isinstance(wanted, list):
        kept = [it for it in live if it in wanted or it not in (old or ())]
        return kept + [it for it in wanted if it not in kept]
    now, new, before = (_by_key(it, keys.get(name)) for it in (live, wanted, old))
    if now is None or new is None:
        return wanted
    before = before or {}
    ours = iter([_merged(name, now.get(key), it, before.get(key), keys) for key, it in new.items()])
    # The items of others keep their places, since a new order would restart a Deployment's pods.
    items = [
        next(ours) if key in new else it
        for key, it in now.items()
        if key in new or key not in before
    ]
    return [*items, *ours]


def _by_key(items: Any, fields: tuple[str, ...] | None) -> dict[str, Object] | None:
    """The items of a list by their merge keys, or None if these do not tell them apart."""
    if not (fields and isinstance(items, list) and all(isinstance(it, dict) for it in items)):
        return None
    found = {repr([item.get(field) for field in fields]): item for item in items}
    return found if len(found) == len(items) else None
