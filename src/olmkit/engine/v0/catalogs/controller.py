"""Reads each CatalogSource when it changes, and again when it is due."""

from collections.abc import Iterable
from time import monotonic

from olmkit.api import kinds as olm
from olmkit.catalog import configmaps
from olmkit.duration import parse_duration
from olmkit.engine.runtime.cache import Key, key_of
from olmkit.engine.v0.catalogs.store import Content
from olmkit.engine.v0.controller import Engine, controller, itself
from olmkit.errors import InputError
from olmkit.kube import kinds
from olmkit.objects import Object, annotations_of, dig, name_of, namespace_of, timestamp
from olmkit.registry_api.catalog_sources import invalid_spec

_RETRY_SECONDS = (1, 1, 2, 4, 8, 15, 30)
_ADDRESS_POLL_SECONDS = 60
_DEFAULT_POLL = "15m"


def _users_of_config_map(engine: Engine, config_map: Object) -> Iterable[Key]:
    sources = engine.cache.all(olm.CATALOG_SOURCE, namespace_of(config_map))
    return [key_of(it) for it in sources if it["spec"].get("configMap") == name_of(config_map)]


@controller("CatalogSource", {olm.CATALOG_SOURCE: itself, kinds.CONFIG_MAP: _users_of_config_map})
async def reconcile_catalog(engine: Engine, key: Key) -> float | None:
    source = engine.cache.by_key(olm.CATALOG_SOURCE, key)
    if source is None:
        engine.catalogs.forget(key)
        return None
    content = engine.catalogs.current(source)
    remaining = _remaining(source, content) if content else 0
    if content is None or (remaining is not None and remaining <= 0):
        content = await engine.catalogs.read(source)
    await engine.writer.set_status(source, _status(source, content.error))
    return _remaining(source, content)


def _remaining(source: Object, content: Content) -> float | None:
    """The seconds until the catalog is to be read again, if ever."""
    period = _RETRY_SECONDS[: content.failures][-1] if content.error else _poll_interval(source)[0]
    return None if period is None else content.read_at + period - monotonic()


def _poll_interval(source: Object) -> tuple[float | None, str]:
    """How often to look for new content, and any complaint about the interval asked for."""
    spec = source["spec"]
    if configmaps.PARTS in annotations_of(source) or spec["sourceType"] != "grpc":
        return None, ""
    if not spec.get("image"):
        return _ADDRESS_POLL_SECONDS, ""
    if (interval := dig(spec, "updateStrategy", "registryPoll", "interval")) is None:
        return None, ""
    try:
        return max(parse_duration(interval), 1), ""
    except InputError as error:
        return parse_duration(_DEFAULT_POLL), (
            "error parsing spec.updateStrategy.registryPoll.interval. "
            f"Using the default value of {_DEFAULT_POLL}0s instead. Error: {error}"
        )


def _status(source: Object, error: str) -> Object:
    spec = source["spec"]
    state = "TRANSIENT_FAILURE" if error else "READY"
    observed = {"address": spec.get("address", ""), "lastObservedState": state}
    connection = dig(source, "status", "connectionState", default={})
    if not observed.items() <= connection.items():
        connection = observed | {"lastConnect": timestamp()}
    reason, message = "", error
    if error and invalid_spec(source):
        reason = "SpecInvalidError"
    elif error:
        reason = "RegistryServerError" if spec["sourceType"] == "grpc" else "ConfigMapError"
    elif message := _poll_interval(source)[1]:
        reason = "InvalidIntervalError"
    return {"connectionState": connection, "reason": reason, "message": message}
