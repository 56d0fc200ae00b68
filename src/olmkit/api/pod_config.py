"""What a Subscription's `config` does to an operator's pods. OLM v1's `deploymentConfig` agrees."""

import copy
from typing import Any

from olmkit.api.pods import quantity
from olmkit.api.v1 import Olm
from olmkit.objects import Object, annotations_of, dig


def configured(template: Object, config: Object, olm: Olm = "v0") -> Object:
    """A copy of a Deployment's pod template, with the config applied. Init containers get none."""
    template, config = copy.deepcopy((template, config))
    if annotations := config.get("annotations", {}) | annotations_of(template):
        template["metadata"] = (template.get("metadata") or {}) | {"annotations": annotations}
    pod = template.setdefault("spec", {})
    for container in pod.get("containers") or ():
        merge(container, "env", config.get("env", []))
        merge(container, "volumeMounts", config.get("volumeMounts", []))
        _append(container, "envFrom", config.get("envFrom", []))
        if "resources" in config:
            container["resources"] = config["resources"]
    merge(pod, "volumes", config.get("volumes", []))
    _append(pod, "tolerations", config.get("tolerations", []))
    if "nodeSelector" in config:
        pod["nodeSelector"] = config["nodeSelector"]
    if (affinity := config.get("affinity")) is not None:
        own = pod.get("affinity") or {}
        # If the pod has an affinity, v0 takes an empty podAntiAffinity to remove all three parts.
        clears = not affinity or (olm == "v0" and own and affinity.get("podAntiAffinity") == {})
        parts = {} if clears else own | affinity
        pod["affinity"] = {key: part for key, part in parts.items() if part} or None
    return template


def merge(holder: Object, field: str, items: list[Object]) -> None:
    """Each item replaces the one of the same name in the holder's list, or is appended."""
    merged = list(holder.get(field) or ())
    names = [old.get("name") for old in merged]
    for item in items:
        index = names.index(item.get("name")) if item.get("name") in names else len(merged)
        merged[index : index + 1] = [item]
    if merged:
        holder[field] = merged


def has_moved(live: Object, csv: Object, template: Object, earlier: Object, config: Object) -> bool:
    """Whether a live pod template has this config, and has lost what only the `earlier` one set.

    `template` is the CSV's. What OLM or the API server adds to the live one does not count.
    """
    # Only the config's own values count, and of its annotations only those that the CSV lacks.
    containers = dig(template, "spec", "containers", default=())
    winning = annotations_of(template) | annotations_of(csv)
    bare = {"spec": {"containers": [{"name": it.get("name")} for it in containers]}}
    old, new = (_settable(configured(bare, it)) for it in (earlier, config))
    for settings in (old, new):
        settings["annotations"] = {
            k: v for k, v in settings["annotations"].items() if k not in winning
        }
    found, whole = _settable(live), _settable(configured(template, config))
    return _includes(found, new) and (_includes(whole, old) or not _includes(found, old))


def _append(holder: Object, field: str, items: list[Object]) -> None:
    present = holder.get(field) or []
    if added := [item for item in items if item not in present]:
        holder[field] = present + added


def _settable(template: Object) -> Object:
    pod, fields = template.get("spec", {}), ("name", "env", "envFrom", "volumeMounts", "resources")
    return {
        "annotations": annotations_of(template),
        "containers": [{key: it.get(key) for key in fields} for it in pod.get("containers") or ()],
        **{key: pod.get(key) for key in ("volumes", "tolerations", "nodeSelector", "affinity")},
    }


def _includes(live: Any, wanted: Any, field: str = "") -> bool:
    """The API server drops empty values, and rewrites quantities such as 1000m."""
    if isinstance(wanted, dict):
        inner = live if isinstance(live, dict) else {}
        are_amounts = field in ("limits", "requests")
        return all(
            _includes(inner.get(key), value, "amount" if are_amounts else key)
            for key, value in wanted.items()
        )
    if isinstance(wanted, list):
        return all(any(_includes(one, item) for one in live or ()) for item in wanted)
    if field in ("amount", "sizeLimit", "divisor") and None not in (live, wanted):
        return quantity(live) == quantity(wanted)
    return bool(live == wanted) or wanted is None or (not wanted and not live)
