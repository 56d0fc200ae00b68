"""Reading CSVs, Subscriptions, InstallPlans and OLM's marks on other objects."""

import json
import random

import pytest

from olmkit import objects
from olmkit.api import csv as csvs
from olmkit.api import installplan, keys, kinds, subscription
from olmkit.objects import name_of

PROPERTIES = json.dumps(
    {"properties": [{"type": "olm.package", "value": {"packageName": "noted"}}]}
)
LABEL = {keys.component_label("labelled.io", "home"): ""}


def csv(name, replaces=None, **metadata):
    return kinds.CSV.new(name, "home", metadata=metadata, spec={"replaces": replaces})


def subscribed(**status):
    return kinds.SUBSCRIPTION.new("any", "home", spec={"name": "subscribed"}, status=status)


@pytest.mark.parametrize(
    ("obj", "status", "expected"),
    [
        (
            csv("a.v1", annotations={keys.PROPERTIES: PROPERTIES}),
            {"currentCSV": "a.v1"},
            "subscribed",
        ),
        (csv("a.v1"), {"installedCSV": "a.v1", "currentCSV": "a.v2"}, "subscribed"),
        (csv("a.v1", annotations={keys.PROPERTIES: PROPERTIES}, labels=LABEL), {}, "noted"),
        (csv("a.v1", annotations={keys.PROPERTIES: "{"}, labels=LABEL), {}, "labelled.io"),
        (csv("a.v1", labels={keys.component_label("b", "elsewhere"): ""}), {}, "a"),
        (csv("a.1.0.0"), {"installedCSV": "b.v1"}, "a"),
        (csv("packageserver"), {}, ""),
    ],
)
def test_a_package_comes_from_the_best_evidence(obj, status, expected):
    assert csvs.package(obj, [subscribed(**status)]) == expected


@pytest.mark.parametrize(
    ("links", "earlier", "later", "newest"),
    [
        ({"a": None, "b": "a", "c": "b", "d": "c"}, "a", "cd", "d"),
        ({"b": "gone"}, "", "", "b"),
        ({"a": "b", "b": "a"}, "a", "a", ""),
        ({"b": "b"}, "", "", ""),
    ],
)
def test_lineage_follows_replaces_and_ends_in_a_cycle(links, earlier, later, newest):
    every = {name: csv(name, replaces) for name, replaces in links.items()}
    assert "".join(map(name_of, csvs.predecessors(every["b"], every.values()))) == earlier
    assert "".join(map(name_of, csvs.successors(every["b"], every.values()))) == later
    assert name_of(csvs.newest(list(every.values())) or {}) == newest


@pytest.mark.parametrize(
    ("name", "selector", "changed"),
    [
        ("a", {"matchLabels": {"app": "a"}, "matchExpressions": []}, []),
        ("a", {"matchLabels": {"app": "b"}}, ["a"]),
        ("b", {"matchLabels": {"app": "b"}}, []),
    ],
)
def test_a_selector_changes_only_under_the_same_name(name, selector, changed):
    old, new = (
        {"spec": {"install": {"spec": {"deployments": [{"name": n, "spec": {"selector": s}}]}}}}
        for n, s in (("a", {"matchLabels": {"app": "a"}}), (name, selector))
    )
    assert [found[0] for found in csvs.changed_selectors(old, new)] == changed


@pytest.mark.parametrize("absent", [None, {}, {"spec": None, "status": None}])
def test_what_is_absent_reads_as_empty(absent):
    assert (subscription.catalog(absent), subscription.csv_names(absent)) == (("", ""), [])
    assert (installplan.steps(absent), installplan.generation(absent)) == ([], 0)
    assert not subscription.is_manual(absent)
    assert not installplan.awaits_approval(absent)
    assert (csvs.version(absent), objects.uid_of(absent)) == (None, "")


@pytest.mark.parametrize(
    ("approval", "annotations", "expected"),
    [
        ("Manual", {keys.PINNED: ""}, True),
        ("Automatic", {keys.PINNED: ""}, False),
        ("Manual", {}, False),
    ],
)
def test_a_pin_holds_only_on_a_manual_subscription(approval, annotations, expected):
    obj = {"metadata": {"annotations": annotations}, "spec": {"installPlanApproval": approval}}
    assert subscription.is_pinned(obj) is expected


@pytest.mark.parametrize(
    ("phase", "approved", "expected"),
    [
        ("RequiresApproval", False, True),
        ("RequiresApproval", True, False),
        ("Failed", False, False),
    ],
)
def test_a_plan_awaits_approval(phase, approved, expected):
    plan = {"spec": {"approved": approved}, "status": {"phase": phase}}
    assert installplan.awaits_approval(plan) is expected


@pytest.mark.parametrize(
    ("conditions", "resolving", "expected"),
    [([{}], "b", True), ([{}], "a", False), ([], "b", False)],
)
def test_a_plan_is_unpacking_until_each_bundle_has_steps(conditions, resolving, expected):
    lookups = [{"identifier": "a", "conditions": conditions}]
    plan = {"status": {"bundleLookups": lookups, "plan": [{"resolving": resolving}]}}
    assert installplan.is_unpacking(plan) is expected


@pytest.mark.parametrize(
    ("config", "expected"),
    [(None, False), ({}, False), ({"metadata": {"annotations": {"olmkit.engine": "1"}}}, True)],
)
def test_the_engine_marks_its_olmconfig(config, expected):
    assert keys.is_builtin_engine(config) is expected


@pytest.mark.parametrize(
    ("kind", "typed", "supported"),
    [("Role", True, True), ("PriorityClass", False, True), ("Deployment", False, False)],
)
def test_olm_installs_only_some_kinds(kind, typed, supported):
    assert (kind in kinds.TYPED, kind in kinds.SUPPORTED) == (typed, supported)


@pytest.mark.parametrize(("uids", "expected"), [("", False), ("a", True), ("ac", False)])
def test_a_dependent_goes_only_with_all_of_its_owners(uids, expected):
    obj = {"metadata": {"ownerReferences": [{"uid": uid} for uid in uids]}}
    assert objects.is_dependent(obj, {"a", "b"}) is expected


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("", True),
        ("catalog=a,tier", True),
        ("catalog != a", False),
        ("catalog in (b, a), !other", True),
        ("tier notin (1)", False),
    ],
)
def test_a_selector_selects(text, expected):
    assert objects.selects(objects.parse_selector(text), {"catalog": "a", "tier": "1"}) is expected


def test_any_text_is_a_selector_or_is_refused():
    chance, outcomes = random.Random(0), set()
    for _ in range(2000):
        text = "".join(chance.choices([*"ab!=,() ", " in ", " notin "], k=chance.randint(1, 8)))
        try:
            outcomes.add(objects.selects(objects.parse_selector(text), {"a": "b"}))
        except ValueError:
            outcomes.add("refused")
    assert outcomes == {True, False, "refused"}
