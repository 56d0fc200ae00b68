"""Turning webhook configurations and CRDs' conversions into the CSV's webhook definitions."""

from collections.abc import Iterator, Sequence

from olmkit.bundle.generate.inputs import Inputs
from olmkit.bundle.model import CRD_KIND
from olmkit.objects import Object, dig, labels_of, name_of

_TYPES = {
    "ValidatingWebhookConfiguration": "ValidatingAdmissionWebhook",
    "MutatingWebhookConfiguration": "MutatingAdmissionWebhook",
}
_COPIED = (
    *("rules", "failurePolicy", "matchPolicy", "objectSelector", "sideEffects"),
    *("timeoutSeconds", "admissionReviewVersions", "reinvocationPolicy"),
)
_NOT_IN_A_CSV = ("namespaceSelector", "matchConditions")
_ADD_SERVICE = "Add the Service that selects its pods."
_DEFAULTS: Object = {"admissionReviewVersions": ["v1beta1"], "sideEffects": "None"}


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
