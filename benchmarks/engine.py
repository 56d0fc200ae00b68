"""The built-in OLM beside upstream's controllers, each on a sandbox with simulated pods."""

import asyncio
import statistics
import time
from contextlib import AsyncExitStack

from benchmarks.harness import Row
from olmkit import sandbox, tasks
from olmkit.kube.client import Client
from tests.conformance import upstream
from tests.conformance.world import World, bundle


async def seconds_to_install(config, count):
    """From the Subscriptions to `Succeeded`, for operators that have a namespace and a CRD each."""
    async with Client(config) as client, AsyncExitStack() as stack:
        worlds = [await stack.enter_async_context(World(client)) for _ in range(count)]
        for world in worlds:
            crd = world.crd()
            await world.group()
            await world.publish(bundle(world.csv(owns=[crd]), crd))

        async def install(world):
            await world.subscribe()
            await world.phase("Succeeded")

        began = time.perf_counter()
        await tasks.gather(*map(install, worlds), limit=10)
        return time.perf_counter() - began


async def median_install(cluster):
    async with cluster as box:
        await seconds_to_install(box.config, 1)  # until every controller has started
        return statistics.median([await seconds_to_install(box.config, 1) for _ in range(5)])


def bench_install():
    ours = asyncio.run(median_install(sandbox.start()))
    theirs = (
        asyncio.run(median_install(upstream.upstream_sandbox())) if upstream.AVAILABLE else None
    )
    yield Row("Subscription to `Succeeded`", ours, peer="OLM", peer_value=theirs)


async def seconds_each(count):
    async with sandbox.start() as box:
        await seconds_to_install(box.config, 1)
        return await seconds_to_install(box.config, count) / count


def bench_many_operators():
    few, many = asyncio.run(seconds_each(10)), asyncio.run(seconds_each(100))
    yield Row("Each of 100 operators, ten at a time", many, peer="each of 10", peer_value=few)
