"""The webhooks and API services that the CSV asks OLM to set up."""

from collections.abc import Iterator

from olmkit.api.csv import supported_modes
from olmkit.api.kinds import GROUP
from olmkit.checks.apiserver import crd, names
from olmkit.checks.node import Node, Refusal, refused, repeated
from olmkit.checks.subject import Rules, Subject
from olmkit.findings import Finding

rule = Rules()

_CONVERSION = "ConversionWebhook"
_TYPES = ("ValidatingAdmissionWebhook", "MutatingAdmissionWebhook", _CONVERSION)
_CONFIGURATIONS = {"*", "MutatingWebhookConfiguration", "ValidatingWebhookConfiguration"}
_OPERATIONS = ("CREATE", "UPDATE", "DELETE", "CONNECT", "*")


@rule
def names_are_unique(subject: Subject) -> Iterator[Finding]:
    for name in repeated(webhook.at("generateName") for webhook in subject.webhooks):
        message = f"two webhooks have the generateName {name.value}"
        yield name.error("webhook-rejected", message, "Give each its own.")


@rule
def rules_spare_olm_and_admission(subject: Subject) -> Iterator[Finding]:
    for item in (item for webhook in subject.webhooks for item in webhook.each("rules")):
        groups, resources = item.get("apiGroups") or (), item.get("resources") or ()
        guarded = [group for group in groups if group in ("*", GROUP)]
        if "admissionregistration.k8s.io" in groups and _CONFIGURATIONS.intersection(resources):
            guarded.append("admissionregistration.k8s.io")
        if guarded:
            message = f"OLM refuses a webhook rule that covers the API group {guarded[0]!r}"
            yield item.at("apiGroups").error("webhook-rejected", message, "Narrow the rule.")


@rule
def a_deployment_serves_each(subject: Subject) -> Iterator[Finding]:
    deployments = [item.text("name") for item in subject.deployments]
    remedy = f"Name one of the CSV's Deployments: {', '.join(deployments)}."
    for id_, items in (
        ("webhook-rejected", subject.webhooks),
        ("csv-requirements-not-met", subject.owned_api_services),
    ):
        for name in (item.at("deploymentName") for item in items):
            if name.text() not in deployments:
                message = f"{name.where} is {name.text()!r}, but the CSV has no such Deployment"
                yield name.error(id_, message, remedy)


@rule
def conversion_serves_all_namespaces(subject: Subject) -> Iterator[Finding]:
    converts = any(webhook.get("conversionCRDs") for webhook in subject.webhooks)
    if converts and supported_modes(subject.csv.value) != ["AllNamespaces"]:
        yield subject.csv.at("spec", "installModes").error(
            "webhook-rejected",
            "with a conversion webhook, AllNamespaces must be the only supported install mode",
            "Set `supported: false` on the other modes.",
        )


@rule
def conversion_is_of_owned_crds(subject: Subject) -> Iterator[Finding]:
    owned = {item.get("name") for item in subject.owned_crds}
    unpruned = {node.get("metadata", "name") for node in subject.crds if not crd.prunes(node)}
    for webhook in (item for item in subject.webhooks if item.get("type") == _CONVERSION):
        if not webhook.get("conversionCRDs"):
            message = "a conversion webhook must list at least one CRD in conversionCRDs"
            yield webhook.error("webhook-rejected", message, "List the CRDs that it converts.")
        for name in webhook.each("conversionCRDs"):
            if name.value not in owned:
                message = f"the webhook converts {name.value}, which the CSV does not own"
                yield name.error("webhook-rejected", message, "Name an owned CRD.")
            elif name.value in unpruned:
                message = f"the webhook converts {name.value}, which keeps unknown fields"
                yield name.error("webhook-rejected", message, "Set preserveUnknownFields: false.")


@rule
def the_api_server_accepts_each(subject: Subject) -> Iterator[Finding]:
    refusals = (refusal for webhook in subject.webhooks for refusal in _refusals(webhook))
    yield from refused("webhook-rejected", refusals, "Correct the webhook's definition.")


def _refusals(webhook: Node) -> Iterator[Refusal]:
    yield from names.one_of(webhook.at("type"), _TYPES, optional=False)
    yield from crd.webhook_path(webhook.at("webhookPath"))
    for port in (webhook.at("containerPort"), webhook.at("targetPort")):
        if port.value:
            yield from names.port(port)
    reviews = webhook.at("admissionReviewVersions")
    if reviews.value is not None and not {"v1", "v1beta1"} & set(reviews.value):
        yield reviews, "must include v1 or v1beta1"
    if webhook.get("type") != _CONVERSION:
        yield from _admission_refusals(webhook)


def _admission_refusals(webhook: Node) -> Iterator[Refusal]:
    name = webhook.at("generateName")
    yield from names.SUBDOMAIN.check(name)
    if name.value and name.value.count(".") < 2:
        yield name, "must be a domain of at least three parts, such as vwidget.example.com"
    yield from names.one_of(webhook.at("sideEffects"), ("None", "NoneOnDryRun"))
    yield from names.one_of(webhook.at("failurePolicy"), ("Fail", "Ignore"))
    yield from names.one_of(webhook.at("matchPolicy"), ("Exact", "Equivalent"))
    yield from names.selector(webhook.at("objectSelector"))
    if webhook.get("timeoutSeconds") not in (None, *range(1, 31)):
        yield webhook.at("timeoutSeconds"), "must be from 1 to 30"
    for item in webhook.each("rules"):
        yield from names.one_of(item.at("scope"), ("Cluster", "Namespaced", "*"))
        for operation in item.each("operations"):
            yield from names.one_of(operation, _OPERATIONS, optional=False)
        for key in ("operations", "apiGroups", "apiVersions", "resources"):
            if not (values := item.get(key)):
                yield item.at(key), "is required"
            elif "*" in values and len(values) > 1 and key != "resources":
                yield item.at(key), "must hold nothing beside '*'"
