"""Pins are no fault, and remedies respect Git and a vendor's bundle."""

import re

import pytest

from olmkit.api import keys, pins, v1
from olmkit.api import kinds as olm
from olmkit.diagnosis import gitops
from olmkit.diagnosis.diagnose import diagnose
from olmkit.diagnosis.snapshot.dump import read_dump
from olmkit.findings.remedy import Command, PublisherFix
from olmkit.kube import kinds
from olmkit.objects import name_of
from tests.diagnosis.faults import pod_of
from tests.diagnosis.scenes import waiting
from tests.diagnosis.test_v1 import RECORDED
from tests.support import SHARED

RECORDINGS = [*sorted(SHARED.glob("incidents/*/cluster")), *sorted(RECORDED.glob("*.json"))]
IN_GIT = (olm.SUBSCRIPTION, olm.OPERATOR_GROUP, olm.CATALOG_SOURCE, kinds.NAMESPACE, *v1.KINDS)
FLUX = {"kustomize.toolkit.fluxcd.io/name": "apps", "kustomize.toolkit.fluxcd.io/namespace": "flux"}
INSTANCE = {"app.kubernetes.io/instance": "apps"}
TRACKED = "apps:operators.coreos.com/Subscription:shop/widget"


def by(manager):
    return {"managedFields": [{"manager": manager}]}


@pytest.mark.parametrize(
    ("kind", "metadata", "manager"),
    [
        (
            olm.SUBSCRIPTION,
            {"annotations": {gitops.TRACKING_ID: TRACKED}},
            "Argo CD application apps",
        ),
        (olm.CSV, {"annotations": {gitops.TRACKING_ID: TRACKED}}, ""),
        (olm.SUBSCRIPTION, {"labels": INSTANCE}, "Argo CD application apps"),
        (olm.SUBSCRIPTION, {"labels": INSTANCE | {"app.kubernetes.io/managed-by": "Helm"}}, ""),
        (kinds.DEPLOYMENT, {"labels": INSTANCE}, ""),
        (
            kinds.DEPLOYMENT,
            {"labels": INSTANCE} | by("argocd-controller"),
            "Argo CD application apps",
        ),
        (kinds.CRD, by("argocd-controller"), "an Argo CD application"),
        (kinds.CRD, {"labels": FLUX}, "Flux Kustomization flux/apps"),
        (kinds.POD, {"labels": FLUX, "ownerReferences": [{"kind": "CatalogSource"}]}, ""),
        (kinds.CRD, {"labels": {"helm.toolkit.fluxcd.io/name": "apps"}}, "Flux HelmRelease apps"),
        (kinds.CRD, by("kustomize-controller"), "a Flux Kustomization"),
        (olm.SUBSCRIPTION, by("kubectl"), ""),
    ],
)
def test_who_manages_an_object(scene, kind, metadata, manager):
    scene.objects.append(kind.new("widget", "shop", metadata=metadata))
    kept = read_dump(scene.write()).get(kind, "widget", "shop" if kind.namespaced else "")
    assert gitops.manager_of(kept) == manager


@pytest.mark.parametrize("path", RECORDINGS, ids=lambda path: "/".join(path.parts[-2:]))
def test_no_recorded_remedy_changes_what_is_in_git_or_edits_a_bundle(path):
    snapshot = read_dump(path)
    plain = diagnose(snapshot).findings
    for obj in (obj for kind in IN_GIT for obj in snapshot.all(kind)):
        obj["metadata"]["labels"] = obj["metadata"].get("labels", {}) | FLUX
    resources = "|".join(kind.name.lower() for kind in IN_GIT)
    write = re.compile(rf"\b(delete|patch|label|annotate|edit) \S*({resources})\b(?!.*=status)")
    write = re.compile(rf"kubectl .*{write.pattern}|olmkit (cleanup|upgrade)")
    for before, after in zip(plain, diagnose(snapshot).findings, strict=True):
        assert not write.search(after.remedy)
        assert not write.search(before.remedy) or "Flux Kustomization flux/apps" in after.remedy
        assert not any(isinstance(step, PublisherFix) for step in before.fix)
        assert not re.search(
            r"[Pp]ublish\b|\bPush\b|Correct the bundle|patch csv/\S+ --type", before.remedy
        )


def test_what_depends_on_a_change_in_git_waits_for_it(scene, widget):
    widget.fail("InterOperatorGroupOwnerConflict")
    widget.subscription["metadata"]["annotations"] = {gitops.TRACKING_ID: TRACKED}
    finding = scene.only("api-owner-conflict")
    assert "Argo CD application apps, so make the change in Git: remove it." in finding.remedy
    assert [it.is_disabled for it in finding.fix if isinstance(it, Command)] == [True]


def test_the_group_in_git_is_the_one_to_keep(scene, widget):
    scene.add(olm.OPERATOR_GROUP, "declared", "shop", age=1, labels=FLUX)
    assert "delete operatorgroup/group" in scene.only("multiple-operatorgroups").remedy


def test_an_administrator_can_roll_back_and_an_author_fixes_the_bundle(scene, widget):
    widget.csv["spec"]["replaces"] = "widget.v0.9.0"
    pod_of(widget.csv)["containers"][0]["name"] = "widget-operator"
    waiting(widget.installing().pod, "ErrImagePull", "not found")
    remedy = scene.only("operator-pod-unready").remedy
    assert "# olmkit upgrade widget -n shop --to widget.v0.9.0 --allow-downgrade" in remedy
    assert "patch csv" not in remedy
    widget.catalog["metadata"]["name"] = widget.subscription["spec"]["source"] = "olmkit-widget"
    remedy = scene.only("operator-pod-unready").remedy
    assert ("# Push " in remedy, "patch csv" in remedy, "roll back" in remedy) == (
        True,
        True,
        False,
    )


def await_approval(scene, *operators):
    names = [f"{it.package}.v2.0.0" for it in operators]
    spec = {"clusterServiceVersionNames": names, "approval": "Manual"}
    scene.add(
        olm.INSTALL_PLAN, "next", "shop", age=9, spec=spec, status={"phase": "RequiresApproval"}
    )
    for operator, name in zip(operators, names, strict=True):
        operator.subscription["status"] |= {"state": "UpgradePending", "currentCSV": name}
    operators[0].subscription["spec"]["installPlanApproval"] = "Manual"


def test_a_pin_is_no_warning_until_it_holds_back_a_neighbour(scene, widget):
    await_approval(scene, widget)
    widget.subscription["spec"]["startingCSV"] = name_of(widget.csv)  # as OpenShift's console does
    assert f"widget {keys.PINNED}=true" in scene.only("approval-pending").remedy
    widget.subscription["metadata"]["annotations"] = {keys.PINNED: "true"}
    assert (scene.ids(), scene.notes()) == ([], ["operator-pinned"])
    assert scene.report().trees[0].is_healthy
    await_approval(scene, widget, scene.operator("gear"))
    assert "olmkit approve gear" in scene.only("approval-pending").remedy


def test_a_pinned_operator_needs_no_edge(scene, widget):
    widget.offer(stable=["3.0.0"])
    widget.subscription["spec"] |= {"installPlanApproval": "Manual", "startingCSV": "widget.v1.0.0"}
    assert scene.ids() == ["no-upgrade-edge"]
    widget.subscription["metadata"]["annotations"] = {keys.PINNED: "true"}
    assert (scene.ids(), scene.notes()) == ([], ["no-upgrade-edge"])


def test_an_unfinished_rollback_explains_the_missing_csv(scene, widget):
    scene.remove(widget.csv)
    assert scene.ids() == ["csv-missing"]
    record = pins.Rollback("widget.v1.0.0", "widget.v0.9.0", "stable", was_pinned=False)
    widget.subscription["metadata"]["annotations"] = record.annotation()
    assert scene.ids() == ["rollback-unfinished"]
