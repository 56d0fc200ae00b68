"""Serves PackageManifests on loopback, to an API server on the same machine and to nobody else."""

import asyncio
import base64
import socket
import ssl
import tempfile
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from aiohttp import web

from olmkit.api import graph
from olmkit.api import kinds as olm
from olmkit.catalog import schemas
from olmkit.catalog.model import CatalogBundle, CatalogPackage, Channel
from olmkit.catalog.render.blobs import metadata_of
from olmkit.diagnosis.snapshot.packages import WITH_EDGES, package_manifests
from olmkit.engine import pki
from olmkit.engine.v0 import meta
from olmkit.engine.v0.controller import Engine
from olmkit.engine.v0.setup import GLOBAL_NAMESPACE
from olmkit.errors import OlmkitError
from olmkit.kube import kinds
from olmkit.kube.watch import Selection, watching
from olmkit.objects import Object, dig, labels_of, name_of, namespace_of, parse_selector, selects
from olmkit.registry_api.bundles import deprecation
from olmkit.semver import Version

_KIND = olm.PACKAGE_MANIFEST
_SERVICE = "packageserver-service"
_ENGINE = web.AppKey("engine", Engine)
_DESCRIBED = (
    "annotations",
    "description",
    "displayName",
    "installModes",
    "keywords",
    "links",
    "maintainers",
    "maturity",
    "minKubeVersion",
    "provider",
)
_API_FIELDS = ("name", "group", "version", "kind", "displayName", "description")


async def serve(engine: Engine) -> None:
    """Register the API, and answer until cancelled."""
    authority = pki.KeyPair.authority("olmkit-packages")
    tls = _tls(authority, await _front_proxy_authority(engine))
    runner = web.AppRunner(_application(engine), access_log=None, shutdown_timeout=0.1)
    await runner.setup()
    try:
        listener = socket.create_server(("127.0.0.1", 0))
        await web.SockSite(runner, listener, ssl_context=tls).start()
        for obj in _registration(listener.getsockname()[1], authority):
            await engine.client.apply(obj)
        await asyncio.Future()
    finally:
        await runner.cleanup()


async def _front_proxy_authority(engine: Engine) -> str:
    """What signs the certificate with which the API server calls aggregated APIs."""
    where = kinds.CONFIG_MAP, "extension-apiserver-authentication", "kube-system"
    field = "data", "requestheader-client-ca-file"
    async with watching(engine.client, Selection.named(*where)) as view:
        await view.until(lambda: dig(view.get(*where), *field))
        return str(dig(view.get(*where), *field))


def _tls(authority: pki.KeyPair, clients: str) -> ssl.SSLContext:
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.verify_mode = ssl.CERT_REQUIRED
    context.load_verify_locations(cadata=clients)
    pair = authority.issue(_SERVICE, hosts=(f"{_SERVICE}.{GLOBAL_NAMESPACE}.svc",))
    with tempfile.TemporaryDirectory() as folder:  # the ssl module takes a key only from a file
        Path(folder, "pair.pem").write_bytes(pair.pem)
        context.load_cert_chain(Path(folder, "pair.pem"))
    return context


def _registration(port: int, authority: pki.KeyPair) -> list[Object]:
    """Endpoints cannot be on loopback, but an external name can."""
    external = {"type": "ExternalName", "externalName": "127.0.0.1"}
    spec = {
        "group": _KIND.group,
        "version": "v1",
        "groupPriorityMinimum": 2000,
        "versionPriority": 15,
        "service": {"namespace": GLOBAL_NAMESPACE, "name": _SERVICE, "port": port},
        "caBundle": base64.b64encode(authority.certificate_pem).decode(),
    }
    return [
        kinds.SERVICE.new(_SERVICE, GLOBAL_NAMESPACE, spec=external),
        kinds.API_SERVICE.new(f"v1.{_KIND.group}", spec=spec),
    ]


def _application(engine: Engine) -> web.Application:
    root = f"/apis/{_KIND.api_version}"
    namespaced = f"{root}/namespaces/{{namespace}}/{_KIND.plural}"
    application = web.Application()
    application[_ENGINE] = engine
    application.router.add_get(root, _discover)
    application.router.add_get(f"{root}/{_KIND.plural}", _list)
    application.router.add_get(namespaced, _list)
    application.router.add_get(f"{namespaced}/{{name}}", _get)
    return application


async def _discover(_: web.Request) -> web.Response:
    names = {"name": _KIND.plural, "singularName": _KIND.name.lower(), "kind": _KIND.name}
    resource = names | {"namespaced": True, "verbs": ["get", "list"]}
    listing = {"groupVersion": _KIND.api_version, "resources": [resource]}
    return web.json_response({"apiVersion": "v1", "kind": "APIResourceList"} | listing)


async def _list(request: web.Request) -> web.Response:
    if request.query.get("watch") in ("1", "true"):
        return _failure(405, "MethodNotAllowed", f"watch is not supported on {_KIND.resource}")
    try:
        by_label = parse_selector(request.query.get("labelSelector", ""))
        by_field = parse_selector(request.query.get("fieldSelector", ""))
    except ValueError as error:
        return _failure(400, "BadRequest", str(error))
    items = []
    for item in _visible(request):
        fields = {"metadata.name": name_of(item), "metadata.namespace": namespace_of(item)}
        if selects(by_label, labels_of(item)) and selects(by_field, fields):
            items.append(item)
    listing = {"apiVersion": _KIND.api_version, "kind": f"{_KIND.name}List", "metadata": {}}
    return _answer(request, listing | {"items": items}, items)


async def _get(request: web.Request) -> web.Response:
    if item := next(_visible(request), None):
        return _answer(request, item, [item])
    name = request.match_info["name"]
    return _failure(404, "NotFound", f'{_KIND.resource} "{name}" not found', name)


def _visible(request: web.Request) -> Iterator[Object]:
    """A namespace sees its own catalogs, then the global ones, as if all were its own."""
    cache, catalogs = request.app[_ENGINE].cache, request.app[_ENGINE].catalogs
    namespace, name = request.match_info.get("namespace"), request.match_info.get("name")
    scopes = dict.fromkeys([namespace, GLOBAL_NAMESPACE]) if namespace else [None]
    for source in (each for scope in scopes for each in cache.all(olm.CATALOG_SOURCE, scope)):
        content = catalogs.current(source)
        if content and WITH_EDGES in request.query:
            for it in package_manifests(source, content.catalog):
                yield it | {"metadata": it["metadata"] | _metadata(source)}
            continue
        for key, package in sorted(content.catalog.packages.items()) if content else ():
            with suppress(OlmkitError):  # one unreadable package must not hide the others
                if name in (None, key) and (item := _manifest(source, package, namespace)):
                    yield item


def _answer(request: web.Request, document: Object, items: list[Object]) -> web.Response:
    if "as=Table" not in request.headers.get("Accept", ""):
        return web.json_response(document)
    columns = [{"name": name, "type": "string"} for name in ("Name", "Catalog", "Age")]
    columns[0]["format"] = "name"
    partial = {"apiVersion": "meta.k8s.io/v1", "kind": "PartialObjectMetadata"}
    rows = [
        {
            "cells": [name_of(item), item["status"]["catalogSourceDisplayName"], _age(item)],
            "object": partial | {"metadata": item["metadata"]},
        }
        for item in items
    ]
    table = {"apiVersion": "meta.k8s.io/v1", "kind": "Table", "metadata": {}}
    return web.json_response(table | {"columnDefinitions": columns, "rows": rows})


def _age(item: Object) -> str:
    seconds = int(meta.seconds_since(item["metadata"]["creationTimestamp"]))
    for unit, size in (("d", 86400), ("h", 3600), ("m", 60)):
        if seconds >= 2 * size:
            return f"{seconds // size}{unit}"
    return f"{seconds}s"


def _failure(code: int, reason: str, message: str, name: str = "") -> web.Response:
    status = {"apiVersion": "v1", "kind": "Status", "status": "Failure", "code": code}
    details = {"reason": reason, "message": message, "details": {"name": name}}
    return web.json_response(status | details, status=code)


def _manifest(source: Object, package: CatalogPackage, namespace: str | None) -> Object | None:
    """None for a package in which no channel has a head."""
    channels = [_channel(package, channel) for _, channel in sorted(package.channels.items())]
    usable = [channel for channel in channels if channel]
    if not usable:
        return None
    default = next((each for each in usable if each["name"] == package.default_channel), usable[0])
    status = {
        "catalogSource": name_of(source),
        "catalogSourceDisplayName": source["spec"].get("displayName", ""),
        "catalogSourcePublisher": source["spec"].get("publisher", ""),
        "catalogSourceNamespace": namespace_of(source),
        "packageName": package.name,
        "provider": default["currentCSVDesc"].get("provider", {}),
        "defaultChannel": default["name"],
        "channels": usable,
    } | _notice(package, schemas.PACKAGE)
    namespace = namespace or namespace_of(source)
    return _KIND.new(package.name, namespace, metadata=_metadata(source), spec={}, status=status)


def _metadata(source: Object) -> Object:
    return {
        "labels": {"catalog": name_of(source), "catalog-namespace": namespace_of(source)},
        "creationTimestamp": source["metadata"]["creationTimestamp"],
    }


def _channel(package: CatalogPackage, channel: Channel) -> Object | None:
    heads = graph.heads(channel.entries)
    if len(heads) != 1 or heads[0].name not in package.bundles:
        return None
    bundles = [package.bundles[it.name] for it in channel.entries if it.name in package.bundles]
    bundles.sort(key=lambda bundle: bundle.version or Version.parse("0.0.0"), reverse=True)
    return {
        "name": channel.name,
        "currentCSV": heads[0].name,
        "currentCSVDesc": _description(package.bundles[heads[0].name]),
        "entries": [
            {"name": bundle.name, "version": str(bundle.version or "")}
            | _notice(package, schemas.BUNDLE, bundle.name)
            for bundle in bundles
        ],
    } | _notice(package, schemas.CHANNEL, channel.name)


def _description(bundle: CatalogBundle) -> Object:
    summary = next(iter(bundle.values(schemas.CSV_METADATA)), None)
    summary = summary or metadata_of(bundle.csv() or {})["value"]

    def apis(field: str) -> Object:
        return {
            relation: [{key: api[key] for key in _API_FIELDS if key in api} for api in listed]
            for relation in ("owned", "required")
            if (listed := dig(summary, field, relation))
        }

    return {field: summary[field] for field in _DESCRIBED if summary.get(field)} | {
        "version": str(bundle.version or ""),
        "customresourcedefinitions": apis("crdDescriptions"),
        "apiservicedefinitions": apis("apiServiceDefinitions"),
    }


def _notice(package: CatalogPackage, schema: str, name: str = "") -> Object:
    found = deprecation(package, schema, name)
    return {"deprecation": found} if found else {}
