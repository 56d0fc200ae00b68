"""The webhooks and API services that the CSV asks OLM to set up."""

from collections.abc import Iterator, Sequence

from olmkit.api import rbac
from olmkit.api.csv import supported_modes
from olmkit.api.kinds import GROUP
from olmkit.findings import Finding
from olmkit.findings.ids import FindingId
from olmkit.lint.apiserver import crd, names
from olmkit.lint.apiserver.deployment import pod_labels
from olmkit.lint.discovery import Discovery, Resource
from olmkit.lint.node import Node, Refusal, grouped, refused, repeated
from olmkit.lint.subject import Rules, Subject

rule = Rules()

_CONVERSION = "ConversionWebhook"
_TYPES = ("ValidatingAdmissionWebhook", "MutatingAdmissionWebhook", _CONVERSION)
_CONFIGURATIONS = {"*", "MutatingWebhookConfiguration", "ValidatingWebhookConfiguration"}
_OPERATIONS = ("CREATE", "UPDATE", "DELETE", "CONNECT", "*")
_ON_CRDS = {"apiGroups": ["apiextensions.k8s.io"], "resources": ["customresourcedefinitions"]}
_NEEDED_FOR_A_POD = (Resource("", "pods", True), Resource("apps", "replicasets", True))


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
    served: dict[FindingId, Sequence[Node]] = {
        "webhook-rejected": subject.webhooks,
        "csv-requirements-not-met": subject.owned_api_services,
    }
    for id_, items in served.items():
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


@rule
def rules_match_some_request(subject: Subject) -> Iterator[Finding]:
    discovery = Discovery(subject.crds)
    remedy = (
        "Use the group, a served version and the plural, as `kubectl api-resources` lists them."
    )
    yield from grouped(
        node.finding(
            "webhook-rule-ineffective",
            "error" if is_certain else "warning",
            f"webhook {webhook.text('generateName')} is never called for {reason}",
            remedy,
        )
        for webhook in _admission_webhooks(subject)
        for item in webhook.each("rules")
        for name in item.each("resources")
        for node, reason, is_certain in _unmatched(name, item, webhook, discovery)
    )


def _unmatched(
    name: Node, item: Node, webhook: Node, discovery: Discovery
) -> Iterator[tuple[Node, str, bool]]:
    """Why a rule misses one of its resources, unless another rule of the webhook matches it."""
    groups, versions = item.texts("apiGroups"), item.texts("apiVersions")
    meant = discovery.meant(groups, name.text()) if groups else None
    found = [meant.resource] if meant else [discovery.find(it, name.text()) for it in groups]
    for resource in filter(None, found):
        if any(_matches(other, resource, name.text()) for other in webhook.each("rules")):
            continue
        if meant:
            written = ", ".join(f'"{group}"' for group in groups)
            yield name, f"{resource}: its rule names {name.value} in {written}", meant.is_certain
        elif not _has_scope(item, resource):
            yield item.at("scope"), f"{name.value}, whose scope is not {item.text('scope')}", True
        elif versions:  # a warning, since the rule may be ready for the CRD's next version
            defined = ", ".join(resource.versions)
            reason = (
                f"{name.value}: its rule names {', '.join(versions)}, and the CRD has {defined}"
            )
            yield item.at("apiVersions"), reason, False


def _matches(item: Node, resource: Resource, entry: str = "") -> bool:
    """Whether a rule matches the resource, or the subresource that `entry` names."""
    _, slash, subresource = entry.partition("/")
    entries = {"*/*", f"{resource.plural}/*"}
    entries |= {f"{name}{slash}{subresource}" for name in ("*", resource.plural)}
    versions = item.texts("apiVersions")
    return (
        resource.group in item.texts("apiGroups")
        and not entries.isdisjoint(item.texts("resources"))
        and (not resource.versions or not {"*", *resource.versions}.isdisjoint(versions))
        and _has_scope(item, resource)
    )


def _has_scope(item: Node, resource: Resource) -> bool:
    return item.text("scope") != ("Cluster" if resource.is_namespaced else "Namespaced")


@rule
def no_webhook_blocks_its_own_pod(subject: Subject) -> Iterator[Finding]:
    """OLM applies a webhook to the target namespaces, and in these modes its own is one."""
    if {"OwnNamespace", "AllNamespaces"}.isdisjoint(supported_modes(subject.csv.value)):
        return
    labels = {item.get("name"): pod_labels(item) for item in subject.deployments}
    yield from grouped(
        item.warning(
            "webhook-blocks-own-pod",
            f"webhook {webhook.text('generateName')} must admit the operator's own "
            f"{resource.plural}, so with failurePolicy: Fail none can be created while it is down",
            "Set failurePolicy: Ignore, or add an objectSelector that leaves out its own pods.",
        )
        for webhook in _admission_webhooks(subject)
        if webhook.get("failurePolicy") != "Ignore" and webhook.get("deploymentName") in labels
        if webhook.at("objectSelector").selects(labels[webhook.get("deploymentName")])
        for item in webhook.each("rules")
        for resource in _NEEDED_FOR_A_POD
        if _matches(item, resource) and not {"CREATE", "*"}.isdisjoint(item.texts("operations"))
    )


def _admission_webhooks(subject: Subject) -> list[Node]:
    return [webhook for webhook in subject.webhooks if webhook.get("type") != _CONVERSION]


@rule
def conversion_is_set_up(subject: Subject) -> Iterator[Finding]:
    """OLM points a CRD at its own Service only if the CSV has a conversion webhook for it."""
    held = [item.value for granted in subject.permissions for item in granted.each("rules")]
    if any(rbac.covers(held, _ON_CRDS | {"verbs": [verb]}) for verb in ("update", "patch")):
        return  # the operator may set the conversion up itself
    converted = {name for webhook in subject.webhooks for name in webhook.texts("conversionCRDs")}
    yield from grouped(
        node.at("spec", "conversion").warning(
            "conversion-not-served",
            f"the CRD {node.text('metadata', 'name')} converts by a webhook that the CSV does not "
            "define, so requests for its other versions fail",
            "Add a ConversionWebhook to spec.webhookdefinitions, or remove spec.conversion.",
        )
        for node in subject.crds
        if node.get("spec", "conversion", "strategy") == "Webhook"
        and not node.get("spec", "conversion", "webhook", "clientConfig", "url")
        and sum(bool(version.get("served")) for version in node.each("spec", "versions")) > 1
        and node.get("metadata", "name") not in converted
    )
