"""The objects that serve a stored catalog to upstream OLM."""

import json
from dataclasses import asdict, dataclass
from typing import Self

from olmkit.catalog import configmaps
from olmkit.catalog.image import opm_image
from olmkit.kube import kinds
from olmkit.objects import Kind, Object, annotations_of, name_of

PORT = 50051
SERVER = "olmkit.catalog-server"
"""A label that ties a catalog's Service to its pods."""
POD_OPTIONS = "olmkit.catalog-pod"
"""A CatalogSource's annotation: how its pod was run, so that an upgrade runs the next alike."""
SDK_IMAGE = "operators.operatorframework.io/index-image"
"""operator-sdk's annotation on its CatalogSources."""

_UNPACK = "cat /parts/* | gzip -d > /work/catalog.json"
_SERVE = f"exec opm serve /work -p {PORT}"
_OPENSHIFT_UIDS = "openshift.io/sa.scc.uid-range"


@dataclass(frozen=True, slots=True)
class PodOptions:
    """How to run the catalog's pod. What is left out is as it was for the last catalog."""

    image: str | None = None
    """It needs `opm`, `sh` and, without a `decompression_image`, `gzip`."""
    decompression_image: str | None = None
    service_account: str | None = None
    pull_secret: str | None = None
    security_context: str | None = None
    """`restricted`, or `legacy` for none at all."""

    @classmethod
    def of(cls, source: Object | None) -> Self:
        """The options that a CatalogSource of olmkit's or operator-sdk's was made with."""
        annotations = annotations_of(source or {})
        try:
            return cls(**json.loads(annotations[POD_OPTIONS]))
        except (KeyError, TypeError, ValueError):
            return cls(image=annotations.get(SDK_IMAGE))

    def over(self, older: "PodOptions") -> Self:
        return type(self)(**older.given() | self.given())

    def given(self) -> dict[str, str]:
        return {key: value for key, value in asdict(self).items() if value}


def server_objects(
    name: str, namespace: Object, parts: list[str], labels: dict[str, str], options: PodOptions
) -> list[Object]:
    """A Deployment, its Service, and a NetworkPolicy for namespaces that deny all traffic."""
    own, port = {SERVER: name}, {"port": PORT, "protocol": "TCP"}
    metadata = {"labels": labels | own}
    template = {"metadata": metadata, "spec": _pod(namespace, parts, options)}
    specs: dict[Kind, Object] = {
        kinds.DEPLOYMENT: {"replicas": 1, "selector": {"matchLabels": own}, "template": template},
        kinds.SERVICE: {"selector": own, "ports": [{"name": "grpc", **port}]},
        kinds.NETWORK_POLICY: {"podSelector": {"matchLabels": own}, "ingress": [{"ports": [port]}]},
    }
    where = name_of(namespace)
    return [kind.new(name, where, metadata=metadata, spec=spec) for kind, spec in specs.items()]


def _pod(namespace: Object, parts: list[str], options: PodOptions) -> Object:
    script = _SERVE if options.decompression_image else f"{_UNPACK} && {_SERVE}"
    server = _container("registry", options.image or opm_image(), script, options) | {
        "ports": [{"name": "grpc", "containerPort": PORT, "protocol": "TCP"}],
        "readinessProbe": {"tcpSocket": {"port": PORT}, "periodSeconds": 1},
    }
    sources = [
        {"configMap": {"name": part, "items": [{"key": configmaps.KEY, "path": f"{index:04}"}]}}
        for index, part in enumerate(parts)
    ]
    pod: Object = {
        "containers": [server],
        "volumes": [
            {"name": "parts", "projected": {"sources": sources}},
            {"name": "work", "emptyDir": {}},
            {"name": "tmp", "emptyDir": {}},
        ],
        "automountServiceAccountToken": False,
        "enableServiceLinks": False,
        "terminationGracePeriodSeconds": 1,
    }
    if options.decompression_image:
        pod["initContainers"] = [
            _container("unpack", options.decompression_image, _UNPACK, options)
        ]
    if options.service_account:
        pod["serviceAccountName"] = options.service_account
    if options.pull_secret:
        pod["imagePullSecrets"] = [{"name": options.pull_secret}]
    if options.security_context != "legacy":
        # opm's image runs as root unless told otherwise. OpenShift insists on choosing the user.
        user = {} if _OPENSHIFT_UIDS in annotations_of(namespace) else {"runAsUser": 1001}
        profile = {"type": "RuntimeDefault"}
        pod["securityContext"] = {"runAsNonRoot": True, "seccompProfile": profile, **user}
    return pod


def _container(name: str, image: str, script: str, options: PodOptions) -> Object:
    container: Object = {
        "name": name,
        "image": image,
        "imagePullPolicy": "IfNotPresent",
        "command": ["sh", "-c", script],
        "resources": {"requests": {"cpu": "10m", "memory": "50Mi"}},
        "terminationMessagePolicy": "FallbackToLogsOnError",
        "volumeMounts": [{"name": it, "mountPath": f"/{it}"} for it in ("parts", "work", "tmp")],
    }
    if options.security_context != "legacy":
        container["securityContext"] = {
            "allowPrivilegeEscalation": False,
            "capabilities": {"drop": ["ALL"]},
        }
    return container
