"""One batch on one sandbox, in which each package has a different fault or none."""

import json
from xml.etree import ElementTree

import pytest

from tests.builders import crd, csv, write_bundle, write_package
from tests.support import olmkit_json
from tests.testing.reading import finding, outcome, statuses, step

NOT_STRUCTURAL = {"type": "object", "properties": {"spec": {}}}
SIZED = {
    "type": "object",
    "required": ["size"],
    "properties": {
        "size": {"type": "integer", "minimum": 1, "maximum": 9},
        "note": {"type": "string"},
    },
}
WEBHOOK = {
    "generateName": "boxes.example.com",
    "containerPort": 9443,
    "admissionReviewVersions": ["v1"],
    "sideEffects": "None",
    "webhookPath": "/hook",
}
CREATION = {"apiGroups": ["example.com"], "apiVersions": ["v1"], "operations": ["CREATE"]}
DEFAULTING = {"type": "MutatingAdmissionWebhook", "rules": [CREATION | {"resources": ["boxes"]}]}
CONVERTING = {"type": "ConversionWebhook", "conversionCRDs": ["boxes.example.com"]}


def pod_spec(manifest):
    return manifest["spec"]["install"]["spec"]["deployments"][0]["spec"]


def write_packages(root):
    def version(package, number, *extras, owns=(), edit=None, **options):
        manifest = csv(package, number, owns=owns, **options)
        if edit:
            edit(manifest)
        write_bundle(root / package / number, manifest, *owns, *extras)

    write_package(root / "by-semver", "1.0.0", "1.1.0", update_graph="semver-mode")

    version("by-range", "1.0.0")
    version("by-range", "2.0.0", skip_range="<2.0.0")

    version("no-edge", "1.0.0")
    version("no-edge", "2.0.0")

    version("new-channel", "1.0.0")
    manifest = csv("new-channel", "2.0.0", skip_range="<2.0.0")
    write_bundle(root / "new-channel/2.0.0", manifest, channels="stable-2")

    version("old-broken", "1.0.0", owns=[crd("Relic", schema=NOT_STRUCTURAL)])
    version("old-broken", "2.0.0", owns=[crd("Relic")], replaces="1.0.0")

    version("drops-version", "1.0.0", owns=[crd("Dial", versions=["v1"])])
    version("drops-version", "2.0.0", owns=[crd("Dial", versions=["v2"])], replaces="1.0.0")

    # The first fails with its good CRD created; the next two must not notice.
    version("gauge-1-fails", "1.0.0", owns=[crd("Gauge"), crd("Knob", schema=NOT_STRUCTURAL)])
    version(
        "gauge-2-needs-it",
        "1.0.0",
        nativeAPIs=[{"group": "example.com", "version": "v1", "kind": "Gauge"}],
    )
    version("gauge-3-redefines-it", "1.0.0", owns=[crd("Gauge", versions=["v9"], scope="Cluster")])

    version("needs-sibling", "1.0.0", requires=[crd("Pump")])
    version("pump", "1.0.0", owns=[crd("Pump")], requires=[crd("Valve")])
    version("valve", "1.0.0", owns=[crd("Valve")])
    version("needs-nobody-has", "1.0.0", requires=[crd("Unicorn")])

    def needs_a_secret(manifest):
        container = pod_spec(manifest)["template"]["spec"]["containers"][0]
        container["envFrom"] = [{"secretRef": {"name": "licence"}}]

    version("needs-a-secret", "1.0.0", edit=needs_a_secret, modes=["AllNamespaces"])

    def boxes(package, *examples, number="1.0.0", hook=None, versions=("v1",), **options):
        def edit(manifest):
            box = {"apiVersion": "example.com/v1", "kind": "Box", "metadata": {"name": "one"}}
            items = [box | example for example in examples]
            manifest["metadata"]["annotations"]["alm-examples"] = json.dumps(items)
            if hook:
                deployment = {"deploymentName": f"{package}-operator"}
                manifest["spec"]["webhookdefinitions"] = [WEBHOOK | deployment | hook]

        box = crd("Box", versions=versions, schema=SIZED)
        box["metadata"]["name"], box["spec"]["names"]["plural"] = "boxes.example.com", "boxes"
        version(package, number, owns=[box], edit=edit, modes=["AllNamespaces"], **options)

    boxes("example-wrong", {"size": "large"}, {}, {"size": 1, "sise": 2}, {"kind": "Bx"})
    boxes("example-defaulted", {}, {"size": 0}, {"size": 99}, hook=DEFAULTING)
    boxes(
        "example-as-users-send-it",
        {"size": 1, "note": None, "metadata": {"name": "one", "finalizers": ["example.com/x"]}},
        {"size": 2},
        {"apiVersion": "route.openshift.io/v1", "kind": "Route"},
    )
    both = {"size": 1, "apiVersion": "example.com/v1alpha1"}, {"size": 2}
    for number, replaces in ("1.0.0", None), ("2.0.0", "1.0.0"):
        options = {"hook": CONVERTING, "versions": ("v1alpha1", "v1"), "replaces": replaces}
        boxes("example-converted", *both, number=number, **options)

    version("unreadable", "1.0.0")
    (root / "unreadable/1.0.0/manifests/extra.yaml").write_text("kind: Secret\ndata: [\n")


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return tmp_path_factory.mktemp("batch")


@pytest.fixture(scope="module")
def results(folder):
    write_packages(folder / "operators")
    report = olmkit_json(
        "test", "operators", "--jobs", 1, "--junit", "out/junit.xml", cwd=folder, expect=1
    )
    assert report["passed"] is False
    return {result["package"]: result for result in report["results"]}


# The batch is costly, so one test makes all its assertions: under xdist each test could be sent
# to another worker, which would run the batch again.
@pytest.mark.slow
def test_each_package_gets_its_own_verdict(results, folder):
    for check in CHECKS:
        check(results)
    cases = ElementTree.parse(folder / "out/junit.xml").findall("testsuite/testcase")
    assert len(cases) == 9 * len(results)
    dump = folder / results["gauge-1-fails"]["dump"]
    diagnosis = olmkit_json("doctor", "--from", dump, expect=1)
    assert diagnosis["findings"][0]["id"] == "crd-rejected"


def upgrades_follow_the_graph(results):
    assert step(results["by-semver"], "upgrade")["summary"] == "1.0.0 → 1.1.0"
    assert outcome(results["by-range"], "upgrade") == ("passed", [])
    assert outcome(results["valve"], "upgrade") == ("skipped", [])
    assert outcome(results["no-edge"], "upgrade") == ("failed", ["no-upgrade-edge"])
    assert outcome(results["new-channel"], "upgrade") == ("passed", ["no-upgrade-edge"])
    assert results["new-channel"]["passed"]


def a_failed_upgrade_blames_the_right_version(results):
    assert outcome(results["old-broken"], "upgrade") == ("failed", ["predecessor-not-installable"])
    assert outcome(results["drops-version"], "diff") == ("failed", ["crd-upgrade-unsafe"])
    assert outcome(results["drops-version"], "install") == ("passed", [])
    assert outcome(results["drops-version"], "upgrade") == ("failed", ["crd-upgrade-unsafe"])
    assert outcome(results["drops-version"], "uninstall") == ("passed", [])


def a_failure_leaves_nothing_for_the_next_package(results):
    rejected = finding(results["gauge-1-fails"], "install", "crd-rejected")
    assert "knobs.example.com" in rejected["file"]
    assert "kubectl" not in rejected["remedy"]
    assert outcome(results["gauge-2-needs-it"], "install") == (
        "failed",
        ["csv-requirements-not-met"],
    )
    assert results["gauge-3-redefines-it"]["passed"]


def dependencies_come_from_siblings(results):
    assert results["needs-sibling"]["passed"]
    assert "pump.v1.0.0, valve.v1.0.0" in step(results["needs-sibling"], "catalog")["summary"]
    missing = finding(results["needs-nobody-has"], "install", "dependency-unsatisfiable")
    assert "Unicorn" in " ".join(missing["evidence"])


def a_pod_needs_its_secret(results):
    assert outcome(results["needs-a-secret"], "install") == ("failed", ["pod-input-missing"])


def a_refused_example_is_an_error_unless_users_may_not_meet_it(results):
    def severities(package):
        found = step(results[package], "examples")
        return found["summary"], [item["severity"] for item in found["findings"]]

    assert severities("example-wrong") == ("0 of 4 created", ["error"] * 4)
    assert severities("example-defaulted") == ("0 of 3 created", ["error", "warning", "warning"])
    some = "1 of 3 created, 1 accepted in a dry run"
    assert severities("example-as-users-send-it") == (some, ["warning"])
    assert outcome(results["example-as-users-send-it"], "uninstall") == ("passed", [])
    assert severities("example-converted") == ("1 of 2 created, 1 accepted in a dry run", [])
    assert outcome(results["example-converted"], "upgrade") == ("passed", [])


def an_unreadable_package_stops_only_itself(results):
    assert set(statuses(results["unreadable"]).values()) == {"failed", "skipped"}
    assert finding(results["unreadable"], "lint", "bundle-invalid")["file"].endswith("extra.yaml")


CHECKS = (
    upgrades_follow_the_graph,
    a_failed_upgrade_blames_the_right_version,
    a_failure_leaves_nothing_for_the_next_package,
    dependencies_come_from_siblings,
    a_pod_needs_its_secret,
    a_refused_example_is_an_error_unless_users_may_not_meet_it,
    an_unreadable_package_stops_only_itself,
)
