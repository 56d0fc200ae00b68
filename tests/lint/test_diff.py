import json

import pytest

from olmkit.findings.explanations import explanations
from olmkit.lint.diff import diff
from tests import builders
from tests.lint.edits import (
    CONTAINER,
    DEPLOYMENT,
    GONE,
    SPEC,
    edited,
    manifest,
    sound_crd,
    verdict,
    write,
)

EDGE = {"spec/replaces": "widget.v1.0.0"}
RULES = "spec/install/spec/permissions/0/rules"
SIZE = f"{SPEC}/properties/size"
V1 = sound_crd()["spec"]["versions"][0]
SMALLER_V2 = edited(
    V1, {"name": "v2", "schema/openAPIV3Schema/properties/spec/properties/size": GONE}
)
EXAMPLE = {
    "metadata/annotations/alm-examples": json.dumps(
        [manifest("Widget", "example.com/v1", spec={"size": 5})]
    )
}


def compare(tmp_path, csv=None, old_csv=None, old_crd=None, **options):
    old = write(tmp_path / "old" / "bundle", EXAMPLE | (old_csv or {}), old_crd)
    new = write(tmp_path / "new" / "bundle", EDGE | (csv or {}), version="1.1.0", **options)
    return diff(old, new).findings


CHANGES = {
    "": [
        {},
        {"csv": {"spec/replaces": "widget.v0.1.0", "spec/skips": ["widget.v1.0.0"]}},
        {"csv": {"spec/replaces": "", "metadata/annotations/olm.skipRange": "<1.1.0"}},
        {
            "csv": {
                f"{DEPLOYMENT}/name": "renamed",
                f"{DEPLOYMENT}/spec/selector/matchLabels/a": "b",
            }
        },
        {"csv": {f"{RULES}/0/verbs": ["get"]}},
        {"old_csv": {f"{RULES}/0": {"apiGroups": ["*"], "resources": ["*"], "verbs": ["*"]}}},
        {"crd": {f"{SPEC}/properties/shape": {"type": "string", "maxLength": 9}}},
        {"crd": {f"{SIZE}/type": "number"}},
        {"crd": {f"{SPEC}/required": ["size"]}, "old_crd": {f"{SIZE}/default": 1}},
        {"crd": {"spec/versions/1": V1 | {"name": "v2", "storage": False}}},
    ],
    "error no-upgrade-edge": [{"csv": {"spec/replaces": "widget.v0.9.0"}}, {"channels": "fast"}],
    "error crd-upgrade-unsafe": [
        {"crd": {"spec/versions/0/name": "v2"}},
        {"crd": {"spec/scope": "Cluster"}},
        {"crd": {f"{SIZE}/maximum": 3}},
        {"crd": {f"{SIZE}/type": "string"}},
        {"crd": {f"{SPEC}/required": ["colour"]}},
        {
            "crd": {
                f"{SPEC}/required": ["a"],
                f"{SPEC}/properties/a": {"type": "string", "default": "a"},
            }
        },
    ],
    "warning crd-upgrade-unsafe": [
        {"crd": {f"{SIZE}/maximum": 9}},
        {"crd": {f"{SPEC}/properties/colour/enum": ["red"]}},
        {"crd": {f"{SIZE}/maximum": 3, "spec/conversion/strategy": "Webhook"}},
        {"old_crd": {"spec/versions/1": V1 | {"name": "v1beta1", "storage": False}}},
    ],
    "warning crd-field-removed": [
        {"crd": {f"{SPEC}/properties/colour": GONE}},
        {"crd": {"spec/versions/0/storage": False, "spec/versions/1": SMALLER_V2}},
    ],
    "warning crd-version-unserved": [{"crd": {"spec/versions/0/served": False}}],
    "info crd-added": [{"extras": [builders.crd("Gadget")]}],
    "error immutable-selector": [{"csv": {f"{DEPLOYMENT}/spec/selector/matchLabels/a": "b"}}],
    "error install-mode-unsupported": [{"csv": {"spec/installModes/1/supported": False}}],
    "warning permissions-added": [{"csv": {f"{RULES}/0/resources": ["secrets"]}}],
    "warning requirements-changed": [{"csv": {"spec/minKubeVersion": "1.30.0"}}],
    "info images-changed": [{"csv": {f"{CONTAINER}/image": "example.com/widget:2"}}],
}


@pytest.mark.parametrize(
    ("expected", "change"),
    [
        pytest.param(expected, change, id=f"{expected or 'harmless'} {index}")
        for expected, changes in CHANGES.items()
        for index, change in enumerate(changes)
    ],
)
def test_a_change_gives_its_finding(tmp_path, expected, change):
    findings = compare(tmp_path, **change)
    assert ", ".join(verdict(findings)) == expected
    assert all("/new/" in f.file and f.line and f.id in explanations() for f in findings)


def test_only_the_new_rights_are_listed(tmp_path):
    rule = {"apiGroups": [""], "resources": ["configmaps"], "verbs": ["get"]}
    wide = [{"serviceAccountName": "widget-operator", "rules": [rule]}]
    edits = {f"{RULES}/0/verbs": ["get", "delete"], "spec/install/spec/clusterPermissions": wide}
    [finding] = compare(tmp_path, edits)
    assert finding.evidence == (
        "the operator may now delete configmaps in its namespaces "
        "(cluster-wide under AllNamespaces)",
        "the operator may now get configmaps cluster-wide",
    )


@pytest.mark.parametrize("mode", [None, "semver-mode"])
def test_the_package_supplies_the_route(tmp_path, mode):
    package = tmp_path / "widget"
    builders.write_package(package, "1.0.0", "1.1.0", "1.2.0", update_graph=mode)
    assert diff(package / "1.0.0", package / "1.1.0").findings == ()
    [finding] = diff(package / "1.0.0", package / "1.2.0").findings
    assert finding.message == "the upgrade goes by way of widget.v1.1.0"
    backwards = diff(package / "1.2.0", package / "1.0.0").findings
    assert verdict(backwards) == ["error no-upgrade-edge", "warning version-not-higher"]
