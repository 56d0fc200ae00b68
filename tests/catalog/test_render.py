import shutil
import sqlite3
from contextlib import closing

import pytest

from olmkit import yamlio
from olmkit.bundle.load import load_bundle
from olmkit.catalog.load import sources
from olmkit.catalog.load.legacy import configmap_catalog
from olmkit.catalog.model import Catalog
from olmkit.catalog.render import write
from olmkit.catalog.render.blobs import RenderOptions, render_bundle
from olmkit.catalog.validate.report import validate_catalog
from olmkit.errors import InputError
from tests.builders import IMAGE, catalog_blobs, crd, csv, write_bundle, write_yaml
from tests.catalog.support import edges, opm, parsed
from tests.support import SHARED, needs_program, needs_shared, olmkit, oracle

OPENSHIFT = SHARED / "catalogs" / "openshift-v4.20"
SQLITE = SHARED / "catalogs" / "sqlite"
TEMPLATE = "quay.io/acme/{{.Package}}:v{{ .Version }}"


@pytest.fixture
def folder(tmp_path):
    owned = crd(versions=("v1beta1", "v1"))
    manifest = csv(owns=[crd()], requires=[crd("Base")], description="<b> & ünïcode")
    manifest["spec"]["Maturity"] = "alpha"
    owned["metadata"]["creationTimestamp"] = None
    manifest["metadata"]["annotations"]["olm.properties"] = '[{"type": "color", "value": "red"}]'
    return write_bundle(
        tmp_path / "bundle",
        manifest,
        owned,
        dependencies=[
            {"type": "olm.package", "value": {"packageName": "base", "version": ">=1.0.0"}},
            {"type": "olm.gvk", "value": {"group": "example.com", "kind": "Base", "version": "v1"}},
        ],
        properties=[{"type": "olm.maxOpenShiftVersion", "value": "4.20"}],
    )


def rendered(*references, **options):
    blobs = sources.render([str(item) for item in references], None, RenderOptions(**options))
    return b"".join(write.stream(blobs, "json")).decode()


def test_a_bundle_becomes_one_blob(folder):
    [blob] = parsed(olmkit("catalog", "render", folder, "-o", "yaml").stdout)
    gvk = {"group": "example.com", "kind": "Widget"}
    assert [(item["type"], item["value"]) for item in blob["properties"][:-2]] == [
        ("color", "red"),
        ("olm.gvk", gvk | {"version": "v1"}),
        ("olm.gvk", gvk | {"version": "v1beta1"}),
        ("olm.gvk.required", gvk | {"kind": "Base", "version": "v1"}),
        ("olm.maxOpenShiftVersion", "4.20"),
        ("olm.package", {"packageName": "widget", "version": "1.0.0"}),
        ("olm.package.required", {"packageName": "base", "versionRange": ">=1.0.0"}),
    ]
    assert (blob["image"], blob["relatedImages"]) == ("", [{"name": "", "image": IMAGE}])
    inline = Catalog.of([blob]).packages["widget"].bundles["widget.v1.0.0"]
    assert inline.csv() == load_bundle(folder).csv
    assert b'"creationTimestamp":null' in inline.manifests()[0]


def test_only_a_bundle_with_an_image_is_migrated(folder):
    assert "olm.csv.metadata" not in rendered(folder, csv_metadata=True)
    [blob] = parsed(rendered(folder, image_template=TEMPLATE, csv_metadata=True))
    assert blob["image"] == "quay.io/acme/widget:v1.0.0"
    summary = blob["properties"][-1]["value"]
    assert (summary["displayName"], summary["maturity"]) == ("Widget", "alpha")
    assert "olm.bundle.object" not in str(blob)


def test_an_owned_crd_must_be_in_the_bundle(tmp_path):
    folder = write_bundle(tmp_path, csv(owns=[crd(versions=["v2"])]), crd())
    with pytest.raises(InputError, match=r"yaml:\d+: widget.v1.0.0 owns Widget v2 of widgets"):
        render_bundle(load_bundle(folder))


def test_blobs_come_in_opms_order_and_nothing_is_lost(tmp_path):
    package, channel, bundle = catalog_blobs()
    note = {"schema": "acme.note", "package": "widget", "text": "kept"}
    loose = {"schema": "acme.note", "text": "last"}
    bundle["extra"] = "opm would drop this"
    write_yaml(tmp_path / "c.yaml", loose, note, bundle, channel, package)
    assert parsed(rendered(tmp_path)) == [package, channel, bundle, note, loose]


def test_ignored_files_are_not_read(tmp_path):
    write_yaml(tmp_path / "widget" / "catalog.yaml", *catalog_blobs())
    write_yaml(tmp_path / "widget" / "keep.txt", {"schema": "acme.note"})
    (tmp_path / "widget" / "notes.txt").write_text("not: a blob")
    (tmp_path / ".indexignore").write_text("*.txt\n")
    (tmp_path / "widget" / ".indexignore").write_text("!keep.txt\n", encoding="utf-16")
    assert len(parsed(rendered(tmp_path))) == 4


@pytest.mark.parametrize("reference", ["catalgo", "./bundel", "operators/widget", "/no/a:b c"])
def test_a_mistyped_path_is_not_taken_for_an_image(reference):
    assert "no such file" in olmkit("catalog", "render", reference, expect=2).stderr


@needs_program("opm")
def test_the_output_is_opms_byte_for_byte(folder):
    assert rendered(folder) == opm("render", folder)
    flags = ["--alpha-image-ref-template", TEMPLATE, "--migrate"]
    ours = olmkit("catalog", "render", folder, *flags).stdout
    assert parsed(ours) == parsed(opm("render", folder, *flags))


@needs_shared
@pytest.mark.slow
def test_real_bundles_render_as_opm_rendered_them():
    def by_image(item):  # opm's sort is unstable, so its order among equal images is arbitrary
        return item["image"], item["name"]

    for row in oracle("render"):
        bundle = load_bundle(SHARED / "corpus" / row["bundle"])
        blob = render_bundle(bundle)
        assert (blob["name"], blob["package"]) == (row["name"], row["package"])
        assert blob["properties"][: -len(row["objects"])] == row["properties"]
        assert [item["image"] for item in blob["relatedImages"]] == [
            item["image"] for item in row["relatedImages"]
        ]
        assert sorted(blob["relatedImages"], key=by_image) == sorted(
            row["relatedImages"], key=by_image
        )
        objects = sorted(f"{obj['kind']}/{obj['metadata']['name']}" for obj in bundle.objects)
        assert objects == row["objects"]


@needs_shared
def test_a_published_catalog_is_valid_and_renders_without_loss():
    catalog = sources.open_catalog(str(OPENSHIFT), jobs=2)
    assert validate_catalog(catalog) == []
    again = parsed(b"".join(write.stream(catalog.blobs, "json")))
    assert again == sorted(catalog.blobs, key=write.position)
    assert len(again) > 800


@needs_shared
def test_a_sqlite_index_renders_as_opm_rendered_it():
    assert rendered(SQLITE / "index.db") == (SQLITE / "rendered-by-opm.json").read_text()


@needs_shared
def test_an_old_sqlite_index_without_properties_renders_the_same(tmp_path):
    old = shutil.copyfile(SQLITE / "index.db", tmp_path / "old.db")
    with closing(sqlite3.connect(old)) as database:
        database.executescript("DROP TABLE properties; DROP TABLE dependencies;")
    before = old.read_bytes()
    assert rendered(old) == rendered(SQLITE / "index.db")
    assert old.read_bytes() == before


def test_another_database_is_refused(tmp_path):
    with closing(sqlite3.connect(tmp_path / "x.db")) as database:
        database.execute("CREATE TABLE other (id)")
    with pytest.raises(InputError, match="not an index of operators: no table channel"):
        rendered(tmp_path / "x.db")


def test_a_configmap_catalog_bundles_each_csv_with_the_crds_that_it_owns():
    channels = [{"name": "stable", "currentCSV": "widget.v1.1.0"}]
    lists = {
        "customResourceDefinitions": [crd(), crd("Other")],
        "clusterServiceVersions": [
            csv(),
            csv(version="1.1.0", owns=[crd()], replaces="1.0.0"),
            csv("unlisted"),
        ],
        "packages": [{"packageName": "widget", "channels": channels}],
    }
    data = {key: yamlio.dump(value) for key, value in lists.items()}
    config_map = {"kind": "ConfigMap", "metadata": {"name": "c", "namespace": "n"}, "data": data}
    catalog = configmap_catalog(config_map)
    assert (validate_catalog(catalog), edges(catalog)) == ([], "1.0.0 1.1.0<1.0.0")
    objects = catalog.packages["widget"].bundles["widget.v1.1.0"].objects()
    assert {obj["metadata"]["name"] for obj in objects} == {"widget.v1.1.0", "widgets.example.com"}
    del data["packages"]
    with pytest.raises(InputError, match="ConfigMap/n/c has no key packages"):
        configmap_catalog(config_map)
