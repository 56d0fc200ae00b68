"""The catalog commands against a real registry, and `serve` as a process."""

import asyncio
import json
import shutil
import signal
import socket
import subprocess
from urllib.request import Request, urlopen

import pytest

from olmkit.bundle import model
from olmkit.catalog.edit.build import build_catalog
from olmkit.catalog.edit.pinning import Pins
from olmkit.catalog.image import CONFIGS_LABEL, DATABASE_LABEL, opm_image
from olmkit.catalog.load.folder import load_catalog
from olmkit.catalog.model import Catalog
from olmkit.catalog.references import images_of
from olmkit.catalog.render.blobs import RenderOptions
from olmkit.cli.commands.catalog import serve
from olmkit.lint.catalogs.diff import diff_catalogs
from olmkit.oci import image as images
from olmkit.oci.options import RegistryOptions
from olmkit.oci.reference import Reference
from olmkit.oci.registry import Registries
from olmkit.registry_api.client import fetch_catalog
from tests.builders import catalog_blobs, write_package, write_yaml
from tests.catalog.support import blobs_of, edges, opm, parsed
from tests.registry import needs_registry, running_registry
from tests.support import SHARED, command, needs_program, needs_shared, olmkit

VERSIONS = ("1.0.0", "1.0.1", "1.1.0", "1.1.1", "1.2.0", "2.0.0", "2.0.1")


@pytest.fixture(scope="module")
def host(tmp_path_factory):
    with running_registry(tmp_path_factory.mktemp("registry")) as registry:
        yield registry.host


@pytest.fixture(autouse=True)
def cache(tmp_path, monkeypatch):
    monkeypatch.setenv("OLMKIT_CACHE_DIR", str(tmp_path / "cache"))


def push(reference, contents, labels):
    async def send():
        async with Registries(RegistryOptions(use_http=True)) as registries:
            await images.push(registries, reference, contents, labels=labels)

    asyncio.run(send())
    return reference


@pytest.fixture(scope="module")
def bundles(host, tmp_path_factory):
    package = write_package(tmp_path_factory.mktemp("bundles") / "widget", *VERSIONS)
    return [
        push(
            f"{host}/widget:{version}",
            {f"{p.parent.name}/{p.name}": p for p in package.glob(f"{version}/*/*")},
            {model.PACKAGE: "widget"},
        )
        for version in VERSIONS
    ]


def published(host, *versions):
    """A catalog of the `bundles`, and of images that were never pushed for other versions."""
    blobs = catalog_blobs("widget", *versions)
    for blob, version in zip(blobs[2:], versions, strict=True):
        blob["image"] = f"{host}/widget:{version}"
    return blobs


def catalog(*arguments, **options):
    return olmkit("catalog", *arguments, "--use-http", **options)


@needs_registry
def test_bundle_images_are_added_under_their_names(tmp_path, bundles):
    catalog("add", tmp_path / "catalog", *bundles[:2], "--migrate")
    added = load_catalog(tmp_path / "catalog")
    assert edges(added) == "1.0.0 1.0.1<1.0.0"
    assert [item.image for item in added.packages["widget"].bundles.values()] == bundles[:2]


@needs_registry
@needs_program("skopeo")
def test_a_pushed_catalog_runs_opm_and_replaces_that_of_its_base(tmp_path, host, bundles):
    contents = {"bin/opm": b"", "configs/old/catalog.json": b'{"schema": "acme.old"}'}
    base = push(f"{host}/base:1", contents, {CONFIGS_LABEL: "/configs"})
    source = write_yaml(tmp_path / "catalog.yaml", *published(host, "1.0.0"))
    arguments = ("push", source, f"{host}/catalog:1", "--base-image", base, "-l", "team=a")
    pinned = catalog(*arguments).stdout.strip()
    assert parsed(catalog("render", pinned).stdout) == published(host, "1.0.0")
    inspect = ["skopeo", "inspect", "--config", "--tls-verify=false", f"docker://{pinned}"]
    assert json.loads(subprocess.check_output(inspect))["config"] == {
        "Entrypoint": ["/bin/opm"],
        "Cmd": ["serve", "/configs"],
        "Labels": {CONFIGS_LABEL: "/configs", "team": "a"},
    }


@needs_registry
def test_a_catalogs_tag_moves_but_takes_no_other_images(tmp_path, host, bundles):
    def command(version, tag):
        source = write_yaml(tmp_path / "catalog.yaml", *published(host, version))
        return "push", source, f"{host}/moving:{tag}", "--base-image", "scratch"

    assert catalog(*command("1.0.0", "a")).stdout != catalog(*command("2.0.0", "a")).stdout
    push(f"{host}/moving:b", {"file": b""}, {})
    assert "tag-in-use" in catalog(*command("1.0.0", "b"), expect=1).stderr
    catalog(*command("1.0.0", "b"), "--overwrite")


def problems(*arguments, expect=1, **options):
    report = json.loads(catalog(*arguments, "-o", "json", expect=expect, **options).stdout)
    return [finding for finding in report["findings"] if finding["severity"] == "error"]


@needs_registry
def test_nothing_is_pushed_while_a_bundle_image_is_missing(tmp_path, host, bundles):
    blobs = published(host, "1.0.0", "8.0.0", "9.0.0")
    blobs[4]["image"] = f"{host}/never@sha256:{'0' * 64}"
    source = write_yaml(tmp_path / "catalog.yaml", *blobs)
    arguments = ("push", source, f"{host}/refused:1", "--base", "scratch")
    found = problems(*arguments, "--ignore", "image-not-checked")
    assert [it["id"] for it in found] == ["image-not-found"] * 2
    lines = source.read_text().splitlines()
    for finding, blob in zip(found, blobs[3:], strict=True):
        assert blob["name"] in finding["message"]
        assert blob["image"] in lines[finding["line"] - 1]
    with urlopen(f"http://{host}/v2/_catalog") as reply:
        assert "refused" not in json.load(reply)["repositories"]
    catalog(*arguments, "--ignore", "image-not-found")


@needs_registry
def test_a_registry_that_does_not_say_is_no_pass(tmp_path, host):
    with socket.socket() as unused, running_registry(tmp_path, secure=True) as private:
        unused.bind(("127.0.0.1", 0))
        blobs = published(f"127.0.0.1:{unused.getsockname()[1]}", *VERSIONS)
        blobs[2]["image"] = f"{private.host}/widget:1.0.0"
        source = write_yaml(tmp_path / "catalog.yaml", *blobs)
        arguments = ("push", source, f"{host}/unsure:1", "--base", "scratch")
        login, silent = problems(*arguments)
        assert login["id"] == silent["id"] == "image-not-checked"
        assert "podman login" in login["remedy"]
        assert "6 images" in silent["message"]
        assert "cannot reach" in silent["evidence"][0]
        ignored = (*arguments, "--ignore", "image-not-checked")
        [missing] = problems(*ignored, env={"REGISTRY_AUTH_FILE": private.auth_file})
        assert missing["id"] == "image-not-found"
        catalog(*ignored)


@needs_registry
@pytest.mark.slow
def test_related_and_container_images_are_checked_on_request(tmp_path, host, bundles):
    blobs = published(host, "1.0.0", "1.0.1")
    for blob in blobs[2:]:
        blob["relatedImages"] = [{"image": bundles[3]}, {"image": f"{host}/operand:1"}]
    write_yaml(tmp_path / "catalog" / "widget.yaml", *blobs)
    inline = write_package(tmp_path / "gadget", "1.0.0", image=f"{host}/gadget:1")
    catalog("add", tmp_path / "catalog", inline / "1.0.0")
    catalog("push", tmp_path / "catalog", f"{host}/related:1", "--base", "scratch")
    found = problems("validate", tmp_path / "catalog", "--check-images")
    assert sorted(it["message"].removeprefix(host) for it in found) == [
        "/gadget:1, a related image of gadget.v1.0.0, is not in its registry",
        "/operand:1, a related image of widget.v1.0.0, widget.v1.0.1, is not in its registry",
    ]
    mirrors = [f"--image-mirror={host}/{name}:1={bundles[0]}" for name in ("gadget", "operand")]
    catalog("validate", tmp_path / "catalog", "--check-images", *mirrors)


def digest_of(image):
    accept = {"Accept": "application/vnd.oci.image.manifest.v1+json"}
    it = Reference.parse(image)
    request = Request(f"http://{it.host}/v2/{it.repository}/manifests/{it.tag}", headers=accept)
    with urlopen(request) as reply:
        return f"{it.name}@{reply.headers['Docker-Content-Digest']}"


@needs_registry
def test_pinning_a_published_bundle_changes_nothing_else(tmp_path, bundles):
    old, new = tmp_path / "old", tmp_path / "new"
    catalog("add", old, bundles[0])
    shutil.copytree(old, new)
    assert "pinned widget.v1.0.0" in catalog("add", new, *bundles[:2], "--use-image-digests").stdout
    pinned = load_catalog(new).packages["widget"].bundles.values()
    assert [it.image for it in pinned] == list(map(digest_of, bundles[:2]))
    assert bundles[0] not in (new / "widget" / "catalog.yaml").read_text()
    assert problems("diff", old, new, expect=0) == []


@needs_registry
def test_diff_asks_what_a_tag_names(host, bundles):
    def ids(before, after):
        old, new = published(host, "1.0.0"), published(host, "1.0.0")
        old[2]["image"], new[2]["image"] = before, after
        options = RegistryOptions(use_http=True)
        found = diff_catalogs(Catalog.of(old), Catalog.of(new), registry=options).findings
        return [(finding.severity, finding.id) for finding in found]

    assert ids(digest_of(bundles[0]), bundles[0]) == []
    assert ids(bundles[0], digest_of(bundles[1])) == [("error", "bundle-changed")]
    assert ids(bundles[0], bundles[1]) == [("error", "bundle-changed")]
    assert ids(f"{host}/gone:1", digest_of(bundles[0])) == [("error", "image-not-checked")]


@needs_registry
def test_build_pins_the_templates_images_or_else_the_operators(tmp_path, host, bundles):
    package = write_package(tmp_path / "widget", "1.0.0", "1.0.1", image=bundles[-1])

    def build(folder, template="", pin=True):
        pins = Pins(RegistryOptions(use_http=True)) if pin else None
        return build_catalog([package], folder, options=RenderOptions(template), pins=pins)

    assert build(tmp_path / "inline").passed
    for bundle in load_catalog(tmp_path / "inline").packages["widget"].bundles.values():
        assert images_of(bundle) == [digest_of(bundles[-1])]
    template, folder = host + "/widget:{{.Version}}", tmp_path / "catalog"
    assert build(folder, template, pin=False).passed
    catalog("build", package, "--output-dir", folder, "--image-template", template, "--pin-digests")
    pinned = load_catalog(folder).packages["widget"].bundles.values()
    assert list(map(images_of, pinned)) == [[digest_of(it), bundles[-1]] for it in bundles[:2]]
    missing = build(tmp_path / "none", host + "/never:{{.Version}}")
    assert [finding.id for finding in missing.findings] == ["image-not-found"] * 2
    assert not (tmp_path / "none" / "widget").exists()


@needs_registry
def test_an_image_of_something_else_is_refused(host):
    other = push(f"{host}/other:1", {"file": b""}, {})
    assert "neither a catalog nor a bundle" in catalog("render", other, expect=2).stderr


@needs_registry
@needs_shared
def test_a_sqlite_image_is_rendered(host):
    folder = SHARED / "catalogs" / "sqlite"
    labels = {DATABASE_LABEL: "/database/index.db", CONFIGS_LABEL: "/configs"}
    index = push(f"{host}/index:1", {"database/index.db": folder / "index.db"}, labels)
    assert catalog("render", index).stdout == (folder / "rendered-by-opm.json").read_text()


@needs_registry
@needs_program("opm")
@pytest.mark.slow
@pytest.mark.parametrize(
    "settings",
    [
        {},
        {"generateMajorChannels": True},
        {"generateMajorChannels": True, "generateMinorChannels": True},
        {
            "generateMajorChannels": True,
            "generateMinorChannels": True,
            "defaultChannelTypePreference": "major",
        },
    ],
)
def test_templates_of_images_render_as_in_opm(tmp_path, bundles, settings):
    listed = [{"image": image} for image in bundles]
    tiers = {"candidate": listed, "fast": listed[1:5], "stable": listed[::2]}
    template = {"schema": "olm.semver", **settings}
    template |= {name: {"bundles": members} for name, members in tiers.items()}
    path = write_yaml(tmp_path / "template.yaml", template)
    assert catalog("render", path).stdout == opm("alpha", "render-template", path, "--use-http")


def test_an_invalid_catalog_is_neither_served_nor_pushed(tmp_path):
    path = write_yaml(tmp_path / "catalog.yaml", *blobs_of("1.0.0 2.0.0"))
    for arguments in (["serve", path, "--cache-only"], ["push", path, "127.0.0.1:1/unused:1"]):
        assert "catalog-graph-invalid" in catalog(*arguments, expect=1).stderr


@pytest.mark.parametrize(("variable", "host"), [("", "127.0.0.1"), ("set", "0.0.0.0")])
def test_serve_listens_on_every_interface_only_in_a_pod(monkeypatch, variable, host):
    monkeypatch.setenv("KUBERNETES_SERVICE_HOST", variable)
    assert serve.make_context("serve", ["catalog"]).params["host"] == host


def test_serve_answers_until_it_is_stopped(tmp_path):
    package = write_package(tmp_path / "widget", "1.0.0", "1.1.0")
    serving = command("catalog", "serve", package, "--host", "127.0.0.1", "-p", "0")
    with subprocess.Popen(serving, stdout=subprocess.PIPE, text=True) as server:
        try:
            address = server.stdout.readline().split()[-1]
            assert edges(asyncio.run(fetch_catalog(address))) == "1.0.0 1.1.0<1.0.0"
        finally:
            server.send_signal(signal.SIGTERM)
    assert server.returncode == 130


def test_opm_is_pinned_unless_the_environment_names_another(monkeypatch):
    monkeypatch.delenv("OLMKIT_OPM_IMAGE", raising=False)
    assert Reference.parse(opm_image()).digest
    monkeypatch.setenv("OLMKIT_OPM_IMAGE", "mirror.example.com/opm:1")
    assert opm_image() == "mirror.example.com/opm:1"
