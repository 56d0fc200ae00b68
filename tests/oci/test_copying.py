"""Copying images whose shapes or whose registries are awkward."""

import asyncio
import json
import os
from contextlib import nullcontext

import pytest
from aiohttp import web

from olmkit import events, files
from olmkit.oci.copying import Copy, copy_images
from olmkit.oci.folder import Folder
from olmkit.oci.options import RegistryOptions
from olmkit.oci.reference import Reference
from olmkit.oci.registry import IMAGE, INDEX, Registries, digest_of
from tests.oci.server import serving
from tests.support import command

DOCKER_IMAGE = "application/vnd.docker.distribution.manifest.v2+json"
DOCKER_LIST = "application/vnd.docker.distribution.manifest.list.v2+json"
LAYER = os.urandom(3 << 20)


@pytest.fixture
async def target():
    async with serving() as running:
        yield running


async def copy(source, destination, *names):
    """Each side is a server or a folder. The image is copied to each of the names."""
    options = RegistryOptions(use_http=True)
    is_folder = [isinstance(it, os.PathLike) for it in (source, destination)]
    hosts = [getattr(it, "host", "example.com") for it in (source, destination)]
    copies = [
        Copy(Reference(hosts[0], "team/app", "latest"), Reference(hosts[1], name, "latest"))
        for name in names or ["team/app"]
    ]
    async with (
        Folder(source) if is_folder[0] else Registries(options) as reader,
        Folder(destination) if is_folder[1] else Registries(options) as writer,
        writer.writing() if is_folder[1] else nullcontext(),
    ):
        await copy_images(reader, writer, copies)
    return [it.error for it in copies if it.error]


def puts(server, part="/"):
    return [it for it in server.requests(part) if it.method == "PUT"]


async def test_nested_indexes_of_both_formats_pass_through_a_folder(server, target, tmp_path):
    foreign = {"mediaType": "foreign", "digest": digest_of(b"absent"), "size": 6, "urls": ["u"]}
    docker = server.add(DOCKER_IMAGE, server.add_image(b"a", foreign) | {"mediaType": DOCKER_IMAGE})
    untyped = {key: it for key, it in server.add_image(b"b", b"").items() if key != "mediaType"}
    attestation = server.add(IMAGE, untyped, platform={"os": "unknown", "architecture": "unknown"})
    inner = {"schemaVersion": 2, "mediaType": DOCKER_LIST, "manifests": [docker]}
    listed = [server.add(DOCKER_LIST, inner), attestation, docker]
    server.store["latest"] = json.dumps(
        {"schemaVersion": 2, "manifests": listed}, indent=3
    ).encode()

    assert await copy(server, tmp_path / "kit") == await copy(tmp_path / "kit", target) == []

    assert target.store == server.store
    types = [request.content_type for request in puts(target)][-4:]
    assert types == [DOCKER_IMAGE, DOCKER_LIST, IMAGE, INDEX]


async def test_a_corrupt_layer_is_stored_nowhere(server, target, tmp_path):
    server.add_image(LAYER)
    server.store[digest_of(LAYER)] = bytes(len(LAYER))

    for destination in (target, tmp_path / "kit"):
        [error] = await copy(server, destination)
        assert f"{server.image}:latest: the registry sent content that does not match" in str(error)

    assert not target.store.keys() & {"latest", digest_of(LAYER)}
    assert [it for it in (tmp_path / "kit").rglob("*") if it.stat().st_size > 1 << 20] == []


async def test_an_upload_that_broke_is_begun_again(server, target):
    server.add_image(LAYER)
    answers = [502, 404]  # a registry that has kept a part refuses the same upload afterwards

    async def break_once(request):
        if request.query.get("digest") == digest_of(LAYER) and answers:
            await request.content.read(1000)
            return web.Response(status=answers.pop(0))
        return None

    target.first = break_once

    assert await copy(server, target) == []
    assert target.store[digest_of(LAYER)] == LAYER


@pytest.mark.parametrize("most_scopes", [1, 2])
async def test_a_mount_asks_for_both_repositories_and_may_be_declined(server, target, most_scopes):
    server.add_image(LAYER)
    scopes = []

    async def wants_a_token(request):
        if request.path == "/token":
            scopes.append(request.query.getall("scope"))
            status = 400 if len(scopes[-1]) > most_scopes else 200
            return web.json_response({"token": "t"}, status=status)
        if "Authorization" not in request.headers:
            challenge = {"WWW-Authenticate": f'Bearer realm="http://{target.host}/token"'}
            return web.Response(status=401, headers=challenge)
        return web.Response(status=404) if request.method == "HEAD" else None

    target.first = wants_a_token

    assert await copy(server, target, "one", "two") == []
    assert len(puts(target, "one/blobs")) == len(puts(target, "two/blobs")) == 2
    assert {"repository:two:pull,push", "repository:one:pull"} in map(set, scopes)


async def test_a_manifest_is_sent_again_if_the_registry_has_lost_sight_of_a_part(server, target):
    server.add_image(b"layer")
    errors = [{"code": "MANIFEST_BLOB_UNKNOWN"}]

    async def refuses_once(request):
        if errors and request.method == "PUT" and "manifests" in request.path:
            return web.json_response({"errors": [errors.pop()]}, status=400)
        return None

    target.first = refuses_once

    assert await copy(server, target) == errors == []
    assert target.store == server.store


async def test_each_login_goes_only_to_its_own_registry(server, target, tmp_path, monkeypatch):
    server.add_image(LAYER)
    logins = {server.host: "YTpzb3VyY2U=", target.host: "Yjp0YXJnZXQ="}
    auths = {host: {"auth": login} for host, login in logins.items()}
    (tmp_path / "auth.json").write_text(json.dumps({"auths": auths}))
    monkeypatch.setenv("REGISTRY_AUTH_FILE", str(tmp_path / "auth.json"))

    async def guards(request):
        if "Authorization" not in request.headers:
            return web.Response(status=401, headers={"WWW-Authenticate": "Basic realm=x"})
        if request.method == "GET" and "/blobs/" in request.path:
            return web.Response(status=307, headers={"Location": f"{elsewhere}{request.path}"})
        return None

    async with serving() as storage:
        elsewhere, storage.store = f"http://{storage.host}", server.store
        server.first = target.first = guards
        assert await copy(server, target) == []

    for it in (server, target, storage):
        sent = {request.headers.get("Authorization") for request in it.seen} - {None}
        assert sent == ({f"Basic {logins[it.host]}"} if it is not storage else set())
    assert storage.seen


async def test_a_registry_that_changes_a_manifest_fails_the_copy(server, target):
    async def converts(request):
        changed = web.Response(status=201, headers={"Docker-Content-Digest": digest_of(b"other")})
        return changed if request.method == "PUT" and "manifests" in request.path else None

    target.first = converts

    assert "the registry changed the manifest" in str(*await copy(server, target))


async def test_a_killed_run_leaves_no_image_and_the_next_goes_on(server, tmp_path):
    server.add_image(b"small", LAYER)
    kit, is_stalled, is_over = tmp_path / "kit", asyncio.Event(), asyncio.Event()
    config = {"apiVersion": "mirror.openshift.io/v2alpha1", "kind": "ImageSetConfiguration"}
    config["mirror"] = {"additionalImages": [{"name": server.image}]}
    (tmp_path / "set.yaml").write_text(json.dumps(config))
    words = command("mirror", "--config", tmp_path / "set.yaml", f"file://{kit}", "--use-http")

    async def stalls(request):
        if not request.path.endswith(digest_of(LAYER)):
            return None
        reply = web.StreamResponse()
        await reply.prepare(request)
        await reply.write(LAYER[: 1 << 20])
        is_stalled.set()
        await is_over.wait()
        return reply

    server.first = stalls
    first = await asyncio.create_subprocess_exec(*words)
    while [len([*kit.glob(f"blobs/*/{it}")]) for it in ("[!.]*", files.DRAFTS)] != [2, 1]:
        assert first.returncode is None
        await asyncio.sleep(0.02)
    await is_stalled.wait()
    server.first, server.seen, is_waiting = None, [], asyncio.Event()
    with events.listen(lambda _: is_waiting.set()):
        second = asyncio.create_task(copy(server, kit))
        await is_waiting.wait()
    assert (server.seen, json.loads((kit / "index.json").read_text())["manifests"]) == ([], [])
    first.kill()
    await first.wait()
    is_over.set()

    assert await second == []

    assert [it.path[-71:] for it in server.requests("/blobs/")] == [digest_of(LAYER)]
    assert not [*kit.rglob(files.DRAFTS)]
