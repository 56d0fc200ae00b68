"""`olmkit engine`: one engine at a time, and never beside another OLM."""

import asyncio
import signal
import subprocess

import pytest

from olmkit.api import keys
from olmkit.api import kinds as olm
from olmkit.api.keys import ENGINE_LEASE
from olmkit.diagnosis.examine import examine
from olmkit.diagnosis.scope import OLM_ITSELF
from olmkit.engine.standalone import Lease
from olmkit.engine.v0.setup import install_api
from olmkit.errors import OlmkitError
from olmkit.kube import kinds
from tests import builders
from tests.conformance.world import World
from tests.support import command, olmkit


@pytest.fixture
async def vacant(client):
    await client.apply(kinds.NAMESPACE.new("olm"))
    yield
    await client.delete(kinds.LEASE, ENGINE_LEASE, "olm")


@pytest.fixture
def engine(target, vacant):
    arguments = command("engine", "--kubeconfig", target.kubeconfig)
    with subprocess.Popen(arguments, stderr=subprocess.PIPE, text=True) as process:
        try:
            assert any(line.startswith("Serving") for line in process.stderr)
            yield process
        finally:
            process.kill()


@pytest.mark.slow
async def test_it_installs_operators_and_gives_up_its_lease_on_ctrl_c(engine, client):
    async with World(client) as world:
        await world.install()
    assert (await examine(client, OLM_ITSELF)).healthy

    engine.send_signal(signal.SIGINT)

    assert engine.wait() == 130
    assert "holderIdentity" not in (await client.get(kinds.LEASE, ENGINE_LEASE, "olm"))["spec"]
    report = await examine(client)
    assert (report.verdict, report.findings[0].id) == ("unhealthy", "olm-engine-stopped")


def test_it_never_takes_the_current_context(target):
    refused = olmkit("engine", env={"KUBECONFIG": target.kubeconfig}, expect=2)
    assert "--kubeconfig or --context" in refused.stderr


async def test_it_stops_for_upstream_and_does_not_start_beside_it(engine, client, target):
    item = builders.deployment("olm-operator")
    marked = {"labels": {"app": "olm-operator"}}
    await client.create(
        kinds.DEPLOYMENT.new(item["name"], "olm", metadata=marked, spec=item["spec"])
    )
    try:
        assert engine.wait() == 1
        assert "another-olm-running" in engine.stderr.read()
        refused = olmkit("engine", "--kubeconfig", target.kubeconfig, expect=1)
        assert "Deployment/olm/olm-operator" in refused.stderr
    finally:
        await client.delete(kinds.DEPLOYMENT, item["name"], "olm")


async def test_a_lease_that_is_being_renewed_is_refused(client, vacant):
    first = Lease(client, seconds=10)
    await first.acquire()
    keeping = asyncio.create_task(first.keep())
    try:
        with pytest.raises(OlmkitError, match="another engine serves this cluster"):
            await Lease(client).acquire()
    finally:
        keeping.cancel()


async def test_a_lapsed_lease_is_taken_over_and_its_old_holder_stops(client, vacant):
    first = Lease(client, seconds=2)
    await first.acquire()

    await Lease(client).acquire()

    with pytest.raises(OlmkitError, match="another engine serves this cluster"):
        await first.keep()


async def test_a_cluster_marked_by_a_newer_engine_is_refused(client):
    await install_api(client)

    def mark(version):
        patch = {"metadata": {"annotations": {keys.ENGINE: version}}}
        return client.patch(olm.OLM_CONFIG, "cluster", patch=patch)

    await mark("2")
    try:
        with pytest.raises(OlmkitError, match="upgrade olmkit"):
            await install_api(client)
    finally:
        await mark("1")
