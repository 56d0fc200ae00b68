import secrets

import pytest

from olmkit.kube import kinds
from olmkit.kube.client import Client
from olmkit.objects import Kind
from tests import builders
from tests.faultproxy import FaultProxy


@pytest.fixture
def proxy(bare_cluster):
    with FaultProxy(bare_cluster.config) as proxy:
        yield proxy


@pytest.fixture
async def proxied(proxy):
    async with Client(proxy.config) as client:
        yield client


@pytest.fixture
async def widgets(client):
    """A kind that is not served yet, and its CRD."""
    kind = Kind(f"g{secrets.token_hex(4)}.example.com/v1", "Widget", "widgets")
    yield kind, builders.crd("Widget", kind.group)
    await client.delete(kinds.CRD, kind.resource)
