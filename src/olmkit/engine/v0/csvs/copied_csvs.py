"""Copies a CSV and its Roles into the target namespaces of its OperatorGroup."""

from collections.abc import Iterable

from olmkit import tasks
from olmkit.api import csv as csvs
from olmkit.api import grants, keys, rbac
from olmkit.api import kinds as olm
from olmkit.engine.runtime.cache import Key, key_of
from olmkit.engine.v0 import meta
from olmkit.engine.v0.controller import Engine, all_in_namespace, controller, itself, owners
from olmkit.engine.v0.csvs import permissions
from olmkit.engine.v0.csvs.phases import GROUP_REASONS
from olmkit.engine.v0.groups import rules
from olmkit.kube import kinds
from olmkit.objects import (
    Object,
    annotations_of,
    dig,
    is_terminating,
    labels_of,
    name_of,
    namespace_of,
    owner_reference,
    timestamp,
)

_GRANT_KINDS = (kinds.ROLE, kinds.ROLE_BINDING, kinds.CLUSTER_ROLE, kinds.CLUSTER_ROLE_BINDING)


def _original(_: Engine, csv: Object) -> list[Key]:
    return [(labels_of(csv).get(keys.COPIED_FROM, namespace_of(csv)), name_of(csv))]


def _users_of_grant(engine: Engine, grant: Object) -> Iterable[Key]:
    """Its owner and the CSVs beside that: a successor relies on the grant until it is deleted."""
    home = labels_of(grant).get(keys.COPIED_FROM)
    for namespace, name in owners(olm.CSV)(engine, grant):
        yield home or namespace, name
        yield from map(key_of, engine.csvs(home or namespace))


def _watching_other_namespaces(engine: Engine, _: Object) -> Iterable[Key]:
    for csv in engine.csvs():
        if annotations_of(csv).get(keys.TARGET_NAMESPACES) != namespace_of(csv):
            yield key_of(csv)


@controller(
    "copies of",
    {
        olm.CSV: _original,
        olm.OLM_CONFIG: _watching_other_namespaces,
        olm.OPERATOR_GROUP: all_in_namespace(olm.CSV),
        kinds.NAMESPACE: _watching_other_namespaces,
        **dict.fromkeys(_GRANT_KINDS, _users_of_grant),
    },
)
async def reconcile_copies(engine: Engine, key: Key) -> None:
    home, name = key
    csv = engine.csv(key)
    targets = _targets(engine, csv) if csv else []
    copies = engine.cache.labelled(olm.CSV, {keys.COPIED_FROM: home})
    copies = [copy for copy in copies if name_of(copy) == name]
    destinations = targets
    if csv and targets == rules.ALL:
        if not _holds_permissions(engine, csv, None):
            await engine.writer.ensure_all(map(_promoted, _own_grants(engine, csv)))
        # These copies only inform, and each change costs a write in every namespace.
        shown = not _copies_disabled(engine) and (copies or csvs.phase(csv) == "Succeeded")
        destinations = list(map(name_of, engine.cache.all(kinds.NAMESPACE))) if shown else []
    elif csv and not is_terminating(csv):
        await _demote(engine, csv)
    await engine.writer.delete_all(it for it in copies if namespace_of(it) not in destinations)
    if csv:
        copy_roles = targets != rules.ALL
        others = (each for each in destinations if each != home)
        await tasks.gather(*(_copy_to(engine, csv, each, copy_roles) for each in others), limit=4)


def _targets(engine: Engine, csv: Object) -> list[str]:
    """The namespaces that the operator serves: none unless it is a member of its group."""
    group = engine.group(namespace_of(csv))
    member = csvs.phase(csv) and dig(csv, "status", "reason") not in GROUP_REASONS
    if not group or not member or is_terminating(csv) or rules.refuse_modes(csv, group):
        return []
    return rules.targets(group)


def _copies_disabled(engine: Engine) -> bool:
    config = engine.cache.get(olm.OLM_CONFIG, "cluster")
    return bool(dig(config, "spec", "features", "disableCopiedCSVs"))


def _own_grants(engine: Engine, csv: Object) -> list[Object]:
    """The Roles and bindings made from the CSV's `permissions`."""
    found = engine.owned(csv, kinds.ROLE, kinds.ROLE_BINDING)
    return [obj for obj in found if namespace_of(obj) == namespace_of(csv)]


def _holds_permissions(engine: Engine, csv: Object, namespace: str | None) -> bool:
    for item in csvs.permissions(csv, "permissions"):
        held = list(permissions.granted(engine.cache, csv, item["serviceAccountName"], namespace))
        if not all(rbac.covers(held, rule) for rule in item["rules"]):
            return False
    return True


def _promoted(grant: Object) -> Object:
    name, metadata = name_of(grant), {"labels": labels_of(grant)}
    if kinds.ROLE.matches(grant):
        widened = [*(grant.get("rules") or ()), grants.READ_NAMESPACES]
        return kinds.CLUSTER_ROLE.new(name, metadata=metadata, rules=widened)
    binding = kinds.CLUSTER_ROLE_BINDING.new(name, metadata=metadata)
    return permissions.bind(binding, "ClusterRole", grant["roleRef"]["name"], grant.get("subjects"))


async def _demote(engine: Engine, csv: Object) -> None:
    """Take back the cluster-wide rights of an operator that no longer serves all namespaces."""
    names = set(map(name_of, _own_grants(engine, csv)))
    for obj in engine.owned(csv, kinds.CLUSTER_ROLE_BINDING, kinds.CLUSTER_ROLE):
        if name_of(obj) in names:
            await engine.writer.delete(obj)


async def _copy_to(engine: Engine, csv: Object, namespace: str, copy_roles: bool) -> None:
    target = engine.cache.get(kinds.NAMESPACE, namespace)
    if target is None or is_terminating(target):
        return
    home = namespace_of(csv)
    live = engine.cache.get(olm.CSV, name_of(csv), namespace)
    if live and labels_of(live).get(keys.COPIED_FROM) != home:
        return  # the name is taken
    wanted = _copy(csv, namespace)
    if live is None:
        live = await engine.writer.create(wanted)
    elif live["spec"] != wanted["spec"] or annotations_of(live) != annotations_of(wanted):
        metadata = live["metadata"] | wanted["metadata"]
        live = await engine.writer.update(wanted | {"metadata": metadata})
    if copy_roles and not _holds_permissions(engine, csv, namespace):
        await engine.writer.ensure_all(_copy_of_grant(it, live) for it in _own_grants(engine, csv))
    message = f"The operator is running in {home} but is managing this namespace"
    await engine.writer.set_status(live, csv["status"] | {"reason": "Copied", "message": message})


def _copy(csv: Object, namespace: str) -> Object:
    labels = meta.without(labels_of(csv), keys.components_of(csv))
    labels[keys.COPIED_FROM] = namespace_of(csv)
    annotations = meta.without(annotations_of(csv), (keys.TARGET_NAMESPACES, keys.LAST_APPLIED))
    metadata = {"labels": labels, "annotations": annotations}
    return olm.CSV.new(name_of(csv), namespace, metadata=metadata, spec=csv["spec"])


def _copy_of_grant(grant: Object, copy: Object) -> Object:
    """A Role or binding in a target namespace. The copied CSV there owns it."""
    origin = {keys.COPIED_FROM: namespace_of(grant)}
    metadata = {
        "name": name_of(grant),
        "namespace": namespace_of(copy),
        "labels": labels_of(grant) | meta.owner_labels(copy) | origin,
        "ownerReferences": [owner_reference(copy)],
    }
    return grant | {"metadata": metadata}


@controller("OLMConfig", {olm.OLM_CONFIG: itself}, workers=1)
async def reconcile_config(engine: Engine, key: Key) -> None:
    config = engine.cache.get(olm.OLM_CONFIG, "cluster")
    if config is None:
        return
    if _copies_disabled(engine):
        verdict = True, "CopiedCSVsDisabled", "Copied CSVs are disabled and none were found"
    else:
        message = "Copied CSVs are enabled and present across the cluster"
        verdict = False, "CopiedCSVsEnabled", message
    conditions = meta.stamped([meta.condition("DisabledCopiedCSVs", *verdict)], config, timestamp())
    await engine.writer.set_status(config, {"conditions": conditions})
