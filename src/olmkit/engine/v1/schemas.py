"""The OpenAPI schemas of ClusterCatalog and ClusterExtension, which refuse what upstream's do.

Kubernetes before 1.25 drops the rules, and so checks only types and required fields.
"""

import json

from olmkit.objects import Object
from olmkit.resolver.v1 import ranges

_LABEL = "[a-z0-9]([-a-z0-9]*[a-z0-9])?"
_SUBDOMAIN = rf"^{_LABEL}(\.{_LABEL})*$"
_STRING = {"type": "string"}
_TIME = {"type": "string", "format": "date-time"}


def _object(required: str = "", /, **properties: Object) -> Object:
    schema = {"type": "object", "properties": properties}
    return schema | {"required": required.split()} if required else schema


def _array(items: Object) -> Object:
    return {"type": "array", "items": items}


def _enum(*values: str) -> Object:
    return _STRING | {"enum": list(values)}


def _rules(rules: dict[str, str]) -> Object:
    """CEL expressions that must hold, each under the message for when it does not."""
    validations = [{"rule": rule, "message": message} for message, rule in rules.items()]
    return {"x-kubernetes-validations": validations}


def _text(longest: int, rules: dict[str, str]) -> Object:
    return _STRING | {"maxLength": longest} | _rules(rules)


def _matches(pattern: str, subject: str = "self") -> str:
    return f"{subject}.matches({json.dumps(pattern)})"


def _subdomain(field: str, immutable: str = "") -> Object:
    rules = {f"{field} must be a valid DNS1123 subdomain": _matches(_SUBDOMAIN)}
    return _text(253, rules | ({immutable: "self == oldSelf"} if immutable else {}))


_CONDITIONS = _array(
    _object(
        "type status reason message lastTransitionTime",
        type=_STRING,
        status=_enum("True", "False", "Unknown"),
        reason=_STRING | {"minLength": 1},
        message=_STRING | {"maxLength": 32768},
        lastTransitionTime=_TIME,
        observedGeneration={"type": "integer", "minimum": 0},
    )
) | {"x-kubernetes-list-type": "map", "x-kubernetes-list-map-keys": ["type"]}

_PINNED = _matches("@.*:")
_AFTER_COLON = "(self.find(':.*$').size() - 1)"
_IMAGE = _text(
    1000,
    {
        "must start with a valid domain": _matches(r"^[a-zA-Z0-9]([a-zA-Z0-9-]*[a-zA-Z0-9])?\b"),
        "a valid name is required": _matches("/[a-z0-9]"),
        "must end with a digest or a tag": "self.contains(':')",
        "tag is invalid": " || ".join(
            [
                _PINNED,
                "!self.contains(':')",
                f"{_AFTER_COLON} <= 127 && " + _matches(r":\w[\w.-]*$"),
            ]
        ),
        "digest algorithm is not valid": f"!{_PINNED} || "
        + _matches("@[A-Za-z][A-Za-z0-9]*([-_+.][A-Za-z][A-Za-z0-9]*)*:"),
        "digest is not valid": f"!{_PINNED} || {_AFTER_COLON} >= 32 && "
        + _matches(":[0-9A-Fa-f]*$"),
    },
)
_NO_POLLING = {
    "cannot specify pollIntervalMinutes while using digest-based image": (
        f"!has(self.pollIntervalMinutes) || !{_matches('@.*:', 'self.ref')}"
    )
}
_IMAGE_SOURCE = _object(
    "type",
    type=_enum("Image"),
    image=_object("ref", ref=_IMAGE, pollIntervalMinutes={"type": "integer", "minimum": 1})
    | _rules(_NO_POLLING),
) | _rules({"image is required when source type is Image": "has(self.image)"})

CLUSTER_CATALOG = _object(
    "spec",
    spec=_object(
        "source",
        source=_IMAGE_SOURCE,
        priority={"type": "integer", "default": 0, "minimum": -(2**31), "maximum": 2**31 - 1},
        availabilityMode=_enum("Unavailable", "Available") | {"default": "Available"},
    ),
    status=_object(
        conditions=_CONDITIONS,
        lastUnpacked=_TIME,
        resolvedSource=_object("type image", type=_STRING, image=_object("ref", ref=_STRING)),
        urls=_object("base", base=_STRING),
    ),
)

_SELECTOR = _object(
    matchLabels={"type": "object", "additionalProperties": _STRING},
    matchExpressions=_array(
        _object("key operator", key=_STRING, operator=_STRING, values=_array(_STRING))
    ),
) | {"x-kubernetes-map-type": "atomic"}
_CHANNEL = _text(253, {"channels entries must be valid DNS1123 subdomains": _matches(_SUBDOMAIN)})
_CATALOG_FILTER = _object(
    "packageName",
    packageName=_subdomain("packageName", "packageName is immutable"),
    version=_text(ranges.API_LENGTH, {"invalid version expression": _matches(ranges.API_PATTERN)}),
    channels=_array(_CHANNEL) | {"maxItems": 256},
    selector=_SELECTOR,
    upgradeConstraintPolicy=_enum("CatalogProvided", "SelfCertified")
    | {"default": "CatalogProvided"},
)
_NAMESPACE = {
    "namespace is immutable": "self == oldSelf",
    "namespace must be a valid DNS1123 label": _matches(f"^{_LABEL}$"),
}
_ACCOUNT = _subdomain("name", "name is immutable once set but may be cleared")
_PREFLIGHT = _object(
    "crdUpgradeSafety", crdUpgradeSafety=_object("enforcement", enforcement=_enum("None", "Strict"))
)
_NEEDS_PREFLIGHT = "at least one of [preflight] are required when install is specified"
_INLINE = {"type": "object", "minProperties": 1, "x-kubernetes-preserve-unknown-fields": True}
_CONFIG = _object("configType", configType=_enum("Inline"), inline=_INLINE) | _rules(
    {"inline is required when configType is Inline": "has(self.inline)"}
)

CLUSTER_EXTENSION = _object(
    spec=_object(
        "namespace source",
        namespace=_text(63, _NAMESPACE),
        serviceAccount=_object(name=_ACCOUNT) | {"minProperties": 1},
        source=_object("sourceType", sourceType=_enum("Catalog"), catalog=_CATALOG_FILTER)
        | _rules({"catalog is required when sourceType is Catalog": "has(self.catalog)"}),
        config=_CONFIG,
        install=_object(preflight=_PREFLIGHT) | _rules({_NEEDS_PREFLIGHT: "has(self.preflight)"}),
    ),
    status=_object(
        conditions=_CONDITIONS,
        install=_object(
            "bundle",
            bundle=_object("name version", name=_STRING | {"pattern": _SUBDOMAIN}, version=_STRING),
        ),
    ),
)
