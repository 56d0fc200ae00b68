"""The engine finishes its work after any interruption, and then leaves the cluster alone."""

import asyncio
import random
from collections import Counter
from contextlib import AsyncExitStack, suppress

import pytest

from olmkit import tasks
from olmkit.api import keys
from olmkit.api import kinds as olm
from olmkit.engine.v0.run import running
from olmkit.kube import kinds
from olmkit.kube.client import Client
from olmkit.objects import dig
from tests.conformance.test_webhooks import webhook
from tests.conformance.world import World, bundle
from tests.faultproxy import FaultProxy
from tests.support import command


@pytest.fixture
def proxy(target):
    with FaultProxy(target.config) as proxy:
        yield proxy


async def serve(config):
    async with Client(config) as client, running(client):
        await asyncio.Future()


async def install_and_upgrade(world):
    crd = world.crd()
    shared = {"owns": [crd], "webhookdefinitions": [webhook(world)]}
    await world.group()
    await world.publish(
        bundle(world.csv(**shared), crd),
        bundle(world.csv("1.1.0", replaces="1.0.0", **shared), crd),
    )
    await world.subscribe(startingCSV=world.name())
    await world.phase("Succeeded", name=world.name("1.1.0"))
    await world.gone(olm.CSV, world.name())
    await world.until(
        olm.SUBSCRIPTION,
        world.package,
        lambda s: dig(s, "status", "installedCSV") == world.name("1.1.0"),
    )


async def assert_done_once(world):
    plans = await world.client.list(olm.INSTALL_PLAN, world.namespace)
    planned = Counter(
        (*p["spec"]["clusterServiceVersionNames"], p["status"]["phase"]) for p in plans
    )
    assert planned == {(world.name(), "Complete"): 1, (world.name("1.1.0"), "Complete"): 1}
    first = (await world.plan())["status"]["plan"]
    assert {step["status"] for step in first[1:]} == {"Created"}
    status = (await world.get(olm.CSV, world.name("1.1.0")))["status"]
    assert status["certsRotateAt"] > status["certsLastUpdated"]
    assert await world.owned(kinds.VALIDATING_WEBHOOKS) == []
    assert len(await world.owned(kinds.VALIDATING_WEBHOOKS, "1.1.0")) == 1


async def converge(client, count, disturb):
    async with AsyncExitStack() as stack:
        worlds = [await stack.enter_async_context(World(client)) for _ in range(count)]
        work = asyncio.ensure_future(tasks.gather(*map(install_and_upgrade, worlds), limit=count))
        stack.callback(work.cancel)
        rounds = 0
        while not work.done():
            rounds += 1
            life = asyncio.ensure_future(disturb())
            await asyncio.wait([work, life], return_when=asyncio.FIRST_COMPLETED)
            life.cancel()
            with suppress(asyncio.CancelledError):
                await life
        await work
        for world in worlds:
            await assert_done_once(world)
        return rounds


@pytest.mark.slow
async def test_it_converges_when_cut_off_every_few_writes(client, proxy):
    chance = random.Random(1)

    async def short_life():
        await proxy.interrupt(serve(proxy.config), after_writes=chance.randint(2, 9))
        proxy.heal()

    assert await converge(client, 1, short_life) > 3


async def test_it_converges_through_faults_and_lost_answers(client, proxy):
    proxy.scatter(rate=0.15, faults=("500", "reset", "lost-answer"))

    await converge(client, 2, lambda: serve(proxy.config))


@pytest.mark.slow
@pytest.mark.timeout(900)
async def test_twenty_operators_converge_while_the_process_is_killed_at_random(
    client, proxy, tmp_path
):
    chance, kubeconfig = random.Random(2), proxy.write_kubeconfig(tmp_path)

    async def short_life():
        # Spares the next process the wait for the dead one's Lease.
        await client.delete(kinds.LEASE, "olmkit-engine", "olm")
        fatal = len(proxy.writes) + chance.randint(20, 120)
        process = await asyncio.create_subprocess_exec(
            *command("engine", "--kubeconfig", kubeconfig)
        )
        try:
            while len(proxy.writes) < fatal:
                assert process.returncode is None
                await asyncio.sleep(0.005)
        finally:
            process.kill()
            await process.wait()

    assert await converge(client, 20, short_life) > 5


@pytest.mark.slow
@pytest.mark.parametrize("version", ["1.17", "1.22"])
async def test_it_installs_and_upgrades_on_old_kubernetes(fresh_cluster, version):
    async with Client(fresh_cluster(version).config) as client, World(client) as world:
        await install_and_upgrade(world)
        await assert_done_once(world)


async def quiet(proxy, seconds):
    """Wait until nothing has been written for that long."""
    seen = None
    while seen != len(proxy.writes):
        seen = len(proxy.writes)
        await asyncio.sleep(seconds)


@pytest.mark.slow
async def test_once_settled_it_writes_nothing_even_when_restarted(client, proxy):
    async with Client(proxy.config) as proxied, World(client) as world:
        async with running(proxied):
            await install_and_upgrade(world)
            await world.until(kinds.CLUSTER_ROLE, f"widgets.{world.api_group}-v1-crdview")
            # The garbage collector learns of OLM's kinds late, and its work changes the Operator.
            of_old = keys.owned_by(world.name(), world.namespace)
            for kind in (kinds.ROLE, kinds.ROLE_BINDING):
                await world.find(kind, lambda left: not left, labels=of_old)
            await world.gone(olm.OPERATOR_CONDITION, world.name())
            await quiet(proxy, 3)
        settled = len(proxy.writes)

        async with running(proxied):  # a start reconciles every object
            await quiet(proxy, 3)

        assert [write for write in proxy.writes[settled:] if world.id in write.path] == []


@pytest.mark.slow
async def test_rights_in_all_namespaces_outlast_an_upgrade(client):
    """With no copied CSVs, nothing else makes the engine look at the new CSV again."""
    async with running(client), World(client) as world:
        without_copies = {"spec": {"features": {"disableCopiedCSVs": True}}}
        await world.patch(olm.OLM_CONFIG, "cluster", without_copies)
        try:
            await world.install(group={"upgradeStrategy": "Default"})
            await world.eventually(lambda: world.allowed("list", "configmaps", "default"))
            (old,) = await world.owned(kinds.CLUSTER_ROLE)
            await world.publish(bundle(world.csv()), bundle(world.csv("1.1.0", replaces="1.0.0")))
            await world.gone(kinds.CLUSTER_ROLE, old["metadata"]["name"])
            await world.eventually(lambda: world.allowed("list", "configmaps", "default"))
        finally:
            await world.patch(olm.OLM_CONFIG, "cluster", {"spec": {"features": None}})
