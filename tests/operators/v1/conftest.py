"""Each test runs on a sandbox with both OLMs and, where there is one, on upstream's v1 too."""

import os

import pytest

from olmkit import sandbox
from olmkit.sandbox.background import in_thread
from tests.operators.v1.lab import Lab


@pytest.fixture(scope="package")
def both_olms():
    with in_thread(sandbox.start(engines=["v0", "v1"])) as box:
        yield box


@pytest.fixture(params=["sandbox", pytest.param("upstream", marks=pytest.mark.real_cluster)])
def target(request):
    if request.param == "sandbox":
        return request.getfixturevalue("both_olms")
    if not os.environ.get("OLMKIT_TEST_V1_REPOSITORY"):
        pytest.skip("needs OLMKIT_TEST_V1_REPOSITORY, from which the cluster's OLM v1 can pull")
    return request.getfixturevalue("real_cluster")


@pytest.fixture
async def lab(request, target, client, namespace, tmp_path):
    lab = Lab(client, target.kubeconfig, namespace, tmp_path)
    if request.node.callspec.params["target"] == "upstream":
        lab.repository = os.environ["OLMKIT_TEST_V1_REPOSITORY"]
    yield lab
    await lab.remove()
