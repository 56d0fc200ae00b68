"""Whether an object was created for an operator, or only overwritten by its install.

OLM's labels and owner references cannot tell, because it puts them on whatever it overwrites. The
evidence is in the steps of the InstallPlans, in `managedFields` and in creation times.
"""

from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass
from typing import Self

from olmkit.api import keys
from olmkit.api import kinds as olm
from olmkit.api.creator import created_by_olm
from olmkit.kube.kinds import CRD, SERVICE_ACCOUNT
from olmkit.objects import Object, condition, dig, labels_of, name_of, namespace_of
from olmkit.operators import marks
from olmkit.operators.v0 import state
from olmkit.operators.v0.approval import plans
from olmkit.operators.v0.state import Operator


@dataclass(frozen=True, slots=True)
class History:
    """What the cluster still remembers of an operator's install."""

    operator: Operator
    writes: dict[tuple[str, str], list[tuple[Object, Object]]]
    """The plans that wrote an object, each with its step, by the object's kind and name."""
    start: str
    """When the install began, or empty if nothing shows it."""

    @classmethod
    def of(cls, operator: Operator, names: Collection[str], record: Object | None = None) -> Self:
        """`names` are the operator's CSVs, past and present, and `record` its `Operator`."""
        writes: dict[tuple[str, str], list[tuple[Object, Object]]] = {}
        for plan in operator.plans:
            for planned, step in plans.written([plan]):
                if step.get("resolving") in names:
                    writes.setdefault((planned.kind, planned.name), []).append((plan, step))
        witnesses = [*operator.subscriptions, *operator.csvs, record or {}]
        witnesses += (plan for some in writes.values() for plan, _ in some)
        return cls(operator, writes, min(filter(None, map(created, witnesses)), default=""))

    def made(self, obj: Object) -> bool:
        """Whether the object was created for the operator.

        Ask only of an object that its plans wrote, or that carries OLM's marks for it.
        """
        by_olm = created_by_olm(obj)
        if CRD.matches(obj) and by_olm is not None:
            return by_olm
        if SERVICE_ACCOUNT.matches(obj) and name_of(obj) == "default":
            return False
        if any(key.startswith(f"{marks.LEFT_BY}/") for key in labels_of(obj)):
            return True
        is_in_reach = namespace_of(obj) in ("", self.operator.namespace)
        writes = self.writes.get((obj["kind"], name_of(obj)), []) if is_in_reach else []
        if any(_created_by(plan, step, obj) for plan, step in writes):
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


def _created_by(plan: Object, step: Object, obj: Object) -> bool:
    installed = condition(plan, "Installed")
    ended = installed.get("lastTransitionTime") if installed.get("status") == "True" else None
    if ended and created(obj) > ended and keys.MANAGED not in labels_of(obj):
        return False  # somebody has replaced the plan's object with one of their own
    if step["status"] != "Present":
        return True
    if created_by_olm(obj) is False:
        return False
    # When upstream OLM fails to save a plan's status, it runs the plan again, and then reports
    # as Present all that it created the first time, starting with the CSV.
    if _csv_status(plan, step) == "Present":
        return created(obj) >= created(plan)
    return created(obj) > str(dig(plan, "status", "startTime", default=created(plan)))


def _csv_status(plan: Object, step: Object) -> str | None:
    csv = plans.Planned(olm.GROUP, olm.CSV.name, step.get("resolving", ""))
    return next((it.get("status") for it in state.steps(plan) if plans.Planned.of(it) == csv), None)


def _are_all_kept(
    remaining: Sequence[Object], writes: Iterable[tuple[Object, Object]], *, since: str
) -> bool:
    """Whether every plan from that time until the first of the writes is still there."""
    times = {_generation(plan): created(plan) for plan in remaining}
    generation = min(_generation(plan) for plan, _ in writes)
    while generation in times:
        if generation == 1 or times[generation] < since:
            return True
        generation -= 1
    return False


def _generation(plan: Object) -> int:
    return int(dig(plan, "spec", "generation", default=0))
