"""The commands that talk to a registry."""

import asyncio
import json
import os
import subprocess
from dataclasses import replace

import pytest

from olmkit import yamlio
from olmkit.bundle import model
from olmkit.bundle.image import push_bundle
from olmkit.bundle.load import load_bundle
from olmkit.lint.validate import validate
from olmkit.oci.options import RegistryOptions
from tests import builders
from tests.lint.edits import CONTAINER, GONE, edited, manifest, write
from tests.registry import needs_registry, running_registry
from tests.support import needs_program, olmkit, olmkit_json

pytestmark = needs_registry


@pytest.fixture(scope="module")
def host(tmp_path_factory):
    with running_registry(tmp_path_factory.mktemp("registry")) as registry:
        yield registry.host


@pytest.fixture(autouse=True)
def own_cache(tmp_path, monkeypatch):
    monkeypatch.setenv("OLMKIT_CACHE_DIR", str(tmp_path / "cache"))


def push(folder, image):
    return olmkit("bundle", "push", folder, image, "--use-http").stdout.strip()


def test_the_same_files_give_the_same_digest(tmp_path, host):
    first, second = write(tmp_path / "first"), write(tmp_path / "second")
    for file in second.glob("*/*"):
        os.utime(file, (1, 1))
        file.chmod(0o600)
    (second / "metadata" / ".swap").write_text("a")
    assert push(first, f"{host}/same:1") == push(second, f"{host}/same:2")


@pytest.mark.slow
def test_an_image_is_validated_compared_and_replaced(tmp_path, host):
    image = push(write(tmp_path / "old", {"spec/minKubeVersion": GONE}), f"{host}/widget:1")
    [finding] = olmkit_json("bundle", "validate", image, "--use-http")["findings"]
    assert finding["file"].startswith(f"{image}/manifests/")
    stream = yamlio.dump_all([builders.csv(owns=[builders.crd()]), builders.crd()])
    flags = ("-v", "1.1.0", "--channels", "stable", "--replaces", image, "--use-http")
    olmkit("bundle", "generate", *flags, input=stream, cwd=tmp_path)
    assert olmkit_json("bundle", "diff", image, tmp_path / "bundle", "--use-http")["passed"]


def test_images_are_pinned_by_digest(tmp_path, host):
    tagged = f"{host}/operator:1"
    pinned = push(write(tmp_path / "any"), tagged)
    deployment = manifest("Deployment", "apps/v1", **builders.deployment("widget", tagged))
    env = {"spec/template/spec/containers/0/env": [{"name": "RELATED_IMAGE_A", "value": tagged}]}
    flags = ("--package", "widget", "-v", "1.0.0", "--use-image-digests", "--use-http")
    olmkit("bundle", "generate", *flags, input=yamlio.dump(edited(deployment, env)), cwd=tmp_path)
    csv = load_bundle(tmp_path / "bundle").csv
    assert csv["spec"]["relatedImages"] == [{"name": "a", "image": pinned}]
    assert tagged not in json.dumps(csv)


def test_a_claimed_platform_must_be_built(tmp_path, host):
    image = push(write(tmp_path / "any"), f"{host}/amd64:1")
    labels = {"operatorframework.io/arch.arm64": "supported"}
    folder = write(tmp_path / "bundle", {f"{CONTAINER}/image": image, "metadata/labels": labels})
    flags = ("--select-optional", "name=multiarch", "--use-http")
    error = olmkit_json("bundle", "validate", folder, *flags, expect=1)["findings"][0]
    assert (error["id"], "claims linux/arm64" in error["message"]) == ("platform-mismatch", True)


@needs_program("opm")
def test_opm_renders_a_pushed_bundle(tmp_path, host):
    push(write(tmp_path / "bundle"), f"{host}/rendered:1")
    command = ["opm", "render", "--use-http", f"{host}/rendered:1"]
    blob = json.loads(subprocess.run(command, capture_output=True, check=True, cwd=tmp_path).stdout)
    assert (blob["package"], blob["name"]) == ("widget", "widget.v1.0.0")


@pytest.mark.slow
def test_a_faulty_bundle_is_pushed_only_if_its_error_is_accepted(tmp_path, host):
    folder = write(tmp_path / "bundle", {f"{CONTAINER}/image": GONE})
    command = "bundle", "push", folder, f"{host}/faulty:1", "--use-http"
    findings = olmkit_json(*command, expect=1)["findings"]
    olmkit("bundle", "validate", f"{host}/faulty:1", "--use-http", expect=1)
    pushed = olmkit_json(*command, "--ignore", ",".join(item["id"] for item in findings))
    assert [item["ignored"] for item in pushed["findings"]] == [True] * len(findings)


@pytest.mark.slow
def test_a_tag_of_a_release_moves_only_with_overwrite(tmp_path, host):
    first, second = write(tmp_path / "a"), write(tmp_path / "b", {"spec/description": "Other."})
    released = push(first, f"{host}/tags:1")
    assert push(first, f"{host}/tags:1") == released
    command = "bundle", "push", second, f"{host}/tags:1", "--use-http"
    [finding] = olmkit_json(*command, "--image-mirror", f"{host}={host}/x", expect=1)["findings"]
    assert (finding["id"], finding["evidence"]) == ("tag-in-use", [released])
    assert olmkit(*command, "--overwrite").stdout.strip() != released
    assert push(first, f"{host}/tags:latest") != push(second, f"{host}/tags:latest")


@pytest.mark.parametrize(
    "changed", [{model.CHANNELS: "fast"}, {model.PACKAGE: "gadget"}, {model.PACKAGE: None}]
)
def test_an_images_labels_must_repeat_its_annotations(tmp_path, host, changed):
    bundle, image = load_bundle(write(tmp_path / "bundle")), f"{host}/labelled:1"
    annotations = bundle.metadata.annotations
    labels = {key: value for key, value in (annotations.value | changed).items() if value}
    metadata = replace(bundle.metadata, annotations=replace(annotations, value=labels))
    registry = RegistryOptions(use_http=True)
    asyncio.run(push_bundle(replace(bundle, metadata=metadata), image, registry, overwrite=True))
    [finding] = validate(image, registry=registry).findings
    assert (finding.severity, finding.id) == ("warning", "labels-mismatch")
    assert finding.file == f"{image}/metadata/annotations.yaml"


@pytest.mark.parametrize("folder", ["manifests", "metadata"])
def test_a_subfolder_that_olm_cannot_unpack_is_not_pushed(tmp_path, host, folder):
    builders.write_yaml(write(tmp_path / "b") / folder / "more/a.yaml", manifest("ConfigMap"))
    command = "bundle", "push", tmp_path / "b", f"{host}/nested:1", "--use-http"
    [finding] = olmkit_json(*command, expect=1)["findings"]
    assert finding["file"].endswith(f"{folder}/more")
