"""Whose object this is, and so whether it may go. The preflight and cleanup both ask here.

There are three kinds of evidence: OLM's labels and owner references, the steps of InstallPlans,
and `managedFields` with creation times. OLM puts its labels on whatever it overwrites, so only
the last two show who created an object.

Each caller errs on the safe side. The preflight asks whether another operator may have a claim
(`is_marked_for`), and cleanup whether nobody else has one (`is_owned` and `History.created_for`).
"""

import re
from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass
from typing import NamedTuple, Self

from olmkit.api import csv as csvs
from olmkit.api import installplan, keys, v1
from olmkit.api import kinds as olm
from olmkit.api import subscription as subs
from olmkit.api.creator import created_by_olm
from olmkit.kube.kinds import CRD, DEPLOYMENT, SERVICE_ACCOUNT
from olmkit.objects import (
    Object,
    annotations_of,
    condition,
    dig,
    labels_of,
    name_of,
    namespace_of,
    owners_of,
    ref,
)
from olmkit.operators import catalog_image
from olmkit.operators.publish import catalog_pod, serving
from olmkit.operators.v0 import groups
from olmkit.operators.v0.plans import StepResource
from olmkit.operators.v0.state import Operator

NAMED_AS_THE_CSV = (olm.CSV.name, olm.OPERATOR_CONDITION.name)
"""The kinds of owner that stand for a CSV."""
_UNPROVEN = ("Present", "Unknown")
"""The statuses of a step that do not show that it created its object."""
_SDK_GROUP = "operator-sdk-og"
_DELETED_SEPARATELY = (olm.CSV.name, olm.SUBSCRIPTION.name, CRD.name)


class Write(NamedTuple):
    """A step that has written its object, or may have."""

    plan: Object
    step: Object

    @property
    def csv(self) -> str:
        return str(self.step.get("resolving", ""))


class Writes:
    """What some InstallPlans wrote. A bundle's roles and bindings have no other sign of that."""

    def __init__(self, plans: Iterable[Object]) -> None:
        self._by_object: dict[tuple[str, str], list[Write]] = {}
        for plan in plans:
            # Upstream OLM saves the steps' statuses after it has run them, and that can fail.
            unsaved = ["Unknown"] if installplan.phase(plan) == "Installing" else []
            for step in installplan.steps(plan):
                if step.get("status") in (*installplan.STEP_DONE, "WaitingForApi", *unsaved):
                    _, kind, name = StepResource.of(step)
                    self._by_object.setdefault((kind, name), []).append(Write(plan, step))

    def for_csvs(self, names: Collection[str]) -> list[Write]:
        return [it for some in self._by_object.values() for it in some if it.csv in names]

    def to(self, obj: Object) -> list[Write]:
        found = self._by_object.get((obj["kind"], name_of(obj)), ())
        return [it for it in found if namespace_of(obj) in ("", namespace_of(it.plan))]

    def includes(self, obj: Object, csv: Object) -> bool:
        """Whether a plan wrote the object for this installed CSV."""
        address = namespace_of(csv), name_of(csv)
        return any((namespace_of(it.plan), it.csv) == address for it in self.to(obj))


def is_marked_for(obj: Object, csv: Object, package: str) -> bool:
    """Whether any label or owner reference ties the object to this installed CSV."""
    name, namespace, labels = name_of(csv), namespace_of(csv), labels_of(obj)
    if keys.component_label(package, namespace) in labels:
        return True
    # Upstream OLM leaves out the namespace when it updates a bundle's ClusterRole.
    if (labels.get(keys.OWNER), labels.get(keys.OWNER_NAMESPACE, namespace)) == (name, namespace):
        return True
    # What an operator creates as it runs often belongs to its Deployment.
    owners = {(DEPLOYMENT.name, item.get("name")) for item in csvs.deployments(csv)}
    owners.add((olm.CSV.name, name))
    is_referenced = any((it["kind"], it["name"]) in owners for it in owners_of(obj))
    return namespace_of(obj) == namespace and is_referenced


def is_marked_for_any(obj: Object) -> bool:
    """Whether OLM has marked the object for an operator, even one that has been removed since."""
    if v1.owner(obj):  # what OLM v1 adopts keeps its earlier marks, and may get no owner reference
        return False
    labels = labels_of(obj)
    if owners := {*(it["kind"] for it in owners_of(obj)), labels.get(keys.OWNER_KIND)} - {None}:
        return olm.CSV.name in owners  # OLM also makes objects for catalogs and OperatorGroups
    return keys.MANAGED in labels or bool(keys.components_of(obj)) or bool(keys.left_by(obj))


def is_owned(
    obj: Object, operator: Operator, names: Collection[str], copied: Collection[str] = ()
) -> bool:
    """Whether OLM has tied the object to the operator's CSVs, and to nothing else.

    `copied` are the CSVs copied into the namespace: maybe the same package, installed elsewhere.
    """

    def is_ours(csv: str) -> bool:
        if csv in copied or csv in map(name_of, operator.other_csvs):
            return False
        return csv in names or csvs.package_in_name(csv) == operator.package

    if (owners := owners_of(obj)) and namespace_of(obj) == operator.namespace:
        return all(it["kind"] in NAMED_AS_THE_CSV and is_ours(it["name"]) for it in owners)
    owner = labelled_owner(obj, operator.namespace)
    return owner is not None and is_ours(owner)


def labelled_owner(obj: Object, namespace: str) -> str | None:
    """The CSV of that namespace which the object's owner labels name, if they name one."""
    owner = labels_of(obj).get(keys.OWNER, "")
    return owner if keys.owned_by(owner, namespace).items() <= labels_of(obj).items() else None


def crd_names(versions: Iterable[Object], relation: csvs.Relation) -> set[str]:
    """The CRDs that any of these CSVs owns, or requires."""
    return {crd.get("name", "") for csv in versions for crd in csvs.crds(csv, relation)}


@dataclass(frozen=True, slots=True)
class History:
    """What the cluster still shows of an operator's install."""

    operator: Operator
    names: Collection[str]
    """The operator's CSVs, past and present."""
    writes: Writes
    """Those of all the namespace's plans."""
    start: str
    """When the install began, or empty if nothing shows it."""

    @classmethod
    def of(cls, operator: Operator, names: Collection[str], record: Object | None = None) -> Self:
        """`record` is OLM's `Operator` object for it."""
        writes = Writes(operator.plans)
        objects = [*operator.subscriptions, *operator.csvs, record or {}]
        objects += (write.plan for write in writes.for_csvs(names))
        return cls(operator, names, writes, min(filter(None, map(created, objects)), default=""))

    @property
    def own_plans(self) -> list[Object]:
        """The plans that hold no other operator. One that does is still needed for its cleanup."""
        return [
            plan
            for plan in self.operator.plans
            if (planned := set(installplan.csv_names(plan))) and planned <= set(self.names)
        ]

    def bundle_objects(self) -> dict[StepResource, Object]:
        """The other objects of the operator's bundles, each with a step that wrote it."""
        steps = {StepResource.of(it.step): it.step for it in self.writes.for_csvs(self.names)}
        return {key: step for key, step in steps.items() if key.kind not in _DELETED_SEPARATELY}

    def owned_crds(self, crds: Iterable[Object]) -> list[Object]:
        """Those that its CSVs own, or owned, and those that a failed plan had already created."""
        owned = crd_names(self.operator.csvs, "owned")
        required = crd_names(self.operator.csvs, "required")
        steps = (write.step for write in self.writes.for_csvs(self.names))
        written = [StepResource.of(step) for step in steps if step["status"] not in _UNPROVEN]
        created = {resource.name for resource in written if resource.kind == CRD.name}
        labels = {self.operator.component_label, self.operator.left_by_label}
        return [
            crd
            for crd in crds
            if name_of(crd) in owned or name_of(crd) in created or labels & labels_of(crd).keys()
            if name_of(crd) not in required - owned
        ]

    def created_for(self, obj: Object) -> bool:
        """Whether the object was created for the operator, and not only overwritten.

        Ask only of an object that its plans wrote, or that carries OLM's marks for it.
        """
        by_olm = created_by_olm(obj)
        if CRD.matches(obj) and by_olm is not None:
            return by_olm
        if SERVICE_ACCOUNT.matches(obj) and name_of(obj) == "default":
            return False
        writes = [write for write in self.writes.to(obj) if write.csv in self.names]
        if keys.left_by(obj) or any(_created_by(write, obj) for write in writes):
            return True
        if writes:
            # OLM keeps five plans, so the one that created the object may be gone.
            may_be_lost = not _are_all_kept(self.operator.plans, writes, since=created(obj))
            return may_be_lost and by_olm is not False and created(obj) >= self.start
        if by_olm:
            return True
        if not self.start:  # OLM's marks are all that is left, and it puts them on any CRD
            return by_olm is None and not CRD.matches(obj)
        # The operator's own code may have tied an object to its CSV. Times count whole seconds.
        return created(obj) > self.start or (created(obj) == self.start and by_olm is None)


def created(obj: Object) -> str:
    """The creation time, in a form that sorts."""
    return str(dig(obj, "metadata", "creationTimestamp", default=""))


def _created_by(write: Write, obj: Object) -> bool:
    plan, step = write
    installed = condition(plan, "Installed")
    ended = installed.get("lastTransitionTime") if installed.get("status") == "True" else None
    if ended and created(obj) > ended and keys.MANAGED not in labels_of(obj):
        return False  # somebody has replaced the plan's object with one of their own
    if step["status"] not in _UNPROVEN:
        return True
    if created_by_olm(obj) is False:
        return False
    if step["status"] == "Unknown":
        return keys.MANAGED in labels_of(obj) and created(obj) >= created(plan)
    # When upstream OLM fails to save a plan's status, it runs the plan again, and then reports
    # as Present all that it created the first time, starting with the CSV.
    csv = StepResource(olm.GROUP, olm.CSV.name, write.csv)
    csv_step = next((it for it in installplan.steps(plan) if StepResource.of(it) == csv), {})
    if csv_step.get("status") == "Present":
        return created(obj) >= created(plan)
    return created(obj) > str(dig(plan, "status", "startTime", default=created(plan)))


def _are_all_kept(remaining: Sequence[Object], writes: Iterable[Write], *, since: str) -> bool:
    """Whether every plan from that time until the first of the writes is still there."""
    times = {installplan.generation(plan): created(plan) for plan in remaining}
    generation = min(installplan.generation(write.plan) for write in writes)
    while generation in times:
        if generation == 1 or times[generation] < since:
            return True
        generation -= 1
    return False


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


def is_own_catalog(source: Object, operator: Operator) -> bool:
    """Whether olmkit or operator-sdk made the catalog for this operator."""
    used = (operator.namespace, name_of(source)) in map(subs.catalog, operator.subscriptions)
    if serving.is_ours(source):
        return used or name_of(source) == serving.source_name(operator.package)
    if catalog_image.is_ours(source):  # a command that was killed may have left only this
        return used or not operator.subscriptions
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
