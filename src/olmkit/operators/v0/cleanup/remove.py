"""Removing an operator.

Every object is deleted before the evidence that it is the operator's, so a run that was killed
leaves enough for the next one to find the rest.
"""

from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import replace

from olmkit import events, tasks
from olmkit.api import keys, kinds
from olmkit.diagnosis.scope import Scope
from olmkit.diagnosis.wait import Deadline, StalledError
from olmkit.findings import Finding
from olmkit.findings.remedy import patch
from olmkit.kube.client import Client
from olmkit.kube.errors import ForbiddenError, NotFoundError
from olmkit.kube.kinds import CRD
from olmkit.objects import Object, dig, name_of, owner_reference, ref
from olmkit.operators import deletion
from olmkit.operators.outcome import Removal, collecting
from olmkit.operators.v0 import state
from olmkit.operators.v0.cleanup import ownership, subscription_config
from olmkit.operators.v0.cleanup.discover import (
    Survey,
    owned_objects,
    read_record,
    survey,
    survey_csvs,
)
from olmkit.operators.v0.cleanup.provenance import created

_ORPHAN_RETRY_SECONDS = 5
"""Seconds to wait for the finalizers of operands whose operator is gone."""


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
    found = await survey(
        client, package, namespace, delete_crds=delete_crds, delete_groups=delete_operator_groups
    )
    deleted = list(map(ref, found.everything()))
    operator = found.operator
    findings = [*filter(None, map(subscription_config.notice, operator.subscriptions))]
    if not (operator.subscriptions or found.names or found.crds):
        findings.append(replace(state.not_installed(operator), severity="warning"))
    if announce:
        announce(findings)
    if not dry_run and (deleted or found.foreign):
        with collecting(*findings):
            for subscription in operator.subscriptions:
                await subscription_config.save_credentials(client, subscription)
            await _remove_apis(client, found, deadline)
            await _remove_operator(client, found, deadline)
    return Removal(package, namespace, dry_run, deleted, found.kept, findings)


async def spare_others_objects(client: Client, operator: state.Operator) -> None:
    """Make sure that deleting the operator's CSVs takes nothing that is not the operator's."""
    await _untie(client, await survey_csvs(client, operator))


async def _remove_apis(client: Client, found: Survey, deadline: Deadline) -> None:
    """Operands go while their operator still runs, so that it can run their finalizers."""
    scope = Scope(found.operator.namespace)
    for obj in [*found.operands, *found.crds]:
        events.note(f"Deleting {ref(obj)}")
    if found.operands:
        limit = deadline if found.operator.csvs else Deadline(_ORPHAN_RETRY_SECONDS)
        with events.task("Delete the custom resources") as task:
            try:
                await deletion.delete_and_wait(client, found.operands, scope, limit, task)
            except StalledError as error:
                stuck = await _stuck(client, found.operands)
                error.findings = (*stuck, *error.findings)
                raise
    if found.crds:
        with events.task("Delete the CRDs") as task:
            await deletion.delete_and_wait(client, found.crds, scope, deadline, task)
        for crd in found.crds:
            client.forget(name_of(crd).partition(".")[2])


async def _remove_operator(client: Client, found: Survey, deadline: Deadline) -> None:
    operator = found.operator
    package, scope = operator.package, Scope(operator.namespace)
    with events.task(f"Remove {package}") as task:
        await _untie(client, found)
        await _mark_inherited(client, found)
        await tasks.gather(*(_hand_over(client, plan, operator) for plan in operator.plans))
        for stage in (found.written, operator.subscriptions, found.plans):
            await _delete(client, stage)
        # A plan that was under way may have made another CSV since the survey.
        operator = await state.Operator.read(client, package, operator.namespace)
        versions = [
            *operator.csvs,
            *(it for it in operator.other_csvs if name_of(it) in found.names),
        ]
        await _untie(client, found)  # while the CSV runs, OLM may tie them to it again
        await deletion.delete_and_wait(client, versions, scope, deadline, task)
        await _delete(client, found.scaffolding)
        spared = set(map(state.uid_of, found.foreign + found.shared))
        owned = found.owned + [
            obj
            for obj in await owned_objects(client, operator, found.names)
            if state.uid_of(obj) not in spared and (keys.is_copy(obj) or found.history.made(obj))
        ]
        await _delete(client, list({ref(obj): obj for obj in owned}.values()))
        await _release_crds(client, found)
        if record := await read_record(client, operator):
            with suppress(ForbiddenError):
                await deletion.delete(client, record)


async def _untie(client: Client, found: Survey) -> None:
    """Take OLM's marks off what stays."""
    operator = found.operator
    changes = [(obj, _leaving(obj, operator)) for obj in found.shared]
    changes += (
        (it, ownership.untying(it, operator)) for it in found.foreign if not CRD.matches(it)
    )
    for obj, change in changes:
        try:
            await deletion.patch_metadata(client, [(obj, change)])
        except ForbiddenError:
            if ownership.is_owned(obj, operator, found.names):
                raise  # it would be deleted with the CSV


async def _mark_inherited(client: Client, found: Survey) -> None:
    """Label what an earlier version made. Once the plans are gone, it would look foreign."""
    installed = min(map(created, found.operator.csvs), default="")
    label = {"labels": {ownership.left_by_label(found.operator): ""}}
    with suppress(ForbiddenError):
        older = ((obj, label) for obj in found.owned if created(obj) < installed)
        await deletion.patch_metadata(client, older)


async def _release_crds(client: Client, found: Survey) -> None:
    """Take OLM's label off the CRDs that stay, since it keeps the `Operator` alive."""
    operator = found.operator
    component = keys.component_label(operator.package, operator.namespace)
    foreign = {"labels": {component: None, ownership.left_by_label(operator): None}}
    changes = [(crd, _leaving(crd, operator)) for crd in found.kept_crds]
    changes += ((crd, foreign) for crd in filter(CRD.matches, found.foreign))
    with suppress(ForbiddenError):
        await deletion.patch_metadata(client, changes)


def _leaving(obj: Object, operator: state.Operator) -> Object:
    """The metadata patch that swaps OLM's marks for a label that a later cleanup knows."""
    patch = ownership.untying(obj, operator)
    return patch | {"labels": patch["labels"] | {ownership.left_by_label(operator): ""}}


async def _hand_over(client: Client, plan: Object, operator: state.Operator) -> None:
    """A plan dies with its Subscriptions, yet is the only record of what a dependency brought."""
    owners = dig(plan, "metadata", "ownerReferences", default=[])
    heirs = [
        owner_reference(other)
        for other in operator.neighbours
        if state.current_csv(other) in state.planned_csvs(plan)
        if state.uid_of(other) not in (owner["uid"] for owner in owners)
    ]
    if heirs:
        patch = {"metadata": {"ownerReferences": owners + heirs}}
        with suppress(NotFoundError):
            await client.patch(kinds.INSTALL_PLAN, name_of(plan), operator.namespace, patch=patch)


async def _delete(client: Client, objects: Sequence[Object]) -> None:
    await tasks.gather(*(deletion.delete(client, obj) for obj in objects))


async def _stuck(client: Client, operands: Sequence[Object]) -> list[Finding]:
    findings = []
    for kind in {await client.kind_of(operand) for operand in operands}:
        for obj in await client.list(kind, metadata_only=True):
            if finalizers := dig(obj, "metadata", "finalizers"):
                findings.append(
                    Finding(
                        "operand-finalizer-stuck",
                        "error",
                        f"nothing has run the finalizer {', '.join(finalizers)}",
                        object=ref(obj),
                        fix=[
                            "Start the operator and repeat the cleanup. Or skip the finalizer:",
                            patch(obj, metadata={"finalizers": None}),
                        ],
                    )
                )
    return findings
