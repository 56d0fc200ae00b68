"""An administrator's way with an operator: from the printed YAML, back a version, and on again."""

import asyncio

import pytest

from olmkit.api import subscription as subs
from olmkit.api.kinds import SUBSCRIPTION
from olmkit.objects import uid_of
from tests.conformance.conftest import KUBECONFIG
from tests.conformance.world import bundle
from tests.operators.declaring import (
    TOLERATION,
    config_file,
    kubectl_apply,
    running_pod,
    variables,
)
from tests.support import needs_program, olmkit


@pytest.mark.slow
@pytest.mark.timeout(900)
@needs_program("kubectl")
async def test_the_printed_yaml_installs_and_rolls_back_and_forward(world, box, tmp_path):
    kubeconfig, crd = box.kubeconfig if box else KUBECONFIG, world.crd()
    old, new = world.csv(owns=[crd]), world.csv("1.1.0", owns=[crd], replaces="1.0.0")
    await world.publish(bundle(old, crd), bundle(new, crd))

    async def run(verb, *flags):
        """In a thread, since this event loop serves the catalog."""
        where = "--kubeconfig", kubeconfig, "-n", world.namespace
        return (await asyncio.to_thread(olmkit, verb, world.package, *flags, *where)).stdout

    async def assert_runs(version, *, is_pinned):
        await world.phase("Succeeded", name=world.name(version))
        pod = await running_pod(world.client, world.namespace, world.package)
        assert variables(pod) == {"LEVEL": "2"}
        assert TOLERATION in pod["tolerations"]
        subscription = await world.get(SUBSCRIPTION, world.package)
        assert subs.installed_csv(subscription) == world.name(version)
        assert (subs.is_pinned(subscription), subs.is_manual(subscription)) == (is_pinned,) * 2

    settings = "--env", "LEVEL=2", "--config", config_file(tmp_path, tolerations=[TOLERATION])
    kubectl_apply(kubeconfig, await run("install", *settings, "--dry-run", "-o", "yaml"))
    await world.phase("Succeeded", name=world.name("1.1.0"))
    assert "was already installed" in await run("install", *settings)
    await assert_runs("1.1.0", is_pinned=False)
    widget = {"apiVersion": f"{world.api_group}/v1", "kind": "Widget"}
    widget["metadata"] = {"name": "mine", "namespace": world.namespace}
    stored = await world.client.once_served(lambda: world.client.create(widget))

    await run("upgrade", "--to", "1.0.0", "--allow-downgrade")
    await assert_runs("1.0.0", is_pinned=True)
    await run("upgrade", "--unpin")
    await assert_runs("1.1.0", is_pinned=False)
    assert uid_of(await world.client.get(*await world.client.address_of(widget))) == uid_of(stored)
