"""Resolves each namespace's Subscriptions together, and keeps their status."""

from collections.abc import Iterable

from olmkit import tasks
from olmkit.api import csv as csvs
from olmkit.api import keys
from olmkit.api import kinds as olm
from olmkit.api import subscription as subscriptions
from olmkit.engine.runtime.cache import Key, key_of
from olmkit.engine.v0 import meta
from olmkit.engine.v0.catalogs.store import NotLoadedError
from olmkit.engine.v0.controller import Engine, controller, its_namespace
from olmkit.engine.v0.groups import rules
from olmkit.engine.v0.plans import steps
from olmkit.engine.v0.setup import GLOBAL_NAMESPACE
from olmkit.engine.v0.subscriptions import planning, status
from olmkit.errors import OlmkitError
from olmkit.objects import (
    Object,
    annotations_of,
    condition,
    dig,
    is_terminating,
    name_of,
    namespace_of,
    timestamp,
)
from olmkit.resolver.v0.resolve import Choice, Resolution, resolve

_UNPACK_RETRY_SECONDS = 15
_INPUTS = (olm.CSV, olm.INSTALL_PLAN, olm.OPERATOR_GROUP, olm.SUBSCRIPTION)


def _namespaces_that_see(engine: Engine, source: Object) -> Iterable[Key]:
    if namespace_of(source) != GLOBAL_NAMESPACE:
        return its_namespace(engine, source)
    return {("", namespace_of(each)) for each in engine.cache.all(olm.SUBSCRIPTION)}


@controller(
    "Subscriptions in",
    {olm.CATALOG_SOURCE: _namespaces_that_see, **dict.fromkeys(_INPUTS, its_namespace)},
)
async def reconcile_subscriptions(engine: Engine, key: Key) -> float | None:
    if not engine.cache.all(olm.SUBSCRIPTION, key[1]) or engine.is_namespace_terminating(key[1]):
        return None
    return await _Namespace(engine, key[1]).reconcile()


class _Namespace:
    """One pass. Statuses change in `self.statuses`, and `_save` writes those that differ."""

    def __init__(self, engine: Engine, name: str) -> None:
        self.engine = engine
        self.name = name
        self.group = engine.group(name)
        self.fails_forward = rules.fails_forward(self.group or {})
        hidden = keys.excludes_global_catalogs(self.group or {})
        self.catalog_namespaces = {name} if hidden else {name, GLOBAL_NAMESPACE}
        self.subscriptions = {name_of(it): it for it in engine.cache.all(olm.SUBSCRIPTION, name)}
        self.statuses = {name: self._progress(each) for name, each in self.subscriptions.items()}

    async def reconcile(self) -> float | None:
        resolution = await self._resolve()
        if resolution is None:
            await self._save(None)
        elif not resolution.satisfiable:
            reason = "ErrorPreventedResolution" if resolution.error else "ConstraintsNotSatisfiable"
            await self._save([meta.condition("ResolutionFailed", True, reason, resolution.message)])
        elif moved := self._moved(resolution):
            return await self._plan(list(resolution.choices), moved)
        else:
            await self._save([])
        return None

    def _progress(self, subscription: Object) -> Object:
        current = subscription.get("status", {})
        origin = annotations_of(subscription).get(keys.GENERATED_BY, "")
        plan = self.engine.cache.get(olm.INSTALL_PLAN, origin, self.name)
        if plan and not current:
            current = status.linked(current, plan, subscription["spec"].get("startingCSV", ""))
        csv = self.engine.cache.get(olm.CSV, current.get("currentCSV", ""), self.name)
        return status.progressed(current, csv, self._plan_of(current), self.fails_forward)

    def _plan_of(self, current: Object) -> Object | None:
        name = dig(current, "installPlanRef", "name", default="")
        return self.engine.cache.get(olm.INSTALL_PLAN, name, self.name)

    async def _resolve(self) -> Resolution | None:
        """None where there is nothing to resolve, or not yet."""
        waiting = (
            status.awaits_plan(each) and not planning.is_draft(self._plan_of(each))
            for each in self.statuses.values()
        )
        if self.group is None or all(waiting) or self._is_changing():
            return None
        try:
            if (answer := self._solve()).satisfiable:
                return answer
            # A catalog written just before the Subscription may not have reached the cache.
            for scope in self.catalog_namespaces:
                for source in await self.engine.client.list(olm.CATALOG_SOURCE, scope):
                    self.engine.cache.assume(source)
            return self._solve()
        except NotLoadedError:
            return None

    def _is_changing(self) -> bool:
        """Halfway through a plan or a replacement, the resolver would see a transient conflict."""
        if any(map(steps.is_running, self.engine.cache.all(olm.INSTALL_PLAN, self.name))):
            return True
        installed = self.engine.csvs(self.name)
        names = set(map(name_of, installed))
        return any(csvs.replaces(csv) in names and _is_progressing(csv) for csv in installed)

    def _visible_sources(self) -> list[Object]:
        sources = self.engine.cache.all(olm.CATALOG_SOURCE)
        visible = (it for it in sources if namespace_of(it) in self.catalog_namespaces)
        return sorted(visible, key=key_of)

    def _solve(self) -> Resolution:
        try:
            sources = [self.engine.catalogs.source(key_of(it)) for it in self._visible_sources()]
        except OlmkitError as error:
            return Resolution(error=str(error))
        installed = [csv for csv in self.engine.csvs(self.name) if not is_terminating(csv)]
        if self.fails_forward:
            installed = [csv for csv in installed if not _is_replaced_by_failed(csv, installed)]
        latest = [it | {"status": self.statuses[name]} for name, it in self.subscriptions.items()]
        return resolve(self.name, sources, latest, installed)

    def _moved(self, resolution: Resolution) -> dict[str, str]:
        """The Subscriptions that get a new CSV, with its name. Without any, no plan is made."""
        return {
            name: choice.entry.name
            for choice in resolution.choices
            for name in choice.subscriptions
            if self.statuses[name].get("currentCSV") != choice.entry.name
            or not self.statuses[name].get("installPlanRef")
            or planning.is_draft(self._plan_of(self.statuses[name]))
        }

    async def _plan(self, choices: list[Choice], moved: dict[str, str]) -> float | None:
        engine = self.engine
        retrying = any(condition(it, "BundleUnpackFailed") for it in self.subscriptions.values())
        pulls = any(engine.catalogs.must_pull(planning.lookup(engine, each)) for each in choices)
        if pulls and not retrying:
            await self._save([meta.condition("BundleUnpacking", True, "UnpackingInProgress")])
        try:
            planned = await planning.plan_steps(engine, list(self.subscriptions.values()), choices)
        except NotLoadedError:
            return None
        except OlmkitError as error:
            reason, message = "BundleUnpackFailed", f"Bundle unpacking failed - {error}"
            await self._save([meta.condition(reason, True, reason, message)])
            return _UNPACK_RETRY_SECONDS
        plan = await planning.draft(engine, list(self.subscriptions.values()), choices)
        for name, csv_name in moved.items():
            self.statuses[name] = status.linked(self.statuses[name], plan, csv_name)
        await self._save([])
        await planning.publish(engine, plan, planned)
        return None

    async def _save(self, outcome: list[Object] | None) -> None:
        """`outcome` holds the conditions of a resolution. With None, those of the last one stay."""
        await tasks.gather(*(self._save_one(name, outcome) for name in self.subscriptions))

    async def _save_one(self, name: str, outcome: list[Object] | None) -> None:
        subscription, current, now = self.subscriptions[name], self.statuses[name], timestamp()
        if outcome is None:
            kept = current.get("conditions", ())
            outcome = [item for item in kept if item["type"] in status.RESOLUTION_CONDITIONS]
        sources = self._visible_sources()
        conditions = [
            status.catalog_condition(subscription, sources),
            *outcome,
            *status.plan_conditions(current, self._plan_of(current)),
            *self._deprecations(subscription, current),
        ]
        current = current | {
            "catalogHealth": status.catalog_health(sources, current, now),
            "conditions": meta.stamped(conditions, subscription, now),
        }
        dated = meta.dated(current, subscription, now)
        written = await self.engine.writer.set_status(subscription, dated)
        self.subscriptions[name], self.statuses[name] = written, written["status"]

    def _deprecations(self, subscription: Object, current: Object) -> Iterable[Object]:
        catalog, name = subscriptions.catalog(subscription), subscriptions.package(subscription)
        try:
            package = self.engine.catalogs.package(catalog, name)
        except (NotLoadedError, OlmkitError):
            known = current.get("conditions", ())
            return [item for item in known if item["type"].endswith("Deprecated")]
        return status.deprecations(subscription, current, package)


def _is_progressing(csv: Object) -> bool:
    if csvs.phase(csv) == "Pending":
        return bool(csv["status"].get("reason") == "RequirementsUnknown")
    return csvs.phase(csv) != "Failed"


def _is_replaced_by_failed(csv: Object, installed: list[Object]) -> bool:
    later = csvs.successors(csv, installed)
    return csvs.phase(csv) == "Replacing" and bool(later) and csvs.phase(later[-1]) == "Failed"
