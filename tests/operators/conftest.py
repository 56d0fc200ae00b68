"""Every test with a cluster runs on the sandbox and, where there is one, on upstream OLM too."""

import os
from dataclasses import dataclass

import pytest

from olmkit.api import kinds as olm
from olmkit.kube import kinds
from olmkit.objects import labels_of, name_of
from olmkit.operators.publish import serving
from olmkit.operators.v0.cleanup.remove import cleanup
from tests.operators.lab import Lab
from tests.registry import Registry, running_registry


@pytest.fixture(params=["sandbox", pytest.param("upstream", marks=pytest.mark.real_cluster)])
def target(request):
    return request.getfixturevalue("cluster" if request.param == "sandbox" else "real_cluster")


@pytest.fixture
async def lab(target, client, namespace, tmp_path):
    lab = Lab(client, target.kubeconfig, namespace, tmp_path)
    yield lab
    if await serving.needs_pod(client):  # a real cluster outlives the tests
        for subscription in await client.list(olm.SUBSCRIPTION, namespace):
            await lab.call(cleanup, subscription["spec"]["name"])
        for crd in await client.list(kinds.CRD, metadata_only=True):
            if any(key.endswith(f".{namespace}") for key in labels_of(crd)):
                await client.delete(kinds.CRD, name_of(crd))


@dataclass
class Images:
    registry: Registry
    flags: list
    """By which olmkit reaches the registry."""
    opm: str
    """The base of a catalog image that this cluster can serve."""


@pytest.fixture(scope="session")
def private_registry(tmp_path_factory):
    with running_registry(tmp_path_factory.mktemp("registry"), secure=True) as registry:
        yield registry


@pytest.fixture
def images(request, monkeypatch):
    """A registry that both olmkit and the cluster can pull from."""
    if request.node.callspec.params["target"] == "upstream":
        host = os.environ.get("OLMKIT_TEST_REGISTRY", "registry.test:5000")
        return Images(Registry(host, None), ["--use-http"], f"{host}/operator-framework/opm:latest")
    registry = request.getfixturevalue("private_registry")
    monkeypatch.setenv("REGISTRY_AUTH_FILE", str(registry.auth_file))
    monkeypatch.setenv("SSL_CERT_FILE", str(registry.ca_file))
    return Images(registry, [], "scratch")


@pytest.fixture
def as_upstream(monkeypatch):
    """Do all that upstream OLM needs, on the sandbox too, where the catalog's pod is simulated."""

    async def needs_pod(_):
        return True

    with monkeypatch.context() as patch:
        patch.setattr(serving, "needs_pod", needs_pod)
        yield
