import socket
from contextlib import asynccontextmanager
from itertools import count

import pytest

from olmkit.oci.options import RegistryOptions
from olmkit.sandbox.images import service
from tests.oci.conftest import private_cache_and_configuration  # noqa: F401
from tests.registry import running_registry


@pytest.fixture(scope="package")
def registry(tmp_path_factory):
    with running_registry(tmp_path_factory.mktemp("registry")) as running:
        yield running


@pytest.fixture
def new_store(tmp_path):
    """Makes the store of a new sandbox, which shares the test's cache with the others."""
    numbers = count()

    @asynccontextmanager
    async def make(stand_ins=(), listener=None, **options):
        folder = tmp_path / f"sandbox-{next(numbers)}"
        folder.mkdir()
        async with service.serving(
            listener or socket.create_server(("127.0.0.1", 0)),
            stand_ins=dict(stand_ins),
            registry=RegistryOptions(**options or {"use_http": True}),
            folder=folder,
        ) as store:
            yield store

    return make
