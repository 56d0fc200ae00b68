"""Operators that are not running, for no reason that another rule knows."""

from collections.abc import Iterator
from itertools import pairwise

from olmkit.api import csv as csvs
from olmkit.api import kinds as olm
from olmkit.diagnosis.cause import Cause, quote, quote_status
from olmkit.diagnosis.cluster import Cluster
from olmkit.diagnosis.scope import Scope
from olmkit.findings.ids import FindingId
from olmkit.findings.remedy import Comment, kubectl
from olmkit.kube import kinds
from olmkit.objects import Object, dig, name_of, namespace_of

STALL_SECONDS = 600
"""How long an install may show no change before that alone is an error."""


def unexplained(cluster: Cluster) -> Iterator[Cause]:
    for install in cluster.installs:
        sees_csvs = cluster.snapshot.covers(olm.CSV, install.namespace)
        if not install.is_settled and (sees_csvs or not install.installed_csv):
            yield _not_running(cluster, install.subscription, install.csv, [install.scope])
    for csv in cluster.csvs:
        is_over = csvs.phase(csv) in ("Succeeded", "Replacing", "Deleting")
        if not is_over and not cluster.install_of(csv):
            yield _not_running(cluster, csv, csv, cluster.blocked_by(csv))


def unsubscribed(cluster: Cluster) -> Iterator[Cause]:
    for csv in cluster.csvs:
        is_known = cluster.snapshot.covers(olm.SUBSCRIPTION, namespace_of(csv))
        if is_known and csvs.phase(csv) == "Succeeded" and not cluster.install_of(csv):
            yield Cause(
                "csv-unsubscribed",
                csv,
                f"{name_of(csv)} runs without a Subscription, so it gets no upgrades.",
                [quote_status(csv)],
                [Comment("To subscribe to its package, delete this CSV first.")],
                cluster.blocked_by(csv),
                "info",
                is_fallback=True,
            )


def _not_running(cluster: Cluster, top: Object, csv: Object | None, blocks: list[Scope]) -> Cause:
    is_stalled = _idle_seconds(cluster, top, csv) > STALL_SECONDS
    id_: FindingId = "install-in-progress"
    state = "is not running yet"
    if is_stalled:
        id_ = "csv-failed" if csv and csvs.phase(csv) == "Failed" else "install-stalled"
        state = "has made no progress for over ten minutes"
    if cluster.is_builtin:
        step = kubectl("describe", csv or top)
    else:
        name = "olm-operator" if csv else "catalog-operator"
        step = kubectl("logs", kinds.DEPLOYMENT.new(name, cluster.olm_namespace), "--tail=50")
    return Cause(
        id_,
        csv or top,
        f"{name_of(csv or top)} {state}. No known cause explains it.",
        [quote_status(csv) if csv else quote(top, dig(top, "status", "state", default="no state"))],
        [Comment("This command may show why:"), step],
        blocks,
        "error" if is_stalled else "info",
        is_fallback=True,
    )


def _idle_seconds(cluster: Cluster, subject: Object, csv: Object | None) -> float:
    """The time since it was made, or last ran. A failing CSV changes phase without progress."""
    since = cluster.snapshot.since
    history = dig(csv, "status", "conditions", default=())
    after_success = (entry for last, entry in pairwise(history) if last.get("phase") == "Succeeded")
    stamps = [entry.get("lastTransitionTime") for entry in after_success]
    if not csv or csvs.phase(csv) == "Succeeded":
        stamps.append(dig(subject, "status", "lastUpdated"))
    return min([cluster.snapshot.age(csv or subject), *map(since, stamps)])
