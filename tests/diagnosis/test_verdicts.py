"""When doctor's verdict is "unknown", and which remedies must spare a neighbour."""

import pytest

from olmkit.api import keys
from olmkit.api import kinds as olm
from olmkit.kube import kinds
from olmkit.objects import name_of
from tests.diagnosis.scenes import ago, condition, disconnect, waiting


def verdict(scene, *scope):
    return [scene.report(*scope).verdict, *scene.ids(*scope)]


def commands(finding):
    """The lines that run when the remedy is pasted."""
    return [line for line in finding.remedy.splitlines() if not line.startswith("#")]


@pytest.mark.parametrize(
    ("scope", "expected"),
    [
        ((), ["healthy"]),
        (("shop", "widget"), ["healthy"]),
        (("kube-system",), ["healthy"]),
        ((None, "packageserver"), ["healthy"]),
        (("shpo",), ["unknown", "namespace-not-found"]),
        ((None, "wdget"), ["unknown", "operator-not-found"]),
        (("olm", "widget"), ["unknown", "operator-not-found"]),
    ],
)
def test_what_is_named_must_exist(scene, widget, scope, expected):
    assert verdict(scene, *scope) == expected


def test_a_cluster_without_olm(scene):
    scene.remove_all(kinds.CRD, kinds.DEPLOYMENT, kinds.POD, kinds.API_SERVICE, *olm.CUSTOM_KINDS)
    assert verdict(scene) == verdict(scene, "olm") == ["unknown", "olm-absent"]


def test_an_operator_that_is_not_up_cannot_be_judged_without_its_pods(scene, widget):
    widget.installing()
    assert verdict(scene) == ["healthy"]
    scene.objects = [widget.subscription, widget.csv]
    assert verdict(scene) == ["unknown", "cluster-unreadable"]


@pytest.mark.parametrize(("age", "ids"), [(5, []), (60, ["olm-engine-stopped"])])
def test_an_engine_that_was_killed(scene, age, ids):
    scene.config["metadata"]["annotations"] = {keys.ENGINE: "1"}
    spec = {"holderIdentity": "laptop", "renewTime": ago(age)}
    scene.add(kinds.LEASE, keys.ENGINE_LEASE, "olm", spec=spec)
    assert scene.ids() == ids


def test_a_group_that_serves_another_operator_is_not_changed(scene, widget):
    widget.csv["spec"]["installModes"] = [{"type": "AllNamespaces", "supported": True}]
    widget.fail("UnsupportedOperatorGroup")
    assert commands(scene.only("install-mode-unsupported"))
    scene.operator("gadget")
    assert not commands(scene.only("install-mode-unsupported"))


def test_a_catalog_that_another_namespace_uses_is_not_deleted(scene, widget):
    disconnect(scene.global_catalog)
    waiting(scene.global_pod, "CrashLoopBackOff")
    assert "delete catalogsource" in scene.causes("shop")[0].remedy
    other = scene.operator("gadget", "depot")
    other.subscription["spec"] |= {"source": "community", "sourceNamespace": "olm"}
    assert "delete catalogsource" not in scene.causes("shop")[0].remedy


def test_pod_security_is_not_relaxed_for_other_pods(scene, widget):
    scene.remove(widget.installing().pod)
    refused = condition("ReplicaFailure", message='violates PodSecurity "restricted:latest"')
    widget.deployment["status"]["conditions"] = [refused]
    assert commands(scene.only("pod-security-rejected"))
    scene.workload("checkout", "shop")
    assert not commands(scene.only("pod-security-rejected"))


@pytest.mark.parametrize("how", ["label", "name", "plan"])
def test_an_object_that_a_running_operator_uses_is_no_leftover(scene, widget, how):
    name = "widget-operator-service-system:auth-delegator" if how == "name" else "metrics"
    marks = {keys.component_label("widget", "depot"): ""}
    scene.add(kinds.CLUSTER_ROLE_BINDING, "unused", labels=dict(marks))
    if how == "label":
        marks[keys.component_label("widget", "shop")] = ""
    if how == "plan":
        resource = {"kind": "ClusterRoleBinding", "name": name}
        widget.plan["status"]["plan"] = [{"resolving": name_of(widget.csv), "resource": resource}]
    scene.add(kinds.CLUSTER_ROLE_BINDING, name, labels=marks)
    assert commands(scene.only("uninstall-leftovers")) == [
        "kubectl delete clusterrolebinding/unused"
    ]


@pytest.mark.parametrize(("creator", "is_deleted"), [("catalog", True), ("helm", False)])
def test_a_crd_that_olm_only_overwrote_is_not_deleted(scene, widget, creator, is_deleted):
    scene.remove(widget.subscription, widget.csv)
    entry = {"manager": creator, "operation": "Update", "fieldsV1": {"f:spec": {"f:group": {}}}}
    widget.crd["metadata"]["managedFields"] = [entry]
    assert bool(commands(scene.only("uninstall-leftovers"))) == is_deleted
