"""The rules: pure functions from a `Cluster` to the `Cause`s in it.

OLM v1's are in `diagnosis/v1`, and take a `V1Cluster`.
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
from olmkit.diagnosis.v1 import controllers, extensions
from olmkit.diagnosis.v1.cluster import V1Cluster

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
SHARED_RULES = (namespaces.stuck_terminating, conversion.dead_webhook)
"""Those of `RULES` that hold on a cluster without OLM v0 too."""
V1_RULES: tuple[Callable[[V1Cluster], Iterator[Cause]], ...] = (
    controllers.half_installed,
    controllers.engine_stopped,
    controllers.cert_manager_unavailable,
    controllers.pods_unready,
    extensions.crd_stuck_deleting,
    extensions.stuck_deleting,
    extensions.catalog_failed,
    extensions.extension_failed,
    extensions.pod_unready,
    extensions.unexplained,
)
