"""Upstream OLM with real pods. These run only on a cluster that has no OLM to lose."""

import os
import subprocess

import pytest

from olmkit.api import kinds as olm
from olmkit.errors import OlmkitError
from olmkit.kube import kinds
from olmkit.kube.client import Client
from olmkit.kube.watch import Selection, watching
from olmkit.objects import dig, ref
from olmkit.olm.install.converge import Options, install, upgrade
from olmkit.olm.status import status
from olmkit.olm.uninstall.remove import uninstall
from tests import builders
from tests.olm import tenants
from tests.olm.tenants import WIDGET
from tests.support import SHARED, needs_program, needs_shared

pytestmark = [pytest.mark.real_cluster, pytest.mark.slow, needs_shared]

CLUSTER_WIDE = (
    kinds.API_SERVICE,
    kinds.CLUSTER_ROLE,
    kinds.CLUSTER_ROLE_BINDING,
    kinds.CONFIG_MAP,
    kinds.CRD,
    kinds.DEPLOYMENT,
    kinds.NAMESPACE,
    kinds.ROLE,
    kinds.ROLE_BINDING,
    kinds.SECRET,
    kinds.SERVICE,
    kinds.VALIDATING_WEBHOOKS,
)


def release(version, **options):
    return Options(manifests=SHARED / "olm-releases" / version, **options)


async def everything(client):
    return {
        ref(obj) for kind in CLUSTER_WIDE for obj in await client.list(kind, metadata_only=True)
    }


@pytest.fixture
async def client(real_cluster):
    async with Client(real_cluster.config) as client:
        if (await status(client)).state != "absent":
            pytest.skip("needs a cluster without OLM")
        yield client
        await uninstall(client, force=True)
        await client.delete(kinds.CRD, WIDGET.resource)


async def run_operator(client, namespace):
    """Its webhooks never answer, since its container only sleeps."""
    hook = {
        "deploymentName": "widget-operator",
        "admissionReviewVersions": ["v1"],
        "sideEffects": "None",
        "containerPort": 443,
    }
    rule = {"apiGroups": [WIDGET.group], "apiVersions": ["*"], "resources": ["*"]}
    webhooks = [
        hook
        | {
            "type": "ConversionWebhook",
            "generateName": "c.example.com",
            "conversionCRDs": [WIDGET.resource],
        },
        hook
        | {
            "type": "ValidatingAdmissionWebhook",
            "generateName": "v.example.com",
            "rules": [rule | {"operations": ["*"]}],
        },
    ]
    csv = builders.csv(owns=[tenants.CRD], modes=["AllNamespaces"], webhookdefinitions=webhooks)
    csv["metadata"]["namespace"] = namespace
    del csv["spec"]["install"]["spec"]["permissions"]
    await client.apply(kinds.SERVICE_ACCOUNT.new("widget-operator", namespace))
    await client.apply(csv)
    async with watching(client, Selection.named(olm.CSV, tenants.CSV, namespace)) as view:
        await view.until(lambda: dig(view.all()[0], "status", "phase") == "Succeeded")


async def test_install_and_uninstall_twice_leaves_nothing(client):
    before = await everything(client)
    for _ in range(2):
        await install(client, release("v0.46.0"))
        assert (await status(client)).state == "healthy"
        assert await client.discover(olm.PACKAGE_MANIFEST.api_version)
        await uninstall(client)
        assert await everything(client) == before


async def test_upgrade_under_a_running_operator(client):
    await install(client, release("v0.45.0"))
    await client.apply(tenants.CRD)
    await run_operator(client, "operators")
    (pod,) = await client.list(kinds.POD, "operators")

    await upgrade(client, release("v0.46.0"))

    result = await status(client)
    assert (result.state, str(result.version)) == ("healthy", "0.46.0")
    for deployment in await client.list(kinds.DEPLOYMENT, "olm"):
        assert deployment["spec"]["template"]["spec"]["containers"][0]["image"].endswith("v0.46.0")
    assert (await client.get(olm.CSV, tenants.CSV, "operators"))["status"]["phase"] == "Succeeded"
    assert [ref(obj) for obj in await client.list(kinds.POD, "operators")] == [ref(pod)]


@pytest.mark.parametrize("home", ["operators", "default"])
async def test_force_with_a_webhook_operator_and_a_dead_olm(client, home):
    await client.apply(tenants.CRD)
    await tenants.add_operand(client, "default")
    before = await everything(client)
    await install(client, release("v0.46.0"))
    await tenants.add_operand(client, "operators", finalizers=["example.com/hold"])
    await client.apply(olm.OPERATOR_GROUP.new("global-operators", home))
    await run_operator(client, home)
    for name in ("olm-operator", "catalog-operator", "packageserver"):
        await client.patch(kinds.DEPLOYMENT, name, "olm", patch={"spec": {"replicas": 0}})
    assert (await status(client)).state == "unhealthy"

    await uninstall(client, force=True, timeout=40)

    assert await everything(client) == before
    for version in ("v1", "v2"):
        listed = await client.request("GET", f"/apis/{WIDGET.group}/{version}/widgets")
        assert [ref(item) for item in listed["items"]] == ["Widget/default/operand"]
    assert await client.delete(WIDGET, "operand", "default")
    await client.delete(kinds.SERVICE_ACCOUNT, "widget-operator", home)


@needs_program("operator-sdk")
async def test_an_interrupted_operator_sdk_install_is_finished_or_removed(client, real_cluster):
    before = await everything(client)
    for finish in (False, True):
        sdk = subprocess.Popen(
            ["operator-sdk", "olm", "install", "--version", "0.27.0"],  # a release that it embeds
            env=os.environ | {"KUBECONFIG": str(real_cluster.kubeconfig)},
        )
        async with watching(client, Selection(kinds.DEPLOYMENT, "olm")) as view:
            await view.until(view.all)
        sdk.kill()
        sdk.wait()
        assert (await status(client)).state in ("partial", "unhealthy")
        if finish:
            assert (await upgrade(client, release("v0.46.0"))).state == "healthy"
        await uninstall(client)
        assert await everything(client) == before


async def test_an_image_that_cannot_be_pulled_ends_the_wait_unless_it_is_the_catalogs(client):
    olm_image, catalog = "quay.io/operator-framework/olm", "quay.io/operatorhubio/catalog"
    with pytest.raises(OlmkitError) as raised:
        await install(client, release("v0.46.0", image_mirrors={olm_image: f"{olm_image}-absent"}))
    assert raised.value.findings[0].id == "olm-pod-unready"
    assert "gave up" not in str(raised.value)

    await install(client, release("v0.46.0", image_mirrors={catalog: f"{catalog}-absent"}))
    async with watching(client, Selection(kinds.POD, "olm", "olm.catalogSource")) as view:
        await view.until(lambda: "Pull" in str([pod["status"] for pod in view.all()]))
    result = await status(client)
    assert (result.state, [f.severity for f in result.findings]) == ("healthy", ["warning"])

    await install(client, release("v0.46.0", default_catalog=False))
    assert (await status(client)).findings == ()
