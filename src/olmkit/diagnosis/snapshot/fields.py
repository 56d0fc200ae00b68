"""The fields that a snapshot keeps, as shapes of `yamlio.shapes`. All others are dropped.

What is not listed cannot reach a dump, so Secret data, manifests inside plans and the specs of
custom resources never do. To read another field in a rule, add it here.
"""

import json
from collections.abc import Iterable
from typing import Any

from olmkit.api import keys, openshift, v1
from olmkit.api import kinds as olm
from olmkit.api.csv import parse_properties
from olmkit.catalog import schemas
from olmkit.diagnosis import gitops
from olmkit.kube import kinds
from olmkit.objects import Object, dig, group_of
from olmkit.yamlio.shapes import Shape


def _text(*names: str) -> dict[str, Shape]:
    return dict.fromkeys(names, str)


_LABELS = {str: str}
_REFERENCE = _text("apiVersion", "kind", "name", "namespace", "uid")
_TIMES = _text("lastTransitionTime", "lastUpdateTime", "lastHeartbeatTime")
_PHASE = _text("phase", "reason", "message") | _TIMES
_CONDITIONS = [_PHASE | _text("type", "status") | {"observedGeneration": int}]
_STATUS = _PHASE | {"conditions": _CONDITIONS}
_SELECTOR = {
    "matchLabels": _LABELS,
    "matchExpressions": [_text("key", "operator") | {"values": [str]}],
}
_SERVICE = _text("name", "namespace") | {"port": int}
_ENVIRONMENT = {
    "env": [_text("name", "value") | {"valueFrom": dict}],
    "resources": {"limits": dict, "requests": dict},
}

_CONTAINERS = [_text("name", "image") | _ENVIRONMENT | {"args": [str]}]
_POD_SPEC = _text("nodeName", "serviceAccountName") | {
    "containers": _CONTAINERS,
    "initContainers": _CONTAINERS,
    "imagePullSecrets": [{"name": str}],
    "nodeSelector": _LABELS,
}
_RUN = _text("reason", "message", "startedAt", "finishedAt") | {"exitCode": int}
_STATE = {"waiting": _RUN, "running": _RUN, "terminated": _RUN}
_CONTAINER_STATUSES = [
    _text("name", "image")
    | {"ready": bool, "restartCount": int, "state": _STATE, "lastState": _STATE}
]
_WORKLOAD_SPEC = {"replicas": int, "selector": _SELECTOR, "template": {"spec": _POD_SPEC}}
_ANNOTATED_TEMPLATE = {"metadata": {"annotations": _LABELS}, "spec": _POD_SPEC}
_COUNTS = ("observedGeneration", "replicas", "updatedReplicas", "availableReplicas", "failed")
_WORKLOAD = {"spec": _WORKLOAD_SPEC, "status": _STATUS | dict.fromkeys(_COUNTS, int)}

_API = _text("name", "group", "version", "kind")
_APIS = {"owned": [_API], "required": [_API]}
_DESCRIPTION = _text("version", "minKubeVersion") | {
    "customresourcedefinitions": _APIS,
    "apiservicedefinitions": _APIS,
    "installModes": [{"type": str, "supported": bool}],
}
_REQUIREMENT = _API | _text("status", "message")

_RULES = [{"apiGroups": [str], "resources": [str]}]
_STRATEGY = {
    "deployments": [{"name": str, "spec": _WORKLOAD_SPEC}],
    "permissions": [{"rules": _RULES}],
    "clusterPermissions": [{"rules": _RULES}],
}
_WEBHOOK = _text("type", "generateName", "deploymentName") | {
    "conversionCRDs": [str],
    "rules": [_RULES[0] | {"apiVersions": [str]}],
}

_METADATA = _text("name", "namespace", "uid", "creationTimestamp", "deletionTimestamp") | {
    "generation": int,
    "labels": _LABELS,
    "annotations": _LABELS,
    "finalizers": [str],
    "ownerReferences": [_REFERENCE],
    "managedFields": [{"manager": str}],
}
_CREATOR = _text("manager", "operation") | {"fieldsV1": {"f:spec": {"f:group": dict}}}
_ANY = _text("apiVersion", "kind") | {"metadata": _METADATA}

_TIMED = {"metadata": _METADATA | {"managedFields": [_text("manager", "time")]}}

_BODIES: dict[Any, dict[str, Shape]] = {
    kinds.API_SERVICE: {"spec": {"service": _SERVICE, "caBundle": str}, "status": _STATUS},
    kinds.CRD: {
        "metadata": _METADATA | {"managedFields": [_CREATOR]},
        "spec": {
            "group": str,
            "names": _text("kind", "plural"),
            "versions": [{"name": str, "served": bool, "storage": bool}],
            "conversion": {"strategy": str, "webhook": {"clientConfig": {"service": _SERVICE}}},
        },
        "status": _STATUS | {"storedVersions": [str]},
    },
    # OLM v1 leaves a bundle's properties only on the pods' template.
    kinds.DEPLOYMENT: _WORKLOAD | {"spec": _WORKLOAD_SPEC | {"template": _ANNOTATED_TEMPLATE}},
    kinds.EVENT: _text("type", "reason", "message", "firstTimestamp", "lastTimestamp", "eventTime")
    | {"involvedObject": _REFERENCE, "count": int},
    kinds.JOB: _WORKLOAD,
    kinds.LEASE: {"spec": _text("holderIdentity", "renewTime")},
    kinds.NAMESPACE: {"status": _STATUS},
    kinds.NODE: {"status": _STATUS},
    kinds.POD: {
        "spec": _POD_SPEC,
        "status": _STATUS
        | {
            "podIP": str,
            "containerStatuses": _CONTAINER_STATUSES,
            "initContainerStatuses": _CONTAINER_STATUSES,
        },
    },
    kinds.REPLICA_SET: {"status": _STATUS},
    kinds.SERVICE: {"spec": {"selector": _LABELS, "clusterIP": str}},
    olm.CATALOG_SOURCE: {
        "spec": _text("sourceType", "image", "address", "configMap")
        | {"priority": int, "secrets": [str], "grpcPodConfig": {"securityContextConfig": str}},
        "status": _PHASE
        | {"connectionState": _text("address", "lastObservedState", "lastConnect")},
    },
    olm.CSV: {
        "spec": _DESCRIPTION
        | {
            "replaces": str,
            "nativeAPIs": [_API],
            "install": {"spec": _STRATEGY},
            "webhookdefinitions": [_WEBHOOK],
        },
        "status": _STATUS
        | {
            "certsRotateAt": str,
            "requirementStatus": [_REQUIREMENT | {"dependents": [_REQUIREMENT]}],
        },
    },
    olm.OLM_CONFIG: {"spec": {"features": {"disableCopiedCSVs": bool}}},
    olm.INSTALL_PLAN: {
        "spec": {
            "clusterServiceVersionNames": [str],
            "approval": str,
            "approved": bool,
            "generation": int,
        },
        "status": _STATUS
        | {
            "plan": [_text("resolving", "status") | {"resource": _API}],
            "bundleLookups": [{"path": str, "conditions": _CONDITIONS}],
        },
    },
    olm.OPERATOR: {"status": {"components": {"refs": [_REFERENCE]}}},
    olm.OPERATOR_CONDITION: {
        "spec": {"conditions": _CONDITIONS, "overrides": _CONDITIONS},
        "status": _STATUS,
    },
    olm.OPERATOR_GROUP: {
        "spec": {"targetNamespaces": [str], "selector": _SELECTOR, "serviceAccountName": str},
        "status": _STATUS | {"namespaces": [str]},
    },
    olm.PACKAGE_MANIFEST: {
        "status": _text("catalogSource", "catalogSourceNamespace", "defaultChannel")
        | {
            "channels": [
                _text("name", "currentCSV")
                | {
                    "currentCSVDesc": _DESCRIPTION | {"annotations": _LABELS},
                    # The edges and properties are there only where `packages` read the catalog.
                    # Older dumps have the unmet requirements in `requires`, and no properties.
                    "entries": [
                        _text("name", "version", "replaces", "skipRange", "properties")
                        | {"skips": [str], "requires": [str]}
                    ],
                }
            ]
        }
    },
    olm.SUBSCRIPTION: {
        "spec": _text("name", "channel", "source", "sourceNamespace", "startingCSV")
        | {"installPlanApproval": str, "config": _ENVIRONMENT | {"nodeSelector": _LABELS}},
        "status": _STATUS
        | _text("state", "currentCSV", "installedCSV", "lastUpdated")
        | {"installPlanRef": _REFERENCE, "catalogHealth": [{"catalogSourceRef": _REFERENCE}]},
    },
    v1.CLUSTER_CATALOG: _TIMED
    | {
        "spec": {
            "availabilityMode": str,
            "priority": int,
            "source": {"image": {"ref": str, "pollIntervalMinutes": int}},
        },
        "status": _STATUS | {"lastUnpacked": str, "resolvedSource": {"image": {"ref": str}}},
    },
    # `spec.config` is left out, since it can hold environment values.
    v1.CLUSTER_EXTENSION: _TIMED
    | {
        "spec": {
            "namespace": str,
            "serviceAccount": {"name": str},
            "source": {
                "catalog": _text("packageName", "version", "upgradeConstraintPolicy")
                | {"channels": [str], "selector": _SELECTOR}
            },
        },
        "status": _STATUS | {"install": {"bundle": _text("name", "version")}},
    },
}
_SHAPES = {(kind.group, kind.name): _ANY | body for kind, body in _BODIES.items()}

# Other annotations hold whole manifests and examples, with whatever secrets those have.
_ANNOTATION_PREFIXES = (
    *("olm.", "olmkit.", keys.INSTALLED_ALONGSIDE_PREFIX),
    *(v1.RELEASE_NAMESPACE, gitops.TRACKING_ID),
)
_FREE_FORM_ANNOTATIONS = (keys.LEGACY_EXAMPLES, keys.DECLARED_PROPERTIES)
_RESOLVED = (
    *(f"olm.{name}{end}" for name in ("package", "gvk", "label") for end in ("", ".required")),
    "olm.constraint",
    "olm.deprecated",
    openshift.MAXIMUM,
)


def resolved_properties(properties: Iterable[Object], rules: str = "") -> str:
    """The properties that OLM reads, in the form of a CSV's annotation.

    Others can hold anything, so one keeps its value only if the CEL `rules` name its type.
    """
    kept = []
    for item in properties:
        type_ = str(item.get("type"))
        if type_ in _RESOLVED or type_ in rules:
            kept.append(item)
        elif type_ not in (schemas.OBJECT, schemas.CSV_METADATA):
            kept.append({"type": type_, "value": None})
    return json.dumps({"properties": kept}, separators=(",", ":"), default=str)


def maxima(annotation: str) -> list[Object]:
    """The `olm.maxOpenShiftVersion` properties in either of a CSV's annotations of properties."""
    try:
        # As OLM does, this takes the number 4.10 by its text, and not as 4.1.
        found = json.loads(annotation, parse_float=str)
    except ValueError:
        return []
    items = dig(found, "properties", default=found)
    listed = items if isinstance(items, list) else ()
    return [item for item in listed if dig(item, "type") == openshift.MAXIMUM]


def shape_of(obj: Object) -> Shape:
    return _SHAPES.get((group_of(str(obj.get("apiVersion") or "")), obj["kind"]), _ANY)


def trimmed(obj: Object) -> Object:
    """A copy of a well-typed object with only the listed fields, and no nulls."""
    kept: Object = _keep(obj, shape_of(obj))
    return kept


def _keep(value: Any, shape: Shape) -> Any:
    if type(shape) is list:
        return [_keep(item, shape[0]) for item in value if item is not None]
    if type(shape) is not dict or str in shape:
        return value
    kept = {
        key: _keep(item, shape[key])
        for key, item in value.items()
        if key in shape and item is not None
    }
    if "annotations" in kept:
        kept["annotations"] = {
            key: text
            for key, text in kept["annotations"].items()
            if key.startswith(_ANNOTATION_PREFIXES) and key not in _FREE_FORM_ANNOTATIONS
        }
        noted = value["annotations"].get(keys.PROPERTIES, "")
        if properties := parse_properties(noted):
            others = (it for it in properties if it.get("type") != openshift.MAXIMUM)
            kept["annotations"][keys.PROPERTIES] = resolved_properties([*others, *maxima(noted)])
        if declared := maxima(value["annotations"].get(keys.DECLARED_PROPERTIES, "")):
            kept["annotations"][keys.DECLARED_PROPERTIES] = json.dumps(declared)
    return kept
