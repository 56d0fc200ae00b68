"""From a registry to a folder to a second registry, and from there alone onto real pods.

For upstream OLM the test must run on the node. OLMKIT_TEST_CERTS_D names containerd's folder of
hosts, and OLMKIT_TEST_REGISTRY a plain-HTTP registry with operator-framework/opm:latest.
"""

import asyncio
import gzip
import json
import os
import shutil

import pytest

from olmkit import yamlio
from olmkit.api import kinds as olm
from olmkit.kube import kinds
from olmkit.kube.client import Client
from olmkit.objects import dig
from tests import images
from tests.mirror import publisher
from tests.registry import needs_registry, running_registry
from tests.sandbox.helpers import real_pods, until
from tests.support import olmkit

pytestmark = [needs_registry, images.needs_busybox, pytest.mark.slow]

RELEASES = {
    "first": {"widget": ["1.0.0"], "gadget": ["2.0.0"], "other": ["3.0.0"]},
    "second": {"widget": ["1.0.0", "1.1.0"], "gadget": ["2.0.0", "2.1.0"], "other": ["3.0.0"]},
}


@pytest.fixture(params=["sandbox", pytest.param("upstream", marks=pytest.mark.real_cluster)])
def is_upstream(request):
    if request.param == "upstream" and not os.environ.get("OLMKIT_TEST_CERTS_D"):
        pytest.skip("needs OLMKIT_TEST_CERTS_D")
    return request.param == "upstream"


@pytest.fixture
def operators(is_upstream, tmp_path):
    """Carries each release of the catalog into a folder, and stops the publisher's registry."""
    (tmp_path / "outside").mkdir()
    opm = opm_layers() if is_upstream else []
    with running_registry(tmp_path / "outside") as outside:
        for name, offered in RELEASES.items():
            published = publisher.publish(outside, tmp_path, offered, images.busybox_layer(), opm)
            folder = f"file://{tmp_path / name}"
            private = {"OLMKIT_CACHE_DIR": tmp_path / "outside" / "cache"}
            olmkit("mirror", published.catalog, folder, "-p", "widget", "--use-http", env=private)
    return published.operators


def opm_layers():
    image = f"{os.environ.get('OLMKIT_TEST_REGISTRY', 'registry.test:5000')}/operator-framework/opm"
    layers = json.loads(publisher.fetch(image, "manifests/latest"))["layers"]
    return [gzip.decompress(publisher.fetch(image, f"blobs/{it['digest']}")) for it in layers]


@pytest.fixture
def inside(tmp_path):
    with running_registry(tmp_path) as registry:
        yield registry


async def test_an_operator_and_its_dependency_are_installed_and_upgraded(
    is_upstream, operators, inside, request, fresh_cluster, tmp_path, monkeypatch
):
    written, namespace = tmp_path / "resources", f"gap-{os.urandom(3).hex()}"

    def bring_in(release):
        flags = "--output-dir", written, "-n", namespace, "--use-http"
        olmkit("mirror", f"file://{tmp_path / release}", f"{inside.host}/mirror", *flags)
        return yamlio.load(*written.glob("catalogsource-*.yaml"))[0].value

    async def runs(*names):
        for name in names:
            csv = olm.CSV.new(name, namespace)
            await until(client, csv, lambda it: dig(it, "status", "phase") == "Succeeded")
        pods = await client.list(kinds.POD, namespace)
        ready = [it for it in pods if dig(it, "status", "phase") == "Running"]
        assert {it["spec"]["containers"][0]["image"] for it in ready} >= {
            *map(operators.get, names)
        }

    source = bring_in("first")
    if is_upstream:
        shutil.copytree(written / "certs.d", os.environ["OLMKIT_TEST_CERTS_D"], dirs_exist_ok=True)
        cluster = request.getfixturevalue("real_cluster")
    else:
        monkeypatch.setenv("CONTAINERS_REGISTRIES_CONF", str(*written.glob("registries.conf.d/*")))
        cluster = fresh_cluster(**real_pods(tmp_path / "images"))
    async with Client(cluster.config) as client:
        await client.create(kinds.NAMESPACE.new(namespace))
        await client.apply(source)
        install = "install", "widget", "-n", namespace, "--kubeconfig", cluster.kubeconfig
        await asyncio.to_thread(olmkit, *install, "--timeout", "4m")
        await runs("widget.v1.0.0", "gadget.v2.0.0")

        await client.apply(await asyncio.to_thread(bring_in, "second"))
        await runs("widget.v1.1.0", "gadget.v2.1.0")

        await client.delete(kinds.NAMESPACE, namespace)
        for plural in ("widgets", "gadgets"):
            await client.delete(kinds.CRD, f"{plural}.mirror.example.com")
