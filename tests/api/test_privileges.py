"""Which rule covers which, and the rights that one bundle gains over another."""

import pytest

from olmkit.api import privileges, rbac
from olmkit.kube import kinds
from tests import builders

ACCOUNT = {"kind": "ServiceAccount", "name": "widget-operator", "namespace": "shop"}


def rule(resource, *verbs, group="", **more):
    return {"apiGroups": [group], "resources": [resource], "verbs": list(verbs), **more}


def url(path):
    return {"nonResourceURLs": [path], "verbs": ["get"]}


@pytest.mark.parametrize(
    ("held", "wanted", "covered"),
    [
        ([rule("pods", "get"), rule("pods", "list")], rule("pods", "get", "list"), True),
        ([rule("*", "*", group="*")], rule("pods/log", "get"), True),
        ([rule("pods", "get", "list")], rule("pods", "*"), False),
        ([rule("pods", "get")], rule("pods/log", "get"), False),
        ([rule("*/scale", "get")], rule("pods/scale", "get"), True),
        ([rule("pods/*", "get")], rule("pods/log", "get"), False),
        ([rule("pods", "get", group=None)], rule("pods", "get"), True),
        ([rule("pods", "get")], rule("pods", "get", resourceNames=["a"]), True),
        ([rule("pods", "get", resourceNames=["a"])], rule("pods", "get"), False),
        ([rule("pods", "get", resourceNames=["*"])], rule("pods", "get"), False),
        ([url("/metrics*")], url("/metrics/slis"), True),
        ([url("/metrics")], url("/metrics/slis"), False),
        ([rule("*", "*", group="*")], url("/metrics"), False),
    ],
)
def test_rules_cover_each_other_as_in_kubernetes(held, wanted, covered):
    assert rbac.covers(held, wanted) is covered


def bundle(*extras, rules=(), wide=(), pod=None, context=None, mounts=()):
    csv = builders.csv()
    strategy = csv["spec"]["install"]["spec"]
    for field, listed in (("permissions", rules), ("clusterPermissions", wide)):
        strategy[field] = [{"serviceAccountName": ACCOUNT["name"], "rules": list(listed)}]
    spec = strategy["deployments"][0]["spec"]["template"]["spec"]
    spec |= {"securityContext": {}} | (pod or {})
    spec["containers"][0] |= {"securityContext": context, "volumeMounts": list(mounts)}
    return [csv, *extras]


def binding(role, subject=ACCOUNT, kind=kinds.CLUSTER_ROLE_BINDING):
    return kind.new("binding", roleRef={"kind": "ClusterRole", "name": role}, subjects=[subject])


def role(*rules, labels=None, name="reader", **more):
    return kinds.CLUSTER_ROLE.new(name, metadata={"labels": labels}, rules=list(rules), **more)


def host(*, read_only):
    volumes = [{"name": "root", "hostPath": {"path": "/"}}]
    return bundle(pod={"volumes": volumes}, mounts=[{"name": "root", "readOnly": read_only}])


SECRETS = rule("secrets", "get")
GATHERS = {"aggregationRule": {"clusterRoleSelectors": [{"matchLabels": {"team": "a"}}]}}
CHANGES = [
    (bundle(rules=[SECRETS]), bundle(wide=[SECRETS]), ["may now get secrets cluster-wide"]),
    (bundle(wide=[SECRETS]), bundle(rules=[SECRETS]), []),
    (bundle(wide=[SECRETS]), bundle(role(SECRETS), binding("reader")), []),
    (bundle(), bundle(binding("cluster-admin")), ["ClusterRole cluster-admin cluster-wide"]),
    (bundle(binding("cluster-admin")), bundle(binding("view"), wide=[SECRETS]), []),
    (
        bundle(binding("view", kind=kinds.ROLE_BINDING)),
        bundle(binding("view")),
        ["the operator is now bound to ClusterRole view cluster-wide"],
    ),
    (
        bundle(),
        bundle(role(SECRETS), binding("reader", kind=kinds.ROLE_BINDING)),
        ["get secrets in its namespace, by ClusterRole reader"],
    ),
    (
        bundle(wide=[SECRETS]),
        bundle(role(SECRETS), binding("reader", {"kind": "Group", "name": "everyone"})),
        ["Group everyone may now get secrets cluster-wide"],
    ),
    (bundle(), bundle(role(SECRETS)), []),
    (bundle(role()), bundle(role(SECRETS)), ["whoever is bound to ClusterRole reader may now"]),
    (
        bundle(),
        bundle(role(SECRETS, labels={"rbac.authorization.k8s.io/aggregate-to-view": "true"})),
        ["aggregated ClusterRole view may now get secrets"],
    ),
    (
        bundle(),
        bundle(role(**GATHERS), role(SECRETS, name="a", labels={"team": "a"}), binding("reader")),
        ["every ClusterRole that matches team=a", "get secrets cluster-wide, by ClusterRole a"],
    ),
    (bundle(), bundle(context={"privileged": True}), ["privileged"]),
    (bundle(context={"privileged": True}), bundle(context={"privileged": True}), []),
    (bundle(), bundle(pod={"hostNetwork": True, "hostPID": False}), ["hostNetwork"]),
    (bundle(), bundle(context={"capabilities": {"add": ["SYS_ADMIN"]}}), ["SYS_ADMIN"]),
    (bundle(), bundle(pod={"securityContext": {"runAsUser": 0}}), ["runs as root"]),
    (bundle(pod={"securityContext": {"runAsNonRoot": True}}), bundle(), ["may run as root"]),
    (bundle(), bundle(pod={"serviceAccountName": "admin"}), ["runs as ServiceAccount admin"]),
    (host(read_only=True), host(read_only=False), ["hostPath / to write"]),
    (host(read_only=False), host(read_only=True), []),
    ([], bundle(), []),
]


@pytest.mark.parametrize(("old", "new", "expected"), CHANGES)
def test_every_gain_is_named_and_nothing_else(old, new, expected):
    found = [gain.text for gain in privileges.gains(old, new, ["SingleNamespace"])]
    assert len(found) == len(expected), found
    assert all(part in text for part, text in zip(expected, found, strict=True)), found


@pytest.mark.parametrize(
    ("mode", "where"),
    [
        ("AllNamespaces", "cluster-wide"),
        ("OwnNamespace", "in its namespace"),
        ("MultiNamespace", "in its namespaces"),
    ],
)
def test_the_install_mode_decides_how_far_permissions_reach(mode, where):
    (gain,) = privileges.gains(bundle(), bundle(rules=[SECRETS]), [mode])
    assert gain.text == f"the operator may now get secrets {where}"
