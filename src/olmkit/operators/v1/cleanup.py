"""Removing an operator, without the loss that deleting its ClusterExtension brings.

The garbage collector deletes an extension's CRDs with it, and v1 restores an owner reference that
is taken off. So a finalizer of olmkit's holds the deleted extension: once v1 has let go of it, what
stays is detached and the rest is deleted. Until the end the extension shows a rerun what is left.
"""

from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import partial

from olmkit import events, tasks
from olmkit.api import keys, pins, v1
from olmkit.api import kinds as olm
from olmkit.api.crd import converts
from olmkit.catalog import configmaps
from olmkit.diagnosis import stalls
from olmkit.diagnosis.scope import Scope
from olmkit.findings import Finding
from olmkit.kube import kinds, prune
from olmkit.kube.client import Client
from olmkit.kube.errors import ApiError
from olmkit.kube.wait import Deadline, Waiter
from olmkit.kube.watch import Selection, View
from olmkit.objects import (
    Kind,
    Object,
    annotations_of,
    is_dependent,
    labels_of,
    name_of,
    owner_reference,
    owners_of,
    ref,
    uid_of,
)
from olmkit.operators import catalog_image, removal, removed_config
from olmkit.operators.outcome import Kept, Removal
from olmkit.operators.v1 import catalogs, publishing, state
from olmkit.operators.v1.state import Operator
from olmkit.operators.v1.transaction import installer_objects

FINALIZER = "olmkit.io/cleanup"
_KINDS = (
    *(kinds.MUTATING_WEBHOOKS, kinds.VALIDATING_WEBHOOKS, v1.CERTIFICATE, v1.ISSUER),
    *(kinds.DEPLOYMENT, kinds.SERVICE, kinds.SECRET, kinds.CONFIG_MAP, kinds.SERVICE_ACCOUNT),
    *(kinds.ROLE_BINDING, kinds.ROLE, kinds.CLUSTER_ROLE_BINDING, kinds.CLUSTER_ROLE),
    *(kinds.PRIORITY_CLASS, kinds.NETWORK_POLICY, kinds.CRD),
)
_OTHER_APIS = (
    "policy/v1",
    "monitoring.coreos.com/v1",
    "autoscaling.k8s.io/v1",
    "console.openshift.io/v1",
)
"""Those of the remaining kinds that a bundle may hold."""


@dataclass(slots=True)
class Inventory:
    """What a cleanup deletes, and what it keeps."""

    operator: Operator
    operands: list[Object] = field(default_factory=list)
    crds: list[Object] = field(default_factory=list)
    owned: list[Object] = field(default_factory=list)
    """The extension's other objects."""
    supporting: list[Object] = field(default_factory=list)
    """What olmkit made for it: catalogs, and an installer account."""
    staying: list[Object] = field(default_factory=list)
    """The extension's objects that must outlive it."""
    kept: list[Kept] = field(default_factory=list)

    def everything(self) -> list[Object]:
        extension = filter(None, [self.operator.extension])
        return [*self.operands, *extension, *self.crds, *self.owned, *self.supporting]


async def cleanup(
    client: Client,
    package: str,
    namespace: str,
    *,
    deadline: Deadline,
    delete_crds: bool = False,
    delete_kept: bool = False,
    dry_run: bool = False,
    announce: Callable[[Sequence[Finding]], None] | None = None,
) -> Removal:
    """Remove the operator. A dry run afterwards lists any leftovers.

    With `delete_kept`, the objects whose annotation asks v1 to keep them go too.
    """
    operator = await Operator.read(client, package, namespace)
    found = await discover(client, operator, delete_crds=delete_crds, delete_kept=delete_kept)
    deleted = list(map(ref, found.everything()))
    findings = [] if deleted else [replace(operator.not_installed(), severity="warning")]
    findings += filter(None, [removed_config.notice(operator.extension or {})])
    if announce:
        announce(findings)
    if dry_run or not deleted:
        return Removal(package, namespace, dry_run, deleted, found.kept, findings, "v1")
    if operator.extension:
        await removed_config.save_credentials(client, operator.extension)
    waiter = stalls.waiter(client, Scope(namespace), deadline, "v1")
    for obj in [*found.operands, *found.crds]:
        events.note(f"Deleting {ref(obj)}")
    is_running = any(map(kinds.DEPLOYMENT.matches, found.owned))
    await removal.delete_operands(waiter, found.operands, namespace, "v1", is_running=is_running)
    with events.task(f"Remove {package}") as task:
        if operator.extension:
            await _take_from_olm(waiter, operator.extension, task)
            # v1 may have been applying a bundle until now.
            found = await discover(
                client, operator, delete_crds=delete_crds, delete_kept=delete_kept
            )
        await _remove(waiter, found, task)
    deleted = list(dict.fromkeys([*deleted, *map(ref, found.everything())]))
    return Removal(package, namespace, dry_run, deleted, found.kept, findings, "v1")


async def discover(
    client: Client, operator: Operator, *, delete_crds: bool, delete_kept: bool = False
) -> Inventory:
    """It only reads. A list that is forbidden is an error, since it could hide a CRD."""
    found = Inventory(operator)
    objects, published, installer = await tasks.gather(
        _objects(client, operator),
        publishing.published(client, operator),
        installer_objects(client, operator),
    )
    has_crds = delete_crds and any(map(kinds.CRD.matches, objects))
    csvs = await client.list(olm.CSV, labels=keys.NOT_A_COPY) if has_crds else []
    for obj in objects:
        reason = f"it is annotated {v1.RESOURCE_POLICY}: keep"
        is_kept = v1.is_kept(obj) and pins.KEPT not in annotations_of(obj)
        why: str | None = reason if is_kept and not delete_kept else None
        if is_crd := kinds.CRD.matches(obj):
            own = _owner(operator)
            why = removal.reason_to_keep_crd(obj, csvs, own) if delete_crds else "no --delete-crds"
        found.kept += [Kept(ref(obj), why)] if why else []
        (found.staying if why else found.crds if is_crd else found.owned).append(obj)
    others = (it for it in operator.extensions if it is not operator.extension)
    users = {state.selected_catalog(it): it for it in others}
    for obj in published:
        if user := users.get(labels_of(obj)[configmaps.SOURCE]):
            found.kept.append(Kept(ref(obj), f"{ref(user)} selects it"))
        else:
            found.supporting.append(obj)
    await _add_catalog_of_image(client, found)
    found.supporting += installer
    lists = await tasks.gather(*(prune.list_resources(client, it) for it in found.crds), limit=4)
    found.operands = [obj for some in lists for obj in some]
    found.kept.sort(key=lambda kept: kept.object)
    return found


async def _add_catalog_of_image(client: Client, found: Inventory) -> None:
    """The ClusterCatalog that `install --catalog IMAGE` made goes with its last user."""
    operator = found.operator
    name = state.selected_catalog(operator.extension or {})
    others = [it for it in operator.extensions if it is not operator.extension]
    for catalog in filter(catalog_image.is_ours, await client.list(v1.CLUSTER_CATALOG)):
        user = catalogs.user_of(catalog, others)
        if name_of(catalog) == name and user:
            found.kept.append(Kept(ref(catalog), f"{ref(user)} selects it"))
        # An install that was killed may have left only its catalog.
        is_own = name_of(catalog) == name or catalog_image.was_created_for(
            catalog, [operator.package]
        )
        found.supporting += [catalog] if is_own and not user else []


async def _objects(client: Client, operator: Operator) -> list[Object]:
    """What v1 applied for the operator, and what an earlier cleanup of it kept."""
    served = await tasks.gather(*map(client.discover, _OTHER_APIS))
    wanted = [*_KINDS, *(it for some in served for it in some if it.name in v1.BUNDLE_KINDS)]
    extension, owned = operator.extension, v1.owned_by(_owner(operator))
    left_by = keys.left_by_label(operator.package, operator.namespace)
    marks = v1.helm_marks(_owner(operator), operator.namespace)[1].items()

    def is_own(obj: Object) -> bool:
        """An operator may copy its labels to what it makes, and v0 marks what it leaves too."""
        if marks <= annotations_of(obj).items() or is_dependent(obj, [uid_of(extension or {})]):
            return True
        if v1.is_in_object_set(obj, _owner(operator)):
            return True
        return kinds.CRD.matches(obj) and left_by in labels_of(obj) and not keys.components_of(obj)

    async def of_kind(kind: Kind) -> list[Object]:
        listing = partial(client.list, kind, operator.namespace, metadata_only=True)
        found = await listing(labels=owned)
        found += await listing(labels=left_by) if kind == kinds.CRD or not extension else ()
        return list(filter(is_own, found))

    objects = [obj for some in await tasks.gather(*map(of_kind, wanted)) for obj in some]
    for certificate in list(filter(v1.CERTIFICATE.matches, objects)):
        # cert-manager leaves a Certificate's Secret behind. v1 gives the two one name.
        name = name_of(certificate)
        secret = await client.get(kinds.SECRET, name, operator.namespace, metadata_only=True)
        if secret and _created(secret) >= _created(extension or certificate):
            objects.append(secret)
    return list({uid_of(obj): obj for obj in objects}.values())


def _owner(operator: Operator) -> str:
    """The extension whose objects go, even if it is gone. Empty if its name is now another's."""
    is_taken = not operator.extension and operator.name in map(name_of, operator.extensions)
    return "" if is_taken else operator.name


def _created(obj: Object) -> str:
    return str(obj["metadata"]["creationTimestamp"])


async def _take_from_olm(waiter: Waiter, extension: Object, task: events.Task) -> None:
    """Delete the extension, and return once only olmkit's finalizer keeps it and its objects."""
    client, address = waiter.client, (v1.CLUSTER_EXTENSION, name_of(extension))
    await prune.add_finalizer(client, extension, FINALIZER)
    if FINALIZER not in prune.finalizers_of(await client.get(*address, metadata_only=True)):
        return  # somebody else has deleted it, and every moment counts for its CRDs
    await prune.delete(client, [extension])

    def pending(view: View) -> str | None:
        is_held = set(prune.finalizers_of(view.get(*address))) & set(v1.EXTENSION_FINALIZERS)
        return f"OLM v1 has not let go of {ref(extension)} yet" if is_held else None

    await waiter.watch([Selection.named(*address, metadata_only=True)], pending, task)
    # The garbage collector would take the CRDs with these, and until then v1 restores each object.
    sets = await client.list(v1.CLUSTER_OBJECT_SET, labels=v1.owned_by(name_of(extension)))
    await prune.delete(client, sets, orphan=True)
    await waiter.until_gone(sets, task)


async def _remove(waiter: Waiter, found: Inventory, task: events.Task) -> None:
    client, operator, extension = waiter.client, found.operator, found.operator.extension
    staying = [it for it in found.staying if v1.owner(it) in ("", _owner(operator))]
    for crd in filter(kinds.CRD.matches, staying):
        # Without its webhook, no resource could be read and no namespace deleted.
        if converts(await client.get(kinds.CRD, name_of(crd)) or {}):
            await prune.disable_conversion(client, [crd])
    await prune.patch_metadata(client, ((it, _detaching(it, operator)) for it in staying))
    await prune.delete_and_wait(waiter, found.crds, task)
    if extension:  # so that a rerun finds the Secret of a Certificate that is gone
        marks = {
            "labels": v1.owned_by(operator.name),
            "ownerReferences": [owner_reference(extension)],
        }
        await prune.patch_metadata(client, ((it, marks) for it in found.owned if not v1.owner(it)))
    # A webhook goes before its server, and a Certificate before the Secret that it would restore.
    first = [it for it in found.owned if "Webhook" in it["kind"] or v1.CERTIFICATE.matches(it)]
    await prune.delete(client, first)
    rest = [*(it for it in found.owned if it not in first), *found.supporting]
    await prune.delete_and_wait(waiter, [*rest, *await _records(client, extension)], task)
    if extension:
        await prune.remove_finalizers(client, await _current(client, extension), FINALIZER)
        await waiter.until_gone([extension], task)


def _detaching(obj: Object, operator: Operator) -> Object:
    """Helm's marks stay, so that an extension of the same name and namespace adopts the object."""
    left_by = {keys.left_by_label(operator.package, operator.namespace): ""}
    owners = [it for it in owners_of(obj) if it["uid"] != uid_of(operator.extension or {})]
    return {"labels": dict.fromkeys(v1.owned_by("")) | left_by, "ownerReferences": owners}


async def _records(client: Client, extension: Object | None) -> list[Object]:
    """v1's Secrets about the extension. A namesake would inherit any that are still there."""
    with suppress(ApiError):  # the garbage collector deletes them too
        secrets = await client.list(kinds.SECRET, v1.NAMESPACE, metadata_only=True)
        return [it for it in secrets if is_dependent(it, [uid_of(extension or {})])]
    return []


async def _current(client: Client, extension: Object) -> list[Object]:
    live = await client.get(v1.CLUSTER_EXTENSION, name_of(extension), metadata_only=True)
    return [live] if live and uid_of(live) == uid_of(extension) else []
