"""The schemas of OLM's API.

They refuse and prune what upstream's do. Of the Kubernetes types that OLM embeds, they spell out
only what the engine edits and what a Deployment would let through: the rest is what makes
upstream's CRDs slow to install, and the API server checks it when it becomes a Deployment.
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


def keyed(items: Object, *keys: str) -> Object:
    """A list in which no two items have the same keys."""
    return array(items) | {"x-kubernetes-list-type": "map", "x-kubernetes-list-map-keys": keys}


def one_of(*values: str) -> Object:
    return STRING | {"enum": list(values)}


STRINGS = array(STRING)
_SELECTOR = record(
    matchLabels=STRING_MAP, matchExpressions=array(record("key operator", values=STRINGS))
)
_ICON = record("base64data mediatype")

_DESCRIPTORS = array(
    record(
        "path",
        "description displayName",
        **{"x-descriptors": STRINGS},
        value=STRING | {"format": "byte"},
    )
)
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
_ENV = record("name", "value", valueFrom=OPAQUE)
_MOUNTS = array(OPAQUE | record("mountPath name"))
_NAMED = OPAQUE | record("name")
_PORT = OPAQUE | record(
    "containerPort", containerPort=INTEGER, protocol=STRING | {"default": "TCP"}
)
_CONTAINERS = array(
    OPAQUE
    | record(
        "name",
        env=keyed(_ENV, "name"),
        envFrom=array(OPAQUE),
        ports=keyed(_PORT, "containerPort", "protocol"),
        volumeMounts=_MOUNTS,
    )
)
_POD = OPAQUE | record(
    "containers",
    "serviceAccountName",
    affinity=OPAQUE,
    containers=_CONTAINERS,
    imagePullSecrets=keyed(_NAMED, "name"),
    initContainers=_CONTAINERS,
    tolerations=array(OPAQUE),
    volumes=array(_NAMED),
)
_TEMPLATE = record(metadata=OPAQUE | record(annotations=STRING_MAP, labels=STRING_MAP), spec=_POD)
_DEPLOYMENT = record(
    "name spec",
    label=STRING_MAP,
    spec=OPAQUE | record("selector template", selector=_SELECTOR, template=_TEMPLATE),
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
        env=array(_ENV),
        envFrom=array(OPAQUE),
        nodeSelector=STRING_MAP,
        resources=OPAQUE,
        selector=_SELECTOR,
        tolerations=array(OPAQUE),
        volumeMounts=_MOUNTS,
        volumes=array(_NAMED),
    ),
)


def conform(value: Any, schema: Object) -> Any:
    """A value as it leaves upstream's Go types, which every bundle's CSV passes through.

    Keys match in any case. Nulls and unknown fields go, and missing strings and booleans get
    their zero value. What has the wrong type stays, for the API server to refuse.
    """
    if value is None:
        value = {} if schema.get("type") == "object" else _zero(schema)
    if isinstance(value, list) and "items" in schema:
        return [conform(item, schema["items"]) for item in value]
    if not isinstance(value, dict) or schema.get("type") != "object":
        return value
    if "additionalProperties" in schema:
        return {key: conform(item, schema["additionalProperties"]) for key, item in value.items()}
    return _conform_record(value, schema)


def _conform_record(value: Object, schema: Object) -> Object:
    known = schema.get("properties", {})
    spelling = {key.lower(): key for key in known}
    fields = {key: _zero(known[key]) for key in schema.get("required", ())}
    fields |= {key: inner["default"] for key, inner in known.items() if "default" in inner}
    for written, item in value.items():
        key = spelling.get(written.lower())
        if key is None:
            if "x-kubernetes-preserve-unknown-fields" in schema:
                fields[written] = item
        elif item or (item is not None and {"default", "pattern"}.isdisjoint(known[key])):
            fields[key] = conform(item, known[key])
    return {key: item for key, item in fields.items() if item is not None}


def _zero(schema: Object) -> str | bool | None:
    return "" if schema == STRING else False if schema == BOOLEAN else None
