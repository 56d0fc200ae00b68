"""operator-sdk against `olmkit engine`, on a cluster with real pods and no OLM."""

import asyncio
import os
import ssl
import subprocess
from contextlib import closing, suppress
from urllib.parse import urlsplit

import pytest

from olmkit.api import kinds as olm
from olmkit.engine import pki
from olmkit.kube import kinds
from olmkit.objects import name_of
from tests import builders
from tests.conformance.world import World
from tests.support import command, needs_program, olmkit

pytestmark = [pytest.mark.real_cluster, needs_program("operator-sdk")]

REGISTRY = os.environ.get("OLMKIT_TEST_REGISTRY", "registry.test:5000")


@pytest.fixture
def target(real_cluster):
    return real_cluster


@pytest.fixture
def engine(real_cluster):
    arguments = command("engine", "--use-http", "--kubeconfig", real_cluster.kubeconfig)
    with subprocess.Popen(arguments, stderr=subprocess.PIPE, text=True) as process:
        try:
            for line in process.stderr:
                if "another-olm-running" in line:
                    pytest.skip("needs a cluster without OLM")
                if line.startswith("Serving"):
                    break
            assert process.poll() is None
            yield
        finally:
            process.terminate()


@pytest.fixture
async def offline_env(tmp_path, real_cluster):
    """The sdk looks up its opm image over HTTPS, whatever its flags. A proxy answers for quay.io
    from the cluster's registry, which holds a stand-in."""
    authority = pki.KeyPair.authority("test")
    (tmp_path / "ca.pem").write_bytes(authority.certificate_pem)
    (tmp_path / "pair.pem").write_bytes(authority.issue("quay.io", hosts=("quay.io",)).pem)
    tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    tls.load_cert_chain(tmp_path / "pair.pem")

    async def copy(source, sink):
        with closing(sink), suppress(OSError):
            while chunk := await source.read(1 << 16):
                sink.write(chunk)

    async def connect(reader, writer):
        await reader.readuntil(b"\r\n\r\n")
        writer.write(b"HTTP/1.1 200 OK\r\n\r\n")
        await writer.start_tls(tls)
        far_reader, far_writer = await asyncio.open_connection(*REGISTRY.split(":"))
        await asyncio.gather(copy(reader, far_writer), copy(far_reader, writer))

    with closing(await asyncio.start_server(connect, "127.0.0.1", 0)) as server:
        yield os.environ | {
            "HTTPS_PROXY": f"http://127.0.0.1:{server.sockets[0].getsockname()[1]}",
            "NO_PROXY": f"{urlsplit(real_cluster.config.server).hostname},{REGISTRY}",
            "SSL_CERT_FILE": str(tmp_path / "ca.pem"),
            "KUBECONFIG": str(real_cluster.kubeconfig),
        }


async def test_it_runs_and_cleans_up_a_bundle(engine, client, offline_env, tmp_path):
    async with World(client) as world:

        async def sdk(*arguments):
            process = await asyncio.create_subprocess_exec(
                "operator-sdk", *arguments, "-n", world.namespace, env=offline_env, cwd=tmp_path
            )
            assert await process.wait() == 0

        crd, image = world.crd(), f"{REGISTRY}/{world.package}:1"
        folder = builders.write_bundle(tmp_path / "bundle", world.csv(owns=[crd]), crd)
        olmkit("bundle", "push", folder, image, "--use-http")

        await sdk("run", "bundle", image, "--use-http", "--decompression-image", builders.IMAGE)
        await world.phase("Succeeded")

        await sdk("cleanup", world.package)
        await world.gone(kinds.DEPLOYMENT, world.operator)
        assert await world.get(kinds.CRD, name_of(crd)) is None
        assert await client.list(olm.SUBSCRIPTION, world.namespace) == []
