"""Catalogs, Subscriptions and upgrades."""

import pytest

from olmkit.api import kinds as olm
from olmkit.kube import kinds
from tests.diagnosis.scenes import Scene, ago, condition, disconnect, waiting

NO = "constraints not satisfiable: "
BY = "referenced by subscription widget, subscription widget exists"
DEMAND = "subscription widget requires widget-index/shop/stable/widget.v1.0.0"
API = "an API with group: g, version: v1, kind: Gear"
NEEDS_API = f"bundle widget.v1.0.0 requires an operator providing {API}"


def down(name):
    return (
        f"error using catalogsource {name}: failed to list bundles: rpc error: code = Unavailable"
    )


@pytest.mark.parametrize(
    ("spec", "said", "correction"),
    [
        (
            {"source": "widget-indx"},
            "from catalog widget-indx in namespace shop",
            '"source":"widget-index"',
        ),
        ({"name": "wdget"}, "in package wdget in the catalog", '"name":"widget"'),
        (
            {"channel": "beta"},
            "in channel beta of package widget in the catalog",
            '"channel":"stable"',
        ),
        (
            {"startingCSV": "widget.v9"},
            "with name widget.v9 in channel stable of package widget in the catalog",
            '"startingCSV":null',
        ),
    ],
)
def test_a_missing_target_is_corrected_until_the_subscription_is(
    scene, widget, spec, said, correction
):
    widget.unresolved(f"{NO}no operators found {said} {BY}")
    sound = dict(widget.subscription["spec"])
    widget.subscription["spec"] |= spec
    assert correction in scene.only("subscription-target-missing").remedy
    widget.subscription["spec"] = sound
    assert scene.ids() == []


def test_a_catalog_in_a_third_namespace_is_invisible(scene, widget):
    scene.operator("gadget", "other")
    widget.unresolved().subscription["spec"] |= {
        "source": "gadget-index",
        "sourceNamespace": "other",
    }
    assert "cannot see" in scene.only("subscription-target-missing").message


def test_the_subscription_at_fault_is_named_and_its_neighbours_are_symptoms(scene, widget):
    said = f"{NO}no operators found in channel beta of package widget in the catalog {BY}"
    widget.unresolved(said).subscription["spec"]["channel"] = "beta"
    scene.operator("gadget").unresolved(said)
    scene.operator("gizmo").installing().complain(
        "ResolutionFailed", "ConstraintsNotSatisfiable", said
    )
    finding = scene.only("subscription-target-missing")
    assert finding.object == "Subscription/shop/widget"
    assert finding.symptoms == ("Subscription/shop/gadget: ResolutionFailed",)
    assert scene.ids("shop", "gadget") == ["subscription-target-missing"]
    assert scene.ids("shop", "gizmo") == []


@pytest.mark.parametrize(
    "places", [("olm", "olm"), ("openshift-operator-lifecycle-manager", "openshift-marketplace")]
)
def test_a_dead_global_catalog_is_a_sibling_to_those_who_do_not_use_it(tmp_path, places):
    scene = Scene(tmp_path, *places)
    scene.operator().unresolved(down(f"{places[1]}/community"), "ErrorPreventedResolution")
    disconnect(scene.global_catalog)
    waiting(scene.global_pod, "ErrImagePull", "x509: certificate signed by unknown authority")
    assert scene.only("sibling-catalog-down").object == f"CatalogSource/{places[1]}/community"
    user = scene.operator("gadget", "other").unresolved()
    user.subscription["spec"] |= {"source": "community", "sourceNamespace": places[1]}
    assert scene.ids() == scene.ids("other") == ["registry-access"]
    assert scene.ids("shop") == ["sibling-catalog-down"]


def test_a_dead_catalog_in_another_namespace_is_out_of_scope(scene, widget):
    gadget = scene.operator("gadget", "other")
    disconnect(gadget.catalog)
    waiting(gadget.catalog_pod, "ErrImagePull", "not found")
    assert (scene.ids(), scene.ids("shop")) == (["catalog-pod-not-serving"], [])


def test_a_catalog_whose_pod_is_starting_is_not_down_yet(scene, widget):
    widget.unresolved(down("shop/widget-index"), "ErrorPreventedResolution")
    disconnect(widget.catalog)
    waiting(widget.catalog_pod, "ContainerCreating", age=10)
    assert (scene.ids(), scene.notes()) == ([], ["install-in-progress"])
    waiting(widget.catalog_pod, "ContainerCreating", age=250)
    scene.only("catalog-pod-not-serving")


def test_a_ready_pod_that_olm_cannot_reach(scene, widget):
    disconnect(widget.unresolved().catalog)
    scene.only("catalog-pod-not-serving")


def test_an_idle_connection_is_not_a_fault(scene, widget):
    widget.catalog["status"]["connectionState"]["lastObservedState"] = "IDLE"
    assert scene.ids() == []


@pytest.mark.parametrize(
    ("said", "id_"),
    [
        (f"{NO}{NEEDS_API}, subscription widget exists, {DEMAND}", "dependency-unsatisfiable"),
        (
            f"{NO}{DEMAND}, bundle widget.v1.0.0 requires an operator with label: gpu",
            "dependency-unsatisfiable",
        ),
        ('no channel heads found in channel "stable" of package "widget"', "catalog-graph-invalid"),
        (
            f"{NO}bundle widget-index/shop/stable/widget.v1.0.0 is deprecated, {DEMAND}",
            "resolution-failed",
        ),
    ],
)
def test_what_the_resolver_says_decides_the_id(scene, widget, said, id_):
    widget.unresolved(said)
    scene.only(id_)


def test_a_requirement_is_quoted_whole_though_it_has_commas(scene, widget):
    widget.unresolved(f"{NO}{NEEDS_API}, {DEMAND}")
    assert (
        "group: g, version: v1, kind: Gear, and no"
        in scene.only("dependency-unsatisfiable").message
    )


def test_the_newer_of_two_subscriptions_to_one_api_is_at_fault(scene, widget):
    ours, theirs = "widget-index/shop/stable/widget.v1.0.0", "@existing/shop//gadget.v1.0.0"
    scene.operator("gadget")
    widget.unresolved(
        f"{NO}subscription gadget requires {theirs}, {DEMAND}, "
        f"{theirs} and {ours} provide Gear (g/v1)"
    )
    assert scene.only("api-owner-conflict").object == "Subscription/shop/widget"


@pytest.mark.parametrize(
    "said",
    [
        down("shop/widget-index"),
        down("shop/deleted-since"),
        f"{NO}{NEEDS_API}, {DEMAND}",
        f"{NO}no operators found from catalog widget-index in namespace shop {BY}",
        f"{NO}no operators found in package widget in the catalog {BY}",
        f"{NO}subscription deleted requires c/n/a/x, bundle x requires an operator with label: y",
        f"{NO}clusterserviceversion widget.v0.9.0 exists and is not referenced by a subscription",
    ],
)
def test_a_complaint_that_has_outlived_its_cause_is_ignored(scene, widget, said):
    widget.complain("ResolutionFailed", "ConstraintsNotSatisfiable", said)
    assert scene.report().findings == []


def test_an_upgrade_on_its_way_is_no_orphan_and_no_fault(scene, widget):
    widget.upgrading().plan["status"]["phase"] = "Installing"
    assert (scene.ids(), scene.notes()) == ([], ["install-in-progress"])


def test_a_stuck_upgrade_holds_up_a_new_subscription_beside_it(scene, widget):
    widget.upgrading().stop_plan("risk of data loss updating")
    scene.operator("gadget").unresolved(widget.conflict)
    assert scene.ids() == scene.ids("shop", "gadget") == ["crd-upgrade-unsafe"]


GEAR = {
    "customresourcedefinitions": {
        "required": [{"name": "gears.g", "version": "v1", "kind": "Gear"}]
    }
}


@pytest.mark.parametrize(
    ("offer", "id_"),
    [
        ({"stable": ["3.0.0", "2.0.0"]}, "no-upgrade-edge"),
        (
            {"stable": ["2.0.0"], "described": {"annotations": {"olm.skipRange": ">1.0.0 <2.0.0"}}},
            "no-upgrade-edge",
        ),
        (
            {"stable": ["2.0.0"], "described": {"annotations": {"olm.skipRange": "<2.0.0"}}},
            "dependency-unsatisfiable",
        ),
        ({"stable": ["2.0.0", "1.0.0"]}, "dependency-unsatisfiable"),
        ({"stable": ["2.0.0"], "described": GEAR}, "dependency-unsatisfiable"),
        ({"stable": ["1.0.0"], "v2": ["2.0.0"]}, "no-upgrade-edge"),
        ({"stable": ["1.0.0"], "v2": ["2.0.0", "1.0.0"], "default": "v2"}, "no-upgrade-edge"),
        ({"stable": ["1.0.0"], "fast": ["1.1.0", "1.0.0"]}, "upgrade-in-other-channel"),
        ({"stable": ["1.0.0"], "alpha": ["2.0.0-rc.1"]}, "upgrade-in-other-channel"),
        ({"stable": ["1.0.0"], "old": ["0.9.0"]}, None),
        ({"stable": ["0.9.0"]}, None),
    ],
)
def test_why_a_newer_version_is_not_offered(scene, widget, offer, id_):
    widget.offer(**offer)
    assert [finding.id for finding in scene.report().findings] == ([id_] if id_ else [])


def test_a_newer_version_is_no_finding_while_something_else_stops_the_resolver(scene, widget):
    widget.offer(stable=["2.0.0", "1.0.0"])
    scene.add(olm.OPERATOR_GROUP, "second", "shop")
    scene.only("multiple-operatorgroups")


def test_two_catalogs_may_offer_one_package(scene, widget):
    status = {"catalogSource": "zoo", "catalogSourceNamespace": "shop", "channels": []}
    scene.add(olm.PACKAGE_MANIFEST, "widget", "shop", status=status)
    widget.offer(stable=["3.0.0"])
    scene.only("no-upgrade-edge")


def test_an_override_lifts_a_blocked_upgrade(scene, widget):
    widget.upgrading().csv["status"] = {
        "phase": "Pending",
        "reason": "OperatorConditionNotUpgradeable",
    }
    spec = {"conditions": [condition("Upgradeable", False, "Migrating")]}
    gate = scene.add(olm.OPERATOR_CONDITION, "widget.v1.0.0", "shop", spec=spec)
    assert scene.only("upgrade-blocked-by-condition").severity == "warning"
    gate["spec"]["overrides"] = [condition("Upgradeable")]
    assert scene.ids() == []


def test_a_silent_stall_is_an_error_by_the_dumps_own_clock(scene, widget):
    widget.unresolved()
    assert (scene.ids(), scene.notes()) == ([], ["install-in-progress"])
    scene.add(kinds.EVENT, "later", "olm", lastTimestamp=ago(-3600))
    scene.only("install-stalled")
