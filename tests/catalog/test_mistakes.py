"""What opm accepts without a word, and the choices that `build` and `add` have to make."""

import json
import random

import pytest

from olmkit import yamlio
from olmkit.api import graph
from olmkit.bundle import model
from olmkit.bundle.load import load_bundle
from olmkit.catalog.channel_graph import ChannelGraph
from olmkit.catalog.edit.build import build_catalog
from olmkit.catalog.edit.bundles import add_bundles
from olmkit.catalog.load.sources import inspect_catalog
from olmkit.catalog.model import Catalog
from olmkit.catalog.properties import property_faults
from olmkit.catalog.render.blobs import RenderOptions, metadata_of, object_properties
from olmkit.catalog.validate.report import report_on, require_valid
from olmkit.errors import OlmkitError
from olmkit.semver import Version
from olmkit.yamlio import Document
from tests.builders import catalog_blobs, csv, write_bundle, write_yaml
from tests.catalog.support import blobs_of
from tests.support import SHARED, needs_shared

API = {"group": "example.com", "version": "v1", "kind": "Widget"}
NO_KIND = {"gvk": API | {"kind": ""}}


def inline(data):
    return object_properties([data])[0]["value"]


def messages(blobs):
    return [finding.message for finding in report_on(Catalog.of(blobs)).findings]


@pytest.mark.parametrize(
    ("type_", "value", "stops", "cause"),
    [
        ("olm.gvk", API, None, None),
        ("olm.gvk", {"Group": "a.b", "KIND": "A", "version": "v1", "plural": "as"}, None, None),
        ("acme.package", 1, None, None),
        ("olm.skipRange", "<1.0.0", None, None),
        ("olm.deprecated", {}, None, None),
        ("olm.maxOpenShiftVersion", 4.8, None, None),
        ("olm.gvk", "Widget", "opm", "must be a mapping"),
        ("olm.gvk", API | {"kind": ""}, None, "value.kind is missing"),
        ("olm.gvk", API | {"version": "example.com/v1"}, None, "not an API's version"),
        ("olm.gvk.required", API | {"version": None}, "olm", "value.version is missing"),
        ("olm.gvk.requires", API, None, "did you mean olm.gvk.required?"),
        ("oml.gvk", API, None, "did you mean olm.gvk?"),
        ("olm.maxOpenshiftVersion", "4.8", None, "did you mean olm.maxOpenShiftVersion?"),
        ("", 1, None, "has no type"),
        ("olm.package", {"packageName": "a", "relase": "1"}, None, "did you mean release?"),
        ("olm.package.required", {"versionRange": ">1.0.0"}, "olm", "packageName is missing"),
        ("olm.package.required", {"packageName": "a", "versionRange": "^1"}, "olm", "not a range"),
        ("olm.label.required", {"label": 1}, "olm", "must be a string"),
        ("olm.label", {}, None, "value.label is missing"),
        ("olm.channel", {"channelName": "a", "priority": "1"}, "opm", "whole number"),
        ("olm.csv.metadata", {"links": [{"url": 1}]}, "opm", "links[0].url must be"),
        ("olm.manifests.optional", {"manifests": [{"kind": "A"}]}, None, "name is missing"),
        ("olm.maxOpenShiftVersion", "latest", "openshift", "not a version"),
        ("olm.maxOpenShiftVersion", "4.8.1", "openshift", "more than a major and a minor"),
        ("olm.bundle.object", inline(b"a: b: c"), "opm", "not JSON or YAML"),
        ("olm.bundle.object", inline(b'{"kind":'), "olm", "not JSON or YAML"),
        ("olm.bundle.object", {"ref": "a.yaml"}, None, "with a kind"),
        ("olm.constraint", {"failureMessage": "a"}, "olm", "needs one of"),
        ("olm.constraint", {"gvk": API, "note": "a"}, "olm", "note is an unknown field"),
        ("olm.constraint", {"gvk": API, "cel": {"rule": "true"}}, None, "ignores cel beside gvk"),
        ("olm.constraint", {"all": {"constraints": [NO_KIND]}}, "olm", "[0].gvk.kind is missing"),
        ("olm.constraint", {"not": {"constraints": [NO_KIND]}}, None, "[0].gvk.kind is missing"),
        ("olm.constraint", {"any": {"constraints": []}}, "olm", "constraints is missing"),
        ("olm.constraint", {"cel": {"rule": "1 +"}}, "olm", "Syntax error"),
    ],
)
def test_each_malformed_property_says_whom_it_stops(type_, value, stops, cause):
    item = {"type": type_, "value": value}
    before = json.dumps(item)
    faults = property_faults(Document(item, ""))
    assert [(it.stops, cause in it.message) for it in faults] == ([(stops, True)] if cause else [])
    assert json.dumps(item) == before


def test_a_bundle_that_cannot_install_fails_validation_but_is_still_served():
    catalog = Catalog.of(catalog_blobs(properties=[{"type": "olm.constraint", "value": {}}]))
    assert [(it.id, it.severity) for it in report_on(catalog).findings] == [
        ("property-invalid", "error")
    ]
    assert require_valid(catalog) is catalog
    with pytest.raises(OlmkitError):
        require_valid(Catalog.of(catalog_blobs(properties=[metadata_of(csv())] * 2)))


@pytest.mark.parametrize(
    ("index", "fields", "cause"),
    [
        (0, {"x-owner": "a"}, None),
        (0, {"descripton": "a"}, "did you mean description?"),
        (1, {"entries": [{"name": "widget.v1.0.0", "skip_range": "<1.0.0"}]}, "mean skipRange?"),
        (2, {"replaces": "widget.v0.9.0"}, "belongs on an entry"),
        (2, {"relatedImages": [{"name": "db"}]}, "the related image db has no image"),
        (3, {"schema": "example.com.package"}, None),
        (3, {"schema": "olm.deprecation"}, "did you mean olm.deprecations?"),
        (3, {"schema": "OLM.Channel"}, "did you mean olm.channel?"),
        (3, {"schema": "olm_bundle"}, "did you mean olm.bundle?"),
    ],
)
def test_a_name_with_no_effect_is_a_warning(index, fields, cause):
    blobs = [*catalog_blobs(), {"schema": "notes"}]
    blobs[index] |= fields
    assert [cause in message for message in messages(blobs)] == ([True] if cause else [])


def test_a_repeated_key_is_a_warning(tmp_path):
    path = write_yaml(tmp_path / "catalog.yaml", *catalog_blobs())
    path.write_text(path.read_text() + "image: quay.io/a/b\n")
    [finding] = report_on(*inspect_catalog(str(path))).findings
    assert "image is set again" in finding.message


@pytest.mark.parametrize(
    ("channel", "skip_range", "cause"),
    [
        ("1.0.0 2.0.0<1.0.0", "<=1.0.0", None),
        ("1.0.0 1.0.0-1<1.0.0", "", None),
        ("1.0.0 2.0.0<1.0.0", "<3.0.0", "has a skipRange that covers widget.v2.0.0"),
        ("2.0.0 1.0.0<2.0.0", "", "replaces widget.v2.0.0"),
        ("1.0.0 1.0.0-rc.1<1.0.0", "", "replaces widget.v1.0.0"),
        ("2.0.0 1.0.0!2.0.0", "", "skips widget.v2.0.0"),
        ("1.0.0<1.1.0", "", "replaces widget.v1.1.0"),
    ],
)
def test_an_edge_to_a_lower_version_is_a_warning(channel, skip_range, cause):
    blobs = blobs_of(channel)
    blobs[1]["entries"][0]["skipRange"] = skip_range
    assert [cause in message for message in messages(blobs)] == ([True] if cause else [])


def test_the_route_follows_a_downgrade_until_it_repeats():
    blobs = blobs_of("1.0.0 2.0.0<1.0.0")
    blobs[1]["entries"][0]["skipRange"] = "<3.0.0"
    route = ChannelGraph(Catalog.of(blobs).packages["widget"], "stable").upgrade_path("2.0.0")
    assert [edge.new for edge in route] == ["widget.v1.0.0", "widget.v2.0.0"]


def test_successors_are_what_testing_every_pair_gives():
    chance = random.Random(1)
    versions = {f"v{minor}": Version(1, minor, 0) for minor in range(8)}

    def bound():
        return f"{chance.choice(['<', '<=', '>', '>=', '!=', ''])}1.{chance.randrange(9)}.0"

    for _ in range(200):
        order = [
            graph.Entry(
                name, chance.choice(["", *versions]), (), f"{bound()} {bound()} || {bound()}"
            )
            for name in chance.sample(list(versions), 4)
        ]
        pairs = [(old, new) for new in order[::-1] for old in versions]
        first = {old: new for old, new in pairs if graph.edge(new, old, versions[old])}
        expected = {old: new for old, new in first.items() if new.name != old}
        assert graph.VersionIndex(versions).successors(order) == expected


def with_no_default(path, version="1.0.0", channels="stable,beta", **options):
    file = write_bundle(path, csv(version=version, **options), channels=channels)
    file /= "metadata/annotations.yaml"
    content = yamlio.load(file)[0].value
    del content["annotations"][model.DEFAULT_CHANNEL]
    write_yaml(file, content)
    return path


def lone(**options):
    """A lone bundle with these options for its CSV."""
    return lambda path: [write_bundle(path / "1", csv(**options))]


def with_broken_annotation(path):
    manifest = csv()
    manifest["metadata"]["annotations"] = {"olm.properties": "[{"}
    return [write_bundle(path / "1", manifest)]


GUESSES = {
    "only a guess": lambda path: [with_no_default(path / "1")],
    "beta, stable as the default": lambda path: [
        with_no_default(path / "1", channels="stable"),
        with_no_default(path / "2", "2.0.0", "beta"),
    ],
    "channel lts, which holds no": lambda path: [write_bundle(path / "1", default_channel="lts")],
    "a higher version": lone(replaces="2.0.0"),
    "olm.properties of widget.v1.0.0 is left out": with_broken_annotation,
    "has no image": lone(relatedImages=[{"name": "db", "image": ""}]),
}
BUILD_GUESSES = {
    "the icon is not base64": lone(icon=[{"base64data": "?", "mediatype": "image/png"}]),
    "would make a cycle": lone(replaces="1.0.0"),
}


@pytest.mark.parametrize("cause", GUESSES | BUILD_GUESSES)
def test_build_warns_of_each_guess(tmp_path, cause):
    built = build_catalog((GUESSES | BUILD_GUESSES)[cause](tmp_path), tmp_path / "catalog")
    assert [(it.severity, cause in it.message) for it in built.findings] == [("warning", True)]


@pytest.mark.parametrize("cause", GUESSES)
def test_add_warns_of_each_guess(tmp_path, cause):
    added = add_bundles(tmp_path / "catalog", list(map(load_bundle, GUESSES[cause](tmp_path))))
    assert [(it.severity, cause in it.message) for it in added.findings] == [("warning", True)]


def test_nothing_is_guessed_with_one_channel_or_a_chosen_default(tmp_path):
    only = with_no_default(tmp_path / "1", channels="stable")
    assert build_catalog([only], tmp_path / "built").findings == []
    bundle = load_bundle(with_no_default(tmp_path / "2"))
    assert add_bundles(tmp_path / "added", [bundle], default_channel="stable").findings == []


def test_overwriting_a_bundle_says_that_its_entry_keeps_its_edges(tmp_path):
    for name, replaces in (("old", None), ("new", "0.9.0")):
        bundle = load_bundle(write_bundle(tmp_path / name, csv(replaces=replaces)))
        added = add_bundles(tmp_path / "catalog", [bundle], overwrite=True)
    assert ["keeps the edges" in finding.message for finding in added.findings] == [True]


def test_a_template_that_gives_every_bundle_one_image_is_a_warning(tmp_path):
    paths = lone()(tmp_path) + lone(version="2.0.0", replaces="1.0.0")(tmp_path / "next")
    built = build_catalog(paths, tmp_path / "out", options=RenderOptions("quay.io/a/{{.Package}}"))
    assert ["the same image" in finding.message for finding in built.findings] == [True]


@needs_shared
@pytest.mark.slow
def test_a_published_catalog_has_only_its_real_faults():
    findings = report_on(*inspect_catalog(str(SHARED / "catalogs/openshift-v4.20"))).findings
    others = {it.message.split(" in ")[0] for it in findings if it.id != "dependency-unsatisfiable"}
    assert others == {"aws-neuron-operator.v0.0.5"}  # it replaces 0.1.2


@pytest.mark.parametrize("command", ["build", "add"])
def test_a_range_that_does_not_parse_is_left_out_with_a_warning(tmp_path, command):
    package, out = tmp_path / "widget", tmp_path / "out"
    write_bundle(package / "1.0.0")
    write_bundle(package / "2.0.0", csv(version="2.0.0", replaces="1.0.0", skip_range="<v2.0.0"))
    if command == "build":
        [finding] = build_catalog([package], out).findings
    else:
        [finding] = add_bundles(out, [load_bundle(it) for it in package.iterdir()]).findings
    assert "olm.skipRange of widget.v2.0.0 is left out" in finding.message
    assert finding.severity == "warning"
    assert not report_on(*inspect_catalog(str(out))).findings
