"""Plans, CSVs, groups, namespaces and OLM's own parts."""

from datetime import timedelta

import pytest

from olmkit.api import kinds as olm
from olmkit.findings.remedy import Advice
from olmkit.kube import kinds
from tests.diagnosis.scenes import NOW, Scene, ago, certificate, condition, disconnect, waiting

CRD = 'CustomResourceDefinition.apiextensions.k8s.io "widgets.example.com"'
NO_ACCOUNT = {"kind": "ServiceAccount", "name": "widget-operator", "status": "NotPresent"}
CONVERSION = "conversion webhook for example.com/v1, Kind=Widget failed: no endpoints available"
NOT_SERVED = "GroupVersionKind policy/v1beta1, Kind=PodDisruptionBudget not found on the cluster"


@pytest.mark.parametrize("phase", ["Installing", "Failed"])
@pytest.mark.parametrize(
    ("said", "kind", "id_"),
    [
        (
            f"{CRD} is invalid: spec.versions[0].schema.openAPIV3Schema.type: Required value",
            None,
            "crd-rejected",
        ),
        (
            f'error updating CRD "w": {CRD} is invalid: spec.scope: field is immutable',
            None,
            "crd-rejected",
        ),
        ("the server could not find the requested resource", None, "crd-rejected"),
        (
            "error validating existing CRs against new CRD's schema: spec.size: Required value",
            None,
            "crd-upgrade-unsafe",
        ),
        (
            f'{CRD} is invalid: status.storedVersions[0]: Invalid value: "v1alpha1"',
            None,
            "crd-upgrade-unsafe",
        ),
        (NOT_SERVED, "PodDisruptionBudget", "bundle-api-missing"),
        (
            'error updating service: Service "m" is invalid: spec.ports: Required value',
            "Service",
            "bundle-invalid",
        ),
        (
            'error creating role r: roles is forbidden: User "u" cannot create',
            "Role",
            "install-plan-failed",
        ),
        (
            'customresourcedefinitions is forbidden: User "u" cannot create',
            None,
            "install-plan-failed",
        ),
    ],
)
def test_a_stopped_plan_is_the_root_of_its_csvs_missing_requirements(
    scene, widget, said, kind, id_, phase
):
    widget.stop_plan(said, kind or "CustomResourceDefinition", phase)
    widget.pending(NO_ACCOUNT)
    finding = scene.only(id_)
    assert finding.object == "InstallPlan/shop/install-widget.v1.0.0"
    assert [(it.kind, it.name) for it in finding.related] == [
        (kind or "CustomResourceDefinition", widget.crd["metadata"]["name"]),
        ("ClusterServiceVersion", "widget.v1.0.0"),
    ]
    assert isinstance(finding.fix[0], Advice)
    assert (
        "ClusterServiceVersion/shop/widget.v1.0.0: Pending, RequirementsNotMet" in finding.symptoms
    )


def test_a_plan_that_failed_after_the_csvs_objects_counts_until_the_api_comes(scene, widget):
    widget.stop_plan("not found on the cluster", "ServiceMonitor", group="monitoring.coreos.com")
    scene.only("bundle-api-missing")
    scene.add(kinds.CRD, "servicemonitors.monitoring.coreos.com")
    assert (scene.ids(), scene.notes()) == ([], ["bundle-api-missing"])


@pytest.mark.parametrize("phase", ["Failed", "RequiresApproval"])
@pytest.mark.parametrize("name", ["widget.v1.0.0", "widget.v0.5.0"])
def test_an_old_plan_is_not_a_cause(scene, widget, name, phase):
    status = {"phase": phase, "message": f"{CRD} is invalid: x"}
    spec = {"clusterServiceVersionNames": [name]}
    scene.add(olm.INSTALL_PLAN, "install-old", "shop", age=900, spec=spec, status=status)
    widget.subscription["status"]["installPlanRef"] = {"name": "install-old"}
    assert scene.report().findings == []


def test_a_crd_that_is_never_established_stalls_a_plan_in_silence(scene, widget):
    widget.stop_plan("", phase="Installing")
    widget.plan["status"]["plan"][0]["status"] = "WaitingForApi"
    widget.pending()
    assert scene.ids() == []
    widget.crd["status"] = {
        "conditions": [condition("NamesAccepted", False, message='"wg" is in use')]
    }
    assert '"wg" is in use' in scene.only("crd-rejected").evidence[0]
    unusable = {"type": "Established", "status": "False", "reason": "InvalidCABundle"}
    widget.crd["status"] = {"conditions": [unusable | {"message": "The CABundle is invalid"}]}
    assert "CABundle is invalid" in scene.only("crd-rejected").evidence[0]


def test_a_plan_deleted_before_it_ran(scene, widget):
    widget.unresolved().subscription["status"] = {
        "currentCSV": "widget.v1.0.0",
        "installPlanRef": {"name": "install-x"},
    }
    widget.complain("InstallPlanMissing", "ReferencedInstallPlanNotFound")
    scene.only("install-plan-missing")


@pytest.mark.parametrize(
    ("requirement", "words"),
    [
        (NO_ACCOUNT, "ServiceAccount widget-operator"),
        (
            {
                "kind": "Route",
                "group": "route.io",
                "version": "v1",
                "name": "",
                "status": "NotPresent",
            },
            "Route in route.io/v1",
        ),
        (
            {"kind": "CustomResourceDefinition", "name": "gears.g", "status": "NotPresent"},
            "gears.g",
        ),
        (
            NO_ACCOUNT
            | {
                "status": "PresentNotSatisfied",
                "dependents": [{"status": "NotSatisfied", "message": "cluster rule:{}"}],
            },
            "permissions",
        ),
    ],
)
def test_a_requirement_that_the_plan_did_not_bring(scene, widget, requirement, words):
    widget.pending(requirement)
    assert words in scene.only("csv-requirements-not-met").message
    widget.plan["status"]["phase"] = "Installing"
    assert scene.ids() == []


def test_a_cluster_that_is_too_old_points_at_min_kube_version(scene, widget):
    widget.pending({"kind": "ClusterServiceVersion", "status": "PresentNotSatisfied"})
    assert scene.only("csv-requirements-not-met").field == ("spec", "minKubeVersion")


def test_an_immutable_selector_is_seen_at_every_point_of_the_csvs_cycle(scene, widget):
    said = '"x" is invalid: spec.selector: Invalid value: v1.LabelSelector{}: field is immutable'
    widget.upgrading().deployment["spec"]["selector"]["matchLabels"]["old"] = "label"
    history = [{"phase": "Failed", "reason": "InstallComponentFailed", "message": said}]
    for phase in ("Pending", "InstallReady"):
        history.append({"phase": phase, "reason": "NeedsReinstall"})
        widget.csv["status"] = history[-1] | {"conditions": history}
        finding = scene.only("immutable-selector")
        assert "delete deployment/widget-operator" in finding.remedy
        assert finding.related == ("Deployment/shop/widget-operator",)


@pytest.mark.parametrize(
    ("supported", "targets", "remedy"),
    [
        (["OwnNamespace"], None, '"targetNamespaces":["shop"]'),
        (["AllNamespaces"], ["a"], '"targetNamespaces":null'),
        (["MultiNamespace", "AllNamespaces"], ["shop", "a"], '"targetNamespaces":null'),
    ],
)
def test_the_remedy_for_an_install_mode_suits_the_csv(scene, widget, supported, targets, remedy):
    widget.csv["spec"]["installModes"] = [{"type": mode, "supported": True} for mode in supported]
    widget.group["spec"] = {"targetNamespaces": targets}
    widget.fail("UnsupportedOperatorGroup")
    assert remedy in scene.only("install-mode-unsupported").remedy


@pytest.mark.parametrize(
    "reason", ["UnsupportedOperatorGroup", "TooManyOperatorGroups", "NoOperatorGroup"]
)
def test_a_failed_csv_whose_group_is_right_by_now_will_recover(scene, widget, reason):
    widget.fail(reason)
    assert scene.ids() == []


def test_an_owner_conflict_names_the_rival(scene, widget):
    second = scene.operator("widget", "other")
    second.group["spec"] = {}
    second.fail("InterOperatorGroupOwnerConflict")
    assert "ClusterServiceVersion/shop/widget.v1.0.0" in scene.only("api-owner-conflict").message


@pytest.mark.parametrize(
    ("targets", "copies_disabled", "id_"),
    [
        ("", False, "operator-already-installed"),
        ("dev,other", True, "operator-already-installed"),
        ("", True, "csv-missing"),
        ("shop", False, "csv-missing"),
    ],
)
def test_a_copy_that_takes_the_name_of_a_csv(scene, widget, targets, copies_disabled, id_):
    scene.remove_all(olm.OLM_CONFIG)
    scene.add(olm.OLM_CONFIG, "cluster", spec={"features": {"disableCopiedCSVs": copies_disabled}})
    widget.csv["metadata"].setdefault("annotations", {})["olm.targetNamespaces"] = targets
    scene.remove(scene.operator("widget", "other").csv)
    assert scene.only(id_).object == "Subscription/other/widget"


def test_two_groups_in_an_empty_namespace_hold_nothing_up(scene):
    for name in ("one", "two"):
        scene.add(olm.OPERATOR_GROUP, name, "empty")
    assert (scene.ids(), scene.notes()) == ([], ["multiple-operatorgroups"])


@pytest.mark.parametrize("namespace", ["shop", "other"])
def test_two_independent_faults_are_two_findings(scene, widget, namespace):
    waiting(widget.installing().pod, "ErrImagePull", "not found")
    gadget = scene.operator("gadget", namespace).unresolved()
    disconnect(gadget.catalog)
    assert scene.ids() == ["catalog-pod-not-serving", "operator-pod-unready"]
    assert scene.ids("shop", "widget") == ["operator-pod-unready"]
    assert scene.ids(None, "gadget") == ["catalog-pod-not-serving"]


def convert_through(operator, service):
    config = {"service": {"name": service, "namespace": operator.namespace}}
    operator.crd["spec"]["conversion"] = {
        "strategy": "Webhook",
        "webhook": {"clientConfig": config},
    }
    operator.crd["spec"]["versions"].append({"name": "v2"})


def test_a_conversion_service_may_be_absent_only_while_the_operator_installs(scene, widget):
    convert_through(widget, "hook")
    scene.only("dead-conversion-webhook")
    widget.installing()
    assert scene.ids() == []


def test_a_dead_conversion_outranks_the_leftover_that_it_is(scene, widget):
    convert_through(widget, "hook")
    scene.remove(widget.subscription, widget.csv, widget.deployment, widget.pod)
    scene.only("dead-conversion-webhook")


def test_a_webhook_that_only_lacks_its_pod_is_a_symptom_of_that(scene, widget):
    convert_through(widget, "hook")
    scene.add(kinds.SERVICE, "hook", "shop")
    waiting(widget.pod, "CrashLoopBackOff", last={"reason": "Error"})
    widget.upgrading().stop_plan(
        f"error validating existing CRs against new CRD's schema: {CONVERSION}"
    )
    scene.only("operator-pod-unready")


def test_a_crd_that_another_install_has_taken_over_is_no_leftover(scene, widget):
    scene.remove(widget.subscription, widget.csv)
    scene.only("uninstall-leftovers")
    moved = scene.operator("widget", "other")
    moved.crd["metadata"]["labels"] |= widget.crd["metadata"]["labels"]
    assert scene.ids() == []


def test_an_operator_whose_label_is_cut_short_has_left_nothing(scene):
    long = scene.operator("a" * 50, "n" * 30)
    label = f"operators.coreos.com/{long.package}.{long.namespace[:12]}"
    scene.add(kinds.CLUSTER_ROLE, "reader", labels={label: ""})
    assert scene.ids() == []


def test_a_webhook_configuration_that_outlived_its_csv(scene, widget):
    owner = {
        "olm.owner": "gizmo.v1",
        "olm.owner.kind": "ClusterServiceVersion",
        "olm.owner.namespace": "shop",
    }
    scene.add(kinds.VALIDATING_WEBHOOKS, "gizmo-abc", labels=owner)
    assert (
        scene.only("uninstall-leftovers").remedy
        == "kubectl delete validatingwebhookconfiguration/gizmo-abc"
    )


def test_a_bundles_cluster_role_is_a_leftover_once_no_version_runs(scene, widget):
    scene.remove(widget.crd)
    scene.add(kinds.CLUSTER_ROLE, "metrics", labels={"olm.owner": "widget.v0.9.0"})
    assert scene.ids() == []
    scene.remove(widget.subscription, widget.csv)
    scene.only("uninstall-leftovers")


def terminate(scene, name, *conditions, since=20):
    namespace = scene.find(kinds.NAMESPACE, name)
    namespace["metadata"]["deletionTimestamp"] = ago(since)
    namespace["status"] = {"phase": "Terminating", "conditions": list(conditions)}


def undiscovered(api):
    said = f"unable to retrieve the list of server APIs: {api}: stale GroupVersion discovery: {api}"
    return condition("NamespaceDeletionDiscoveryFailure", True, "DiscoveryFailed", said)


def test_a_namespace_held_by_a_dead_apiservice(scene, widget):
    terminate(scene, "shop")
    assert scene.ids() == []
    terminate(scene, "shop", undiscovered("metrics.example.com/v1beta1"))
    assert (
        "delete apiservice/v1beta1.metrics.example.com"
        in scene.only("namespace-stuck-terminating").remedy
    )


def test_a_finalizer_whose_operator_runs_elsewhere_gets_time(scene, widget):
    scene.add(kinds.NAMESPACE, "tenant")
    held = [
        condition(
            "NamespaceContentRemaining",
            message="remaining: widgets.example.com has 2 resource instances",
        ),
        condition("NamespaceFinalizersRemaining"),
    ]
    terminate(scene, "tenant", *held)
    assert scene.ids() == []
    terminate(scene, "tenant", *held, since=200)
    scene.only("namespace-stuck-terminating")
    terminate(scene, "tenant", *held)
    scene.remove(widget.subscription, widget.csv)
    assert "finalizers" in scene.only("namespace-stuck-terminating").remedy


def cut_off_packageserver(
    scene, reason="FailedDiscoveryCheck", message="context deadline exceeded"
):
    scene.package_api["status"]["conditions"] = [condition("Available", False, reason, message)]
    scene.package_server["status"] = {"phase": "Installing", "reason": "InstallWaiting"}


def test_a_namespace_held_by_packageserver_is_its_symptom(scene, widget):
    cut_off_packageserver(scene)
    terminate(scene, "shop", undiscovered("packages.operators.coreos.com/v1"))
    assert "Namespace//shop: Terminating" in scene.only("packageserver-unavailable").symptoms


def test_deleting_olms_namespace_is_the_root_of_all_that_follows(scene):
    cut_off_packageserver(scene, "ServiceNotFound")
    scene.remove_all(kinds.DEPLOYMENT, kinds.POD, olm.CSV, olm.OPERATOR_GROUP, olm.CATALOG_SOURCE)
    terminate(scene, "olm", undiscovered("packages.operators.coreos.com/v1"))
    scene.only("namespace-stuck-terminating")


@pytest.mark.parametrize("sign", ["condition", "bundle", "rotation"])
def test_an_expired_certificate(scene, sign):
    scene.package_api["spec"] = {"caBundle": certificate(NOW + timedelta(days=1))}
    assert scene.ids() == []
    if sign == "condition":
        cut_off_packageserver(scene, message="x509: certificate has expired or is not yet valid")
    elif sign == "bundle":
        scene.package_api["spec"] = {"caBundle": certificate(NOW - timedelta(days=1))}
    else:
        scene.package_server["status"]["certsRotateAt"] = ago(3 * 86400)
    assert (
        "delete secret/packageserver-service-cert" in scene.only("packageserver-unavailable").remedy
    )


def test_a_packageserver_that_crashes(scene):
    cut_off_packageserver(scene, "MissingEndpoints")
    waiting(
        scene.find(kinds.POD, "packageserver"), "CrashLoopBackOff", last={"reason": "OOMKilled"}
    )
    assert "memory" in scene.only("packageserver-unavailable").message
    scene.operator()
    assert (scene.ids("olm"), scene.ids("shop")) == (["packageserver-unavailable"], [])


@pytest.mark.parametrize("phase", ["Installing", "Succeeded"])
def test_rbac_that_is_off_explains_a_cycling_packageserver(scene, widget, phase):
    scene.remove(scene.auth_reader)
    assert (scene.ids(), scene.notes()) == ([], ["rbac-disabled"])
    cut_off_packageserver(scene)
    failure = {"phase": "Failed", "reason": "APIServiceResourceIssue", "lastTransitionTime": ago(3)}
    scene.package_server["status"] = {"phase": phase, "conditions": [failure]}
    scene.only("rbac-disabled")


@pytest.mark.parametrize(
    "gone",
    [
        (kinds.DEPLOYMENT, kinds.POD, kinds.API_SERVICE, *olm.CUSTOM_KINDS),
        (kinds.CRD, kinds.API_SERVICE, *olm.CUSTOM_KINDS),
        (kinds.API_SERVICE, olm.CSV),
    ],
)
def test_an_install_or_uninstall_that_stopped_midway(scene, gone):
    scene.remove_all(*gone)
    scene.only("olm-half-installed")


def test_a_hosted_openshift_has_no_olm_pods(tmp_path):
    scene = Scene(tmp_path, "openshift-operator-lifecycle-manager", "openshift-marketplace")
    scene.remove_all(kinds.DEPLOYMENT, kinds.POD, olm.CSV)
    assert scene.ids() == []
