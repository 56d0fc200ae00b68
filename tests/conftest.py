"""Clusters for every area's tests. The shared ones start on first use, once per xdist worker."""

import os
import secrets
from contextlib import ExitStack

import pytest

from olmkit import sandbox
from olmkit.kube import kinds
from olmkit.kube.client import Client
from olmkit.kube.config import load_config
from olmkit.sandbox.background import in_thread
from olmkit.sandbox.controlplane.health import until_usable
from tests.sandbox.helpers import real_pods

pytest_plugins = ["pytester"]


@pytest.fixture(scope="session")
def bare_cluster():
    """A shared sandbox without OLM."""
    with in_thread(sandbox.start(bare=True)) as box:
        yield box


@pytest.fixture(scope="session")
def cluster():
    """A shared sandbox with the built-in OLM."""
    with in_thread(sandbox.start()) as box:
        yield box


@pytest.fixture(scope="session")
def real_box(tmp_path_factory):
    """A shared sandbox with real pods and the built-in OLM.

    The image `busybox` sleeps. Others can be pushed to a registry that speaks plain HTTP.
    """
    with in_thread(sandbox.start(**real_pods(tmp_path_factory.mktemp("images")))) as box:
        yield box


@pytest.fixture
def fresh_cluster():
    """Starts sandboxes that only this test uses. It takes the arguments of `sandbox.start`."""
    with ExitStack() as stack:
        yield lambda *args, **options: stack.enter_context(
            in_thread(sandbox.start(*args, **options))
        )


class RealCluster:
    def __init__(self, kubeconfig):
        self.kubeconfig = kubeconfig
        self.config = load_config(kubeconfig)


@pytest.fixture(scope="session")
def real_cluster():
    """The cluster with real pods that OLMKIT_TEST_KUBECONFIG names."""
    if not os.environ.get("OLMKIT_TEST_KUBECONFIG"):
        pytest.skip("needs OLMKIT_TEST_KUBECONFIG")
    # Its registry holds a stand-in for opm, which cannot have the digest of the real one.
    os.environ.setdefault("OLMKIT_OPM_IMAGE", "quay.io/operator-framework/opm:latest")
    return RealCluster(os.environ["OLMKIT_TEST_KUBECONFIG"])


@pytest.fixture
def target(request):
    """Where `client` and `namespace` point: the cluster that the test asks for, else the bare one.

    A module or class can override this fixture.
    """
    asked = (
        name for name in ("real_cluster", "real_box", "cluster") if name in request.fixturenames
    )
    return request.getfixturevalue(next(asked, "bare_cluster"))


@pytest.fixture
async def client(target):
    async with Client(target.config) as client:
        yield client


@pytest.fixture
async def namespace(client):
    """The name of a new namespace. Its deletion is started afterwards, but not waited for."""
    name = f"test-{secrets.token_hex(4)}"
    await client.create(kinds.NAMESPACE.new(name))
    await until_usable(client, name)
    yield name
    await client.delete(kinds.NAMESPACE, name)
