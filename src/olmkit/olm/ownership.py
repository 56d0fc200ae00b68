"""Whether an object with a common name came with OLM, or is someone else's.

Anyone may have a namespace called `operators`, or a policy called `default-allow-all`.
"""

from collections.abc import Iterable, Mapping, Sequence
from datetime import datetime

from olmkit.kube import kinds
from olmkit.objects import Object, annotations_of, dig, name_of, namespace_of, uid_of
from olmkit.olm.release.inventory import DIGEST

# How long before or after OLM's other objects an installer creates its namespaces.
_SECONDS_BEFORE = 10
_SECONDS_AFTER = 60


def has_common_name(obj: Object) -> bool:
    return kinds.NAMESPACE.matches(obj) or kinds.NETWORK_POLICY.matches(obj)


def judge_ownership(found: Iterable[Object], recorded: Mapping[str, bool]) -> dict[str, bool]:
    """By UID, whether each object with a common name is OLM's. In doubt, it is not."""
    found = list(found)
    certain = [obj for obj in found if not has_common_name(obj)]
    verdicts: dict[str, bool] = {}
    namespaces: set[str] = set()
    for obj in sorted(filter(has_common_name, found), key=namespace_of):
        uid = uid_of(obj)
        if _is_system_namespace(obj):
            verdicts[uid] = False
        elif uid in recorded:
            verdicts[uid] = recorded[uid]
        else:
            applied = DIGEST in annotations_of(obj)
            verdicts[uid] = applied or namespace_of(obj) in namespaces or _came_with(obj, certain)
        if verdicts[uid] and kinds.NAMESPACE.matches(obj):
            namespaces.add(name_of(obj))
    return verdicts


def _is_system_namespace(obj: Object) -> bool:
    name = name_of(obj)
    return kinds.NAMESPACE.matches(obj) and (name == "default" or name.startswith("kube-"))


def _came_with(obj: Object, certain: Sequence[Object]) -> bool:
    """Installers create the CRDs first, and everything else right after."""
    crds = [other for other in certain if kinds.CRD.matches(other)]
    crds_came_first = crds and min(map(_created, crds)) == min(map(_created, certain))
    if crds_came_first and _order(obj) < min(map(_order, crds)):
        return False
    gaps = (_created(obj) - _created(other) for other in certain)
    return any(-_SECONDS_BEFORE <= gap <= _SECONDS_AFTER for gap in gaps)


def _created(obj: Object) -> float:
    return datetime.fromisoformat(obj["metadata"]["creationTimestamp"]).timestamp()


def _order(obj: Object) -> tuple[float, int]:
    """Timestamps have whole seconds, so within one the storage's revision decides."""
    revision = dig(obj, "metadata", "resourceVersion", default="")
    return _created(obj), int(revision) if revision.isdecimal() else 0
