"""Whether OLM created an object or only overwrote it, as its `managedFields` show."""

from olmkit.objects import Object, dig

# Upstream's two programs and its server-side applies, and the built-in OLM.
_OLM_MANAGERS = frozenset(("catalog", "olm", "olm.install", "olmkit-engine"))
# An update takes over only the fields that it changes, so these stay with the object's creator.
_SET_AT_CREATION = {
    "APIService": ("f:spec", "f:group"),
    "ClusterRoleBinding": ("f:roleRef",),
    "ConfigMap": ("f:data", "."),
    "CustomResourceDefinition": ("f:spec", "f:group"),
    "Deployment": ("f:spec", "f:selector"),
    "RoleBinding": ("f:roleRef",),
    "Secret": ("f:type",),
    "Service": ("f:spec", "f:sessionAffinity"),
}


def created_by_olm(obj: Object) -> bool | None:
    """Whether OLM created the object, for any operator. None if `managedFields` do not say."""
    path = _SET_AT_CREATION.get(obj["kind"])
    entries = [
        entry
        for entry in dig(obj, "metadata", "managedFields", default=())
        if path and dig(entry, "fieldsV1", *path) is not None
        if entry.get("manager") != "before-first-apply"
    ]
    # An apply shares the fields that it leaves as they are, so it counts only when it is alone.
    first = [entry for entry in entries if entry.get("operation") == "Update"] or entries
    # olmkit stands in for OLM when a CRD is too large for a plan, and never applies it.
    stand_in = ("olmkit", "Update") if obj["kind"] == "CustomResourceDefinition" else None
    verdicts = [
        it.get("manager") in _OLM_MANAGERS or (it.get("manager"), it.get("operation")) == stand_in
        for it in first
    ]
    return all(verdicts) if verdicts else None
