"""Serves PackageManifests on loopback, to an API server on the same machine and to nobody else."""

import asyncio
import base64
import socket
import ssl
import tempfile
from datetime import UTC, datetime
from pathlib import Path

from aiohttp import web

from olmkit.api import kinds as olm
from olmkit.engine import pki
from olmkit.engine.packageserver.manifests import manifest
from olmkit.engine.v0.controller import Engine
from olmkit.engine.v0.setup import GLOBAL_NAMESPACE
from olmkit.errors import OlmkitError
from olmkit.kube import kinds
from olmkit.kube.watch import Selection, watching
from olmkit.objects import Object, dig, labels_of, name_of, namespace_of, parse_selector, selects

_KIND = olm.PACKAGE_MANIFEST
_SERVICE = "packageserver-service"


async def serve(engine: Engine) -> None:
    """Register the API, and answer until cancelled."""
    authority = pki.KeyPair.authority("olmkit-packages")
    tls = _tls(authority, await _front_proxy_authority(engine))
    runner = web.AppRunner(_Api(engine).application(), access_log=None, shutdown_timeout=0.1)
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
    name = "extension-apiserver-authentication"
    async with watching(
        engine.client, Selection.named(kinds.CONFIG_MAP, name, "kube-system")
    ) as view:

        def published() -> str:
            found = view.get(kinds.CONFIG_MAP, name, "kube-system")
            return str(dig(found, "data", "requestheader-client-ca-file", default=""))

        await view.until(published)
        return published()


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


class _Api:
    def __init__(self, engine: Engine) -> None:
        self._engine = engine

    def application(self) -> web.Application:
        root = f"/apis/{_KIND.api_version}"
        namespaced = f"{root}/namespaces/{{namespace}}/{_KIND.plural}"
        application = web.Application()
        application.router.add_get(root, self._discover)
        application.router.add_get(f"{root}/{_KIND.plural}", self._list)
        application.router.add_get(namespaced, self._list)
        application.router.add_get(f"{namespaced}/{{name}}", self._get)
        return application

    async def _discover(self, _: web.Request) -> web.Response:
        resource = {
            "name": _KIND.plural,
            "singularName": _KIND.name.lower(),
            "kind": _KIND.name,
            "namespaced": True,
            "verbs": ["get", "list"],
        }
        listing = {"groupVersion": _KIND.api_version, "resources": [resource]}
        return web.json_response({"apiVersion": "v1", "kind": "APIResourceList"} | listing)

    async def _list(self, request: web.Request) -> web.Response:
        if request.query.get("watch") in ("1", "true"):
            return _failure(405, "MethodNotAllowed", f"watch is not supported on {_KIND.resource}")
        try:
            by_label = parse_selector(request.query.get("labelSelector", ""))
            by_field = parse_selector(request.query.get("fieldSelector", ""))
        except ValueError as error:
            return _failure(400, "BadRequest", str(error))
        items = [
            item
            for item in self._visible(request)
            if selects(by_label, labels_of(item))
            and selects(
                by_field, {"metadata.name": name_of(item), "metadata.namespace": namespace_of(item)}
            )
        ]
        listing = {"apiVersion": _KIND.api_version, "kind": f"{_KIND.name}List", "metadata": {}}
        return _answer(request, listing | {"items": items}, items)

    async def _get(self, request: web.Request) -> web.Response:
        if items := self._visible(request)[:1]:
            return _answer(request, items[0], items)
        return _failure(
            404,
            "NotFound",
            f'{_KIND.resource} "{request.match_info["name"]}" not found',
            request.match_info["name"],
        )

    def _visible(self, request: web.Request) -> list[Object]:
        """A namespace sees its own catalogs, then the global ones, as if all were its own."""
        cache, catalogs = self._engine.cache, self._engine.catalogs
        namespace, name = request.match_info.get("namespace"), request.match_info.get("name")
        scopes = dict.fromkeys([namespace, GLOBAL_NAMESPACE]) if namespace else [None]
        items = []
        for source in (each for scope in scopes for each in cache.all(olm.CATALOG_SOURCE, scope)):
            content = catalogs.current(source)
            for key, package in sorted(content.catalog.packages.items()) if content else ():
                try:
                    item = manifest(source, package) if name in (None, key) else None
                except OlmkitError:
                    continue  # one unreadable package must not hide the others
                if item:
                    item["metadata"]["namespace"] = namespace or namespace_of(source)
                    items.append(item)
        return items


def _answer(request: web.Request, document: Object, items: list[Object]) -> web.Response:
    if "as=Table" not in request.headers.get("Accept", ""):
        return web.json_response(document)
    columns = [{"name": name, "type": "string"} for name in ("Name", "Catalog", "Age")]
    columns[0]["format"] = "name"
    rows = [
        {
            "cells": [name_of(item), item["status"]["catalogSourceDisplayName"], _age(item)],
            "object": {
                "apiVersion": "meta.k8s.io/v1",
                "kind": "PartialObjectMetadata",
                "metadata": item["metadata"],
            },
        }
        for item in items
    ]
    table = {"apiVersion": "meta.k8s.io/v1", "kind": "Table", "metadata": {}}
    return web.json_response(table | {"columnDefinitions": columns, "rows": rows})


def _age(item: Object) -> str:
    created = datetime.fromisoformat(item["metadata"]["creationTimestamp"])
    seconds = int((datetime.now(UTC) - created).total_seconds())
    units = (("d", 86400), ("h", 3600), ("m", 60))
    return next(
        (f"{seconds // size}{unit}" for unit, size in units if seconds >= 2 * size), f"{seconds}s"
    )


def _failure(code: int, reason: str, message: str, name: str = "") -> web.Response:
    status = {"apiVersion": "v1", "kind": "Status", "status": "Failure", "code": code}
    details = {"reason": reason, "message": message, "details": {"name": name}}
    return web.json_response(status | details, status=code)
