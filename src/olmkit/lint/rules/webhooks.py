"""The webhooks and API services that the CSV asks OLM to set up."""

from collections.abc import Iterator
from itertools import product

from olmkit.api import crd as crds
from olmkit.api import installmode, rbac
from olmkit.api.kinds import GROUP
from olmkit.findings import FindingId, Severity
from olmkit.lint.apiserver import crd, names
from olmkit.lint.apiserver.deployment import pod_labels
from olmkit.lint.discovery import Discovery, Resource
from olmkit.lint.node import FieldErrors, Node, as_findings, items_of, repeated
from olmkit.lint.subject import Findings, Rules, Subject, v0_only

rule = Rules()

_CONVERSION = "ConversionWebhook"
_TYPES = ("ValidatingAdmissionWebhook", "MutatingAdmissionWebhook", _CONVERSION)
_CONFIGURATIONS = {"*", "MutatingWebhookConfiguration", "ValidatingWebhookConfiguration"}
_OPERATIONS = ("CREATE", "UPDATE", "DELETE", "CONNECT", "*")
_ON_CRDS = {"apiGroups": ["apiextensions.k8s.io"], "resources": ["customresourcedefinitions"]}
_NEEDED_FOR_A_POD = (Resource("", "pods", True), Resource("apps", "replicasets", True))


@rule
@v0_only
def webhook_names_are_unique(subject: Subject) -> Findings:
    for name in repeated(webhook.at("generateName") for webhook in subject.webhooks):
        message = f"two webhooks have the generateName {name.value}"
        yield name.error("webhook-rejected", message, "Give each webhook a different generateName.")


@rule
@v0_only
def rules_avoid_protected_groups(subject: Subject) -> Findings:
    for item in items_of(subject.webhooks, "rules"):
        groups, resources = item.get("apiGroups") or (), item.get("resources") or ()
        guarded = [group for group in groups if group in ("*", GROUP)]
        if "admissionregistration.k8s.io" in groups and _CONFIGURATIONS.intersection(resources):
            guarded.append("admissionregistration.k8s.io")
        if guarded:
            message = f"OLM refuses a webhook rule that covers the API group {guarded[0]!r}"
            remedy = "List only the API groups that the webhook needs."
            yield item.at("apiGroups").error("webhook-rejected", message, remedy)


@rule
@v0_only
def deployment_names_exist(subject: Subject) -> Findings:
    deployments = [item.text("name") for item in subject.deployments]
    remedy = f"Name one of the CSV's Deployments: {', '.join(deployments)}."
    for name in (item.at("deploymentName") for item in subject.served):
        if name.text() not in deployments:
            is_webhook = "webhookdefinitions" in name.path
            id_: FindingId = "webhook-rejected" if is_webhook else "csv-requirements-not-met"
            message = f"{name.where} is {name.text()!r}, but the CSV has no such Deployment"
            yield name.error(id_, message, remedy)


@rule
@v0_only
def conversion_is_of_owned_crds_in_all_namespaces(subject: Subject) -> Findings:
    converts = any(webhook.get("conversionCRDs") for webhook in subject.webhooks)
    if converts and installmode.supported(subject.csv.value) != ["AllNamespaces"]:
        yield subject.csv.at("spec", "installModes").error(
            "webhook-rejected",
            "with a conversion webhook, AllNamespaces must be the only supported install mode",
            "Set `supported: false` on the other modes.",
        )
    owned = {item.get("name") for item in subject.owned_crds}
    unpruned = {node.get("metadata", "name") for node in subject.crds if not crd.prunes(node)}
    for webhook in (item for item in subject.webhooks if item.get("type") == _CONVERSION):
        if not webhook.get("conversionCRDs"):
            message = "a conversion webhook must list at least one CRD in conversionCRDs"
            yield webhook.error("webhook-rejected", message, "List the CRDs that it converts.")
        for name in webhook.each("conversionCRDs"):
            if name.value not in owned:
                message = f"the webhook converts {name.value}, which the CSV does not own"
                yield name.error("webhook-rejected", message, "List only the CRDs that it owns.")
            elif name.value in unpruned:
                message = f"the webhook converts {name.value}, which keeps unknown fields"
                yield name.error("webhook-rejected", message, "Set preserveUnknownFields: false.")


@rule
def the_api_server_accepts_each_webhook(subject: Subject) -> Findings:
    errors = (error for webhook in subject.webhooks for error in _errors(webhook, subject))
    yield from as_findings("webhook-rejected", errors, "Correct the webhook's definition.")


def _errors(webhook: Node, subject: Subject) -> FieldErrors:
    yield from names.one_of(webhook.at("type"), _TYPES, optional=False)
    yield from crd.webhook_path(webhook.at("webhookPath"))
    for key in ("containerPort", "targetPort"):
        yield from names.port(webhook.at(key), optional=True)
    reviews = webhook.at("admissionReviewVersions")
    if reviews.value is not None and not {"v1", "v1beta1"} & set(reviews.value):
        yield reviews, "must include v1 or v1beta1"
    if webhook.get("type") == _CONVERSION:
        return
    name = webhook.at("generateName")
    yield from names.SUBDOMAIN.check(name)
    if not subject.is_v1 and len(name.text()) > (longest := names.LABEL_VALUE.longest):
        yield name, f"must be at most {longest} characters, because OLM copies it into a label"
    if name.value and name.value.count(".") < 2:
        yield name, "must be a domain of at least three parts, such as vwidget.example.com"
    yield from names.one_of_or_absent(webhook.at("sideEffects"), ("None", "NoneOnDryRun"))
    yield from names.one_of_or_absent(webhook.at("failurePolicy"), ("Fail", "Ignore"))
    yield from names.one_of_or_absent(webhook.at("matchPolicy"), ("Exact", "Equivalent"))
    if webhook.get("type") == "MutatingAdmissionWebhook":
        yield from names.one_of_or_absent(webhook.at("reinvocationPolicy"), ("Never", "IfNeeded"))
    yield from names.distinct(reviews.each())
    for version in reviews.each():
        yield from names.IDENTIFIER.check(version)
    yield from names.selector(webhook.at("objectSelector"))
    if webhook.get("timeoutSeconds") not in (None, *range(1, 31)):
        yield webhook.at("timeoutSeconds"), "must be from 1 to 30"
    for item in webhook.each("rules"):
        yield from names.one_of_or_absent(item.at("scope"), ("Cluster", "Namespaced", "*"))
        for operation in item.each("operations"):
            yield from names.one_of(operation, _OPERATIONS, optional=False)
        for key in ("operations", "apiGroups", "apiVersions", "resources"):
            if not (values := item.get(key)):
                yield item.at(key), "is required"
            elif "*" in values and len(values) > 1 and key != "resources":
                yield item.at(key), "must have no other item if it has '*'"
        yield from names.required(*item.each("apiVersions"), *item.each("resources"))
        yield from _overlaps(item.at("resources"))


def _overlaps(resources: Node) -> FieldErrors:
    """The API server refuses an item that a wildcard covers. Most it finds only in this order."""
    listed = resources.texts()
    if "*/*" in listed and len(listed) > 1:
        yield resources, "must have no other item if it has '*/*'"
    plain = [name for name in listed if "/" not in name]
    if "*" in plain and plain[-1] != "*":
        yield resources, "must name no other resource if it has '*'"
    for index, name in enumerate(listed):
        resource, slash, subresource = name.partition("/")
        if slash and {f"{resource}/*", f"*/{subresource}"} & set(listed[:index]):
            yield resources.at(index), "is covered by an earlier item"


@rule
@v0_only
def the_api_server_accepts_each_api_service(subject: Subject) -> Findings:
    """OLM names an APIService `<version>.<group>`, and puts `name` into the names of roles."""
    for item in subject.owned_api_services:
        errors = [
            *names.SUBDOMAIN.check(item.at("group")),
            *names.IDENTIFIER.check(item.at("version")),
            *names.required(item.at("kind")),
            *names.PATH_SEGMENT.check(item.at("name")),
            *names.port(item.at("containerPort"), optional=True),
        ]
        yield from as_findings("csv-invalid", errors, "Correct the API's definition.")


@rule.grouped
def rules_match_some_request(subject: Subject) -> Findings:
    discovery = Discovery(subject.crds)
    remedy = "Use the group, version and plural name that `kubectl api-resources` lists."
    for webhook in subject.admission_webhooks:
        for item in webhook.each("rules"):
            for name in item.each("resources"):
                for node, reason, is_certain in _unmatched(name, item, webhook, discovery):
                    message = f"webhook {webhook.text('generateName')} is never called for {reason}"
                    severity: Severity = "error" if is_certain else "warning"
                    yield node.finding("webhook-rule-ineffective", severity, message, remedy)


def _unmatched(
    name: Node, item: Node, webhook: Node, discovery: Discovery
) -> Iterator[tuple[Node, str, bool]]:
    """Why a rule misses one of its resources, unless another rule of the webhook matches it."""
    groups, versions = item.texts("apiGroups"), item.texts("apiVersions")
    meant = discovery.suggest(groups, name.text()) if groups else None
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
            named, defined = ", ".join(versions), ", ".join(resource.versions)
            reason = f"{name.value}: its rule names {named}, but the CRD has {defined}"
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


@rule.grouped
def no_webhook_blocks_its_own_pod(subject: Subject) -> Findings:
    """OLM applies a webhook to the target namespaces, which in these modes include its own."""
    if {"OwnNamespace", "AllNamespaces"}.isdisjoint(installmode.supported(subject.csv.value)):
        return
    labels = {item.get("name"): pod_labels(item) for item in subject.deployments}
    for webhook in subject.admission_webhooks:
        own = labels.get(webhook.get("deploymentName"))
        is_selected = own is not None and webhook.at("objectSelector").selects(own)
        if not is_selected or webhook.get("failurePolicy") == "Ignore":
            continue
        for item, resource in product(webhook.each("rules"), _NEEDED_FOR_A_POD):
            if _matches(item, resource) and {"CREATE", "*"} & set(item.texts("operations")):
                yield item.warning(
                    "webhook-blocks-own-pod",
                    f"webhook {webhook.text('generateName')} intercepts the operator's own "
                    f"{resource.plural}, so none can be created while the operator is down",
                    "Set failurePolicy: Ignore, or exclude its own pods with an objectSelector.",
                )


@rule.grouped
def conversion_is_set_up(subject: Subject) -> Findings:
    """OLM points a CRD at its own Service only if the CSV has a conversion webhook for it."""
    held = [item.value for item in subject.policy_rules]
    if any(rbac.covers(held, _ON_CRDS | {"verbs": [verb]}) for verb in ("update", "patch")):
        return  # the operator may set the conversion up itself
    converted = {name.text() for name in items_of(subject.webhooks, "conversionCRDs")}
    for node in subject.crds:
        name, conversion = node.text("metadata", "name"), node.at("spec", "conversion")
        is_in_cluster = not conversion.get("webhook", "clientConfig", "url")
        has_several = len(crds.served_kinds(node.value)) > 1
        if crds.converts(node.value) and is_in_cluster and has_several and name not in converted:
            yield conversion.warning(
                "conversion-not-served",
                f"the CRD {name} uses a conversion webhook that the CSV does not define, so "
                "requests for its other versions fail",
                "Add a ConversionWebhook to spec.webhookdefinitions, or remove spec.conversion.",
            )
