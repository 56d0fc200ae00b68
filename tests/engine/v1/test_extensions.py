"""ClusterExtensions on a real API server, from install to deletion."""

import asyncio
import base64
import random
import subprocess

import pytest

from olmkit.api import v1
from olmkit.engine.v1 import releases
from olmkit.engine.v1.run import running
from olmkit.kube import kinds
from olmkit.kube.errors import ApiError
from olmkit.objects import condition, dig, name_of, owners_of, uid_of
from tests import builders
from tests.support import command

KEEP = {"annotations": {v1.RESOURCE_POLICY: "keep"}}
NO_CHECK = {"preflight": {"crdUpgradeSafety": {"enforcement": "None"}}}


def config_map(name, metadata=None, **data):
    return kinds.CONFIG_MAP.new(name, metadata=metadata, data=data or {"a": "1"})


def schema(**fields):
    return {"type": "object", "properties": {name: {"type": it} for name, it in fields.items()}}


async def test_an_install_marks_its_objects_and_a_deletion_spares_only_the_kept(shop):
    await shop.publish(shop.bundle("1.0.0", shop.crd(), config_map("kept", KEEP)))
    await shop.ask()
    extension = await shop.reaches("1.0.0")
    assert [(it["type"], it["status"]) for it in extension["status"]["conditions"]] == [
        *((f"{it}Deprecated", "False") for it in ("", "Package", "Channel", "Bundle")),
        ("Installed", "True"),
        ("Progressing", "True"),
    ]
    deployment = await shop.get(kinds.DEPLOYMENT, shop.operator)
    assert v1.owner(deployment) == shop.name
    assert [(it["uid"], it["controller"]) for it in owners_of(deployment)] == [
        (uid_of(extension), True)
    ]

    await shop.client.delete(v1.CLUSTER_EXTENSION, shop.name)
    await shop.gone(kinds.DEPLOYMENT, shop.operator)
    await shop.gone(kinds.CRD, name_of(shop.crd()))
    assert await shop.get(kinds.CONFIG_MAP, "kept")


async def test_a_deletion_with_orphaning_spares_everything_for_the_next_extension(shop):
    await shop.publish(shop.bundle("1.0.0", shop.crd()))
    await shop.ask()
    await shop.reaches("1.0.0")
    before = await shop.get(kinds.CRD, name_of(shop.crd()))
    path = shop.client.path(v1.CLUSTER_EXTENSION, shop.name)
    await shop.client.request("DELETE", path, body={"propagationPolicy": "Orphan"})
    await shop.gone(v1.CLUSTER_EXTENSION, shop.name)
    assert owners_of(await shop.get(kinds.CRD, name_of(before))) == []
    await shop.ask()
    extension = await shop.reaches("1.0.0")
    after = await shop.get(kinds.CRD, name_of(before))
    assert (uid_of(after), owners_of(after)[0]["uid"]) == (uid_of(before), uid_of(extension))


async def test_an_upgrade_prunes_and_keeps_what_others_added(shop):
    gadgets = shop.crd("Gadget")
    old = shop.bundle(
        "1.0.0", shop.crd(), gadgets, config_map("both", a="1", b="2"), config_map("kept", KEEP)
    )
    await shop.publish(old, shop.bundle("2.0.0", shop.crd(), config_map("both", a="3")))
    await shop.ask(version="1.0.0")
    await shop.reaches("1.0.0")
    await shop.client.patch(kinds.CONFIG_MAP, "both", shop.name, patch={"data": {"mine": "4"}})
    await shop.ask()
    await shop.reaches("2.0.0")
    assert (await shop.get(kinds.CONFIG_MAP, "both"))["data"] == {"a": "3", "mine": "4"}
    await shop.gone(kinds.CRD, name_of(gadgets))
    assert await shop.get(kinds.CONFIG_MAP, "kept")
    roles = await shop.client.list(kinds.CLUSTER_ROLE, labels=v1.owned_by(shop.name))
    assert len(roles) == 1


async def test_an_existing_object_stops_the_install_until_it_is_marked_for_adoption(shop):
    await shop.client.create(kinds.CONFIG_MAP.new("theirs", shop.name, data={"b": "2"}))
    await shop.publish(shop.bundle("1.0.0", config_map("theirs")))
    await shop.ask()
    extension = await shop.says(f"ConfigMap 'theirs' already exists in namespace '{shop.name}'")
    assert condition(extension, v1.INSTALLED)["message"] == "No bundle installed"
    assert not await shop.get(kinds.DEPLOYMENT, shop.operator)

    labels, annotations = v1.helm_marks(shop.name, shop.name)
    marks = {"metadata": {"labels": labels, "annotations": annotations}}
    await shop.client.patch(kinds.CONFIG_MAP, "theirs", shop.name, patch=marks)
    await shop.reaches("1.0.0")
    assert (await shop.get(kinds.CONFIG_MAP, "theirs"))["data"] == {"a": "1", "b": "2"}


async def test_an_unsafe_crd_change_stops_an_upgrade_unless_the_check_is_off(shop):
    old, new = (shop.crd(schema=it) for it in (schema(size="string"), schema(size="integer")))
    await shop.publish(shop.bundle("1.0.0", old), shop.bundle("2.0.0", new))
    await shop.ask(version="1.0.0")
    await shop.reaches("1.0.0")
    await shop.ask()
    extension = await shop.says(
        f'with version "2.0.0": validating upgrade for CRD "{name_of(old)}"'
    )
    assert v1.installed_version(extension) == "1.0.0"
    await shop.ask(install=NO_CHECK)
    await shop.reaches("2.0.0")


async def test_a_new_engine_repairs_a_release_whose_catalog_is_gone(client, idle_shop):
    shop = idle_shop
    twin = kinds.SERVICE_ACCOUNT.new(shop.operator, imagePullSecrets=[{"name": "login"}])
    async with running(client):
        await shop.publish(shop.bundle("1.0.0", twin, config_map("settings")))
        await shop.ask()
        await shop.reaches("1.0.0")
        await client.delete(v1.CLUSTER_CATALOG, shop.name)
        await shop.says("catalog data unavailable", type_=v1.DEPRECATED)
    await client.delete(kinds.SERVICE_ACCOUNT, shop.operator, shop.name)
    async with running(client):
        account = await shop.until(kinds.SERVICE_ACCOUNT, shop.operator)
        assert account["imagePullSecrets"] == [{"name": "login"}]
        await client.patch(kinds.CONFIG_MAP, "settings", shop.name, patch={"data": {"a": "0"}})
        await shop.until(kinds.CONFIG_MAP, "settings", lambda it: it["data"] == {"a": "1"})
        await client.patch(
            kinds.DEPLOYMENT, shop.operator, shop.name, patch={"spec": {"replicas": 0}}
        )
        await shop.until(kinds.DEPLOYMENT, shop.operator, lambda it: it["spec"]["replicas"] == 1)


async def test_an_engine_that_is_killed_after_every_few_writes_still_converges(
    client, idle_shop, monkeypatch
):
    shop, send = idle_shop, client.transport.send
    killed, writes = asyncio.Event(), 0

    async def counting(request, timeout):
        nonlocal writes
        if request.method != "GET" and killed.is_set():
            await asyncio.Future()
        answer = await send(request, timeout)
        writes += request.method != "GET"
        if writes >= 3:
            killed.set()
        return answer

    await shop.publish(shop.bundle("1.0.0", config_map("old")), shop.bundle("2.0.0", shop.crd()))
    for version in ("1.0.0", "2.0.0"):
        await shop.ask(version=version)
        reached = asyncio.create_task(shop.reaches(version))
        with monkeypatch.context() as patch:
            patch.setattr(client.transport, "send", counting)
            while not reached.done():
                killed, writes = asyncio.Event(), 0
                async with running(client):
                    ended = asyncio.create_task(killed.wait())
                    await asyncio.wait([reached, ended], return_when=asyncio.FIRST_COMPLETED)
                    ended.cancel()
        await reached
    assert not await shop.get(kinds.CONFIG_MAP, "old")
    assert len(await client.list(kinds.CLUSTER_ROLE, labels=v1.owned_by(shop.name))) == 1


async def test_a_failed_install_leaves_nothing_once_another_bundle_succeeds(shop):
    await shop.publish(shop.bundle("1.0.0", config_map("first"), config_map("Bad_Name")))
    await shop.ask()
    await shop.says('failed to create resource: ConfigMap "Bad_Name" is invalid')
    await shop.publish(shop.bundle("1.0.1"))
    await shop.reaches("1.0.1")
    assert not await shop.get(kinds.CONFIG_MAP, "first")


async def test_refusals_and_deprecations_come_in_upstreams_words(shop):
    await shop.ask()
    await shop.says(f'no bundles found for package "{shop.name}"')
    entry = {"reference": {"schema": "olm.channel", "name": "stable"}, "message": "Use fast."}
    deprecations = {"schema": "olm.deprecations", "package": shop.name, "entries": [entry]}
    await shop.publish(shop.bundle("1.0.0", modes=["OwnNamespace"]), extra=[deprecations])
    extension = await shop.says("bundle does not support AllNamespaces install mode")
    assert condition(extension, v1.CHANNEL_DEPRECATED)["message"] == "Use fast."
    assert condition(extension, v1.BUNDLE_DEPRECATED)["reason"] == v1.ABSENT
    monitor = {"apiVersion": "monitoring.coreos.com/v1", "kind": "ServiceMonitor"}
    await shop.publish(shop.bundle("1.0.0", monitor | {"metadata": {"name": "metrics"}}))
    await shop.says('resource mapping not found for name: "metrics"')
    await shop.publish(shop.bundle("1.0.0"), extra=[{"schema": "olm.channel", "entries": "none"}])
    catalog = await shop.says("error storing fbc: ", v1.CLUSTER_CATALOG)
    assert condition(catalog, v1.SERVING)["status"] == "True"


async def test_webhooks_are_trusted_and_get_a_new_certificate_for_a_deleted_one(shop):
    crd = shop.crd(versions=("v1", "v2"))
    conversion = shop.webhook("ConversionWebhook", conversionCRDs=[name_of(crd)], rules=[])
    hooks = {"webhookdefinitions": [shop.webhook(), conversion], "modes": ["AllNamespaces"]}
    await shop.publish(shop.bundle("1.0.0", crd, **hooks))
    await shop.ask()
    await shop.reaches("1.0.0")
    widget = {"apiVersion": f"{shop.name}.example.com/v1", "kind": "Widget"}
    widget["metadata"] = {"name": "one", "namespace": shop.name}
    await shop.client.once_served(lambda: shop.client.apply(widget))

    name = v1.secret_name(shop.operator)
    old = (await shop.get(kinds.SECRET, name))["data"]["ca.crt"]
    await shop.client.delete(kinds.SECRET, name, shop.name)
    new = (await shop.until(kinds.SECRET, name))["data"]["ca.crt"]
    assert new != old
    await shop.until(
        kinds.VALIDATING_WEBHOOKS,
        f"{shop.name}.example.com",
        lambda it: it["webhooks"][0]["clientConfig"]["caBundle"] == new,
    )
    path = "spec", "conversion", "webhook", "clientConfig", "caBundle"
    assert dig(await shop.get(kinds.CRD, name_of(crd)), *path) == new


async def test_the_command_serves_v1_until_upstream_arrives(client, idle_shop, target):
    shop, item = idle_shop, builders.deployment("catalogd")
    arguments = command("engine", "--olm", "v1", "--kubeconfig", target.kubeconfig)
    marked = {"labels": {"app.kubernetes.io/name": "catalogd"}}
    upstream = kinds.DEPLOYMENT.new("catalogd", shop.name, metadata=marked, spec=item["spec"])
    await shop.publish(shop.bundle("1.0.0"))
    await shop.ask()
    with subprocess.Popen(arguments, stderr=subprocess.PIPE, text=True) as engine:
        try:
            await shop.reaches("1.0.0")
            await client.create(upstream)
            assert engine.wait() == 1
        finally:
            engine.kill()
        assert "another-olm-running" in engine.stderr.read()


async def test_a_release_larger_than_a_secret_is_stored_whole(client, idle_shop):
    extension = await client.apply(idle_shop.extension())
    noise = base64.b64encode(random.Random(1).randbytes(1 << 20)).decode()
    for objects, secrets in ([{"data": noise}], 2), ([], 1):
        release = releases.Release(releases.Bundle("a.v1", "1.0.0", ""), objects)
        await releases.save(client, extension, release)
        assert await releases.load(client, extension) == release
        labels = {"olmkit.release": idle_shop.name}
        assert len(await client.list(kinds.SECRET, v1.NAMESPACE, labels=labels)) == secrets


async def test_the_api_refuses_what_upstreams_does(client, idle_shop):
    shop = idle_shop
    for version in ("1.2", ">=1.0.0, <2.1.x", "^1 || ~2.*", "*", "1.2.*", "1.0.0-rc.1+2"):
        await shop.ask(version=version)
    refused = [
        *(
            ({"version": it}, "invalid version")
            for it in ("1.0.0 - 2.0.0", "1.0.0 || *", "1.*.*", "")
        ),
        ({"version": ">=1.0.0 <2.1.*"}, "invalid version"),
        ({"channels": ["Stable"]}, "DNS1123"),
        ({"packageName": "other"}, "packageName is immutable"),
        ({"install": {"preflight": {}}}, "crdUpgradeSafety"),
    ]
    for wanted, message in refused:
        with pytest.raises(ApiError, match=message):
            await shop.ask(**wanted)
    for image in ("localhost:5000/a/b:v1", f"example.com/a@sha256:{'a' * 64}"):
        await shop.catalog(image)
    for image in ("catalog:v1", "example.com/a", "localhost:5000/a", "example.com/a@sha256:ab"):
        with pytest.raises(ApiError, match=r"spec\.source\.image\.ref"):
            await shop.catalog(image)
