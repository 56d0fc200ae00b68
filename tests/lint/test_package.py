"""`bundle validate` on a package folder as a whole."""

import shutil

import pytest

from olmkit.api.openshift import VERSIONS
from olmkit.lint.validate import validate
from tests import builders
from tests.lint.edits import manifest
from tests.lint.test_openshift import annotate, write
from tests.support import olmkit

REPLACES, SEMVER = "updateGraph: replaces-mode\n", "updateGraph: semver-mode\n"
PIPELINE = "warning openshift-pipeline-refuses"
BAD_SETTING, BAD_GRAPH = "error package-settings-invalid", "error catalog-graph-invalid"
FBC = """\
fbc:
  enabled: true
  catalog_mapping:
  - {template_name: basic.yaml, type: olm.template.basic, catalog_names: [v4.19]}
  - {template_name: semver.yaml, type: olm.semver, catalog_names: [v4.20]}
"""


def package(root, *versions, settings=REPLACES, name="widget"):
    """Each version is a number, or a number and its options for `builders.csv` and the channels."""
    for item in versions:
        version, options = (item, {}) if isinstance(item, str) else item
        own = {key: options[key] for key in options.keys() & {"channels", "default_channel"}}
        rest = {key: options[key] for key in options.keys() - own.keys()}
        builders.write_bundle(root / name / version, builders.csv(version=version, **rest), **own)
    if settings is not None:
        (root / name / "ci.yaml").write_text(settings)
    return root / name


def after(old, new, **options):
    return new, {"replaces": old, **options}


CHAIN = ("1.0.0", after("1.0.0", "1.1.0"))


def found(path, **options):
    return [f"{it.severity} {it.id}" for it in validate(path, **options).findings]


@pytest.mark.parametrize(
    ("versions", "settings", "expected"),
    [
        (CHAIN, REPLACES, []),
        (CHAIN, None, []),
        (["1.0.0", ("1.1.0", {"skips": ["0.5.0", "1.0.0"]})], REPLACES, []),
        (["1.0.0", ("1.1.0", {"skip_range": "<1.1.0"})], REPLACES, []),
        (["1.0.0", ("2.0.0", {"channels": "fast"})], REPLACES, []),
        (["1.0.0", "1.1.0"], SEMVER, []),
        ([*CHAIN, ("1.2.0", {"skips": ["1.1.0"]})], REPLACES, ["warning no-upgrade-edge"]),
        (["1.0.0", "1.1.0"], REPLACES, [BAD_GRAPH]),
        (["1.0.0", "1.1.0"], None, ["warning catalog-graph-invalid"]),
        ([*CHAIN, "1.2.0"], None, [BAD_GRAPH]),
        ([*CHAIN, after("1.0.0", "1.2.0")], REPLACES, [BAD_GRAPH]),
        (
            ["1.0.0", "1.1.0", ("2.0.0", {"channels": "a"})],
            REPLACES,
            ["warning catalog-graph-invalid"],
        ),
        ([after("1.1.0", "1.0.0"), CHAIN[1]], REPLACES, [BAD_GRAPH]),
        ([after("1.1.0", "1.0.0"), CHAIN[1]], SEMVER, []),
        ([after("1.1.0", "1.0.0"), "1.1.0"], REPLACES, [PIPELINE]),
        (["1.0.0", after("1.0.0", "1.1.0", skip_range="<=1.1.0")], REPLACES, [PIPELINE]),
        (
            ["1.0.0", after("1.0.0", "1.1.0", channels="a"), after("1.1.0", "1.2.0")],
            REPLACES,
            [PIPELINE],
        ),
        ([after("0.9.0", "1.0.0")], REPLACES, ["error replaces-missing"]),
        ([after("0.9.0", "1.0.0")], SEMVER, [PIPELINE]),
        ([after("0.9.0", "1.0.0"), CHAIN[1]], REPLACES, ["warning replaces-missing"]),
        (
            ["1.0.0", after("1.0.0", "1.1.0", default_channel="a")],
            REPLACES,
            ["error default-channel-invalid"],
        ),
    ],
)
def test_the_graph_is_judged_by_its_mode(tmp_path, versions, settings, expected):
    assert found(package(tmp_path, *versions, settings=settings)) == expected


def test_a_misspelt_replaces_gets_a_suggestion_and_a_lone_bundle_none(tmp_path):
    package(tmp_path, "1.0.0")
    new = write(tmp_path / "widget/1.1.0", {"spec/replaces": "widget.1.0.0"}, version="1.1.0")
    error = validate(tmp_path / "widget").findings[0]
    assert (error.id, "Did you mean widget.v1.0.0?" in error.remedy) == ("replaces-missing", True)
    with open(error.file) as file:  # noqa: PTH123
        assert "replaces:" in file.readlines()[error.line - 1]
    assert found(new) == []


@pytest.mark.parametrize(("first", "severity"), [("a,b", "error"), ("a", "warning")])
def test_several_channels_need_a_default(tmp_path, first, severity):
    path = package(
        tmp_path, ("1.0.0", {"channels": first}), after("1.0.0", "1.1.0", channels="a,b")
    )
    for file in path.glob("*/metadata/annotations.yaml"):
        file.write_text(
            "".join(it for it in file.read_text().splitlines(True) if "default" not in it)
        )
    assert found(path) == [f"{severity} default-channel-invalid"]


@pytest.mark.parametrize(
    ("old", "new"), [("1.1.0", "v1.1.0"), ("1.0.0", "1.0.1"), ("1.1.0", "next")]
)
def test_a_folder_is_named_after_its_version(tmp_path, old, new):
    path = package(tmp_path, *CHAIN)
    (path / old).rename(path / new)
    assert found(path) == ["error folder-name-mismatch"]


@pytest.mark.parametrize(("versions", "severity"), [(CHAIN[:1], "error"), (CHAIN, "warning")])
def test_a_package_is_named_after_its_folder(tmp_path, versions, severity):
    assert found(package(tmp_path, *versions, name="other")) == [f"{severity} folder-name-mismatch"]


@pytest.mark.parametrize("odd", ["1.0.0", "1.1.0"])
def test_the_version_of_another_package_is_named(tmp_path, odd):
    file = package(tmp_path, *CHAIN) / odd / "metadata/annotations.yaml"
    file.write_text(file.read_text().replace("widget", "gadget"))
    [error] = validate(tmp_path / "widget").findings
    assert (error.severity, error.file) == ("error", str(file))


def test_a_copied_version_is_a_duplicate(tmp_path):
    path = package(tmp_path, *CHAIN)
    shutil.copytree(path / "1.1.0", path / "1.2.0")
    findings = validate(path).findings
    assert [it.id for it in findings] == ["folder-name-mismatch", "version-duplicated"]
    assert all("1.2.0" in it.file for it in findings)


def test_a_version_that_is_laid_out_wrongly_is_not_passed_over(tmp_path):
    path = package(tmp_path, *CHAIN)
    write(path / "1.2.0/bundle", version="1.2.0")
    assert found(path) == ["error bundle-invalid"]


def test_an_unreadable_version_causes_no_finding_about_the_graph(tmp_path):
    path = package(tmp_path, *CHAIN)
    next(path.glob("1.0.0/manifests/*")).write_text("a: [")
    assert found(path) == found(path, only_newest=True) == ["error bundle-invalid"]


def test_a_pull_request_can_be_judged_without_the_published_bundles(tmp_path):
    path = package(tmp_path, *CHAIN)
    builders.write_yaml(path / "1.0.0/manifests/pod.yaml", manifest("Pod"))
    assert found(path) == ["error kind-unsupported", "info older-versions-fail"]
    assert "1.1.0: passed" in olmkit("bundle", "validate", path, "--only-newest").stdout
    assert not validate(path, path / "1.0.0", only_newest=True).passed
    (path / "1.0.0").rename(path / "v1.0.0")
    assert found(path) == ["error folder-name-mismatch", "error kind-unsupported"]
    assert found(path, only_newest=True) == ["error folder-name-mismatch"]


def test_a_project_or_a_folder_of_bundles_is_no_package(tmp_path):
    write(tmp_path / "project/bundle", {"spec/replaces": "widget.v0.9.0"})
    (tmp_path / "project/ci.yaml").write_text(REPLACES)
    write(tmp_path / "both/old"), write(tmp_path / "both/new", version="2.0.0")
    assert found(tmp_path / "project") == found(tmp_path / "both") == []


def test_a_package_may_have_no_version_yet(tmp_path):
    (tmp_path / "ci.yaml").write_text("reviewers: [ada]")
    assert "the package has no version" in olmkit("bundle", "validate", tmp_path).stdout


def test_each_package_of_a_repository_is_judged_by_itself(tmp_path, monkeypatch):
    builders.write_package(tmp_path / "gadget", "1.0.0")
    monkeypatch.chdir(package(tmp_path, *CHAIN))
    assert found(".") == found(tmp_path) == []


@pytest.mark.parametrize(
    ("settings", "expected", "line", "cause"),
    [
        (f"{REPLACES}reviwers: [ada]", "warning package-settings-invalid", 2, "mean reviewers?"),
        (f"{REPLACES}reviewers: ada", BAD_SETTING, 2, "must be a list"),
        (f"{REPLACES}reviewers:", BAD_SETTING, 2, "must be a list"),
        (f"{REPLACES}reviewers: []", BAD_SETTING, 2, "is empty"),
        (f"{REPLACES}reviewers:\n- ada\n- 7", BAD_SETTING, 4, "must be a string"),
        (f"{REPLACES}merge: maybe", BAD_SETTING, 2, "true or false"),
        (f"{REPLACES}fbc:\n  enable: true", BAD_SETTING, 3, "mean enabled?"),
        (f"{REPLACES}fbc: {{version_promotion_strategy: soon}}", BAD_SETTING, 2, "is soon"),
        ("updateGraph: semver", BAD_SETTING, 1, "is semver"),
        ("updateGraph: semver-skippatch", PIPELINE, 1, "is semver-skippatch"),
        ("reviewers: [ada]", "warning package-settings-invalid", 1, "updateGraph is not set"),
        ("fbc: {enabled: true}\nupdateGraph: semver-mode", BAD_SETTING, 2, "with fbc.enabled"),
    ],
)
def test_a_mistake_in_the_settings_has_its_line(tmp_path, settings, expected, line, cause):
    [it] = validate(package(tmp_path, *CHAIN, settings=settings)).findings
    assert (f"{it.severity} {it.id}", it.line) == (expected, line)
    assert cause in it.message
    assert it.file.endswith("ci.yaml")


def releasing(template, channel="Stable", more=""):
    return f"catalog_templates: [{{template_name: {template}, channels: [{channel}]}}]\n{more}"


@pytest.mark.parametrize(
    ("file", "text", "expected"),
    [
        ("1.1.0/release-config.yaml", releasing("semver.yaml"), []),
        ("1.0.0/release-config.yaml", releasing("gone.yaml"), []),
        ("1.1.0/release-config.yaml", releasing("basic.yml"), [BAD_SETTING]),
        ("1.1.0/release-config.yaml", releasing("semver.yaml", "beta"), [BAD_SETTING]),
        ("1.1.0/release-config.yaml", releasing("basic.yaml", more="skips: [a]"), [BAD_SETTING]),
        ("1.1.0/release-config.yaml", "merge: true", [BAD_SETTING]),
        ("1.1.0/release-config.yaml", "a: [", [BAD_SETTING]),
        ("catalog-templates/basic.yaml", "schema: olm.semver", [BAD_SETTING]),
        ("ci.yaml", FBC.replace("v4.20", "v4.19"), [BAD_SETTING]),
        ("ci.yaml", FBC.replace("type: olm.semver, ", ""), [BAD_SETTING]),
        ("ci.yaml", FBC.replace("basic.yaml", "a.yaml"), ["warning package-settings-invalid"]),
    ],
)
def test_templates_take_the_place_of_the_bundles_graph(tmp_path, file, text, expected):
    path = package(tmp_path, "1.0.0", after("0.5.0", "1.1.0"), settings=FBC)
    builders.write_yaml(path / "catalog-templates/basic.yaml", {"schema": "olm.template.basic"})
    builders.write_yaml(path / "catalog-templates/semver.yaml", {"Schema": "olm.semver"})
    (path / file).write_text(text)
    assert found(path) == expected


@pytest.mark.parametrize(
    ("edits", "versions", "release", "cause"),
    [
        ({"metadata/name": "gadget.v1.1.0"}, "v4.19", None, "start in different ways"),
        ({"spec/minKubeVersion": "1.30.0"}, "v4.16", None, "has Kubernetes 1.29"),
        ({}, "v4.19", "4.19", "the catalog of OpenShift 4.19 lacks"),
        ({}, None, "4.18", f"{VERSIONS} is not"),
        ({}, "v4.18", "4.18", "NetworkPolicy"),
    ],
)
def test_what_only_openshifts_pipeline_refuses_is_a_warning(
    tmp_path, edits, versions, release, cause
):
    annotate(write(tmp_path / "widget/1.0.0"), VERSIONS, "=v4.18")
    policy = manifest("NetworkPolicy", "networking.k8s.io/v1", spec={"podSelector": {}})
    edits = edits | {"spec/replaces": "widget.v1.0.0"}
    extras = [policy] if cause == policy["kind"] else []
    new = write(tmp_path / "widget/1.1.0", edits, extras=extras, version="1.1.0")
    if versions:
        annotate(new, VERSIONS, versions)
    [warning] = validate(tmp_path / "widget", openshift=release).findings
    assert (f"{warning.severity} {warning.id}", cause in warning.message) == (PIPELINE, True)
