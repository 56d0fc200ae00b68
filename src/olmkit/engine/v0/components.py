"""Operator resources, which list everything that carries an operator's label."""

from collections.abc import Iterable

from olmkit import tasks
from olmkit.api import csv as csvs
from olmkit.api import keys
from olmkit.api import kinds as olm
from olmkit.api import subscription as subscriptions
from olmkit.engine.runtime.cache import Key
from olmkit.engine.v0.controller import Engine, controller, itself
from olmkit.kube import kinds
from olmkit.objects import Object, dig, is_terminating, labels_of, name_of, namespace_of

_KINDS = (
    olm.CSV,
    olm.INSTALL_PLAN,
    olm.OPERATOR_CONDITION,
    olm.SUBSCRIPTION,
    kinds.API_SERVICE,
    kinds.CLUSTER_ROLE,
    kinds.CLUSTER_ROLE_BINDING,
    kinds.CONFIG_MAP,
    kinds.CRD,
    kinds.DEPLOYMENT,
    kinds.NAMESPACE,
    kinds.ROLE,
    kinds.ROLE_BINDING,
    kinds.SECRET,
    kinds.SERVICE,
    kinds.SERVICE_ACCOUNT,
)


@controller("components of", {olm.SUBSCRIPTION: itself}, delay=0.2)
async def adopt(engine: Engine, key: Key) -> None:
    """Label a Subscription and what it installed. What a plan makes has the label already."""
    namespace, subscription = key[0], engine.cache.by_key(olm.SUBSCRIPTION, key)
    package = subscriptions.package(subscription)
    if not package or engine.is_namespace_terminating(namespace):
        return
    found: list[Object | None] = [subscription]
    csv = engine.csv((namespace, subscriptions.installed_csv(subscription)))
    if csv and csvs.phase(csv) and not is_terminating(csv):
        found += [csv, *engine.owned(csv, *_KINDS)]
        found += (engine.cache.get(kinds.CRD, crd["name"]) for crd in csvs.crds(csv, "owned"))
    label = keys.component_label(package, namespace)
    missing = (obj for obj in found if obj and label not in labels_of(obj))
    patch = {"metadata": {"labels": {label: ""}}}
    await tasks.gather(*(engine.writer.patch(obj, patch) for obj in missing))


def _operators_of(_: Engine, obj: Object) -> Iterable[Key]:
    return [("", label.removeprefix(keys.COMPONENT_PREFIX)) for label in keys.components_of(obj)]


@controller("Operator", {olm.OPERATOR: itself, **dict.fromkeys(_KINDS, _operators_of)}, delay=2)
async def reconcile_operator(engine: Engine, key: Key) -> None:
    label = keys.COMPONENT_PREFIX + key[1]
    found = [obj for kind in _KINDS for obj in engine.cache.labelled(kind, {label: ""})]
    operator = engine.cache.get(olm.OPERATOR, key[1])
    if operator is None:
        if all(map(is_terminating, found)):
            return
        operator = await engine.writer.create(olm.OPERATOR.new(key[1], spec={}))
    found.sort(key=lambda obj: (obj["kind"], namespace_of(obj), name_of(obj)))
    selector = {"matchExpressions": [{"key": label, "operator": "Exists"}]}
    components = {"labelSelector": selector, "refs": list(map(_reference, found))}
    await engine.writer.set_status(operator, {"components": components})


def _reference(obj: Object) -> Object:
    conditions = dig(obj, "status", "conditions", default=[])
    if olm.CSV.matches(obj):
        conditions = [item | {"type": item["phase"], "status": "True"} for item in conditions[-1:]]
    kept = ("type", "status", "reason", "message", "lastTransitionTime")
    fields = {
        "apiVersion": obj["apiVersion"],
        "kind": obj["kind"],
        "name": name_of(obj),
        "namespace": namespace_of(obj),
        "conditions": [{key: item[key] for key in kept if item.get(key)} for item in conditions],
    }
    return {key: value for key, value in fields.items() if value}
