"""Applies approved InstallPlans."""

import asyncio
from collections.abc import Iterable
from datetime import UTC, datetime
from itertools import groupby

import msgspec

from olmkit.api import kinds as olm
from olmkit.api import labels
from olmkit.engine import marks
from olmkit.engine.catalogs.library import NotLoadedError
from olmkit.engine.controller import Controller, Engine, itself, neighbours
from olmkit.engine.csvs import permissions
from olmkit.engine.plans import crds, objects, steps
from olmkit.engine.runtime.cache import Key, key_of
from olmkit.engine.runtime.queue import is_lasting
from olmkit.engine.runtime.writer import Writer
from olmkit.errors import OlmkitError
from olmkit.kube import kinds, readiness
from olmkit.kube.errors import ConflictError, ForbiddenError, NotServedError
from olmkit.objects import Object, condition, dig, name_of, namespace_of, timestamp

_PATIENCE_SECONDS = 60
_RETRY_SECONDS = 2


def started(engine: Engine, status: Object, namespace: str) -> Object:
    """The status of a plan that begins now.

    It notes what does not exist yet, so that `Created` stays true if a step is run twice.
    """
    planned = [
        step | {"status": "NotPresent"} if objects.is_absent(engine, step, namespace) else step
        for step in status["plan"]
    ]
    return status | {"phase": "Installing", "startTime": timestamp(), "plan": planned}


async def _reconcile(engine: Engine, key: Key) -> float | None:
    plan = engine.cache.get(olm.INSTALL_PLAN, key[1], key[0])
    if plan is None or engine.is_closing(key[0]) or not dig(plan, "status", "plan"):
        return None
    if steps.phase(plan) == "RequiresApproval" and plan["spec"]["approved"]:
        plan = await engine.writer.set_status(plan, started(engine, plan["status"], key[0]))
    if steps.phase(plan) != "Installing":
        return None
    group = engine.group(key[0])
    if problem := _group_problem(engine, key[0]):
        await _report(engine, plan, {"message": problem}, "InstallCheckFailed")
        return None
    assert group is not None
    progress = [dict(step) for step in plan["status"]["plan"]]
    changes = {
        "plan": progress,
        "attenuatedServiceAccountRef": dig(group, "status", "serviceAccountRef"),
    }
    try:
        async with engine.writer_for(group) as writer:
            await _Run(engine, writer, plan).apply(progress)
    except NotLoadedError:
        return None
    except ConflictError:
        await _report(engine, plan, changes)
        raise
    except OlmkitError as error:
        changes["message"] = str(error)
        if _gives_up(error, plan):
            await _report(engine, plan, changes | {"phase": "Failed"}, "InstallComponentFailed")
            return None
        await _report(engine, plan, changes)
        return _RETRY_SECONDS
    if all(step["status"] in steps.DONE for step in progress):
        changes["phase"] = "Complete"
    await _report(engine, plan, changes | {"message": _stalled_crd(engine, progress)})
    return None


def _group_problem(engine: Engine, namespace: str) -> str:
    groups = engine.cache.all(olm.OPERATOR_GROUP, namespace)
    if not groups:
        return "no operator group found that is managing this namespace"
    if len(groups) > 1:
        return f"more than one operator group(s) are managing this namespace count={len(groups)}"
    account = dig(groups[0], "spec", "serviceAccountName")
    if account and not engine.cache.get(kinds.SERVICE_ACCOUNT, account, namespace):
        return (
            "please make sure the service account exists. "
            f"sa={account} operatorgroup={namespace}/{name_of(groups[0])}"
        )
    return ""


def _gives_up(error: OlmkitError, plan: Object) -> bool:
    """Missing rights are awaited for ever, and what may heal for a minute."""
    if isinstance(error, ForbiddenError):
        return False
    began = datetime.fromisoformat(plan["status"].get("startTime") or timestamp())
    overdue = (datetime.now(UTC) - began).total_seconds() > _PATIENCE_SECONDS
    return overdue or (is_lasting(error) and not isinstance(error, NotServedError))


def _stalled_crd(engine: Engine, progress: list[Object]) -> str:
    """What the API server says of a CRD that it took but will not serve."""
    for step in progress:
        crd = engine.cache.get(kinds.CRD, step["resource"]["name"])
        if step["status"] == "WaitingForApi" and crd:
            for type_ in ("NamesAccepted", "Established"):
                found = condition(crd, type_)
                if found.get("status") == "False" and found.get("reason") != "Installing":
                    return f"CustomResourceDefinition {name_of(crd)} {readiness.pending(crd)}"
    return ""


async def _report(engine: Engine, plan: Object, changes: Object, reason: str = "") -> None:
    status = plan["status"] | changes
    installed = [marks.condition("Installed")] if status["phase"] == "Complete" else []
    if reason:
        installed = [marks.condition("Installed", False, reason, status["message"])]
    status["conditions"] = marks.stamped(installed, plan, timestamp())
    # Only this controller writes the status of a plan under way, so a label cannot outdate it.
    latest = engine.cache.get(olm.INSTALL_PLAN, name_of(plan), namespace_of(plan))
    if latest and latest["status"] == plan["status"]:
        await engine.writer.set_status(latest, status)


class _Run:
    """One pass over a plan's steps."""

    def __init__(self, engine: Engine, writer: Writer, plan: Object) -> None:
        self._engine = engine
        self._writer = writer
        self._plan = plan
        self._namespace = namespace_of(plan)
        self._manifests: dict[str, list[Object]] = {}

    async def apply(self, progress: list[Object]) -> None:
        """Update each step's status in place, up to the first failure."""
        unfinished = [step for step in progress if step["status"] not in steps.DONE]
        await self._fetch({s["resolving"] for s in unfinished if s["status"] != "WaitingForApi"})
        for are_crds, run in groupby(unfinished, lambda s: s["resource"]["kind"] == kinds.CRD.name):
            if are_crds:
                await self._apply_together(list(run))
                continue
            for step in run:
                await self._apply(step)
                if step["status"] not in steps.DONE:
                    return

    async def _fetch(self, names: set[str]) -> None:
        for item in self._plan["status"].get("bundleLookups", ()):
            lookup = steps.Lookup.of(item)
            if lookup.name in names:
                found = await self._engine.catalogs.objects(lookup)
                self._manifests[lookup.name] = steps.manifests(lookup, found, self._namespace)

    async def _apply_together(self, batch: list[Object]) -> None:
        """The failure reported is the first in the plan's order, not the first to happen."""
        slots = asyncio.Semaphore(4)

        async def apply(step: Object) -> None:
            async with slots:
                await self._apply(step)

        for outcome in await asyncio.gather(*map(apply, batch), return_exceptions=True):
            if outcome is not None:
                raise outcome

    async def _apply(self, step: Object) -> None:
        if step["status"] == "WaitingForApi":
            step["status"] = await self._established(step["resource"]["name"])
            return
        was_absent = step["status"] == "NotPresent"
        try:
            for manifest in self._manifests_of(step):
                step["status"] = await self._write(step, manifest)
        except NotServedError:
            raise _not_served(step["resource"]) from None
        if was_absent and step["status"] == "Present":
            step["status"] = "Created"

    async def _write(self, step: Object, manifest: Object) -> str:
        csv = self._engine.cache.get(olm.CSV, step["resolving"], self._namespace) or {}
        if manifest["kind"] == kinds.CRD.name:
            return await crds.apply(self._engine, manifest, csv)
        if not objects.is_supported(manifest):
            step["status"] = "UnsupportedResource"
            raise OlmkitError("the InstallPlan contains invalid data")
        generated = bool(csv) and manifest in permissions.generated(csv)
        return await objects.apply(
            self._engine, self._writer, self._plan, manifest, csv, generated=generated
        )

    def _manifests_of(self, step: Object) -> list[Object]:
        """Usually one. A bundle may hold an account that its CSV's permissions generate too."""
        resource = step["resource"]
        inline = msgspec.json.decode(resource["manifest"])
        if labels.ENGINE not in inline:
            return [inline]
        wanted = resource["kind"], resource["name"]
        found = [obj for obj in self._manifests[step["resolving"]] if steps.identity(obj) == wanted]
        if not found:
            raise OlmkitError(f"bundle {step['resolving']} no longer holds {' '.join(wanted)}")
        return found

    async def _established(self, name: str) -> str:
        crd = self._engine.cache.get(kinds.CRD, name) or await self._engine.client.get(
            kinds.CRD, name
        )
        if crd is None:
            return "NotPresent"
        return "WaitingForApi" if readiness.pending(crd) else "Created"


def _not_served(resource: Object) -> OlmkitError:
    """Another operator may yet bring a missing API, but never a removed version of CRDs."""
    kind, api = resource["kind"], f"{resource['group']}/{resource['version']}"
    message = (
        f"api-server resource not found installing {kind} {resource['name']}: "
        f"GroupVersionKind {api}, Kind={kind} not found on the cluster. This API may have been "
        "deprecated and removed, see "
        "https://kubernetes.io/docs/reference/using-api/deprecation-guide/ for more information."
    )
    return OlmkitError(message) if kind == kinds.CRD.name else NotServedError(404, message)


def _under_way(engine: Engine, _: Object) -> Iterable[Key]:
    plans = engine.cache.all(olm.INSTALL_PLAN)
    return [key_of(plan) for plan in plans if steps.phase(plan) == "Installing"]


def _naming(engine: Engine, obj: Object) -> Iterable[Key]:
    return [
        key_of(plan)
        for plan in engine.cache.all(olm.INSTALL_PLAN)
        if steps.phase(plan) == "Installing"
        and any(step["resource"]["name"] == name_of(obj) for step in plan["status"].get("plan", ()))
    ]


PLANS = Controller(
    "InstallPlan",
    _reconcile,
    {
        olm.INSTALL_PLAN: itself,
        olm.CATALOG_SOURCE: _under_way,
        olm.CSV: neighbours(olm.INSTALL_PLAN),
        olm.OPERATOR_GROUP: neighbours(olm.INSTALL_PLAN),
        kinds.CRD: _naming,
    },
)
