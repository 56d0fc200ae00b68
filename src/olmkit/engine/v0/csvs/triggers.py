"""Which CSVs to reconcile when an object changes."""

from collections.abc import Iterable

from olmkit.api import csv as csvs
from olmkit.api import installplan, keys
from olmkit.api import kinds as olm
from olmkit.api import subscription as subscriptions
from olmkit.engine.runtime.cache import Key, key_of
from olmkit.engine.v0.controller import Engine, Trigger, all_in_namespace, owners
from olmkit.engine.v0.csvs.installation import CLUSTER_KINDS
from olmkit.engine.v0.groups import rules
from olmkit.kube import kinds
from olmkit.objects import Kind, Object, name_of, namespace_of

_owners = owners(olm.CSV)


def _related_csvs(engine: Engine, csv: Object) -> Iterable[Key]:
    """The CSV, its replacement chain, and the failed CSVs that it may have conflicted with."""
    if keys.is_copy(csv):
        return []
    others = engine.csvs(namespace_of(csv))
    chain = [*csvs.predecessors(csv, others), *csvs.successors(csv, others)]
    return map(key_of, [csv, *chain, *(other for other in others if csvs.phase(other) == "Failed")])


def _users_of_crd(engine: Engine, crd: Object) -> Iterable[Key]:
    name = name_of(crd)
    for csv in engine.csvs():
        used = csvs.crds(csv, "owned") + csvs.crds(csv, "required")
        if any(item["name"] == name for item in used):
            yield key_of(csv)


def _owners_or_namespace(engine: Engine, obj: Object) -> Iterable[Key]:
    return list(_owners(engine, obj)) or all_in_namespace(olm.CSV)(engine, obj)


def _named_by_subscription(_: Engine, subscription: Object) -> Iterable[Key]:
    return [(namespace_of(subscription), name) for name in subscriptions.csv_names(subscription)]


def _named_by_plan(_: Engine, plan: Object) -> Iterable[Key]:
    return [(namespace_of(plan), name) for name in installplan.csv_names(plan)]


def _members_of_intersecting(engine: Engine, group: Object) -> Iterable[Key]:
    others = rules.intersecting(group, engine.cache.all(olm.OPERATOR_GROUP))
    return [key_of(csv) for each in (group, *others) for csv in engine.csvs(namespace_of(each))]


def _pending_in_namespace(engine: Engine, obj: Object) -> Iterable[Key]:
    return [key_of(csv) for csv in engine.csvs(namespace_of(obj)) if csvs.phase(csv) == "Pending"]


TRIGGERS: dict[Kind, Trigger] = {
    olm.CSV: _related_csvs,
    olm.INSTALL_PLAN: _named_by_plan,
    olm.OPERATOR_CONDITION: _pending_in_namespace,
    olm.OPERATOR_GROUP: _members_of_intersecting,
    olm.SUBSCRIPTION: _named_by_subscription,
    kinds.CRD: _users_of_crd,
    kinds.SERVICE_ACCOUNT: _owners_or_namespace,
    kinds.ROLE: _owners_or_namespace,
    kinds.ROLE_BINDING: _owners_or_namespace,
    **dict.fromkeys((kinds.DEPLOYMENT, kinds.SECRET, kinds.SERVICE, *CLUSTER_KINDS), _owners),
}
