"""`olmkit mirror` between real registries and folders."""

import asyncio
import json
import secrets
import shutil
import socket
import subprocess
import tomllib
from pathlib import Path

import pytest
from aiohttp import web

from olmkit import yamlio
from olmkit.catalog.load.sources import open_catalog
from olmkit.errors import InputError, OlmkitError
from olmkit.mirror import catalogs, run
from olmkit.mirror.selection import Selection
from olmkit.oci.options import RegistryOptions
from olmkit.oci.reference import Reference
from tests import builders, images
from tests.mirror import publisher
from tests.mirror.publisher import PLAIN, Requests, bundles_in, contents, digest, fetch
from tests.oci.server import serving
from tests.registry import PASSWORD, needs_registry, running_registry
from tests.support import SHARED, needs_program, needs_shared, olmkit, olmkit_json

pytestmark = needs_registry


@pytest.fixture(scope="module")
def published(tmp_path_factory):
    with running_registry(folder := tmp_path_factory.mktemp("source")) as registry:
        yield publisher.publish(registry, folder)


@pytest.fixture(scope="module")
def inside(tmp_path_factory):
    with running_registry(tmp_path_factory.mktemp("inside")) as registry:
        yield registry


@pytest.fixture
def prefix(inside):
    return f"{inside.host}/{secrets.token_hex(4)}"


@pytest.fixture(autouse=True)
def private_surroundings(tmp_path, monkeypatch):
    """No test may reach the registry of the default opm image."""
    (tmp_path / "registries.conf").write_text('[[registry]]\nlocation="quay.io"\nblocked=true')
    monkeypatch.setenv("CONTAINERS_REGISTRIES_CONF", str(tmp_path / "registries.conf"))
    monkeypatch.setenv("OLMKIT_CACHE_DIR", str(tmp_path / "cache"))
    monkeypatch.delenv("OLMKIT_OPM_IMAGE", raising=False)
    monkeypatch.chdir(tmp_path)


def mirror(source, destination, *packages, registry=PLAIN, **options):
    selections = [*map(Selection.parse, packages)]
    options = run.Options(selections=selections, registry=registry, **options)
    return asyncio.run(run.mirror(source and str(source), destination, options))


def config(**mirror):
    header = {"apiVersion": "mirror.openshift.io/v2alpha1", "kind": "ImageSetConfiguration"}
    return builders.write_yaml(Path("imageset.yaml"), header | {"mirror": mirror})


def written(kind):
    paths = Path("cluster-resources").glob(f"{kind.lower()}-*.yaml")
    return [yamlio.load(path)[0].value for path in sorted(paths)]


def ids(report):
    return [finding.id for finding in report.findings]


def test_a_whole_catalog_is_copied_byte_for_byte_and_each_blob_once(published, inside, prefix):
    read, sent = Requests(published.registry), Requests(inside)

    result = olmkit_json("mirror", published.catalog, prefix, "--use-http")

    for requests in (read.matching("GET .*/blobs/"), sent.matching("PUT .*/blobs/")):
        digests = [line[-64:] for line in requests]
        assert len(digests) == len(set(digests)) > 10
    assert sent.matching("PUT .*/manifests/")[-1].count("/acme/catalog/")
    bundles = {blob["image"] for blob in published.blobs if "image" in blob}
    assert {it["source"] for it in result["images"]} == {*bundles, *published.operators.values()}
    for image in [{"source": published.catalog, "target": result["catalog"]}, *result["images"]]:
        assert contents(image["target"]) == contents(image["source"])
        assert json.loads(fetch(image["target"], "tags/list"))["tags"]


def test_a_second_run_only_asks_and_a_moved_tag_is_copied_again(published, inside, prefix):
    base = images.tar(images.file("base", secrets.token_hex()))
    names = [images.Image([base]).push(published.registry, f"moving/{it}:1") for it in "ab"]
    first = config(additionalImages=[{"name": names[0]}])
    mirror(published.catalog, prefix, "widget", config=first)
    read, sent = Requests(published.registry), Requests(inside)

    again = mirror(published.catalog, prefix, "widget", config=first)

    assert (again.new_size, any(it.copied for it in again.images)) == (0, False)
    assert not read.matching("/blobs/") + sent.matching("PUT|POST|/blobs/")

    mirror(None, prefix, config=config(additionalImages=[{"name": it} for it in names]))
    assert not sent.matching("PUT .*/blobs/"), "the blobs of an earlier run are mounted"

    images.Image([base, images.tar(images.file("new"))]).push(published.registry, "moving/b:1")
    moved = mirror(None, prefix, config=Path("imageset.yaml"))
    assert [it.copied for it in moved.images] == [False, True]
    assert contents(moved.images[1].target) == contents(names[1])


def test_a_filtered_catalog_keeps_every_platform_and_drops_the_stale_cache(published, prefix):
    done = olmkit("mirror", published.catalog, prefix, "--package", "widget", "--use-http")

    [source], [catalog] = written("CatalogSource"), written("ClusterCatalog")
    image = source["spec"]["image"]
    assert catalog["spec"]["source"]["image"]["ref"] == image
    assert bundles_in(image) == ["gadget.v2.0.0", "widget.v1.2.0"]
    configs = [json.loads(it) for it in contents(image) if b'"rootfs"' in it]
    assert sorted(it["architecture"] for it in configs) == ["amd64", "arm64"]
    assert all(it["config"]["Cmd"] == ["serve", "/configs"] for it in configs)
    assert "added gadget.v2.0.0" in done.stdout
    assert f"--image-mirror {published.registry.host}={prefix}/" in done.stdout


def test_each_mirror_setting_leads_to_the_images(published, inside, prefix):
    report = mirror(published.catalog, prefix, "widget")

    host = published.registry.host
    [by_digest] = written("ImageDigestMirrorSet")[0]["spec"]["imageDigestMirrors"]
    [by_tag] = written("ImageTagMirrorSet")[0]["spec"]["imageTagMirrors"]
    [conf] = Path("cluster-resources/registries.conf.d").iterdir()
    [table] = tomllib.loads(conf.read_text())["registry"]
    hosts = tomllib.loads(Path(f"cluster-resources/certs.d/{host}/hosts.toml").read_text())
    [(url, settings)] = hosts["host"].items()
    assert by_digest["source"] == by_tag["source"] == table["location"] == host
    assert url.startswith(f"http://{inside.host}/v2/")
    assert settings["override_path"]
    locations = [*by_digest["mirrors"], *by_tag["mirrors"], table["mirror"][0]["location"]]
    for location in {*locations, url.removeprefix("http://").replace("/v2/", "/")}:
        for image in report.images:
            assert digest(image.source.replace(host, location)) == digest(image.source)


def test_a_folder_is_a_source_that_needs_no_registry_and_can_be_narrowed(published, prefix):
    extra = images.Image([images.tar(images.file("x"))]).push(published.registry, "extra:1")
    mirror(published.catalog, "file://kit", config=config(additionalImages=[{"name": extra}]))
    shutil.rmtree("cache")
    Path("kit").rename("carried")
    read = Requests(published.registry)

    report = mirror("file://carried", prefix, "gadget")

    assert not read.matching("")
    assert bundles_in(report.catalog) == ["gadget.v2.0.0"]
    assert len(report.images) == 3
    assert all(contents(it.target) == contents(it.source) for it in report.images)


@needs_program("skopeo")
@pytest.mark.slow
def test_skopeo_reads_the_folder(published):
    report = mirror(published.catalog, "file://kit", "widget")

    for number, target in enumerate([report.catalog, *(it.target for it in report.images)]):
        copy = ["skopeo", "--insecure-policy", "copy", "--all", target, f"dir:{number}"]
        subprocess.run(copy, check=True, capture_output=True)


@pytest.mark.parametrize("route", ["directly", "through one folder", "through a folder each"])
@pytest.mark.slow
def test_a_second_mirror_adds_to_the_first(published, prefix, route):
    for number, package in enumerate(["widget@1.0.0", "widget@1.1.0", "other", "other"]):
        source = published.catalog
        if route != "directly":
            source = f"file://kit{number if 'each' in route else ''}"
            mirror(published.catalog, source, package)
        report = mirror(source, prefix, *([package] if route == "directly" else []))

    assert (ids(report), report.new_size) == ([], 0)
    expected = ["gadget.v2.0.0", "other.v3.0.0", "widget.v1.0.0", "widget.v1.1.0"]
    assert bundles_in(report.catalog) == expected
    replaced = mirror(published.catalog, prefix, "other", replace=True)
    assert bundles_in(replaced.catalog) == ["other.v3.0.0"]


def test_a_mirrored_version_keeps_its_route_to_a_new_head(published, prefix):
    mirror(published.catalog, prefix, "widget@1.0.0")
    mirror(published.catalog, "file://heads", "widget")

    with pytest.raises(OlmkitError, match="no upgrade connects them") as caught:
        mirror("file://heads", prefix)
    report = mirror(published.catalog, prefix, "widget")

    assert "widget:stable@>=1.0.0" in caught.value.findings[0].remedy
    assert bundles_in(report.catalog)[1:] == ["widget.v1.0.0", "widget.v1.1.0", "widget.v1.2.0"]


@pytest.mark.slow
def test_what_the_publisher_withdrew_is_named(published, prefix):
    name = publisher.push_catalog(published.registry, "acme/shrinking:1", published.blobs)
    first = mirror(name, prefix)
    publisher.push_catalog(published.registry, "acme/shrinking:1", published.blobs[:-3])

    report = mirror(name, prefix)

    assert report.catalog.endswith(digest(name))
    assert [it.evidence for it in report.findings] == [("other.v3.0.0 in channel stable of other",)]
    assert f"digest-{first.catalog[-64:]}" in json.loads(fetch(first.catalog, "tags/list"))["tags"]


def test_a_missing_image_fails_after_the_rest_is_copied(published, prefix):
    missing = f"{published.registry.host}/acme/never-pushed:1"
    related = {"relatedImages": [{"image": missing}, {"image": "${OPERAND}"}]}
    blobs = [*published.blobs[:-1], published.blobs[-1] | related]
    name = publisher.push_catalog(published.registry, "acme/broken:1", blobs)

    for source, destination in [(name, "file://kit"), ("file://kit", prefix)]:
        result = olmkit_json("mirror", source, destination, "--use-http", expect=1)

        assert [it["message"] for it in result["findings"]] == [
            f"{image}, which other.v3.0.0 needs, could not be copied"
            for image in ("${OPERAND}", missing)
        ]
        assert len(result["images"]) == 10
    assert len(bundles_in(result["catalog"])) == 5
    assert (
        "The mirror is incomplete" in olmkit("mirror", "file://kit", "file://kit", expect=1).stdout
    )


def test_a_dry_run_gives_the_size_and_writes_nothing(published, inside, prefix):
    sent = Requests(inside)
    with socket.create_server(("127.0.0.1", 0)) as probe:
        closed = f"127.0.0.1:{probe.getsockname()[1]}"
    places = ("file://kit", prefix, f"{closed}/mirror")

    plans = [mirror(published.catalog, it, "widget", dry_run=True) for it in places]

    assert not sent.matching("PUT|POST")
    assert not {"kit", "cluster-resources"} & {it.name for it in Path().iterdir()}
    assert [ids(it) for it in plans] == [[], [], ["registry-access"]]
    mirror(published.catalog, "file://kit", "widget")
    size = sum(path.stat().st_size for path in Path("kit/blobs/sha256").iterdir())
    assert {(it.size, it.new_size) for it in plans} == {(size, size)}
    after = mirror(published.catalog, "file://kit", "widget", dry_run=True)
    assert (after.size, after.new_size) == (size, 0)


def test_two_registries_with_the_same_path_do_not_collide(published, inside, prefix):
    reports = []
    for registry in (published.registry, inside):
        name = images.Image([images.tar(images.file(registry.host))]).push(registry, "same/app:1")
        reports.append(mirror(None, prefix, config=config(additionalImages=[{"name": name}])))

    assert all(digest(it.images[0].target) == digest(it.images[0].source) for it in reports)
    assert len(written("ImageTagMirrorSet")) == 2


@pytest.mark.slow
def test_a_configuration_is_followed_on_both_sides_of_the_gap(published, prefix):
    extra = images.Image([images.tar(images.file("x"))]).push(published.registry, "library/tool:1")
    channel = {"name": "stable", "minVersion": "1.0.0", "maxVersion": "1.1.0"}
    some = {"packages": [{"name": "widget", "channels": [channel]}], "targetCatalog": "a/some"}
    path = config(
        operators=[
            {"catalog": published.catalog, **some},
            {"catalog": f"docker://{published.catalog}", "targetTag": "heads"},
        ],
        additionalImages=[{"name": "tool:1", "targetRepo": "own/tool"}],
        blockedImages=[{"name": "acme/other:"}],
        helm={"local": [{"name": "chart"}]},
    )
    hub = RegistryOptions(use_http=True, mirrors={"docker.io": published.registry.host})

    outside = mirror(None, "file://kit", config=path, registry=hub)
    reports = [mirror("file://kit", prefix), mirror("file://kit", prefix, config=path)]

    assert ids(outside) == ["mirror-setting-ignored"]
    for report in reports:
        some, heads = (it.target for it in report.catalogs)
        assert report.passed
        assert report.blocked == [published.operators["other.v3.0.0"]]
        assert bundles_in(some) == ["gadget.v2.0.0", "widget.v1.0.0", "widget.v1.1.0"]
        assert bundles_in(heads) == ["gadget.v2.0.0", "other.v3.0.0", "widget.v1.2.0"]
    assert some.startswith(f"{prefix}/a/some@")
    assert digest(f"{prefix}/own/tool:1") == digest(f"{prefix}/docker.io/library/tool:1")
    assert digest(f"{prefix}/own/tool:1") == digest(extra)
    assert len(written("CatalogSource")) == 2


def test_a_catalog_folder_is_built_on_opm_or_else_served_by_olm(published, prefix, monkeypatch):
    without = mirror(published.folder, prefix, "gadget")
    [extracted] = written("CatalogSource")
    opm = images.Image([images.tar(images.file("bin/opm"))]).push(published.registry, "opm:1")
    monkeypatch.setenv("OLMKIT_OPM_IMAGE", opm)
    built = mirror(published.folder, prefix, "gadget")

    assert (ids(without), ids(built)) == (["mirror-no-opm"], [])
    assert extracted["spec"]["grpcPodConfig"]["extractContent"] == {"catalogDir": "/configs"}
    assert "extractContent" not in written("CatalogSource")[0]["spec"]["grpcPodConfig"]
    assert bundles_in(without.catalog) == bundles_in(built.catalog) == ["gadget.v2.0.0"]
    assert len(contents(built.catalog) & contents(opm)) == 1


def test_an_image_that_is_no_catalog_keeps_its_tag(published, inside, prefix):
    name = images.Image([]).push(inside, f"{prefix.partition('/')[2]}/catalog:latest")
    before = digest(name)

    with pytest.raises(OlmkitError, match="not a catalog"):
        mirror(published.folder, prefix, base_image="scratch")

    assert digest(name) == before


@needs_shared
@pytest.mark.slow
def test_olm_itself_is_carried(published, prefix):
    release = SHARED / "olm-releases" / "v0.46.0"
    for name in ("olm:v0.46.0", "opm:latest"):
        image = images.Image([images.tar(images.file(name))])
        image.push(published.registry, f"operator-framework/{name}")
    quay = ["--use-http", "--image-mirror", f"quay.io={published.registry.host}"]

    olmkit("mirror", "--include-olm", "0.46.0", "--olm-manifests", release, "file://kit", *quay)
    done = olmkit("mirror", "file://kit", prefix, "--use-http")

    assert digest(f"{prefix}/quay.io/operator-framework/olm:v0.46.0")
    assert digest(f"{prefix}/quay.io/operator-framework/opm:latest")
    for name in ("crds.yaml", "olm.yaml"):
        carried = Path("cluster-resources/olm/v0.46.0", name)
        assert carried.read_bytes() == (release / name).read_bytes()
    assert f"--no-default-catalog --image-mirror quay.io={prefix}/quay.io" in done.stdout
    with pytest.raises(InputError, match=r"it holds v0\.46\.0"):
        mirror("file://kit", prefix, include_olm=["0.45.0"])


@pytest.mark.slow
def test_a_registry_with_a_password_gets_the_images_and_no_file_gets_a_secret(
    published, tmp_path, monkeypatch
):
    (tmp_path / "secure").mkdir()
    with running_registry(tmp_path / "secure", secure=True) as secure:
        monkeypatch.setenv("REGISTRY_AUTH_FILE", str(secure.auth_file))
        pem = tmp_path / "both.pem"
        pem.write_text(secure.ca_file.read_text() + (tmp_path / "secure/key.pem").read_text())
        trusting = RegistryOptions(ca_file=pem)
        mirror(published.catalog, "file://kit", "widget")
        report = mirror("file://kit", f"{secure.host}/m", registry=trusting)

        assert report.passed
        assert set(open_catalog(report.catalog, trusting).packages) == {"gadget", "widget"}
    text = "".join(path.read_text() for path in report.files)
    assert 'ca = "ca.crt"' in text
    assert "BEGIN CERTIFICATE" in text
    assert not [it for it in ("PRIVATE KEY", PASSWORD, "skip_verify", "insecure") if it in text]


def test_a_damaged_folder_is_noticed_and_can_be_repaired(published, prefix):
    mirror(published.catalog, "file://kit", "gadget")
    layer = images.Image([images.tar(images.file("version", "gadget 2.0.0"))]).parts()[1][1][0]
    path = Path("kit/blobs", *layer.digest.split(":"))
    path.write_bytes(bytes(layer.size))

    [finding] = mirror("file://kit", prefix).findings
    assert f"does not match the digest {layer.digest}" in finding.evidence[0]
    mirror(published.catalog, "file://kit", "gadget")

    assert mirror("file://kit", prefix).passed


def test_a_link_in_a_folder_is_not_written_through(published):
    outside, link = Path("precious").absolute(), Path("kit/blobs/sha256", "0" * 64)
    link.parent.mkdir(parents=True)
    link.symlink_to(outside)

    with pytest.raises(InputError, match="symbolic link"):
        mirror(published.catalog, "file://kit")


def test_runs_at_the_same_time_keep_each_other_s_packages(published, prefix):
    async def both():
        options = (run.Options(selections=[Selection(it)], registry=PLAIN) for it in packages)
        return await asyncio.gather(*(run.mirror(published.catalog, prefix, it) for it in options))

    packages = ["gadget", "other"]
    reports = asyncio.run(both())

    assert all(it.passed for it in reports)
    tagged = f"{Reference.parse(reports[0].catalog).name}:v1"
    assert bundles_in(tagged) == ["gadget.v2.0.0", "other.v3.0.0"]
    assert written("CatalogSource")[0]["spec"]["image"].endswith(digest(tagged))


def test_a_bundle_as_the_source_keeps_its_name_beside_its_catalog(published, prefix):
    bundle = f"{published.registry.host}/acme/other-bundle:v3.0.0"

    report = mirror(bundle, prefix, base_image="scratch")

    assert {it.source for it in report.images} == {bundle, published.operators["other.v3.0.0"]}
    assert all(digest(it.target) == digest(it.source) for it in report.images)


async def test_a_bundle_that_is_copied_unread_fails_the_run():
    """Its CSV may name images that the catalog does not."""
    refusals = [web.Response(status=403)]

    async def refuses_once(request):
        return refusals.pop() if refusals and "manifests" in request.path else None

    async with serving() as server:
        server.add_image(b"layer")
        server.first = refuses_once
        *blobs, bundle = builders.catalog_blobs("widget")
        bundle |= {"image": server.image, "relatedImages": [{"image": f"{server.image}:latest"}]}
        builders.write_yaml(Path("catalog/all.yaml"), *blobs, bundle)
        options = run.Options(base_image="scratch", registry=PLAIN)
        report = await run.mirror("catalog", "file://kit", options)

    assert not report.passed
    assert f"the CSV of {bundle['name']} cannot be pulled" in report.findings[0].message


def test_a_silent_registry_of_the_default_opm_image_is_not_waited_for(published, monkeypatch):
    monkeypatch.setattr(catalogs, "_OPM_SECONDS", 0.1)
    with socket.create_server(("127.0.0.1", 0)) as silent:
        mirrors = {"quay.io": f"127.0.0.1:{silent.getsockname()[1]}"}
        registry = RegistryOptions(use_http=True, mirrors=mirrors)
        report = mirror(published.folder, "file://kit", "other", registry=registry)

    assert ids(report) == ["mirror-no-opm"]
    assert "no answer" in report.findings[0].evidence[0]


def test_a_damaged_catalog_is_not_replaced_by_a_smaller_one(published):
    first = mirror(published.catalog, "file://kit", "gadget")
    Path("kit/blobs/sha256", first.catalogs[0].digest[7:]).unlink()

    with pytest.raises(OlmkitError, match="a catalog that cannot be read"):
        mirror(published.catalog, "file://kit", "other")


def test_a_folder_of_a_newer_format_is_neither_read_nor_changed(published, prefix):
    Path("kit").mkdir()
    with pytest.raises(InputError, match="has finished writing it"):
        mirror("file://kit", prefix)
    Path("kit/olmkit-mirror.json").write_text('{"format": 2, "catalogs": []}')

    for source, destination in [("file://kit", prefix), (published.catalog, "file://kit")]:
        with pytest.raises(InputError, match="needs a newer olmkit"):
            mirror(source, destination)

    assert len(list(Path("kit").iterdir())) == 1


def test_a_catalog_that_a_digest_names_gets_a_tag(published, prefix):
    pinned = Reference.parse(published.catalog).pinned(digest(published.catalog))

    report = mirror(pinned, prefix, "other")

    assert f"from-{pinned.digest[7:19]}" in json.loads(fetch(report.catalog, "tags/list"))["tags"]
