"""`olmkit test` on a catalog, and `--from all`."""

import json
import shutil
import socket

import pytest

import olmkit
from olmkit.catalog.load.sources import open_catalog
from olmkit.errors import InputError
from tests import support
from tests.builders import crd, csv, write_bundle, write_package, write_yaml
from tests.registry import needs_registry, running_registry
from tests.testing.reading import finding, outcome, result_of, step

OFFLINE = {"skip": ["cluster"]}


def release(folder, version, schema=None, size=None, **options):
    """A version whose CSV declares no edge, unless `options` do."""
    definition = crd(schema=schema)
    manifest = csv(version=version, owns=[definition], **options)
    if size:
        example = {"apiVersion": "example.com/v1", "kind": "Widget", "metadata": {"name": "a"}}
        manifest["metadata"]["annotations"]["alm-examples"] = json.dumps([example | {"size": size}])
    return write_bundle(folder / version, manifest, definition)


def bundle_blobs(*folders):
    blobs = (blob for folder in folders for blob in open_catalog(str(folder)).blobs)
    return [blob for blob in blobs if blob["schema"] == "olm.bundle"]


def write_catalog(path, bundles, package="widget", **channels):
    """Each channel maps a version to the fields of its entry."""
    blobs = [{"schema": "olm.package", "name": package, "defaultChannel": next(iter(channels))}]
    for channel, entries in channels.items():
        listed = [{"name": f"{package}.v{version}"} | it for version, it in entries.items()]
        blobs.append(
            {"schema": "olm.channel", "name": channel, "package": package, "entries": listed}
        )
    return write_yaml(path / package / "catalog.yaml", *blobs, *bundles).parent.parent


def chain(*versions, package="widget"):
    olds = ({"replaces": f"{package}.v{it}"} for it in versions)
    return dict(zip(versions, ({}, *olds), strict=False))


def edges(result):
    return [(it["from"], it["to"], it["status"]) for it in result["edges"]]


def line_at(found):
    with open(found.file) as file:  # noqa: PTH123
        return file.read().splitlines()[found.line - 1].strip()


@pytest.fixture
def bundles(tmp_path):
    return bundle_blobs(*(release(tmp_path / "src", f"{it}.0.0") for it in (1, 2, 3)))


def test_each_different_head_gets_a_test(tmp_path, bundles):
    whole = chain("1.0.0", "2.0.0", "3.0.0")
    catalog = write_catalog(
        tmp_path / "catalog", bundles, stable=chain("1.0.0", "2.0.0"), fast=whole, next=whole
    )
    gadget = bundle_blobs(write_package(tmp_path / "gadget", "1.0.0"))
    write_catalog(catalog, gadget, "gadget", stable=chain("1.0.0"))

    def tests(path=catalog, **options):
        report = olmkit.test(path, **OFFLINE, **options)
        assert report.passed
        return [(it.title, it.from_version, *it.channels) for it in report.results]

    stable = "widget 2.0.0 in channel stable", "1.0.0", "stable"
    fast = "widget 3.0.0 in channel fast", "2.0.0", "fast", "next"
    assert tests() == [("gadget 1.0.0", None, "stable"), stable, fast]
    assert tests(package="widget") == tests(catalog / "widget/catalog.yaml") == [stable, fast]
    assert tests(channel="next") == [("widget 3.0.0", "2.0.0", "next")]
    assert tests(package="widget", from_version="2.0.0") == [("widget 3.0.0", *fast[1:])]
    assert tests(package="widget", version="v2.0.0", channel="fast") == [
        ("widget 2.0.0", "1.0.0", "fast")
    ]
    every = olmkit.test(catalog, package="widget", from_version="all", **OFFLINE)
    assert [it.step("diff").summary for it in every.results] == ["1 edge", "1 edge"]
    for options, complaint in (
        ({"package": "widgit"}, "did you mean widget"),
        ({"channel": "fasst"}, "did you mean fast"),
        ({"version": "2.0.0"}, "choose it with --package"),
        ({"package": "widget", "version": "9.0.0"}, "it has 3.0.0, 2.0.0, 1.0.0"),
        ({"package": "widget", "from_version": "0.5.0"}, "has no version 0.5.0"),
    ):
        with pytest.raises(InputError, match=complaint):
            tests(**options)


def test_an_edge_that_only_the_csv_has_does_not_count(tmp_path):
    folders = release(tmp_path, "1.0.0"), release(tmp_path, "2.0.0", replaces="1.0.0")
    catalog = write_catalog(
        tmp_path / "catalog", bundle_blobs(*folders), stable={"1.0.0": {}, "2.0.0": {}}
    )
    (result,) = olmkit.test(catalog, **OFFLINE).results
    assert [it.id for it in result.findings] == ["catalog-graph-invalid", "no-upgrade-edge"]
    assert result.findings[1].message == "users of 1.0.0 have no way to 2.0.0 in channel stable"
    assert line_at(result.findings[1]) == "- name: widget.v1.0.0"


def test_a_replaced_version_may_come_from_another_catalog(tmp_path, bundles):
    old = write_catalog(tmp_path / "old", bundles[:2], stable=chain("1.0.0", "2.0.0"))
    entry = {"replaces": "widget.v2.0.0", "skipRange": "<3.0.0"}
    new = write_catalog(tmp_path / "new", bundles[2:], stable={"3.0.0": entry})
    (alone,) = olmkit.test(new, strict=True, **OFFLINE).results
    assert (alone.passed, alone.findings) == (True, [])
    assert alone.step("diff").summary.startswith("the catalog offers no older version")
    (result,) = olmkit.test(new, catalogs=[old], from_version="all", **OFFLINE).results
    assert (result.passed, result.step("diff").summary) == (True, "2 edges")


def test_findings_point_into_the_catalog(tmp_path):
    folder = release(tmp_path, "1.0.0", modes=[])
    catalog = write_catalog(tmp_path / "catalog", bundle_blobs(folder), stable=chain("1.0.0"))
    found = olmkit.test(catalog, **OFFLINE).results[0].findings[0]
    assert (found.severity, line_at(found)) == ("error", "- type: olm.bundle.object")


def test_evidence_names_no_temporary_file(tmp_path):
    old = [crd(kind) | {"apiVersion": "apiextensions.k8s.io/v1beta1"} for kind in ("Nut", "Bolt")]
    folder = write_bundle(tmp_path / "1.0.0", csv(owns=old), *old)
    catalog = write_catalog(tmp_path / "catalog", bundle_blobs(folder), stable=chain("1.0.0"))
    findings = olmkit.test(catalog, **OFFLINE).results[0].findings
    (also,) = next(it for it in findings if it.id == "api-removed").evidence
    assert also.startswith("also catalog.yaml:")


def test_a_bundle_without_manifests_is_named_and_spoils_the_catalog(tmp_path, bundles):
    hollow = bundles[0]
    hollow["properties"] = [it for it in hollow["properties"] if "object" not in it["type"]]
    catalog = write_catalog(tmp_path / "catalog", [hollow], stable=chain("1.0.0"))
    gadget = bundle_blobs(write_package(tmp_path / "gadget", "1.0.0"))
    write_catalog(catalog, gadget, "gadget", stable=chain("1.0.0", package="gadget"))
    (error,) = olmkit.test(catalog, package="widget", **OFFLINE).results[0].findings
    assert error.message == "widget.v1.0.0 has neither an image nor inline manifests"
    (warning,) = olmkit.test(catalog, package="gadget", **OFFLINE).results[0].findings
    assert (warning.severity, *warning.evidence) == ("warning", error.message)


def with_images(path, host, package="widget"):
    """A catalog as it is before a release: inline manifests, and images that nobody has pushed."""
    versions = "1.0.0", "2.0.0"
    blobs = bundle_blobs(write_package(path / package, *versions))
    for blob, version in zip(blobs, versions, strict=True):
        blob["image"] = f"{host}/{package}:{version}"
    return write_catalog(path / "c", blobs, package, stable=chain(*versions, package=package))


def test_a_registry_that_is_down_is_asked_once_and_gets_a_warning(tmp_path):
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        host = f"127.0.0.1:{closed.getsockname()[1]}"
        with_images(tmp_path, host, "gadget")
        report = olmkit.test(with_images(tmp_path, host), jobs=1, **OFFLINE)
    assert report.passed
    for result in report.results:
        (found,) = result.findings
        assert (found.id, result.step("diff").summary) == ("bundle-image-untested", "against 1.0.0")
        assert f"{host}/gadget" in found.evidence[0]


@needs_registry
def test_inline_manifests_do_not_excuse_an_image_that_was_never_pushed(tmp_path):
    with running_registry(tmp_path) as registry:
        catalog = with_images(tmp_path, "registry.invalid")
        flags = "--image-mirror", f"registry.invalid={registry.host}", "--use-http"
        image = f"{registry.host}/widget:1.0.0"
        support.olmkit("bundle", "push", tmp_path / "widget/1.0.0", image, "--use-http")
        result = result_of(catalog, *flags, "--skip", "cluster", expect=1)
    assert outcome(result, "lint") == ("failed", ["image-not-found"])
    assert "widget.v2.0.0" in finding(result, "lint", "image-not-found")["message"]
    assert outcome(result, "diff") == ("passed", [])


def test_a_catalog_that_cannot_be_read_is_not_taken_for_an_empty_folder(tmp_path):
    (tmp_path / "catalog.yaml").write_text("schema: olm.package\nname: [\n")
    assert "catalog.yaml:" in support.olmkit("test", tmp_path, expect=2).stderr


def test_every_version_of_a_package_folder_must_reach_its_head(tmp_path):
    package = write_package(tmp_path / "widget", "1.0.0", "2.0.0", "3.0.0", "4.0.0")
    assert olmkit.test(package, from_version="all", **OFFLINE).passed
    shutil.rmtree(package / "2.0.0")
    assert olmkit.test(package, **OFFLINE).passed
    (found,) = olmkit.test(package, from_version="all", **OFFLINE).results[0].findings
    assert found.message == "users of 1.0.0 have no way to 4.0.0 in channel stable"


def at_most(size):
    return {"type": "object", "properties": {"size": {"type": "integer", "maximum": size}}}


def test_a_broken_edge_fails_by_name_and_the_others_are_still_tested(tmp_path):
    """The example of 1.0.0 survives one upgrade, and stops the next."""
    sizes = {"1.0.0": (9, 9), "2.0.0": (9, 1), "3.0.0": (5, 1), "4.0.0": (5, 1)}
    folders = (release(tmp_path, it, at_most(most), size) for it, (most, size) in sizes.items())
    catalog = write_catalog(tmp_path / "catalog", bundle_blobs(*folders), stable=chain(*sizes))
    result = result_of(catalog, "--from", "all", "--skip", "install", expect=1)
    assert edges(result) == [
        ("1.0.0", "2.0.0", "passed"),
        ("2.0.0", "3.0.0", "failed"),
        ("3.0.0", "4.0.0", "passed"),
    ]
    found = finding(result, "upgrade", "crd-upgrade-unsafe")
    assert found["message"].startswith("from 2.0.0 to 3.0.0: ")
    assert found["file"] == str(catalog / "widget/catalog.yaml")
    assert outcome(result, "uninstall") == ("passed", [])


@pytest.mark.slow
@pytest.mark.parametrize("where", ["v0", "v1", "named"])
def test_one_install_leaves_nothing_for_the_next(tmp_path, where, fresh_cluster):
    """1.0.0 stores a version that the head drops, and 2.0.0 cannot be installed."""
    package = tmp_path / "widget"
    stored = {"1.0.0": ["v1alpha1"], "2.0.0": ["v1"], "3.0.0": ["v1"], "4.0.0": ["v1"]}
    for version, versions in stored.items():
        definition = crd(versions=versions)
        edge = {"replaces": "3.0.0", "skip_range": "<4.0.0"} if version == "4.0.0" else {}
        manifest = csv(version=version, owns=[definition], **edge)
        if version == "2.0.0":
            manifest["spec"]["install"]["spec"]["deployments"][0]["spec"]["replicas"] = -1
        write_bundle(package / version, manifest, definition)
    flags = ["--kubeconfig", fresh_cluster().kubeconfig] if where == "named" else ["--olm", where]
    result = result_of(package, "--from", "all", *flags, expect=1)
    assert edges(result) == [
        ("1.0.0", "4.0.0", "failed"),
        ("2.0.0", "4.0.0", "skipped"),
        ("3.0.0", "4.0.0", "passed"),
    ]
    assert "2.0.0" in finding(result, "upgrade", "predecessor-not-installable")["message"]
    assert outcome(result, "uninstall") == ("passed", [])


@pytest.mark.slow
def test_the_last_install_ends_at_the_head(tmp_path, fresh_cluster):
    """Nobody runs 1.5.0 in the mode, and the walk from 1.0.0 is the only one to reach 3.0.0."""
    entries = {"1.0.0": {}, "1.1.0": {}, "1.5.0": {}, "2.0.0": {}, "3.0.0": {}}
    entries["2.0.0"] = {"skips": [f"widget.v{it}" for it in ("1.0.0", "1.1.0", "1.5.0")]}
    entries["3.0.0"] = {"replaces": "widget.v2.0.0"}
    narrow = {"1.5.0": {"modes": ["OwnNamespace"]}}
    folders = (release(tmp_path, it, **narrow.get(it, {})) for it in entries)
    catalog = write_catalog(tmp_path / "catalog", bundle_blobs(*folders), stable=entries)
    flags = "--from", "all", "--install-mode", "AllNamespaces", "--skip", "install"
    cluster = "--kubeconfig", fresh_cluster().kubeconfig
    assert edges(result_of(catalog, *flags, *cluster, "--keep")) == [
        ("1.0.0", "2.0.0", "passed"),
        ("2.0.0", "3.0.0", "passed"),
        ("1.1.0", "2.0.0", "passed"),
        ("1.5.0", "2.0.0", "skipped"),
    ]
    assert "3.0.0" in support.olmkit("list", "-A", *cluster).stdout


def requiring(blob, versions):
    value = {"packageName": "base", "versionRange": versions}
    blob["properties"].append({"type": "olm.package.required", "value": value})


@pytest.mark.slow
def test_dependencies_are_the_catalogs_and_follow_its_edges(tmp_path, bundles):
    versions = "1.0.0", "2.0.0", "3.0.0", "4.0.0"
    base = bundle_blobs(write_package(tmp_path / "base", *versions, modes=["AllNamespaces"]))
    catalog = write_catalog(tmp_path / "c", base, "base", stable=chain(*versions, package="base"))
    for blob, wanted in zip(bundles, ("<2.0.0", ">=2.0.0", ">=4.0.0"), strict=True):
        requiring(blob, wanted)
    write_catalog(catalog, bundles, stable=chain(*versions[:3]))
    result = result_of(catalog, "--package", "widget", "--from", "all")
    assert step(result, "catalog")["summary"] == "channel stable, with base.v4.0.0"
    assert step(result, "install")["summary"] == "widget.v3.0.0, AllNamespaces"
    assert step(result, "upgrade")["summary"] == "2 of 2 edges from 2 installs"


@pytest.mark.slow
@needs_registry
def test_a_catalog_image_with_bundle_images(tmp_path):
    package = write_package(tmp_path / "widget", "1.0.0", "2.0.0")
    with running_registry(tmp_path) as registry:
        bundle, image = f"{registry.host}/bundle", f"{registry.host}/catalog:1"
        blobs = bundle_blobs(package)
        for blob, version in zip(blobs, ("1.0.0", "2.0.0"), strict=True):
            blob["image"] = f"{bundle}:{version}"
            blob["properties"] = [it for it in blob["properties"] if "object" not in it["type"]]
            support.olmkit("bundle", "push", package / version, blob["image"], "--use-http")
        catalog = write_catalog(tmp_path / "catalog", blobs, stable=chain("1.0.0", "2.0.0"))
        support.olmkit("catalog", "push", catalog, image, "--base", "scratch", "--use-http")
        assert edges(result_of(image, "--use-http")) == [("1.0.0", "2.0.0", "passed")]

        offline = catalog, "--use-http", "--skip", "cluster"
        for index, tag, expected in (
            (0, "absent", ("diff", "predecessor-not-installable")),
            (1, "1.0.0", ("lint", "catalog-invalid")),
        ):
            blobs[index]["image"] = f"{bundle}:{tag}"
            write_catalog(catalog, blobs, stable=chain("1.0.0", "2.0.0"))
            found = finding(result_of(*offline, expect=1), *expected)
            assert found["file"] == str(catalog / "widget/catalog.yaml")
