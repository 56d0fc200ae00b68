import json
import random

import pytest

from olmkit import yamlio
from olmkit.bundle.load import inspect_bundle, load_bundle
from olmkit.catalog.render.blobs import render_bundle
from olmkit.errors import InputError
from tests.builders import crd, csv, spoil, write_bundle, write_yaml

CSV_FILE = "manifests/widget.v1.0.0.clusterserviceversion.yaml"
CONFIG_MAP = "apiVersion: v1\nkind: ConfigMap\nmetadata:\n  name: extra\n"


@pytest.fixture
def folder(tmp_path):
    return write_bundle(tmp_path / "bundle")


def edit(path, old, new):
    """Replace text in a file, and return the line where it was."""
    text = path.read_text()
    path.write_text(text.replace(old, new, 1))
    return text[: text.index(old)].count("\n") + 1


def refusal(folder):
    with pytest.raises(InputError) as caught:
        load_bundle(folder)
    return caught.value


def test_reads_a_bundle_and_knows_where_its_manifests_are(folder):
    bundle = load_bundle(folder)
    assert (bundle.name, str(bundle.version)) == ("widget.v1.0.0", "1.0.0")
    assert (bundle.package, bundle.channels, bundle.problems) == ("widget", ("stable",), ())
    found = bundle.find("CustomResourceDefinition", "widgets.example.com")
    assert found.file.endswith("widgets.example.com.customresourcedefinition.yaml")
    assert found.line_of("spec", "group") == 6


def test_a_missing_folder_is_named(tmp_path):
    assert str(refusal(tmp_path / "nope")) == f"{tmp_path / 'nope'}: no such folder"


def test_broken_yaml_gets_its_file_and_line(folder):
    line = edit(folder / CSV_FILE, "  displayName: Widget", "  displayName: a: b")
    error = refusal(folder)
    assert (error.file, error.line) == (str(folder / CSV_FILE), line)
    assert [finding.id for finding in error.findings] == ["bundle-invalid"]
    assert "invalid YAML" in error.cause


def test_a_bundle_needs_a_csv(folder):
    (folder / CSV_FILE).unlink()
    assert str(refusal(folder)) == f"{folder}/manifests: no ClusterServiceVersion in this folder"


def test_a_second_csv_is_refused_with_both_files_named(folder):
    second = write_yaml(folder / "manifests" / "z.yaml", csv(version="2.0.0"))
    error = refusal(folder)
    assert error.file == str(second)
    assert "widget.v1.0.0.clusterserviceversion.yaml" in error.cause


def test_every_wrongly_typed_field_is_reported_at_once(folder):
    lines = [
        edit(folder / CSV_FILE, "version: 1.0.0", "version: 1.10"),
        edit(folder / CSV_FILE, "replicas: 1", "replicas: one"),
    ]
    findings = refusal(folder).findings
    assert sorted(finding.line for finding in findings) == lines
    assert any('"1.10"' in finding.message for finding in findings)


@pytest.mark.parametrize(
    ("name", "text", "severity", "line", "cause"),
    [
        (".hidden.yaml", CONFIG_MAP, "error", None, "hidden"),
        ("sub/extra.yaml", CONFIG_MAP, "error", None, "not a file"),
        ("README.md", "# Notes\n\n* a: b: c\n", "error", None, "no kind"),
        ("values.yaml", "\nreplicas: 1\n", "error", 2, "no kind"),
        ("two.yaml", f"{CONFIG_MAP}---\n{CONFIG_MAP}", "warning", 6, "only the first document"),
        ("licensed.yaml", f"# Licence\n---\n{CONFIG_MAP}", "error", 2, "empty document"),
        ("blank.yaml", f"---\n---\n{CONFIG_MAP}", "error", 2, "empty document"),
    ],
)
def test_what_opm_passes_over_is_recorded(folder, name, text, severity, line, cause):
    path = folder / "manifests" / name
    path.parent.mkdir(exist_ok=True)
    path.write_text(text)
    [problem] = load_bundle(folder).problems
    assert (problem.severity, problem.line) == (severity, line)
    assert cause in problem.message


def test_broken_metadata_is_fatal_only_if_it_held_the_annotations(folder):
    (folder / "metadata" / "dependencies.yaml").write_text("dependencies:\n- a: b: c\n")
    [problem] = load_bundle(folder).problems
    assert (problem.severity, problem.line) == ("warning", 2)
    (folder / "metadata" / "annotations.yaml").write_text("a: [")
    assert refusal(folder).file.endswith("annotations.yaml")


def test_inspection_keeps_what_can_be_read(folder):
    (folder / "manifests" / "broken.yaml").write_text("a: [")
    (folder / "metadata" / "annotations.yaml").unlink()
    bundle, findings = inspect_bundle(folder)
    assert bundle.name == "widget.v1.0.0"
    assert [finding.file.rpartition("/")[2] for finding in findings] == [
        "broken.yaml",
        "annotations.yaml",
    ]


@pytest.mark.parametrize(
    "save",
    [
        lambda text: ("\ufeff" + text.replace("\n", "\r\n")).encode(),
        lambda text: text.encode("utf-16"),
        lambda text: f"---\n# a comment\n{text}---\n\n".encode(),
        lambda text: json.dumps(yamlio.parse(text, file="")[0].value, indent="\t").encode(),
    ],
    ids=["bom-crlf", "utf-16", "markers", "json-with-tabs"],
)
def test_files_as_people_save_them_read_the_same(folder, save):
    clean = render_bundle(load_bundle(folder))
    for path in list(folder.glob("*/*.yaml")):
        path.with_suffix(".yml").write_bytes(save(path.read_text()))
        path.unlink()
    bundle = load_bundle(folder)
    assert (render_bundle(bundle), bundle.problems) == (clean, ())


def test_an_unquoted_channel_keeps_its_spelling(folder):
    edit(folder / "metadata" / "annotations.yaml", "channels.v1: stable", "channels.v1: 4.10")
    assert load_bundle(folder).channels == ("4.10",)


def test_metadata_files_are_found_by_content(tmp_path):
    need = {"type": "olm.package", "value": {"packageName": "base", "version": ">1.0.0"}}
    folder = write_bundle(tmp_path, dependencies=[need])
    (folder / "metadata" / "dependencies.yaml").rename(folder / "metadata" / "needs.yaml")
    write_yaml(folder / "metadata" / "a.yaml", {"annotations": {"of": "another tool"}})
    bundle = load_bundle(folder)
    assert (bundle.package, [item.value for item in bundle.metadata.dependencies]) == (
        "widget",
        [need],
    )


def test_no_wrong_value_anywhere_causes_a_crash(tmp_path):
    chance = random.Random(1)
    folder = write_bundle(tmp_path)
    outcomes = set()
    for _ in range(120):
        manifests = [csv(owns=[crd()], requires=[crd("Base")], skips=["0.9.0"]), crd()]
        spoil(manifests, chance)
        for path, obj in zip(sorted(folder.glob("manifests/*")), manifests, strict=True):
            write_yaml(path, obj)
        try:
            outcomes.add(render_bundle(load_bundle(folder))["schema"])
        except InputError as error:
            outcomes.add("refused" if error.file else "unplaced")
    assert outcomes == {"olm.bundle", "refused"}
