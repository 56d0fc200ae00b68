"""Catalogs and bundles that the engine pulls from a registry."""

import pytest

from olmkit import yamlio
from olmkit.api import v1
from olmkit.bundle.image import push_bundle
from olmkit.bundle.load import load_bundle
from olmkit.catalog.image import CONFIGS_LABEL
from olmkit.engine.v1 import catalogs
from olmkit.kube import kinds
from olmkit.objects import condition, labels_of
from olmkit.oci import image
from olmkit.oci.options import RegistryOptions
from olmkit.oci.registry import Registries
from tests import builders
from tests.registry import needs_registry, running_registry

pytestmark = needs_registry
PLAIN = RegistryOptions(use_http=True)


@pytest.fixture(scope="module")
def registry(tmp_path_factory):
    with running_registry(tmp_path_factory.mktemp("registry")) as registry:
        yield registry


@pytest.fixture
def push(shop, registry, tmp_path, monkeypatch):
    monkeypatch.setenv("OLMKIT_CACHE_DIR", str(tmp_path / "cache"))

    async def push(*versions, labels=None):
        blobs = builders.catalog_blobs(shop.name, *versions)
        for blob, version in zip(blobs[2:], versions, strict=True):
            blob["image"] = f"{registry.host}/{shop.name}:v{version}"
            folder = builders.write_bundle(tmp_path / version, *shop.bundle(version))
            await push_bundle(load_bundle(folder), blob["image"], PLAIN)
        name = f"{registry.host}/{shop.name}-catalog:latest"
        contents = {"configs/catalog.yaml": yamlio.dump_all(blobs).encode()}
        async with Registries(PLAIN) as registries:
            labels = labels or {CONFIGS_LABEL: "/configs"}
            return name, await image.push(registries, name, contents, labels=labels)

    return push


async def test_a_poll_brings_an_upgrade_and_an_unavailable_catalog_is_left_out(
    shop, push, monkeypatch
):
    name, pinned = await push("1.0.0")
    await shop.catalog(name, polling={"pollIntervalMinutes": 1})
    await shop.ask()
    await shop.reaches("1.0.0")
    catalog = await shop.says("Serving desired content", v1.CLUSTER_CATALOG, v1.SERVING)
    assert catalog["status"]["resolvedSource"]["image"]["ref"].endswith(pinned.digest)
    assert labels_of(catalog)[v1.METADATA_NAME] == shop.name

    await push("1.0.0", "1.1.0")
    with monkeypatch.context() as patch:
        clock = catalogs.monotonic
        patch.setattr(catalogs, "monotonic", lambda: clock() + 60)
        nudge = {"metadata": {"labels": {"woken": "true"}}}
        await shop.client.patch(v1.CLUSTER_CATALOG, shop.name, patch=nudge)
        await shop.reaches("1.1.0")

    await shop.catalog(name, availabilityMode="Unavailable")
    catalog = await shop.says("set to Unavailable", v1.CLUSTER_CATALOG, v1.SERVING)
    assert list(catalog["status"]) == ["conditions"]
    await shop.says('error upgrading from currently installed version "1.1.0": no bundles found')
    assert await shop.get(kinds.DEPLOYMENT, shop.operator)


async def test_an_image_without_the_label_is_retried_by_tag_and_blocked_by_digest(shop, push):
    name, pinned = await push("1.0.0", labels={"other": "label"})
    await shop.catalog(name)
    await shop.ask()
    catalog = await shop.says("missing the required label", v1.CLUSTER_CATALOG)
    assert [(it["type"], it["reason"]) for it in catalog["status"]["conditions"]] == [
        ("Progressing", "Retrying")
    ]
    await shop.says(f'catalog "{shop.name}" is not being served')
    await shop.catalog(str(pinned.pinned(pinned.digest)))
    catalog = await shop.says("error applying image: terminal error", v1.CLUSTER_CATALOG)
    assert condition(catalog, v1.PROGRESSING)["reason"] == v1.BLOCKED
