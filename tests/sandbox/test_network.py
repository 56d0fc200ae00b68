"""The API server's calls to Services: webhooks, conversion and aggregated APIs."""

import pytest

from olmkit.api.keys import LOCAL_PORT
from olmkit.kube import kinds
from olmkit.objects import Kind
from tests.sandbox.helpers import add_service, gone, ready, workload
from tests.sandbox.webhooks import AUTHORITY, add_backend, encoded, until_verdict, verdict


@pytest.mark.parametrize("injected", [True, False], ids=["caBundle", "no caBundle"])
async def test_a_webhook_allows_all_once_its_service_exists(
    client, namespace, add_webhook, injected
):
    client_config = {"service": {"name": "hooks", "namespace": namespace}}
    trust = {"caBundle": encoded(AUTHORITY.certificate_pem)} if injected else {}
    await add_webhook(client_config | trust)
    await until_verdict(client, namespace, 'service "hooks" not found')
    await (add_backend(client, namespace) if injected else add_service(client, "hooks", namespace))
    await until_verdict(client, namespace, "allowed")


@pytest.mark.parametrize("route", ["number", "targetPort", "named targetPort"])
async def test_an_annotation_sends_a_service_to_a_local_process(
    client, namespace, add_webhook, local_webhook, route
):
    target = {"number": 8443, "targetPort": local_webhook, "named targetPort": "https"}[route]
    deployment = workload(kinds.DEPLOYMENT, "hooks", namespace)
    [container] = deployment["spec"]["template"]["spec"]["containers"]
    container["ports"] = [{"name": "https", "containerPort": local_webhook}]
    await ready(client, deployment)
    await add_webhook(await add_backend(client, namespace, target=target))

    async def annotate(value):
        patch = {"metadata": {"annotations": {LOCAL_PORT: value}}}
        await client.patch(kinds.SERVICE, "hooks", namespace, patch=patch)

    await annotate("70000")
    await until_verdict(client, namespace, "names no port: 70000")
    await annotate(None)
    assert await verdict(client, namespace) == "allowed"
    await annotate(str(local_webhook) if route == "number" else "targetPort")
    assert "no way" in await verdict(client, namespace)


@pytest.mark.slow
async def test_conversion_and_an_aggregated_api_work_and_do_not_stall_deletion(client, namespace):
    backend = await add_backend(client, namespace)
    await ready(client, workload(kinds.DEPLOYMENT, "hooks", namespace))
    group = f"{namespace}.example.com"
    version = {"served": True, "schema": {"openAPIV3Schema": {"type": "object"}}}
    webhook = {"clientConfig": backend, "conversionReviewVersions": ["v1"]}
    spec = {
        "group": group,
        "names": {"kind": "Widget", "plural": "widgets"},
        "scope": "Namespaced",
        "versions": [version | {"name": name, "storage": name == "v1"} for name in ("v1", "v2")],
        "conversion": {"strategy": "Webhook", "webhook": webhook},
    }
    priorities = {"groupPriorityMinimum": 2000, "versionPriority": 15}
    api = {"group": f"api.{group}", "version": "v1", **priorities, **backend}
    try:
        await ready(client, kinds.CRD.new(f"widgets.{group}", spec=spec))
        await ready(client, kinds.API_SERVICE.new(f"v1.api.{group}", spec=api))
        listing = await client.request("GET", f"/apis/api.{group}/v1")
        assert listing["groupVersion"] == f"api.{group}/v1"

        old, new = (Kind(f"{group}/{name}", "Widget", "widgets") for name in ("v1", "v2"))
        await client.once_served(lambda: client.apply(old.new("stored", namespace)))
        stored = await client.request("GET", client.path(new, "stored", namespace))
        assert stored["apiVersion"] == new.api_version

        other = await client.create(kinds.NAMESPACE.new(f"{namespace}-other"))
        await client.apply(new.new("doomed", f"{namespace}-other"))
        await client.delete(kinds.NAMESPACE, f"{namespace}-other")
        await gone(client, other)
    finally:
        await client.delete(kinds.API_SERVICE, f"v1.api.{group}")
        await client.delete(kinds.CRD, f"widgets.{group}")
        await gone(client, kinds.CRD.new(f"widgets.{group}"))
