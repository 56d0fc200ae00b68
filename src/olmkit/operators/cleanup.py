"""Removing an operator.

Every object is deleted before the evidence that it is the operator's, so a run that was killed
leaves enough for the next one to find the rest.
"""

import shlex
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, replace

from olmkit import events, tasks
from olmkit.api import kinds, labels
from olmkit.diagnosis.scope import Scope
from olmkit.diagnosis.wait import Deadline, StalledError
from olmkit.findings import Finding
from olmkit.kube.client import Client
from olmkit.kube.errors import ForbiddenError, NotFoundError
from olmkit.objects import Object, dig, labels_of, name_of, namespace_of, owner_reference, ref
from olmkit.operators import deletion, removal, state
from olmkit.operators.removal import Kept
from olmkit.operators.survey import Survey, owned_objects, survey

_ORPHAN_PATIENCE = 5
"""Seconds to wait for the finalizers of operands whose operator is gone."""


@dataclass(frozen=True, slots=True)
class Removal:
    package: str
    namespace: str
    dry_run: bool
    deleted: Sequence[str]
    """Each as `Kind/namespace/name`. After a dry run, what would be deleted."""
    kept: Sequence[Kept]
    findings: Sequence[Finding]

    def to_json(self) -> Object:
        return {
            "passed": True,
            "package": self.package,
            "namespace": self.namespace,
            "dryRun": self.dry_run,
            "deleted": list(self.deleted),
            "kept": [{"object": kept.object, "reason": kept.reason} for kept in self.kept],
            "findings": [finding.to_json() for finding in self.findings],
        }


async def cleanup(
    client: Client,
    package: str,
    namespace: str,
    *,
    deadline: Deadline,
    delete_crds: bool = False,
    delete_operator_groups: bool = True,
    dry_run: bool = False,
) -> Removal:
    """Remove the operator and what OLM leaves behind. A dry run afterwards lists any leftovers."""
    found = await survey(
        client, package, namespace, delete_crds=delete_crds, delete_groups=delete_operator_groups
    )
    deleted = list(map(ref, found.everything()))
    record = await _operator_record(client, package, namespace)
    deleted += [ref(record)] if record else []
    if not dry_run and deleted:
        await _remove_apis(client, found, deadline)
        await _remove_operator(client, found, deadline)
    absent = replace(state.not_installed(found.operator), severity="warning")
    was_there = found.operator.subscriptions or found.names or found.crds
    return Removal(package, namespace, dry_run, deleted, found.kept, [] if was_there else [absent])


async def _remove_apis(client: Client, found: Survey, deadline: Deadline) -> None:
    """Operands go while their operator still runs, so that it can run their finalizers."""
    scope = Scope(found.operator.namespace)
    for obj in [*found.operands, *found.crds]:
        events.note(f"Deleting {ref(obj)}")
    if found.operands:
        patience = deadline if found.operator.csvs else Deadline(_ORPHAN_PATIENCE)
        with events.task("Delete the custom resources") as task:
            try:
                await deletion.delete_and_wait(client, found.operands, scope, patience, task)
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
    component = labels.component_label(package, operator.namespace)
    with events.task(f"Remove {package}") as task:
        await tasks.gather(*(_release(client, obj, operator) for obj in found.shared))
        await tasks.gather(*(_hand_over(client, plan, operator) for plan in operator.plans))
        for stage in (found.written, operator.subscriptions, found.plans):
            await _delete(client, stage)
        # A plan that was under way may have made another CSV since the survey.
        operator = await state.Operator.read(client, package, operator.namespace)
        versions = [
            *operator.csvs,
            *(it for it in operator.other_csvs if name_of(it) in found.names),
        ]
        await deletion.delete_and_wait(client, versions, scope, deadline, task)
        await _delete(client, found.scaffolding)
        owned = await owned_objects(client, operator, found.names)
        await _delete(client, list({ref(obj): obj for obj in found.owned + owned}.values()))
        labelled = (crd for crd in found.kept_crds if component in labels_of(crd))
        await tasks.gather(*(_release(client, crd, operator) for crd in labelled))
        if record := await _operator_record(client, package, operator.namespace):
            with suppress(ForbiddenError):
                await deletion.delete(client, record)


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


async def _operator_record(client: Client, package: str, namespace: str) -> Object | None:
    """OLM's `Operator` object, which nothing else ever deletes."""
    with suppress(ForbiddenError):
        return await client.get(kinds.OPERATOR, f"{package}.{namespace}", metadata_only=True)
    return None


async def _release(client: Client, obj: Object, operator: state.Operator) -> None:
    """Swap OLM's label, which keeps the `Operator` alive, for one that a later cleanup knows."""
    component = labels.component_label(operator.package, operator.namespace)
    swap = {component: None, removal.left_by_label(operator): ""}
    address = await client.kind_of(obj), name_of(obj), namespace_of(obj)
    with suppress(ForbiddenError, NotFoundError):
        await client.patch(*address, patch={"metadata": {"labels": swap}})


async def _stuck(client: Client, operands: Sequence[Object]) -> list[Finding]:
    findings = []
    for kind in {await client.kind_of(operand) for operand in operands}:
        for obj in await client.list(kind, metadata_only=True):
            if finalizers := dig(obj, "metadata", "finalizers"):
                where = ["-n", namespace_of(obj)] if kind.namespaced else []
                patch = ["--type=merge", "-p", '{"metadata":{"finalizers":null}}']
                command = ["kubectl", "patch", kind.resource, name_of(obj), *where, *patch]
                findings.append(
                    Finding(
                        "operand-finalizer-stuck",
                        "error",
                        f"nothing has run the finalizer {', '.join(finalizers)}",
                        object=ref(obj),
                        remedy="Get the operator running and repeat the cleanup. Or skip what the "
                        f"finalizer would do:\n{shlex.join(command)}",
                    )
                )
    return findings
