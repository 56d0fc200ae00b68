"""A webhook for the API server to call, and a way to hear its verdict."""

import base64
import ssl

import pytest
from aiohttp import web

from olmkit import http
from olmkit.engine import pki
from olmkit.kube import kinds
from olmkit.kube.errors import ApiError
from olmkit.objects import Kind
from olmkit.sandbox.network.stub_server import reply_to
from tests.sandbox.helpers import add_service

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


@pytest.fixture
async def local_webhook(namespace, tmp_path):
    """The port of a server that denies everything, and converts by relabelling."""

    async def deny(request):
        review = await request.json()
        if review["kind"] == "ConversionReview":
            return web.json_response(reply_to(review))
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
