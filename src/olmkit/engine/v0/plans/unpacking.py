"""The bundles of a plan that waits for approval, stored where an approver can read them."""

from contextlib import suppress

from olmkit.api import kinds as olm
from olmkit.catalog import configmaps
from olmkit.engine.v0.controller import Engine
from olmkit.engine.v0.plans.steps import Lookup
from olmkit.kube.errors import ConflictError
from olmkit.kube.kinds import CONFIG_MAP
from olmkit.objects import Object, name_of, namespace_of, owner_reference


async def store(engine: Engine, plan: Object, status: Object) -> Object:
    """Write the bundles into ConfigMaps, and return the plan, whose annotations now list those."""
    blobs = [
        {"name": lookup.name, "objects": await engine.catalogs.objects(lookup)}
        for lookup in map(Lookup.of, status["bundleLookups"])
        if not _is_in_config_maps(engine, lookup)
    ]
    if not blobs:
        return plan
    packed = configmaps.pack(blobs, name_of(plan), namespace_of(plan))
    for part in packed.config_maps:
        part["metadata"] |= {"labels": {}, "ownerReferences": [owner_reference(plan)]}
        with suppress(ConflictError):  # its name comes from its content
            await engine.writer.create(part)
    return await engine.writer.patch(plan, {"metadata": {"annotations": packed.annotations}})


async def discard(engine: Engine, plan: Object) -> None:
    for name in configmaps.part_names(plan):
        await engine.client.delete(CONFIG_MAP, name, namespace_of(plan))


def _is_in_config_maps(engine: Engine, lookup: Lookup) -> bool:
    source = engine.cache.by_key(olm.CATALOG_SOURCE, lookup.catalog)
    return not lookup.image and bool(configmaps.part_names(source or {}))
