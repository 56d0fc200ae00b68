"""Reconciles CSVs: it gathers the facts, runs the phase machine, and records the status."""

from collections.abc import Iterable
from dataclasses import replace
from datetime import UTC, datetime

from olmkit.api import csv as csvs
from olmkit.api import installplan, keys
from olmkit.api import kinds as olm
from olmkit.api import subscription as subscriptions
from olmkit.api.conditions import not_upgradeable
from olmkit.engine.runtime.cache import Key, key_of
from olmkit.engine.runtime.writer import is_permanent
from olmkit.engine.v0 import meta
from olmkit.engine.v0.controller import (
    Engine,
    Trigger,
    all_in_namespace,
    controller,
    owners,
)
from olmkit.engine.v0.csvs import phases, requirements, serving
from olmkit.engine.v0.csvs.installation import CLUSTER_KINDS, Installation, finalize
from olmkit.engine.v0.csvs.phases import Facts, State
from olmkit.engine.v0.groups import rules
from olmkit.engine.v0.plans.steps import is_running
from olmkit.errors import OlmkitError
from olmkit.kube import kinds
from olmkit.kube.errors import ForbiddenError
from olmkit.objects import (
    Kind,
    Object,
    annotations_of,
    dig,
    is_terminating,
    labels_of,
    name_of,
    namespace_of,
    timestamp,
)

_RECHECK_SECONDS = 5
"""The poll interval for what no watch reports: discovery, admission, quota and timeouts."""


def _related_csvs(engine: Engine, csv: Object) -> Iterable[Key]:
    """The CSV, its replacement chain, and the failed CSVs that it may have conflicted with."""
    if keys.is_copy(csv):
        return []
    others = engine.csvs(namespace_of(csv))
    chain = [*csvs.predecessors(csv, others), *csvs.successors(csv, others)]
    return map(key_of, [csv, *chain, *(other for other in others if csvs.phase(other) == "Failed")])


def _users_of_crd(engine: Engine, crd: Object) -> Iterable[Key]:
    name = name_of(crd)
    for csv in engine.csvs():
        used = csvs.crds(csv, "owned") + csvs.crds(csv, "required")
        if any(item["name"] == name for item in used):
            yield key_of(csv)


def _owners_or_namespace(engine: Engine, obj: Object) -> Iterable[Key]:
    return list(owners(olm.CSV)(engine, obj)) or all_in_namespace(olm.CSV)(engine, obj)


def _named_by_subscription(_: Engine, subscription: Object) -> Iterable[Key]:
    return [(namespace_of(subscription), name) for name in subscriptions.csv_names(subscription)]


def _named_by_plan(_: Engine, plan: Object) -> Iterable[Key]:
    return [(namespace_of(plan), name) for name in installplan.csv_names(plan)]


def _members_of_intersecting(engine: Engine, group: Object) -> Iterable[Key]:
    others = rules.intersecting(group, engine.cache.all(olm.OPERATOR_GROUP))
    return [key_of(csv) for each in (group, *others) for csv in engine.csvs(namespace_of(each))]


def _pending_in_namespace(engine: Engine, obj: Object) -> Iterable[Key]:
    return [key_of(csv) for csv in engine.csvs(namespace_of(obj)) if csvs.phase(csv) == "Pending"]


_TRIGGERS: dict[Kind, Trigger] = {
    olm.CSV: _related_csvs,
    olm.INSTALL_PLAN: _named_by_plan,
    olm.OPERATOR_CONDITION: _pending_in_namespace,
    olm.OPERATOR_GROUP: _members_of_intersecting,
    olm.SUBSCRIPTION: _named_by_subscription,
    kinds.CRD: _users_of_crd,
    **dict.fromkeys((kinds.SERVICE_ACCOUNT, kinds.ROLE, kinds.ROLE_BINDING), _owners_or_namespace),
    **dict.fromkeys(
        (kinds.DEPLOYMENT, kinds.SECRET, kinds.SERVICE, *CLUSTER_KINDS), owners(olm.CSV)
    ),
}


@controller("ClusterServiceVersion", _TRIGGERS)
async def reconcile_csv(engine: Engine, key: Key) -> float | None:
    csv = engine.csv(key)
    if csv is None:
        return None
    if is_terminating(csv):
        await finalize(engine, csv)
        return None
    if csvs.phase(csv) == "Deleting":
        await engine.writer.delete(csv)
        return None
    if engine.is_namespace_terminating(key[0]) or _is_too_early(engine, csv):
        return None
    group = engine.group(key[0])
    if group is None:
        await _refuse(engine, csv, rules.refuse_count(engine.cache.all(olm.OPERATOR_GROUP, key[0])))
        return None
    if not rules.has_status(group):
        return None
    csv = await _join_group(engine, csv, group)
    taken = rules.taken_apis(group, engine.cache.all(olm.OPERATOR_GROUP))
    if refusal := rules.refuse_modes(csv, group) or rules.refuse_apis(csv, group, taken):
        await _refuse(engine, csv, refusal)
        return None
    if not rules.owned_apis(csv) <= rules.provided_apis(group):
        return None
    return await _advance(Installation(engine, csv, group))


def _is_too_early(engine: Engine, csv: Object) -> bool:
    """Whether a new CSV's requirements are still being created, and so not yet missing."""
    if csvs.phase(csv):
        return False
    namespace = namespace_of(csv)
    default_account = engine.cache.get(kinds.SERVICE_ACCOUNT, "default", namespace)
    if "default" in csvs.accounts(csv) and not default_account:
        return True
    return any(
        is_running(plan) and name_of(csv) in installplan.csv_names(plan)
        for plan in engine.cache.all(olm.INSTALL_PLAN, namespace)
    )


async def _join_group(engine: Engine, csv: Object, group: Object) -> Object:
    finalizers = dig(csv, "metadata", "finalizers", default=[])
    annotations = rules.member_annotations(group)
    if keys.CSV_FINALIZER in finalizers and annotations.items() <= annotations_of(csv).items():
        return csv
    finalizers = list(dict.fromkeys([*finalizers, keys.CSV_FINALIZER]))
    patch = {"metadata": {"annotations": annotations, "finalizers": finalizers}}
    return await engine.writer.patch(csv, patch, if_unchanged=True)


async def _refuse(engine: Engine, csv: Object, refusal: rules.Refusal) -> None:
    if refusal in (rules.API_CONFLICT, rules.STATIC_APIS):
        await engine.writer.delete_all(engine.owned(csv, kinds.DEPLOYMENT))
    await _record(engine, csv, [State("Failed", *refusal)], {})


async def _advance(installation: Installation) -> float | None:
    engine, csv = installation.engine, installation.csv
    path, statuses = await _transition(installation)
    rotate_at = installation.rotate_at()
    details: Object = {}
    if path[-1].phase not in ("Replacing", "Deleting"):
        details["requirementStatus"] = statuses
    if rotate_at and rotate_at > datetime.now(UTC):
        when = timestamp(rotate_at)
        if when != dig(csv, "status", "certsRotateAt"):
            details |= {"certsRotateAt": when, "certsLastUpdated": timestamp()}
    await _record(engine, csv, path[1:], details)
    if path[-1].phase in ("Pending", "Installing", "Failed"):
        return _RECHECK_SECONDS
    if rotate_at and path[-1].phase == "Succeeded":
        return (rotate_at - datetime.now(UTC)).total_seconds()
    return None


async def _transition(installation: Installation) -> tuple[list[State], list[Object]]:
    """Pass through as many states as the facts allow, so that one write records them all."""
    path = [State.of(installation.csv)]
    known, statuses = await _gather_facts(installation)
    if path[0].phase == "Installing":
        seconds = meta.seconds_since(dig(installation.csv, "status", "lastTransitionTime"))
        known = replace(known, overdue=seconds > phases.INSTALL_TIMEOUT)
    while True:
        if path[-1].phase == "InstallReady":
            state = await _install(installation)
            known, statuses = await _gather_facts(installation)
        else:
            state = phases.advance(path[-1], known)
        installs_again = state.phase == "InstallReady" and phases.INSTALLING in path[1:]
        if state == path[-1] or installs_again:
            return path, statuses
        path.append(state)
        if state.phase == "Failed":  # record the failure before any recovery from it
            return path, statuses


async def _gather_facts(installation: Installation) -> tuple[Facts, list[Object]]:
    """The facts about a member of an OperatorGroup, and the status of its requirements."""
    engine, csv = installation.engine, installation.csv
    siblings = [other for other in engine.csvs(namespace_of(csv)) if not is_terminating(other)]
    earlier, later = csvs.predecessors(csv, siblings), csvs.successors(csv, siblings)
    statuses = await requirements.check(engine, csv, earlier)
    rotate_at = installation.rotate_at()
    strategy = dig(csv, "spec", "install", "strategy")
    condition = earlier and engine.cache.by_key(olm.OPERATOR_CONDITION, key_of(earlier[0]))
    facts = Facts(
        invalid_strategy="" if strategy == "deployment" else "unrecognized install strategy",
        invalid_webhooks=serving.webhook_error(csv),
        owner_conflict=_owner_conflict(engine, csv, siblings, earlier + later),
        requirements_met=requirements.are_met(statuses),
        predecessor=csvs.phase(earlier[0]) if earlier else None,
        not_upgradeable=not_upgradeable(condition) if condition else "",
        successor=name_of(later[0]) if later else "",
        superseded=any(csvs.phase(other) == "Succeeded" for other in later),
        fails_forward=rules.fails_forward(installation.group),
        certificates_due=rotate_at is not None and rotate_at <= datetime.now(UTC),
        problem=installation.problem(),
    )
    return facts, statuses


def _owner_conflict(engine: Engine, csv: Object, others: list[Object], chain: list[Object]) -> str:
    relatives = set(map(key_of, [csv, *chain]))
    owned = {crd["name"] for crd in csvs.crds(csv, "owned")}
    for other in others:
        claimed = (crd["name"] for crd in csvs.crds(other, "owned"))
        if key_of(other) not in relatives and not owned.isdisjoint(claimed):
            return "conflicting CRD owner in namespace"
    for api in csvs.api_services(csv, "owned"):
        if live := engine.cache.get(kinds.API_SERVICE, csvs.api_service_name(api)):
            labels = labels_of(live)
            if (labels.get(keys.OWNER_NAMESPACE), labels.get(keys.OWNER)) not in relatives:
                return "unable to adopt APIService"
    return ""


async def _install(installation: Installation) -> State:
    try:
        await installation.write()
    except OlmkitError as error:
        if not is_permanent(error):
            raise
        reason = "InstallComponentFailed" + ("NoRetry" if isinstance(error, ForbiddenError) else "")
        return State("Failed", reason, f"install strategy failed: {error}")
    return phases.INSTALLING


async def _record(engine: Engine, csv: Object, states: list[State], details: Object) -> None:
    status = csv.get("status", {}) | details
    # A retry that ends in the same state adds no conditions.
    if states and states[-1] != State.of(csv):
        status = phases.recorded(status, states, timestamp())
    await engine.writer.set_status(csv, status)
