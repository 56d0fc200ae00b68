"""Reconciles CSVs: it gathers the facts, runs the phase machine, and records the status."""

from dataclasses import replace
from datetime import UTC, datetime

from olmkit import tasks
from olmkit.api import csv as csvs
from olmkit.api import installplan, keys
from olmkit.api import kinds as olm
from olmkit.engine.runtime.cache import Key, key_of
from olmkit.engine.runtime.failures import is_permanent
from olmkit.engine.v0 import meta
from olmkit.engine.v0.controller import Controller, Engine
from olmkit.engine.v0.csvs import conditions, phases, requirements, serving
from olmkit.engine.v0.csvs.installation import Installation, finalize
from olmkit.engine.v0.csvs.phases import Facts, State
from olmkit.engine.v0.csvs.triggers import TRIGGERS
from olmkit.engine.v0.groups import rules
from olmkit.engine.v0.plans.steps import is_running
from olmkit.errors import OlmkitError
from olmkit.kube import kinds
from olmkit.kube.errors import ForbiddenError
from olmkit.objects import (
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


async def _reconcile(engine: Engine, key: Key) -> float | None:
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
    return await _advance(engine, csv, group)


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
        running = engine.cache.labelled(kinds.DEPLOYMENT, meta.owner_labels(csv))
        await tasks.gather(*map(engine.writer.delete, running))
    await _record(engine, csv, [State("Failed", *refusal)], {})


async def _advance(engine: Engine, csv: Object, group: Object) -> float | None:
    installation = Installation(engine, csv, group)
    path, statuses = await _transition(engine, csv, group, installation)
    rotate_at = installation.rotate_at()
    details: Object = {}
    if path[-1].phase not in ("Replacing", "Deleting"):
        details["requirementStatus"] = statuses
    if rotate_at and rotate_at > datetime.now(UTC):
        details |= _certificate_times(csv, timestamp(rotate_at))
    await _record(engine, csv, path[1:], details)
    if path[-1].phase in ("Pending", "Installing", "Failed"):
        return _RECHECK_SECONDS
    if rotate_at and path[-1].phase == "Succeeded":
        return (rotate_at - datetime.now(UTC)).total_seconds()
    return None


async def _transition(
    engine: Engine, csv: Object, group: Object, installation: Installation
) -> tuple[list[State], list[Object]]:
    """Pass through as many states as the facts allow, so that one write records them all."""
    path = [State.of(csv)]
    known, statuses = await _gather_facts(engine, csv, group)
    known = replace(known, overdue=_seconds_installing(csv) > phases.INSTALL_TIMEOUT)
    while True:
        if path[-1].phase == "InstallReady":
            state = await _install(installation)
            known, statuses = await _gather_facts(engine, csv, group)
        else:
            state = phases.advance(path[-1], known)
        installs_again = state.phase == "InstallReady" and phases.INSTALLING in path[1:]
        if state == path[-1] or installs_again:
            return path, statuses
        path.append(state)
        if state.phase == "Failed":  # record the failure before any recovery from it
            return path, statuses


async def _gather_facts(engine: Engine, csv: Object, group: Object) -> tuple[Facts, list[Object]]:
    """The facts about a member of `group`, and the status of its requirements."""
    siblings = [other for other in engine.csvs(namespace_of(csv)) if not is_terminating(other)]
    earlier, later = csvs.predecessors(csv, siblings), csvs.successors(csv, siblings)
    statuses = await requirements.check(engine, csv, earlier)
    installation = Installation(engine, csv, group)
    rotate_at = installation.rotate_at()
    strategy = dig(csv, "spec", "install", "strategy")
    condition = earlier and engine.cache.by_key(olm.OPERATOR_CONDITION, key_of(earlier[0]))
    facts = Facts(
        invalid_strategy="" if strategy == "deployment" else "unrecognized install strategy",
        invalid_webhooks=serving.webhook_error(csv),
        owner_conflict=_owner_conflict(engine, csv, siblings, [csv, *earlier, *later]),
        requirements_met=requirements.are_met(statuses),
        predecessor=csvs.phase(earlier[0]) if earlier else None,
        not_upgradeable=conditions.not_upgradeable(condition) if condition else "",
        successor=name_of(later[0]) if later else "",
        superseded=any(csvs.phase(other) == "Succeeded" for other in later),
        fails_forward=rules.fails_forward(group),
        certificates_due=rotate_at is not None and rotate_at <= datetime.now(UTC),
        problem=installation.problem(),
    )
    return facts, statuses


def _owner_conflict(
    engine: Engine, csv: Object, siblings: list[Object], chain: list[Object]
) -> str:
    relatives = set(map(key_of, chain))
    owned = {crd["name"] for crd in csvs.crds(csv, "owned")}
    for other in siblings:
        claimed = (crd["name"] for crd in csvs.crds(other, "owned"))
        if key_of(other) not in relatives and not owned.isdisjoint(claimed):
            return "conflicting CRD owner in namespace"
    for api in csvs.api_services(csv, "owned"):
        if live := engine.cache.get(kinds.API_SERVICE, csvs.api_service_name(api)):
            labels = labels_of(live)
            if (labels.get(keys.OWNER_NAMESPACE), labels.get(keys.OWNER)) not in relatives:
                return "unable to adopt APIService"
    return ""


def _certificate_times(csv: Object, rotate_at: str) -> Object:
    if rotate_at == dig(csv, "status", "certsRotateAt"):
        return {}
    return {"certsRotateAt": rotate_at, "certsLastUpdated": timestamp()}


def _seconds_installing(csv: Object) -> float:
    since = dig(csv, "status", "lastTransitionTime")
    if csvs.phase(csv) != "Installing" or not since:
        return 0
    return (datetime.now(UTC) - datetime.fromisoformat(since)).total_seconds()


async def _install(installation: Installation) -> State:
    try:
        await installation.write()
    except OlmkitError as error:
        if not is_permanent(error):
            raise
        suffix = "NoRetry" if isinstance(error, ForbiddenError) else ""
        return State(
            "Failed", f"InstallComponentFailed{suffix}", f"install strategy failed: {error}"
        )
    return phases.INSTALLING


async def _record(engine: Engine, csv: Object, states: list[State], details: Object) -> None:
    status = csv.get("status", {}) | details
    # A retry that ends in the same state adds no conditions.
    if states and states[-1] != State.of(csv):
        status = phases.recorded(status, states, timestamp())
    await engine.writer.set_status(csv, status)


PHASES = Controller("ClusterServiceVersion", _reconcile, TRIGGERS)
