"""Takes each CSV through its phases, and cleans up after it."""

from collections.abc import Iterable
from dataclasses import replace
from datetime import UTC, datetime

from olmkit import tasks
from olmkit.api import csv as csvs
from olmkit.api import kinds as olm
from olmkit.api import labels
from olmkit.engine import marks
from olmkit.engine.controller import Controller, Engine, neighbours, owners
from olmkit.engine.csvs import facts, lineage, permissions, phases, serving
from olmkit.engine.csvs.installation import Installation
from olmkit.engine.csvs.phases import State
from olmkit.engine.groups import rules
from olmkit.engine.plans.steps import is_running
from olmkit.engine.runtime.cache import Key, key_of
from olmkit.engine.runtime.failures import is_lasting
from olmkit.errors import OlmkitError
from olmkit.kube import kinds
from olmkit.kube.errors import ForbiddenError
from olmkit.objects import (
    Object,
    annotations_of,
    dig,
    is_terminating,
    name_of,
    namespace_of,
    timestamp,
)

_RECHECK_SECONDS = 5
"""For what no watch reports: discovery, admission, quota and the passing of time."""


async def _reconcile(engine: Engine, key: Key) -> float | None:
    csv = engine.csv(key)
    if csv is None:
        return None
    if is_terminating(csv):
        await _finalize(engine, csv)
        return None
    if csvs.phase(csv) == "Deleting":
        await engine.writer.delete(csv)
        return None
    if engine.is_closing(key[0]) or _is_too_early(engine, csv):
        return None
    group = engine.group(key[0])
    if group is None:
        await _refuse(engine, csv, rules.refuse_count(engine.cache.all(olm.OPERATOR_GROUP, key[0])))
        return None
    if not rules.is_seen(group):
        return None
    csv = await _enrol(engine, csv, group)
    taken = rules.taken_apis(group, engine.cache.all(olm.OPERATOR_GROUP))
    if refusal := rules.refuse_modes(csv, group) or rules.refuse_apis(csv, group, taken):
        await _refuse(engine, csv, refusal)
        return None
    if not rules.owned_apis(csv) <= rules.provided_apis(group):
        return None
    return await _advance(engine, csv, group)


def _is_too_early(engine: Engine, csv: Object) -> bool:
    """Whether a new CSV's requirements are on their way. Reporting them as missing is noise."""
    if csvs.phase(csv):
        return False
    namespace = namespace_of(csv)
    if "default" in permissions.accounts(csv) and not engine.cache.get(
        kinds.SERVICE_ACCOUNT, "default", namespace
    ):
        return True
    return any(
        is_running(plan) and name_of(csv) in plan["spec"]["clusterServiceVersionNames"]
        for plan in engine.cache.all(olm.INSTALL_PLAN, namespace)
    )


async def _enrol(engine: Engine, csv: Object, group: Object) -> Object:
    finalizers = dig(csv, "metadata", "finalizers", default=[])
    annotations = rules.member_annotations(group)
    if marks.FINALIZER in finalizers and annotations.items() <= annotations_of(csv).items():
        return csv
    finalizers = list(dict.fromkeys([*finalizers, marks.FINALIZER]))
    patch = {"metadata": {"annotations": annotations, "finalizers": finalizers}}
    return await engine.writer.patch(csv, patch, if_unchanged=True)


async def _refuse(engine: Engine, csv: Object, refusal: rules.Refusal) -> None:
    if refusal in (rules.API_CONFLICT, rules.STATIC_APIS):
        running = engine.cache.labelled(kinds.DEPLOYMENT, marks.owner_labels(csv))
        await tasks.gather(*map(engine.writer.delete, running))
    await _record(engine, csv, [State("Failed", *refusal)], {})


async def _advance(engine: Engine, csv: Object, group: Object) -> float | None:
    """Go through as many states as the facts allow, and write only where that ends."""
    installation = Installation(engine, csv, group)
    path = [State.of(csv)]
    known, requirements = await facts.gather(engine, csv, group)
    known = replace(known, overdue=_seconds_installing(csv) > phases.INSTALL_TIMEOUT)
    while True:
        if path[-1].phase == "InstallReady":
            state = await _install(installation)
            known, requirements = await facts.gather(engine, csv, group)
        else:
            state = phases.advance(path[-1], known)
        # A failure is shown before any recovery from it, and one pass installs at most once.
        again = state.phase == "InstallReady" and phases.INSTALLING in path[1:]
        if state == path[-1] or again:
            break
        path.append(state)
        if state.phase == "Failed":
            break

    rotate_at = installation.rotate_at()
    details: Object = {}
    if path[-1].phase not in ("Replacing", "Deleting"):
        details["requirementStatus"] = requirements
    if rotate_at and path[-1].phase == "Installing":
        details |= _certificate_times(csv, timestamp(rotate_at))
    await _record(engine, csv, path[1:], details)
    if path[-1].phase in ("Pending", "Installing", "Failed"):
        return _RECHECK_SECONDS
    if rotate_at and path[-1].phase == "Succeeded":
        return (rotate_at - datetime.now(UTC)).total_seconds()
    return None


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
        if not is_lasting(error):
            raise
        suffix = "NoRetry" if isinstance(error, ForbiddenError) else ""
        return State(
            "Failed", f"InstallComponentFailed{suffix}", f"install strategy failed: {error}"
        )
    return phases.INSTALLING


async def _record(engine: Engine, csv: Object, states: list[State], details: Object) -> None:
    status = csv.get("status", {}) | details
    # A retry that ends where it began is not news.
    if states and states[-1] != State.of(csv):
        status = phases.recorded(status, states, timestamp())
    await engine.writer.set_status(csv, status)


async def _finalize(engine: Engine, csv: Object) -> None:
    """Remove what the garbage collector cannot: a namespaced object owns nothing cluster-wide."""
    finalizers = dig(csv, "metadata", "finalizers", default=[])
    if marks.FINALIZER not in finalizers:
        return
    leftovers = [
        obj
        for kind in _CLUSTER_KINDS
        for obj in engine.cache.labelled(kind, marks.owner_labels(csv))
    ]
    await tasks.gather(*map(engine.writer.delete, leftovers))
    heirs = lineage.successors(csv, engine.csvs(namespace_of(csv)))
    inherited = {
        name for heir in heirs if not is_terminating(heir) for name in serving.converted_crds(heir)
    }
    for name in serving.converted_crds(csv) - inherited:
        crd = engine.cache.get(kinds.CRD, name)
        route = dig(crd, "spec", "conversion", "webhook", "clientConfig", "service", "namespace")
        if crd and route == namespace_of(csv):
            none = {"strategy": "None", "webhook": None}
            await engine.writer.patch(crd, {"spec": {"conversion": none}})
    kept = [name for name in finalizers if name != marks.FINALIZER]
    await engine.writer.patch(csv, {"metadata": {"finalizers": kept}}, if_unchanged=True)


def _relatives(engine: Engine, csv: Object) -> Iterable[Key]:
    """The CSV, its chain, and any neighbour that it may have been in the way of."""
    if labels.is_copy(csv):
        return []
    others = engine.csvs(namespace_of(csv))
    chain = [*lineage.predecessors(csv, others), *lineage.successors(csv, others)]
    return map(key_of, [csv, *chain, *(other for other in others if csvs.phase(other) == "Failed")])


def _users_of_crd(engine: Engine, crd: Object) -> Iterable[Key]:
    name = name_of(crd)
    for csv in engine.csvs():
        if any(
            item["name"] == name for item in csvs.crds(csv, "owned") + csvs.crds(csv, "required")
        ):
            yield key_of(csv)


def _owners_or_neighbours(engine: Engine, obj: Object) -> Iterable[Key]:
    return list(_OWNERS(engine, obj)) or _NEIGHBOURS(engine, obj)


def _named_by_subscription(_: Engine, subscription: Object) -> Iterable[Key]:
    names = (dig(subscription, "status", field) for field in ("installedCSV", "currentCSV"))
    return [(namespace_of(subscription), name) for name in names if name]


def _named_by_plan(_: Engine, plan: Object) -> Iterable[Key]:
    return [(namespace_of(plan), name) for name in plan["spec"]["clusterServiceVersionNames"]]


def _members_and_rivals(engine: Engine, group: Object) -> Iterable[Key]:
    rivals = rules.intersecting(group, engine.cache.all(olm.OPERATOR_GROUP))
    return [key_of(csv) for each in (group, *rivals) for csv in engine.csvs(namespace_of(each))]


def _waiting_neighbours(engine: Engine, obj: Object) -> Iterable[Key]:
    return [key_of(csv) for csv in engine.csvs(namespace_of(obj)) if csvs.phase(csv) == "Pending"]


_OWNERS = owners(olm.CSV)
_NEIGHBOURS = neighbours(olm.CSV)
_CLUSTER_KINDS = (
    kinds.API_SERVICE,
    kinds.CLUSTER_ROLE,
    kinds.CLUSTER_ROLE_BINDING,
    *serving.ADMISSION_KINDS.values(),
)

PHASES = Controller(
    "ClusterServiceVersion",
    _reconcile,
    {
        olm.CSV: _relatives,
        olm.INSTALL_PLAN: _named_by_plan,
        olm.OPERATOR_CONDITION: _waiting_neighbours,
        olm.OPERATOR_GROUP: _members_and_rivals,
        olm.SUBSCRIPTION: _named_by_subscription,
        kinds.CRD: _users_of_crd,
        kinds.SERVICE_ACCOUNT: _owners_or_neighbours,
        kinds.ROLE: _owners_or_neighbours,
        kinds.ROLE_BINDING: _owners_or_neighbours,
        **dict.fromkeys((kinds.DEPLOYMENT, kinds.SECRET, kinds.SERVICE, *_CLUSTER_KINDS), _OWNERS),
    },
)
