"""Pods that cannot run: an operator's, a catalog's, an unpack Job's and OLM's own."""

import pytest

from olmkit.diagnosis.cluster import Cluster
from olmkit.diagnosis.diagnose import root_causes
from olmkit.diagnosis.scope import Scope
from olmkit.diagnosis.snapshot.dump import read_dump
from olmkit.kube import kinds
from tests.diagnosis.scenes import ago, condition, disconnect, unschedulable, waiting

PULL = 'failed to pull and unpack image "registry.example.com/x:1": '
UNTRUSTED = (
    PULL + "tls: failed to verify certificate: x509: certificate signed by unknown authority"
)
SECURITY = 'pods "x" is forbidden: violates PodSecurity "restricted:latest": runAsNonRoot != true'
QUOTA = (
    'pods "x" is forbidden: exceeded quota: small, requested: pods=1, used: pods=2, limited: pods=2'
)
REGISTRY = [
    (PULL + "unexpected status from HEAD request: 401 Unauthorized", "docker-registry"),
    (
        PULL + "pull access denied, repository does not exist or may require authorization",
        "docker-registry",
    ),
    ("reading manifest 1 in quay.io/x: unauthorized: access is not authorized", "docker-registry"),
    (UNTRUSTED, "trust"),
    (PULL + "http: server gave HTTP response to HTTPS client", "HTTP"),
]


@pytest.mark.parametrize(
    ("reason", "message", "last", "words"),
    [
        ("CrashLoopBackOff", "", {"reason": "OOMKilled", "exitCode": 137}, "memory"),
        ("CrashLoopBackOff", "", {"message": "exec /manager: exec format error"}, "architecture"),
        ("CrashLoopBackOff", "", {"message": "panic: no leader"}, "crashes"),
        ("CrashLoopBackOff", "", {"reason": "Completed", "exitCode": 0}, "crashes"),
        ("RunContainerError", "", {"reason": "StartError", "message": "no such file"}, "crashes"),
        (
            "ErrImagePull",
            PULL + "no match for platform in manifest: not found",
            None,
            "architecture",
        ),
        ("ImagePullBackOff", 'Back-off pulling image "x"', None, "cannot pull"),
        (
            "ErrImagePull",
            PULL + "dial tcp: lookup registry.example.com: no such host",
            None,
            "cannot pull",
        ),
        ("InvalidImageName", "repository name must be lowercase", None, "never be pulled"),
        ("CreateContainerConfigError", 'secret "licence" not found', None, "Secret"),
        (
            "CreateContainerConfigError",
            "couldn't find key url in ConfigMap shop/settings",
            None,
            "ConfigMap",
        ),
        (
            "CreateContainerConfigError",
            "container has runAsNonRoot and image will run as root",
            None,
            "cannot start",
        ),
    ],
)
def test_an_operators_container_says_what_is_wrong(scene, widget, reason, message, last, words):
    waiting(widget.installing().pod, reason, message, last)
    finding = scene.only("operator-pod-unready")
    assert words in finding.message
    assert finding.object == "Deployment/shop/widget-operator"
    assert any("widget.v1.0.0" in symptom for symptom in finding.symptoms)


def test_the_remedy_for_memory_keeps_the_other_resources(scene, widget):
    container = widget.deployment["spec"]["template"]["spec"]["containers"][0]
    container["resources"]["limits"] = {"memory": "1Gi", "cpu": "2"}
    waiting(widget.installing().pod, "CrashLoopBackOff", last={"reason": "OOMKilled"})
    remedy = scene.only("operator-pod-unready").remedy
    assert all(part in remedy for part in ('"memory":"2048Mi"', '"cpu":"2"', '"requests"'))


def test_a_volumes_missing_secret_shows_only_in_events(scene, widget):
    waiting(widget.installing().pod, "ContainerCreating")
    assert scene.ids() == []
    scene.warn(widget.pod, "FailedMount", 'MountVolume.SetUp failed: secret "tls" not found')
    assert "create secret generic tls" in scene.only("operator-pod-unready").remedy


def test_an_unschedulable_operator(scene, widget):
    unschedulable(widget.installing().pod)
    assert "Insufficient memory" in scene.only("operator-pod-unready").evidence[0]


@pytest.mark.parametrize(
    ("said", "id_"), [(SECURITY, "pod-security-rejected"), (QUOTA, "operator-pod-unready")]
)
def test_a_refused_operator_pod_shows_on_the_deployment(scene, widget, said, id_):
    scene.remove(widget.installing().pod)
    widget.deployment["status"]["conditions"] = [
        condition("ReplicaFailure", True, "FailedCreate", said)
    ]
    assert said in scene.only(id_).evidence[0]


def test_a_probe_that_keeps_failing(scene, widget):
    widget.installing().pod["status"]["conditions"] = [condition("Ready", False, age=60)]
    event = scene.warn(widget.pod, "Unhealthy", "Readiness probe failed: 500", count=1)
    assert scene.ids() == []
    event["count"] = 7
    assert "Readiness probe" in scene.only("operator-pod-unready").evidence[0]


@pytest.mark.parametrize(("uptime", "ids"), [(5, ["operator-pod-unready"]), (200, [])])
def test_a_container_has_recovered_once_it_outlives_its_last_run(scene, widget, uptime, ids):
    last = {
        "reason": "OOMKilled",
        "exitCode": 137,
        "startedAt": ago(uptime + 40),
        "finishedAt": ago(uptime + 10),
    }
    widget.pod["status"]["containerStatuses"][0] |= {
        "restartCount": 4,
        "state": {"running": {"startedAt": ago(uptime)}},
        "lastState": {"terminated": last},
    }
    assert scene.ids() == ids


def test_old_events_and_evicted_pods_are_not_causes(scene, widget):
    scene.warn(widget.pod, "Failed", "Failed to pull image: " + UNTRUSTED)
    scene.warn(widget.pod, "FailedMount", 'secret "tls" not found')
    evicted = scene.pod("widget-operator-5d9-y", "shop", {"app": "widget-operator"}, [])
    evicted["status"] = {"phase": "Failed", "reason": "Evicted"}
    assert scene.report().findings == []


def test_a_broken_pod_of_the_last_template_is_not_held_against_its_fix(scene, widget):
    waiting(widget.installing().pod, "InvalidImageName")
    fixed = scene.pod(
        "widget-operator-6e0-y",
        "shop",
        {"app": "widget-operator", "pod-template-hash": "6e0"},
        [{"name": "manager"}],
    )
    fixed["metadata"]["creationTimestamp"] = ago(2)
    waiting(fixed, "ContainerCreating", age=2)
    assert (scene.ids(), scene.notes()) == ([], ["install-in-progress"])


def test_another_deployments_pod_is_not_ours_though_the_selector_matches(scene, widget):
    other = scene.pod("other-77c-x", "shop", {"app": "widget-operator"}, [{"name": "manager"}])
    other["metadata"]["ownerReferences"] = [{"kind": "ReplicaSet", "name": "other-77c"}]
    waiting(other, "InvalidImageName")
    assert scene.ids() == []


@pytest.mark.parametrize(("said", "advice"), REGISTRY)
@pytest.mark.parametrize("whose", ["operator", "catalog", "bundle"])
def test_a_registrys_refusal_has_its_own_id_whoever_pulls(scene, widget, whose, said, advice):
    if whose == "operator":
        pod = widget.installing().pod
    elif whose == "catalog":
        pod = widget.unresolved().catalog_pod
        disconnect(widget.catalog)
    else:
        widget.unresolved().complain("BundleUnpacking", "UnpackingInProgress")
        pod = scene.job("registry.example.com/widget-bundle:1", "shop")[1]
    waiting(pod, "ErrImagePull", said)
    assert advice in scene.only("registry-access").remedy


def test_an_older_kubelet_gives_the_reason_for_a_back_off_in_an_event(scene, widget):
    waiting(widget.installing().pod, "ImagePullBackOff", 'Back-off pulling image "x"')
    event = scene.warn(widget.pod, "Failed", f'Failed to pull image "x": {UNTRUSTED}')
    scene.only("registry-access")
    event["involvedObject"]["uid"] = "an earlier pod of that name"
    scene.only("operator-pod-unready")


def test_an_unpack_job_over_quota_has_no_pod(scene, widget):
    widget.unresolved().complain("BundleUnpacking", "UnpackingInProgress")
    job, pod = scene.job("registry.example.com/b:1", "shop")
    scene.remove(pod)
    assert scene.ids() == []
    scene.warn(job, "FailedCreate", QUOTA)
    assert "quota" in scene.only("bundle-unpack-failed").message


def test_an_unschedulable_unpack_job_in_the_global_namespace(scene, widget):
    widget.unresolved().complain("BundleUnpacking", "UnpackingInProgress")
    widget.subscription["spec"] |= {"source": "community", "sourceNamespace": "olm"}
    unschedulable(scene.job("registry.example.com/b:1", "olm")[1])
    assert scene.only("bundle-unpack-failed").object.startswith("Job/olm/")
    assert scene.ids("shop", "widget") == ["bundle-unpack-failed"]


def test_a_failed_unpack_job_counts_only_while_someone_waits_for_it(scene, widget):
    job, pod = scene.job("registry.example.com/widget-bundle:0", "shop")
    job["status"]["conditions"] = [condition("Failed", True, "DeadlineExceeded")]
    scene.remove(pod)
    widget.complain("BundleUnpackFailed", "BundleUnpackFailed", "DeadlineExceeded")
    assert scene.ids() == []
    widget.offer(stable=["2.0.0", "1.0.0"])
    assert scene.only("bundle-unpack-failed").object.startswith("Job/")
    scene.remove(job)
    assert scene.only("bundle-unpack-failed").object.startswith("Subscription/")


def test_upstreams_list_of_common_causes_is_not_evidence(scene, widget):
    said = "BackoffLimitExceeded. Auto-retry in ~5 min. Common causes: unauthorized, invalid image."
    widget.unresolved().complain("BundleUnpackFailed", "BundleUnpackFailed", said)
    scene.only("bundle-unpack-failed")


@pytest.mark.parametrize("name", ["olm-operator", "catalog-operator"])
def test_olms_own_pod_is_the_root_of_what_waits_for_it(scene, widget, name):
    widget.unresolved()
    waiting(scene.find(kinds.POD, name), "CrashLoopBackOff", last={"reason": "OOMKilled"})
    finding = scene.only("olm-pod-unready")
    assert finding.object == f"Deployment/olm/{name}"
    assert finding.symptoms == ("Subscription/shop/widget: not resolved",)
    assert scene.ids("shop") == ["olm-pod-unready"]


def test_olm_scaled_to_zero(scene):
    scene.find(kinds.DEPLOYMENT, "olm-operator")["spec"]["replicas"] = 0
    assert "--replicas=1" in scene.only("olm-pod-unready").remedy


def test_an_image_that_is_not_there_ends_only_a_wait_for_olm_itself(scene, widget):
    for pod in (scene.find(kinds.POD, "olm-operator"), widget.installing().pod):
        waiting(pod, "ErrImagePull", PULL + "not found")
    snapshot = read_dump(scene.write())

    def lasting(scope):
        return [c.id for c in root_causes(Cluster(snapshot, scope)) if c.lasting_after is not None]

    assert lasting(Scope(olm=True)) == ["olm-pod-unready"]
    assert lasting(Scope("shop", "widget")) == []


def test_a_catalog_that_olmkit_is_starting_is_judged_before_it_has_a_catalogsource(scene):
    deployment, pod = scene.workload("olmkit-widget-1a2b", "shop")
    deployment["metadata"]["labels"] = {
        "olmkit.catalog": "olmkit-widget",
        "olmkit.package": "widget",
    }
    waiting(pod, "CrashLoopBackOff", last={"message": "level=fatal msg=invalid index"})
    [cause] = root_causes(Cluster(read_dump(scene.write()), Scope("shop", "widget")))
    assert cause.id == "catalog-pod-not-serving"
    assert cause.lasting_after is not None
    assert scene.ids("shop", "gadget") == ["operator-not-found"]
