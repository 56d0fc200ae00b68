"""The pure rules, each as a table of cluster states and verdicts."""

import pytest

from olmkit.api import keys
from olmkit.api import kinds as olm
from olmkit.bundle.load import load_bundle
from olmkit.findings import Finding
from olmkit.kube import kinds
from olmkit.objects import Ref
from olmkit.operators import locate
from olmkit.operators.publish import catalog_pod, serving
from olmkit.operators.v0 import ownership, state
from olmkit.operators.v0.actions import (
    Approve,
    Done,
    Goal,
    OffPath,
    Replan,
    RetryResolution,
    Wait,
    next_action,
    stale_plans,
)
from olmkit.operators.v0.approval import review
from tests import builders

V1, V2, V3 = "widget.v1.0.0", "widget.v2.0.0", "widget.v3.0.0"


def subscription(current=None, installed=None, package="widget", plan=None):
    status = {"currentCSV": current, "installedCSV": installed, "installPlanRef": {"name": plan}}
    spec = {"name": package, "source": "ours", "sourceNamespace": "shop"}
    return olm.SUBSCRIPTION.new(package, "shop", spec=spec, status=status)


def csv(name, phase="Succeeded", replaces=None, **metadata):
    spec, status = {"replaces": replaces}, {"phase": phase}
    return olm.CSV.new(name, "shop", metadata=metadata, spec=spec, status=status)


def plan(name, phase="RequiresApproval", source="ours", uid="new"):
    spec = {"clusterServiceVersionNames": [name], "approved": phase != "RequiresApproval"}
    steps = [{"resolving": name, "resource": {"sourceName": source}}]
    status = {"phase": phase, "plan": steps}
    return olm.INSTALL_PLAN.new(uid, "shop", metadata={"uid": uid}, spec=spec, status=status)


def operator(*objects):
    return state.Operator.among(objects, "widget", "shop")


@pytest.mark.parametrize(
    ("objects", "action"),
    [
        ([subscription()], Wait),
        ([subscription(V2), plan(V2)], Approve),
        ([subscription(V2), plan(V2, "Installing")], Wait),
        ([subscription(V2), plan(V2, "Failed")], Wait),  # for the diagnosis to explain
        ([subscription(V2), plan(V2, "Failed", uid="old")], Replan),
        ([subscription(V2), plan(V2, source="theirs")], Replan),
        ([subscription(V2)], Replan),
        ([subscription(V1), plan(V1)], Approve),
        ([subscription(V3, V1), csv(V1), plan(V3)], OffPath),
        ([subscription(V2, V1), csv(V1, "Installing"), plan(V2)], Wait),
        ([subscription(), csv(V1)], Replan),
        ([subscription(), csv(V2, "Pending"), plan(V2, "Installing")], Wait),
        ([subscription(V2, V2), csv(V1, "Replacing"), csv(V2, replaces=V1)], Wait),
        ([subscription(V2, V1), csv(V2)], Wait),
        ([subscription(V2, V2), csv(V2)], Done),
        ([subscription(V3, V2), csv(V2), plan(V3)], Done),
    ],
)
def test_the_next_action_follows_from_the_state(objects, action):
    assert isinstance(next_action(operator(*objects), Goal(V2, {V1}, {"old"})), action)


@pytest.mark.parametrize(("blamed", "action"), [(V1, RetryResolution), (V2, Wait)])
def test_resolution_is_retried_when_its_failure_names_a_csv_that_has_gone(blamed, action):
    stalled = subscription(V2, V2)
    message = f"@existing/shop//{blamed} and @existing/shop//{V2} provide Widget"
    stalled["status"]["conditions"] = [{"type": "ResolutionFailed", "message": message}]
    assert isinstance(next_action(operator(stalled, csv(V2)), Goal(V3)), action)


def test_a_plan_is_not_approved_until_its_bundles_are_unpacked():
    waiting = plan(V2)
    waiting["status"]["bundleLookups"] = [{"identifier": V3, "conditions": [{"type": "Pending"}]}]
    assert isinstance(next_action(operator(subscription(V2), waiting), Goal(V2)), Wait)


def test_a_plan_that_still_retries_is_discarded_with_its_csv():
    retrying = plan(V2, "Installing")
    failing = operator(subscription(V2, V2), retrying)
    goal = Goal(V2, stale=stale_plans(failing, catalog_changes=True, deleted=[V2]))
    assert next_action(failing, goal) == Replan(None, [retrying])


def test_a_plan_that_a_neighbour_awaits_is_never_discarded():
    objects = subscription(V2, V1), csv(V1), plan(V2, uid="old")
    goal, neighbour = Goal(V2, stale={"old"}), subscription(package="gadget", plan="old")
    assert next_action(operator(*objects), goal) == Replan(V1, [objects[2]])
    assert next_action(operator(*objects, neighbour), goal) == Replan(V1, [])


def role(*owners, name="role", kind=kinds.ROLE, marked=None):
    references = [{"kind": it.split("/")[0], "name": it.split("/")[1]} for it in owners]
    return kind.new(name, "shop", metadata={"ownerReferences": references, "labels": marked})


@pytest.mark.parametrize(
    ("obj", "is_owned"),
    [
        (role(f"ClusterServiceVersion/{V1}"), True),
        (role("ClusterServiceVersion/widget.v0.9.0"), True),
        (role(f"ClusterServiceVersion/{V1}", "ClusterServiceVersion/gadget.v1"), False),
        (role("ClusterServiceVersion/widget-pro.v1"), False),
        (role(f"Deployment/{V1}"), False),
        (role(kind=kinds.CLUSTER_ROLE, marked=keys.owned_by(V1, "shop")), True),
        (role(kind=kinds.CLUSTER_ROLE, marked=keys.owned_by(V1, "elsewhere")), False),
        (role(marked={"operators.coreos.com/widget.shop": ""}), False),
        (role(name=V1), False),
    ],
)
def test_only_what_olm_made_for_the_operator_alone_is_owned(obj, is_owned):
    assert ownership.is_owned(obj, operator(csv(V1)), {V1}) is is_owned


def source(name, publisher=None, **metadata):
    return olm.CATALOG_SOURCE.new(name, "shop", metadata=metadata, spec={"publisher": publisher})


@pytest.mark.parametrize(
    ("obj", "is_own"),
    [
        (source("olmkit-widget", labels={"olmkit.catalog": "olmkit-widget"}), True),
        (source("olmkit-widget"), False),
        (source("olmkit-gadget", labels={"olmkit.catalog": "olmkit-gadget"}), False),
        (source("widget-catalog", "operator-sdk", annotations={catalog_pod.SDK_IMAGE: "x"}), True),
        (source("widget-catalog", "Acme", annotations={catalog_pod.SDK_IMAGE: "x"}), False),
        (source("ours"), False),
    ],
)
def test_only_a_catalog_made_for_the_operator_is_its_own(obj, is_own):
    assert ownership.is_own_catalog(obj, operator(subscription())) is is_own


def test_a_required_crd_is_never_owned_whatever_its_labels():
    needed = builders.crd("Gadget")
    needed["metadata"]["labels"] = {"operators.coreos.com/widget.shop": ""}
    installed = builders.csv(owns=[builders.crd()], requires=[needed])
    found = ownership.History.of(operator(installed), {V1}).owned_crds([builders.crd(), needed])
    assert found == [builders.crd()]


def test_every_package_gets_a_catalog_name_of_its_own_that_fits_a_service():
    packages = ["widget", "Widget", "wid.get", "wid-get", "w" * 63, "w" * 62]
    names = set(map(serving.source_name, packages))
    assert len(names) == len(packages)
    assert all(len(f"{name}-0123456789") <= 63 and name == name.lower() for name in names)


def test_openshift_chooses_the_catalog_pods_user():
    def context(**annotations):
        namespace = kinds.NAMESPACE.new("shop", metadata={"annotations": annotations})
        deployment, *_ = catalog_pod.server_objects(
            "x", namespace, [], {}, catalog_pod.PodOptions()
        )
        return deployment["spec"]["template"]["spec"]["securityContext"]

    assert "runAsUser" in context()
    assert "runAsUser" not in context(**{"openshift.io/sa.scc.uid-range": "1000/10"})


def test_pod_options_carry_over_from_the_last_catalog():
    last = source("x", annotations={catalog_pod.POD_OPTIONS: '{"image": "a", "pull_secret": "b"}'})
    merged = catalog_pod.PodOptions(image="c").over(catalog_pod.PodOptions.of(last))
    assert merged == catalog_pod.PodOptions(image="c", pull_secret="b")


PLAN, CSV = Ref.to("InstallPlan", "a", "shop"), Ref.to(olm.CSV.name, V1, "shop")
GADGETS = Ref.to(kinds.CRD.name, "gadgets.example.com")
DEPLOYMENT = Ref.to("Deployment", "widget-operator", "shop")


def failure(id_, about, *related, **fields):
    """Its message names a manifest, to show that messages are not read."""
    return Finding(id_, "error", "widgets.example.com", about, related=related, **fields)


@pytest.mark.parametrize(
    ("finding", "file", "line"),
    [
        (
            failure("crd-rejected", PLAN, GADGETS, evidence=["spec.scope: Required"]),
            "gadgets",
            "scope:",
        ),
        (
            failure("crd-rejected", GADGETS, evidence=["no matches for kind"]),
            "gadgets",
            "apiVersion:",
        ),
        (
            failure("bundle-api-missing", PLAN, Ref.to("ServiceMonitor", "metrics")),
            "metrics",
            "apiVersion:",
        ),
        (failure("immutable-selector", DEPLOYMENT), V1, "selector:"),
        (failure("immutable-selector", CSV, DEPLOYMENT), V1, "selector:"),
        (
            failure("csv-requirements-not-met", CSV, field=("spec", "minKubeVersion")),
            V1,
            "minKubeVersion:",
        ),
        (failure("csv-requirements-not-met", Ref.to(olm.CSV.name, "other.v1")), None, None),
        (failure("crd-rejected", PLAN, Ref.to(kinds.CRD.name, "others.example.com")), None, None),
        (failure("sibling-catalog-down", Ref.to("CatalogSource", "hub", "olm")), None, None),
    ],
)
def test_a_finding_gets_the_file_and_line_of_its_manifest(tmp_path, finding, file, line):
    crds = [builders.crd(), builders.crd("Gadget")]
    monitor = {"apiVersion": "m.test/v1", "kind": "ServiceMonitor", "metadata": {"name": "metrics"}}
    bundle = load_bundle(builders.write_bundle(tmp_path, builders.csv(owns=crds), *crds, monitor))
    located = locate.locate(finding, [bundle])
    if file:
        (path,) = tmp_path.glob(f"manifests/{file}.*")
        assert located.file == str(path)
        assert path.read_text().splitlines()[located.line - 1].strip().startswith(line)
    else:
        assert located.file is None


def test_a_manifest_that_two_bundles_have_is_located_in_the_related_one(tmp_path):
    crd = builders.crd("Gadget")
    old, new = (
        load_bundle(builders.write_bundle(tmp_path / it, builders.csv(version=it, owns=[crd]), crd))
        for it in ("1.0.0", "2.0.0")
    )
    located = locate.locate(failure("crd-rejected", PLAN, GADGETS, CSV), [new, old])
    assert located.file == old.crds[0].file


def test_a_review_names_new_images_only():
    old, new = builders.csv(), builders.csv(version="2.0.0", image="example.com/new")
    assert list(review.csv_differences(old, new)) == [f"replaces {V1}", "runs example.com/new"]
    assert list(review.csv_differences(old, old)) == [f"replaces {V1}"]
