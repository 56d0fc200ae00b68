"""The operators that OLM v1 has installed, and those that it could."""

from collections.abc import Sequence
from dataclasses import replace

from olmkit import events
from olmkit.api import pins, v1
from olmkit.catalog import schemas
from olmkit.catalog.model import CatalogPackage
from olmkit.diagnosis.v1.failures import failure_of
from olmkit.errors import OlmkitError
from olmkit.kube import kinds, readiness
from olmkit.kube.client import Client
from olmkit.objects import Object, condition, condition_holds, is_terminating, name_of
from olmkit.oci.options import RegistryOptions
from olmkit.oci.registry import Registries
from olmkit.operators.listing import Available, Installed
from olmkit.operators.v1 import catalogs, state
from olmkit.operators.v1.state import Api
from olmkit.resolver.v1 import resolve as resolver
from olmkit.resolver.v1.resolve import Request, Source
from olmkit.semver import Version


async def list_installed(
    client: Client, namespace: str | None, registry: RegistryOptions | None = None
) -> list[Installed]:
    """Those of one namespace or, with None, of all."""
    api, found = await Api.read(client), await client.list(v1.CLUSTER_EXTENSION)
    found = [it for it in found if namespace in (None, v1.install_namespace(it))]
    owned = {v1.OWNER_KIND: v1.CLUSTER_EXTENSION.name}
    deployments = await client.list(kinds.DEPLOYMENT, namespace, labels=owned) if found else []
    upgrades = await _held_back(client, api, [it for it in found if _is_pinned(it)], registry)
    rows = (describe(it, deployments, upgrades.get(name_of(it))) for it in found)
    return sorted(rows, key=lambda row: (row.namespace, row.package))


async def list_available(
    client: Client, registry: RegistryOptions | None = None
) -> list[Available]:
    api = await Api.read(client)
    sources = await _served(client, api, await client.list(v1.CLUSTER_CATALOG), (), registry)
    rows = (
        _offered(it, source.name) for source in sources for it in source.catalog.packages.values()
    )
    return sorted(filter(None, rows), key=lambda row: (row.package, row.catalog))


def describe(extension: Object, deployments: Sequence[Object], upgrade: str | None) -> Installed:
    own = [it for it in deployments if v1.owner(it) == name_of(extension)]
    problem, pinned = _problem(extension, own), _is_pinned(extension)
    return Installed(
        v1.install_namespace(extension),
        v1.package(extension),
        csv=v1.installed_bundle(extension) or None,
        version=v1.installed_version(extension) or None,
        phase=condition(extension, v1.PROGRESSING).get("reason"),
        healthy=problem is None,
        problem=problem,
        upgrade=upgrade,
        catalog=state.selected_catalog(extension),
        channel=",".join(Request.of(extension).channels) or None,
        approval="Manual" if pinned else "Automatic",
        pinned=pinned,
        deprecations=state.deprecations(extension),
        olm="v1",
    )


def _is_pinned(extension: Object) -> bool:
    return state.is_pin(Request.of(extension).version)


def _problem(extension: Object, deployments: Sequence[Object]) -> str | None:
    if is_terminating(extension):
        return "it is being removed"
    if failure := failure_of(extension):
        return failure.summary
    if not v1.installed_bundle(extension):
        return "it has no bundle yet"
    if unfinished := pins.unfinished(extension):
        return unfinished.message
    return next(filter(None, map(readiness.describe, deployments)), None)


async def _held_back(
    client: Client, api: Api, pinned: Sequence[Object], registry: RegistryOptions | None
) -> dict[str, str]:
    """By extension, the bundle that v1 would take without the pin."""
    known = await client.list(v1.CLUSTER_CATALOG) if pinned else []
    used = [it for it in known if any(v1.selects_catalog(one, it) for one in pinned)]
    try:
        sources = await _served(client, api, used, list(map(v1.package, pinned)), registry)
    except OlmkitError as error:
        events.note(f"Upgrades are not shown: {error}")
        return {}
    found: dict[str, str] = {}
    for extension in pinned:
        names = {name_of(it) for it in used if v1.selects_catalog(extension, it)}
        if version := Version.try_parse(v1.installed_version(extension)):
            installed = resolver.Installed(v1.installed_bundle(extension), version)
            request = replace(Request.of(extension), version="")
            answer = resolver.resolve(
                request, [it for it in sources if it.name in names], installed
            )
            found |= {name_of(extension): bundle for bundle in answer.install}
    return found


async def _served(
    client: Client,
    api: Api,
    known: Sequence[Object],
    packages: Sequence[str],
    registry: RegistryOptions | None,
) -> list[Source]:
    serving = []
    for catalog in catalogs.selected(known, {}):
        if condition_holds(catalog, v1.SERVING):
            serving.append(catalog)
        else:
            events.note(f"Catalog {name_of(catalog)} is left out, since it is not served")
    async with Registries(registry or RegistryOptions()) as registries:
        return await catalogs.read(client, api, registries, serving, packages)


def _offered(package: CatalogPackage, catalog: str) -> Available | None:
    versions, members = package.versions, {}
    for name in sorted(package.channels, key=lambda name: (name != package.default_channel, name)):
        listed = (it.name for it in package.channels[name].entries if it.name in versions)
        members[name] = sorted(
            listed, key=lambda it: resolver.precedence(versions[it]), reverse=True
        )
    if not (heads := [names[0] for names in members.values() if names]):
        return None
    notices = [
        message
        for (schema, name), message in package.deprecations.items()
        if schema != schemas.BUNDLE or name in heads
    ]
    channels = {name: [str(versions[it]) for it in names] for name, names in members.items()}
    return Available(package.name, catalog, str(versions[heads[0]]), channels, notices, "v1")
