"""Each limit on images, under a cap on memory and CPU time."""

import asyncio
import gzip
import json
import tarfile

import pytest

from olmkit.oci.registry import GZIP_LAYER
from tests.capped import MIB, run_capped

CATALOG = {"config": {"Labels": {"operators.operatorframework.io.index.configs.v1": "/configs"}}}
BUNDLE = {"config": {"Labels": {"operators.operatorframework.io.bundle.package.v1": "a"}}}


def header(name, size=0, type_=tarfile.REGTYPE):
    member = tarfile.TarInfo(name)
    member.size, member.type = size, type_
    return member.tobuf(tarfile.GNU_FORMAT)


def padded(content):
    return content + bytes(-len(content) % 512)


def catalog_layer(before=b""):
    content = b'{"schema": "note", "name": "reached"}'
    return gzip.compress(before + header("configs/a.json", len(content)) + padded(content), 1)


async def run(server, *command, **caps):
    command = command or ("catalog", "render")
    done = await asyncio.to_thread(run_capped, *command, server.image, "--use-http", **caps)
    return " ".join((done.stdout + done.stderr).split())


@pytest.mark.parametrize("excess", [0, 1])
@pytest.mark.parametrize("part", ["manifest", "configuration"])
async def test_a_manifest_or_configuration(server, part, excess):
    config = json.dumps(CATALOG).encode()
    size = 4 * MIB + excess
    server.add_image(catalog_layer(), config=config if part == "manifest" else config.ljust(size))
    if part == "manifest":
        server.store["latest"] = server.store["latest"].ljust(size)
    refusal = f"the {part} of {server.image} is larger than the limit of 4 MiB"
    assert (refusal if excess else "reached") in await run(server)


async def test_a_layer(server, tmp_path):
    layer = {"mediaType": GZIP_LAYER, "digest": "sha256:" + "a" * 64, "size": (16 << 30) + 1}
    server.add_image(layer)
    (tmp_path / "catalog").mkdir()
    (tmp_path / "catalog/a.json").write_text('{"schema": "note"}')
    command = "catalog", "push", "--base-image", server.image, "--overwrite", tmp_path / "catalog"
    assert "a layer is larger than the limit of 16 GiB" in await run(server, *command)


@pytest.mark.parametrize(
    ("size", "expected"),
    [(MIB - 1024, "reached"), (MIB, "header larger than 1 MiB"), (64 * MIB, "header larger")],
)
async def test_a_header(server, size, expected):
    long_name = header("x", size, tarfile.GNUTYPE_LONGLINK) + bytes(size)
    server.add_image(catalog_layer(long_name), config=CATALOG)
    assert expected in await run(server, memory_mib=192)


async def test_headers_that_never_end(server):
    server.add_image(catalog_layer(header("x", 0, tarfile.XHDTYPE) * 2000), config=CATALOG)
    assert "not a readable archive" in await run(server)


@pytest.mark.parametrize(
    ("config", "command", "mib"),
    [(BUNDLE, ("bundle", "validate"), 256), (BUNDLE, (), 256), (CATALOG, (), 8192)],
)
async def test_the_unpacked_size(server, config, command, mib):
    server.add_image(
        gzip.compress(header("manifests/a", mib * MIB + 1) + bytes(MIB)), config=config
    )
    assert f"more than the limit of {mib} MiB" in await run(server, *command)


@pytest.mark.slow
@pytest.mark.parametrize(("count", "expected"), [(25, "reached"), (500, "limit of 500,000")])
async def test_the_number_of_files(server, count, expected):
    thousand = gzip.compress(header("usr/empty") * 1000)
    server.add_image(thousand * (count - 1), thousand, catalog_layer(), config=CATALOG)
    assert expected in await run(server, memory_mib=192, cpu_seconds=10)
