"""The shapes of a bundle's manifests, as far as olmkit reads them. OLM refuses other types."""

from olmkit.bundle.shapes import Shape

_STRINGS: Shape = {str: str}
_METADATA: Shape = {"name": str, "namespace": str, "labels": _STRINGS, "annotations": _STRINGS}
_SELECTOR: Shape = {
    "matchLabels": _STRINGS,
    "matchExpressions": [{"key": str, "operator": str, "values": [str]}],
}
_RULE: Shape = {
    "apiGroups": [str],
    "apiVersions": [str],
    "resources": [str],
    "resourceNames": [str],
    "nonResourceURLs": [str],
    "verbs": [str],
}
_SOURCE: Shape = {"name": str, "key": str, "optional": bool}
_CONTAINER: Shape = {
    "name": str,
    "image": str,
    "command": [str],
    "args": [str],
    "env": [
        {
            "name": str,
            "value": str,
            "valueFrom": {"secretKeyRef": _SOURCE, "configMapKeyRef": _SOURCE},
        }
    ],
    "envFrom": [{"secretRef": _SOURCE, "configMapRef": _SOURCE}],
    "ports": [{"name": str, "containerPort": int}],
    "resources": {"requests": dict, "limits": dict},
    "securityContext": dict,
    "volumeMounts": [{"name": str, "mountPath": str}],
}
_POD: Shape = {
    "serviceAccountName": str,
    "containers": [_CONTAINER],
    "initContainers": [_CONTAINER],
    "volumes": [{"name": str, "secret": {"secretName": str}, "configMap": _SOURCE}],
    "affinity": dict,
    "nodeSelector": _STRINGS,
    "securityContext": dict,
    "tolerations": [dict],
}
_DEPLOYMENT: Shape = {
    "name": str,
    "label": _STRINGS,
    "spec": {
        "replicas": int,
        "selector": _SELECTOR,
        "template": {"metadata": _METADATA, "spec": _POD},
    },
}
_PERMISSION: Shape = {"serviceAccountName": str, "rules": [_RULE]}
_API: Shape = {
    **dict.fromkeys(("name", "group", "version", "kind", "deploymentName"), str),
    "displayName": str,
    "description": str,
    "containerPort": int,
}
_APIS: Shape = {"owned": [_API], "required": [_API]}
_WEBHOOK: Shape = {
    **dict.fromkeys(("type", "generateName", "deploymentName", "webhookPath", "sideEffects"), str),
    "containerPort": int,
    "admissionReviewVersions": [str],
    "conversionCRDs": [str],
    "objectSelector": _SELECTOR,
    "rules": [{**_RULE, "operations": [str]}],
}
_OBJECT: Shape = {"apiVersion": str, "metadata": _METADATA}
_CSV: Shape = {
    **_OBJECT,
    "spec": {
        **dict.fromkeys(("version", "release", "replaces", "minKubeVersion"), str),
        **dict.fromkeys(("displayName", "description", "maturity"), str),
        "skips": [str],
        "keywords": [str],
        "labels": _STRINGS,
        "annotations": _STRINGS,
        "provider": {"name": str, "url": str},
        "maintainers": [{"name": str, "email": str}],
        "links": [{"name": str, "url": str}],
        "icon": [{"base64data": str, "mediatype": str}],
        "installModes": [{"type": str, "supported": bool}],
        "relatedImages": [{"name": str, "image": str}],
        "nativeAPIs": [_API],
        "customresourcedefinitions": _APIS,
        "apiservicedefinitions": _APIS,
        "webhookdefinitions": [_WEBHOOK],
        "install": {
            "strategy": str,
            "spec": {
                "deployments": [_DEPLOYMENT],
                "permissions": [_PERMISSION],
                "clusterPermissions": [_PERMISSION],
            },
        },
    },
}
_VALIDATION: Shape = {"openAPIV3Schema": dict}
_CRD: Shape = {
    **_OBJECT,
    "spec": {
        "group": str,
        "scope": str,
        "version": str,
        "names": {"kind": str, "plural": str, "singular": str, "shortNames": [str]},
        "versions": [{"name": str, "served": bool, "storage": bool, "schema": _VALIDATION}],
        "validation": _VALIDATION,
        "conversion": {"strategy": str, "webhook": dict},
    },
}
_ROLE: Shape = {**_OBJECT, "rules": [_RULE]}
_BINDING: Shape = {
    **_OBJECT,
    "roleRef": {"kind": str, "name": str},
    "subjects": [{"kind": str, "name": str, "namespace": str}],
}
_BY_KIND = {
    "ClusterServiceVersion": _CSV,
    "CustomResourceDefinition": _CRD,
    "Role": _ROLE,
    "ClusterRole": _ROLE,
    "RoleBinding": _BINDING,
    "ClusterRoleBinding": _BINDING,
}


def shape_of(kind: str) -> Shape:
    return _BY_KIND.get(kind, _OBJECT)
