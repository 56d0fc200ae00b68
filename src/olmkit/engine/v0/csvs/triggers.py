"""The CSVs whose phase a change can move."""

from collections.abc import Iterable

from olmkit.api import csv as csvs
from olmkit.api import keys
from olmkit.api import kinds as olm
from olmkit.engine.runtime.cache import Key, key_of
from olmkit.engine.v0.controller import Engine, Trigger, neighbours, owners
from olmkit.engine.v0.csvs import lineage
from olmkit.engine.v0.csvs.cleanup import CLUSTER_KINDS
from olmkit.engine.v0.groups import rules
from olmkit.kube import kinds
from olmkit.objects import Kind, Object, dig, name_of, namespace_of

_owners = owners(olm.CSV)


def _relatives(engine: Engine, csv: Object) -> Iterable[Key]:
    """The CSV, its chain, and any neighbour that it may have been in the way of."""
    if keys.is_copy(csv):
        return []
    others = engine.csvs(namespace_of(csv))
    chain = [*lineage.predecessors(csv, others), *lineage.successors(csv, others)]
    return map(key_of, [csv, *chain, *(other for other in others if csvs.phase(other) == "Failed")])


def _users_of_crd(engine: Engine, crd: Object) -> Iterable[Key]:
    name = name_of(crd)
    for csv in engine.csvs():
        used = csvs.crds(csv, "owned") + csvs.crds(csv, "required")
        if any(item["name"] == name for item in used):
            yield key_of(csv)


def _owners_or_neighbours(engine: Engine, obj: Object) -> Iterable[Key]:
    return list(_owners(engine, obj)) or neighbours(olm.CSV)(engine, obj)


def _named_by_subscription(_: Engine, subscription: Object) -> Iterable[Key]:
    names = (dig(subscription, "status", field) for field in ("installedCSV", "currentCSV"))
    return [(namespace_of(subscription), name) for name in names if name]


def _named_by_plan(_: Engine, plan: Object) -> Iterable[Key]:
    return [(namespace_of(plan), name) for name in plan["spec"]["clusterServiceVersionNames"]]


def _members_and_rivals(engine: Engine, group: Object) -> Iterable[Key]:
    rivals = rules.intersecting(group, engine.cache.all(olm.OPERATOR_GROUP))
    return [key_of(csv) for each in (group, *rivals) for csv in engine.csvs(namespace_of(each))]


def _waiting_neighbours(engine: Engine, obj: Object) -> Iterable[Key]:
    return [key_of(csv) for csv in engine.csvs(namespace_of(obj)) if csvs.phase(csv) == "Pending"]


TRIGGERS: dict[Kind, Trigger] = {
    olm.CSV: _relatives,
    olm.INSTALL_PLAN: _named_by_plan,
    olm.OPERATOR_CONDITION: _waiting_neighbours,
    olm.OPERATOR_GROUP: _members_and_rivals,
    olm.SUBSCRIPTION: _named_by_subscription,
    kinds.CRD: _users_of_crd,
    kinds.SERVICE_ACCOUNT: _owners_or_neighbours,
    kinds.ROLE: _owners_or_neighbours,
    kinds.ROLE_BINDING: _owners_or_neighbours,
    **dict.fromkeys((kinds.DEPLOYMENT, kinds.SECRET, kinds.SERVICE, *CLUSTER_KINDS), _owners),
}
