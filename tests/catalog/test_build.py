import json
import random
import shutil
from pathlib import Path

import pytest

from olmkit.api.graph import MODES, Entry, upgrades
from olmkit.bundle.package import Package, Release
from olmkit.catalog.edit.build import build_catalog
from olmkit.catalog.load.folder import load_catalog
from olmkit.catalog.model import Catalog
from olmkit.catalog.render.blobs import RenderOptions
from olmkit.catalog.render.packages import plan_channels
from olmkit.catalog.validate.report import validate_catalog
from olmkit.findings import has_errors
from olmkit.semver import Version
from tests.builders import catalog_blobs, crd, csv, write_bundle, write_package
from tests.bundle.test_package import write_legacy
from tests.catalog.support import edges, opm, write_json
from tests.support import SHARED, needs_program, needs_shared, olmkit, olmkit_json


def built(tmp_path, *paths, **options):
    result = build_catalog(paths, tmp_path / "catalog", **options)
    catalog = load_catalog(tmp_path / "catalog")
    assert validate_catalog(catalog) == []
    return catalog, result.findings


@pytest.mark.parametrize(
    ("update_graph", "expected"),
    [
        (None, "1.0.0 1.1.0<1.0.0 1.1.1<1.1.0 2.0.0<1.1.1"),
        ("semver-mode", "1.0.0 1.1.0<1.0.0 1.1.1<1.1.0 2.0.0<1.1.1"),
        ("semver-skippatch", "1.0.0 1.1.0<1.0.0 1.1.1<1.0.0!1.1.0 2.0.0<1.1.1"),
    ],
)
def test_edges_follow_the_update_graph(tmp_path, update_graph, expected):
    versions = ("1.0.0", "1.1.0", "1.1.1", "2.0.0")
    package = write_package(tmp_path / "widget", *versions, update_graph=update_graph)
    catalog, findings = built(tmp_path, package, format_="yaml")
    assert (edges(catalog), findings) == (expected, [])


def test_package_manifests_build_too(tmp_path):
    catalog, _ = built(tmp_path, write_legacy(tmp_path / "old"))
    assert (edges(catalog), edges(catalog, channel="fast")) == ("1.0.0", "1.0.0 1.1.0<1.0.0")


def test_a_version_with_no_way_up_is_left_out_with_a_warning(tmp_path):
    first = write_bundle(tmp_path / "a", csv(version="1.0.0"))
    second = write_bundle(tmp_path / "b", csv(version="1.1.0"))
    third = write_bundle(tmp_path / "c", csv(version="1.2.0", skip_range=">=1.1.0 <1.2.0"))
    catalog, [finding] = built(tmp_path, first, second, third)
    assert edges(catalog) == "1.1.0 1.2.0!1.1.0"
    assert (finding.id, finding.severity, finding.file) == (
        "no-upgrade-edge",
        "warning",
        str(first),
    )


def test_what_is_broken_stops_the_build_unless_it_is_accepted(tmp_path):
    hub = tmp_path / "hub"
    write_package(hub / "widget", "1.0.0", "1.2.0", update_graph="semver-mode")
    write_bundle(hub / "widget" / "1.1.0", csv(version="1.1.0", owns=[crd()]))
    write_package(hub / "gadget", "1.0.0", update_graph="sideways")
    write_bundle(hub / "escape" / "1.0.0", csv("escape"), package="../escape")
    command = "catalog", "build", hub, "--output-dir", tmp_path / "catalog"
    assert olmkit_json(*command, expect=1)["packages"] == []
    assert not (tmp_path / "catalog").exists()
    report = olmkit_json(*command, "--ignore", "bundle-invalid")
    assert report["packages"] == [{"name": "widget", "bundles": 2}]
    culprits = [Path(item["file"]).relative_to(hub).parts[0] for item in report["findings"]]
    assert culprits == ["escape", "gadget", "widget"]
    assert edges(load_catalog(tmp_path / "catalog")) == "1.0.0 1.2.0<1.0.0"


def test_a_bad_related_image_is_left_out_but_not_its_bundle(tmp_path):
    related = [{"name": "shim", "image": "oci://quay.io/acme/shim:1"}]
    catalog, [finding] = built(tmp_path, write_bundle(tmp_path / "b", csv(relatedImages=related)))
    assert (edges(catalog), finding.severity, "oci://" in finding.message) == (
        "1.0.0",
        "warning",
        True,
    )


def test_a_default_channel_that_does_not_exist_is_replaced_with_a_warning(tmp_path):
    catalog, [finding] = built(tmp_path, write_bundle(tmp_path / "b", default_channel="stabel"))
    assert catalog.packages["widget"].default_channel == "stable"
    assert finding.id == "default-channel-invalid"


def test_a_rebuild_clears_what_a_killed_one_left(tmp_path):
    folder = tmp_path / "catalog" / "widget"
    folder.mkdir(parents=True)
    (folder / ".olmkit-0123456789abcdef.tmp").write_text('{"schema": "olm.pack')
    built(tmp_path, write_bundle(tmp_path / "b"))
    assert [path.name for path in folder.iterdir()] == ["catalog.json"]


def test_worker_processes_write_the_same_bytes(tmp_path):
    package = write_package(tmp_path / "widget", *(f"1.{minor}.0" for minor in range(40)))
    build_catalog([package], tmp_path / "one")
    shown = olmkit("catalog", "build", package, "--output-dir", tmp_path / "two", "-j", "2").stdout
    assert shown.endswith("1 package, 40 bundles\n")
    one, two = (tmp_path / name / "widget" / "catalog.json" for name in ("one", "two"))
    assert one.read_bytes() == two.read_bytes()


def test_a_rebuild_in_another_format_does_not_repeat_the_package(tmp_path):
    package = write_package(tmp_path / "widget", "1.0.0")
    built(tmp_path, package)
    _, [finding] = built(tmp_path, package, format_="yaml")
    assert "would repeat it" in finding.message


def test_a_file_of_any_name_that_has_the_package_is_not_repeated(tmp_path):
    package = write_package(tmp_path / "widget", "1.0.0")
    built(tmp_path, package)
    (tmp_path / "catalog/widget/catalog.json").rename(tmp_path / "catalog/index.json")
    _, [finding] = built(tmp_path, package)
    assert Path(finding.file).name == "index.json"


DEPRECATION = {
    "schema": "olm.deprecations",
    "package": "widget",
    "entries": [{"reference": {"schema": "olm.package"}, "message": "Old."}],
}


@pytest.mark.parametrize(
    ("edit", "named"),
    [
        (lambda blobs: blobs.append(DEPRECATION), "olm.deprecations"),
        (lambda blobs: blobs.append({"schema": "acme.note", "name": "a"}), "acme.note a"),
        (lambda blobs: blobs[0].update(description="Mine."), "Mine."),
        (lambda blobs: blobs[1]["entries"][1].update(skips=["widget.v0.9.0"]), "widget.v0.9.0"),
        (lambda blobs: blobs[1]["entries"][1].update(skipRange="<1.1.0"), "<1.1.0"),
        (lambda blobs: blobs[2].update(image="quay.io/acme/bundle:1"), "acme/bundle:1"),
        (lambda blobs: blobs[2]["properties"].append({"type": "acme", "value": 1}), "acme"),
    ],
)
def test_a_rebuild_refuses_to_drop_what_it_did_not_generate(tmp_path, edit, named):
    package = write_package(tmp_path / "widget", "1.0.0", "1.1.0")
    blobs = built(tmp_path, package)[0].blobs
    edit(blobs)
    before = write_json(tmp_path / "catalog/widget/catalog.json", blobs).read_bytes()
    _, [finding] = built(tmp_path, package, write_package(tmp_path / "gadget", "1.0.0"))
    assert (finding.id, finding.severity) == ("catalog-content-dropped", "error")
    assert named in finding.evidence[0]
    assert [path.read_bytes() for path in (tmp_path / "catalog").glob("*/*")] == [before]


@pytest.mark.parametrize(("old", "new"), [("bundle:1.0.0", "bundle:patched"), ("4.16", "4.18")])
def test_a_rebuild_keeps_a_value_that_was_changed_by_hand(tmp_path, old, new):
    limit = [{"type": "olm.maxOpenShiftVersion", "value": "4.16"}]
    operator = csv(version="1.0.0")
    operator["metadata"]["annotations"] = {"olm.properties": json.dumps(limit)}
    write_bundle(tmp_path / "widget/1.0.0", operator)
    command = "catalog", "build", tmp_path / "widget", "--output-dir", tmp_path / "catalog"
    command += "--image-template", "example.com/bundle:{{.Version}}"
    olmkit(*command)
    file = tmp_path / "catalog/widget/catalog.json"
    file.write_text(edited := file.read_text().replace(old, new))
    [finding] = olmkit_json(*command, expect=1)["findings"]
    assert new in finding["evidence"][0]
    assert file.read_text() == edited


def test_overwrite_accepts_the_loss_of_a_bundle_and_a_comment(tmp_path):
    package = write_package(tmp_path / "widget", "1.0.0", "1.1.0")
    built(tmp_path, package, format_="yaml")
    shutil.rmtree(package / "1.1.0")
    with (tmp_path / "catalog/widget/catalog.yaml").open("a") as file:
        file.write("# Mine.\n")
    command = "catalog", "build", package, "--output-dir", tmp_path / "catalog", "--format", "yaml"
    [finding] = olmkit_json(*command, expect=1)["findings"]
    assert finding["evidence"][-2:] == ["olm.bundle widget.v1.1.0", "the comment # Mine."]
    olmkit(*command, "--overwrite")
    assert edges(load_catalog(tmp_path / "catalog")) == "1.0.0"


def test_a_rebuild_follows_its_bundles_and_leaves_other_files(tmp_path):
    package = write_package(tmp_path / "widget", "1.0.0", "2.0.0", update_graph="semver-mode")
    built(tmp_path, package, format_="yaml")
    write_json(tmp_path / "catalog/widget/deprecations.json", [DEPRECATION])
    write_bundle(package / "1.5.0", csv(version="1.5.0"))
    write_bundle(package / "2.0.0", csv(version="2.0.0", description="# Edited"))
    write_bundle(package / "3.0.0", csv(version="3.0.0"), channels="next", default_channel="next")
    catalog, findings = built(tmp_path, package, format_="yaml")
    assert (edges(catalog), findings) == ("1.0.0 1.5.0<1.0.0 2.0.0<1.5.0", [])
    assert catalog.packages["widget"].deprecations


def test_a_version_that_joins_a_channel_which_it_does_not_name_is_reported(tmp_path):
    fast = write_bundle(tmp_path / "a", csv(version="1.0.0"), channels="fast")
    both = write_bundle(
        tmp_path / "b", csv(version="1.1.0", replaces="1.0.0"), channels="fast,stable"
    )
    _, [finding] = built(tmp_path, fast, both)
    assert (finding.id, finding.file) == ("channel-not-named", str(fast))


def test_a_bundle_that_no_install_plan_holds_needs_an_image(tmp_path):
    large = write_bundle(tmp_path / "b", csv(description="x" * (1400 << 10)))
    folder = tmp_path / "catalog"
    commands = [
        ("build", large, "--output-dir", folder),
        ("add", folder, large),
        ("validate", large),
        ("push", large, "127.0.0.1:1/unused:1"),
    ]
    for command in commands:
        findings = olmkit_json("catalog", *command, expect=1)["findings"]
        assert ([item["id"] for item in findings], folder.exists()) == (["bundle-too-large"], False)
    olmkit("catalog", *commands[0], "--ignore", "bundle-too-large")
    assert built(tmp_path, large, options=RenderOptions("quay.io/acme/bundle:1"))[1] == []


def test_any_edges_give_a_valid_channel_with_no_invented_upgrade():
    chance = random.Random(2)
    versions = ["1.0.0", "1.0.1", "1.1.0", "1.1.1", "2.0.0"]
    names = [f"widget.v{version}" for version in versions]
    for _ in range(1500):
        releases = {
            name: Release(
                Path(version),
                Version.parse(version),
                Entry(
                    name,
                    chance.choice(["", "gone", *names, *names[index - 1 : index] * 6]),
                    tuple(chance.sample(names, chance.choice([0, 0, 1, 2]))),
                    chance.choice(["", "", f"<{version}", "junk"]),
                ),
                channels=("stable",) if index == 4 or chance.random() < 0.8 else (),
            )
            for index, (name, version) in enumerate(zip(names, versions, strict=True))
        }
        mode = chance.choice(["replaces", *MODES])
        package = Package("widget", Path(), tuple(releases.values()), mode)
        entries = plan_channels(package)[0]["stable"]
        blobs = catalog_blobs("widget", *(str(releases[entry.name].version) for entry in entries))
        blobs[1]["entries"] = [entry.to_json() for entry in entries]
        assert validate_catalog(Catalog.of(blobs)) == [], package.releases
        for entry in entries if mode == "replaces" else ():
            for old in releases.keys() & {entry.replaces, *entry.skips} - {entry.name}:
                assert upgrades(releases[entry.name].entry, old, releases[old].version)


@needs_shared
@needs_program("opm")
@pytest.mark.slow
def test_opm_accepts_a_catalog_of_real_packages(tmp_path):
    catalog, findings = built(
        tmp_path, SHARED / "corpus", SHARED / "submariner" / "current", ignore=["bundle-too-large"]
    )
    assert (len(catalog.packages), has_errors(findings)) == (91, False)
    opm("validate", tmp_path / "catalog")
