"""Turning webhook configurations and CRDs' conversions into the CSV's webhook definitions."""

import re
from collections.abc import Collection, Iterator, Sequence

from olmkit.api import csv as csvs
from olmkit.api import pods
from olmkit.bundle.generate.inputs import Inputs
from olmkit.bundle.model import CRD_KIND
from olmkit.objects import Object, dig, group_of, labels_of, name_of

_TYPES = {
    "ValidatingWebhookConfiguration": "ValidatingAdmissionWebhook",
    "MutatingWebhookConfiguration": "MutatingAdmissionWebhook",
}
_COPIED = (
    *("rules", "failurePolicy", "matchPolicy", "objectSelector", "sideEffects"),
    *("timeoutSeconds", "admissionReviewVersions", "reinvocationPolicy"),
)
_NOT_IN_A_CSV = ("namespaceSelector", "matchConditions")
_CERT_MANAGER = "cert-manager.io"
_ADD_SERVICE = "Add the Service that selects its pods."
_DEFAULTS: Object = {"admissionReviewVersions": ["v1beta1"], "sideEffects": "None"}
# OLM creates v1 configurations, which have other defaults.
_BETA_DEFAULTS: Object = {"failurePolicy": "Ignore", "matchPolicy": "Exact", "timeoutSeconds": 30}


def take_admission(inputs: Inputs, deployments: Sequence[Object]) -> Iterator[Object]:
    for document in inputs.take(inputs.of_kind(*_TYPES)):
        for webhook in document.value.get("webhooks", ()):
            name = webhook.get("name", "")
            route = _route(dig(webhook, "clientConfig", "service"), inputs, deployments)
            if not route:
                message = f"the webhook {name} is not served by a Deployment in the input"
                inputs.leave_out(document, message, _ADD_SERVICE, "error")
                continue
            if lost := [key for key in _NOT_IN_A_CSV if webhook.get(key)]:
                message = f"a CSV has no place for the {' and '.join(lost)} of the webhook {name}"
                inputs.leave_out(document, message, "OLM limits it to the operator's namespaces.")
            copied = {key: webhook[key] for key in _COPIED if webhook.get(key) is not None}
            if document.value.get("apiVersion", "").endswith("/v1beta1"):
                copied = _BETA_DEFAULTS | copied
            type_ = _TYPES[document.value["kind"]]
            yield {"type": type_, "generateName": name, **_DEFAULTS, **copied, **route}


def conversions(inputs: Inputs, deployments: Sequence[Object]) -> Iterator[Object]:
    """One definition for all the CRDs that are converted at one address."""
    shared: dict[str, Object] = {}
    for document in inputs.of_kind(CRD_KIND):
        settings = dig(document.value, "spec", "conversion", default={})
        is_beta = document.value.get("apiVersion") == "apiextensions.k8s.io/v1beta1"
        webhook = settings if is_beta else settings.get("webhook", {})
        client = webhook.get("webhookClientConfig" if is_beta else "clientConfig")
        if route := _route(dig(client, "service"), inputs, deployments):
            definition = {"type": "ConversionWebhook", **_DEFAULTS, **route, "conversionCRDs": []}
            if reviews := webhook.get("conversionReviewVersions"):
                definition["admissionReviewVersions"] = reviews
            definition = shared.setdefault(str(route), definition)
            definition["conversionCRDs"].append(name_of(document.value))
        elif dig(client, "service"):
            message = "the conversion webhook is not served by a Deployment in the input"
            inputs.leave_out(document, message, _ADD_SERVICE, "error")
    for definition in shared.values():
        definition["conversionCRDs"].sort()
        plurals = "".join(name.partition(".")[0] for name in definition["conversionCRDs"])
        yield definition | {"generateName": f"c{plurals}.kb.io"}


def services(inputs: Inputs) -> set[str]:
    """The names of the Services through which the API server calls webhooks."""
    hooks = [hook for it in inputs.of_kind(*_TYPES) for hook in it.value.get("webhooks", ())]
    hooks += (dig(crd.value, "spec", "conversion", "webhook") for crd in inputs.of_kind(CRD_KIND))
    return {name for hook in hooks if (name := dig(hook, "clientConfig", "service", "name"))}


def take_certificates(inputs: Inputs, csv: Object, hook_services: Collection[str]) -> None:
    """Leave cert-manager's objects out. OLM replaces only a certificate that serves webhooks."""
    served = csvs.webhooks(csv) + csvs.api_services(csv, "owned")
    servers = {item.get("deploymentName") for item in served}
    awaited = set(_awaited_secrets(csv, servers))
    awaited -= {name_of(secret.value) for secret in inputs.of_kind("Secret")}
    replaced = set(_replaced_secrets(csv, servers))
    for document in list(inputs.documents):
        if group_of(document.value.get("apiVersion", "")) != _CERT_MANAGER:
            continue
        inputs.take([document])
        kind, spec = document.value["kind"], document.value.get("spec")
        secret = str(dig(spec, "secretName"))
        hosts = re.findall(r"([-\w]+)\.[-\w]+\.svc", str(dig(spec, "dnsNames")))
        is_for_hooks = secret in replaced or any(host in hook_services for host in hosts)
        if kind == "Certificate" and secret in awaited:
            inputs.leave_out(
                document,
                f"OLM does not install a Certificate, so the pods wait for its Secret {secret}",
                f"If it serves webhooks, mount it at {csvs.CERTIFICATE_MOUNTS['webhook-cert']}, "
                "where OLM puts its own. If not, let the operator create it, or tell users to.",
            )
        elif kind == "Certificate" and not (is_for_hooks or (servers and dig(spec, "isCA"))):
            message = f"OLM does not install a Certificate, so nothing creates its Secret {secret}"
            inputs.leave_out(document, message, "Let the operator create it, or tell users to.")
        else:
            message = f"the {kind} is not needed: OLM issues webhooks' certificates"
            inputs.leave_out(document, message, severity="info")


def _awaited_secrets(csv: Object, servers: Collection[object]) -> Iterator[str]:
    """The Secrets that the pods still cannot start without, once OLM has mounted its own."""
    for item in csvs.deployments(csv):
        mounts = csvs.CERTIFICATE_MOUNTS if item.get("name") in servers else None
        needs = pods.inputs(dig(item, "spec", "template", "spec"), mounts)
        yield from (need.name for need in needs if need.kind == "Secret")


def _replaced_secrets(csv: Object, servers: Collection[object]) -> Iterator[str]:
    """The Secrets that are mounted where OLM mounts its own certificate."""
    for item in (it for it in csvs.deployments(csv) if it.get("name") in servers):
        mounts = (mount for it in csvs.containers(item) for mount in it.get("volumeMounts", ()))
        paths = csvs.CERTIFICATE_MOUNTS.values()
        names = {it.get("name") for it in mounts if it.get("mountPath", "").rstrip("/") in paths}
        for volume in dig(item, "spec", "template", "spec", "volumes", default=()):
            if volume.get("name") in {*names, *csvs.CERTIFICATE_MOUNTS}:
                yield from (source.name for source in pods.references(volume))


def _route(target: Object | None, inputs: Inputs, deployments: Sequence[Object]) -> Object | None:
    """The Deployment, ports and path that a reference to a Service leads to."""
    if not target:
        return None
    name, number = target.get("name", ""), target.get("port", 443)
    services = (d.value for d in inputs.of_kind("Service") if name_of(d.value) == name)
    spec = dig(next(services, None), "spec", default={})
    selector = spec.get("selector", {}).items()
    labels = ((it.get("name"), labels_of(dig(it, "spec", "template"))) for it in deployments)
    selected = (name for name, own in labels if selector and selector <= own.items())
    # OLM names its own Service after the Deployment.
    named = (item.get("name") for item in deployments if f"{item.get('name')}-service" == name)
    if not (deployment := next(selected, None) or next(named, None)):
        return None
    port: Object = next((p for p in spec.get("ports", ()) if p.get("port") == number), {})
    route = {"containerPort": number, "targetPort": port.get("targetPort") or number}
    path = {"webhookPath": target["path"]} if target.get("path") else {}
    return {"deploymentName": deployment, **route, **path}
