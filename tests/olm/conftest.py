"""OLM is cluster-wide, so these tests have a sandbox to themselves, and empty it after each."""

import pytest

from olmkit import sandbox
from olmkit.kube import kinds
from olmkit.olm.install.converge import Options
from olmkit.olm.uninstall.remove import uninstall
from olmkit.sandbox.background import in_thread
from tests.faultproxy import FaultProxy
from tests.olm import releases


@pytest.fixture(scope="package")
def target():
    with in_thread(sandbox.start(bare=True)) as box:
        yield box


@pytest.fixture
async def emptied(client):
    yield
    await uninstall(client, force=True)


@pytest.fixture
async def borrowed_namespaces(client, emptied):
    """Namespaces that are there before OLM stay, which saves the 5 s that deleting one takes."""
    for name in ("olm", "operators"):
        await client.apply(kinds.NAMESPACE.new(name))


@pytest.fixture
def proxy(target):
    with FaultProxy(target.config) as proxy:
        yield proxy


@pytest.fixture
def options(tmp_path):
    def options(version=releases.NEW, *, more=(), definitions=None, wait=False, **others):
        folder = releases.write(tmp_path / version, version, more=more, definitions=definitions)
        return Options(manifests=folder, wait=wait, **others)

    return options
