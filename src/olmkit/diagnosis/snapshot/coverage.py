"""What another tool's dump can be trusted to hold in full.

A dump of a few kinds, or of one namespace, must not read as a cluster that lacks the rest.
"""

from olmkit.api import csv as csvs
from olmkit.api import kinds as olm
from olmkit.diagnosis.cluster import INSTALL_KINDS
from olmkit.diagnosis.snapshot.model import EVERYWHERE, Gap, Snapshot
from olmkit.kube import kinds
from olmkit.objects import condition, dig, namespace_of

_WORKLOADS = (kinds.DEPLOYMENT, kinds.POD, kinds.JOB, kinds.SERVICE)
_CLUSTER_KINDS = (kinds.CRD, olm.OLM_CONFIG, kinds.API_SERVICE)
# Kinds that every cluster has, and that only a dump of everything would bother with.
_BACKGROUND = (kinds.NAMESPACE, kinds.NODE, kinds.CRD, kinds.SERVICE_ACCOUNT, kinds.ROLE)


def infer(snapshot: Snapshot, *, may_be_whole: bool) -> None:
    """Fill in `listed`, and add a gap for each kind that the rules miss."""
    snapshot.is_inferred = True
    spaces = {namespace_of(obj) for obj in snapshot.everything()} - {EVERYWHERE}
    background = sum(bool(snapshot.all(kind)) for kind in _BACKGROUND)
    if may_be_whole and background >= len(_BACKGROUND) - 1 and len(spaces) > 1:
        _cover_cluster(snapshot)
    else:
        _cover_namespaces(snapshot)


def _cover_cluster(snapshot: Snapshot) -> None:
    whole = [*INSTALL_KINDS, *_WORKLOADS, *_CLUSTER_KINDS]
    whole += [kinds.ROLE] if snapshot.all(kinds.ROLE) else []
    if not snapshot.all(olm.OPERATOR_GROUP) and _implies_group(snapshot, None):
        whole.remove(olm.OPERATOR_GROUP)
    snapshot.listed |= {(kind.resource, EVERYWHERE) for kind in whole}


def _cover_namespaces(snapshot: Snapshot) -> None:
    # A dump that has one of OLM's kinds has it for every namespace that has any of them.
    with_olm = {namespace_of(obj) for kind in INSTALL_KINDS for obj in snapshot.all(kind)}
    for kind in (*INSTALL_KINDS, *_WORKLOADS):
        found = {namespace_of(obj) for obj in snapshot.all(kind)}
        covered = with_olm if found and kind in INSTALL_KINDS and not snapshot.gaps else found
        snapshot.listed |= {(kind.resource, namespace) for namespace in covered}
    # A dump that has a namespace's ServiceAccounts would have its group, if there were one.
    for namespace in with_olm if not snapshot.gaps else ():
        has_accounts = snapshot.all(kinds.SERVICE_ACCOUNT, namespace)
        if has_accounts and not _implies_group(snapshot, namespace):
            snapshot.listed.add((olm.OPERATOR_GROUP.resource, namespace))
    for kind in (*INSTALL_KINDS, kinds.DEPLOYMENT, kinds.POD):
        if not snapshot.all(kind):
            snapshot.gaps.append(Gap(kind.resource, "none in the dump"))


def _implies_group(snapshot: Snapshot, namespace: str | None) -> bool:
    """Whether OLM has done something that it does only where there is an OperatorGroup."""
    reasons = {dig(csv, "status", "reason") for csv in snapshot.all(olm.CSV, namespace)}
    phases = {csvs.phase(csv) for csv in snapshot.all(olm.CSV, namespace)}
    has_resolved = any(
        dig(subscription, "status", "currentCSV") or condition(subscription, "ResolutionFailed")
        for subscription in snapshot.all(olm.SUBSCRIPTION, namespace)
    )
    return "Succeeded" in phases or (has_resolved and "NoOperatorGroup" not in reasons)
