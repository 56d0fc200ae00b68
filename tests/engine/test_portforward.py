"""Reaching a real pod through the API server."""

import asyncio
from contextlib import closing

import pytest

from olmkit.errors import OlmkitError
from olmkit.kube import kinds
from olmkit.kube.portforward import backend_of, forwarding
from olmkit.objects import condition_holds, name_of
from tests import builders
from tests.conformance.world import World

pytestmark = pytest.mark.real_cluster


@pytest.fixture
def target(real_cluster):
    return real_cluster


async def echoed(address, data):
    reader, writer = await asyncio.open_connection(*address.split(":"))
    with closing(writer):
        writer.write(data)
        try:
            return await reader.readexactly(len(data))
        except (asyncio.IncompleteReadError, ConnectionError):
            return b""


async def test_a_service_leads_to_its_pod_and_the_tunnel_carries_bytes_both_ways(client):
    container = {
        "name": "echo",
        "image": builders.IMAGE,
        "command": ["nc", "-ll", "-p", "7000", "-e", "cat"],
        "ports": [{"name": "echo", "containerPort": 7000}],
        "readinessProbe": {"tcpSocket": {"port": 7000}, "periodSeconds": 1},
    }
    async with World(client) as world:
        address, app = f"echo.{world.namespace}.svc:80", {"app": "echo"}
        spec = {"selector": app, "ports": [{"port": 80, "targetPort": "echo"}]}
        await world.put(kinds.SERVICE, "echo", spec=spec)
        with pytest.raises(OlmkitError, match="has no ready pod"):
            await backend_of(client, address, "default")
        await world.until(kinds.SERVICE_ACCOUNT, "default")
        spec = {"containers": [container], "terminationGracePeriodSeconds": 0}
        await world.put(kinds.POD, "echo", metadata={"labels": app}, spec=spec)
        await world.until(kinds.POD, "echo", lambda pod: condition_holds(pod, "Ready"))

        pod, port = await backend_of(client, address, "default")

        assert (name_of(pod), port) == ("echo", 7000)
        assert await backend_of(client, "catalog.example.com:50051", "default") is None
        data = bytes(range(256)) * 1000
        async with forwarding(client, pod, port) as tunnel:
            assert await echoed(tunnel.address, data) == data
        async with forwarding(client, pod, port + 1) as tunnel:
            assert await echoed(tunnel.address, b"x") == b""
            assert "refused" in tunnel.failure
