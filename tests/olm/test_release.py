import json
import re
from contextlib import asynccontextmanager

import pytest
from aiohttp import web
from aiohttp.test_utils import TestServer

from olmkit import yamlio
from olmkit.errors import InputError, OlmkitError
from olmkit.kube.wait import Deadline
from olmkit.olm import release as source
from olmkit.olm.release import Release, version_of
from tests.olm import releases
from tests.olm.releases import NEW
from tests.support import olmkit


def load(version=None, manifests=None):
    return source.load_release(version, manifests, Deadline(30))


@pytest.fixture
def serving(tmp_path, monkeypatch):
    """A local stand-in for upstream's releases. It yields its address and the paths asked for."""
    monkeypatch.setenv("OLMKIT_CACHE_DIR", str(tmp_path / "cache"))
    for tag in (f"v{NEW}", "0.16.1", source.DEFAULT_VERSION):
        releases.write(tmp_path / "download" / tag, tag.removeprefix("v"))

    @asynccontextmanager
    async def serving(*failures):
        asked, failures = [], list(failures)

        async def answer(request):
            asked.append(request.path)
            if failures:
                return web.Response(status=failures.pop())
            if request.path.startswith("/latest/"):
                raise web.HTTPFound(request.path.replace("/latest/download", f"/download/v{NEW}"))
            return web.FileResponse(tmp_path / request.path[1:])

        application = web.Application()
        application.router.add_get("/{path:.*}", answer)
        async with TestServer(application) as server:
            monkeypatch.setenv("OLMKIT_OLM_RELEASES", str(server.make_url("/")))
            yield server.make_url("/"), asked

    return serving


@pytest.mark.parametrize(
    ("asked_for", "version"),
    [(NEW, NEW), (f"v{NEW}", NEW), ("v0.16.1", "0.16.1"), (None, source.DEFAULT_VERSION[1:])],
)
async def test_a_release_is_downloaded_once(serving, asked_for, version):
    async with serving() as (_, asked):
        assert str((await load(asked_for)).version) == version
        assert await load(asked_for) == await load(version)
    assert len(asked) == 2


async def test_latest_is_always_asked_for_and_cached_under_its_version(serving):
    async with serving() as (_, asked):
        assert await load("latest") == await load("latest") == await load(NEW)
    assert asked.count("/latest/download/olm.yaml") == 2
    assert len(asked) == 8


async def test_a_download_chooses_its_proxy_as_a_cluster_does(serving, monkeypatch):
    async with serving() as (address, asked):
        monkeypatch.delenv("NO_PROXY", raising=False)
        monkeypatch.delenv("no_proxy", raising=False)
        monkeypatch.setenv("HTTP_PROXY", f"{address.host}:{address.port}")  # with no scheme
        release = await load(manifests=f"http://releases.test/download/v{NEW}")
    assert (str(release.version), len(asked)) == (NEW, 2)


async def test_a_damaged_cache_is_replaced(serving, tmp_path):
    async with serving():
        release = await load(NEW)
        (tmp_path / "cache" / "releases" / f"v{NEW}" / "olm.yaml").write_text("{")
        assert await load(NEW) == release


async def test_passing_faults_are_retried(serving):
    async with serving(503, 429, 500):
        assert str((await load(NEW)).version) == NEW


async def test_a_missing_release_has_its_finding_and_is_not_cached(serving, tmp_path):
    async with serving():
        with pytest.raises(OlmkitError) as raised:
            await load("0.99.0")
    assert [finding.id for finding in raised.value.findings] == ["olm-release-missing"]
    assert not (tmp_path / "cache").exists()


async def test_a_mirror_is_read_and_its_credentials_are_never_shown(serving):
    async with serving(403, 403) as (url, _):
        mirror = (url / "download" / f"v{NEW}").with_user("me").with_password("s3cret")
        with pytest.raises(OlmkitError, match="HTTP 403") as raised:
            await load(manifests=str(mirror.with_query(key="s3cret")))
        assert "s3cret" not in str(raised.value)
    async with serving() as (url, _):
        assert str((await load(manifests=f"{url}download/v{NEW}/")).version) == NEW


async def test_an_endless_download_is_refused(serving, monkeypatch):
    monkeypatch.setattr(source, "MAX_MANIFEST_BYTES", 100)
    async with serving():
        with pytest.raises(OlmkitError, match="larger than the limit"):
            await load(NEW)


async def test_a_folder_reads_the_same_however_it_was_saved(tmp_path):
    clean = await load(manifests=releases.write(tmp_path, NEW))
    text = (tmp_path / "olm.yaml").read_text().replace("---\n", "---\n# note\n---\n")
    (tmp_path / "olm.yml").write_bytes(text.replace("\n", "\r\n").encode("utf-8-sig"))
    listed = {"apiVersion": "v1", "kind": "List", "items": list(releases.crds())}
    (tmp_path / "crds.json").write_text(json.dumps(listed, indent="\t"))
    for name in ("olm.yaml", "crds.yaml"):
        (tmp_path / name).unlink()
    assert await load(manifests=tmp_path) == clean


@pytest.mark.parametrize(
    ("name", "text", "message"),
    [
        ("olm.yaml", "<html>Not Found</html>", r"olm\.yaml:1: not a Kubernetes object"),
        ("olm.yaml", "", "no Deployment olm-operator"),
        ("crds.yaml", "", "no CRD clusterserviceversions"),
        ("olm.yaml", "kind: Role\napiVersion: v1", "needs an apiVersion and a metadata.name"),
        ("olm.yaml", "kind: Role\nmetadata:\n  labels: [a]", r"olm\.yaml:3: metadata.labels"),
    ],
)
async def test_a_wrong_file_is_named(tmp_path, name, text, message):
    (releases.write(tmp_path, NEW) / name).write_text(text)
    with pytest.raises(InputError, match=message):
        await load(manifests=tmp_path)


async def test_a_version_must_agree_with_the_manifests(tmp_path):
    with pytest.raises(InputError, match=f"those of {NEW}"):
        await load("0.28.0", releases.write(tmp_path, NEW))


@pytest.mark.parametrize("text", ["../x", "v", "1.2.3.4", "newest"])
def test_what_is_no_version_is_refused(text):
    with pytest.raises(InputError, match="is not a version"):
        source.parse_version(text)


def test_the_help_names_the_default_version():
    assert source.DEFAULT_VERSION in olmkit("olm", "install", "--help").stdout


def test_the_version_is_the_csvs_or_else_the_images_tag():
    objects = [obj for obj in releases.objects(NEW) if obj["kind"] != "ClusterServiceVersion"]
    old_csv = {"apiVersion": "operators.coreos.com/v1alpha1", "kind": "ClusterServiceVersion"}
    old_csv["metadata"] = {"name": "packageserver.v0.10.0"}
    assert str(version_of(objects)) == NEW
    assert str(version_of([*objects, old_csv])) == "0.10.0"
    by_digest = json.loads(json.dumps(objects).replace(f":v{NEW}", "@sha256:" + "1" * 64))
    assert version_of(by_digest) is None


@pytest.mark.parametrize(
    ("mirrors", "expected"),
    [
        (
            {"images.test": "m:5000/q"},
            {"m:5000/q/olm/olm", "m:5000/q/olm/opm", "m:5000/q/hub/catalog"},
        ),
        ({"images.test": "a", "images.test/olm/olm": "b"}, {"b", "a/olm/opm", "a/hub/catalog"}),
        (
            {"images.test/olm": "images.test/hub", "images.test/hub": "c"},
            {"images.test/hub/olm", "images.test/hub/opm", "c/catalog"},
        ),
        (
            {"images.test/ol": "a", "test": "b"},
            {"images.test/olm/olm", "images.test/olm/opm", "images.test/hub/catalog"},
        ),
    ],
)
def test_mirrors_replace_whole_parts_of_names_wherever_images_are(mirrors, expected):
    text = yamlio.dump_all([*releases.crds(), *releases.objects(NEW)])
    release = Release.parse(yamlio.parse(text, file="release"), origin="release")
    mirrored = yamlio.dump_all(release.mirrored(mirrors).objects)
    assert set(re.findall(r"([^\s=]+):(?:v0\.31\.0|1|latest)$", mirrored, re.M)) == expected


def test_a_mirror_for_a_host_leaves_its_other_ports_alone():
    text = yamlio.dump_all([*releases.crds(), *releases.objects(NEW)])
    moved = yamlio.parse(text.replace("images.test", "images.test:5000"), file="release")
    release = Release.parse(moved, origin="release")
    assert release.mirrored({"images.test": "m.test"}) == release
    assert release.mirrored({"images.test:5000": "m.test"}) != release
