"""OperatorConditions: the object through which an operator tells OLM to hold an upgrade."""

from olmkit.api import csv as csvs
from olmkit.api import grants, keys
from olmkit.api import kinds as olm
from olmkit.engine.runtime.cache import Key
from olmkit.engine.v0 import meta
from olmkit.engine.v0.controller import Engine, controller, itself, owners
from olmkit.engine.v0.csvs.permissions import with_binding
from olmkit.kube import kinds
from olmkit.objects import Object, dig, is_terminating, name_of, namespace_of, owner_reference


@controller(
    "OperatorCondition",
    {
        olm.CSV: itself,
        olm.OPERATOR_CONDITION: itself,
        kinds.ROLE: owners(olm.OPERATOR_CONDITION),
        kinds.ROLE_BINDING: owners(olm.OPERATOR_CONDITION),
    },
)
async def reconcile_conditions(engine: Engine, key: Key) -> None:
    csv = engine.csv(key)
    if csv is None or is_terminating(csv) or engine.is_namespace_terminating(key[0]):
        return
    spec = {
        "deployments": [item["name"] for item in csvs.deployments(csv)],
        "serviceAccounts": csvs.accounts(csv),
    }
    metadata = {
        "labels": keys.components_of(csv),
        "ownerReferences": [owner_reference(csv, controller=True)],
    }
    wanted = olm.OPERATOR_CONDITION.new(name_of(csv), key[0], metadata=metadata, spec=spec)
    live = await engine.writer.ensure(wanted)
    await engine.writer.ensure_all(_access(live))
    if reported := dig(live, "spec", "conditions"):
        seen = {"observedGeneration": live["metadata"]["generation"]}
        await engine.writer.set_status(live, {"conditions": [item | seen for item in reported]})


def _access(conditions: Object) -> list[Object]:
    """The Role and binding that let the operator write its own conditions."""
    name, namespace = name_of(conditions), namespace_of(conditions)
    owned = [owner_reference(conditions, controller=True)]
    metadata = {"labels": meta.MANAGED, "ownerReferences": owned}
    role = kinds.ROLE.new(name, namespace, metadata=metadata, rules=[grants.condition_rule(name)])
    accounts = dig(conditions, "spec", "serviceAccounts", default=())
    return with_binding(role, [{"kind": "ServiceAccount", "name": it} for it in accounts])
