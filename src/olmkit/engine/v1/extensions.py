"""The ClusterExtension controller: it resolves a bundle, fetches and renders it, and applies it."""

import asyncio
import copy
from collections.abc import Iterable
from pathlib import Path

from olmkit.api import pod_config, v1
from olmkit.bundle.fields import SUBSCRIPTION_CONFIG
from olmkit.bundle.v1.contents import Contents, read_contents
from olmkit.bundle.v1.render import render
from olmkit.catalog import configmaps
from olmkit.catalog.model import CatalogBundle
from olmkit.catalog.schemas import OBJECT
from olmkit.engine.runtime.cache import Key, key_of
from olmkit.engine.runtime.manager import Controller
from olmkit.engine.v1 import catalogs, conditions, releases
from olmkit.engine.v1.apply import Applier, manifests
from olmkit.engine.v1.conditions import BlockedError, InvalidConfigError
from olmkit.engine.v1.releases import Bundle
from olmkit.engine.v1.state import Engine, Memory, retry_delay
from olmkit.errors import OlmkitError
from olmkit.kube import kinds
from olmkit.kube.errors import ApiError
from olmkit.objects import (
    Object,
    annotations_of,
    condition_holds,
    dig,
    is_terminating,
    name_of,
    uid_of,
)
from olmkit.resolver.v1.resolve import Choice, Installed, Request, Source, resolve
from olmkit.semver import Version
from olmkit.yamlio import shapes

_RESYNC_SECONDS = 3600  # certificates are renewed a day before they end
_INLINE_CONFIG = shapes.Record(
    deploymentConfig=shapes.Record(
        **{key: shape for key, shape in SUBSCRIPTION_CONFIG.items() if key != "selector"}
    )
)
_SELECTOR_OPERATORS = {"In": True, "NotIn": True, "Exists": False, "DoesNotExist": False}


class _NotLoadedError(Exception):
    """A catalog is about to be read, and every extension is reconciled after that."""


async def _reconcile(engine: Engine, key: Key) -> float | None:
    extension = engine.cache.by_key(v1.CLUSTER_EXTENSION, key)
    if extension:
        extension = await _set_finalizers(engine, extension)
    if extension is None or is_terminating(extension):
        engine.extensions.pop(key[1], None)  # the garbage collector deletes its objects
        return None
    memory = engine.extensions.get(key[1])
    if memory is None or memory.uid != uid_of(extension):
        memory = Memory(uid_of(extension), await _load_release(engine, extension))
        engine.extensions[key[1]] = memory
    choice, error = None, None
    try:
        choice = await _choose(engine, extension, _installed(memory))
        await _install(engine, extension, memory, choice)
    except _NotLoadedError:
        return None
    except OlmkitError as failure:
        error = failure
    await _report(engine, extension, _installed(memory), choice, error)
    memory.failures = memory.failures + 1 if error else 0
    if isinstance(error, BlockedError):
        return None
    return retry_delay(memory.failures) if error else _RESYNC_SECONDS


def _owner(_: Engine, obj: Object) -> list[Key]:
    return [("", name)] if (name := v1.owner(obj)) else []


def _all(engine: Engine, _: Object) -> Iterable[Key]:
    return map(key_of, engine.cache.all(v1.CLUSTER_EXTENSION))


CONTROLLER = Controller[Engine](
    "ClusterExtension",
    _reconcile,
    {v1.CLUSTER_EXTENSION: lambda _, it: [key_of(it)], v1.CLUSTER_CATALOG: _all, None: _owner},
)


async def _set_finalizers(engine: Engine, extension: Object) -> Object:
    """They make a deletion wait for a run that is still creating objects."""
    found = dig(extension, "metadata", "finalizers", default=[])
    wanted = [it for it in found if it not in v1.EXTENSION_FINALIZERS]
    wanted += () if is_terminating(extension) else v1.EXTENSION_FINALIZERS
    if set(wanted) == set(found):
        return extension
    patch = {"metadata": {"finalizers": wanted}}
    return await engine.writer.patch(extension, patch, if_unchanged=True)


async def _load_release(engine: Engine, extension: Object) -> releases.Release | None:
    try:
        return await releases.load(engine.client, extension)
    except OlmkitError as error:
        changed = [
            conditions.new(v1.INSTALLED, "Unknown", v1.FAILED, str(error)),
            conditions.new(v1.PROGRESSING, True, v1.RETRYING, "retrying to get installed bundle"),
        ]
        status = {"conditions": conditions.updated(extension, changed)}
        await engine.writer.set_status(extension, status)
        raise


def _installed(memory: Memory) -> Bundle | None:
    return memory.release.bundle if memory.release else None


async def _choose(engine: Engine, extension: Object, bundle: Bundle | None) -> Choice | None:
    """The bundle to apply. It is None if no catalog is left, and the installed one will do."""
    _check_selector(extension)
    request, known = Request.of(extension), engine.cache.all(v1.CLUSTER_CATALOG)
    selected = sorted((it for it in known if v1.selects_catalog(extension, it)), key=name_of)
    if bundle and not selected and request.version in ("", bundle.version):
        return None
    sources = [
        _source(engine, catalog, request.package)
        for catalog in selected
        if v1.is_available(catalog) and not is_terminating(catalog)
    ]
    installed = Installed(bundle.name, Version.parse(bundle.version)) if bundle else None
    answer = resolve(request, sources, installed)
    if answer.choice:
        return answer.choice
    # A client may have changed a catalog just before the extension, and that watch may lag.
    if _revisions(await engine.client.list(v1.CLUSTER_CATALOG)) != _revisions(known):
        raise _NotLoadedError
    raise OlmkitError(answer.message)


def _check_selector(extension: Object) -> None:
    terms = dig(extension, "spec", "source", "catalog", "selector", "matchExpressions", default=())
    for term in terms:
        takes_values = _SELECTOR_OPERATORS.get(term["operator"])
        if takes_values is None:
            problem = f'"{term["operator"]}" is not a valid label selector operator'
        elif takes_values and not term.get("values"):
            problem = "for 'in', 'notin' operators, values set can't be empty"
        elif term.get("values") and not takes_values:
            problem = "values set must be empty for exists and does not exist"
        else:
            continue
        raise OlmkitError(f"desired catalog selector is invalid: {problem}")


def _revisions(objects: Iterable[Object]) -> set[str]:
    return {obj["metadata"]["resourceVersion"] for obj in objects}


def _source(engine: Engine, catalog: Object, package: str) -> Source:
    name, reading = name_of(catalog), catalogs.current(engine, catalog)
    is_serving = condition_holds(catalog, v1.SERVING)
    if reading is None and (is_serving or configmaps.PARTS in annotations_of(catalog)):
        raise _NotLoadedError
    if reading is None or reading.served is None:
        problem = f'catalog "{name}" is not being served'
        raise OlmkitError(
            f'error walking catalogs: error getting package "{package}" from catalog "{name}": '
            + (f'cache for catalog "{name}" not found' if is_serving else problem)
        )
    return Source(name, reading.served.catalog, v1.priority(catalog))


async def _install(
    engine: Engine, extension: Object, memory: Memory, choice: Choice | None
) -> None:
    applier, installed = Applier(engine, extension, memory), _installed(memory)
    chosen = choice.bundle if choice else None
    bundle = Bundle(chosen.name, str(chosen.version), chosen.image) if chosen else installed
    assert bundle
    try:
        origin = None
        try:
            origin = await _fetch(engine, choice) if choice else None
        except OlmkitError:
            if not installed or (installed.name, installed.version) != (
                bundle.name,
                bundle.version,
            ):
                raise
        if origin is None:  # what is installed needs neither its catalog nor its registry
            await applier.repair()
            return
        if not memory.rendered or memory.rendered[0] != origin:
            memory.rendered = origin, await asyncio.to_thread(_render, origin, extension)
        await applier.apply(bundle, _configured(memory.rendered[1], extension))
    except OlmkitError as error:
        kind = type(error) if isinstance(error, BlockedError) else OlmkitError
        start = f'error for resolved bundle "{bundle.name}" with version "{bundle.version}"'
        raise kind(f"{start}: {error}") from error


async def _fetch(engine: Engine, choice: Choice) -> CatalogBundle | Path:
    """The bundle if it holds its manifests, else its image's folder, which is named by content.

    As upstream, a tag is looked up on every run, and the manifests in a catalog image are ignored.
    """
    reading = engine.catalogs.get(choice.source.name)
    if reading is None or reading.served is None:
        raise _NotLoadedError
    if reading.served.is_stored and choice.bundle.values(OBJECT):
        return choice.bundle

    from olmkit.bundle.image import pull_files

    folder, _ = await engine.pull(pull_files, choice.bundle.image, "operator-controller")
    return folder


def _render(origin: CatalogBundle | Path, extension: Object) -> list[Object]:
    if isinstance(origin, Path):
        contents = read_contents(origin)
    else:
        contents = Contents.of(origin.objects(), origin.package)
    rendering = render(contents, v1.install_namespace(extension))
    if rendering.refusals:
        raise OlmkitError(rendering.message)
    return manifests(rendering.objects, extension)


def _configured(objects: list[Object], extension: Object) -> list[Object]:
    """The objects with the extension's `deploymentConfig`, as upstream applies it if enabled."""
    inline = copy.deepcopy(dig(extension, "spec", "config", "inline", default={}))
    for flaw in shapes.decode(inline, _INLINE_CONFIG):
        problem = "invalid type for field" if flaw.kind == "type" else "unknown field"
        where = shapes.dotted(flaw.path)
        raise InvalidConfigError(f'invalid ClusterExtension configuration: {problem} "{where}"')
    config = inline.get("deploymentConfig", {})

    def configure(deployment: Object) -> Object:
        template = pod_config.configured(deployment["spec"]["template"], config, "v1")
        annotations = config.get("annotations", {}) | annotations_of(deployment)
        return deployment | {
            "metadata": deployment["metadata"] | {"annotations": annotations},
            "spec": deployment["spec"] | {"template": template},
        }

    return [configure(it) if config and kinds.DEPLOYMENT.matches(it) else it for it in objects]


async def _report(
    engine: Engine,
    extension: Object,
    bundle: Bundle | None,
    choice: Choice | None,
    error: Exception | None,
) -> None:
    package, channels = choice.package if choice else None, Request.of(extension).channels
    changed = [
        *conditions.deprecations(package, channels, bundle),
        conditions.installed(bundle),
        conditions.progressing(error, "Desired state reached"),
    ]
    install = {"bundle": {"name": bundle.name, "version": bundle.version}} if bundle else None
    status = {"conditions": conditions.updated(extension, changed), "install": install}
    try:
        await engine.writer.set_status(extension, status)
    except ApiError as refusal:
        if refusal.status != 422 or bundle is None:
            raise
        # The API refuses the bundle's name. Upstream only logs that, and never shows Installed.
        failure = OlmkitError(f"error updating status: {refusal}")
        await _report(engine, extension, None, choice, failure)
