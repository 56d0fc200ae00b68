"""Resolves each namespace's Subscriptions together, and keeps their status."""

from collections.abc import Iterable, Sequence

from olmkit import tasks
from olmkit.api import keys
from olmkit.api import kinds as olm
from olmkit.api import subscription as subscriptions
from olmkit.engine.runtime.cache import Key
from olmkit.engine.v0 import meta
from olmkit.engine.v0.catalogs.store import NotLoadedError
from olmkit.engine.v0.controller import Controller, Engine, its_namespace
from olmkit.engine.v0.groups import rules
from olmkit.engine.v0.setup import GLOBAL_NAMESPACE
from olmkit.engine.v0.subscriptions import planning, resolving, status
from olmkit.errors import OlmkitError
from olmkit.objects import (
    Object,
    annotations_of,
    condition,
    dig,
    name_of,
    namespace_of,
    timestamp,
)
from olmkit.resolver.v0.resolve import Choice, Resolution

_UNPACK_RETRY_SECONDS = 15


async def _reconcile(engine: Engine, key: Key) -> float | None:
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
        self.subscriptions = {
            name_of(each): each for each in engine.cache.all(olm.SUBSCRIPTION, name)
        }
        self.statuses = {name: self._progress(each) for name, each in self.subscriptions.items()}

    async def reconcile(self) -> float | None:
        resolution = await self._resolve()
        if resolution is None:
            await self._save(None)
        elif not resolution.satisfiable:
            reason = "ErrorPreventedResolution" if resolution.error else "ConstraintsNotSatisfiable"
            await self._save([meta.condition("ResolutionFailed", True, reason, resolution.message)])
        elif moved := self._moved(resolution.choices):
            return await self._plan(resolution.choices, moved)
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
        if self.group is None or all(waiting) or resolving.is_changing(self.engine, self.name):
            return None
        latest = [
            each | {"status": self.statuses[name]} for name, each in self.subscriptions.items()
        ]
        try:
            return await resolving.resolution(self.engine, self.name, latest)
        except NotLoadedError:
            return None

    def _moved(self, choices: Sequence[Choice]) -> dict[str, str]:
        """The Subscriptions that get a new CSV, with its name. Without any, no plan is made."""
        return {
            name: choice.entry.name
            for choice in choices
            for name in choice.subscriptions
            if self.statuses[name].get("currentCSV") != choice.entry.name
            or not self.statuses[name].get("installPlanRef")
            or planning.is_draft(self._plan_of(self.statuses[name]))
        }

    async def _plan(self, choices: Sequence[Choice], moved: dict[str, str]) -> float | None:
        engine = self.engine
        retrying = any(
            condition(each, "BundleUnpackFailed") for each in self.subscriptions.values()
        )
        pulls = any(engine.catalogs.must_pull(planning.lookup(engine, each)) for each in choices)
        if pulls and not retrying:
            await self._save([meta.condition("BundleUnpacking", True, "UnpackingInProgress")])
        try:
            planned = await planning.plan_steps(engine, list(self.subscriptions.values()), choices)
        except NotLoadedError:
            return None
        except OlmkitError as error:
            message = f"Bundle unpacking failed - {error}"
            await self._save(
                [meta.condition("BundleUnpackFailed", True, "BundleUnpackFailed", message)]
            )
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
        sources = resolving.visible_sources(self.engine, self.name)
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
        written = await self.engine.writer.set_status(
            subscription, meta.dated(current, subscription, now)
        )
        self.subscriptions[name], self.statuses[name] = written, written["status"]

    def _deprecations(self, subscription: Object, current: Object) -> Iterable[Object]:
        catalog, name = subscriptions.catalog(subscription), subscriptions.package(subscription)
        try:
            package = self.engine.catalogs.package(catalog, name)
        except (NotLoadedError, OlmkitError):
            known = current.get("conditions", ())
            return [item for item in known if item["type"].endswith("Deprecated")]
        return status.deprecations(subscription, current, package)


def _namespaces_that_see(engine: Engine, source: Object) -> Iterable[Key]:
    if namespace_of(source) != GLOBAL_NAMESPACE:
        return its_namespace(engine, source)
    return {("", namespace_of(each)) for each in engine.cache.all(olm.SUBSCRIPTION)}


SUBSCRIPTIONS = Controller(
    "Subscriptions in",
    _reconcile,
    {
        olm.CATALOG_SOURCE: _namespaces_that_see,
        **dict.fromkeys(
            (olm.CSV, olm.INSTALL_PLAN, olm.OPERATOR_GROUP, olm.SUBSCRIPTION), its_namespace
        ),
    },
)
