"""Doctor on OLM v1.

The dumps in recorded/ were taken from upstream's v1.11.0 with real pods, and cut down to the
objects of one fault. Faults that would disturb a whole cluster are made by editing a scene.
"""

import cProfile
import json
import pstats
from dataclasses import replace
from pathlib import Path

import pytest

from olmkit.api import keys, v1
from olmkit.api import kinds as olm
from olmkit.diagnosis import stalls
from olmkit.diagnosis.diagnose import diagnose
from olmkit.diagnosis.examine import examine
from olmkit.diagnosis.scope import Scope
from olmkit.diagnosis.snapshot.dump import read_dump, write_dump
from olmkit.findings.remedy import Command
from olmkit.kube import kinds
from olmkit.kube.client import Client
from olmkit.kube.wait import Deadline, StalledError
from olmkit.kube.watch import Selection
from olmkit.objects import name_of, namespace_of
from tests.diagnosis.scenes import Scene, ago, condition, waiting
from tests.support import olmkit, olmkit_json

RECORDED = Path(__file__).parent / "recorded"
ERRORS = {
    "api-service": "api-service-unsupported",
    "bad-selector": "extension-invalid",
    "bad-webhook": "webhook-rejected",
    "beta-crd": "crd-rejected",
    "catalog-cache": "olm-pod-unready",
    "controller-down": "olm-pod-unready",
    "crd-change": "crd-upgrade-unsafe",
    "dependency": "dependency-unsupported",
    "existing-object": "object-already-exists",
    "interrupted": "release-interrupted",
    "needs-condition": "v0-feature-missing",
    "no-api": "bundle-api-missing",
    "no-bundle-image": "image-pull-failed",
    "no-catalog-image": "image-pull-failed",
    "no-edge": "no-upgrade-edge",
    "no-namespace": "extension-namespace-missing",
    "no-owned-crd": "bundle-invalid",
    "no-package": "no-matching-bundle",
    "no-pod-image": "operator-pod-unready",
    "no-version": "no-matching-bundle",
    "not-file-based": "catalog-not-file-based",
    "odd-kind": "kind-unsupported",
    "own-namespace": "install-mode-unsupported",
    "plain-http": "registry-access",
    "refused-object": "extension-object-refused",
    "registry-down": "image-pull-failed",
    "rights": "installer-forbidden",
    "stuck-crd": "extension-stuck-deleting",
    "tie": "catalog-priority-tie",
    "unparsable": "catalog-invalid",
    "webhooks-unsupported": "webhooks-unsupported",
}
WARNINGS = {"cert-manager-down": "cert-manager-unavailable", "deprecated": "operator-deprecated"}


def recorded(name, *scope):
    return diagnose(read_dump(RECORDED / f"{name}.json"), Scope(*scope))


@pytest.mark.parametrize(("name", "id_"), (ERRORS | WARNINGS).items())
def test_a_recorded_fault_has_one_root_cause(name, id_):
    [finding] = recorded(name).findings
    assert (finding.id, finding.severity) == (id_, "error" if name in ERRORS else "warning")
    assert finding.evidence
    assert finding.remedy
    run = [step for step in finding.fix if isinstance(step, Command) and not step.is_disabled]
    assert name == "interrupted" or not any("delete" in step.arguments for step in run)


def test_the_recorded_healthy_cluster_has_no_finding():
    report = olmkit_json("doctor", "--from", RECORDED / "healthy.json")
    assert (report["verdict"], report["findings"]) == ("healthy", [])
    assert report["operators"][0]["state"] == "Installed 1.0.0"


def test_a_broken_catalog_is_the_cause_of_the_extension_that_waits_for_it():
    [finding] = recorded("no-catalog-image", None, "twin").findings
    assert finding.object == "ClusterCatalog//no-catalog-image"
    assert finding.symptoms[0].startswith("ClusterExtension//no-catalog-image")


def test_the_report_tells_permanent_from_passing():
    assert (
        "failing (permanent)" in olmkit("doctor", "--from", RECORDED / "tie.json", expect=1).stdout
    )
    assert "A retry may get past this." in recorded("registry-down").findings[0].message


def progressing(message="", reason="Retrying"):
    return condition("Progressing", reason=reason, message=message)


def add_extension(scene, name="gear", namespace="shop", error=None, age=300):
    """One that runs or, with `error`, one that has never been installed."""
    if namespace not in scene.namespaces:
        scene.add(kinds.NAMESPACE, namespace)
    spec = {"namespace": namespace, "source": {"catalog": {"packageName": name}}}
    status = {"conditions": [progressing(error), condition("Installed", False)]}
    extension = scene.add(v1.CLUSTER_EXTENSION, name, age=age, spec=spec, status=status)
    if not error:
        status["conditions"] = [progressing(reason="Succeeded"), condition("Installed")]
        status["install"] = {"bundle": {"name": f"{name}.v1.0.0", "version": "1.0.0"}}
        deployment, pod = scene.workload(f"{name}-operator", namespace)
        deployment["metadata"]["labels"] = v1.owned_by(name)
        pod["metadata"]["ownerReferences"] = [
            {"kind": "ReplicaSet", "name": f"{name}-operator-5d9"}
        ]
    return extension


def add_v1(scene):
    for kind in (*v1.KINDS, v1.CERTIFICATE):
        scene.add(kinds.CRD, kind.resource)
    for name in (v1.CATALOGD, v1.OPERATOR_CONTROLLER):
        scene.workload(name, v1.NAMESPACE)
    scene.workload("cert-manager", "cert-manager")
    serving = [progressing(reason="Succeeded"), condition("Serving")]
    scene.add(v1.CLUSTER_CATALOG, "hub", status={"conditions": serving})
    add_extension(scene)
    return scene


@pytest.fixture
def both(scene, widget):
    return add_v1(scene)


@pytest.fixture
def only_v1(scene):
    scene.remove(*(it for it in scene.objects if namespace_of(it) == "olm"))
    scene.remove(*(it for it in scene.objects if olm.GROUP in name_of(it)), scene.config)
    scene.add(kinds.SERVICE_ACCOUNT, "default", "kube-system")
    return add_v1(scene)


def test_a_cluster_with_only_v1_is_healthy(only_v1):
    assert only_v1.report().findings == []
    assert only_v1.report("shop", "gear").verdict == "healthy"
    assert only_v1.ids(None, "gaer") == ["operator-not-found"]


def test_the_flag_chooses_and_the_default_examines_both(both, widget):
    waiting(widget.installing().pod, "CrashLoopBackOff")
    add_extension(both, "cog", error='no bundles found for package "cog"')
    snapshot = read_dump(both.write())
    found = {it: [f.id for f in diagnose(snapshot, olm=it).findings] for it in (None, "v0", "v1")}
    assert found == {
        None: ["operator-pod-unready", "no-matching-bundle"],
        "v0": ["operator-pod-unready"],
        "v1": ["no-matching-bundle"],
    }


def test_a_fault_of_one_olm_does_not_count_against_an_operator_of_the_other(both):
    both.find(kinds.DEPLOYMENT, v1.CATALOGD)["spec"]["replicas"] = 0
    assert (both.ids(None, "widget"), both.ids(None, "gear")) == ([], ["olm-pod-unready"])
    both.find(kinds.DEPLOYMENT, v1.CATALOGD)["spec"]["replicas"] = 1
    both.find(kinds.DEPLOYMENT, "olm-operator")["spec"]["replicas"] = 0
    assert (both.ids(None, "widget"), both.ids(None, "gear")) == (["olm-pod-unready"], [])


def test_an_olm_that_was_asked_for_can_be_absent(tmp_path, only_v1):
    assert diagnose(read_dump(only_v1.write()), olm="v0").findings[0].id == "olm-absent"
    assert diagnose(read_dump(Scene(tmp_path).write()), olm="v1").findings[0].id == "olm-absent"


@pytest.mark.parametrize(("age", "severity"), [(20, "warning"), (300, "error")])
def test_a_passing_failure_is_an_error_once_it_has_lasted(only_v1, age, severity):
    add_extension(only_v1, "cog", error='cache for catalog "hub" not found', age=age)
    assert only_v1.only("catalog-not-serving").severity == severity


@pytest.mark.parametrize(("seconds", "severity"), [(20, "warning"), (900, "error")])
def test_the_last_write_times_the_failure_of_an_installed_extension(only_v1, seconds, severity):
    extension = only_v1.find(v1.CLUSTER_EXTENSION, "gear")
    extension["status"]["conditions"][0] = progressing("error copying image: i/o timeout")
    extension["metadata"]["managedFields"] = [{"time": ago(9000)}, {"time": ago(seconds)}]
    assert only_v1.only("image-pull-failed").severity == severity


def test_cert_manager_is_the_root_of_pods_that_wait_for_a_certificate(only_v1):
    pod = only_v1.find(kinds.POD, v1.CATALOGD)
    waiting(pod, "ContainerCreating")
    only_v1.warn(pod, "FailedMount", 'secret "catalogd-service-cert-v1.11.0" not found')
    assert "create secret" not in only_v1.only("olm-pod-unready").remedy
    only_v1.remove(only_v1.find(kinds.CRD, v1.CERTIFICATE.resource))
    assert only_v1.only("cert-manager-unavailable").severity == "error"


@pytest.mark.parametrize(("age", "ids"), [(5, []), (300, ["cert-manager-unavailable"])])
def test_a_new_pod_may_wait_for_its_certificate(only_v1, age, ids):
    pod = only_v1.find(kinds.POD, "gear")
    pod["metadata"]["creationTimestamp"] = ago(age)
    waiting(pod, "ContainerCreating", age=age)
    only_v1.warn(pod, "FailedMount", 'secret "gear-operator-service-cert" not found')
    assert only_v1.ids() == ids


def test_a_missing_controller_is_half_an_install_unless_the_engine_is_built_in(only_v1):
    only_v1.remove(*(it for it in only_v1.objects if namespace_of(it) == v1.NAMESPACE))
    only_v1.only("olm-half-installed")
    only_v1.add(kinds.NAMESPACE, v1.NAMESPACE, labels={keys.ENGINE: "1"})
    assert only_v1.ids() == []
    only_v1.add(kinds.LEASE, keys.ENGINE_LEASE, v1.NAMESPACE)
    assert "olmkit engine --olm v1" in only_v1.only("olm-engine-stopped").remedy


@pytest.mark.parametrize(("seconds", "ids"), [(5, []), (300, ["extension-stuck-deleting"])])
def test_a_deletion_is_stuck_only_after_a_while(only_v1, seconds, ids):
    marks = {"deletionTimestamp": ago(seconds), "finalizers": ["example.com/hold"]}
    only_v1.find(v1.CLUSTER_EXTENSION, "gear")["metadata"] |= marks
    assert only_v1.ids() == ids


def test_a_crd_of_v0_is_never_offered_to_an_extension(both, widget):
    error = f"CustomResourceDefinition '{name_of(widget.crd)}' already exists in namespace ''"
    add_extension(both, "cog", error=f"{error} and cannot be managed by operator-controller")
    finding = both.only("object-already-exists")
    assert "widget.v1.0.0, which OLM v0 runs" in finding.message
    assert "managed-by" not in finding.remedy


def test_a_crd_that_v1_has_adopted_is_no_leftover(both, widget):
    both.remove(widget.subscription, widget.csv)
    both.only("uninstall-leftovers")
    widget.crd["metadata"]["labels"] |= v1.owned_by("gear")
    assert both.ids() == []


def test_installed_is_not_healthy_where_the_deployments_cannot_be_seen(only_v1):
    only_v1.objects = [it for it in only_v1.objects if it["kind"] == "ClusterExtension"]
    assert only_v1.report().verdict == "unknown"


def test_a_must_gather_is_read(only_v1, tmp_path):
    wanted = (*v1.KINDS, kinds.DEPLOYMENT, kinds.POD)
    add_extension(only_v1, "cog", error='no bundles found for package "cog"')
    for obj in (it for it in only_v1.objects for kind in wanted if kind.matches(it)):
        where = (
            f"namespaces/{namespace_of(obj)}" if namespace_of(obj) else "cluster-scoped-resources"
        )
        file = tmp_path / "gathered/image" / where / obj["kind"] / f"{name_of(obj)}.yaml"
        file.parent.mkdir(parents=True, exist_ok=True)
        file.write_text(json.dumps(obj))
    report = diagnose(read_dump(tmp_path / "gathered"))
    assert [finding.id for finding in report.findings] == ["no-matching-bundle"]


def test_a_dump_holds_extensions_but_neither_releases_nor_config(only_v1, tmp_path):
    only_v1.add(kinds.SECRET, "sh.helm.release.v1.gear.v1", v1.NAMESPACE, data={"chunk": "hidden"})
    only_v1.find(v1.CLUSTER_EXTENSION, "gear")["spec"]["config"] = {"inline": {"key": "hidden"}}
    path = write_dump(read_dump(only_v1.write()), tmp_path / "dump")
    assert "hidden" not in path.read_text()
    assert diagnose(read_dump(path)).trees == only_v1.report().trees


def test_an_older_dump_of_a_cluster_with_both_keeps_its_verdict(both, tmp_path):
    both.remove_all(*v1.KINDS)
    report = diagnose(read_dump(write_dump(read_dump(both.write()), tmp_path / "dump")))
    assert report.verdict == "healthy"
    assert [finding.id for finding in report.findings] == ["snapshot-incomplete"]


def test_each_further_extension_costs_the_same(tmp_path):
    def calls(size):
        scene = add_v1(Scene(tmp_path))
        for index in range(size):
            add_extension(scene, f"crashing{index}")
            waiting(scene.objects[-1], "CrashLoopBackOff")
            add_extension(scene, f"waiting{index}", error=f'catalog "c{index}" is not being served')
            failed = {"conditions": [progressing("error storing fbc: bad")]}
            scene.add(v1.CLUSTER_CATALOG, f"c{index}", status=failed)
        with cProfile.Profile() as profile:
            assert len(scene.causes()) == 2 * size
        return pstats.Stats(profile).total_calls

    calls(1)  # compiles the patterns
    small, medium, large = map(calls, (10, 20, 30))
    assert large - medium < 1.005 * (medium - small)


async def test_a_live_cluster_with_only_v1(fresh_cluster):
    box = fresh_cluster(engines=["v1"])
    async with Client(box.config) as client:
        assert (await examine(client)).findings == []
        assert [it.id for it in (await examine(client, olm="v0")).findings] == ["olm-absent"]
        catalog = {
            "packageName": "gear",
            "selector": {"matchExpressions": [{"key": "a", "operator": "In"}]},
        }
        spec = {"namespace": "default", "source": {"sourceType": "Catalog", "catalog": catalog}}
        await client.create(v1.CLUSTER_EXTENSION.new("gear", spec=spec))
        waiter = stalls.waiter(client, Scope("default", "gear"), Deadline(60), "v1")
        with pytest.raises(StalledError, match="cannot use the name or the spec of gear"):
            await waiter.watch([Selection.named(v1.CLUSTER_EXTENSION, "gear")], lambda _: "gear")
        assert [it.id for it in (await examine(client)).findings] == ["extension-invalid"]
    async with Client(replace(box.config, user=box.config.user | {"as": "tenant"})) as client:
        unreadable = (await examine(client)).findings[0]
    assert unreadable.message.startswith("Doctor could not see the clusterextensions of")
