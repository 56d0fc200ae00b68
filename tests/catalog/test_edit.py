import random
from concurrent.futures import ThreadPoolExecutor

import pytest

from olmkit.bundle.load import load_bundle
from olmkit.catalog.edit.bundles import add_bundles, promote, remove
from olmkit.catalog.edit.deprecations import deprecate
from olmkit.catalog.load.folder import load_catalog
from olmkit.catalog.render.blobs import RenderOptions
from olmkit.catalog.validate.report import validate_catalog
from olmkit.errors import InputError, OlmkitError
from olmkit.lint.catalogs.diff import diff_catalogs
from tests.builders import catalog_blobs, csv, write_bundle, write_package, write_yaml
from tests.catalog.support import blobs_of, edges, entries, write_json
from tests.support import olmkit

SUMMARY = RenderOptions("quay.io/acme/{{.Name}}", csv_metadata=True)
BY_HAND = """\
# The widget operator.
schema: olm.package
name: 'widget'
defaultChannel: stable   # for most people
---
schema: olm.channel
package: widget
name: stable
entries:
    # The first release.
    - name: widget.v1.0.0
    - name: widget.v1.1.0
      replaces: widget.v1.0.0
    # The head.
    - name: widget.v1.2.0   # current
      replaces: "widget.v1.1.0"
# The end.
"""


@pytest.fixture
def root(tmp_path):
    return tmp_path / "catalog"


@pytest.fixture
def bundle(tmp_path):
    def make(version, package="widget", channels="stable", **edges):
        manifest = csv(package, version, **edges)
        return load_bundle(write_bundle(tmp_path / package / version, manifest, channels=channels))

    return make


def valid(root):
    catalog = load_catalog(root)
    assert validate_catalog(catalog) == []
    return catalog


def snapshot(root):
    return {path: (path.read_bytes(), path.stat().st_mtime_ns) for path in root.rglob("*.*")}


def test_commands_grow_a_catalog_from_nothing_and_empty_it_again(tmp_path, root):
    package = write_package(tmp_path / "widget", "1.0.0", "1.1.0", update_graph="semver-mode")
    shown = olmkit("catalog", "add", root, package / "1.1.0", package / "1.0.0").stdout
    assert "added widget.v1.1.0" in shown
    assert edges(valid(root)) == "1.0.0 1.1.0<1.0.0"
    assert olmkit("catalog", "add", root, package / "1.1.0").stdout == "nothing to change\n"
    olmkit("catalog", "remove", root, "widget")
    assert list(root.iterdir()) == []


@pytest.mark.parametrize(
    ("version", "declared", "options", "expected"),
    [
        ("1.3.0", {"replaces": "1.2.0"}, {}, "1.0.0 1.2.0<1.0.0 1.3.0<1.2.0"),
        ("1.3.0", {"skip_range": "<1.3.0"}, {}, "1.0.0 1.2.0<1.0.0 1.3.0<1.2.0"),
        ("1.3.0", {}, {"replaces": "widget.v1.2.0"}, "1.0.0 1.2.0<1.0.0 1.3.0<1.2.0"),
        ("1.1.0", {}, {"mode": "semver"}, "1.0.0 1.2.0<1.1.0 1.1.0<1.0.0"),
        ("0.9.0", {}, {"mode": "semver"}, "1.0.0<0.9.0 1.2.0<1.0.0 0.9.0"),
        ("1.2.1", {}, {"mode": "semver-skippatch"}, "1.0.0 1.2.0<1.0.0 1.2.1<1.0.0!1.2.0"),
    ],
)
def test_an_added_bundle_is_linked(root, bundle, version, declared, options, expected):
    write_yaml(root / "catalog.yaml", *blobs_of("1.0.0 1.2.0<1.0.0"))
    add_bundles(root, [bundle(version, **declared)], **options)
    assert edges(valid(root)) == expected


@pytest.mark.parametrize(
    ("before", "version", "after"),
    [
        ("1.0.0 1.1.0<1.0.0 1.2.0<1.1.0", "1.1.0", "1.0.0 1.2.0<1.0.0!1.1.0"),
        ("1.0.0 1.1.0<1.0.0", "1.0.0", "1.1.0!1.0.0"),
        ("1.0.0 1.1.0<1.0.0", "1.1.0", "1.0.0"),
        (
            "1.0.0 1.0.1 1.1.0<1.0.0!1.0.1 1.2.0<1.1.0",
            "1.1.0",
            "1.0.0 1.0.1 1.2.0<1.0.0!1.1.0!1.0.1",
        ),
        ("1.0.0 1.1.0 1.1.1<1.0.0!1.1.0", "1.1.1", "1.0.0 1.1.0<1.0.0"),
        ("1.0.0 1.1.0 1.1.1<1.0.0!1.1.0", "1.1.0", "1.0.0 1.1.1<1.0.0!1.1.0"),
    ],
)
def test_a_removal_leaves_every_version_a_way_up(root, before, version, after):
    write_yaml(root / "catalog.yaml", *blobs_of(before))
    remove(root, [f"widget.v{version}"])
    assert edges(valid(root)) == after


def test_an_edit_that_would_break_the_graph_changes_nothing(root, bundle):
    write_yaml(root / "catalog.yaml", *blobs_of("1.0.0"))
    before = snapshot(root)
    with pytest.raises(OlmkitError) as caught:
        add_bundles(root, [bundle("2.0.0")])
    [finding] = caught.value.findings
    assert (finding.id, "--mode semver" in finding.remedy) == ("catalog-graph-invalid", True)
    assert snapshot(root) == before


def test_a_published_bundle_is_replaced_only_on_request(root, bundle):
    write_yaml(root / "catalog.yaml", *blobs_of("1.0.0"))
    with pytest.raises(OlmkitError, match="--overwrite"):
        add_bundles(root, [bundle("1.0.0")])
    add_bundles(root, [bundle("1.0.0")], overwrite=True)
    assert valid(root).packages["widget"].bundles["widget.v1.0.0"].csv()


@pytest.mark.parametrize(("encoding", "newline"), [("utf-8", "\n"), ("utf-8-sig", "\r\n")])
def test_comments_and_layout_survive_and_other_files_are_untouched(root, bundle, encoding, newline):
    for blob in blobs_of("1.0.0 1.1.0 1.2.0")[2:]:
        write_yaml(root / "widget" / "bundles" / f"{blob['name']}.yml", blob)
    write_yaml(root / "gadget" / "catalog.yaml", *catalog_blobs("gadget"))
    index = root / "widget" / "index.yaml"
    index.write_text(BY_HAND, encoding, newline=newline)
    before = snapshot(root)
    add_bundles(root, [bundle("1.3.0", replaces="1.2.0")])
    remove(root, ["widget.v1.1.0"])
    expected = BY_HAND.replace("    - name: widget.v1.1.0\n      replaces: widget.v1.0.0\n", "")
    expected = expected.replace(
        '"widget.v1.1.0"\n',
        "widget.v1.0.0\n      skips:\n      - widget.v1.1.0\n"
        "    - name: widget.v1.3.0\n      replaces: widget.v1.2.0\n",
    )
    assert index.read_bytes() == expected.replace("\n", newline).encode(encoding)
    touched = {path.name for path, _ in snapshot(root).items() ^ before.items()}
    assert touched == {"index.yaml", "widget.v1.1.0.yml", "widget.v1.3.0.yml"}
    valid(root)


@pytest.mark.parametrize("style", [{"indent": 2}, {"indent": "\t"}, {"separators": (",", ":")}])
def test_json_keeps_its_style(root, bundle, style):
    path = write_json(root / "widget" / "index.json", blobs_of("1.0.0 1.1.0<1.0.0"), **style)
    before = path.read_text()
    add_bundles(root, [bundle("1.2.0", replaces="1.1.0")])
    assert write_json(root.parent / "x", valid(root).blobs, **style).read_text() == path.read_text()
    remove(root, ["widget.v1.2.0"])
    assert path.read_text() == before
    add_bundles(root, [bundle("1.0.0", "gadget")])
    assert (root / "gadget" / "catalog.json").read_text().startswith("{")


def test_flow_style_and_anchors_are_edited_too(root, bundle):
    write_yaml(root / "bundles.yaml", *blobs_of("1.0.0 1.1.0")[2:])
    (root / "index.yaml").write_text(
        "--- {schema: olm.package, name: widget, defaultChannel: stable}\n---\n"
        "schema: olm.channel\npackage: widget\nname: stable\nentries:\n"
        "- name: &first widget.v1.0.0\n- {name: widget.v1.1.0, replaces: *first}\n"
    )
    add_bundles(root, [bundle("2.0.0", channels="next")])
    remove(root, ["widget.v1.0.0"])
    catalog = valid(root)
    assert (edges(catalog), catalog.packages["widget"].default_channel) == ("1.1.0!1.0.0", "next")


def test_an_edit_that_would_drop_comments_is_refused(root):
    write_yaml(root / "bundles.yaml", *blobs_of("1.0.0 1.1.0")[2:])
    (root / "index.yaml").write_text(
        "--- {schema: olm.package, name: widget, defaultChannel: stable}\n"
        "--- {schema: olm.channel, package: widget, name: stable, entries: [  # Mine.\n"
        "  {name: widget.v1.0.0}, {name: widget.v1.1.0, replaces: widget.v1.0.0}]}\n"
    )
    with pytest.raises(InputError, match="drop its comments"):
        remove(root, ["widget.v1.0.0"])
    assert edges(valid(root)) == "1.0.0 1.1.0<1.0.0"


def test_adds_at_once_lose_no_bundle(root, bundle):
    bundles = [bundle(f"{major}.0.0", channels=f"line-{major}") for major in range(1, 9)]
    with ThreadPoolExecutor(len(bundles)) as pool:
        list(pool.map(lambda one: add_bundles(root, [one]), bundles))
    assert len(valid(root).packages["widget"].bundles) == len(bundles)
    assert [path.name for path in root.rglob("*")] == ["widget", "catalog.yaml"]


def test_a_catalog_of_summaries_stays_one(root, bundle):
    add_bundles(root, [bundle("1.0.0")], options=SUMMARY)
    add_bundles(root, [bundle("1.1.0", replaces="1.0.0")], options=RenderOptions("quay.io/a/b:1"))
    assert not valid(root).packages["widget"].bundles["widget.v1.1.0"].manifests()


def test_removing_a_channel_takes_its_bundles_and_deprecations_with_it(root, bundle):
    add_bundles(root, [bundle("1.0.0", channels="a,b,c"), bundle("2.0.0", channels="next")])
    references = [{"schema": "olm.channel", "name": name} for name in ("next", "b")]
    notes = [{"reference": reference, "message": "Old."} for reference in references]
    write_yaml(
        root / "d.yaml", {"schema": "olm.deprecations", "package": "widget", "entries": notes}
    )
    with pytest.raises(OlmkitError) as caught:
        remove(root, ["widget"], channels=["next"])
    assert "--default-channel" in caught.value.findings[0].remedy
    remove(root, ["widget"], channels=["next"], default_channel="a")
    package = valid(root).packages["widget"]
    assert (list(package.bundles), list(package.deprecations)) == (
        ["widget.v1.0.0"],
        [("olm.channel", "b")],
    )


def test_a_package_before_its_bundles_only_says_where_they_are(root):
    write_yaml(root / "catalog.yaml", *blobs_of("1.0.0 1.1.0<1.0.0"), *catalog_blobs("gadget"))
    deprecate(root, ["widget", "widget.v1.1.0"], message="Old.")
    olmkit("catalog", "promote", root, "widget", "1.1.0", "--channel", "a,b")
    remove(root, ["widget", "1.0.0"])
    package = valid(root).packages["widget"]
    assert list(package.deprecations) == [("olm.bundle", "widget.v1.1.0")]
    assert (list(package.bundles), len(package.channels)) == (["widget.v1.1.0"], 3)
    with pytest.raises(InputError, match="either the whole package widget or"):
        remove(root, ["widget", "1.1.0", "gadget"])
    remove(root, ["widget", "gadget"])
    assert not load_catalog(root).packages


def test_a_misspelt_name_gets_a_suggestion(root):
    write_yaml(root / "catalog.yaml", *blobs_of("1.0.0"))
    with pytest.raises(InputError, match=r"did you mean widget\.v1\.0\.0"):
        remove(root, ["widget.1.0.0"])


def test_an_add_that_was_interrupted_between_files_can_be_repeated(root, bundle):
    blobs = blobs_of("1.0.0")
    index = write_yaml(root / "index.yaml", *blobs[:2])
    write_yaml(root / "first.yaml", blobs[2])
    before, new = index.read_bytes(), bundle("1.1.0", replaces="1.0.0")
    add_bundles(root, [new])
    index.write_bytes(before)
    add_bundles(root, [new])
    assert edges(valid(root)) == "1.0.0 1.1.0<1.0.0"


@pytest.mark.parametrize("mode", ["semver", "semver-skippatch"])
def test_any_order_of_edits_keeps_the_catalog_valid(root, bundle, mode):
    chance = random.Random(3)
    bundles = [bundle(f"1.{minor}.{patch}") for minor in range(3) for patch in range(3)]
    present = set()
    for _ in range(40):
        chosen = chance.choice(bundles)
        if chosen.name in present:
            remove(root, [chosen.name])
        else:
            add_bundles(root, [chosen], mode=mode, options=SUMMARY)
        present ^= {chosen.name}
        assert {name for item in valid(root).packages.values() for name in item.bundles} == present


def two_channels(root, fast, stable):
    blobs = blobs_of(f"{fast} {stable}")
    blobs[0]["defaultChannel"] = blobs[1]["name"] = "fast"
    blobs[1]["entries"] = list(entries(fast))
    blobs += [blobs[1] | {"name": "stable", "entries": list(entries(stable))}] if stable else []
    write_yaml(root / "widget" / "catalog.yaml", *blobs)


@pytest.mark.parametrize(
    ("stable", "name", "options", "expected"),
    [
        ("", "widget.v1.1.0", {}, "1.1.0<1.0.0"),
        ("1.0.0", "1.1.0", {}, "1.0.0 1.1.0<1.0.0"),
        ("1.0.0", "v1.2.0", {}, "1.0.0 1.2.0<1.0.0!1.1.0"),
        ("1.0.0 1.2.0<1.0.0!1.1.0", "widget@1.1.0", {}, "1.0.0 1.2.0<1.1.0 1.1.0<1.0.0"),
        ("1.1.0<1.0.0", "1.0.0", {}, "1.1.0<1.0.0 1.0.0"),
        ("1.1.0 1.2.0<1.1.0", "1.3.0", {}, "1.1.0 1.2.0<1.1.0 1.3.0<1.1.0!1.2.0"),
        ("1.0.0 1.2.0<1.0.0", "1.3.0", {}, "1.0.0 1.2.0<1.0.0 1.3.0<1.2.0!1.1.0"),
        ("1.0.0", "1.2.0", {"mode": "semver"}, "1.0.0 1.2.0<1.0.0"),
        ("1.0.0", "1.2.0", {"replaces": "widget.v1.0.0"}, "1.0.0 1.2.0<1.0.0"),
        ("1.0.0", "1.0.0", {}, "1.0.0"),
    ],
)
def test_a_promoted_bundle_is_linked(root, stable, name, options, expected):
    two_channels(root, "1.0.0 1.1.0<1.0.0 1.2.0<1.1.0 1.3.0<1.1.0!1.2.0", stable)
    before = load_catalog(root)
    promote(root, [name], channels=["stable"], **options)
    assert edges(valid(root)) == expected
    assert edges(valid(root), channel="fast") == edges(before, channel="fast")


def test_promotions_in_any_order_strand_nobody(root):
    fast = "1.0.0 1.1.0<1.0.0 1.1.1<1.0.0!1.1.0 1.2.0<1.1.1 2.0.0 2.0.1<1.2.0!2.0.0"
    chance = random.Random(5)
    for _ in range(12):
        two_channels(root, fast, "")
        for name in chance.sample([entry["name"] for entry in entries(fast)], 6):
            before = load_catalog(root)
            promote(root, [name], channels=["stable"])
            for olm in ("v0", "v1"):
                found = diff_catalogs(before, valid(root), olm=olm, strict=True)
                assert found.passed, (edges(before), name, found.findings)


def test_a_bundle_is_promoted_by_either_command(root):
    two_channels(root, "1.0.0 1.1.0<1.0.0", "")
    write_yaml(root / "gadget.yaml", *catalog_blobs("gadget"))
    refused = olmkit("catalog", "promote", root, "1.0.0", "--channel", "stable", expect=2)
    assert "gadget@gadget.v1.0.0, widget@widget.v1.0.0" in refused.stderr
    olmkit("catalog", "promote", root, "1.0.0", "--package", "widget", "--to", "stable")
    olmkit("catalog", "add", root, "widget.v1.1.0", "--channel=stable", "--default-channel=stable")
    assert edges(valid(root)) == "1.0.0 1.1.0<1.0.0"
    assert valid(root).packages["widget"].default_channel == "stable"


def test_deprecations_come_and_go_and_leave_other_files_alone(root):
    two_channels(root, "1.0.0 1.1.0<1.0.0", "1.0.0")
    before = snapshot(root)
    targets = [(["widget"], ()), ([], ["fast"]), (["widget.v1.0.0", "1.1.0"], ())]
    for names, channels in targets:
        deprecate(root, names, channels=channels, message="Old.")
    olmkit("catalog", "deprecate", root, "widget", "--bundle", "1.1.0", "-m", "Two: lines\n# here")
    assert valid(root).packages["widget"].deprecations == {
        ("olm.package", ""): "Old.",
        ("olm.channel", "fast"): "Old.",
        ("olm.bundle", "widget.v1.0.0"): "Old.",
        ("olm.bundle", "widget.v1.1.0"): "Two: lines\n# here",
    }
    assert deprecate(root, ["widget"], message="Old.").files == []
    olmkit("catalog", "deprecate", root, "widget", "--undo")
    for names, channels in targets:
        deprecate(root, names, channels=channels, message=None)
    assert snapshot(root) == before


def test_a_deprecation_joins_those_that_exist_and_keeps_their_comments(root):
    path = write_yaml(root / "catalog.yaml", *blobs_of("1.0.0"))
    deprecate(root, ["widget"], message="Old.")
    path.write_text(before := path.read_text().replace("Old.", "Old.  # agreed with support"))
    assert deprecate(root, ["1.0.0"], message="Older.").files == [path]
    deprecate(root, ["1.0.0"], message=None)
    assert path.read_text() == before


def test_a_deprecation_outlives_a_build(tmp_path, root):
    build = ("catalog", "build", write_package(tmp_path / "widget", "1.0.0"), "--output-dir", root)
    olmkit(*build)
    deprecate(root, ["1.0.0"], message="Old.")
    write_package(tmp_path / "widget", "1.0.0", "1.1.0")
    olmkit(*build)
    assert len(valid(root).packages["widget"].deprecations) == 1


@pytest.mark.parametrize(
    ("names", "channels", "cause"),
    [
        (["widget"], ["stabel"], "did you mean stable"),
        (["widget.v1.0.0"], ["stable"], "only in all channels"),
        (["2.0.0"], [], "no package or bundle 2.0.0"),
    ],
)
def test_only_what_exists_can_be_deprecated(root, names, channels, cause):
    write_yaml(root / "catalog.yaml", *blobs_of("1.0.0"))
    with pytest.raises(InputError, match=cause):
        deprecate(root, names, channels=channels, message="Old.")
