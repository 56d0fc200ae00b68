"""operator-sdk against `olmkit engine`, on a cluster with real pods and no OLM."""

import asyncio
import os
import subprocess

import pytest

from olmkit.api import kinds as olm
from olmkit.kube import kinds
from olmkit.objects import name_of
from tests import builders
from tests.conformance.world import World
from tests.operators.quay import quay_stand_in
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
def offline_env(tmp_path, real_cluster):
    with quay_stand_in(REGISTRY, tmp_path) as env:
        yield os.environ | env | {"KUBECONFIG": str(real_cluster.kubeconfig)}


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
