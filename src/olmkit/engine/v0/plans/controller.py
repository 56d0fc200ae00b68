"""Starts and applies approved InstallPlans, and stores the bundles of the others for review."""

from collections.abc import Iterable
from contextlib import suppress

from olmkit.api import installplan
from olmkit.api import kinds as olm
from olmkit.catalog import configmaps
from olmkit.engine.runtime.cache import Key, key_of
from olmkit.engine.runtime.writer import is_permanent, is_race
from olmkit.engine.v0 import meta
from olmkit.engine.v0.catalogs.store import NotLoadedError
from olmkit.engine.v0.controller import Engine, all_in_namespace, controller, itself
from olmkit.engine.v0.plans.execution import RBAC_KINDS, Execution
from olmkit.engine.v0.plans.steps import Lookup
from olmkit.errors import OlmkitError
from olmkit.kube import kinds, readiness
from olmkit.kube.errors import ConflictError, ForbiddenError, NotServedError
from olmkit.objects import Object, dig, name_of, namespace_of, owner_reference, timestamp

_GIVE_UP_SECONDS = 60
_DELETION_SECONDS = 10
_RETRY_SECONDS = 2
_UNPACK_RETRY_SECONDS = 15


def started(engine: Engine, status: Object, namespace: str) -> Object:
    """The status of a plan that begins now.

    It notes what the cache proves absent, so that `Created` stays true if a step is run twice.
    """
    cached = {kind.name: kind for kind in (*RBAC_KINDS, kinds.CRD)}
    planned = [dict(step) for step in status["plan"]]
    for step in planned:
        kind = cached.get(step["resource"]["kind"])
        if kind and engine.cache.get(kind, step["resource"]["name"], namespace) is None:
            step["status"] = "NotPresent"
    return status | {"phase": "Installing", "startTime": timestamp(), "plan": planned}


def _unfinished_plans(engine: Engine, _: Object) -> Iterable[Key]:
    plans = engine.cache.all(olm.INSTALL_PLAN)
    phases = ("RequiresApproval", "Installing")
    return [key_of(plan) for plan in plans if installplan.phase(plan) in phases]


def _plans_with_step(engine: Engine, obj: Object) -> Iterable[Key]:
    return [
        key_of(plan)
        for plan in engine.cache.all(olm.INSTALL_PLAN)
        if installplan.phase(plan) == "Installing"
        and any(step["resource"]["name"] == name_of(obj) for step in installplan.steps(plan))
    ]


@controller(
    "InstallPlan",
    {
        olm.INSTALL_PLAN: itself,
        olm.CATALOG_SOURCE: _unfinished_plans,
        olm.CSV: all_in_namespace(olm.INSTALL_PLAN),
        olm.OPERATOR_GROUP: all_in_namespace(olm.INSTALL_PLAN),
        kinds.CRD: _plans_with_step,
    },
)
async def reconcile_plan(engine: Engine, key: Key) -> float | None:
    plan = engine.cache.by_key(olm.INSTALL_PLAN, key)
    if plan is None or engine.is_namespace_terminating(key[0]) or not installplan.steps(plan):
        return None
    if installplan.awaits_approval(plan):
        return await _ensure_unpacked(engine, plan)
    if installplan.phase(plan) == "RequiresApproval":
        for name in configmaps.part_names(plan):
            await engine.client.delete(kinds.CONFIG_MAP, name, key[0])
        plan = await engine.writer.set_status(plan, started(engine, plan["status"], key[0]))
    if installplan.phase(plan) != "Installing":
        return None
    group = engine.group(key[0])
    if (problem := _group_problem(engine, key[0])) or group is None:
        await _report(engine, plan, {"message": problem}, "InstallCheckFailed")
        return _RETRY_SECONDS
    progress = [dict(step) for step in plan["status"]["plan"]]
    account = dig(group, "status", "serviceAccountRef")
    changes = {"plan": progress, "attenuatedServiceAccountRef": account}
    try:
        async with engine.writer_for(group) as writer:
            await Execution(engine, writer, plan).apply(progress)
    except NotLoadedError:
        return None
    except OlmkitError as error:
        if is_race(error):
            await _report(engine, plan, changes)
            raise
        changes["message"] = str(error)
        if _gives_up(error, plan):
            await _report(engine, plan, changes | {"phase": "Failed"}, "InstallComponentFailed")
            return None
        await _report(engine, plan, changes)
        return _RETRY_SECONDS
    if all(step["status"] in installplan.STEP_DONE for step in progress):
        await _report(engine, plan, changes | {"phase": "Complete", "message": ""})
        return None
    await _report(engine, plan, changes | {"message": _waiting_message(engine, plan, progress)})
    return _RETRY_SECONDS


async def store_bundles(engine: Engine, plan: Object, status: Object) -> Object:
    """Write the bundles into ConfigMaps, where an approver can read them, unless they are there.

    It returns the plan, whose annotations now list those ConfigMaps.
    """
    blobs = []
    for lookup in map(Lookup.of, status["bundleLookups"]):
        source = engine.cache.by_key(olm.CATALOG_SOURCE, lookup.catalog)
        if lookup.image or not configmaps.part_names(source or {}):
            blobs.append({"name": lookup.name, "objects": await engine.catalogs.objects(lookup)})
    if not blobs:
        return plan
    packed = configmaps.pack(blobs, name_of(plan), namespace_of(plan))
    for part in packed.config_maps:
        part["metadata"] |= {"labels": {}, "ownerReferences": [owner_reference(plan)]}
        with suppress(ConflictError):  # its name comes from its content
            await engine.writer.create(part)
    return await engine.writer.patch(plan, {"metadata": {"annotations": packed.annotations}})


async def _ensure_unpacked(engine: Engine, plan: Object) -> float | None:
    """Store the bundles of a waiting plan that lacks them, as those of an older olmkit do."""
    try:
        with suppress(NotLoadedError):
            if not configmaps.part_names(plan):
                await store_bundles(engine, plan, plan["status"])
    except OlmkitError:  # until then, an approver is told that the bundle cannot be checked
        return _UNPACK_RETRY_SECONDS
    return None


def _group_problem(engine: Engine, namespace: str) -> str:
    groups = engine.cache.all(olm.OPERATOR_GROUP, namespace)
    if not groups:
        return "no operator group found that is managing this namespace"
    if len(groups) > 1:
        return f"more than one operator group(s) are managing this namespace count={len(groups)}"
    account = dig(groups[0], "spec", "serviceAccountName")
    if account and not engine.cache.get(kinds.SERVICE_ACCOUNT, account, namespace):
        where = f"sa={account} operatorgroup={namespace}/{name_of(groups[0])}"
        return f"please make sure the service account exists. {where}"
    return ""


def _gives_up(error: OlmkitError, plan: Object) -> bool:
    """Missing permissions are retried for ever, and other transient errors for a minute."""
    if isinstance(error, ForbiddenError):
        return False
    overdue = meta.seconds_since(plan["status"].get("startTime")) > _GIVE_UP_SECONDS
    return overdue or (is_permanent(error) and not isinstance(error, NotServedError))


def _waiting_message(engine: Engine, plan: Object, progress: list[Object]) -> str:
    """Why steps remain after a pass with no error. Empty if they should finish in a moment."""
    for step in progress:
        kind, name = step["resource"]["kind"], step["resource"]["name"]
        if step["status"] == "NotPresent":
            slow = meta.seconds_since(plan["status"].get("startTime")) > _DELETION_SECONDS
            return f"waiting for the deletion of the earlier {kind} {name}" if slow else ""
        crd = engine.cache.get(kinds.CRD, name) if step["status"] == "WaitingForApi" else None
        if obstacle := readiness.crd_obstacle(crd or {}):
            return f"{kind} {name} {obstacle}"
    return ""


async def _report(engine: Engine, plan: Object, changes: Object, reason: str = "") -> None:
    status = plan["status"] | changes
    installed = [meta.condition("Installed")] if status["phase"] == "Complete" else []
    if reason:
        installed = [meta.condition("Installed", False, reason, status["message"])]
    status["conditions"] = meta.stamped(installed, plan, timestamp())
    # Only this controller writes a running plan's status, so a change of labels is no conflict.
    latest = engine.cache.by_key(olm.INSTALL_PLAN, key_of(plan))
    if latest and latest["status"] == plan["status"]:
        await engine.writer.set_status(latest, status)
