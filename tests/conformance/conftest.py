"""The scenarios run on the built-in OLM, or with OLMKIT_CONFORMANCE_KUBECONFIG on any other.

That cluster's OLM must be able to reach this machine at the node's address, for the catalogs.
"""

import os

import pytest

from olmkit.kube import kinds
from olmkit.kube.client import Client
from olmkit.kube.config import load_config
from tests.conformance.world import World

KUBECONFIG = os.environ.get("OLMKIT_CONFORMANCE_KUBECONFIG")


@pytest.fixture
def config(request):
    return load_config(KUBECONFIG) if KUBECONFIG else request.getfixturevalue("cluster").config


@pytest.fixture
async def world(config):
    async with Client(config) as client:
        host = await node_address(client) if KUBECONFIG else "127.0.0.1"
        async with World(client, host) as world:
            yield world


async def node_address(client):
    addresses = (await client.list(kinds.NODE))[0]["status"]["addresses"]
    return next(item["address"] for item in addresses if item["type"] == "InternalIP")
