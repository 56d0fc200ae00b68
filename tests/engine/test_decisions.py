"""The engine's pure decisions."""

from datetime import UTC, datetime, timedelta

import pytest

from olmkit.api import rbac
from olmkit.api.conditions import not_upgradeable
from olmkit.engine.runtime.writer import satisfies
from olmkit.engine.v0 import meta, schemas
from olmkit.engine.v0.csvs import certificates, deployments, phases
from olmkit.engine.v0.csvs.phases import Facts, InstallProblem, State
from olmkit.engine.v0.csvs.requirements import kube_version
from olmkit.engine.v0.groups import rules
from tests import builders

WAITING, DRIFTED, LATE = (
    InstallProblem(sort, "why") for sort in ("waiting", "drifted", "timed out")
)


@pytest.mark.parametrize(
    ("start", "facts", "expected"),
    [
        ("", Facts(), "Pending RequirementsUnknown"),
        ("Pending", Facts(invalid_strategy="x"), "Failed InvalidInstallStrategy"),
        ("Pending", Facts(), "InstallReady AllRequirementsMet"),
        ("Pending", Facts(requirements_met=False), "Pending RequirementsNotMet"),
        ("Pending", Facts(not_upgradeable="x"), "Pending OperatorConditionNotUpgradeable"),
        ("Pending", Facts(invalid_webhooks="x"), "Failed InvalidWebhookDescription"),
        ("Pending", Facts(owner_conflict="x"), "Failed OwnerConflict"),
        ("Pending Same", Facts(predecessor="Succeeded"), "Pending Same"),
        ("Pending", Facts(predecessor="Replacing"), "InstallReady AllRequirementsMet"),
        ("Installing", Facts(), "Succeeded InstallSucceeded"),
        ("Installing", Facts(problem=WAITING), "Installing InstallWaiting"),
        ("Installing", Facts(problem=WAITING, overdue=True), "Failed InstallCheckFailed"),
        ("Installing", Facts(problem=LATE), "Failed InstallCheckFailed"),
        ("Succeeded", Facts(successor="next", problem=WAITING), "Replacing BeingReplaced"),
        ("Succeeded", Facts(certificates_due=True), "Pending NeedsCertRotation"),
        ("Succeeded", Facts(requirements_met=False), "Failed RequirementsNotMet"),
        ("Succeeded", Facts(problem=WAITING), "Failed ComponentUnhealthy"),
        ("Succeeded", Facts(problem=DRIFTED), "InstallReady ComponentUnhealthy"),
        ("Failed NoOperatorGroup", Facts(), "Pending RequirementsUnknown"),
        ("Failed", Facts(), "Succeeded InstallSucceeded"),
        ("Failed", Facts(problem=WAITING), "Pending NeedsReinstall"),
        ("Failed", Facts(problem=LATE, successor="next"), "Failed InstallCheckFailed"),
        ("Failed", Facts(successor="next", fails_forward=True), "Replacing BeingReplaced"),
        ("Replacing Same", Facts(successor="next"), "Replacing Same"),
        ("Replacing Same", Facts(superseded=True, predecessor="Replacing"), "Replacing Same"),
        ("Replacing", Facts(superseded=True), "Deleting Replaced"),
    ],
)
def test_the_next_phase(start, facts, expected):
    phase, _, reason = start.partition(" ")
    assert " ".join(phases.advance(State(phase, reason, ""), facts)[:2]) == expected


def test_a_status_keeps_the_last_twenty_transitions_and_the_time_of_the_phase():
    status = phases.recorded({}, [State(f"P{n}", "R", "") for n in range(25)], "then")
    status = phases.recorded(status, [State("P24", "R", "a new message")], "now")

    assert [item["phase"] for item in status["conditions"]] == [f"P{n}" for n in range(5, 25)]
    assert (status["lastTransitionTime"], status["lastUpdateTime"]) == ("then", "now")


def rule(verbs, resources="", **fields):
    scope = {"apiGroups": [""], "resources": resources.split()} if resources else {}
    return {"verbs": verbs.split(), **scope, **fields}


@pytest.mark.parametrize(
    ("held", "wanted", "expected"),
    [
        ([rule("get", "pods"), rule("list", "pods")], rule("get list", "pods"), True),
        ([rule("get", "pods")], rule("get list", "pods"), False),
        ([rule("*", "*")], rule("get", "pods/log"), True),
        ([rule("get", "pods")], rule("get", "pods/log"), False),
        ([rule("get", "*/log")], rule("get", "pods/log"), True),
        ([rule("get list watch", "pods")], rule("*", "pods"), False),
        ([rule("get", "pods", resourceNames=["a"])], rule("get", "pods"), False),
        ([rule("get", "pods")], rule("get", "pods", resourceNames=["a"]), True),
        ([rule("get", nonResourceURLs=["/m*"])], rule("get", nonResourceURLs=["/metrics"]), True),
        ([rule("*", "*")], rule("get", nonResourceURLs=["/metrics"]), False),
    ],
)
def test_rules_cover_a_rule(held, wanted, expected):
    assert rbac.covers(held, wanted) is expected


@pytest.mark.parametrize(
    ("least", "server", "expected"),
    [
        ("1.30.0", "1.30.4-eks-a737599", "Present"),
        ("v1.30.0", "1.30.0+k3s1", "Present"),
        ("1.31.0", "1.30.4", "PresentNotSatisfied"),
        ("1.30", "1.34.0", "PresentNotSatisfied"),
    ],
)
def test_the_least_kubernetes_version(least, server, expected):
    [status] = kube_version(builders.csv(minKubeVersion=least), server)
    assert status["status"] == expected


def group(namespace, *targets, apis="", **spec):
    metadata = {"name": "g", "namespace": namespace, "annotations": {"olm.providedAPIs": apis}}
    return {"metadata": metadata, "spec": spec, "status": {"namespaces": list(targets)}}


@pytest.mark.parametrize(
    ("first", "second", "expected"),
    [
        (group("a", "a"), group("b", "b"), False),
        (group("a", "x"), group("b", "x", "y"), True),
        (group("a", "b"), group("b", "c"), True),
        (group("a", ""), group("b", "b"), True),
    ],
)
def test_groups_intersect(first, second, expected):
    assert bool(rules.intersecting(first, [first, second])) is expected
    assert bool(rules.intersecting(second, [first, second])) is expected


def upgradeable(status, **fields):
    return [{"type": "Upgradeable", "status": status, "message": "busy", **fields}]


@pytest.mark.parametrize(
    ("spec", "status", "holds"),
    [
        ({}, [], False),
        ({"conditions": upgradeable("False")}, [], True),
        ({"conditions": upgradeable("False"), "overrides": upgradeable("True")}, [], False),
        ({"overrides": upgradeable("Unknown")}, [], True),
        ({}, upgradeable("True", observedGeneration=1), True),
        ({}, upgradeable("True", observedGeneration=2), False),
    ],
)
def test_an_operator_holds_its_upgrade(spec, status, holds):
    conditions = {"metadata": {"generation": 2}, "spec": spec, "status": {"conditions": status}}
    assert bool(not_upgradeable(conditions)) is holds


@pytest.mark.parametrize(
    ("override", "expected"),
    [
        ({"podAffinity": {"b": 2}}, {"nodeAffinity": {"a": 1}, "podAffinity": {"b": 2}}),
        ({"nodeAffinity": {}}, None),
        ({}, None),
    ],
)
def test_configured_affinity_replaces_each_part_and_an_empty_one_clears(override, expected):
    csv, item = builders.csv(), builders.deployment("widget")
    csv["metadata"] |= {"uid": "1", "namespace": "shop"}
    item["spec"]["template"]["spec"]["affinity"] = {"nodeAffinity": {"a": 1}}

    built = deployments.build(csv, item, {"affinity": override}, None)

    assert built["spec"]["template"]["spec"]["affinity"] == expected


def test_a_certificate_rotates_a_day_early_or_at_once_if_its_authority_is_another():
    data, other = certificates.issue("a" * 63, "shop"), certificates.issue("b", "shop")

    remaining = certificates.rotate_at({"data": data}) - datetime.now(UTC)
    assert timedelta(days=728) < remaining <= timedelta(days=729)
    assert certificates.is_due({"data": data | {"olmCAKey": other["olmCAKey"]}})
    assert certificates.is_due(None)


def test_a_csv_is_pruned_and_filled_in_as_upstreams_types_do():
    spec = {
        "surplus": 1,
        "description": None,
        "version": 1.5,
        "installModes": [{"type": "OwnNamespace"}],
        "keywords": [None],
        "webhookDefinitions": [{"generateName": "a", "sideEffects": None, "containerPort": 0}],
    }
    assert schemas.conform(spec, schemas.CSV) == {
        "displayName": "",
        "version": 1.5,
        "installModes": [{"type": "OwnNamespace", "supported": False}],
        "keywords": [""],
        "webhookdefinitions": [{"generateName": "a", "containerPort": 443}],
    }


@pytest.mark.parametrize(
    ("live", "wanted", "expected"),
    [
        ({"a": 1, "defaulted": 2}, {"a": 1}, True),
        ({}, {"a": [], "b": None, "c": {}}, True),
        ({"a": {"b": 1}}, {"a": None}, False),
        ({"a": [1, 2]}, {"a": [1]}, False),
        ({}, {"a": ""}, False),
        (None, {"a": 1}, False),
    ],
)
def test_a_live_object_satisfies_what_is_wanted(live, wanted, expected):
    assert satisfies(live, wanted) is expected


def test_the_hash_in_label_keys_is_fnv_1a():
    assert (meta.fnv(""), meta.fnv("a")) == ("cbf29ce484222325", "af63dc4c8601ec8c")
