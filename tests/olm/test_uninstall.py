"""What goes with OLM, and what does not. Here OLM's namespaces are its own."""

import asyncio

import pytest

from olmkit import sandbox
from olmkit.api import keys
from olmkit.api import kinds as olm
from olmkit.errors import OlmkitError
from olmkit.kube import kinds
from olmkit.kube.client import Client
from olmkit.kube.watch import Selection, watching
from olmkit.objects import Kind, dig, is_terminating, labels_of, ref
from olmkit.olm import inventory
from olmkit.olm.install.converge import Options, install, upgrade
from olmkit.olm.status import status
from olmkit.olm.uninstall.remove import uninstall
from olmkit.operators.v0 import groups
from olmkit.sandbox.background import in_thread
from tests import builders
from tests.olm import tenants
from tests.olm.releases import NEW, OLD, create_as_operator_sdk, succeed
from tests.olm.tenants import WIDGET

HOLD = ["example.com/hold"]


@pytest.fixture(scope="module")
def target():
    with in_thread(sandbox.start(bare=True)) as box:
        yield box


async def test_with_no_olm_it_only_removes_what_other_uninstallers_leave(client):
    assert (await uninstall(client)).removed == ()
    reader = inventory.REMNANTS[0]
    role = {"apiGroup": kinds.ROLE.group, "kind": "Role", "name": "reader"}
    await client.create(reader.kind.new(reader.name, reader.namespace, roleRef=role))
    assert (await status(client)).state == "absent"
    assert (await uninstall(client)).removed == (reader.ref,)
    assert await client.get(reader.kind, reader.name, reader.namespace) is None


async def test_it_asks_first_and_then_takes_only_what_it_listed(proxy, client, namespace):
    await create_as_operator_sdk(client, NEW)
    await succeed(client)
    await tenants.settle(client, namespace)
    elsewhere = await tenants.add_operand(client, namespace, finalizers=HOLD)
    await tenants.add_operand(client, "operators", finalizers=HOLD)
    await client.apply(olm.SUBSCRIPTION.new("on-its-way", namespace))
    await client.apply(kinds.DEPLOYMENT.new("app", "olm", spec=builders.deployment("app")["spec"]))
    await client.apply(kinds.SECRET.new("keys", "operators"))
    await client.apply(tenants.webhook("apps-hook", "olm", "app"))
    unrelated = tenants.webhook("unrelated", namespace, "other")
    unrelated["webhooks"][0]["failurePolicy"] = "Ignore"
    await client.apply(unrelated)
    mixed = tenants.webhook("mixed", "olm", "app")
    mixed["webhooks"].append(unrelated["webhooks"][0] | {"name": "elsewhere.example.com"})
    await client.apply(mixed)
    targeted = {"metadata": {"labels": {"olm.operatorgroup.uid/1": "", "team": "a"}}}
    await client.patch(kinds.NAMESPACE, namespace, patch=targeted)

    async with Client(proxy.config) as proxied:
        with pytest.raises(OlmkitError, match="pass --force") as raised:
            await uninstall(proxied)
        planned = await uninstall(proxied, dry_run=True, force=True)
    assert proxy.writes == []
    assert [line for finding in raised.value.findings for line in finding.evidence] == [
        f"ClusterServiceVersion/{namespace}/{tenants.CSV}",
        f"Subscription/{namespace}/on-its-way",
        "Deployment/olm/app",
        "Secret/operators/keys",
        "ValidatingWebhookConfiguration//apps-hook",
        "ValidatingWebhookConfiguration//mixed",
        "ValidatingWebhookConfiguration//widget-by-itself",
        "Widget/operators/operand",
    ]

    result = await uninstall(client, force=True)
    assert (result.removed, result.lost) == (planned.removed, planned.lost)
    assert [(f.id, f.object) for f in result.findings] == [
        ("operand-not-finalized", "Widget/operators/operand")
    ]
    assert await tenants.traces(client) == []
    assert (await status(client)).state == "absent"
    assert not await client.get(kinds.NAMESPACE, "operators")
    assert await client.list(WIDGET) == [elsewhere]
    assert await client.get(kinds.VALIDATING_WEBHOOKS, "unrelated")
    [kept] = (await client.get(kinds.VALIDATING_WEBHOOKS, "mixed"))["webhooks"]
    assert kept["name"] == "elsewhere.example.com"
    assert "olm.operatorgroup.uid/1" not in labels_of(await client.get(kinds.NAMESPACE, namespace))


@pytest.mark.usefixtures("emptied")
async def test_every_kind_of_data_that_would_go_stops_it(client, options, namespace):
    await install(client, options())
    for kind, label in ((olm.CATALOG_SOURCE, keys.PACKAGE), (olm.OPERATOR_GROUP, groups.MANAGED)):
        await client.apply(kind.new("olmkits", namespace, metadata={"labels": {label: "true"}}))
    assert (await uninstall(client, dry_run=True)).lost == ()
    node = (await client.list(kinds.NODE))[0]["metadata"]
    owner = {"apiVersion": "v1", "kind": "Node", "name": node["name"], "uid": node["uid"]}
    theirs = [
        kinds.SERVICE_ACCOUNT.new("theirs", "olm"),
        kinds.ROLE.new("theirs", "operators"),
        kinds.NETWORK_POLICY.new("theirs", "olm", spec={"podSelector": {}}),
        kinds.CONFIG_MAP.new("theirs", "olm", metadata={"ownerReferences": [owner]}),
        Kind("v1", "ResourceQuota", "resourcequotas").new("theirs", "olm"),
        Kind("v1", "LimitRange", "limitranges").new("theirs", "operators"),
        olm.CATALOG_SOURCE.new("theirs", "olm"),
        olm.CATALOG_SOURCE.new("theirs", namespace),
        olm.OPERATOR_GROUP.new("theirs", "operators"),
        olm.OPERATOR_GROUP.new("theirs", namespace),
    ]
    for obj in theirs:
        await client.apply(obj)
    with pytest.raises(OlmkitError) as refused:
        await uninstall(client)
    assert list(refused.value.findings[0].evidence) == sorted(map(ref, theirs))


@pytest.mark.usefixtures("emptied")
async def test_an_upgrade_enforces_pod_security_only_on_operators_that_fit_it(client, options):
    await install(client, options(OLD, more=[kinds.NAMESPACE.new("operators")]))
    spec = builders.deployment("widget")["spec"] | {"replicas": 0}
    spec["template"]["metadata"]["annotations"] = {"olm.operatorGroup": "global-operators"}
    await client.apply(kinds.DEPLOYMENT.new("widget", "operators", spec=spec))
    assert (await upgrade(client, options(NEW, dry_run=True))).changes
    spec["template"]["spec"]["hostNetwork"] = True
    await client.apply(kinds.DEPLOYMENT.new("widget", "operators", spec=spec))
    with pytest.raises(OlmkitError) as refused:
        await upgrade(client, options(NEW))
    assert refused.value.findings[0].id == "olm-namespace-shared"


@pytest.mark.slow
async def test_a_running_operator_cleans_up_after_its_operands_first(client, options):
    await install(client, options())
    await tenants.settle(client, "operators", replicas=1)
    await tenants.add_operand(client, "operators", finalizers=HOLD)
    operator = Selection.named(kinds.DEPLOYMENT, "widget-operator", "operators")
    async with watching(client, operator, Selection(WIDGET, "operators")) as view:
        await view.until(lambda: dig(view.all(kinds.DEPLOYMENT)[0], "status", "availableReplicas"))
        removing = asyncio.create_task(uninstall(client, force=True))
        await view.until(lambda: all(map(is_terminating, view.all(WIDGET))))
        assert view.all(kinds.DEPLOYMENT)
        await client.patch(WIDGET, "operand", "operators", patch={"metadata": {"finalizers": None}})
    assert (await removing).findings == ()


@pytest.mark.slow
async def test_install_frees_and_outwaits_a_namespace_that_is_terminating(client, options):
    await create_as_operator_sdk(client, NEW)
    await succeed(client)
    old = await client.get(kinds.NAMESPACE, "olm")
    await client.delete(kinds.NAMESPACE, "olm")
    await install(client, options())
    assert (await client.get(kinds.NAMESPACE, "olm"))["metadata"]["uid"] != old["metadata"]["uid"]
    assert (await uninstall(client)).kept_namespaces == ()


async def test_the_platforms_olm_is_never_touched(proxy, client, options):
    await client.create(kinds.NAMESPACE.new(inventory.PLATFORM_NAMESPACE))
    async with Client(proxy.config) as proxied:
        for change in (
            install(proxied, options()),
            upgrade(proxied, options()),
            uninstall(proxied, force=True),
        ):
            with pytest.raises(OlmkitError, match="part of OpenShift"):
                await change
    assert proxy.writes == []
    await client.delete(kinds.NAMESPACE, inventory.PLATFORM_NAMESPACE)
    await client.update(kinds.NAMESPACE.new(inventory.PLATFORM_NAMESPACE), subresource="finalize")


async def test_the_built_in_olm_is_healthy_and_is_left_alone(cluster, options):
    async with Client(cluster.config) as client:
        result = await status(client)
        assert (result.state, result.provider) == ("healthy", "built-in")
        assert (await install(client, Options())).changes == ()
        for change in (
            install(client, options()),
            upgrade(client, options()),
            uninstall(client, force=True),
        ):
            with pytest.raises(OlmkitError, match="built-in OLM"):
                await change
