"""Copying images whose shapes or whose registries are awkward."""

import asyncio
import json
import os
from contextlib import ExitStack

import pytest
from aiohttp import web

from olmkit import files
from olmkit.oci.copying import Copy, copy_images
from olmkit.oci.failures import RegistryError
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
    ):
        with ExitStack() as stack:
            if is_folder[1]:
                stack.enter_context(writer.writing())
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


async def test_a_mount_asks_for_both_repositories_and_may_be_declined(server, target):
    server.add_image(LAYER)
    scopes = []

    async def wants_a_token(request):
        if request.path == "/token":
            scopes.append(request.query.getall("scope"))
            return web.json_response({"token": "t"})
        if "Authorization" not in request.headers:
            challenge = {"WWW-Authenticate": f'Bearer realm="http://{target.host}/token"'}
            return web.Response(status=401, headers=challenge)
        return web.Response(status=404) if request.method == "HEAD" else None

    target.first = wants_a_token

    assert await copy(server, target, "one", "two") == []
    assert len(puts(target, "one/blobs")) == len(puts(target, "two/blobs")) == 2
    assert {"repository:two:pull,push", "repository:one:pull"} in map(set, scopes)


async def test_a_registry_that_changes_a_manifest_fails_the_copy(server, target):
    async def converts(request):
        changed = web.Response(status=201, headers={"Docker-Content-Digest": digest_of(b"other")})
        return changed if request.method == "PUT" and "manifests" in request.path else None

    target.first = converts

    assert "the registry changed the manifest" in str(*await copy(server, target))


async def test_a_killed_run_leaves_no_image_and_the_next_goes_on(server, tmp_path):
    server.add_image(b"small", LAYER)
    kit, is_over = tmp_path / "kit", asyncio.Event()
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
        await is_over.wait()
        return reply

    server.first = stalls
    first = await asyncio.create_subprocess_exec(*words)
    while [len([*kit.glob(f"blobs/*/{it}")]) for it in ("[!.]*", files.DRAFTS)] != [2, 1]:
        assert first.returncode is None
        await asyncio.sleep(0.02)
    with pytest.raises(RegistryError, match="another olmkit is writing"):
        await copy(server, kit)
    first.kill()
    await first.wait()
    is_over.set()
    assert json.loads((kit / "index.json").read_text())["manifests"] == []
    server.first, server.seen = None, []

    assert await copy(server, kit) == []

    assert [it.path[-71:] for it in server.requests("/blobs/")] == [digest_of(LAYER)]
    assert not [*kit.rglob(files.DRAFTS)]
