"""What the view says of a bundle, and of its change."""

import pytest

from olmkit.api import keys
from olmkit.api.installmode import InstallMode
from olmkit.api.rbac import policy_rule as rule
from olmkit.bundle.load import bundle_of
from olmkit.cli.printers.inspection import print_inspection, print_reviews
from olmkit.errors import InputError
from olmkit.inspection.view import inspect
from olmkit.kube import kinds
from olmkit.operators.v0.approval.review import Review
from olmkit.operators.v0.approval.unpacked import without_generated
from olmkit.operators.v0.state import Operator
from tests import builders

ACCOUNT = "widget-operator"
OWN = {"kind": "ServiceAccount", "name": ACCOUNT, "namespace": "shop"}
RBAC = kinds.ROLE.group
SECRETS = rule("get", "", "secrets")


def bundle(*extras, rules=(), wide=(), pod=None, hook=None, account=ACCOUNT, crd=None, **options):
    crd = crd or builders.crd()
    csv = builders.csv(owns=[crd], **options)
    strategy = csv["spec"]["install"]["spec"]
    for field, listed in (("permissions", rules), ("clusterPermissions", wide)):
        strategy[field] = [{"serviceAccountName": account, "rules": list(listed)}]
    spec = strategy["deployments"][0]["spec"]["template"]["spec"]
    spec |= {"serviceAccountName": account} | (pod or {})
    if hook:
        named = {"generateName": "v.example.com", "deploymentName": ACCOUNT}
        csv["spec"]["webhookdefinitions"] = [{"type": "ValidatingAdmissionWebhook"} | named | hook]
    return bundle_of([csv, crd, *extras], "widget")


def binding(name, subject=OWN, kind=kinds.CLUSTER_ROLE_BINDING):
    return kind.new("binding", roleRef={"kind": "ClusterRole", "name": name}, subjects=[subject])


def role(*rules, name="reader", labels=None):
    return kinds.CLUSTER_ROLE.new(name, metadata={"labels": labels}, rules=list(rules))


def gathers(selector, name="reader", labels=None):
    return role(name=name, labels=labels) | {
        "aggregationRule": {"clusterRoleSelectors": [selector]}
    }


def annotated(key, value):
    found = bundle()
    [deployment] = found.csv["spec"]["install"]["spec"]["deployments"]
    deployment["spec"]["template"]["metadata"]["annotations"] = {key: value}
    return found


def sysctl(name):
    return bundle(pod={"securityContext": {"sysctls": [{"name": name, "value": "1"}]}})


def hook(group, resource, **fields):
    listed = {"operations": ["CREATE"], "apiGroups": [group], "resources": [resource]}
    return {"rules": [listed]} | fields


def view(subject, mode="SingleNamespace=a", **options):
    return inspect(subject, "shop", InstallMode.parse(mode).targets("shop"), **options)


def places(inspection, resource):
    """Where the rights on a resource take effect."""
    found = (it for it in inspection.traits.rights if resource in it.resources and it.effective)
    return [str(it.place) for it in found]


@pytest.mark.parametrize(
    ("mode", "olm", "where", "reads_namespaces"),
    [
        ("AllNamespaces", "v0", "cluster-wide", True),
        ("OwnNamespace", "v0", "in namespace shop", False),
        ("SingleNamespace=a", "v0", "in namespaces shop, a", False),
        ("MultiNamespace=a,b", "v0", "in namespaces shop, a, b", False),
        ("OwnNamespace", "v1", "cluster-wide", True),
    ],
)
def test_permissions_reach_as_far_as_olm_takes_them(mode, olm, where, reads_namespaces):
    found = view(bundle(rules=[SECRETS, rule("list", "", "nodes")]), mode, olm=olm)
    assert places(found, "secrets") == [where]
    assert places(found, "nodes") == (["cluster-wide"] if reads_namespaces else [])
    assert bool(places(found, "namespaces")) is reads_namespaces
    assert bool(places(found, "operatorconditions")) is (olm == "v0")


def test_olm_v0_lifts_nothing_that_cluster_permissions_cover():
    both = bundle(rules=[SECRETS], wide=[SECRETS])
    assert places(view(both, "AllNamespaces"), "namespaces") == []
    assert places(view(both, olm="v1"), "namespaces") == ["cluster-wide"]


@pytest.mark.parametrize(
    ("modes", "chosen"),
    [
        (["OwnNamespace", "AllNamespaces"], "AllNamespaces"),
        (["SingleNamespace", "OwnNamespace"], "OwnNamespace"),
        (["SingleNamespace"], "SingleNamespace"),
    ],
)
def test_the_default_mode_is_that_of_an_install(modes, chosen):
    found = inspect(bundle(modes=modes), "shop")
    assert (found.install_mode, found.findings) == (chosen, [])
    assert [it.id for it in view(bundle(modes=modes), "MultiNamespace").findings] == [
        "install-mode-unsupported"
    ]


PRIVILEGED = {"initContainers": [{"name": "i", "securityContext": {"privileged": True}}]}
BINDS_PORT = {"containers": [{"securityContext": {"capabilities": {"add": ["NET_BIND_SERVICE"]}}}]}
EVERYONE = {"kind": "Group", "name": "system:authenticated"}
TO_VIEW = {f"{RBAC}/aggregate-to-view": "true"}
MISSPELT = {"apiGroups": [""], "Resources": ["secrets"], "Verbs": ["get"]}
ALL = ["secrets", "escalate", "bind", "impersonate", "wildcard"]
SCC = "security.openshift.io", "securitycontextconstraints"
EDITS = ["secrets", "impersonate", "other-role"]
MUTATING = {"type": "MutatingAdmissionWebhook", "failurePolicy": "Ignore"}
APPARMOR = "container.apparmor.security.beta.kubernetes.io/manager"
SHARED = builders.crd(group="operator.openshift.io")
DANGERS = [
    (bundle(), [], ""),
    (bundle(rules=[SECRETS]), ["secrets"], "may get secrets in namespaces shop, a"),
    (bundle(rules=[SECRETS], wide=[SECRETS]), ["secrets"], "may get secrets cluster-wide"),
    (bundle(wide=[rule("get", "", "secrets", "tls")]), ["secrets"], "secrets named tls"),
    (bundle(wide=[MISSPELT]), ["secrets"], "may get secrets"),
    (bundle(wide=[rule("get", "apps", "secrets")]), [], ""),
    (bundle(wide=[rule("list", "*", "*")]), ["secrets", "wildcard"], "through a wildcard"),
    (bundle(wide=[rule("*", "*", "*")]), ALL, "every resource cluster-wide"),
    (bundle(wide=[rule("*", "example.com", "*")]), [], ""),
    (bundle(wide=[rule("*", RBAC, "clusterroles")]), ["escalate", "bind", "wildcard"], ""),
    (bundle(rules=[rule("escalate bind", RBAC, "clusterroles")]), ["bind"], ""),
    (bundle(rules=[rule("impersonate", "", "users")]), [], ""),
    (bundle(rules=[rule("impersonate", "", "serviceaccounts")]), ["impersonate"], ""),
    (bundle(rules=[rule("create", "", "pods/exec")]), ["exec"], "pods/exec"),
    (bundle(rules=[rule("get", "", "nodes/proxy")]), [], ""),
    (bundle(wide=[rule("get", "", "nodes/proxy")]), ["nodes"], "nodes/proxy"),
    (bundle(rules=[rule("create", "", "serviceaccounts/token")]), ["tokens"], ""),
    (bundle(rules=[rule("create", "apps", "daemonsets")]), ["workloads"], ""),
    (bundle(rules=[rule("use", *SCC, "privileged")]), ["pod-security"], "named privileged"),
    (bundle(rules=[rule("use", *SCC, "restricted-v2")]), [], ""),
    (bundle(binding("cluster-admin")), ["cluster-admin", *ALL], ""),
    (bundle(binding("edit")), EDITS, "deletecollection secrets cluster-wide"),
    (bundle(binding("admin", kind=kinds.ROLE_BINDING)), EDITS, "admin in namespace shop"),
    (bundle(binding("theirs")), ["other-role"], "ClusterRole theirs cluster-wide"),
    (bundle(gathers({}), binding("reader")), ["cluster-admin", *ALL, "other-role"], ""),
    (
        bundle(gathers({"matchLabels": {f"{RBAC}/aggregate-to-edit": "true"}}), binding("reader")),
        [*EDITS, "other-role"],
        "",
    ),
    (
        bundle(
            gathers({"matchLabels": {"a": "b"}}, labels={"c": "d"}),
            gathers({"matchLabels": {"c": "d"}}, "middle", {"a": "b"}),
            role(SECRETS, name="inner", labels={"c": "d"}),
            binding("reader"),
        ),
        ["secrets", "other-role", "other-role"],
        "",
    ),
    (bundle(role(SECRETS, name="system:public-info-viewer")), ["secrets"], "whoever is bound"),
    (bundle(wide=[{"nonResourceURLs": ["*"], "verbs": ["get"]}]), ["wildcard"], "the URL *"),
    (bundle(wide=[rule("*", "operator.openshift.io", "*")], crd=SHARED), ["wildcard"], ""),
    (bundle(wide=[rule("*", "operator.openshift.io", "widgets")], crd=SHARED), [], ""),
    (bundle(rules=[rule("create", "operators.coreos.com", "subscriptions")]), ["operators"], ""),
    (bundle(wide=[rule("patch", "", "namespaces")]), ["pod-security"], "patch namespaces"),
    (bundle(wide=[rule("update", *SCC, "restricted-v2")]), ["pod-security"], ""),
    (bundle(wide=[rule("patch", "apiregistration.k8s.io", "apiservices")]), ["admission"], ""),
    (bundle(pod={"serviceAccountName": "theirs"}), ["other-account"], "ServiceAccount theirs"),
    (annotated(APPARMOR, "unconfined"), ["privileged"], "Unconfined appArmorProfile"),
    (annotated(APPARMOR, "runtime/default"), [], ""),
    (sysctl("kernel.msgmax"), ["privileged"], "kernel.msgmax"),
    (sysctl("net.ipv4.tcp_syncookies"), [], ""),
    (
        bundle(hook=hook("", "pods", **MUTATING)),
        ["workloads"],
        "pods run, through CREATE on pods",
    ),
    (bundle(hook=hook("route.openshift.io", "routes")), ["webhook"], "routes.route.openshift.io"),
    (bundle(hook=hook("operator.openshift.io", "widgets"), crd=SHARED), [], ""),
    (bundle(binding("system:auth-delegator")), [], ""),
    (bundle(role(SECRETS)), [], ""),
    (bundle(role(SECRETS, name="view")), ["secrets"], "whoever is bound to ClusterRole view"),
    (bundle(role(SECRETS, labels=TO_VIEW)), ["secrets"], "the aggregated ClusterRole view"),
    (
        bundle(role(SECRETS), binding("reader", kind=kinds.ROLE_BINDING)),
        ["secrets"],
        "secrets in namespace shop",
    ),
    (
        bundle(role(SECRETS), binding("reader", OWN | {"namespace": "system"})),
        ["secrets"],
        "ServiceAccount system/widget-operator",
    ),
    (bundle(role(SECRETS), binding("reader", EVERYONE)), ["secrets", "everyone"], "Group system:"),
    (bundle(pod=PRIVILEGED), ["privileged"], "runs a privileged container"),
    (bundle(pod={"hostPID": True}), ["host-access"], "hostPID"),
    (bundle(pod=BINDS_PORT), [], ""),
    (bundle(hook=hook("", "pods")), ["webhook"], "CREATE on pods in namespace a"),
    (bundle(hook=hook("", "nodes")), ["webhook"], "nodes cluster-wide"),
    (bundle(hook=hook("", "namespaces")), ["webhook"], "namespaces in namespace a"),
    (bundle(hook=hook("apps", "*")), ["webhook"], "every resource of apps in namespace a"),
    (bundle(hook=hook(RBAC, "*")), ["webhook"], "cluster-wide"),
    (bundle(hook=hook("", "pods", failurePolicy="Ignore")), [], ""),
    (bundle(hook=hook("", "secrets", failurePolicy="Ignore")), ["secrets"], "sees Secrets"),
    (bundle(hook=hook("example.com", "widgets")), [], ""),
]


@pytest.mark.parametrize(("subject", "expected", "text"), DANGERS)
def test_each_danger_is_named_in_order_and_nothing_else(subject, expected, text):
    dangers = view(subject).traits.dangers
    assert [it.kind for it in dangers] == expected
    assert text in " ".join(it.message for it in dangers)


def changed(old, new, capsys, **options):
    print_inspection(view(new, installed=old, **options))
    lines = map(str.strip, capsys.readouterr().out.splitlines())
    return [line for line in lines if line.startswith(("+", "-")) or line.endswith("same.")]


SAME = ["Its APIs, dependencies, images, rights, host access and webhooks stay the same."]
SECOND = builders.crd(versions=("v1", "v2"))
CHANGES = [
    (bundle(rules=[SECRETS]), bundle(rules=[SECRETS], version="2.0.0"), SAME),
    (bundle(rules=[SECRETS]), bundle(rules=[SECRETS], account="renamed"), SAME),
    (bundle(rules=[SECRETS]), bundle(rules=[rule("get list", "", "secrets")]), ["+ list: secrets"]),
    (bundle(rules=[SECRETS]), bundle(wide=[SECRETS]), ["+ get: secrets"]),
    (bundle(wide=[SECRETS]), bundle(), ["- get: secrets"]),
    (bundle(image="a:1"), bundle(image="a:2"), ["+ a:2", "- a:1"]),
    (bundle(), bundle(crd=SECOND), ["+ Widget.example.com (v2)"]),
    (bundle(), bundle(requires=[builders.crd("Gear")]), ["+ the API Gear (example.com/v1)"]),
    (bundle(), bundle(pod={"hostIPC": True}), ["+ Deployment widget-operator uses hostIPC"]),
    (
        bundle(hook=hook("", "pods", failurePolicy="Ignore")),
        bundle(hook=hook("", "pods")),
        [
            "+ v.example.com (validating, fails closed): CREATE on pods in namespace a",
            "- v.example.com (validating, fails open): CREATE on pods in namespace a",
        ],
    ),
]


@pytest.mark.parametrize(("old", "new", "expected"), CHANGES)
def test_a_change_lists_what_comes_and_goes(old, new, expected, capsys):
    assert changed(old, new, capsys) == expected


def test_a_binding_that_the_new_bundle_drops_goes_only_on_olm_v1(capsys):
    old = bundle(role(SECRETS), binding("reader"))
    assert changed(old, bundle(), capsys) == SAME
    assert changed(old, bundle(), capsys, olm="v1") == ["- get: secrets"]


def new_dangers(old, new, **options):
    return [it.message for it in view(new, installed=old, **options).traits.dangers]


def test_a_role_grows_under_the_binding_that_olm_v0_leaves_in_place():
    old, new = bundle(role(), binding("reader")), bundle(role(SECRETS))
    assert new_dangers(old, new) == [f"ServiceAccount shop/{ACCOUNT}: may get secrets cluster-wide"]
    assert new_dangers(old, new, olm="v1") == []
    assert "secrets" in new_dangers(bundle(role(SECRETS)), bundle(binding("reader")))[0]


def test_a_version_on_the_way_counts(capsys):
    via = [bundle(role(SECRETS), binding("reader"), pod={"hostPID": True}, version="1.5.0")]
    stays, passes = new_dangers(bundle(), bundle(), via=via)
    assert stays == f"ServiceAccount shop/{ACCOUNT}: may get secrets cluster-wide"
    assert passes.endswith("uses hostPID (only while widget.v1.5.0 runs, on the way)")
    print_inspection(view(bundle(), installed=bundle(), via=via, olm="v1"))
    assert capsys.readouterr().out.count("on the way") == 2


def test_only_one_successor_inherits_from_a_renamed_account_or_deployment():
    def split(*names):
        found = bundle(wide=[SECRETS], pod={"hostPID": True})
        strategy = found.csv["spec"]["install"]["spec"]
        for field, key in (("clusterPermissions", "serviceAccountName"), ("deployments", "name")):
            strategy[field] = [strategy[field][0] | {key: name} for name in names]
        return found

    assert new_dangers(split("a", "b"), split("c", "d")) == []
    assert new_dangers(split("a"), split("b", "c")) == [
        "ServiceAccount shop/c: may get secrets cluster-wide",
        "Deployment c: uses hostPID",
    ]
    # Any pod in the namespace runs as this account.
    assert "shop/default" in new_dangers(split("a"), split("default"))[0]
    assert f"shop/{ACCOUNT}" in new_dangers(split("a"), split(ACCOUNT))[0]


def test_a_narrower_webhook_is_no_new_danger():
    wide, narrow = hook("", "pods"), hook("", "pods", objectSelector={"matchLabels": {"a": "b"}})
    wide["rules"][0] |= {"operations": ["*"], "resources": ["*"]}
    assert new_dangers(bundle(hook=wide), bundle(hook=narrow)) == []
    assert "every operation" in new_dangers(bundle(hook=narrow), bundle(hook=wide))[-1]


def test_a_kind_that_olm_refuses_is_named():
    daemons = {"apiVersion": "apps/v1", "kind": "DaemonSet", "metadata": {"name": "agent"}}
    [finding] = view(bundle(daemons)).findings
    assert (finding.id, finding.evidence) == ("kind-unsupported", ("DaemonSet agent",))


def test_a_label_does_not_hide_a_manifest_of_a_plan():
    def labelled(obj):
        return obj | {"metadata": obj["metadata"] | {"labels": {keys.OWNER_KIND: "any"}}}

    csv, own = bundle(wide=[SECRETS]).csv, [labelled(role(SECRETS)), labelled(binding("reader"))]
    assert without_generated([csv, *own], "shop") == [csv]
    for other in (binding("cluster-admin"), binding("reader", EVERYONE), role(name="more")):
        assert labelled(other) in without_generated([csv, *own, labelled(other)], "shop")


def test_a_right_of_one_account_is_new_for_another_that_was_there_before(capsys):
    def with_helper(*rules):
        found = bundle(wide=[SECRETS])
        granted = found.csv["spec"]["install"]["spec"]["clusterPermissions"]
        granted.append({"serviceAccountName": "helper", "rules": list(rules)})
        return found

    assert changed(with_helper(), with_helper(SECRETS), capsys) == ["+ get: secrets"]


def test_a_danger_that_was_there_before_is_not_new():
    old = bundle(wide=[rule("list", "", "secrets")])
    found = view(bundle(wide=[rule("list", "", "*")]), installed=old)
    assert [it.kind for it in found.traits.dangers] == ["wildcard"]


def test_a_plan_that_cannot_be_read_is_not_called_harmless(capsys):
    plan = {"metadata": {"name": "install-1"}}
    print_reviews([Review(Operator.among([], "widget", "shop"), plan, ["widget.v2.0.0"])])
    assert capsys.readouterr().out.splitlines() == [
        "widget.v2.0.0 cannot be read, so what it may do is unknown.",
        "InstallPlan install-1",
    ]


def test_two_hundred_rules_fit_on_two_screens(capsys):
    verbs = ["get list watch", "create", "get update patch", "get list watch create delete"]
    rules = [rule(verbs[n % 4], f"group{n % 10}.io", f"things{n}") for n in range(200)]
    print_inspection(view(bundle(wide=rules)))
    text = capsys.readouterr().out
    assert text.count("\n") < 60
    assert all(f"things{n}" in text for n in range(200))


def test_rules_that_multiply_without_end_are_refused():
    many = [f"x{n}" for n in range(200)]
    vast = dict.fromkeys(("apiGroups", "resources", "resourceNames", "verbs"), many)
    with pytest.raises(InputError, match="limit of 200,000 combinations"):
        view(bundle(wide=[vast]))
