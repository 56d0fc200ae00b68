"""The catalogs and bundles that the engine fetches itself, where upstream would start pods."""

import base64
import json

import pytest

from olmkit import yamlio
from olmkit.api import kinds as olm
from olmkit.catalog import configmaps
from olmkit.engine.v0.run import running
from olmkit.kube import kinds
from olmkit.objects import dig
from olmkit.oci import image
from olmkit.oci.options import RegistryOptions
from olmkit.oci.registry import Registries
from tests import builders
from tests.conformance.world import World, blobs, bundle
from tests.registry import needs_registry, running_registry

pytestmark = pytest.mark.usefixtures("private_cache")


@pytest.fixture
def private_cache(tmp_path, monkeypatch):
    monkeypatch.setenv("OLMKIT_CACHE_DIR", str(tmp_path / "cache"))


@pytest.fixture(scope="module")
def registry(tmp_path_factory):
    with running_registry(tmp_path_factory.mktemp("registry"), secure=True) as registry:
        yield registry


@pytest.fixture
async def world(client):
    async with running(client), World(client) as world:
        await world.group()
        yield world


@pytest.fixture
async def pulling_world(client, registry, monkeypatch):
    """The user has a login for the registry, but the engine may take one only from a Secret."""
    monkeypatch.setenv("REGISTRY_AUTH_FILE", str(registry.auth_file))
    options = RegistryOptions(ca_file=registry.ca_file)
    async with running(client, registry=options), World(client) as world:
        await world.group()
        login = {".dockerconfigjson": base64.b64encode(registry.auth_file.read_bytes()).decode()}
        await world.put(kinds.SECRET, "login", type="kubernetes.io/dockerconfigjson", data=login)
        yield world


async def push(registry, name, contents, **labels):
    options = RegistryOptions(use_http=True)
    if registry.auth_file:
        login = json.loads(registry.auth_file.read_text())
        options = RegistryOptions(ca_file=registry.ca_file, pull_secrets=[login])
    async with Registries(options) as registries:
        await image.push(registries, f"{registry.host}/{name}", contents, labels=labels)
    return f"{registry.host}/{name}"


async def push_catalog(world, registry, *versions):
    catalog = builders.catalog_blobs(world.package, *versions)
    for blob in catalog[2:]:
        blob["image"] = f"{registry.host}/{world.package}:{blob['name']}"
    label = {"operators.operatorframework.io.index.configs.v1": "/configs"}
    contents = {"configs/catalog.yaml": yamlio.dump_all(catalog).encode()}
    return await push(registry, f"{world.package}-catalog:latest", contents, **label)


async def push_bundle(world, registry, folder, version):
    root = builders.write_bundle(folder / version, world.csv(version))
    contents = {str(path.relative_to(root)): path for path in root.glob("*/*")}
    await push(registry, f"{world.package}:{world.name(version)}", contents)


@needs_registry
@pytest.mark.slow
async def test_a_polled_image_catalog_installs_and_upgrades(pulling_world, registry, tmp_path):
    world = pulling_world
    for version in ("1.0.0", "1.1.0"):
        await push_bundle(world, registry, tmp_path, version)
    spec = {
        "sourceType": "grpc",
        "image": await push_catalog(world, registry, "1.0.0"),
        "secrets": ["login"],
        "updateStrategy": {"registryPoll": {"interval": "1s"}},
    }
    await world.put(olm.CATALOG_SOURCE, "catalog", spec=spec)
    await world.subscribe()
    await world.phase("Succeeded")

    await push_catalog(world, registry, "1.0.0", "1.1.0")

    await world.phase("Succeeded", name=world.name("1.1.0"))


@needs_registry
async def test_images_that_cannot_be_pulled_show_in_the_status(pulling_world, registry):
    world = pulling_world
    spec = {"sourceType": "grpc", "image": await push_catalog(world, registry, "1.0.0")}
    await world.put(olm.CATALOG_SOURCE, "catalog", spec=spec)
    await world.subscribe()
    source = await world.until(olm.CATALOG_SOURCE, "catalog", lambda s: s.get("status"))
    assert source["status"]["connectionState"]["lastObservedState"] == "TRANSIENT_FAILURE"
    assert registry.host in source["status"]["message"]

    await world.put(olm.CATALOG_SOURCE, "catalog", spec=spec | {"secrets": ["login"]})

    assert world.name() in (await world.subscription_condition("BundleUnpackFailed"))["message"]


@needs_registry
async def test_a_registry_on_loopback_may_speak_plain_http(world, tmp_path):
    with running_registry(tmp_path) as plain:
        spec = {"sourceType": "grpc", "image": await push_catalog(world, plain, "1.0.0")}
        await push_bundle(world, plain, tmp_path, "1.0.0")
        await world.put(olm.CATALOG_SOURCE, "catalog", spec=spec)
        await world.subscribe()

        await world.phase("Succeeded")


async def test_a_stored_catalog_installs_from_a_plan_that_holds_no_manifests(world):
    crd = world.crd(schema={"type": "object", "description": "long " * 20_000})
    packed = configmaps.pack(blobs(bundle(world.csv(owns=[crd]), crd)), "catalog", world.namespace)
    for config_map in packed.config_maps:
        await world.client.create(config_map)
    metadata, spec = (
        {"annotations": packed.annotations},
        {"sourceType": "grpc", "address": "unused:1"},
    )
    await world.put(olm.CATALOG_SOURCE, "catalog", metadata=metadata, spec=spec)

    await world.subscribe()

    await world.phase("Succeeded")
    assert len(json.dumps((await world.plan())["status"])) < 5_000


async def test_a_legacy_config_map_catalog_follows_its_config_map(world):
    async def write(*csvs):
        head = {"name": "stable", "currentCSV": csvs[-1]["metadata"]["name"]}
        lists = {
            "customResourceDefinitions": [],
            "clusterServiceVersions": list(csvs),
            "packages": [{"packageName": world.package, "channels": [head]}],
        }
        await world.put(kinds.CONFIG_MAP, "old", data={k: yamlio.dump(v) for k, v in lists.items()})

    await world.put(
        olm.CATALOG_SOURCE, "catalog", spec={"sourceType": "configmap", "configMap": "old"}
    )
    await world.until(
        olm.CATALOG_SOURCE, "catalog", lambda s: dig(s, "status", "reason") == "ConfigMapError"
    )
    await write(world.csv())
    await world.subscribe()
    await world.phase("Succeeded")

    await write(world.csv(), world.csv("1.1.0", replaces="1.0.0"))

    await world.phase("Succeeded", name=world.name("1.1.0"))
