"""Removing an operator.

Every object is deleted before the evidence that it is the operator's, so a run that was killed
leaves enough for the next one to find the rest.
"""

from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from dataclasses import replace

from olmkit import events
from olmkit.api import csv as csvs
from olmkit.api import installplan, keys, pins
from olmkit.api import subscription as subs
from olmkit.diagnosis import stalls
from olmkit.diagnosis.scope import Scope
from olmkit.findings import Finding
from olmkit.kube import prune
from olmkit.kube.client import Client
from olmkit.kube.errors import ForbiddenError
from olmkit.kube.kinds import CRD
from olmkit.kube.wait import Deadline, Waiter
from olmkit.objects import (
    Object,
    name_of,
    namespace_of,
    owner_reference,
    owners_of,
    ref,
    uid_of,
)
from olmkit.operators import removal, removed_config
from olmkit.operators.outcome import Removal, collecting
from olmkit.operators.v0 import ownership, state
from olmkit.operators.v0.cleanup import discover
from olmkit.operators.v0.cleanup.discover import Inventory
from olmkit.operators.v0.state import Operator


async def cleanup(
    client: Client,
    package: str,
    namespace: str,
    *,
    deadline: Deadline,
    delete_crds: bool = False,
    delete_operator_groups: bool = True,
    dry_run: bool = False,
    announce: Callable[[Sequence[Finding]], None] | None = None,
) -> Removal:
    """Remove the operator and what OLM leaves behind. A dry run afterwards lists any leftovers.

    `announce` gets the findings before the first deletion, so that an interruption loses none.
    """
    found = await discover.discover(
        client, package, namespace, delete_crds=delete_crds, delete_groups=delete_operator_groups
    )
    deleted = list(map(ref, found.everything()))
    operator = found.operator
    findings = [*filter(None, map(removed_config.notice, operator.subscriptions))]
    if not (operator.subscriptions or found.names or found.crds):
        findings.append(replace(await state.not_here(client, operator), severity="warning"))
    if announce:
        announce(findings)
    if not dry_run and (deleted or found.foreign):
        with collecting(*findings):
            for subscription in operator.subscriptions:
                await removed_config.save_credentials(client, subscription)
            waiter = stalls.waiter(client, Scope(namespace), deadline)
            await _remove_apis(waiter, found)
            await _remove_operator(waiter, found)
    copies = [ref(obj) for obj in found.owned if keys.is_copy(obj)]
    return Removal(package, namespace, dry_run, deleted, found.kept, findings, copies=copies)


async def _remove_apis(waiter: Waiter, found: Inventory) -> None:
    """Operands go while their operator still runs, so that it can run their finalizers."""
    for obj in [*found.operands, *found.crds]:
        events.note(f"Deleting {ref(obj)}")
    operator = found.operator
    await removal.delete_operands(
        waiter, found.operands, operator.namespace, "v0", is_running=bool(operator.csvs)
    )
    if found.crds:
        with events.task("Delete the CRDs") as task:
            await prune.delete_and_wait(waiter, found.crds, task)


async def _remove_operator(waiter: Waiter, found: Inventory) -> None:
    client, operator = waiter.client, found.operator
    with events.task(f"Remove {operator.package}") as task:
        await orphan(client, found)
        await _mark_inherited(client, found)
        await _stop_converting(client, found)
        await prune.patch_metadata(client, _plans_for_neighbours(operator))
        for stage in (found.written, operator.subscriptions, found.history.own_plans):
            await prune.delete(client, stage)
        # A plan that was under way may have made another CSV in the meantime.
        operator = await Operator.read(client, operator.package, operator.namespace)
        late = [csv for csv in operator.other_csvs if name_of(csv) in found.names]
        await orphan(client, found)  # while the CSV runs, OLM may adopt them again
        await prune.remove_finalizers(client, operator.csvs, pins.FINALIZER)
        await prune.delete_and_wait(waiter, [*operator.csvs, *late], task)
        await prune.delete(client, found.catalogs_and_groups)
        spared = set(map(uid_of, found.foreign + found.shared))
        owned = found.owned + [
            obj
            for obj in await discover.owned_objects(client, operator, found.names)
            if uid_of(obj) not in spared and (keys.is_copy(obj) or found.history.created_for(obj))
        ]
        await prune.delete(client, {ref(obj): obj for obj in owned}.values())
        await _release_crds(client, found)
        if record := await discover.read_record(client, operator):
            with suppress(ForbiddenError):
                await prune.delete(client, [record])


async def orphan(client: Client, found: Inventory) -> None:
    """Take the operator's labels and owner references off the objects that must outlive a CSV."""
    operator = found.operator
    changes = [(obj, _orphaning(obj, operator, is_left=True)) for obj in found.shared]
    changes += ((obj, _orphaning(obj, operator)) for obj in found.foreign if not CRD.matches(obj))
    for obj, change in changes:
        try:
            await prune.patch_metadata(client, [(obj, change)])
        except ForbiddenError:
            if ownership.is_owned(obj, operator, found.names):
                raise  # it would be deleted with the CSV


def _orphaning(obj: Object, operator: Operator, *, is_left: bool = False) -> Object:
    """The metadata patch after which neither OLM nor the garbage collector deletes the object.

    With `is_left` it adds the label by which a later cleanup knows that a bundle brought it.
    """
    others = set(map(name_of, operator.other_csvs))
    labels: Object = {operator.component_label: None}
    owner = ownership.labelled_owner(obj, operator.namespace)
    if owner is not None and owner not in others:
        labels |= dict.fromkeys(keys.owned_by(owner, operator.namespace))
    if is_left:
        labels[operator.left_by_label] = ""
    if namespace_of(obj) != operator.namespace:
        return {"labels": labels}
    kept = [
        reference
        for reference in owners_of(obj)
        if reference["kind"] not in ownership.NAMED_AS_THE_CSV or reference["name"] in others
    ]
    return {"labels": labels, "ownerReferences": kept}


async def _stop_converting(client: Client, found: Inventory) -> None:
    """A rollback keeps the conversions on, which OLM turns off when it deletes a CSV."""
    for record in filter(None, map(pins.Rollback.of, found.operator.subscriptions)):
        names = csvs.converted_crds({"spec": {"webhookdefinitions": record.webhooks}})
        staying = filter(CRD.matches, [*found.kept_crds, *found.foreign])
        await prune.disable_conversion(client, (it for it in staying if name_of(it) in names))


async def _mark_inherited(client: Client, found: Inventory) -> None:
    """Label what an earlier version made. Once the plans are gone, it would look foreign."""
    installed = min(map(ownership.created, found.operator.csvs), default="")
    label = {"labels": {found.operator.left_by_label: ""}}
    with suppress(ForbiddenError):
        older = ((obj, label) for obj in found.owned if ownership.created(obj) < installed)
        await prune.patch_metadata(client, older)


async def _release_crds(client: Client, found: Inventory) -> None:
    """Take OLM's label off the CRDs that stay, since it keeps the `Operator` object alive."""
    operator = found.operator
    foreign = {"labels": {operator.component_label: None, operator.left_by_label: None}}
    changes = [(crd, _orphaning(crd, operator, is_left=True)) for crd in found.kept_crds]
    changes += ((crd, foreign) for crd in filter(CRD.matches, found.foreign))
    with suppress(ForbiddenError):
        await prune.patch_metadata(client, changes)


def _plans_for_neighbours(operator: Operator) -> Iterator[tuple[Object, Object]]:
    """Patches that make each neighbour an owner of the plans that installed it.

    A plan is deleted with its last owner, yet is the only record of a dependency's objects.
    """
    for plan in operator.plans:
        owners = owners_of(plan)
        added = [
            owner_reference(other)
            for other in operator.neighbours
            if subs.current_csv(other) in installplan.csv_names(plan)
            if uid_of(other) not in (owner["uid"] for owner in owners)
        ]
        if added:
            yield plan, {"ownerReferences": owners + added}
