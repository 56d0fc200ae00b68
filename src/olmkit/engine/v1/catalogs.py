"""The ClusterCatalog controller: it reads a catalog when it changes, and again when it is due."""

import hashlib
from functools import partial
from time import monotonic
from typing import TYPE_CHECKING

from olmkit import tasks
from olmkit.api import v1
from olmkit.catalog import configmaps
from olmkit.catalog.model import Catalog
from olmkit.engine.runtime.cache import Key, key_of
from olmkit.engine.runtime.manager import Controller
from olmkit.engine.v1 import conditions
from olmkit.engine.v1.conditions import BlockedError
from olmkit.engine.v1.state import BadReferenceError, Engine, Reading, Served, retry_delay
from olmkit.errors import InputError, OlmkitError
from olmkit.kube import kinds
from olmkit.objects import (
    Object,
    annotations_of,
    dig,
    is_terminating,
    labels_of,
    name_of,
    ref,
    timestamp,
    uid_of,
)

if TYPE_CHECKING:
    from olmkit.oci.registry import Registries

_LONGEST_LABEL = 63


def current(engine: Engine, catalog: Object) -> Reading | None:
    """What was read for a ClusterCatalog, unless it has changed since."""
    reading = engine.catalogs.get(name_of(catalog))
    return reading if reading and reading.origin == _origin(catalog) else None


async def _reconcile(engine: Engine, key: Key) -> float | None:
    catalog = engine.cache.by_key(v1.CLUSTER_CATALOG, key)
    is_wanted = bool(catalog and v1.is_available(catalog) and not is_terminating(catalog))
    if not is_wanted:
        engine.catalogs.pop(key[1], None)
    if catalog is None:
        return None
    catalog = await _mark(engine, catalog, is_wanted)
    if is_terminating(catalog):
        return None
    if not is_wanted:
        await engine.writer.set_status(catalog, _unavailable(catalog))
        return None
    reading = current(engine, catalog)
    if reading is None or _remaining(catalog, reading) == 0:
        reading = engine.catalogs[key[1]] = await _read(engine, catalog, reading)
        engine.cache.touch(catalog)
    await engine.writer.set_status(catalog, _status(catalog, reading))
    return _remaining(catalog, reading)


CONTROLLER = Controller[Engine](
    "ClusterCatalog", _reconcile, {v1.CLUSTER_CATALOG: lambda _, catalog: [key_of(catalog)]}
)


async def _mark(engine: Engine, catalog: Object, is_wanted: bool) -> Object:
    """Set the finalizer, and the label that upstream sets in a webhook."""
    name, finalizers = name_of(catalog), dig(catalog, "metadata", "finalizers", default=[])
    patch: Object = {}
    if (v1.CATALOG_FINALIZER in finalizers) != is_wanted:
        others = [it for it in finalizers if it != v1.CATALOG_FINALIZER]
        patch["finalizers"] = [*others, v1.CATALOG_FINALIZER] if is_wanted else others
    if labels_of(catalog).get(v1.METADATA_NAME) != name and len(name) <= _LONGEST_LABEL:
        patch["labels"] = {v1.METADATA_NAME: name}
    if not patch:
        return catalog
    return await engine.writer.patch(catalog, {"metadata": patch}, if_unchanged=True)


def _origin(catalog: Object) -> object:
    stored = [annotations_of(catalog).get(key) for key in (configmaps.FORMAT, configmaps.PARTS)]
    return uid_of(catalog), catalog["metadata"]["generation"], stored


def _remaining(catalog: Object, reading: Reading) -> float | None:
    """The seconds until the catalog is to be read again, if ever."""
    minutes = dig(catalog, "spec", "source", "image", "pollIntervalMinutes")
    if isinstance(reading.error, BlockedError) or not (reading.error or minutes):
        return None
    period = retry_delay(reading.failures) if reading.error else minutes * 60
    return max(reading.time + period - monotonic(), 0)


async def _read(engine: Engine, catalog: Object, last: Reading | None) -> Reading:
    image = dig(catalog, "spec", "source", "image", "ref", default="")
    earlier = engine.catalogs.get(name_of(catalog))
    served = earlier.served if earlier and dig(catalog, "status", "resolvedSource") else None
    try:
        if names := configmaps.part_names(catalog):
            served = await _stored(engine, catalog, names, image)
        else:
            served = await engine.pull(partial(_pulled, served), image, "catalogd")
    except OlmkitError as error:
        return Reading(_origin(catalog), served, _worded(error), last.failures + 1 if last else 1)
    return Reading(_origin(catalog), served)


def _worded(error: OlmkitError) -> OlmkitError:
    if isinstance(error, InputError):
        return OlmkitError(f"error storing fbc: {error}")
    if isinstance(error, BadReferenceError):
        return BlockedError(f"source catalog content: terminal error: {error}")
    kind = BlockedError if isinstance(error, BlockedError) else OlmkitError
    return kind(f"source catalog content: {error}")


async def _stored(engine: Engine, catalog: Object, names: list[str], image: str) -> Served:
    async def part(name: str) -> Object:
        if found := await engine.client.get(kinds.CONFIG_MAP, name, v1.NAMESPACE):
            return found
        raise OlmkitError(f'configmap "{name}" not found in namespace {v1.NAMESPACE}')

    blobs = configmaps.unpack(await tasks.gather(*map(part, names)))
    repository = image.partition("@")[0].rsplit(":", 1)[0]
    pinned = f"{repository}@sha256:{hashlib.sha256(','.join(names).encode()).hexdigest()}"
    return Served(Catalog.of(blobs, source=ref(catalog)), pinned, timestamp(), is_stored=True)


async def _pulled(served: Served | None, registries: "Registries", reference: str) -> Served:
    from olmkit.catalog.image import CONFIGS_LABEL
    from olmkit.catalog.load.sources import pull_catalog
    from olmkit.oci.image import inspect

    image = await inspect(registries, reference)
    pinned = str(image.reference.pinned(image.digest))
    if served and served.image == pinned:
        return served
    if CONFIGS_LABEL not in image.labels:
        problem = f'catalog image is missing the required label "{CONFIGS_LABEL}"'
        if image.reference.digest:  # a tag may yet move
            raise BlockedError(f"error applying image: terminal error: {problem}")
        raise OlmkitError(f"error applying image: {problem}")
    return Served(await pull_catalog(registries, pinned), pinned, timestamp(), is_stored=False)


def _status(catalog: Object, reading: Reading) -> Object:
    """A failure changes only the condition Progressing."""
    success = "Successfully unpacked and stored content from resolved source"
    status = dict(catalog.get("status") or {})
    changed = [conditions.progressing(reading.error, success)]
    if reading.served and not reading.error:
        message = "Serving desired content from resolved source"
        changed.append(conditions.new(v1.SERVING, True, v1.AVAILABLE, message))
        status["resolvedSource"] = {"type": "Image", "image": {"ref": reading.served.image}}
        status["lastUnpacked"] = reading.served.unpacked
        base = f"https://catalogd-service.{v1.NAMESPACE}.svc/catalogs/{name_of(catalog)}"
        status["urls"] = {"base": base}
    return status | {"conditions": conditions.updated(catalog, changed)}


def _unavailable(catalog: Object) -> Object:
    message = "Catalog availability mode is set to Unavailable"
    serving = conditions.new(v1.SERVING, False, v1.USER_SPECIFIED_UNAVAILABLE, message)
    changed = [conditions.progressing(None, message), serving]
    return {"conditions": conditions.updated(catalog, changed)}
