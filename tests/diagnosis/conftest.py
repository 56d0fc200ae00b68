import pytest

from olmkit.api import kinds as olm
from olmkit.kube import kinds
from olmkit.objects import name_of
from tests.diagnosis.faults import Lab
from tests.diagnosis.scenes import Scene


@pytest.fixture
async def lab(client, namespace, target, tmp_path):
    lab = Lab(client, namespace, target.kubeconfig, tmp_path)
    await lab.group()
    yield lab
    for kind in (olm.SUBSCRIPTION, olm.CSV):
        for obj in await client.list(kind, namespace, metadata_only=True):
            await client.delete(kind, name_of(obj), namespace)
    for kind in (kinds.CRD, olm.OPERATOR):
        for obj in await client.list(kind, metadata_only=True):
            if namespace in name_of(obj):
                await client.delete(kind, name_of(obj))


@pytest.fixture
def scene(tmp_path):
    return Scene(tmp_path)


@pytest.fixture
def widget(scene):
    return scene.operator()
