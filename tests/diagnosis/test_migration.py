"""`olmkit list --migration`."""

import json

import pytest

from olmkit.api import keys
from olmkit.api import kinds as olm
from olmkit.diagnosis.migration import assess
from olmkit.diagnosis.snapshot.dump import read_dump, write_dump
from olmkit.objects import name_of
from tests.support import olmkit, olmkit_json

GEARS = {"name": "gears.example.com", "kind": "Gear", "version": "v1"}


@pytest.fixture
def movable(widget):
    widget.group["spec"], widget.group["status"] = {}, {"namespaces": [""]}
    return widget


def judged(scene):
    [widget] = (it for it in assess(read_dump(scene.write()), None) if it.package == "widget")
    return widget.verdict, [finding.id for finding in widget.findings]


def webhook(type_="ValidatingAdmissionWebhook", **fields):
    named = {"type": type_, "generateName": "w.example.com", "deploymentName": "widget-operator"}
    return {"webhookdefinitions": [named | fields]}


@pytest.mark.parametrize(
    ("spec", "id_"),
    [
        (
            {"installModes": [{"type": "OwnNamespace", "supported": True}]},
            "install-mode-unsupported",
        ),
        ({"customresourcedefinitions": {"required": [GEARS]}}, "dependency-unsupported"),
        ({"apiservicedefinitions": {"owned": [GEARS | {"group": "g"}]}}, "api-service-unsupported"),
        (webhook(rules=[{"apiGroups": ["*"]}]), "webhook-rejected"),
        (webhook("ConversionWebhook", conversionCRDs=["widgets.example.com"]), "webhook-rejected"),
    ],
)
def test_what_v1_refuses_blocks_the_move(scene, movable, spec, id_):
    movable.csv["spec"] |= spec
    assert judged(scene) == ("blocked", [id_])


def test_a_dependency_from_the_catalog_blocks_and_its_provider_is_warned(scene, movable):
    need = {"type": "olm.package.required", "value": {"packageName": "gear", "versionRange": "*"}}
    movable.csv["metadata"]["annotations"] = {keys.PROPERTIES: json.dumps({"properties": [need]})}
    scene.operator("gear")
    gear, widget = assess(read_dump(scene.write()), "shop")
    assert (gear.verdict, widget.verdict) == ("review", "blocked")
    assert "widget.v1.0.0 depends on it" in gear.findings[0].message


def test_a_catalog_must_be_an_image(scene, movable):
    movable.catalog["spec"] = {"sourceType": "grpc", "address": "index:50051"}
    assert judged(scene) == ("review", ["catalog-not-image"])


def test_what_would_change_needs_a_review(scene, widget):
    assert judged(scene) == ("review", ["watch-scope-widens"])
    widget.group["spec"]["serviceAccountName"] = "installer"
    widget.subscription["spec"]["config"] = {"env": [{"name": "A", "value": "b"}]}
    rule = {"apiGroups": [olm.GROUP], "resources": ["subscriptions"]}
    widget.csv["spec"]["install"]["spec"]["clusterPermissions"] = [{"rules": [rule]}]
    spec = {"conditions": [{"type": "Upgradeable", "status": "True"}]}
    scene.add(olm.OPERATOR_CONDITION, name_of(widget.csv), "shop", spec=spec)
    scene.operator(namespace="other")
    [found] = assess(read_dump(scene.write()), "shop")
    ids = ["watch-scope-widens", *["v0-feature-missing"] * 4, "crd-shared"]
    assert [finding.id for finding in found.findings] == ids


def test_a_dump_that_kept_no_webhooks_calls_nothing_ready(scene, movable, tmp_path):
    path = write_dump(read_dump(scene.write()), tmp_path / "dump")
    assert assess(read_dump(path), None)[0].verdict == "ready"
    document = json.loads(path.read_text())
    del document["olmkitDump"]["revision"]
    path.write_text(json.dumps(document))
    copy = write_dump(read_dump(path), tmp_path / "copy")
    assert assess(read_dump(copy), None)[0].verdict == "unknown"


def test_the_command_prints_a_table_or_json(scene, movable):
    path = scene.write()
    assert olmkit("list", "--migration", "--from", path).stdout.endswith("1 operator: 1 ready\n")
    [row] = olmkit_json("list", "--migration", "--from", path)["operators"]
    assert (row["package"], row["version"], row["verdict"]) == ("widget", "1.0.0", "ready")


def test_a_dump_without_csvs_is_not_an_empty_list(scene, movable):
    scene.objects = [movable.subscription]
    assert "cannot see" in olmkit("list", "--migration", "--from", scene.write(), expect=1).stderr
