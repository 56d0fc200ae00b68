"""A sound bundle that uses many fields, and the ways to change one of them."""

import json
import os
import random

from tests import builders
from tests.lint.edits import CONTAINER, DEPLOYMENT, GONE, POD, edited, manifest, paths, webhook

RBAC = "rbac.authorization.k8s.io"
REQUIRED = "requiredDuringSchedulingIgnoredDuringExecution"
PREFERRED = "preferredDuringSchedulingIgnoredDuringExecution"
TERM = {"key": "tier", "operator": "In", "values": ["a"]}
SELECTOR = {"matchLabels": {"app": "widget-operator"}, "matchExpressions": [TERM]}
POD_TERM = {"topologyKey": "zone", "labelSelector": SELECTOR, "namespaces": ["a"]}
FILES = {"items": [{"key": "a", "path": "a", "mode": 256}], "optional": True}
FIELD = {"fieldRef": {"apiVersion": "v1", "fieldPath": "metadata.name"}}
RULE = {"apiGroups": [""], "resources": ["pods"], "resourceNames": ["a"], "verbs": ["get"]}
HTTP = {"port": 80, "path": "/", "scheme": "HTTP", "httpHeaders": [{"name": "A", "value": "a"}]}

POD_FIELDS = {
    "nodeSelector": {"tier": "a"},
    "tolerations": [
        {"key": "a", "operator": "Equal", "value": "a", "effect": "NoSchedule"},
        {"operator": "Exists", "effect": "NoExecute", "tolerationSeconds": 5},
    ],
    "affinity": {
        "nodeAffinity": {
            REQUIRED: {"nodeSelectorTerms": [{"matchExpressions": [TERM]}]},
            PREFERRED: [{"weight": 1, "preference": {"matchExpressions": [TERM]}}],
        },
        "podAntiAffinity": {
            REQUIRED: [POD_TERM],
            PREFERRED: [{"weight": 1, "podAffinityTerm": {"topologyKey": "zone"}}],
        },
    },
    "topologySpreadConstraints": [
        {"maxSkew": 1, "topologyKey": "zone", "whenUnsatisfiable": "DoNotSchedule", "minDomains": 1}
    ],
    "volumes": [
        {"name": "data", "emptyDir": {"sizeLimit": "1Gi"}},
        {"name": "secret", "secret": {"secretName": "a", "defaultMode": 256} | FILES},
        {"name": "host", "hostPath": {"path": "/a", "type": "Directory"}},
        {"name": "claim", "persistentVolumeClaim": {"claimName": "a"}},
        {"name": "pod", "downwardAPI": {"items": [{"path": "a"} | FIELD]}},
        {
            "name": "all",
            "projected": {
                "sources": [
                    {"configMap": {"name": "a"} | FILES},
                    {"serviceAccountToken": {"path": "token", "expirationSeconds": 600}},
                ]
            },
        },
    ],
    "initContainers": [{"name": "first", "image": builders.IMAGE}],
    "dnsPolicy": "None",
    "dnsConfig": {"nameservers": ["192.0.2.1"], "searches": ["a.b"], "options": [{"name": "a"}]},
    "hostAliases": [{"ip": "192.0.2.1", "hostnames": ["a"]}],
    "hostname": "a",
    "subdomain": "a",
    "priorityClassName": "a",
    "runtimeClassName": "a",
    "os": {"name": "linux"},
    "readinessGates": [{"conditionType": "a"}],
    "imagePullSecrets": [{"name": "a"}],
    "securityContext/fsGroup": 1,
    "securityContext/fsGroupChangePolicy": "Always",
    "securityContext/supplementalGroups": [1],
    "securityContext/sysctls": [{"name": "kernel.shm_rmid_forced", "value": "0"}],
}
CONTAINER_FIELDS = {
    "imagePullPolicy": "Always",
    "terminationMessagePolicy": "File",
    "ports": [{"name": "web", "containerPort": 80, "hostPort": 80, "protocol": "TCP"}],
    "env": [
        {"name": "A", "value": "a"},
        {"name": "B", "valueFrom": FIELD},
        {"name": "C", "valueFrom": {"secretKeyRef": {"name": "a", "key": "a"}}},
        {"name": "D", "valueFrom": {"resourceFieldRef": {"resource": "limits.cpu", "divisor": 1}}},
    ],
    "envFrom": [{"prefix": "A", "configMapRef": {"name": "a"}}],
    "volumeMounts": [
        {"name": "data", "mountPath": "/a", "subPath": "a", "mountPropagation": "None"}
    ],
    "resources/limits": {"cpu": "1", "memory": "1Gi"},
    "livenessProbe": {"httpGet": HTTP, "periodSeconds": 1, "terminationGracePeriodSeconds": 1},
    "readinessProbe": {"exec": {"command": ["a"]}, "successThreshold": 2},
    "startupProbe": {"grpc": {"port": 80}},
    "lifecycle": {"preStop": {"exec": {"command": ["a"]}}, "postStart": {"httpGet": {"port": 80}}},
}
API = {"name": "gadgets", "group": "api.example.com", "version": "v1", "kind": "Gadget"}
HOOK = {
    "type": "MutatingAdmissionWebhook",
    "containerPort": 443,
    "targetPort": 80,
    "webhookPath": "/a",
    "failurePolicy": "Fail",
    "matchPolicy": "Exact",
    "reinvocationPolicy": "Never",
    "timeoutSeconds": 5,
    "objectSelector": SELECTOR,
    "rules/0/scope": "Namespaced",
}
CSV = edited(
    builders.csv(owns=[builders.crd()], replaces="0.9.0", skips=["0.9.1"], skip_range="<1.0.0"),
    {
        **{f"{POD}/{path}": value for path, value in POD_FIELDS.items()},
        **{f"{CONTAINER}/{path}": value for path, value in CONTAINER_FIELDS.items()},
        f"{DEPLOYMENT}/label": {"tier": "a"},
        f"{DEPLOYMENT}/spec/minReadySeconds": 1,
        f"{DEPLOYMENT}/spec/progressDeadlineSeconds": 60,
        f"{DEPLOYMENT}/spec/strategy/rollingUpdate": {"maxSurge": 1, "maxUnavailable": "10%"},
        "metadata/labels": {"tier": "a"},
        "spec/install/spec/clusterPermissions": [{"serviceAccountName": "other", "rules": [RULE]}],
        "spec/webhookdefinitions": [webhook(**HOOK)],
        "spec/apiservicedefinitions/owned": [
            API | {"deploymentName": "widget-operator", "containerPort": 80}
        ],
        "spec/apiservicedefinitions/required": [API | {"group": "other.example.com"}],
        "spec/customresourcedefinitions/required": [
            {"name": "vaults.example.com", "version": "v1", "kind": "Vault"}
        ],
        "spec/customresourcedefinitions/owned/0/specDescriptors": [{"path": "size"}],
        "spec/relatedImages": [{"name": "a", "image": builders.IMAGE}],
        "spec/icon": [{"base64data": "YQ==", "mediatype": "image/png"}],
        "spec/nativeAPIs": [{"group": "apps", "version": "v1", "kind": "Deployment"}],
    },
)

PORT = {"name": "a", "port": 80, "targetPort": 80, "protocol": "TCP", "appProtocol": "http"}
PEERS = [{"podSelector": SELECTOR}, {"ipBlock": {"cidr": "10.0.0.0/8", "except": ["10.1.0.0/16"]}}]
MEMBERS = [
    {"kind": "ServiceAccount", "name": "a", "namespace": "a", "apiGroup": ""},
    {"kind": "Group", "name": "a", "apiGroup": RBAC},
]
METADATA = {
    "metadata/labels": {"a": "a"},
    "metadata/annotations": {"a": "a"},
    "metadata/finalizers": ["example.com/a"],
    "metadata/creationTimestamp": "2020-01-01T00:00:00Z",
    "metadata/generation": 1,
    "metadata/generateName": "a-",
    "metadata/ownerReferences": [{"apiVersion": "v1", "kind": "Pod", "name": "a", "uid": "a"}],
}
EXTRAS = [
    edited(manifest("ConfigMap", data={"a": "a"}, binaryData={"b": "YQ=="}), METADATA),
    manifest("Secret", type="kubernetes.io/tls", data={"tls.crt": ""}, stringData={"tls.key": ""}),
    manifest("Secret", type="kubernetes.io/dockercfg", stringData={".dockercfg": "{}"}),
    manifest("Secret", type="kubernetes.io/basic-auth", data={"username": "YQ=="}),
    manifest("ServiceAccount", imagePullSecrets=[{"name": "a"}], secrets=[{"name": "a"}]),
    manifest("Service", spec={"type": "ExternalName", "externalName": "example.com"}),
    manifest(
        "Service",
        spec={
            "clusterIP": "None",
            "selector": {"a": "a"},
            "ports": [PORT, {"name": "b", "port": 81}],
            "ipFamilies": ["IPv4"],
            "ipFamilyPolicy": "SingleStack",
            "internalTrafficPolicy": "Local",
        },
    ),
    manifest(
        "Service",
        spec={
            "type": "LoadBalancer",
            "ports": [PORT],
            "externalIPs": ["192.0.2.1"],
            "externalTrafficPolicy": "Local",
            "loadBalancerClass": "example.com/a",
            "loadBalancerSourceRanges": ["192.0.2.0/24"],
            "sessionAffinity": "ClientIP",
            "sessionAffinityConfig": {"clientIP": {"timeoutSeconds": 5}},
        },
    ),
    manifest("Role", f"{RBAC}/v1", rules=[RULE]),
    edited(
        manifest("ClusterRole", f"{RBAC}/v1", aggregationRule={"clusterRoleSelectors": [SELECTOR]}),
        METADATA,
    ),
    *(
        manifest(
            kind,
            f"{RBAC}/v1",
            roleRef={"apiGroup": RBAC, "kind": "ClusterRole", "name": "view"},
            subjects=MEMBERS,
        )
        for kind in ("RoleBinding", "ClusterRoleBinding")
    ),
    manifest(
        "PodDisruptionBudget",
        "policy/v1",
        spec={"minAvailable": 1, "selector": SELECTOR, "unhealthyPodEvictionPolicy": "AlwaysAllow"},
    ),
    manifest("PriorityClass", "scheduling.k8s.io/v1", value=1, preemptionPolicy="Never"),
    manifest(
        "NetworkPolicy",
        "networking.k8s.io/v1",
        spec={
            "podSelector": {"matchLabels": {"a": "a"}},
            "policyTypes": ["Ingress", "Egress"],
            "ingress": [{"from": PEERS, "ports": [{"protocol": "TCP", "port": 80, "endPort": 81}]}],
            "egress": [{"to": [{"namespaceSelector": {}}], "ports": [{"port": "a"}]}],
        },
    ),
]

GVK = {"group": "example.com", "version": "v1", "kind": "Vault"}
METADATA_FILES = {
    "dependencies": [
        {"type": "olm.package", "value": {"packageName": "vault", "version": ">=1.0.0"}},
        {"type": "olm.gvk", "value": GVK},
        {"type": "olm.label", "value": {"label": "a"}},
        {"type": "olm.constraint", "value": {"failureMessage": "a", "cel": {"rule": "true"}}},
        {"type": "olm.constraint", "value": {"all": {"constraints": [{"gvk": GVK}]}}},
    ],
    "properties": [
        {"type": "olm.package.required", "value": {"packageName": "a", "versionRange": "1.0.0"}},
        {"type": "olm.gvk.required", "value": GVK},
        {"type": "olm.gvk", "value": GVK},
        {"type": "olm.package", "value": {"packageName": "widget", "version": "1.0.0"}},
        {"type": "olm.label", "value": {"label": "a"}},
        {"type": "olm.channel", "value": {"channelName": "a", "priority": 1}},
        {"type": "olm.csv.metadata", "value": {"displayName": "a"}},
        {"type": "olm.maxOpenShiftVersion", "value": "4.8"},
    ],
}


def mutations(obj):
    """Every edit that removes, mistypes, spoils or repeats one value, or spoils one key."""
    for path in paths(obj):
        value = obj
        for step in path.split("/"):
            value = value[int(step) if isinstance(value, list) else step]
        if isinstance(value, str):
            others = ["", "Not ok!", "UPPER", "a" * 64, "a" * 254, "../a", "a.b", "1a", 1]
        elif isinstance(value, bool):
            others = [not value, "true"]
        elif isinstance(value, int):
            others = [0, -1, 101, 70000, 1 << 31, "1", "a"]
        elif isinstance(value, list):
            others = [[], value + value[:1], {}]
        else:
            others = [{}, []]
            if path.endswith(("abels", "annotations", "data", "Data", "limits")):
                others.append(value | {"not ok": "1"})
        yield from ({path: other} for other in (GONE, *others))


def sample(cases, count):
    """The same few on every run, or as many as OLMKIT_TEST_MUTATIONS says."""
    cases, count = list(cases), int(os.environ.get("OLMKIT_TEST_MUTATIONS", count))
    return random.Random(1).sample(cases, min(count, len(cases)))


def write(folder, *manifests, **metadata):
    """Write the bundle over the one before it. JSON is the quickest to write."""
    if not folder.exists():
        builders.write_bundle(folder)
        for file in (folder / "manifests").iterdir():
            file.unlink()
    for index, obj in enumerate((*manifests, builders.crd())):
        (folder / f"manifests/{index}.json").write_text(json.dumps(obj))
    for key, items in metadata.items():
        (folder / f"metadata/{key}.yaml").write_text(json.dumps({key: items}))
    return folder
