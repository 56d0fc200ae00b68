import asyncio

import pytest

from olmkit import sandbox
from olmkit.engine.v1.run import install_api, running
from olmkit.kube.client import Client
from olmkit.sandbox.background import in_thread
from tests.engine.v1.shop import Shop


@pytest.fixture(scope="package")
def target():
    """A cluster with v1's API, and no engine but the one that a test runs."""

    async def install():
        async with Client(box.config) as client:
            await install_api(client)

    # The garbage collector knows the kinds at once only if they exist before it starts.
    with in_thread(sandbox.start(bare=True, eager=True)) as box:
        asyncio.run(install())
        yield box


@pytest.fixture
async def idle_shop(client, namespace):
    shop = Shop(client, namespace)
    yield shop
    await shop.remove()


@pytest.fixture
async def shop(client, idle_shop):
    async with running(client):
        yield idle_shop
