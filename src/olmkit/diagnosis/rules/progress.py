"""Operators that are not running, for no reason that another rule knows."""

from collections.abc import Iterator
from itertools import pairwise

from olmkit.api import csv as csvs
from olmkit.api import kinds as olm
from olmkit.diagnosis.cause import Cause, quote, quote_status
from olmkit.diagnosis.cluster import Cluster
from olmkit.diagnosis.remedy import command, comment
from olmkit.objects import Object, dig, name_of, namespace_of

STALL_SECONDS = 600
"""How long an install may show no change before that alone is an error."""


def unexplained(cluster: Cluster) -> Iterator[Cause]:
    unsettled = [
        (item.subscription, item.csv, [item.scope])
        for item in cluster.installs
        if not item.is_settled
    ]
    unsettled += [
        (csv, csv, cluster.reach_of(csv))
        for csv in cluster.csvs
        if not cluster.install_of(csv)
        and csvs.phase(csv) not in ("Succeeded", "Replacing", "Deleting")
    ]
    for subject, csv, reach in unsettled:
        if (
            not csv
            and not cluster.snapshot.covers(olm.CSV, namespace_of(subject))
            and dig(subject, "status", "installedCSV")
        ):
            continue
        has_failed = csv is not None and csvs.phase(csv) == "Failed"
        is_stalled = _idle_seconds(cluster, subject, csv) > STALL_SECONDS
        state = dig(subject, "status", "state", default="no state yet")
        logs = ("kubectl", "-n", cluster.olm_namespace, "logs", "--tail=50")
        steps = [
            comment("OLM's log may say more:"),
            command(*logs, "deployment/olm-operator" if csv else "deployment/catalog-operator"),
        ]
        if is_stalled:
            id_ = "csv-failed" if has_failed else "install-stalled"
            message = f"{name_of(csv or subject)} has made no progress for over ten minutes."
        else:
            id_, message = "install-in-progress", f"{name_of(csv or subject)} is not running yet."
        yield Cause(
            id_,
            csv or subject,
            f"{message} No known cause explains it.",
            [quote_status(csv) if csv else quote(subject, state)],
            [] if cluster.is_builtin else steps,
            reach,
            "error" if is_stalled else "info",
            is_guess=True,
        )


def unsubscribed(cluster: Cluster) -> Iterator[Cause]:
    for csv in cluster.csvs:
        is_known = cluster.snapshot.covers(olm.SUBSCRIPTION, namespace_of(csv))
        if is_known and csvs.phase(csv) == "Succeeded" and not cluster.install_of(csv):
            yield Cause(
                "csv-unsubscribed",
                csv,
                f"{name_of(csv)} runs without a Subscription, so it gets no upgrades.",
                [quote_status(csv)],
                [comment("To subscribe to its package, delete this CSV first.")],
                cluster.reach_of(csv),
                "info",
                is_guess=True,
            )


def _idle_seconds(cluster: Cluster, subject: Object, csv: Object | None) -> float:
    """The time since it was made, or last ran. A failing CSV keeps changing phase, to no end."""
    since = cluster.snapshot.since
    history = dig(csv, "status", "conditions", default=())
    after_success = (
        later for earlier, later in pairwise(history) if earlier.get("phase") == "Succeeded"
    )
    stamps = [entry.get("lastTransitionTime") for entry in after_success]
    if not csv or csvs.phase(csv) == "Succeeded":
        stamps.append(dig(subject, "status", "lastUpdated"))
    return min([cluster.snapshot.age(csv or subject), *map(since, stamps)])
