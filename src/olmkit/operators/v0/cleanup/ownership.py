"""What belongs to an operator and may be deleted with it. Every rule needs evidence."""

import re
from collections.abc import Collection, Iterable

from olmkit.api import csv as csvs
from olmkit.api import keys, kinds
from olmkit.kube.kinds import CRD
from olmkit.objects import Object, annotations_of, dig, labels_of, name_of, namespace_of, ref
from olmkit.operators import marks
from olmkit.operators.publish import catalog_pod, serving
from olmkit.operators.v0 import state
from olmkit.operators.v0.approval.plans import Planned, written
from olmkit.operators.v0.state import Operator

_SDK_GROUP = "operator-sdk-og"
_NAMED_AS_THE_CSV = (kinds.CSV.name, kinds.OPERATOR_CONDITION.name)
_NOT_LEFT_BY_A_PLAN = (kinds.CSV.name, kinds.SUBSCRIPTION.name, CRD.name)


def csv_names(operator: Operator) -> set[str]:
    """Every version that the namespace still shows a trace of."""
    names = set(map(name_of, operator.csvs))
    for subscription in operator.subscriptions:
        names |= {state.current_csv(subscription), state.installed_csv(subscription)}
    taken = set(map(name_of, operator.other_csvs)) | {*map(state.current_csv, operator.neighbours)}
    planned = {name for plan in operator.plans for name in state.planned_csvs(plan)}
    # A CSV need not be named after its package, but its versions are named alike.
    stems = set(map(_stem, names)) - set(map(_stem, taken))
    names |= {
        name
        for name in planned - taken
        if _stem(name) in stems or state.package_in_name(name) == operator.package
    }
    return names - {""}


def _stem(csv: str) -> str:
    return re.split(r"[.-]v?[0-9]+\.[0-9]", csv)[0]


def own_plans(operator: Operator, names: Collection[str]) -> list[Object]:
    """A plan that holds another operator too is that one's record as well."""
    return [
        plan
        for plan in operator.plans
        if state.planned_csvs(plan) and all(name in names for name in state.planned_csvs(plan))
    ]


def bundle_objects(operator: Operator, names: Collection[str]) -> dict[Planned, Object]:
    """The bundles' other objects, each with a step that wrote it."""
    return {
        planned: step
        for planned, step in written(operator.plans)
        if step.get("resolving") in names and planned.kind not in _NOT_LEFT_BY_A_PLAN
    }


def is_owned(
    obj: Object, operator: Operator, names: Collection[str], visitors: Collection[str] = ()
) -> bool:
    """Whether OLM has tied the object to the operator's CSVs, and to nothing else.

    `visitors` are the CSVs copied into the namespace: maybe the same package, installed elsewhere.
    """

    def is_ours(csv: str) -> bool:
        if csv in visitors or csv in map(name_of, operator.other_csvs):
            return False
        return csv in names or state.package_in_name(csv) == operator.package

    owners = dig(obj, "metadata", "ownerReferences", default=())
    if owners and namespace_of(obj) == operator.namespace:
        return all(
            owner["kind"] in _NAMED_AS_THE_CSV and is_ours(owner["name"]) for owner in owners
        )
    marked = labels_of(obj)
    owner = marked.get(keys.OWNER, "")
    return keys.owned_by(owner, operator.namespace).items() <= marked.items() and is_ours(owner)


def untying(obj: Object, operator: Operator) -> Object:
    """The metadata patch after which neither OLM nor the garbage collector deletes the object."""
    marked, others = labels_of(obj), set(map(name_of, operator.other_csvs))
    dropped = [keys.component_label(operator.package, operator.namespace)]
    owner = marked.get(keys.OWNER, "")
    if owner not in others and keys.owned_by(owner, operator.namespace).items() <= marked.items():
        dropped += keys.owned_by(owner, operator.namespace)
    patch: Object = {"labels": dict.fromkeys(dropped)}
    if namespace_of(obj) == operator.namespace:
        patch["ownerReferences"] = [
            reference
            for reference in dig(obj, "metadata", "ownerReferences", default=())
            if reference["kind"] not in _NAMED_AS_THE_CSV or reference["name"] in others
        ]
    return patch


def is_dependent(obj: Object, owners: Collection[str]) -> bool:
    """Whether the garbage collector will take the object once those uids are gone."""
    references = dig(obj, "metadata", "ownerReferences", default=())
    return bool(references) and all(reference["uid"] in owners for reference in references)


def left_by_label(operator: Operator) -> str:
    component = keys.component_label(operator.package, operator.namespace)
    return f"{marks.LEFT_BY}/{component.partition('/')[2]}"


def owned_crds(operator: Operator, names: Collection[str], crds: Iterable[Object]) -> list[Object]:
    """Those that its CSVs own, or owned, and those that a failed plan had already created."""
    owned = {crd.get("name") for csv in operator.csvs for crd in csvs.crds(csv, "owned")}
    required = {crd.get("name") for csv in operator.csvs for crd in csvs.crds(csv, "required")}
    created = {
        planned.name
        for planned, step in written(operator.plans)
        if planned.kind == CRD.name and step.get("resolving") in names
        if step["status"] != "Present"
    }
    traces = {keys.component_label(operator.package, operator.namespace), left_by_label(operator)}
    return [
        crd
        for crd in crds
        if name_of(crd) in owned or name_of(crd) in created or traces & labels_of(crd).keys()
        if name_of(crd) not in required - owned
    ]


def reason_to_keep_crd(crd: Object, other_csvs: Iterable[Object]) -> str | None:
    if name_of(crd).partition(".")[2] == kinds.GROUP:
        return "it is part of OLM"
    for csv in other_csvs:
        for relation, verb in (("owned", "owns"), ("required", "requires")):
            listed = dig(csv, "spec", "customresourcedefinitions", relation, default=())
            if any(item.get("name") == name_of(crd) for item in listed):
                return f"{ref(csv)} {verb} it"
    return None


def is_own_catalog(source: Object, operator: Operator) -> bool:
    """Whether olmkit or operator-sdk made the catalog for this operator."""
    if serving.is_ours(source):
        used = (operator.namespace, name_of(source)) in map(
            state.catalog_of, operator.subscriptions
        )
        return used or name_of(source) == serving.source_name(operator.package)
    # The sdk also annotates other people's catalogs, when it upgrades from them.
    return (
        name_of(source) == f"{operator.package}-catalog"
        and dig(source, "spec", "publisher") == "operator-sdk"
        and catalog_pod.SDK_IMAGE in annotations_of(source)
    )


def reason_to_keep_catalog(source: Object, other_subscriptions: Iterable[Object]) -> str | None:
    for subscription in other_subscriptions:
        if state.catalog_of(subscription) == (namespace_of(source), name_of(source)):
            return f"{ref(subscription)} uses it"
    return None


def reason_to_keep_group(group: Object, operator: Operator) -> str | None:
    if marks.MANAGED not in labels_of(group) and name_of(group) != _SDK_GROUP:
        return "neither olmkit nor operator-sdk made it"
    if others := operator.neighbours or operator.other_csvs:
        return f"{ref(others[0])} needs it"
    return None
