"""What another tool's dump can be trusted to hold in full.

A dump of a few kinds, or of one namespace, must not read as a cluster that lacks the rest.
"""

from olmkit.api import kinds as olm
from olmkit.diagnosis.snapshot import EVERYWHERE, Gap, Snapshot
from olmkit.kube import kinds
from olmkit.objects import Kind, namespace_of

_OLM_KINDS = (olm.SUBSCRIPTION, olm.INSTALL_PLAN, olm.CSV, olm.OPERATOR_GROUP, olm.CATALOG_SOURCE)
_WORKLOADS = (kinds.DEPLOYMENT, kinds.POD, kinds.JOB, kinds.SERVICE)
_CLUSTER_KINDS = (kinds.CRD, olm.OLM_CONFIG, kinds.API_SERVICE)
# Kinds that every cluster has, and that only a dump of everything would bother with.
_BACKGROUND = (kinds.NAMESPACE, kinds.NODE, kinds.CRD, kinds.SERVICE_ACCOUNT, kinds.ROLE)


def infer(snapshot: Snapshot, *, may_be_whole: bool) -> None:
    """Fill in `listed`, and add a gap for each kind that the rules miss."""
    spaces = {namespace_of(obj) for obj in snapshot.everything()} - {EVERYWHERE}
    background = sum(bool(snapshot.all(kind)) for kind in _BACKGROUND)
    if may_be_whole and background >= len(_BACKGROUND) - 1 and len(spaces) > 1:
        whole = [*_OLM_KINDS, *_WORKLOADS, *_CLUSTER_KINDS]
        whole += [kinds.ROLE] if snapshot.all(kinds.ROLE) else []
        if _is_installed_without(snapshot, olm.OPERATOR_GROUP):
            whole.remove(olm.OPERATOR_GROUP)
        snapshot.listed |= {(kind.resource, EVERYWHERE) for kind in whole}
        return
    # Whoever asks for one of OLM's kinds gets it from each namespace where they got the others.
    with_olm = {namespace_of(obj) for kind in _OLM_KINDS for obj in snapshot.all(kind)}
    for kind in (*_OLM_KINDS, *_WORKLOADS):
        found = {namespace_of(obj) for obj in snapshot.all(kind)}
        covered = with_olm if found and kind in _OLM_KINDS and not snapshot.gaps else found
        snapshot.listed |= {(kind.resource, namespace) for namespace in covered}
    absent = [kind for kind in (*_OLM_KINDS, kinds.DEPLOYMENT, kinds.POD) if not snapshot.all(kind)]
    snapshot.gaps += (Gap(kind.resource, "none in the dump") for kind in absent)


def _is_installed_without(snapshot: Snapshot, kind: Kind) -> bool:
    """Whether a CSV has succeeded, which it could not have if none of the kind existed."""
    phases = {csv.get("status", {}).get("phase") for csv in snapshot.all(olm.CSV)}
    return "Succeeded" in phases and not snapshot.all(kind)
