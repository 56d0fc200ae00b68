"""The greeter's controller: it keeps a ConfigMap for each Greeting, and refuses rude ones.

Test it with the permissions that its CSV grants:

    olmkit test examples/greeter --run 'python examples/greeter/controller.py'
"""

import os
import tempfile
from pathlib import Path

import kopf
from kubernetes_asyncio import client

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


@kopf.on.validate(*GREETINGS, id="manners")
def refuse_rudeness(spec, **_):
    if spec["name"].lower() == "nobody":
        raise kopf.AdmissionError("it is rude to greet nobody")


@kopf.on.create(*GREETINGS)
@kopf.on.update(*GREETINGS, field="spec")
async def greet(name, namespace, spec, patch, **_):
    message = PHRASES[spec.get("language", "en")].format(spec["name"])
    config_map = {"apiVersion": "v1", "kind": "ConfigMap", "data": {"message": message}}
    kopf.adopt(config_map, strict=True)
    async with client.ApiClient() as api:
        await client.CoreV1Api(api).patch_namespaced_config_map(
            name,
            namespace,
            config_map,
            field_manager="greeter",
            _content_type="application/apply-patch+yaml",
        )
    patch.status["message"] = message


if __name__ == "__main__":
    watched = [name for name in os.environ["WATCH_NAMESPACE"].split(",") if name]
    kopf.configure()
    kopf.run(namespaces=watched, clusterwide=not watched, standalone=True)
