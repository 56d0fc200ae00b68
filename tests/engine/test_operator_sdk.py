"""operator-sdk against `olmkit engine`, on a cluster with real pods and no OLM."""

import os
import subprocess

import pytest

from olmkit.api import kinds as olm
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


@pytest.mark.timeout(600)
async def test_it_runs_upgrades_and_cleans_up_a_bundle(engine, client, real_cluster, tmp_path):
    async with World(client) as world:
        crd = world.crd()

        def sdk(*arguments):
            scope = ["--kubeconfig", real_cluster.kubeconfig, "-n", world.namespace, "--timeout=4m"]
            subprocess.run(["operator-sdk", *arguments, *scope], check=True, cwd=tmp_path)

        def pushed(version, **edges):
            csv = world.csv(version, owns=[crd], **edges)
            image = f"{REGISTRY}/{world.package}:{version}"
            folder = builders.write_bundle(tmp_path / version, csv, crd)
            olmkit("bundle", "push", folder, image, "--use-http")
            return image

        sdk("run", "bundle", pushed("1.0.0"), "--use-http", "--decompression-image", builders.IMAGE)
        await world.phase("Succeeded")

        sdk("run", "bundle-upgrade", pushed("1.1.0", replaces="1.0.0"), "--use-http")
        await world.gone(olm.CSV, world.name())

        sdk("cleanup", world.package)
        await world.gone(kinds.DEPLOYMENT, world.operator)
        assert await world.get(kinds.CRD, name_of(crd)) is None
        assert await client.list(olm.SUBSCRIPTION, world.namespace) == []
