import pytest

from olmkit.bundle.layout import find_packages
from olmkit.bundle.load import load_bundle
from olmkit.bundle.package import load_package
from olmkit.errors import InputError
from tests.builders import csv, write_bundle, write_package, write_yaml
from tests.support import SHARED, needs_shared


def write_legacy(path, current="1.1.0"):
    write_yaml(path / "1.0.0" / "csv.yaml", csv(version="1.0.0"))
    write_yaml(path / "1.1.0" / "csv.yaml", csv(version="1.1.0", replaces="1.0.0"))
    channels = [
        {"name": "stable", "currentCSV": "widget.v1.0.0"},
        {"name": "fast", "currentCSV": f"widget.v{current}"},
    ]
    package = {"packageName": "widget", "channels": channels, "defaultChannel": "stable"}
    write_yaml(path / "any-name.yaml", package)
    return path


def predecessor(path):
    package = load_package(path)
    found = package.predecessor(package.newest())
    return found and str(found.version)


def test_finds_a_bundle_a_package_or_many(tmp_path):
    hub = tmp_path / "hub"
    widget, old = write_package(hub / "widget", "1.0.0", "1.1.0"), write_legacy(hub / "old")
    (hub / "docs").mkdir()
    write_bundle(widget / "archive" / "0.1.0")
    assert find_packages(hub) == [old, widget]
    for path in (widget, widget / "1.0.0", old, old / "1.0.0"):
        assert find_packages(path) == [path]


def test_sibling_bundles_of_different_operators_are_packages_of_one(tmp_path):
    bundles = [write_bundle(tmp_path / name, csv(name)) for name in ("gadget", "widget")]
    assert find_packages(tmp_path) == bundles


def test_a_project_stands_for_its_bundle(tmp_path):
    write_yaml(tmp_path / "config" / "manifests" / "kustomization.yaml", {"resources": []})
    bundle = write_bundle(tmp_path / "bundle")
    assert find_packages(tmp_path) == [bundle]


def test_a_folder_with_no_operator_says_what_was_expected(tmp_path):
    with pytest.raises(InputError, match="no operator here: expected a bundle"):
        find_packages(tmp_path)
    with pytest.raises(InputError, match="name the folder above it"):
        find_packages(write_bundle(tmp_path) / "manifests")


def test_versions_are_ordered_by_the_csv_not_the_folder(tmp_path):
    versions = ["1.2.0", "1.10.0-rc.1", "1.10.0", "1.10.0+9", "1.10.0+10"]
    package = load_package(write_package(tmp_path / "widget", *versions))
    assert [str(release.version) for release in package.releases] == versions


@pytest.mark.parametrize(
    ("edges", "update_graph", "expected"),
    [
        ({}, None, None),
        ({"replaces": "1.0.0"}, None, "1.0.0"),
        ({"replaces": "1.0.0", "skips": ["1.1.0"]}, "replaces-mode", "1.0.0"),
        ({"skips": ["1.0.0", "1.1.0"]}, None, "1.1.0"),
        ({"skip_range": "<1.1.0"}, None, "1.0.0"),
        ({"skip_range": "nonsense"}, None, None),
        ({"replaces": "1.0.0"}, "semver-mode", "1.1.0"),
        ({}, "semver-skippatch", "1.1.0"),
    ],
)
def test_the_predecessor_follows_the_update_graph(tmp_path, edges, update_graph, expected):
    path = write_package(tmp_path / "widget", "1.0.0", "1.1.0")
    write_bundle(path / "1.1.1", csv(version="1.1.1", **edges))
    write_yaml(path / "ci.yaml", {"updateGraph": update_graph})
    assert predecessor(path) == expected


def test_a_version_in_another_channel_is_no_predecessor(tmp_path):
    path = write_package(tmp_path / "widget", "1.0.0")
    write_bundle(path / "2.0.0", csv(version="2.0.0", replaces="1.0.0"), channels="next")
    assert predecessor(path) is None


def test_an_unknown_update_graph_gets_its_line(tmp_path):
    path = write_package(tmp_path / "widget", "1.0.0")
    (path / "ci.yaml").write_text("reviewers: []\nupdateGraph: semvr\n")
    with pytest.raises(InputError, match=r"ci.yaml:2: updateGraph is 'semvr'"):
        load_package(path)


def test_only_csvs_are_parsed_until_a_version_is_loaded(tmp_path):
    path = write_package(tmp_path / "widget", "1.0.0", "1.1.0")
    (path / "1.0.0" / "manifests" / "a.crd.yaml").write_text("{ broken")
    package = load_package(path)
    assert not package.unreadable
    with pytest.raises(InputError, match=r"a\.crd\.yaml"):
        package.find("v1.0.0").load()


def test_a_broken_old_version_is_set_aside_but_a_broken_newest_is_not(tmp_path):
    path = write_package(tmp_path / "widget", "1.0.0", "1.1.0")
    next(path.glob("1.0.0/manifests/*clusterserviceversion*")).write_text("a: [")
    assert load_package(path).newest().name == "widget.v1.1.0"
    write_yaml(path / "2.0.0" / "csv.yaml", csv(version="2.0.0"))
    with pytest.raises(InputError, match=r"2\.0\.0/manifests: no such folder"):
        load_package(path).newest()


def test_a_copied_folder_whose_csv_was_not_updated_is_reported(tmp_path):
    path = write_package(tmp_path / "widget", "1.0.0")
    write_bundle(path / "1.1.0", csv(version="1.0.0"))
    with pytest.raises(InputError, match=r"1\.1\.0: its ClusterServiceVersion is widget\.v1\.0\.0"):
        load_package(path).newest()


def test_package_manifests_get_their_channels_from_the_package_file(tmp_path):
    package = load_package(write_legacy(tmp_path))
    assert [release.channels for release in package.releases] == [("stable", "fast"), ("fast",)]
    assert (package.name, package.default_channel, predecessor(tmp_path)) == (
        "widget",
        "stable",
        "1.0.0",
    )
    assert load_bundle(tmp_path / "1.1.0") == package.newest().load()


def test_a_current_csv_that_is_absent_gets_its_line(tmp_path):
    with pytest.raises(InputError, match=r"any-name.yaml:6: currentCSV is widget.v9.0.0"):
        load_package(write_legacy(tmp_path, current="9.0.0"))


@needs_shared
def test_submariner_in_both_formats():
    assert predecessor(SHARED / "submariner" / "current") is None
    assert predecessor(SHARED / "submariner" / "2020") == "0.0.1"


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16", "utf-16-be", "utf-32"])
def test_package_files_and_csvs_of_any_name_are_found_in_any_encoding(tmp_path, encoding):
    write_legacy(tmp_path)
    for path in tmp_path.rglob("*.yaml"):
        path.write_text(path.read_text(), encoding=encoding)
    assert [release.name for release in load_package(tmp_path).releases] == [
        "widget.v1.0.0",
        "widget.v1.1.0",
    ]


@pytest.mark.parametrize(
    "text",
    [
        "updateGraph:semver-mode",
        "- updateGraph: semver-mode",
        "updategraph: semver-mode",
        "update-graph: semver-mode",
        "upgradeGraph: semver-mode",
        "fbc:\n  updateGraph: semver-mode",
        "reviewers: []\n---\nupdateGraph: semver-mode",
    ],
)
def test_an_update_graph_that_would_go_unread_is_refused(tmp_path, text):
    path = write_package(tmp_path / "widget", "1.0.0")
    (path / "ci.yaml").write_text(text)
    with pytest.raises(InputError, match=r"ci.yaml:\d: .*updateGraph"):
        load_package(path)
