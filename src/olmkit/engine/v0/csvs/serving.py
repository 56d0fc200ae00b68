"""The objects through which the API server calls an operator: for webhooks and for APIs."""

from olmkit.api import csv as csvs
from olmkit.api import grants, installmode
from olmkit.api import kinds as olm
from olmkit.engine.v0 import meta
from olmkit.engine.v0.csvs import certificates
from olmkit.engine.v0.csvs.permissions import bind, subject, with_binding
from olmkit.engine.v0.groups import rules
from olmkit.errors import OlmkitError
from olmkit.kube import kinds
from olmkit.objects import Object, dig, name_of, namespace_of

ADMISSION_KINDS = {
    "MutatingAdmissionWebhook": kinds.MUTATING_WEBHOOKS,
    "ValidatingAdmissionWebhook": kinds.VALIDATING_WEBHOOKS,
}
_COPIED_FIELDS = (
    "admissionReviewVersions",
    "failurePolicy",
    "matchPolicy",
    "objectSelector",
    "rules",
    "sideEffects",
    "timeoutSeconds",
)


def served_by(csv: Object, deployment: str) -> list[Object]:
    definitions = [*csvs.api_services(csv, "owned"), *csvs.webhooks(csv)]
    return [item for item in definitions if item.get("deploymentName") == deployment]


def secret(csv: Object, deployment: str, data: dict[str, str]) -> Object:
    annotations = {certificates.CA_HASH: certificates.ca_hash({"data": data})}
    metadata = meta.child_of(csv) | {"annotations": annotations}
    name, namespace = csvs.secret_name(deployment), namespace_of(csv)
    return kinds.SECRET.new(name, namespace, metadata=metadata, type="kubernetes.io/tls", data=data)


def service_objects(csv: Object, item: Object) -> list[Object]:
    """A Deployment's Service, and the rights that its account needs to serve behind it."""
    namespace, owned = namespace_of(csv), meta.child_of(csv)
    service, cert = csvs.service_name(item["name"]), csvs.secret_name(item["name"])
    routes = dict.fromkeys(
        (_port(each), each.get("targetPort", _port(each))) for each in served_by(csv, item["name"])
    )
    ports = [{"name": str(port), "port": port, "targetPort": to or port} for port, to in routes]
    spec = {"ports": ports, "selector": dig(item, "spec", "selector", "matchLabels")}
    account = dig(item, "spec", "template", "spec", "serviceAccountName") or "default"
    subjects = [subject(account, namespace)]
    read = grants.certificate_rule(item["name"])
    delegator = kinds.CLUSTER_ROLE_BINDING.new(
        csvs.delegator_name(item["name"]), metadata={"labels": meta.labelled_for(csv)}
    )
    reader = kinds.ROLE_BINDING.new(
        f"{service}-auth-reader", "kube-system", metadata={"labels": meta.MANAGED}
    )
    return [
        kinds.SERVICE.new(service, namespace, metadata=owned, spec=spec),
        *with_binding(kinds.ROLE.new(cert, namespace, metadata=owned, rules=[read]), subjects),
        bind(delegator, "ClusterRole", grants.AUTH_DELEGATOR, subjects),
        bind(reader, "Role", grants.AUTH_READER, subjects),
    ]


def _port(definition: Object) -> int:
    return int(definition.get("containerPort") or 443)


def _service(csv: Object, definition: Object) -> Object:
    name = csvs.service_name(definition.get("deploymentName", ""))
    path = {"path": definition["webhookPath"]} if "webhookPath" in definition else {}
    return {"namespace": namespace_of(csv), "name": name, "port": _port(definition)} | path


def api_service(csv: Object, definition: Object, ca_bundle: str | None) -> Object:
    return kinds.API_SERVICE.new(
        csvs.api_service_name(definition),
        metadata={"labels": meta.labelled_for(csv)},
        spec={
            "group": definition["group"],
            "version": definition["version"],
            "groupPriorityMinimum": 2000,
            "versionPriority": 15,
            "service": _service(csv, definition),
            "caBundle": ca_bundle,
        },
    )


def admission(csv: Object, definition: Object, group: Object, ca_bundle: str | None) -> Object:
    kind, name = ADMISSION_KINDS[definition["type"]], definition["generateName"]
    fields = _COPIED_FIELDS + (("reinvocationPolicy",) if kind is kinds.MUTATING_WEBHOOKS else ())
    webhook = {field: definition[field] for field in fields if field in definition} | {
        "name": name,
        "namespaceSelector": rules.namespace_selector(group),
        "clientConfig": {"service": _service(csv, definition), "caBundle": ca_bundle},
    }
    labels = meta.MANAGED | meta.owner_labels(csv)
    labels["olm.webhook-description-generate-name"] = name
    labels["olm.webhook-description-hash"] = meta.digest([definition, webhook["namespaceSelector"]])
    unique = meta.generated_name(f"{name}-", [namespace_of(csv), name_of(csv), name])
    return kind.new(unique, metadata={"labels": labels}, webhooks=[webhook])


def conversion(csv: Object, definition: Object, ca_bundle: str | None) -> Object:
    """A CRD's `spec.conversion`."""
    target = {"service": {"path": "/"} | _service(csv, definition), "caBundle": ca_bundle}
    versions = definition["admissionReviewVersions"]
    webhook = {"clientConfig": target, "conversionReviewVersions": versions}
    return {"strategy": "Webhook", "webhook": webhook}


def check_conversions(csv: Object) -> None:
    problem = "unable to manage conversion webhook: "
    for definition in csvs.conversions(csv):
        if installmode.supported(csv) != ["AllNamespaces"]:
            raise OlmkitError(
                problem + "CSVs with conversion webhooks must support only AllNamespaces"
            )
        if not definition.get("conversionCRDs"):
            raise OlmkitError(problem + "conversion webhook must have at least one CRD specified")
    if foreign := csvs.converted_crds(csv) - {crd["name"] for crd in csvs.crds(csv, "owned")}:
        raise OlmkitError(f"csv {name_of(csv)} does not own CRD {min(foreign)}")


def webhook_error(csv: Object) -> str:
    """Why the definitions are not allowed, if so: they could lock OLM or administrators out."""
    names = [definition["generateName"] for definition in csvs.webhooks(csv)]
    if len(names) != len(set(names)):
        return "CSV contains repeated WebhookDescription name"
    guarded = {"*", *(kind.name for kind in ADMISSION_KINDS.values())}
    for rule in (rule for item in csvs.webhooks(csv) for rule in item.get("rules", ())):
        groups = rule.get("apiGroups", ())
        if "*" in groups:
            return "webhook rules cannot include all groups"
        if olm.GROUP in groups:
            return "webhook rules cannot include the OLM group"
        if kinds.MUTATING_WEBHOOKS.group in groups and guarded & set(rule.get("resources", ())):
            return (
                "webhook rules cannot include MutatingWebhookConfiguration or "
                "ValidatingWebhookConfiguration resources"
            )
    return ""
