"""Token services, redirects and indexes, which docker-registry cannot show on its own."""

import json

import pytest
from aiohttp import web
from aiohttp.test_utils import TestServer as Server

from olmkit.oci import image
from olmkit.oci.options import RegistryOptions
from olmkit.oci.registry import CONFIG, IMAGE, Registries, digest_of
from tests.registry import write_auth_file


def stored(store, media_type, document, **more):
    content = json.dumps(document).encode()
    store[digest_of(content)] = content
    return {"mediaType": media_type, "digest": digest_of(content), "size": len(content), **more}


@pytest.fixture
async def registry():
    """It throttles once, wants a token, and keeps blobs on another origin. Yields its requests."""
    store, seen, images = {}, [], []
    for architecture in ("arm64", "amd64"):
        platform = {"os": "linux", "architecture": architecture}
        manifest = {"schemaVersion": 2, "config": stored(store, CONFIG, platform), "layers": []}
        images.append(stored(store, IMAGE, manifest, platform=platform))
    store["latest"] = json.dumps({"schemaVersion": 2, "manifests": images}).encode()

    async def answer(request):
        area, name = request.path.split("/")[-2:]
        authorization = request.headers.get("Authorization")
        seen.append((area, authorization, dict(request.query) or dict(await request.post())))
        if len(seen) == 1:
            return web.Response(status=429, headers={"Retry-After": "0"})
        if area == "auth":
            return web.json_response({"token": "pass"})
        if area != "cdn" and authorization != "Bearer pass":
            challenge = f'Bearer realm="{front.make_url("/auth/token")}",service="test"'
            return web.Response(status=401, headers={"WWW-Authenticate": challenge})
        if area == "blobs":
            raise web.HTTPTemporaryRedirect(cdn.make_url(f"/cdn/{name}"))
        return web.Response(body=store[name])

    def server():
        app = web.Application()
        app.router.add_route("*", "/{path:.*}", answer)
        return Server(app)

    async with server() as front, server() as cdn:
        yield f"127.0.0.1:{front.port}", seen


async def inspect(host):
    async with Registries(RegistryOptions(use_http=True)) as client:
        return await image.inspect(client, f"{host}/team/app")


async def test_a_password_buys_a_token_that_no_redirect_carries_away(registry, tmp_path):
    host, seen = registry
    write_auth_file(tmp_path / "auth.json", host, "a", "b")
    found = await inspect(host)
    assert ("auth", "Basic YTpi", {"service": "test", "scope": "repository:team/app:pull"}) in seen
    assert seen[-1] == ("cdn", None, {})
    assert found.config["architecture"] == "amd64"
    assert found.platforms == ["linux/amd64", "linux/arm64"]


async def test_an_identity_token_is_exchanged_by_post(registry, tmp_path):
    host, seen = registry
    (tmp_path / "auth.json").write_text(json.dumps({"auths": {host: {"identitytoken": "long"}}}))
    await inspect(host)
    assert [form["refresh_token"] for area, _, form in seen if area == "auth"] == ["long"]


async def test_a_body_that_is_cut_off_once_is_fetched_again():
    store, cut = {}, set()
    config = stored(store, CONFIG, {"os": "linux", "architecture": "amd64"})
    store["latest"] = json.dumps({"schemaVersion": 2, "config": config}).encode()

    async def answer(request):
        name = request.path.rpartition("/")[2]
        if name in cut:
            return web.Response(body=store[name])
        cut.add(name)
        reply = web.StreamResponse(headers={"Content-Length": str(len(store[name]))})
        await reply.prepare(request)
        await reply.write(store[name][:10])
        request.transport.close()
        return reply

    app = web.Application()
    app.router.add_get("/{path:.*}", answer)
    async with Server(app) as server:
        assert (await inspect(f"127.0.0.1:{server.port}")).platforms == ["linux/amd64"]
    assert cut == store.keys()
