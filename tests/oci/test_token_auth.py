"""Token services, and what a registry's refusals tell the user."""

import asyncio
import json

import pytest
from aiohttp import web

from olmkit.oci import transport
from olmkit.oci.options import RegistryOptions
from olmkit.oci.reference import Reference
from olmkit.oci.registry import CONFIG, IMAGE, Registries
from tests.oci.server import finding_of, inspect, push, serving
from tests.registry import write_auth_file


def want_tokens(server, allows=lambda scopes: True, extra="", then=None):
    """A token is the scopes that were asked for. Returns the list of what was asked."""
    asked = []

    async def first(request):
        if request.path == "/token":
            asked.append(request.query or await request.post())
            return web.json_response({"token": " ".join(asked[-1].getall("scope"))})
        scheme, *scopes = request.headers.get("Authorization", "none").split()
        if scheme == "Bearer" and allows(scopes):
            return await then(request) if then else None
        challenge = f'Bearer realm="http://{server.host}/token",service="test"'
        return web.Response(
            status=401, headers={"WWW-Authenticate": challenge + (extra if scopes else "")}
        )

    server.first = first
    return asked


@pytest.mark.parametrize(
    ("headers", "expected"),
    [
        (['Bearer Realm="a,b", scope="x:y:a,b"'], {"bearer": {"realm": "a,b", "scope": "x:y:a,b"}}),
        (["Negotiate", r'BASIC realm="a \"b\""'], {"negotiate": {}, "basic": {"realm": 'a "b"'}}),
        (["Basic realm=a, Bearer realm=b"], {"basic": {"realm": "a"}, "bearer": {"realm": "b"}}),
    ],
)
def test_challenges(headers, expected):
    assert transport.parse_challenges(headers) == expected


async def test_a_password_buys_a_token_that_no_redirect_carries_away(server, tmp_path):
    write_auth_file(tmp_path / "auth.json", server.host, "a", "b")
    async with serving() as storage:
        storage.store = server.store

        async def redirect(request):
            if "/blobs/" in request.path:
                target = f"http://{storage.host}{request.path}?sig=a%2Fb%7e"
                return web.Response(status=307, headers={"Location": target})
            return None

        asked = want_tokens(server, then=redirect)
        await inspect(server.image)
    assert asked == [{"service": "test", "scope": "repository:team/app:pull", "account": "a"}]
    assert server.requests("/token")[0].headers["Authorization"] == "Basic YTpi"
    [stored] = storage.seen
    assert "Authorization" not in stored.headers
    assert stored.raw_path.endswith("?sig=a%2Fb%7e")


async def test_an_identity_token_is_exchanged_by_post(server, tmp_path):
    auths = {server.host: {"identitytoken": "long"}}
    (tmp_path / "auth.json").write_text(json.dumps({"auths": auths}))
    asked = want_tokens(server)
    await inspect(server.image)
    assert [form["refresh_token"] for form in asked] == ["long"]
    assert server.requests("/token")[0].method == "POST"


async def test_requests_share_a_token_until_it_expires(server, monkeypatch):
    asked, reference = want_tokens(server), Reference.parse(server.image)
    async with Registries(RegistryOptions(use_http=True)) as client:
        await asyncio.gather(*(client.get_manifest(reference) for _ in range(5)))
        assert len(asked) == 1
        later = transport.monotonic() + 60
        monkeypatch.setattr(transport, "monotonic", lambda: later)
        await asyncio.gather(*(client.get_manifest(reference) for _ in range(5)))
    assert len(asked) == 2


async def test_a_scope_that_the_registry_misses_is_added(server):
    extra = ',error="insufficient_scope",scope="repository:base:pull"'
    asked = want_tokens(server, lambda scopes: "repository:base:pull" in scopes, extra)
    await inspect(server.image)
    assert asked[-1].getall("scope") == ["repository:team/app:pull", "repository:base:pull"]


async def test_a_push_never_asks_for_a_token_that_can_only_pull(server):
    asked = want_tokens(server)
    await push(f"{server.image}:new")
    assert [it["scope"] for it in asked] == ["repository:team/app:pull,push"]


@pytest.mark.parametrize("helper", [{"credsStore": "absent"}, {"credsStore": "failing"}])
async def test_a_broken_helper_matters_only_for_a_private_image(
    server, tmp_path, monkeypatch, helper
):
    (tmp_path / "docker-credential-failing").write_text("#!/bin/sh\nexit 1\n")
    (tmp_path / "docker-credential-failing").chmod(0o755)
    monkeypatch.setenv("PATH", str(tmp_path))
    (tmp_path / "auth.json").write_text(json.dumps(helper))
    want_tokens(server)
    assert (await inspect(server.image)).platforms == ["linux/amd64"]
    want_tokens(server, lambda scopes: False)
    message = (await finding_of(inspect(server.image))).message
    assert f"docker-credential-{helper['credsStore']}" in message


@pytest.mark.parametrize(
    ("part", "status", "error", "shown"),
    [
        ("manifests", 400, {"message": "invalid", "detail": {"message": "no Env"}}, "no Env"),
        ("manifests", 400, {"code": "TAG_INVALID", "detail": "it is immutable"}, "it is immutable"),
        ("uploads", 404, {"code": "NAME_UNKNOWN"}, "Create the repository team/app"),
        ("uploads", 403, {"message": "hunter2 is over quota"}, "*** is over quota"),
    ],
)
async def test_a_refused_push_gives_the_registrys_reason(
    server, tmp_path, part, status, error, shown
):
    async def refuse(request):
        if part in request.path:
            return web.json_response({"errors": [error]}, status=status)
        return None

    write_auth_file(tmp_path / "auth.json", server.host, "a", "hunter2")
    want_tokens(server, then=refuse)
    finding = await finding_of(push(server.image))
    assert shown in " ".join([*finding.evidence, finding.remedy])


async def test_an_index_gives_the_wanted_platform(server):
    images = []
    for architecture in ("arm64", "amd64"):
        platform = {"os": "linux", "architecture": architecture}
        manifest = {"schemaVersion": 2, "config": server.add(CONFIG, platform), "layers": []}
        images.append(server.add(IMAGE, manifest, platform=platform))
    server.store["latest"] = json.dumps({"schemaVersion": 2, "manifests": images}).encode()
    found = await inspect(server.image)
    assert found.config["architecture"] == "amd64"
    assert found.platforms == ["linux/amd64", "linux/arm64"]
