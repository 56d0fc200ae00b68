"""Upstream OLM installs from what `serve` and `push` make.

OLMKIT_TEST_REGISTRY names a plain-HTTP registry that the node trusts, and that holds
operator-framework/opm:latest. The tests must run on the node, so that its pods can reach them.
"""

import asyncio
import os
import subprocess

import pytest

from olmkit.api import kinds as olm
from olmkit.kube import kinds
from olmkit.objects import dig
from tests.builders import write_package
from tests.support import command, olmkit

pytestmark = [pytest.mark.real_cluster, pytest.mark.usefixtures("real_cluster")]

REGISTRY = os.environ.get("OLMKIT_TEST_REGISTRY", "registry.test:5000")


@pytest.fixture
async def catalog(tmp_path, client, namespace):
    group = f"{namespace}.example.com"
    package = write_package(tmp_path / "widget", "1.0.0", "1.1.0", group=group)
    olmkit("catalog", "build", package, "--output-dir", tmp_path / "catalog")
    yield tmp_path / "catalog"
    await client.delete(kinds.CRD, f"widgets.{group}")


async def install_and_upgrade(client, namespace, **source):
    subscription = {
        "name": "widget",
        "source": "test",
        "sourceNamespace": namespace,
        "startingCSV": "widget.v1.0.0",
    }
    for kind, spec in (
        (olm.OPERATOR_GROUP, {"targetNamespaces": [namespace]}),
        (olm.CATALOG_SOURCE, {"sourceType": "grpc", **source}),
        (olm.SUBSCRIPTION, subscription),
    ):
        await client.create(kind.new("test", namespace, spec=spec))
    async with asyncio.timeout(240):
        while True:
            csv = await client.get(olm.CSV, "widget.v1.1.0", namespace)
            if dig(csv, "status", "phase") == "Succeeded":
                return csv
            await asyncio.sleep(0.5)


async def test_from_serve(client, namespace, catalog):
    [node, *_] = await client.list(kinds.NODE)
    host = node["status"]["addresses"][0]["address"]
    serve = command("catalog", "serve", catalog, "--host", host, "--port", "0")
    with subprocess.Popen(serve, stdout=subprocess.PIPE, text=True) as server:
        try:
            address = server.stdout.readline().split()[-1]
            csv = await install_and_upgrade(client, namespace, address=address)
        finally:
            await client.delete(olm.CATALOG_SOURCE, "test", namespace)
            server.terminate()
    assert csv["spec"]["replaces"] == "widget.v1.0.0"


async def test_from_a_pushed_image(client, namespace, catalog):
    base = f"{REGISTRY}/operator-framework/opm:latest"
    target = f"{REGISTRY}/olmkit-test/catalog:{namespace}"
    pushed = olmkit("catalog", "push", catalog, target, "--base-image", base, "--use-http")
    csv = await install_and_upgrade(client, namespace, image=pushed.stdout.strip())
    assert csv["spec"]["replaces"] == "widget.v1.0.0"
