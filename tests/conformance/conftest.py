"""The scenarios run on the built-in OLM, unless one of these variables is set.

OLMKIT_CONFORMANCE_UPSTREAM runs upstream's OLM in a sandbox with real pods. Its value is a version,
or a folder of manifests. OLMKIT_CONFORMANCE_IMAGES may list values of `--image` for it.

OLMKIT_CONFORMANCE_KUBECONFIG names any other cluster. Its OLM must be able to reach this machine at
the node's address, for the catalogs.
"""

import os
from pathlib import Path

import pytest

from olmkit import sandbox
from olmkit.kube import kinds
from olmkit.kube.client import Client
from olmkit.kube.config import load_config
from olmkit.olm.install import converge
from olmkit.sandbox.background import in_thread
from olmkit.sandbox.images import stand_ins
from tests import builders
from tests.conformance.world import World
from tests.sandbox.helpers import real_pods

KUBECONFIG = os.environ.get("OLMKIT_CONFORMANCE_KUBECONFIG")
UPSTREAM = os.environ.get("OLMKIT_CONFORMANCE_UPSTREAM")


@pytest.fixture(scope="session")
def upstream_box(tmp_path_factory):
    options = real_pods(tmp_path_factory.mktemp("images"))
    images = {builders.IMAGE: options["images"]["busybox"]}
    images |= stand_ins.parse(os.environ.get("OLMKIT_CONFORMANCE_IMAGES", "").split())
    release = {"manifests" if Path(UPSTREAM).is_dir() else "version": UPSTREAM}
    olm = converge.Options(**release, default_catalog=False, timeout=600)
    with in_thread(sandbox.start(pods="real", images=images, olm=olm)) as box:
        yield box


@pytest.fixture
def box(request):
    return (
        None if KUBECONFIG else request.getfixturevalue("upstream_box" if UPSTREAM else "cluster")
    )


@pytest.fixture
def config(box):
    return box.config if box else load_config(KUBECONFIG)


@pytest.fixture
async def world(config, box):
    async with Client(config) as client:
        host = "127.0.0.1" if box else await node_address(client)
        async with World(client, host, node=box and box.node) as world:
            yield world


async def node_address(client):
    addresses = (await client.list(kinds.NODE))[0]["status"]["addresses"]
    return next(item["address"] for item in addresses if item["type"] == "InternalIP")
