"""Turning what the resolver chose into an InstallPlan."""

import msgspec

from olmkit.api import installplan, keys
from olmkit.api import kinds as olm
from olmkit.api.subscription import is_manual
from olmkit.engine.v0 import meta
from olmkit.engine.v0.controller import Engine
from olmkit.engine.v0.plans import steps
from olmkit.engine.v0.plans.controller import started, store_bundles
from olmkit.objects import Object, dig, name_of, namespace_of, owner_reference, uid_of
from olmkit.resolver.v0.resolve import Choice

_PLANS_KEPT = 5


def is_draft(plan: Object | None) -> bool:
    """A plan is a draft until it has a status, which it gets once its Subscriptions name it.

    If the engine is killed before that, the next resolution takes the draft over.
    """
    return not installplan.phase(plan) and bool(meta.owner_uids(plan or {}, "Subscription"))


def lookup(engine: Engine, choice: Choice) -> steps.Lookup:
    entry, catalog = choice.entry, (choice.source.namespace, choice.source.name)
    image = engine.catalogs.package(catalog, entry.package).bundles[entry.name].image
    properties = msgspec.json.encode({"properties": entry.properties}).decode()
    replaces = choice.replaces or entry.replaces
    return steps.Lookup(entry.name, entry.package, image, catalog, replaces, properties)


async def plan_steps(engine: Engine, subscriptions: list[Object], choices: list[Choice]) -> Object:
    """The part of a plan's status that says what it will do. It pulls the bundles."""
    namespace, manual = namespace_of(subscriptions[0]), any(map(is_manual, subscriptions))
    planned: dict[tuple[str, ...], Object] = {}
    lookups = [lookup(engine, choice) for choice in choices]
    for choice, found in zip(choices, lookups, strict=True):
        manifests = steps.manifests(found, await engine.catalogs.objects(found), namespace)
        if not choice.subscriptions:
            manifests.append(steps.subscription(found, choice.entry.channel))
        for obj in manifests:
            planned[found.name, *steps.identity(obj)] = steps.step(found, obj, for_review=manual)
    return {
        "catalogSources": sorted({found.catalog[1] for found in lookups}),
        "bundleLookups": [found.to_json() for found in lookups],
        "plan": steps.ordered(planned.values()),
    }


async def draft(engine: Engine, subscriptions: list[Object], choices: list[Choice]) -> Object:
    namespace = namespace_of(subscriptions[0])
    plans = engine.cache.all(olm.INSTALL_PLAN, namespace)
    used = [installplan.generation(plan) for plan in plans]
    used += (dig(each, "status", "installPlanGeneration", default=0) for each in subscriptions)
    generation = max(used) + 1
    name = meta.generated_name("install-", [generation, sorted(map(uid_of, subscriptions))])
    if unfinished := next(filter(is_draft, plans), None):
        name, generation = name_of(unfinished), installplan.generation(unfinished)
    manual = any(map(is_manual, subscriptions))
    components = (keys.component_label(choice.entry.package, namespace) for choice in choices)
    metadata = {
        "labels": dict.fromkeys(components, ""),
        "ownerReferences": list(map(owner_reference, subscriptions)),
    }
    spec = {
        "approval": "Manual" if manual else "Automatic",
        "approved": not manual,
        "clusterServiceVersionNames": [choice.entry.name for choice in choices],
        "generation": generation,
    }
    plan = olm.INSTALL_PLAN.new(name, namespace, metadata=metadata, spec=spec)
    return await engine.writer.ensure(plan)


async def publish(engine: Engine, plan: Object, status: Object) -> None:
    if installplan.is_approved(plan):
        status = started(engine, status, namespace_of(plan))
    else:
        plan = await store_bundles(engine, plan, status)
    await engine.writer.set_status(plan, {"phase": "RequiresApproval"} | status)
    plans = engine.cache.all(olm.INSTALL_PLAN, namespace_of(plan))
    for old in sorted(plans, key=installplan.generation)[:-_PLANS_KEPT]:
        await engine.writer.delete(old)
