"""What the API server accepts but a real cluster cannot run, and the sound bundles beside it."""

import json
import random

import pytest

from olmkit.findings.explanations import explanations
from olmkit.lint.validate import validate
from tests import builders
from tests.lint.edits import (
    CONTAINER,
    DEPLOYMENT,
    GONE,
    POD,
    each_mistake,
    edited,
    manifest,
    paths,
    sound_crd,
    verdict,
    webhook,
    write,
)

RBAC = "rbac.authorization.k8s.io/v1"
ACCOUNT = "widget-operator"
LABELS = {"app": "widget-operator"}
OS, ARCH = "kubernetes.io/os", "kubernetes.io/arch"
REQUIRED = "requiredDuringSchedulingIgnoredDuringExecution"
RULES = "spec/install/spec/permissions/0/rules"
HOOKS = "spec/webhookdefinitions"
PORT = {"name": "hooks", "containerPort": 9443}
SETTINGS = manifest("ConfigMap", name="settings", data={"level": "1"}, binaryData={"logo": "AA=="})
LOGIN = manifest("Secret", name="login", stringData={"user": "a"})
TOKEN = manifest("Secret", name="login", type="kubernetes.io/service-account-token")
TOKEN["metadata"]["annotations"] = {"kubernetes.io/service-account.name": "widget-operator"}
INJECTED = edited(SETTINGS, {"metadata/annotations": {"service.beta.openshift.io/inject": "true"}})
DIGEST = f"quay.io/test/sleep@sha256:{'0' * 64}"
V2 = sound_crd()["spec"]["versions"][0] | {"name": "v2", "storage": False}
CLIENT = {"service": {"name": "a", "namespace": "system"}}
CONVERTS = {
    "spec/versions/1": V2,
    "spec/conversion": {
        "strategy": "Webhook",
        "webhook": {"clientConfig": CLIENT, "conversionReviewVersions": ["v1"]},
    },
}


def both(*bundles):
    """The edits and extra manifests of several bundles together."""
    return {
        "csv": {key: value for it in bundles for key, value in it.get("csv", {}).items()},
        "crd": {key: value for it in bundles for key, value in it.get("crd", {}).items()},
        "extras": [extra for it in bundles for extra in it.get("extras", ())],
    }


def csv(path, value):
    return {"csv": {path: value}}


def pod(**fields):
    return {"csv": {f"{POD}/{key}": value for key, value in fields.items()}}


def container(**fields):
    return {"csv": {f"{CONTAINER}/{key}": value for key, value in fields.items()}}


def init(**fields):
    return pod(initContainers=[{"name": "first", "image": builders.IMAGE, **fields}])


def sidecar(**fields):
    return init(restartPolicy="Always", **fields)


def extras(*manifests):
    return {"extras": manifests}


def only(mode):
    return csv("spec/installModes", [{"type": mode, "supported": True}])


def announces(image):
    return csv("metadata/annotations/containerImage", image)


def variable(source, *held, **reference):
    env = [{"name": "A", "valueFrom": {source: reference}}]
    return both(container(env=env), extras(*held))


def mounts(volume, *held, **mount):
    mounted = container(volumeMounts=[{"name": "data", "mountPath": "/data", **mount}])
    return both(pod(volumes=[{"name": "data", **volume}]), mounted, extras(*held))


def items(key):
    return {"items": [{"key": key, "path": "file"}]}


def amount(kind, **amounts):
    return container(resources={kind: amounts})


def get(port, **fields):
    return {"httpGet": {"path": "/healthz", "port": port, **fields}}


def health(address, port=8081):
    return container(args=[f"--health-probe-bind-address={address}"], livenessProbe=get(port))


def affinity(*terms):
    """Each term is a list of (key, operator, *values)."""
    expressions = (
        [{"key": key, "operator": op, "values": values} for key, op, *values in term]
        for term in terms
    )
    selector = {"nodeSelectorTerms": [{"matchExpressions": it} for it in expressions]}
    return pod(affinity={"nodeAffinity": {REQUIRED: selector}})


def beside(labels):
    term = {"labelSelector": {"matchLabels": labels}, "topologyKey": "kubernetes.io/hostname"}
    return pod(affinity={"podAffinity": {REQUIRED: [term]}})


def hook(port=PORT, **fields):
    return both(container(ports=[port]), csv(HOOKS, [webhook(**{"targetPort": 9443} | fields)]))


def admits(group, *resources, **fields):
    return hook(**{"rules/0/apiGroups": [group], "rules/0/resources": list(resources)}, **fields)


def api(port):
    owned = {"name": "dials", "group": "example.org", "version": "v1", "kind": "Dial"}
    owned |= {"deploymentName": ACCOUNT, "containerPort": port}
    shown = [manifest("Widget", "example.com/v1"), manifest("Dial", "example.org/v1")]
    return both(
        container(ports=[PORT]),
        csv("spec/apiservicedefinitions/owned", [owned]),
        csv("metadata/annotations/alm-examples", json.dumps(shown)),
    )


def service(target, selector=LABELS, **fields):
    port = {"name": "web", "port": 443, "targetPort": target, **fields}
    obj = manifest("Service", spec={"selector": selector, "ports": [port]})
    return both(container(ports=[PORT]), extras(edited(obj, {"metadata/labels": LABELS})))


def monitor(port):
    spec = {"selector": {"matchLabels": LABELS}, "endpoints": [{"port": port}]}
    obj = manifest("ServiceMonitor", "monitoring.coreos.com/v1", spec=spec)
    return both(service("hooks"), extras(obj))


def policy(**spec):
    return extras(
        manifest("NetworkPolicy", "networking.k8s.io/v1", spec={"podSelector": {}} | spec)
    )


def rule(group, resource, *verbs):
    return {"apiGroups": [group], "resources": [resource], "verbs": list(verbs or ["get"])}


def grants(*arguments):
    return csv(RULES, [rule(*arguments)])


def role(kind, *arguments):
    return extras(manifest(kind, RBAC, rules=[rule(*arguments)]))


def binds(name, account=ACCOUNT, kind="ClusterRole", **member):
    subjects = [{"kind": "ServiceAccount", "name": account, **member}]
    reference = {"kind": kind, "name": name}
    return extras(manifest("RoleBinding", RBAC, roleRef=reference, subjects=subjects))


def reads(annotation):
    return variable("fieldRef", fieldPath=f"metadata.annotations['{annotation}']")


MISTAKES = {
    "error image-invalid": [container(image="${IMG}"), init(image="quay.io/Acme/a:1+2")],
    "warning image-invalid": [container(env=[{"name": "RELATED_IMAGE_A", "value": "${A}"}])],
    "warning image-unpublished": [
        container(image="controller:latest"),
        init(image="localhost:5000/widget:1"),
        sidecar(imagePullPolicy="Never"),
    ],
    "warning image-mismatch": [announces("quay.io/test/sleep:2"), announces("quay.io/test/b:1")],
    "error security-context-invalid": [
        container(securityContext={"runAsUser": 0}),
        init(securityContext={"runAsUser": 0}),
        both(pod(securityContext={"runAsUser": 0}), init(securityContext={"runAsNonRoot": True})),
    ],
    "warning security-context-invalid": [
        container(securityContext={"capabilities": {"add": ["CAP_NET_ADMIN"]}}),
        pod(securityContext={"sysctls": [{"name": "net.core.somaxconn", "value": "1"}]}),
        pod(securityContext={"seccompProfile": {"type": "Localhost", "localhostProfile": "a"}}),
    ],
    "error pod-key-missing": [
        variable("configMapKeyRef", SETTINGS, name="settings", key="absent"),
        variable("configMapKeyRef", SETTINGS, name="settings", key="logo"),
        variable("secretKeyRef", LOGIN, name="login", key="password"),
        mounts({"secret": {"secretName": "login", **items("password")}}, LOGIN),
        mounts(
            {"projected": {"sources": [{"configMap": {"name": "settings", **items("a")}}]}},
            SETTINGS,
        ),
        both(hook(), variable("secretKeyRef", name=f"{ACCOUNT}-service-cert", key="ca.crt")),
    ],
    "warning pod-key-missing": [mounts({"configMap": {"name": "settings"}}, SETTINGS, subPath="a")],
    "warning operator-pod-unready": [
        mounts({"projected": {"sources": [{"secret": {"name": "absent"}}]}}),
        mounts({"persistentVolumeClaim": {"claimName": "absent"}}),
        pod(priorityClassName="absent"),
        pod(runtimeClassName="absent"),
    ],
    "error volume-invalid": [mounts({"emptyDir": {"medium": "memory"}})],
    "error quantity-implausible": [
        amount("limits", memory="128m"),
        init(resources={"limits": {"memory": 512}}),
        amount("limits", **{"ephemeral-storage": "500m"}),
        amount("requests", cpu="100M"),
        amount("limits", cpu="500Mi"),
        pod(resources={"requests": {"memory": "128Ti"}}),
    ],
    "warning quantity-implausible": [
        amount("requests", memory="64m"),
        amount("requests", cpu=100),
        container(resources={"requests": {"cpu": "1m"}, "limits": {"cpu": "500M"}}),
        mounts({"emptyDir": {"sizeLimit": "500m"}}),
    ],
    "error command-invalid": [
        container(command=["/manager --leader-elect"]),
        container(readinessProbe={"exec": {"command": ["cat /tmp/ready"]}}),
    ],
    "warning command-invalid": [
        container(lifecycle={"preStop": {"exec": {"command": ["sleep 5"]}}})
    ],
    "error variable-undefined": [mounts({"emptyDir": {}}, subPathExpr="$(POD)")],
    "warning variable-undefined": [
        container(args=["--namespace=$(POD_NAMESPACE)"]),
        container(env=[{"name": "A", "value": "$(B)"}, {"name": "B", "value": "b"}]),
        reads("olm.targetNamespace"),
    ],
    "error pod-unschedulable": [
        pod(nodeSelector={OS: "Linux"}),
        pod(nodeSelector={f"beta.{ARCH}": "x86_64"}),
        pod(nodeSelector={OS: "windows"}, os={"name": "linux"}),
        affinity([(ARCH, "In", "aarch64")], [(OS, "DoesNotExist")]),
        affinity([]),
        both(pod(nodeSelector={"disk": "ssd"}), affinity([("disk", "NotIn", "ssd")])),
    ],
    "warning pod-unschedulable": [
        affinity([(ARCH, "In", "amd64", "aarch64")]),
        pod(nodeSelector={"kubernetes.io/architecture": "amd64"}),
        pod(nodeName="laptop"),
        pod(schedulerName="other"),
        beside({"app": "other"}),
        amount("limits", **{"example.com/gpu": 1}),
    ],
    "warning deployment-scaled-to-zero": [csv(f"{DEPLOYMENT}/spec/replicas", 0)],
    "error port-unknown": [
        container(readinessProbe=get("health")),
        container(startupProbe={"tcpSocket": {"port": "health"}}),
        container(lifecycle={"postStart": get("health")}),
        both(container(ports=[PORT]), sidecar(readinessProbe=get("hooks"))),
        hook(targetPort="webhook-server"),
        hook(PORT | {"protocol": "UDP"}, targetPort="hooks"),
        both(hook(targetPort="early"), init(ports=[{"name": "early", "containerPort": 1}])),
    ],
    "warning port-unknown": [
        container(livenessProbe=get("health")),
        container(lifecycle={"preStop": get("health")}),
        service("https"),
        monitor("https"),
    ],
    "warning port-undeclared": [
        hook(targetPort=8443),
        hook(targetPort=None),
        hook({"name": "webhook", "containerPort": 8443}),
        api(8443),
        service(8443),
    ],
    "warning port-conflict": [
        both(container(ports=[PORT]), sidecar(ports=[{"containerPort": 9443}]))
    ],
    "warning probe-misdirected": [
        container(readinessProbe=get(8081, host="localhost")),
        health(":8081", 8080),
        health("127.0.0.1:8081"),
    ],
    "warning service-without-pods": [service(9443, {"app": "other"})],
    "error service-without-pods": [
        both(
            hook(),
            csv(
                f"{DEPLOYMENT}/spec/selector",
                {"matchExpressions": [{"key": "app", "operator": "Exists"}]},
            ),
        )
    ],
    "warning service-selects-others": [
        both(
            hook(),
            csv("spec/install/spec/deployments/1", builders.deployment(ACCOUNT) | {"name": "b"}),
        )
    ],
    "warning network-policy-blocks": [
        policy(policyTypes=["Egress"]),
        both(hook(), policy(ingress=[{"ports": [{"port": 8443}]}])),
    ],
    "error webhook-rejected": [
        csv(HOOKS, [webhook(targetPort=1), webhook(targetPort=2, generateName="b.example.com")]),
        both(hook(deploymentName="a.b"), csv(f"{DEPLOYMENT}/name", "a.b")),
    ],
    "error webhook-rule-ineffective": [
        admits("example.com", "widget"),
        admits("example.com", "Widgets", type="MutatingAdmissionWebhook"),
        admits("", "deployments"),
        admits("core", "services"),
        admits("networking.k8s.io", "ingress"),
        hook(**{"rules/0/scope": "Cluster"}),
    ],
    "warning webhook-rule-ineffective": [
        admits("example.org", "widgets"),
        admits("example.com", "wigdets"),
        hook(**{"rules/0/apiVersions": ["v2"]}),
    ],
    "warning webhook-blocks-own-pod": [
        admits("", "pods"),
        admits("apps", "*", failurePolicy="Fail"),
    ],
    "warning conversion-not-served": [{"crd": CONVERTS}],
    "warning rbac-rule-ineffective": [
        *(grants("", name) for name in ("deployments", "secret", "Pods", "widgets", "pods/logs")),
        *(grants(group, "deployments") for group in ("apps/v1", "extensions", "apps.k8s.io")),
        *(grants("example.com", name) for name in ("widget", "Widget", "widgets/*")),
        *(grants("", "pods", verb) for verb in ("read", "GET")),
        grants("widgets.example.com", "widgets"),
        grants("apps", "*", "read"),
        grants("example.org", "dials", "List"),
        csv(RULES, [rule("example.com", "widgets"), rule("example.com", "widget/status")]),
        role("ClusterRole", "networking.k8s.io", "networkpolicy"),
        csv(RULES, [rule("", "secret", "get", "create"), rule("", "secrets", "get")]),
    ],
    "warning rbac-rule-misplaced": [
        grants("", "nodes"),
        grants("", "namespaces", "list"),
        both(grants("example.com", "widgets"), {"crd": {"spec/scope": "Cluster"}}),
        both(role("Role", "storage.k8s.io", "storageclasses"), only("AllNamespaces")),
    ],
    "warning permissions-unused": [
        pod(serviceAccountName=GONE),
        pod(serviceAccountName="default"),
        pod(automountServiceAccountToken=False),
    ],
    "warning binding-ineffective": [
        binds("absent"),
        both(binds("extra", kind="Role"), role("ClusterRole", "", "pods")),
        binds("view", "absent"),
    ],
    "warning binding-namespace-fixed": [binds("view", namespace="system")],
}
HARMLESS = [
    *(announces(image) for image in (builders.IMAGE, "mirror.example.com/sleep:v1", DIGEST)),
    container(image="busybox"),
    container(securityContext={"runAsUser": 0, "runAsNonRoot": False}),
    container(securityContext={"capabilities": {"add": ["NET_BIND_SERVICE"]}}),
    pod(securityContext={"sysctls": [{"name": "net.ipv4.tcp_syncookies", "value": "1"}]}),
    variable("configMapKeyRef", SETTINGS, name="settings", key="level"),
    variable("configMapKeyRef", SETTINGS, name="settings", key="absent", optional=True),
    variable("configMapKeyRef", INJECTED, name="settings", key="service-ca.crt"),
    variable("secretKeyRef", TOKEN, name="login", key="token"),
    mounts({"configMap": {"name": "settings", **items("logo")}}, SETTINGS, subPath="file"),
    mounts({"emptyDir": {"medium": "Memory"}}, subPath="any"),
    pod(priorityClassName="system-cluster-critical", schedulerName="default-scheduler"),
    *(amount("limits", memory=size, cpu=2) for size in ("128M", 134217728, "0")),
    container(command=["sh", "-c", "echo $(date) $$(A) $(KUBERNETES_SERVICE_HOST)"]),
    container(args=["$(A)"], env=[{"name": "A", "value": "$(FOR_OPERANDS)"}]),
    reads("olm.targetNamespaces"),
    pod(nodeSelector={OS: "linux", "node-role.kubernetes.io/control-plane": ""}),
    affinity([(ARCH, "In", "amd64", "x86_64"), ("spot", "NotIn", "true")]),
    affinity([("disk", "In", "ssd")], [(OS, "In", "linux")]),
    beside(LABELS),
    container(ports=[PORT], readinessProbe=get("hooks"), livenessProbe=get(8081)),
    both(pod(hostNetwork=True), container(readinessProbe=get(8081, host="127.0.0.1"))),
    health(":8081"),
    both(container(ports=[PORT]), init(ports=[{"containerPort": 9443}])),
    both(hook(targetPort="side"), sidecar(ports=[{"name": "side", "containerPort": 1}])),
    hook({"name": "metrics", "containerPort": 8080}),
    both(hook(targetPort=8443), container(args=["--port=8443"])),
    both(hook(), service(8080)),
    *(api(9443), service("hooks"), monitor("web")),
    both(hook(), policy(ingress=[{"ports": [{"port": "hooks"}]}], egress=[{}])),
    both(hook(), policy(podSelector={"matchLabels": {"app": "other"}})),
    admits("example.com", "widget", "widgets"),
    admits("example.com", "gadgets", "widgets/status"),
    admits("serving.knative.dev", "services"),
    admits("", "pods", failurePolicy="Ignore"),
    admits("", "pods", objectSelector={"matchLabels": {"inject": "true"}}),
    admits("", "pods/exec"),
    both(admits("", "pods"), only("SingleNamespace")),
    *(grants(*it) for it in (("*", "*"), ("", "namespaces"), ("metrics.k8s.io", "pods"))),
    grants("example.org", "dials", "turn"),
    grants("rbac.authorization.k8s.io", "clusterroles", "bind"),
    csv(RULES, [rule("", "pods", "get") | {"apiGroups": ["", "apps"]}]),
    csv(RULES, [rule("extensions", "deployments"), rule("apps", "deployments")]),
    both(grants("", "nodes"), only("AllNamespaces")),
    both(
        grants("", "nodes"),
        csv(
            "spec/install/spec/clusterPermissions",
            [{"serviceAccountName": ACCOUNT, "rules": [rule("", "*")]}],
        ),
    ),
    pod(serviceAccountName=GONE, serviceAccount=ACCOUNT),
    both(
        {"crd": CONVERTS},
        grants("apiextensions.k8s.io", "customresourcedefinitions", "patch"),
        only("AllNamespaces"),
    ),
    binds("system:auth-delegator"),
    binds("view", "prometheus", namespace="monitoring"),
]


@each_mistake(MISTAKES)
def test_a_mistake_gives_one_finding(tmp_path, expected, bundle):
    findings = validate(write(tmp_path, **bundle)).findings
    assert verdict(findings) == [expected]
    assert all(f.file and f.line and f.remedy and f.id in explanations() for f in findings)


@pytest.mark.parametrize("bundle", HARMLESS, ids=range(len(HARMLESS)))
def test_what_works_gives_no_finding(tmp_path, bundle):
    assert validate(write(tmp_path, **bundle)).findings == ()


def test_mistakes_of_one_kind_are_one_finding(tmp_path):
    rules = [rule("", name) for name in ("pod", "secret", "jobs")]
    [finding] = validate(write(tmp_path, {RULES: rules})).findings
    assert "has no pod;" in finding.message
    assert [line.rpartition(" mean ")[2].rstrip("?") for line in finding.evidence] == [
        'secrets in the group ""',
        'jobs in the group "batch"',
    ]


@pytest.mark.slow
def test_no_wrong_value_crashes_a_rule(tmp_path):
    """Many of these fields have no shape, so their rules meet values of any type."""
    chance = random.Random(3)
    for index, bundle in enumerate(it for bundles in MISTAKES.values() for it in bundles):
        bundle = both(bundle)
        for holder in (bundle["csv"], bundle["extras"]):
            keys = list(holder) if isinstance(holder, dict) else range(len(holder))
            for key in (key for key in keys if isinstance(holder[key], dict | list)):
                places = [it for it in paths(holder[key]) if not it.startswith(("kind", "meta"))]
                places = [it for it in places if ".io/" not in it and ".com/" not in it]
                value = chance.choice([None, "", "a", 0, True, [], [[]], [{}], {"a": {}}])
                holder[key] = edited(holder[key], {chance.choice(places): value} if places else {})
        assert validate(write(tmp_path / str(index), **bundle)).bundles
