"""Making server-side apply replace an object that another installer created.

An apply removes only the fields that its own manager set before. So the other installer's fields
are first transferred to ours, or what a new release dropped would stay for good.
"""

from functools import reduce

from olmkit.api.keys import LAST_APPLIED
from olmkit.objects import Object, annotations_of, dig

_INSTALLERS = frozenset(
    {
        "before-first-apply",
        "helm",
        "kubectl",
        "kubectl-client-side-apply",
        "kubectl-create",
        "kubectl-replace",
        "operator-sdk",
    }
)


def preparation(live: Object, wanted: Object, manager: str) -> Object:
    """The merge patch that must precede an apply of `wanted`; empty if none is needed."""
    patch: Object = {}
    if entries := _transferred(live, manager):
        patch["metadata"] = {"managedFields": entries}
        if LAST_APPLIED in annotations_of(live):
            patch["metadata"]["annotations"] = {LAST_APPLIED: None}
    # Nobody owns the defaults of a rolling update, and beside Recreate they are invalid.
    recreates = dig(wanted, "spec", "strategy", "type") == "Recreate"
    if recreates and dig(live, "spec", "strategy", "rollingUpdate"):
        patch["spec"] = {"strategy": {"type": "Recreate", "rollingUpdate": None}}
    return patch


def _transferred(live: Object, manager: str) -> list[Object]:
    """The object's managedFields with the installers' entries made ours; empty if it has none."""
    ours, theirs, others = [], [], []
    for entry in dig(live, "metadata", "managedFields", default=()):
        fields = entry.get("fieldsV1") or {}
        if entry.get("subresource") or entry.get("manager") not in {manager, *_INSTALLERS}:
            others.append(entry)
        elif entry.get("manager") == manager:
            ours.append(fields)
        else:
            # Labels and annotations stay: someone may have added them with the same tool.
            theirs.append({key: value for key, value in fields.items() if key != "f:metadata"})
    if not any(theirs):
        return []
    merged = {
        "manager": manager,
        "operation": "Apply",
        "apiVersion": live["apiVersion"],
        "fieldsType": "FieldsV1",
        "fieldsV1": reduce(_union, ours + theirs),
    }
    return [merged, *others]


def _union(one: Object, other: Object) -> Object:
    return {key: _union(one.get(key, {}), other.get(key, {})) for key in one | other}
