"""Which CSVs, plans, CRDs, catalogs and OperatorGroups may be deleted with an operator."""

import re
from collections.abc import Collection, Iterable

from olmkit.api import csv as csvs
from olmkit.api import installplan, kinds
from olmkit.api import subscription as subs
from olmkit.kube.kinds import CRD
from olmkit.objects import Object, annotations_of, dig, labels_of, name_of, namespace_of, ref
from olmkit.operators.publish import catalog_pod, serving
from olmkit.operators.v0 import groups
from olmkit.operators.v0.ownership import History, crd_names, left_by_label
from olmkit.operators.v0.plans import StepResource
from olmkit.operators.v0.state import Operator

_VERBS: dict[csvs.Relation, str] = {"owned": "owns", "required": "requires"}
_SDK_GROUP = "operator-sdk-og"
_DELETED_SEPARATELY = (kinds.CSV.name, kinds.SUBSCRIPTION.name, CRD.name)


def csv_names(operator: Operator) -> set[str]:
    """Every version that the namespace still shows a trace of."""
    names = set(map(name_of, operator.csvs))
    for subscription in operator.subscriptions:
        names.update(subs.csv_names(subscription))
    taken = set(map(name_of, operator.other_csvs)) | {*map(subs.current_csv, operator.neighbours)}
    planned = {name for plan in operator.plans for name in installplan.csv_names(plan)}
    # A CSV need not be named after its package, but its versions are named alike.
    stems = set(map(_stem, names)) - set(map(_stem, taken))
    names |= {
        name
        for name in planned - taken
        if _stem(name) in stems or csvs.package_in_name(name) == operator.package
    }
    return names - {""}


def _stem(csv: str) -> str:
    return re.split(r"[.-]v?[0-9]+\.[0-9]", csv)[0]


def own_plans(operator: Operator, names: Collection[str]) -> list[Object]:
    """The plans that hold no other operator. One that does is still needed for its cleanup."""
    return [
        plan
        for plan in operator.plans
        if (planned := set(installplan.csv_names(plan))) and planned <= set(names)
    ]


def bundle_objects(history: History) -> dict[StepResource, Object]:
    """The other objects of the operator's bundles, each with a step that wrote it."""
    steps = {StepResource.of(it.step): it.step for it in history.writes.for_csvs(history.names)}
    return {key: step for key, step in steps.items() if key.kind not in _DELETED_SEPARATELY}


def owned_crds(history: History, crds: Iterable[Object]) -> list[Object]:
    """Those that its CSVs own, or owned, and those that a failed plan had already created."""
    operator = history.operator
    owned, required = (crd_names(operator.csvs, relation) for relation in _VERBS)
    steps = (write.step for write in history.writes.for_csvs(history.names))
    written = [StepResource.of(step) for step in steps if step["status"] != "Present"]
    created = {resource.name for resource in written if resource.kind == CRD.name}
    labels = {operator.component_label, left_by_label(operator)}
    return [
        crd
        for crd in crds
        if name_of(crd) in owned or name_of(crd) in created or labels & labels_of(crd).keys()
        if name_of(crd) not in required - owned
    ]


def reason_to_keep_crd(crd: Object, other_csvs: Iterable[Object]) -> str | None:
    if name_of(crd).partition(".")[2] == kinds.GROUP:
        return "it is part of OLM"
    for csv in other_csvs:
        for relation, verb in _VERBS.items():
            if name_of(crd) in crd_names([csv], relation):
                return f"{ref(csv)} {verb} it"
    return None


def is_own_catalog(source: Object, operator: Operator) -> bool:
    """Whether olmkit or operator-sdk made the catalog for this operator."""
    if serving.is_ours(source):
        used = (operator.namespace, name_of(source)) in map(subs.catalog, operator.subscriptions)
        return used or name_of(source) == serving.source_name(operator.package)
    # The sdk also annotates other people's catalogs, when it upgrades from them.
    return (
        name_of(source) == f"{operator.package}-catalog"
        and dig(source, "spec", "publisher") == "operator-sdk"
        and catalog_pod.SDK_IMAGE in annotations_of(source)
    )


def reason_to_keep_catalog(source: Object, other_subscriptions: Iterable[Object]) -> str | None:
    for subscription in other_subscriptions:
        if subs.catalog(subscription) == (namespace_of(source), name_of(source)):
            return f"{ref(subscription)} uses it"
    return None


def reason_to_keep_group(group: Object, operator: Operator) -> str | None:
    if groups.MANAGED not in labels_of(group) and name_of(group) != _SDK_GROUP:
        return "neither olmkit nor operator-sdk made it"
    if others := operator.neighbours or operator.other_csvs:
        return f"{ref(others[0])} needs it"
    return None
