import json
import random
import subprocess
from contextlib import suppress

import pytest

from olmkit.catalog.channel_graph import select_graphs
from olmkit.catalog.edit.bundles import remove
from olmkit.catalog.load.sources import inspect_catalog, open_catalog, render
from olmkit.catalog.model import Catalog
from olmkit.catalog.render import write
from olmkit.catalog.render.blobs import RenderOptions, object_properties
from olmkit.catalog.validate.report import report_on, validate_catalog
from olmkit.errors import OlmkitError
from tests.builders import catalog_blobs, spoil, write_yaml
from tests.catalog.support import blobs_of, write_json
from tests.support import needs_program, olmkit, olmkit_json


def setting(*path):
    """An edit that sets the value at a path in the blobs."""

    def edit(blobs):
        *steps, key, value = path
        for step in steps:
            blobs = blobs[step]
        blobs[key] = value

    return edit


def deprecating(*references, message="Old."):
    listed = [{"reference": reference, "message": message} for reference in references]
    blob = {"schema": "olm.deprecations", "package": "widget", "entries": listed}
    return lambda blobs: blobs.append(blob)


def with_property(type_, value):
    return lambda blobs: blobs[2]["properties"].append({"type": type_, "value": value})


IDENTITY = (2, "properties", 0, "value")
FAULTS = {
    "a second olm.package widget": lambda blobs: blobs.append(blobs[0]),
    "a second olm.channel stable": lambda blobs: blobs.append(blobs[1]),
    "a second olm.bundle widget.v1.0.0": lambda blobs: blobs.append(blobs[2]),
    "which has no olm.package": lambda blobs: blobs.pop(0),
    "widgit, which has no olm.package; did you mean widget?": setting(1, "package", "widgit"),
    "names no package": setting(2, "package", ""),
    "is not up to 63 lower-case": lambda blobs: blobs.extend(catalog_blobs("Big")),
    "has no channel": lambda blobs: blobs.pop(1),
    "has no default channel": setting(0, "defaultChannel", ""),
    "stabel, does not exist; did you mean stable?": setting(0, "defaultChannel", "stabel"),
    "stable, holds no bundle": setting(1, "entries", []),
    "icon of widget is not base64": setting(0, "icon", {"base64data": "?", "mediatype": "a/b"}),
    "lists widget.v1.0.0 twice": lambda blobs: blobs[1]["entries"].append(
        {"name": "widget.v1.0.0"}
    ),
    "has an empty skip": setting(1, "entries", 1, "skips", [""]),
    "the skipRange of widget.v1.1.0": setting(1, "entries", 1, "skipRange", ">1.0"),
    "lists widget.v1.0.0, but there is no such bundle": lambda blobs: blobs.pop(2),
    "widget.v2.0.0 is in no channel": lambda blobs: blobs.append(blobs_of("2.0.0")[2]),
    "must have one olm.package property, and has 0": setting(2, "properties", []),
    "and has 2": with_property("olm.package", {"packageName": "widget", "version": "3.0.0"}),
    "its property says 'gadget'": setting(*IDENTITY, "packageName", "gadget"),
    "'v1.0.0' is not a semantic version": setting(*IDENTITY, "version", "v1.0.0"),
    "have the same version, 1.1.0": setting(*IDENTITY, "version", "1.1.0"),
    "its name must be widget-v1.0.0-2": setting(*IDENTITY, "release", "2"),
    "the release '02' is not": setting(*IDENTITY, "release", "02"),
    "neither an image nor inline manifests": setting(2, "image", ""),
    "'Quay.io/UPPER' is not an image": setting(2, "relatedImages", [{"image": "Quay.io/UPPER"}]),
    "with its registry, is longer": setting(2, "image", "b" * 240),
    "it is an image's ID": setting(2, "image", "a" * 64),
    "is an IPv6 address": setting(2, "image", "[::1]:5000/a"),
    "must be in lower case": setting(2, "image", "Acme/widget"),
    "olm.gvk: value.version must be a string": with_property("olm.gvk", {"version": 1}),
    "inline manifest is not base64": with_property("olm.bundle.object", {"data": "?"}),
    "skips must be a list": setting(1, "entries", 1, "skips", "widget.v1.0.0"),
    "it has no schema": lambda blobs: blobs.append({"name": "x"}),
    "takes no name": deprecating({"schema": "olm.package", "name": "widget"}),
    "did you mean widget.v1.0.0?": deprecating({"schema": "olm.bundle", "name": "widget.1.0.0"}),
    "deprecated twice": deprecating({"schema": "olm.package"}, {"schema": "olm.package"}),
    "has no message": deprecating({"schema": "olm.package"}, message=""),
    "schema must be olm.package": deprecating({"schema": "olm.other", "name": "x"}),
}


def broken(tmp_path, cause):
    blobs = blobs_of("1.0.0 1.1.0<1.0.0")
    FAULTS[cause](blobs)
    return write_yaml(tmp_path / "catalog.yaml", *blobs)


def opm_accepts(folder):
    return subprocess.run(["opm", "validate", folder], capture_output=True).returncode == 0


@pytest.mark.parametrize("cause", FAULTS)
def test_each_rule_names_its_fault_with_a_file_and_line(tmp_path, cause):
    path = broken(tmp_path, cause)
    report = report_on(*inspect_catalog(str(tmp_path)))
    found = [finding for finding in report.findings if cause in finding.message]
    assert found, report.findings
    assert (found[0].severity, found[0].file, found[0].line > 0) == ("error", str(path), True)


@pytest.mark.parametrize(
    ("channel", "cause"),
    [
        ("1.0.0<0.9.0 1.1.0<1.0.0!0.5.0", None),
        ("1.0.0 1.0.1<1.0.0 1.1.0<1.0.0!1.0.1", None),
        ("1.0.0 1.1.0", "2 heads: widget.v1.0.0, widget.v1.1.0"),
        ("1.0.0 1.1.0<1.0.O", "did you mean widget.v1.0.0?"),
        ("1.0.0 1.1.0!1.0", "widget.v1.1.0 skips widget.v1.0, which is not in the channel"),
        ("1.0.0<1.1.0 1.1.0<1.0.0", "cycle: widget.v1.0.0 -> widget.v1.1.0 -> widget.v1.0.0"),
        ("1.0.0<1.1.0 1.1.0<1.0.0 1.2.0<1.1.0", "cycle: widget.v1.1.0 -> widget.v1.0.0 -> "),
        ("1.0.0 1.1.0<1.0.0 1.2.0<1.1.0!1.1.0", "strands widget.v1.0.0"),
    ],
)
def test_the_graph_has_one_head_and_every_entry_leads_to_it(channel, cause):
    findings = validate_catalog(Catalog.of(blobs_of(channel)))
    assert [(item.id, cause in item.message) for item in findings] == (
        [("catalog-graph-invalid", True)] if cause else []
    )


def test_all_faults_come_at_once_with_their_lines(tmp_path):
    blobs = blobs_of("1.0.0 1.1.0<1.0.9")
    blobs[0]["defaultChannel"] = "beta"
    path = write_json(tmp_path / "widget" / "catalog.json", blobs, indent=2)
    (tmp_path / "broken.yaml").write_text("schema: olm.package\nname: a: b\n")
    lines = path.read_text().splitlines()
    report = olmkit_json("catalog", "validate", tmp_path, expect=1)
    unreadable, default, edge = report["findings"]
    assert (report["passed"], unreadable["id"], unreadable["line"]) == (False, "catalog-invalid", 2)
    assert default["id"] == "default-channel-invalid"
    assert "beta" in lines[default["line"] - 1]
    assert "widget.v1.0.9" in lines[edge["line"] - 1]


def test_a_requirement_that_the_catalog_cannot_meet_is_a_warning(tmp_path):
    need = {"type": "olm.package.required", "value": {"packageName": "b", "versionRange": ">1.0.0"}}
    write_yaml(tmp_path / "a.yaml", *catalog_blobs("a", properties=[need]), *catalog_blobs("b"))
    shown = olmkit("catalog", "validate", tmp_path).stdout
    assert "dependency-unsatisfiable" in shown
    assert shown.endswith("Valid: 2 packages, 2 bundles, 1 warning\n")
    met = Catalog.of(catalog_blobs("a", properties=[need]) + catalog_blobs("b", "1.0.1"))
    assert report_on(met).findings == []


def test_no_wrong_value_anywhere_crashes_a_command(tmp_path):
    chance, verdicts = random.Random(5), set()
    need = {"packageName": "base", "versionRange": ">1.0.0"}
    for _ in range(120):
        blobs, inline = (
            blobs_of("1.0.0 1.1.0<1.0.0!0.9.0"),
            {"kind": "ClusterServiceVersion", "spec": {"links": [{"url": "u"}]}},
        )
        deprecating({"schema": "olm.bundle", "name": "widget.v1.0.0"})(blobs)
        with_property("olm.package.required", need.copy())(blobs)
        blobs[0]["icon"] = {"base64data": "AA==", "mediatype": "image/png"}
        blobs[2]["relatedImages"] = [{"name": "a", "image": "quay.io/a/b"}]
        if chance.random() < 0.3:
            spoil(inline, chance)
        blobs[2]["properties"] += object_properties([json.dumps(inline).encode()])
        spoil(blobs, chance)
        path = str(write_json(tmp_path / "catalog.json", blobs))
        verdicts.add(report_on(*inspect_catalog(path)).passed)
        with suppress(OlmkitError):
            list(write.stream(render([path], None, RenderOptions(csv_metadata=True)), "json"))
        with suppress(OlmkitError):
            for graph in select_graphs(open_catalog(path), None, None):
                graph.to_json(), graph.upgrade_path("1.0.0")
        with suppress(OlmkitError):
            remove(tmp_path, ["widget.v1.0.0"])
    assert verdicts == {True, False}


def test_keys_match_in_any_case_as_in_opm():
    blobs = [{key.title(): value for key, value in blob.items()} for blob in catalog_blobs()]
    assert Catalog.of(blobs).blobs == catalog_blobs()


@needs_program("opm")
@pytest.mark.slow
@pytest.mark.parametrize("cause", FAULTS)
def test_opm_refuses_each_fault_too(tmp_path, cause):
    assert not opm_accepts(broken(tmp_path, cause).parent)


@needs_program("opm")
@pytest.mark.slow
def test_random_graphs_get_opms_verdict(tmp_path):
    chance = random.Random(4)
    versions = [f"1.{minor}.0" for minor in range(5)]
    verdicts = set()
    for _ in range(150):
        words = [
            version
            + f"<{chance.choice([versions[index - 1]] * 9 + versions)}" * (chance.random() < 0.9)
            + f"!{chance.choice(versions)}" * (chance.random() < 0.2)
            for index, version in enumerate(versions[1:], 1)
        ]
        blobs = blobs_of(" ".join(words))
        write_json(tmp_path / "catalog.json", blobs)
        verdicts.add(verdict := not validate_catalog(Catalog.of(blobs)))
        assert verdict == opm_accepts(tmp_path), words
    assert verdicts == {True, False}
