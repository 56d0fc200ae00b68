import asyncio
import base64
import json
import os
import subprocess

import pytest
import yaml

from olmkit.api import keys
from olmkit.api import kinds as olm
from olmkit.api.installmode import InstallMode
from olmkit.diagnosis import stalls
from olmkit.diagnosis.scope import Scope
from olmkit.errors import OlmkitError
from olmkit.kube import kinds, prune
from olmkit.kube.wait import Deadline
from olmkit.kube.watch import Selection, watching
from olmkit.objects import dig, is_terminating, name_of, owner_reference, ref
from olmkit.operators.publish import catalog_pod
from tests import builders
from tests.operators.lab import RETRY_SECONDS, cluster_role, ids
from tests.operators.quay import SDK_FLAGS, quay_stand_in
from tests.support import needs_program

OWN = InstallMode("OwnNamespace")


async def test_crds_and_resources_stay_until_they_are_asked_for(lab):
    await lab.run(lab.bundle("1.0.0", cluster_role(f"{lab.package}-metrics")))
    widget = await lab.operand()
    before = await lab.traces()

    listed = lab.cli("cleanup", lab.package, "--dry-run", "--delete-crds")["deleted"]
    assert listed[0] == f"Widget/{lab.namespace}/one"
    assert set(before) <= {f"{name.split('/')[0]}/{name.split('/')[2]}" for name in listed}
    assert set(before) <= set(await lab.traces())  # OLM may still be adding roles

    lab.cli("cleanup", lab.package)
    assert await lab.get(await lab.client.kind_of(widget), "one")
    assert all("widgets." in trace for trace in await lab.traces())
    assert not await lab.get(olm.OPERATOR, f"{lab.package}.{lab.namespace}")

    await lab.cleanup(delete_crds=True)
    assert await lab.traces() == []
    assert ids(await lab.cleanup(delete_crds=True)) == ["operator-not-installed"]


async def test_cluster_rights_are_not_left_unannounced_after_a_removal_by_hand(lab):
    name = f"{lab.package}-metrics"
    role_ref = {"apiGroup": kinds.ROLE.group, "kind": "ClusterRole", "name": name}
    subjects = [{"kind": "ServiceAccount", "name": "default", "namespace": lab.namespace}]
    binding = kinds.CLUSTER_ROLE_BINDING.new(name, roleRef=role_ref, subjects=subjects)
    await lab.run(
        lab.bundle("1.0.0", cluster_role(name), binding), mode=InstallMode("SingleNamespace")
    )
    assert await lab.get(kinds.NAMESPACE, f"{lab.namespace}-a")
    operator = await lab.operator()
    waiter = stalls.waiter(lab.client, Scope(lab.namespace), Deadline(RETRY_SECONDS))
    await prune.delete_and_wait(waiter, [*operator.subscriptions, *operator.plans, *operator.csvs])

    removal = await lab.cleanup()

    assert not await lab.get(kinds.CLUSTER_ROLE_BINDING, name)
    # A ClusterRole's managedFields do not show who created it.
    assert f"ClusterRole//{name}" in [kept.object for kept in removal.kept]
    await lab.client.delete(kinds.CLUSTER_ROLE, name)


async def test_finalizers_run_while_the_operator_is_still_there(lab):
    await lab.run(lab.bundle("1.0.0"))
    kind = await lab.client.kind_of(await lab.operand(finalizers=["example.com/backup"]))
    with pytest.raises(OlmkitError) as stall:
        await lab.cleanup(delete_crds=True, seconds=0.2)
    assert ids(stall.value)[0] == "operand-finalizer-stuck"

    again = asyncio.create_task(lab.cleanup(delete_crds=True))
    await lab.until(kind, "one", is_terminating)
    assert await lab.running() == {"1.0.0": "Succeeded"}
    await lab.client.patch(kind, "one", lab.namespace, patch={"metadata": {"finalizers": None}})
    await again
    assert await lab.traces() == []


@pytest.mark.slow
async def test_what_another_install_of_the_package_uses_stays(lab):
    role = cluster_role(f"{lab.package}-metrics")
    twin = lab.beside(namespace=f"{lab.namespace}-twin")
    await lab.run(lab.bundle("1.0.0", role), mode=OWN)
    await twin.run(lab.bundle("1.0.0", role), mode=OWN)
    try:
        removal = await lab.cleanup(delete_crds=True)
        kept = {item.object: item.reason for item in removal.kept}
        assert twin.namespace in kept[f"ClusterRole//{name_of(role)}"]
        assert twin.namespace in kept[f"CustomResourceDefinition//{name_of(lab.crd())}"]
        assert await lab.get(kinds.CLUSTER_ROLE, name_of(role))
        assert await twin.running() == {"1.0.0": "Succeeded"}
        assert f"{lab.package}-operator" in await twin.names(kinds.DEPLOYMENT)
    finally:
        await twin.cleanup(delete_crds=True)
        await lab.client.delete(kinds.NAMESPACE, twin.namespace)
    assert await lab.traces() == []


async def test_a_namespace_that_the_operator_only_watches_loses_nothing(lab):
    home = lab.beside(namespace=f"{lab.namespace}-home")
    await home.run(lab.bundle("1.0.0"), mode=InstallMode("SingleNamespace", (lab.namespace,)))
    try:
        async with watching(lab.client, Selection(kinds.ROLE_BINDING, lab.namespace)) as view:
            await view.until(view.all)
        assert (await lab.cleanup(delete_crds=True)).deleted == []
    finally:
        await home.cleanup(delete_crds=True)
        await lab.client.delete(kinds.NAMESPACE, home.namespace)


async def test_a_crd_that_another_operator_requires_stays(lab):
    user = lab.beside()
    await lab.run(lab.bundle("1.0.0"))
    await user.run(user.bundle("2.0.0", requires=[lab.crd()]))
    widget = await lab.operand()
    await lab.cleanup(delete_crds=True)
    assert await lab.get(await lab.client.kind_of(widget), "one")
    assert await lab.names(olm.OPERATOR_GROUP) == ["olmkit"]
    assert await user.running() == {"2.0.0": "Succeeded"}


async def test_an_object_that_was_there_before_the_bundle_stays(lab):
    role = cluster_role(f"{lab.package}-metrics")
    await lab.client.apply(role)
    await lab.run(lab.bundle("1.0.0", role))
    await lab.cleanup(delete_crds=True)
    assert await lab.traces() == [f"ClusterRole/{name_of(role)}"]
    await lab.client.delete(kinds.CLUSTER_ROLE, name_of(role))


async def test_a_failed_install_is_cleaned_up(lab):
    broken = lab.crd("Zebra", schema={"type": "object", "properties": {"a": {}}})
    with pytest.raises(OlmkitError):
        await lab.run(lab.bundle("1.0.0", crds=[lab.crd(), broken]))
    await lab.cleanup(delete_crds=True)
    assert await lab.traces() == []


@pytest.mark.slow
async def test_objects_shaped_like_operator_sdks_are_upgraded_and_cleaned_up(lab):
    catalog = f"{lab.package}-catalog"
    await lab.publish(lab.bundle("1.0.0"), catalog=catalog)
    image = {catalog_pod.SDK_IMAGE: "quay.io/operator-framework/opm:latest"}
    as_the_sdk = {"metadata": {"annotations": image}, "spec": {"publisher": "operator-sdk"}}
    source = await lab.client.patch(olm.CATALOG_SOURCE, catalog, lab.namespace, patch=as_the_sdk)
    owned = {"ownerReferences": [owner_reference(source)]}
    await lab.client.apply(kinds.CONFIG_MAP.new("partition-1", lab.namespace, metadata=owned))
    await lab.subscribe("1.0.0", approval="Manual", catalog=catalog, group="operator-sdk-og")

    await lab.upgrade(lab.bundle("1.1.0", replaces="1.0.0"))
    assert await lab.running() == {"1.1.0": "Succeeded"}
    await lab.cleanup(delete_crds=True)
    assert [trace for trace in await lab.traces() if "staging" not in trace] == []


@needs_program("operator-sdk")
@pytest.mark.real_cluster
@pytest.mark.parametrize("target", ["upstream"], indirect=True)
@pytest.mark.parametrize("upgrade", [False, True])
async def test_an_install_by_operator_sdk_is_upgraded_and_cleaned_up(lab, images, upgrade):
    image = lab.push(images, lab.bundle("1.0.0"), "1")
    sdk = ["operator-sdk", "run", "bundle", image, "--kubeconfig", lab.kubeconfig]
    sdk += ["-n", lab.namespace, "--timeout=4m", *SDK_FLAGS, *images.flags]
    with quay_stand_in(images.registry.host, lab.folder) as environment:
        subprocess.run(sdk, check=True, cwd=lab.folder, env=os.environ | environment)
    if upgrade:
        result = lab.cli("run", "bundle-upgrade", lab.bundle("1.1.0", replaces="1.0.0"))
        assert ids(result) == ["subscription-repointed"]
        assert await lab.running() == {"1.1.0": "Succeeded"}
    lab.cli("cleanup", lab.package, "--delete-all")
    assert await lab.traces() == []


@pytest.mark.slow
async def test_an_older_version_is_known_though_its_csv_is_not_named_after_the_package(lab):
    old, new = (f"{lab.package}-operator.v{version}" for version in ("1.0.0", "1.1.0"))

    def bundle(name, *extra, **options):
        csv = builders.csv(lab.package, name.partition(".v")[2], owns=[lab.crd()], **options)
        csv["metadata"]["name"] = name
        return builders.write_bundle(lab.folder / name, csv, lab.crd(), *extra, package=lab.package)

    await lab.run(bundle(old, cluster_role(f"{lab.package}-dropped")))
    await lab.upgrade(bundle(new))
    await lab.cleanup(delete_crds=True)
    assert await lab.traces() == []


@pytest.mark.slow
async def test_a_role_goes_though_its_manifest_names_another_group(lab):
    role = {"apiVersion": "iam.test/v1", "kind": "Role", "metadata": {"name": "sample"}}
    await lab.run(lab.bundle("1.0.0", role))
    assert await lab.get(kinds.ROLE, "sample")
    await lab.cleanup()
    assert not await lab.get(kinds.ROLE, "sample")


async def test_what_olm_only_overwrote_outlives_the_operator(lab):
    """Nothing checks an install through the console, and OLM then claims what it overwrites."""
    helm, name = lab.client.using(manager="helm"), f"{lab.package}-operator"
    settings = kinds.CONFIG_MAP.new("settings", lab.namespace, data={"mine": "precious"})
    account = kinds.SERVICE_ACCOUNT.new(name, lab.namespace, imagePullSecrets=[{"name": "mine"}])
    for obj in (settings, account, lab.crd()):
        await helm.create(obj)
    widget = await lab.operand()
    brought = [kinds.CONFIG_MAP.new(it, data={"level": "info"}) for it in ("settings", "own")]
    await lab.publish(lab.bundle("1.0.0", *brought))
    await lab.subscribe("1.0.0")
    assert dig(await lab.get(kinds.CONFIG_MAP, "settings"), "metadata", "ownerReferences")

    removal = await lab.cleanup(delete_crds=True)
    existed = {it.object for it in removal.kept if "existed before" in it.reason}
    assert existed == {ref(settings), ref(account), ref(lab.crd())}
    await lab.cleanup(delete_crds=True)
    for obj in (settings, account, lab.crd(), widget):
        live = await lab.get(await lab.client.kind_of(obj), name_of(obj))
        assert not dig(live, "metadata", "ownerReferences")
        assert not is_terminating(live)
        assert not keys.components_of(live)
    assert not await lab.get(kinds.CONFIG_MAP, "own")
    await lab.client.delete(kinds.CRD, name_of(lab.crd()))


@pytest.mark.slow
async def test_a_crd_that_an_earlier_install_left_is_still_the_operators(lab):
    for delete_crds in (False, True):
        await lab.run(lab.bundle("1.0.0"))
        await lab.cleanup(delete_crds=delete_crds)
    assert await lab.traces() == []


@pytest.mark.slow
async def test_a_config_map_that_two_operators_brought_goes_with_the_last(lab):
    other, shared = lab.beside(), kinds.CONFIG_MAP.new("shared", data={"level": "info"})
    await lab.publish(lab.bundle("1.0.0", shared), other.bundle("1.0.0", shared))
    await lab.subscribe("1.0.0")
    await other.subscribe("1.0.0")
    await other.cleanup(delete_crds=True)
    owners = dig(await lab.get(kinds.CONFIG_MAP, "shared"), "metadata")
    assert not owners.get("ownerReferences")
    await lab.cleanup(delete_crds=True)
    assert not await lab.get(kinds.CONFIG_MAP, "shared")


async def test_a_subscriptions_config_is_shown_first_and_its_credentials_are_not(lab):
    await lab.run(lab.bundle("1.0.0"))
    env = [{"name": "LEVEL", "value": "debug"}, {"name": "DB_PASSWORD", "value": "hunter2hunter2"}]
    patch = {"spec": {"config": {"env": env, "nodeSelector": {"disk": "ssd"}}}}
    live = await lab.client.patch(olm.SUBSCRIPTION, lab.package, lab.namespace, patch=patch)
    text = lab.cli_text("cleanup", lab.package, "--dry-run").stdout
    assert text.index("disk: ssd") < text.index("would delete")

    result = lab.cli("cleanup", lab.package, "--delete-crds")
    assert "hunter2" not in text + json.dumps(result)
    (finding,) = result["findings"]
    shown = yaml.safe_load(finding["remedy"])["spec"]["config"]
    assert (shown["env"][0], shown["nodeSelector"]) == (env[0], {"disk": "ssd"})
    (name,) = (it for it in await lab.names(kinds.SECRET) if it in finding["remedy"])
    saved = base64.b64decode((await lab.get(kinds.SECRET, name))["data"]["subscription"])
    assert yaml.safe_load(saved)["spec"] == live["spec"]


@pytest.mark.parametrize("target", ["sandbox"], indirect=True)
async def test_a_webhooks_binding_in_kube_system_goes(lab):
    hook = {
        "type": "ValidatingAdmissionWebhook",
        "generateName": f"check.{lab.package}.test",
        "deploymentName": f"{lab.package}-operator",
        "admissionReviewVersions": ["v1"],
        "sideEffects": "None",
    }
    csv = builders.csv(lab.package, "1.0.0", owns=[lab.crd()])
    csv["spec"]["webhookdefinitions"] = [hook]
    await lab.run(builders.write_bundle(lab.folder / "hooked", csv, lab.crd()))
    address = kinds.ROLE_BINDING, f"{lab.package}-operator-service-auth-reader", "kube-system"
    assert await lab.client.get(*address)
    await lab.cleanup(delete_crds=True)
    assert not await lab.client.get(*address)
