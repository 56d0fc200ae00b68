"""The greeter's controller: it keeps a ConfigMap for each Greeting, and refuses rude ones.

Test it with the permissions that its CSV grants:

    olmkit test examples/greeter --run 'python examples/greeter/controller.py'

`build_image.py` puts it in an image, for `olmkit test --pods real`.
"""

import os
import tempfile
from pathlib import Path

import aiohttp
import kopf

GREETINGS = ("greeter.example.com", "v1", "greetings")
PHRASES = {"en": "Hello, {}!", "es": "¡Hola, {}!", "fr": "Bonjour, {} !"}
# OLM mounts the webhook's certificate here.
CERTIFICATES = Path(tempfile.gettempdir(), "k8s-webhook-server", "serving-certs")


@kopf.on.startup()
def configure(settings, **_):
    settings.admission.server = kopf.WebhookServer(
        port=9443, certfile=CERTIFICATES / "tls.crt", pkeyfile=CERTIFICATES / "tls.key"
    )
    # Each of these would need more rules in the CSV.
    settings.scanning.disabled = True
    settings.posting.enabled = False


@kopf.on.login()
def log_in(settings, memo, **_):
    from_file = kopf.login_with_kubeconfig(settings=settings)
    memo.login = from_file or kopf.login_with_service_account(settings=settings)
    return memo.login


@kopf.on.validate(*GREETINGS, id="manners")
def refuse_rudeness(spec, **_):
    if spec["name"].lower() == "nobody":
        raise kopf.AdmissionError("it is rude to greet nobody")


@kopf.on.create(*GREETINGS)
@kopf.on.update(*GREETINGS, field="spec")
async def greet(name, namespace, spec, patch, memo, **_):
    message = PHRASES[spec.get("language", "en")].format(spec["name"])
    config_map = {"apiVersion": "v1", "kind": "ConfigMap", "data": {"message": message}}
    kopf.adopt(config_map, strict=True)
    await apply(memo.login, f"/api/v1/namespaces/{namespace}/configmaps/{name}", config_map)
    patch.status["message"] = message


async def apply(login, path, manifest):
    """A server-side apply, which needs `patch`, and `create` too while the object is new."""
    headers = login.as_http_headers() | {"Content-Type": "application/apply-patch+yaml"}
    async with aiohttp.ClientSession(login.server, headers=headers, raise_for_status=True) as api:
        query = {"fieldManager": "greeter"}
        await api.patch(path, params=query, json=manifest, ssl=login.as_ssl_context())


if __name__ == "__main__":
    watched = [name for name in os.environ["WATCH_NAMESPACE"].split(",") if name]
    kopf.configure()
    kopf.run(namespaces=watched, clusterwide=not watched, standalone=True)
