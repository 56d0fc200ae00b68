"""The OpenAPI schemas of the specs in OLM's API.

They refuse and prune what upstream's do. Of the Kubernetes types that OLM embeds, they describe
only the fields that the engine edits, or that the API server would not check again in a Deployment.
Describing the rest is what makes upstream's CRDs slow to install.
"""

from typing import Any

from olmkit.api.crd.pruning import PRESERVE
from olmkit.bundle import fields
from olmkit.bundle.fields import Struct
from olmkit.objects import Object
from olmkit.yamlio.shapes import Record, Shape, alike

_OPAQUE = {"type": "object", PRESERVE: True}
_SCALARS: dict[Shape, Object] = {
    str: {"type": "string"},
    bool: {"type": "boolean"},
    int: {"type": "integer"},
    (int, str): {"x-kubernetes-int-or-string": True},
    dict: _OPAQUE,
    object: {},
}


def openapi(shape: Shape) -> Object:
    """The OpenAPI schema of a shape."""
    if isinstance(shape, list):
        return {"type": "array", "items": openapi(shape[0])}
    if not isinstance(shape, dict):
        return _SCALARS[shape]
    if str in shape:
        return {"type": "object", "additionalProperties": openapi(shape[str])}
    struct = shape if isinstance(shape, Struct) else Struct().in_crd()
    properties = {
        name: openapi(shape[name]) | keywords
        for name in (shape if struct.only is None else struct.only)
        if (keywords := struct.keywords.get(name, {})) is not None
    }
    schema = {"properties": properties, "required": struct.required}
    base = {"type": "object"} if struct.only is None else _OPAQUE
    return base | {key: value for key, value in schema.items() if value}


def _condition(required: str) -> Struct:
    return Struct("lastTransitionTime message reason status type", observedGeneration=int).in_crd(
        required,
        status={"enum": ["True", "False", "Unknown"]},
        reason={"minLength": 1},
        lastTransitionTime={"format": "date-time"},
    )


CSV = openapi(fields.CSV_SPEC)

CATALOG_SOURCE = openapi(
    Struct(
        "sourceType address configMap description displayName image publisher",
        grpcPodConfig=Struct("securityContextConfig").in_crd(
            only="securityContextConfig", securityContextConfig={"enum": ["legacy", "restricted"]}
        ),
        icon=fields.ICON,
        priority=int,
        secrets=[str],
        updateStrategy=Record(registryPoll=Record("interval")),
    ).in_crd("sourceType")
)

INSTALL_PLAN = openapi(
    Struct(
        "approval source sourceNamespace",
        approved=bool,
        clusterServiceVersionNames=[str],
        generation=int,
    ).in_crd("approval approved clusterServiceVersionNames")
)

OLM_CONFIG = openapi(Record(features=Record("packageServerSyncInterval", disableCopiedCSVs=bool)))

OPERATOR_CONDITION = openapi(
    Record(
        conditions=[_condition("lastTransitionTime message reason status type")],
        overrides=[_condition("message reason status type")],
        **alike([str], "deployments serviceAccounts"),
    )
)

OPERATOR_GROUP = openapi(
    Struct(
        "serviceAccountName upgradeStrategy",
        selector=fields.SELECTOR,
        staticProvidedAPIs=bool,
        targetNamespaces=[str],
    ).in_crd(
        targetNamespaces={"x-kubernetes-list-type": "set"},
        upgradeStrategy={"enum": ["Default", "TechPreviewUnsafeFailForward"], "default": "Default"},
    )
) | {"default": {"upgradeStrategy": "Default"}}

SUBSCRIPTION = openapi(
    Struct(
        "name source sourceNamespace channel installPlanApproval startingCSV",
        config=Record(
            env=[fields.ENV],
            selector=fields.SELECTOR,
            volumeMounts=[fields.MOUNT],
            volumes=[fields.VOLUME],
            **alike({str: str}, "annotations nodeSelector"),
            **alike(dict, "affinity resources"),
            **alike([dict], "envFrom tolerations"),
        ),
    ).in_crd("name source sourceNamespace")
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
    result = {key: _zero(known[key]) for key in schema.get("required", ())}
    result |= {key: inner["default"] for key, inner in known.items() if "default" in inner}
    for written, item in value.items():
        key = spelling.get(written.lower())
        if key is None:
            if PRESERVE in schema:
                result[written] = item
        elif item or (item is not None and {"default", "pattern"}.isdisjoint(known[key])):
            result[key] = conform(item, known[key])
    return {key: item for key, item in result.items() if item is not None}


def _zero(schema: Object) -> str | bool | None:
    return "" if schema == _SCALARS[str] else False if schema == _SCALARS[bool] else None
