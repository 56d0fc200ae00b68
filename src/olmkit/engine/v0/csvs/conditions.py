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


def not_upgradeable(conditions: Object) -> str:
    """Why the operator must not be upgraded now, if so. An administrator's override wins."""

    def upgradeable(*path: str) -> Object:
        listed = dig(conditions, *path, default=())
        return next((item for item in listed if item.get("type") == "Upgradeable"), {})

    if verdict := upgradeable("spec", "overrides"):
        holds = verdict["status"] != "True"
    elif verdict := upgradeable("spec", "conditions"):
        holds = verdict["status"] == "False"
    else:  # operators that use v1 write the status
        verdict = upgradeable("status", "conditions")
        if verdict and verdict.get("observedGeneration") != conditions["metadata"]["generation"]:
            stale = verdict.get("status")
            return f'the operatorcondition status "Upgradeable"="{stale}" is outdated'
        holds = verdict.get("status") == "False"
    return f"the operator is not upgradeable: {verdict.get('message', '')}" if holds else ""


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
