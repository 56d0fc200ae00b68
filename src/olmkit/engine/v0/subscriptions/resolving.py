"""Running the resolver on a namespace, with the catalogs that it can see."""

from olmkit.api import csv as csvs
from olmkit.api import keys
from olmkit.api import kinds as olm
from olmkit.engine.runtime.cache import key_of
from olmkit.engine.v0.controller import Engine
from olmkit.engine.v0.groups import rules
from olmkit.engine.v0.plans import steps
from olmkit.engine.v0.setup import GLOBAL_NAMESPACE
from olmkit.errors import OlmkitError
from olmkit.objects import Object, is_terminating, name_of
from olmkit.resolver.v0.resolve import Resolution, resolve


def is_changing(engine: Engine, namespace: str) -> bool:
    """Halfway through a plan or a replacement, the resolver would see a transient conflict."""
    if any(map(steps.is_running, engine.cache.all(olm.INSTALL_PLAN, namespace))):
        return True
    installed = engine.csvs(namespace)
    names = set(map(name_of, installed))
    return any(csvs.replaces(csv) in names and _is_progressing(csv) for csv in installed)


def _is_progressing(csv: Object) -> bool:
    if csvs.phase(csv) == "Pending":
        return bool(csv["status"].get("reason") == "RequirementsUnknown")
    return csvs.phase(csv) != "Failed"


def _catalog_namespaces(engine: Engine, namespace: str) -> set[str]:
    hidden = keys.excludes_global_catalogs(engine.group(namespace) or {})
    return {namespace} if hidden else {namespace, GLOBAL_NAMESPACE}


def visible_sources(engine: Engine, namespace: str) -> list[Object]:
    lists = (
        engine.cache.all(olm.CATALOG_SOURCE, scope)
        for scope in _catalog_namespaces(engine, namespace)
    )
    return sorted((source for listed in lists for source in listed), key=key_of)


async def resolution(engine: Engine, namespace: str, subscriptions: list[Object]) -> Resolution:
    answer = _solve(engine, namespace, subscriptions)
    if answer.satisfiable:
        return answer
    # A catalog written just before the Subscription may not have reached the cache.
    for scope in _catalog_namespaces(engine, namespace):
        for source in await engine.client.list(olm.CATALOG_SOURCE, scope):
            engine.cache.assume(source)
    return _solve(engine, namespace, subscriptions)


def _solve(engine: Engine, namespace: str, subscriptions: list[Object]) -> Resolution:
    try:
        sources = [engine.catalogs.source(key_of(s)) for s in visible_sources(engine, namespace)]
    except OlmkitError as error:
        return Resolution(error=str(error))
    installed = [csv for csv in engine.csvs(namespace) if not is_terminating(csv)]
    if rules.fails_forward(engine.group(namespace) or {}):
        installed = [csv for csv in installed if not _is_replaced_by_failed(csv, installed)]
    return resolve(namespace, sources, subscriptions, installed)


def _is_replaced_by_failed(csv: Object, installed: list[Object]) -> bool:
    later = csvs.successors(csv, installed)
    return csvs.phase(csv) == "Replacing" and bool(later) and csvs.phase(later[-1]) == "Failed"
