"""One plan for a namespace: what an approval for one operator does to the others."""

import json

import pytest

from olmkit.api import installplan, keys
from olmkit.api import kinds as olm
from olmkit.errors import OlmkitError
from olmkit.kube import kinds
from olmkit.objects import name_of
from olmkit.operators.v0 import listing, state
from olmkit.operators.v0.approval import neighbours
from olmkit.operators.v0.packages import PackageQuery
from olmkit.operators.v0.subscribe import install_package
from tests.operators.lab import ids

MOVES, NEEDED = "plan-moves-neighbour", "pinned-operator-needed"
HELD, HOLDS = "pinned-operator-held-back", "plan-holds-other-operators"


def properties(csv, requires):
    """`requires` maps a CSV to the package that it needs, with a range."""
    package, _, version = csv.partition(".v")
    listed = [{"type": "olm.package", "value": {"packageName": package, "version": version}}]
    if csv in requires:
        value = dict(zip(("packageName", "versionRange"), requires[csv].split(), strict=True))
        listed.append({"type": "olm.package.required", "value": value})
    return json.dumps({"properties": listed})


def decide(neighbour, *, requires=None, **options):
    """Packages a and b are at 1.0.0, and their plan holds 2.0.0. It may bring c along."""
    requires = requires or {}
    objects, planned = [], ["a.v2.0.0", "b.v2.0.0"]
    for package, approval in {"a": "Manual", "b": neighbour}.items():
        if approval == "removed":
            continue
        old, pinned = f"{package}.v1.0.0", approval == "pinned"
        objects += [
            olm.CSV.new(
                old, metadata={"annotations": {keys.PROPERTIES: properties(old, requires)}}
            ),
            olm.SUBSCRIPTION.new(
                package,
                metadata={"annotations": {keys.PINNED: "true"} if pinned else {}},
                spec={"name": package, "installPlanApproval": "Manual" if pinned else approval},
                status={"installedCSV": old, "currentCSV": f"{package}.v2.0.0"},
            ),
        ]
    planned += ["c.v1.0.0"] if any(it.startswith("c ") for it in requires.values()) else []
    status = {
        "bundleLookups": [
            {"identifier": it, "properties": properties(it, requires)} for it in planned
        ],
        "plan": [{"resolving": "c.v1.0.0", "resource": {"kind": "Subscription"}}],
    }
    plan = olm.INSTALL_PLAN.new("p", spec={"clusterServiceVersionNames": planned}, status=status)
    approval = neighbours.approval(plan, state.Operator.among(objects, "a", ""), **options)
    return "".join(name[0] for name in approval.csvs), ids(approval)


@pytest.mark.parametrize(
    ("neighbour", "options", "installed", "found"),
    [
        ("Automatic", {}, "ab", [HOLDS]),
        ("Manual", {}, "ab", [MOVES]),
        ("Manual", {"alone": True}, "a", [HELD]),
        ("Manual", {"alone": True, "ignore": [MOVES]}, "ab", [MOVES]),
        ("Manual", {"alone": True, "requires": {"a.v2.0.0": "b >=2.0.0"}}, "ab", [MOVES]),
        ("Manual", {"alone": True, "along": ["b.v2.0.0"]}, "ab", []),
        ("pinned", {"along": ["b.v2.0.0"], "requires": {"a.v2.0.0": "b >=2.0.0"}}, "ab", []),
        ("pinned", {"ignore": [MOVES]}, "a", [HELD]),
        ("pinned", {"requires": {"a.v2.0.0": "b >=1.0.0"}}, "a", [HELD]),
        ("pinned", {"requires": {"a.v2.0.0": "b >=2.0.0"}}, "a", [NEEDED]),
        ("pinned", {"requires": {"b.v1.0.0": "a <2.0.0"}}, "a", [NEEDED]),
        ("pinned", {"requires": {"b.v2.0.0": "c >=1.0.0"}}, "a", [HELD]),
        ("pinned", {"requires": {"a.v2.0.0": "c >=1.0.0"}}, "ac", [HELD, HOLDS]),
        ("removed", {"requires": {"b.v2.0.0": "c >=1.0.0"}}, "a", []),
    ],
)
def test_an_approval_moves_only_what_may_move(neighbour, options, installed, found):
    assert decide(neighbour, **options) == (installed, found)


async def two_waiting(lab, **of_second):
    """Two Manual operators at 1.0.0, and one plan that would take both to 1.1.0."""
    other = lab.beside()
    first = [it.bundle("1.0.0") for it in (lab, other)]
    await lab.publish(*first)
    for it in (lab, other):
        await it.subscribe("1.0.0", approval="Manual")
    second = other.bundle("1.1.0", replaces="1.0.0", **of_second)
    await lab.publish(*first, lab.bundle("1.1.0", replaces="1.0.0"), second)
    assert other.name("1.1.0") in installplan.csv_names(await lab.waiting_plan("1.1.0"))
    await other.waiting_plan("1.1.0")
    return other


@pytest.mark.slow
async def test_manual_neighbours_move_one_at_a_time(lab):
    other = await two_waiting(lab)
    with pytest.raises(OlmkitError, match=other.package) as refusal:
        await lab.follow()
    assert ids(refusal.value) == [MOVES]
    assert "--yes" in lab.cli("approve", lab.package, expect=2)["error"]
    assert await lab.running() == {"1.0.0": "Succeeded"}

    (held,) = lab.cli("approve", lab.package, "--yes")["findings"]
    assert held["id"] == HELD
    assert f"--kubeconfig={lab.kubeconfig}" in held["remedy"]
    assert await lab.running() == {"1.1.0": "Succeeded"}
    assert listing.describe(await other.operator()).upgrade == other.name("1.1.0")
    lab.cli("approve", other.package, expect=2)
    assert await other.running() == {"1.0.0": "Succeeded"}
    assert other.name("1.1.0") in json.dumps(lab.cli("approve", other.package, "--yes")["changes"])
    assert await other.running() == {"1.1.0": "Succeeded"}


@pytest.mark.slow
async def test_several_packages_are_approved_by_their_one_plan(lab):
    other = await two_waiting(lab)
    shared = name_of(await lab.waiting_plan("1.1.0"))
    shown = lab.cli_text("approve", lab.package, other.package, "--dry-run").stdout
    assert shown.count(f"InstallPlan {shared}") == 1
    assert shown.count("stay the same") == 2
    assert "operator-not-installed" in ids(lab.cli("approve", lab.package, "no", "-y", expect=1))
    assert await lab.running() == {"1.0.0": "Succeeded"}

    document = lab.cli("approve", lab.package, other.package, "--yes")
    assert ids(document) == []
    assert [(it["csv"], it["plan"], it["approved"]) for it in document["results"]] == [
        (it.name("1.1.0"), shared, True) for it in (lab, other)
    ]
    assert [await it.running() for it in (lab, other)] == [{"1.1.0": "Succeeded"}] * 2


@pytest.mark.slow
async def test_a_failure_does_not_hide_what_was_approved(lab):
    other = await two_waiting(lab, modes=["AllNamespaces"])
    ignoring = "--ignore", "install-mode-unsupported"
    document = lab.cli("approve", lab.package, other.package, "--yes", *ignoring, expect=1)
    first, second = document["results"]
    assert (first["package"], first["approved"]) == (lab.package, True)
    assert (second["approved"], second["passed"], document["passed"]) == (True, False, False)
    assert "install-mode-unsupported" in ids(document)


@pytest.mark.slow
async def test_a_plan_that_holds_a_removed_operator_is_replaced(lab):
    other = await two_waiting(lab)
    shared = await lab.waiting_plan("1.1.0")
    await other.cleanup()
    result = lab.cli("approve", lab.package, "--yes")
    assert ids(result) == ["plan-outdated"]
    assert other.package not in json.dumps(result["changes"])
    assert (await lab.running(), await other.running()) == ({"1.1.0": "Succeeded"}, {})
    assert not await lab.get(olm.INSTALL_PLAN, name_of(shared))


async def test_a_pinned_operator_that_the_new_one_needs_stops_its_install(lab):
    user, gadget = lab.beside(), lab.crd("Gadget")
    newer = lab.bundle("1.1.0", replaces="1.0.0", crds=[lab.crd(), gadget])
    await lab.publish(lab.bundle("1.0.0"), newer, user.bundle("1.0.0", requires=[gadget]))
    await lab.call(install_package, PackageQuery(lab.package, version="1.0.0"))
    await lab.waiting_plan("1.1.0")
    with pytest.raises(OlmkitError) as refusal:
        await user.call(install_package, PackageQuery(user.package))
    assert ids(refusal.value) == [NEEDED]
    assert (await lab.running(), await user.running()) == ({"1.0.0": "Succeeded"}, {})


async def test_a_review_names_the_role_of_a_binding_and_how_far_rights_reach(lab):
    account = {"kind": "ServiceAccount", "name": f"{lab.package}-operator", "namespace": "shop"}
    admin = {"apiGroup": kinds.ROLE.group, "kind": "ClusterRole", "name": "cluster-admin"}
    binding = kinds.CLUSTER_ROLE_BINDING.new(lab.package, roleRef=admin, subjects=[account])
    await lab.publish(lab.bundle("1.0.0", binding))
    await lab.client.apply(olm.OPERATOR_GROUP.new("all", lab.namespace, spec={}))
    spec = {"name": lab.package, "source": "store", "sourceNamespace": lab.namespace}
    manual = spec | {"installPlanApproval": "Manual"}
    await lab.client.apply(olm.SUBSCRIPTION.new(lab.package, lab.namespace, spec=manual))
    await lab.waiting_plan("1.0.0")
    (finding,) = lab.cli("approve", lab.package, "--dry-run")["findings"]
    assert (finding["id"], finding["severity"]) == ("permissions-added", "warning")
    assert "bound to ClusterRole cluster-admin" in finding["evidence"][-1]
    assert "configmaps" in finding["evidence"][0]
    assert all(line.endswith("cluster-wide") for line in finding["evidence"])
