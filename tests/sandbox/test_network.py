"""The API server's calls to Services: webhooks, conversion and aggregated APIs."""

import base64
import ssl

import pytest
from aiohttp import web

from olmkit import http
from olmkit.api.keys import LOCAL_PORT
from olmkit.engine import pki
from olmkit.kube import kinds
from olmkit.kube.errors import ApiError
from olmkit.objects import Kind
from tests.sandbox.helpers import add_service, gone, ready, workload

AUTHORITY = pki.KeyPair.authority("operator")


def encoded(pem):
    return base64.b64encode(pem).decode()


async def add_backend(client, namespace, **service):
    """A Service and its certificate, as OLM makes them. It returns a webhook's clientConfig."""
    pair = AUTHORITY.issue("hooks", hosts=(f"hooks.{namespace}.svc",))
    data = {"tls.crt": encoded(pair.certificate_pem), "tls.key": encoded(pki.key_pem(pair.key))}
    await client.create(kinds.SECRET.new("hooks-cert", namespace, data=data))
    await add_service(client, "hooks", namespace, **service)
    reference = {"name": "hooks", "namespace": namespace}
    return {"service": reference, "caBundle": encoded(AUTHORITY.certificate_pem)}


@pytest.fixture
async def add_webhook(client, namespace):
    """Sends the namespace's new ResourceQuotas, which no controller makes, to a webhook."""

    async def add(client_config):
        rule = {"apiGroups": [""], "apiVersions": ["v1"], "resources": ["resourcequotas"]}
        webhook = {
            "name": "quotas.example.com",
            "clientConfig": client_config,
            "rules": [rule | {"operations": ["CREATE"]}],
            "namespaceSelector": {"matchLabels": {"kubernetes.io/metadata.name": namespace}},
            "failurePolicy": "Fail",
            "sideEffects": "None",
            "admissionReviewVersions": ["v1"],
        }
        await client.create(kinds.VALIDATING_WEBHOOKS.new(namespace, webhooks=[webhook]))

    yield add
    await client.delete(kinds.VALIDATING_WEBHOOKS, namespace)


async def verdict(client, namespace):
    quota = Kind("v1", "ResourceQuota", "resourcequotas").new("probe", namespace)
    try:
        await client.using(retry_timeout=0).create(quota, dry_run=True)
    except ApiError as error:
        return str(error)
    return "allowed"


async def until_verdict(client, namespace, text):
    """The API server learns of webhooks and Services a moment after they are written."""
    backoff = http.Backoff(60, longest=0.1)
    while text not in (answer := await verdict(client, namespace)):
        assert await backoff.pause(), answer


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


@pytest.fixture
async def local_webhook(namespace, tmp_path):
    """The port of a server that denies everything."""

    async def deny(request):
        review = await request.json()
        denial = {
            "uid": review["request"]["uid"],
            "allowed": False,
            "status": {"message": "no way"},
        }
        return web.json_response(review | {"response": denial})

    pair = tmp_path / "pair.pem"
    pair.write_bytes(AUTHORITY.issue("hooks", hosts=(f"hooks.{namespace}.svc",)).pem)
    tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    tls.load_cert_chain(pair)
    runner = web.ServerRunner(web.Server(deny), shutdown_timeout=0.1)
    await runner.setup()
    await web.TCPSite(runner, "127.0.0.1", 0, ssl_context=tls).start()
    yield runner.addresses[0][1]
    await runner.cleanup()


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
