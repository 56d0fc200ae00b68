"""Each command is cut off after a write, and then run again.

The quick tests cut every run after its first new write until one gets through, so they pass every
point once. The slow ones start afresh for each point.
"""

import itertools
import signal
import subprocess

import pytest

from olmkit.kube.client import Client
from olmkit.operators.v0.packages import PackageQuery
from olmkit.operators.v0.subscribe import install_package
from tests.faultproxy import FaultProxy
from tests.operators.lab import cluster_role
from tests.support import command


@pytest.fixture
async def cut(target):
    """Runs an operation as if it were killed after some writes; False if it ended first."""
    with FaultProxy(target.config) as proxy:

        async def cut(operation, writes):
            async with Client(proxy.config) as client:
                return await proxy.interrupt(operation(client), after_writes=writes)

        yield cut


def from_bundles(lab):
    """Steps, each with the versions that must run after it."""
    role = cluster_role(f"{lab.package}-metrics")
    first, second = lab.bundle("1.0.0", role), lab.bundle("1.1.0", role, replaces="1.0.0")
    edited = lab.bundle("1.1.0", role, replaces="1.0.0", image="quay.io/test/sleep:2")
    return [
        (lambda client: lab.run(first, client), ["1.0.0"]),
        (lambda client: lab.upgrade(second, client), ["1.1.0"]),
        (lambda client: lab.upgrade(edited, client), ["1.1.0"]),
        (lambda client: lab.cleanup(client, delete_crds=True), []),
    ]


async def from_a_catalog(lab):
    await lab.publish(
        lab.bundle("1.0.0"),
        lab.bundle("1.1.0", replaces="1.0.0"),
        lab.bundle("1.2.0", replaces="1.1.0"),
        lab.bundle("1.3.0", replaces="1.2.0"),
    )
    query, own = PackageQuery(lab.package, version="1.0.0"), lab.bundle("2.0.0")
    return [
        (lambda client: lab.call(install_package, query, client=client), ["1.0.0"]),
        (
            lambda client: lab.follow(client=client, to="1.2.0"),
            ["1.2.0"],
        ),
        (lambda client: lab.upgrade(own, client), ["2.0.0"]),
        (lambda client: lab.cleanup(client, delete_crds=True), []),
    ]


async def steps_of(scenario, lab):
    return from_bundles(lab) if scenario == "bundles" else await from_a_catalog(lab)


async def assert_clean(lab):
    theirs = ("staging", "CatalogSource/store")
    assert [it for it in await lab.traces() if not any(word in it for word in theirs)] == []


@pytest.mark.slow
@pytest.mark.parametrize("scenario", ["bundles", "catalog"])
async def test_commands_converge_when_cut_again_and_again(lab, cut, scenario):
    for operation, versions in await steps_of(scenario, lab):
        for writes in itertools.count(1):
            if not await cut(operation, writes):
                break
        assert writes > 1
        assert await lab.running() == dict.fromkeys(versions, "Succeeded")
    await assert_clean(lab)


@pytest.mark.slow
@pytest.mark.timeout(3600)
@pytest.mark.parametrize("scenario", ["bundles", "catalog"])
async def test_commands_converge_after_a_cut_at_any_write(lab, cut, scenario):
    steps = await steps_of(scenario, lab)
    for writes in itertools.count(1):
        were_cut = []
        for operation, versions in steps:
            were_cut.append(await cut(operation, writes))
            await operation(lab.client)
            assert await lab.running() == dict.fromkeys(versions, "Succeeded")
        await assert_clean(lab)
        if not any(were_cut):
            break


async def test_a_killed_process_leaves_nothing_that_stops_the_next(lab):
    path = lab.bundle("1.0.0")
    arguments = command("run", "bundle", path, "--kubeconfig", lab.kubeconfig, "-n", lab.namespace)
    with subprocess.Popen(arguments, stderr=subprocess.PIPE, text=True) as process:
        next(line for line in process.stderr if line.startswith("Install"))
        process.send_signal(signal.SIGKILL)
    lab.cli("run", "bundle", path)
    assert await lab.running() == {"1.0.0": "Succeeded"}
