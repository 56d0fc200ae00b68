"""A registry in memory, for the manners of hosted registries that docker-registry cannot show."""

import json
from contextlib import asynccontextmanager

import pytest
from aiohttp import web
from aiohttp.test_utils import RawTestServer

from olmkit.oci import image
from olmkit.oci.failures import RegistryError
from olmkit.oci.options import RegistryOptions
from olmkit.oci.registry import CONFIG, GZIP_LAYER, IMAGE, Registries, digest_of


class Server:
    """`first(request)` may answer before the registry does. `seen` lists the requests."""

    def __init__(self):
        self.store, self.seen, self.first, self.host = {}, [], None, ""

    @property
    def image(self):
        return f"{self.host}/team/app"

    def add(self, media_type, content, **more):
        content = content if isinstance(content, bytes) else json.dumps(content).encode()
        self.store[digest_of(content)] = content
        return {"mediaType": media_type, "digest": digest_of(content), "size": len(content), **more}

    def add_image(self, *layers, config=None):
        """Tag an image as `latest`. A layer is its bytes, or a descriptor."""
        manifest = {
            "schemaVersion": 2,
            "mediaType": IMAGE,
            "config": self.add(CONFIG, config or {"os": "linux", "architecture": "amd64"}),
            "layers": [self.add(GZIP_LAYER, it) if isinstance(it, bytes) else it for it in layers],
        }
        self.store["latest"] = json.dumps(manifest).encode()
        return manifest

    def requests(self, part):
        return [request for request in self.seen if part in request.path]

    async def answer(self, request):
        self.seen.append(request)
        if self.first and (reply := await self.first(request)) is not None:
            return reply
        name = request.query.get("digest") or request.path.rpartition("/")[2]
        if request.method == "POST":
            return web.Response(status=202, headers={"Location": f"{request.path}1"})
        if request.method == "PUT":
            self.store[name] = await request.content.read()
            return web.Response(status=201)
        if request.path == "/v2/" or name in self.store:
            return web.Response(body=self.store.get(name, b"{}"))
        return web.Response(status=404)


@asynccontextmanager
async def serving(tls=None):
    server = Server()
    listener = RawTestServer(server.answer)
    await listener.start_server(ssl=tls)
    server.host = f"127.0.0.1:{listener.port}"
    try:
        yield server
    finally:
        await listener.close()


async def inspect(name, **options):
    async with Registries(RegistryOptions(**options or {"use_http": True})) as client:
        return await image.inspect(client, name)


async def push(name, **options):
    async with Registries(RegistryOptions(**options or {"use_http": True})) as client:
        return await image.push(client, name, {"a": b"1"}, labels={})


async def finding_of(operation):
    with pytest.raises(RegistryError) as caught:
        await operation
    [finding] = caught.value.findings
    return finding
