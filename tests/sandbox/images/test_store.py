"""Pulls from a real registry into a cache that sandboxes share."""

import asyncio
import os
import shutil
import socket
import stat
import subprocess
import sys
from dataclasses import replace

import pytest
from grpclib import GRPCError
from grpclib.client import Channel, UnaryUnaryMethod

from olmkit import cache, events
from olmkit.errors import OlmkitError
from olmkit.oci.options import RegistryOptions
from olmkit.sandbox.cri.api import MESSAGES
from olmkit.sandbox.images import entries, platforms
from olmkit.sandbox.images.store import prefetch
from olmkit.sandbox.images.unpacked import LISTING, Unpacked
from tests.images import S390X_PROGRAM, Image, file, link, push_index, tar
from tests.registry import PASSWORD, USER, needs_registry, running_registry
from tests.support import olmkit_json

pytestmark = needs_registry


def saying(text, **fields):
    return Image([tar(file("said", text))], **fields)


def said(image):
    return (image.root / "said").read_text()


async def failure(store, name):
    with pytest.raises(OlmkitError) as raised:
        await store.pull(name)
    assert raised.value.findings == (store.failure(name),)
    return store.failure(name)


async def test_each_sandbox_asks_the_registry_what_a_tag_names(registry, new_store):
    for text in ("first", "second"):
        name = saying(text).push(registry, "moving:1")
        async with new_store() as store:
            assert store.find(name) is None
            assert said(await store.pull(name)) == text
    shutil.rmtree(registry.storage / "docker/registry/v2/repositories/moving/_manifests/tags/1")
    async with new_store() as store:
        assert "no such image" in (await failure(store, name)).message
        saying("third").push(registry, "moving:1")
        assert said(await store.pull(name)) == "third"
        assert store.failure(name) is None


async def test_an_image_is_unpacked_once_and_only_for_the_user(registry, new_store):
    names, seen = [saying("once").push(registry, name) for name in ("once:1", "again:2")], []
    with events.listen(seen.append):
        async with new_store() as one, new_store() as other:
            pulled = await asyncio.gather(*(it.pull(n) for it in (one, other) for n in names))
    assert {said(image) for image in pulled} == {"once"}
    (task,) = [event.task for event in seen if isinstance(event, events.Finished)]
    assert task.done == task.total > 0
    for area in ("blobs", "containers"):
        assert stat.S_IMODE(cache.folder(area).stat().st_mode) == 0o700


async def test_a_prefetch_leaves_only_the_name_to_resolve(registry, new_store):
    name, stood_in = (saying(it).push(registry, f"{it}:1") for it in ("early", "replaced"))
    names, seen = [name, stood_in, f"{registry.host}/absent", "Not an image"], []
    await prefetch(names, registry=RegistryOptions(use_http=True), stand_ins=[stood_in])
    assert len(list(cache.folder("containers").iterdir())) == 1
    with events.listen(seen.append):
        async with new_store() as store:
            assert said(await store.pull(name)) == "early"
    assert not seen


async def test_the_platform_is_this_machines(registry, new_store):
    foreign = saying("foreign", architecture="s390x")
    others = {"linux/s390x": foreign, "unknown/unknown": saying("attestation")}
    own = {f"{platforms.PLATFORM}/v3": saying("newer"), platforms.PLATFORM: saying("own")}
    async with new_store() as store:
        assert said(await store.pull(push_index(registry, "both", others | own))) == "own"
        for name in (push_index(registry, "other", others), foreign.push(registry, "single")):
            found = await failure(store, name)
            assert found.id == "image-architecture"
            assert found.message.endswith("it is built for linux/s390x")


async def test_a_program_for_another_platform_is_named(registry, new_store):
    layer = tar(
        file("opt/manager", S390X_PROGRAM), link("bin", "/opt"), file("opt/script", "#!/bin/sh")
    )
    name = Image([layer], {"Entrypoint": ["manager"], "Env": ["PATH=/sbin:/bin"]})
    name = name.push(registry, "mislabelled")
    async with new_store() as store:
        await store.pull(name)
        assert "/bin/manager is built for linux/s390x" in store.failure(name).message
        assert store.failure(name, ["./opt/manager"]).id == "image-architecture"
        assert store.failure(name, ["script"]) is store.failure(name, ["/absent"]) is None


async def test_an_image_cannot_put_its_files_under_anothers_id(registry, new_store):
    class Impostor(Image):
        config = saying("honest").config

    async with new_store() as store:
        found = await failure(store, Impostor(saying("false").layers).push(registry, "impostor"))
        assert (found.id, "does not match" in found.message) == ("image-unusable", True)
        assert said(await store.pull(saying("honest").push(registry, "honest"))) == "honest"


KILLED_WHILE_UNPACKING = """
import asyncio, os, sys
from olmkit.oci.options import RegistryOptions
from olmkit.sandbox.images.store import prefetch
os.fchmod = lambda *_: os.kill(os.getpid(), 9)
asyncio.run(prefetch(sys.argv[1:], registry=RegistryOptions(use_http=True)))
"""


async def test_an_unfinished_or_damaged_image_is_unpacked_again(registry, new_store):
    name = Image([tar(file("first"), file("said", "whole"))]).push(registry, "killed")
    assert subprocess.run([sys.executable, "-c", KILLED_WHILE_UNPACKING, name]).returncode == -9
    assert list(cache.folder("containers").glob("*/root/first"))
    for _ in range(2):
        async with new_store() as store:
            image = await store.pull(name)
            assert said(image) == "whole"
            (image.root / "said").write_text("")


async def test_the_cache_keeps_what_is_in_use_and_drops_what_is_stale(registry, new_store):
    async with new_store() as store:
        old, recent, unfinished = [
            await store.pull(saying(it).push(registry, it))
            for it in ("old", "recent", "unfinished")
        ]
        assert olmkit_json("cache", "clear", "containers") == {"freedBytes": 0}
        assert said(old) == "old"
    os.utime(old.root.parent / LISTING, (0, 0))
    (unfinished.root.parent / LISTING).unlink()
    blobs = {*cache.folder("blobs").glob("*/*")}
    abandoned = cache.folder("blobs") / "sha256" / f".olmkit-{'0' * 16}.tmp"
    for path in (abandoned, *blobs):
        path.touch()
        os.utime(path, (0, 0))
    entries.remove_stale()
    assert {*cache.folder("blobs").glob("*/*")} == blobs
    assert list(cache.folder("containers").iterdir()) == [recent.root.parent]
    size = olmkit_json("cache", "list")["bytes"]["containers"]
    assert olmkit_json("cache", "clear", "containers") == {"freedBytes": size}
    assert not recent.root.exists()


async def test_the_kubelet_pulls_with_a_pods_secret_or_the_users_login(
    tmp_path, new_store, monkeypatch
):
    listener = socket.create_server(("127.0.0.1", 0))
    channel = Channel(*listener.getsockname())

    async def call(method, name, **fields):
        request, reply = MESSAGES[f"{method}Request"], MESSAGES[f"{method}Response"]
        stub = UnaryUnaryMethod(channel, f"/runtime.v1.ImageService/{method}", request, reply)
        return await stub(request(image={"image": name}, **fields))

    (tmp_path / "private").mkdir()
    with running_registry(tmp_path / "private", secure=True) as private:
        image = saying("private", settings={"User": "65532:0"})
        name, named = image.push(private, "app:1"), replace(image, settings={"User": "app"})
        named.push(private, "app:latest")
        options = {"ca_file": private.ca_file, "mirrors": {"example.com": private.host}}
        async with new_store(listener=listener, **options):
            for auth in ({}, {"username": USER, "password": "wrong"}):
                with pytest.raises(GRPCError, match="UNAUTHORIZED"):
                    await call("PullImage", name, auth=auth)
            assert not (await call("ImageStatus", name)).HasField("image")
            pulled = await call("PullImage", name, auth={"username": USER, "password": PASSWORD})
            assert said(Unpacked.find(tmp_path / "sandbox-0", pulled.image_ref)) == "private"
            assert (await call("ImageStatus", pulled.image_ref)).image.uid.value == 65532

            monkeypatch.setenv("REGISTRY_AUTH_FILE", str(private.auth_file))
            await call("PullImage", "example.com/app:latest")
            assert (await call("ImageStatus", "example.com/app")).image.username == "app"
            await call("RemoveImage", pulled.image_ref)
            assert not (await call("ImageStatus", name)).HasField("image")
            channel.close()
