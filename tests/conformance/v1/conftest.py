"""The scenarios run on the built-in OLM v1, unless OLMKIT_CONFORMANCE_KUBECONFIG names a cluster.

That cluster's controllers must trust the registry in OLMKIT_CONFORMANCE_REGISTRY, which takes
pushes without a login. Its nodes must be able to run `builders.IMAGE`.
"""

import os
from contextlib import ExitStack

import pytest

from olmkit import sandbox
from olmkit.kube.client import Client
from olmkit.kube.config import load_config
from olmkit.sandbox.background import in_thread
from tests.conformance.conftest import KUBECONFIG
from tests.conformance.v1.world import INSECURE, World
from tests.registry import needs_registry, running_registry

REGISTRY = os.environ.get("OLMKIT_CONFORMANCE_REGISTRY")


@pytest.fixture(scope="package")
def site(tmp_path_factory):
    """A cluster's configuration, and its registry's host."""
    if KUBECONFIG:
        if not REGISTRY:
            pytest.skip("needs OLMKIT_CONFORMANCE_REGISTRY, and a cluster with OLM v1")
        yield load_config(KUBECONFIG), REGISTRY
        return
    if needs_registry.args[0]:
        pytest.skip(needs_registry.kwargs["reason"])
    with ExitStack() as stack:
        registry = stack.enter_context(running_registry(tmp_path_factory.mktemp("registry")))
        box = stack.enter_context(in_thread(sandbox.start(engines=["v1"], registry=INSECURE)))
        yield box.config, registry.host


@pytest.fixture
async def world(site):
    config, registry = site
    async with Client(config) as client, World(client, registry) as world:
        yield world
