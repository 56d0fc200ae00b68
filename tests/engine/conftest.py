import asyncio

import pytest

from olmkit import sandbox
from olmkit.engine.v0.setup import install_api
from olmkit.kube.client import Client
from olmkit.sandbox.background import in_thread


@pytest.fixture(scope="package")
def target():
    """A cluster with OLM's API, and no engine but the one that a test runs."""

    async def install(config):
        async with Client(config) as client:
            await install_api(client)

    with in_thread(sandbox.start(bare=True)) as box:
        asyncio.run(install(box.config))
        yield box
