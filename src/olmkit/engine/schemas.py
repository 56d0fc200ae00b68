"""The schemas of OLM's API.

They refuse and prune what upstream's do, down to the Kubernetes types that OLM embeds. Those stay
opaque, since spelling them out is what makes upstream's CRDs slow to install; the API server
checks them when they become a Deployment.
"""

from typing import Any

from olmkit.objects import Object

STRING = {"type": "string"}
BOOLEAN = {"type": "boolean"}
INTEGER = {"type": "integer"}
OPAQUE = {"type": "object", "x-kubernetes-preserve-unknown-fields": True}
STRING_MAP = {"type": "object", "additionalProperties": STRING}


def record(required: str = "", optional: str = "", /, **typed: Object) -> Object:
    """An object with the fields named, which are strings unless `typed` says otherwise."""
    properties = dict.fromkeys([*required.split(), *optional.split()], STRING) | typed
    schema: Object = {"type": "object", "properties": properties}
    return schema | {"required": required.split()} if required else schema


def array(items: Object) -> Object:
    return {"type": "array", "items": items}


def one_of(*values: str) -> Object:
    return STRING | {"enum": list(values)}


STRINGS = array(STRING)
_SELECTOR = record(
    matchLabels=STRING_MAP, matchExpressions=array(record("key operator", values=STRINGS))
)
_ICON = record("base64data mediatype")

_DESCRIPTORS = array(OPAQUE | record("path"))
_DESCRIBED = {
    "resources": array(record("kind name version")),
    "actionDescriptors": _DESCRIPTORS,
    "specDescriptors": _DESCRIPTORS,
    "statusDescriptors": _DESCRIPTORS,
}
_CRDS = array(record("kind name version", "description displayName", **_DESCRIBED))
_API_SERVICES = array(
    record(
        "group kind name version",
        "deploymentName description displayName",
        containerPort=INTEGER,
        **_DESCRIBED,
    )
)
_RULE = record(
    "verbs",
    verbs=STRINGS,
    apiGroups=STRINGS,
    resources=STRINGS,
    resourceNames=STRINGS,
    nonResourceURLs=STRINGS,
)
_PERMISSIONS = array(record("rules serviceAccountName", rules=array(_RULE)))
_DEPLOYMENT = record(
    "name spec",
    label=STRING_MAP,
    spec=OPAQUE | record("selector template", selector=_SELECTOR, template=OPAQUE),
)
_WEBHOOK = record(
    "admissionReviewVersions generateName sideEffects type",
    "deploymentName failurePolicy matchPolicy reinvocationPolicy webhookPath",
    admissionReviewVersions=STRINGS,
    containerPort=INTEGER | {"default": 443, "minimum": 1, "maximum": 65535},
    conversionCRDs=STRINGS,
    objectSelector=_SELECTOR,
    rules=array(
        record(
            "",
            "scope",
            apiGroups=STRINGS,
            apiVersions=STRINGS,
            operations=STRINGS,
            resources=STRINGS,
        )
    ),
    # Go leaves this one null where it gives other missing strings a value.
    sideEffects=STRING | {"nullable": False},
    targetPort={"x-kubernetes-int-or-string": True},
    timeoutSeconds=INTEGER,
    type=one_of("ValidatingAdmissionWebhook", "MutatingAdmissionWebhook", "ConversionWebhook"),
)

CSV = record(
    "displayName install",
    "description maturity minKubeVersion replaces version",
    annotations=STRING_MAP,
    apiservicedefinitions=record(owned=_API_SERVICES, required=_API_SERVICES),
    cleanup=record("enabled", enabled=BOOLEAN),
    customresourcedefinitions=record(owned=_CRDS, required=_CRDS),
    icon=array(_ICON),
    install=record(
        "strategy",
        spec=record(
            "deployments",
            deployments=array(_DEPLOYMENT),
            permissions=_PERMISSIONS,
            clusterPermissions=_PERMISSIONS,
        ),
    ),
    installModes=array(record("supported type", supported=BOOLEAN)),
    keywords=STRINGS,
    labels=STRING_MAP,
    links=array(record("", "name url")),
    maintainers=array(record("", "email name")),
    nativeAPIs=array(record("group kind version")),
    provider=record("", "name url"),
    relatedImages=array(record("image name")),
    release=STRING | {"maxLength": 20, "pattern": r"^[0-9A-Za-z-]+(\.[0-9A-Za-z-]+)*$"},
    selector=_SELECTOR,
    skips=STRINGS,
    webhookdefinitions=array(_WEBHOOK),
)

CATALOG_SOURCE = record(
    "sourceType",
    "address configMap description displayName image publisher",
    grpcPodConfig=OPAQUE | record(securityContextConfig=one_of("legacy", "restricted")),
    icon=_ICON,
    priority=INTEGER,
    secrets=STRINGS,
    updateStrategy=record(registryPoll=record("", "interval")),
)

INSTALL_PLAN = record(
    "approval approved clusterServiceVersionNames",
    "source sourceNamespace",
    approved=BOOLEAN,
    clusterServiceVersionNames=STRINGS,
    generation=INTEGER,
)

OLM_CONFIG = record(features=record("", "packageServerSyncInterval", disableCopiedCSVs=BOOLEAN))

_CONDITION: dict[str, Object] = {
    "status": one_of("True", "False", "Unknown"),
    "reason": STRING | {"minLength": 1},
    "lastTransitionTime": STRING | {"format": "date-time"},
    "observedGeneration": INTEGER,
}
OPERATOR_CONDITION = record(
    conditions=array(record("lastTransitionTime message reason status type", **_CONDITION)),
    overrides=array(record("message reason status type", **_CONDITION)),
    deployments=STRINGS,
    serviceAccounts=STRINGS,
)

OPERATOR_GROUP = record(
    "",
    "serviceAccountName",
    selector=_SELECTOR,
    staticProvidedAPIs=BOOLEAN,
    targetNamespaces=STRINGS | {"x-kubernetes-list-type": "set"},
    upgradeStrategy=one_of("Default", "TechPreviewUnsafeFailForward") | {"default": "Default"},
) | {"default": {"upgradeStrategy": "Default"}}

SUBSCRIPTION = record(
    "name source sourceNamespace",
    "channel installPlanApproval startingCSV",
    config=record(
        affinity=OPAQUE,
        annotations=STRING_MAP,
        env=array(record("name", "value", valueFrom=OPAQUE)),
        envFrom=array(OPAQUE),
        nodeSelector=STRING_MAP,
        resources=OPAQUE,
        selector=_SELECTOR,
        tolerations=array(OPAQUE),
        volumeMounts=array(OPAQUE | record("mountPath name")),
        volumes=array(OPAQUE | record("name")),
    ),
)


def conform(value: Any, schema: Object) -> Any:
    """A value as it leaves upstream's Go types, which every bundle's CSV passes through.

    Nulls and unknown fields go, and missing strings and booleans get their zero value. What has
    the wrong type stays, for the API server to refuse.
    """
    if value is None:
        return _zero(schema)
    if isinstance(value, list) and "items" in schema:
        return [conform(item, schema["items"]) for item in value]
    if not isinstance(value, dict) or schema.get("type") != "object":
        return value
    if "additionalProperties" in schema:
        return {key: conform(item, schema["additionalProperties"]) for key, item in value.items()}
    known = schema.get("properties", {})
    keeps_unknown = "x-kubernetes-preserve-unknown-fields" in schema
    fields = {key: _zero(known[key]) for key in schema.get("required", ())}
    for key, item in value.items():
        if item is not None and (key in known or keeps_unknown):
            fields[key] = conform(item, known[key]) if key in known else item
    return {key: item for key, item in fields.items() if item is not None}


def _zero(schema: Object) -> str | bool | None:
    return "" if schema == STRING else False if schema == BOOLEAN else None
