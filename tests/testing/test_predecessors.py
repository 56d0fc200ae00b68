"""Which older version a test finds, and what it says when there is none. No cluster is needed."""

import shutil
import subprocess

import pytest

import olmkit
from olmkit.catalog.load.sources import open_catalog
from olmkit.oci.image import push
from olmkit.oci.registry import Registries
from tests.builders import catalog_blobs, crd, csv, write_bundle, write_package, write_yaml
from tests.registry import needs_registry, running_registry

ONE_MODE = ["AllNamespaces"]


def diff_of(path, **options):
    (result,) = olmkit.test(path, skip=["cluster"], **options).results
    return result.step("diff")


def brief(step):
    return step.status, step.summary, [finding.id for finding in step.findings]


def release(folder, version, channels="stable", **options):
    shutil.rmtree(folder, ignore_errors=True)
    return write_bundle(folder, csv(version=version, **options), channels=channels)


def git(root, *arguments):
    identity = ("-c", "user.name=Tester", "-c", "user.email=tester@example.com")
    subprocess.run(["git", "-C", root, *identity, *arguments], check=True, capture_output=True)


def commit(root, tag=None):
    for arguments in ("init",), ("add", "--all"), ("commit", "--message", "Change the bundle"):
        git(root, *arguments)
    if tag:
        git(root, "tag", tag)


NO_EDGE = ["no-upgrade-edge"]
NO_OLDER = "skipped", "there is no older version", []
SEMVER = "updateGraph: semver-mode"
NONE_FOUND = "failed", "no older version was found", ["predecessor-not-found"]


@pytest.mark.parametrize(
    ("older", "edges", "expected"),
    [
        ({}, {}, ("skipped", "there is no older version", [])),
        ({}, {"replaces": "1.0.0"}, NONE_FOUND),
        ({}, {"skips": ["1.0.0"]}, NONE_FOUND),
        ({}, {"skip_range": "<2.0.0"}, ("skipped", "no older version was found", [])),
        ({"1.0.0": "stable"}, {"replaces": "1.0.0"}, ("passed", "against 1.0.0", [])),
        ({"1.0.0": "stable"}, {"skips": ["1.0.0", "1.0.1"]}, ("passed", "against 1.0.0", [])),
        ({"1.0.0": "stable"}, {"skip_range": "<2.0.0"}, ("passed", "against 1.0.0", [])),
        ({"1.0.0": "stable"}, {}, ("failed", "against 1.0.0", ["no-upgrade-edge"])),
        (
            {"1.0.0": "stable"},
            {"replaces": "1.0.O"},
            ("failed", "against 1.0.0", ["no-upgrade-edge", "predecessor-not-found"]),
        ),
        (
            {"1.0.0": "stable", "1.5.0": "stable"},
            {"replaces": "1.0.0"},
            ("failed", "against 1.0.0", ["no-upgrade-edge"]),
        ),
        ({"1.0.0": "old"}, {}, ("skipped", "no older version leads here", [])),
        ({"1.0.0": "old"}, {"skip_range": "<2.0.0"}, ("passed", "against 1.0.0", [])),
        ({"1.0.0": "old"}, {"replaces": "1.0.0"}, ("failed", "against 1.0.0", ["no-upgrade-edge"])),
    ],
)
def test_a_version_gets_one_verdict_alone_or_in_its_package(tmp_path, older, edges, expected):
    for version, channels in older.items():
        release(tmp_path / version, version, channels)
    release(tmp_path / "2.0.0", "2.0.0", **edges)
    assert brief(diff_of(tmp_path)) == brief(diff_of(tmp_path / "2.0.0")) == expected


def test_a_semver_package_needs_no_edges_and_other_packages_are_no_versions(tmp_path):
    package = write_package(tmp_path / "widget", "1.0.0", "2.0.0", update_graph="semver-mode")
    write_bundle(package / "1.5.0", csv("gadget", "1.5.0"))
    assert brief(diff_of(package / "2.0.0")) == ("passed", "against 1.0.0", [])


def test_an_unreadable_predecessor_fails_and_an_unreadable_successor_does_not(tmp_path):
    package = write_package(tmp_path / "widget", "1.0.0", "2.0.0", "3.0.0")
    next(package.glob("2.0.0/manifests/*version.yaml")).write_text("kind: [")
    assert brief(diff_of(package / "3.0.0"))[2] == ["predecessor-not-installable"]
    assert brief(diff_of(package / "1.0.0")) == ("skipped", "there is no older version", [])


def test_a_missing_predecessor_can_be_accepted_but_is_never_called_tested(tmp_path):
    bundle = release(tmp_path / "bundle", "2.0.0", replaces="1.0.0")
    assert diff_of(bundle, ignore=["predecessor-not-found"]).status == "skipped"
    (result,) = olmkit.test(bundle, skip=["cluster", "upgrade"]).results
    assert brief(result.step("diff")) == ("skipped", "--skip upgrade", [])


def test_each_from_gets_a_result(tmp_path):
    release(tmp_path / "1.0.0", "1.0.0")
    release(tmp_path / "2.0.0", "2.0.0")
    release(tmp_path / "3.0.0", "3.0.0", replaces="2.0.0")
    report = olmkit.test(tmp_path, from_version=["1.0.0", "2.0.0"], skip=["cluster"])
    assert [(it.title, it.from_version, it.passed) for it in report.results] == [
        ("widget 3.0.0 from 1.0.0", "1.0.0", False),
        ("widget 3.0.0 from 2.0.0", "2.0.0", True),
    ]


@pytest.mark.parametrize("edges", [{"replaces": "1.0.0"}, {"skip_range": ">=1.0.0 <2.0.0"}])
def test_git_gives_the_tagged_release_and_not_what_was_committed_after_it(tmp_path, edges):
    bundle = release(tmp_path / "bundle", "1.0.0")
    commit(tmp_path, "v1.0.0")
    release(bundle, "1.0.0", modes=ONE_MODE)
    commit(tmp_path, "v11.0.0")
    release(bundle, "2.0.0", modes=ONE_MODE, **edges)
    tagged = "failed", "against 1.0.0, from git tag v1.0.0", ["install-mode-unsupported"]
    assert brief(diff_of(bundle)) == brief(diff_of(bundle, from_version="1.0.0")) == tagged


def test_without_a_tag_any_commit_of_the_older_version_may_be_the_release(tmp_path):
    for modes in ONE_MODE, [*ONE_MODE, "OwnNamespace"], ONE_MODE:
        bundle = release(tmp_path / "bundle", "1.0.0", modes=modes)
        commit(tmp_path)
    release(bundle, "2.0.0", modes=ONE_MODE, replaces="1.0.0")
    step = diff_of(bundle)
    assert (step.status, brief(step)[2]) == ("failed", ["install-mode-unsupported"])
    assert step.summary.startswith("against 1.0.0, from git commit")
    assert "tag the one that was as v1.0.0" in step.findings[0].remedy
    git(tmp_path, "tag", "v1.0.0")
    assert brief(diff_of(bundle)) == ("passed", "against 1.0.0, from git tag v1.0.0", [])


@pytest.mark.parametrize(
    ("tag", "channel", "ci", "expected"),
    [
        ("v1.0.0", "stable", "", ("failed", "against 1.0.0, from git tag v1.0.0", NO_EDGE)),
        ("v1.0.0", "stable", SEMVER, ("passed", "against 1.0.0, from git tag v1.0.0", [])),
        ("v1.0.0", "old", "", NO_OLDER),
        ("chart-0.3.0", "stable", "", NO_OLDER),
        (None, "stable", "", NO_OLDER),
    ],
)
def test_a_bundle_without_edges_needs_one_from_a_tagged_release(
    tmp_path, tag, channel, ci, expected
):
    (tmp_path / "ci.yaml").write_text(ci)
    bundle = release(tmp_path / "bundle", "1.0.0", channel)
    commit(tmp_path, tag)
    release(bundle, "2.0.0")
    assert brief(diff_of(bundle)) == expected


@pytest.mark.parametrize(
    ("listed", "expected"), [(["1.0.0"], ("failed", NO_EDGE)), (["1.0.0", "2.0.0"], ("passed", []))]
)
def test_a_bundle_without_edges_needs_one_from_a_catalog_unless_that_adds_it(
    tmp_path, listed, expected
):
    published = tmp_path / "published/widget"
    for version in listed:
        release(published / version, version)
    (published / "ci.yaml").write_text(SEMVER)
    catalog = write_yaml(tmp_path / "catalog/index.yaml", *open_catalog(str(published)).blobs)
    bundle = release(tmp_path / "bundle", "2.0.0")
    status, summary, ids = brief(diff_of(bundle, catalogs=[catalog.parent]))
    assert (status, ids) == expected
    assert summary == "against 1.0.0, from --catalog"


def test_git_follows_links_and_passes_over_broken_commits(tmp_path):
    bundle = write_bundle(tmp_path / "bundle", csv(owns=[crd()]))
    write_yaml(tmp_path / "crd.yaml", crd(versions=["v1"]))
    (bundle / "manifests/crd.yaml").symlink_to("../../crd.yaml")
    commit(tmp_path)
    next(bundle.glob("manifests/*version.yaml")).write_text("kind: [")
    commit(tmp_path)
    shutil.rmtree(bundle)
    write_bundle(bundle, csv(version="2.0.0", replaces="1.0.0"), crd(versions=["v2"]))
    assert brief(diff_of(bundle))[2] == ["crd-upgrade-unsafe"]


def test_a_shallow_clone_is_told_to_fetch_its_history(tmp_path):
    origin = tmp_path / "origin"
    for version, replaces in ("1.0.0", None), ("2.0.0", "1.0.0"):
        release(origin / "bundle", version, replaces=replaces)
        commit(origin)
    git(tmp_path, "clone", "--depth=1", origin.as_uri(), "clone")
    (finding,) = diff_of(tmp_path / "clone/bundle").findings
    assert "git fetch --unshallow --tags" in finding.remedy
    git(tmp_path / "clone", "fetch", "--unshallow", "--tags")
    assert diff_of(tmp_path / "clone/bundle").status == "passed"


def test_a_catalog_with_inline_manifests_holds_the_predecessor(tmp_path):
    published = write_package(tmp_path / "published/widget", "0.9.0", "1.0.0")
    catalog = write_yaml(tmp_path / "catalog/index.yaml", *open_catalog(str(published)).blobs)
    bundle = release(tmp_path / "bundle", "2.0.0", skip_range="<2.0.0")
    expected = "passed", "against 1.0.0, from --catalog", ["crd-removed"]
    assert brief(diff_of(bundle, catalogs=[catalog.parent])) == expected


@needs_registry
async def test_a_catalog_of_images_holds_the_predecessor(tmp_path):
    old = release(tmp_path / "published/widget", "1.0.0", "not-the-catalogs-channel")
    catalog = write_yaml(tmp_path / "catalog/index.yaml", *catalog_blobs("widget"))
    bundle = release(tmp_path / "bundle", "2.0.0", replaces="1.0.0")
    with running_registry(tmp_path) as server:
        access = olmkit.RegistryOptions(
            use_http=True, mirrors={"registry.example.com": server.host}
        )
        options = {"catalogs": [catalog.parent], "skip": ["cluster"], "registry": access}
        (absent,) = (await olmkit.aio.test(bundle, **options)).results[0].step("diff").findings
        async with Registries(access) as registries:
            content = {str(it.relative_to(old)): it for it in old.glob("*/*")}
            await push(registries, f"{server.host}/widget-bundle:v1.0.0", content, labels={})
        (result,) = (await olmkit.aio.test(bundle, **options)).results
    assert "--catalog lists widget.v1.0.0, which cannot be read" in absent.evidence[-1]
    assert brief(result.step("diff")) == ("passed", "against 1.0.0, from --catalog", [])
