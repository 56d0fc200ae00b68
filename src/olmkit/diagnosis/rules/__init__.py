"""The rules: pure functions from a `Cluster` to the `Cause`s in it.

To add one, write it in the module of the object that it judges, list it here, and add its id to
`findings`. Findings of one severity are reported in this order, from OLM itself down to the pods.
"""

from collections.abc import Callable, Iterator

from olmkit.diagnosis.cause import Cause
from olmkit.diagnosis.cluster import Cluster
from olmkit.diagnosis.rules import (
    catalogs,
    conversion,
    csvs,
    groups,
    leftovers,
    namespaces,
    olm,
    plans,
    resolution,
    unpacking,
    upgrades,
    workloads,
)

RULES: tuple[Callable[[Cluster], Iterator[Cause]], ...] = (
    olm.half_installed,
    olm.pods_unready,
    olm.engine_stopped,
    olm.rbac_disabled,
    olm.packageserver_unavailable,
    namespaces.stuck_terminating,
    groups.group_count,
    csvs.replacement_cycle,
    catalogs.not_serving,
    resolution.target_missing,
    resolution.unsatisfiable,
    unpacking.unpack_failed,
    conversion.dead_webhook,
    plans.plan_failed,
    plans.plan_missing,
    plans.csv_missing,
    plans.approval_pending,
    groups.mode_unsupported,
    groups.owner_conflict,
    csvs.install_refused,
    csvs.requirements_not_met,
    workloads.pod_unready,
    upgrades.blocked_by_condition,
    upgrades.not_taken,
    leftovers.leftovers,
    workloads.unexplained,
    workloads.unsubscribed,
)
