"""`--image NAME=SOURCE`."""

import gzip
import os
import subprocess
from pathlib import Path

import pytest

from olmkit.errors import InputError
from olmkit.oci.layout import Entry, Layout
from olmkit.oci.reference import Reference
from olmkit.oci.registry import Descriptor
from olmkit.sandbox.images import builds, stand_ins
from tests.images import Image, file, link, tar
from tests.sandbox.images.test_store import said, saying
from tests.support import needs_program

ONE, TWO = (f"sha256:{digit * 64}" for digit in "12")
NAMES = ["a.io/app", "a.io/app:1", f"a.io/app@{ONE}", "a.io/tagged:latest", "busybox:1"]


@pytest.mark.parametrize(
    ("image", "name"),
    [
        ("a.io/app:1", "a.io/app:1"),
        ("a.io/app:2", "a.io/app"),
        (f"a.io/app@{TWO}", "a.io/app"),
        (f"a.io/app:1@{ONE}", f"a.io/app@{ONE}"),
        (f"a.io/app:1@{TWO}", "a.io/app:1"),
        ("a.io/tagged", "a.io/tagged:latest"),
        (f"a.io/tagged@{ONE}", None),
        ("docker.io/library/busybox:1", "busybox:1"),
        ("busybox:2", None),
        ("a.io/app/agent:1", None),
        ("b.io/app:1", None),
    ],
)
def test_the_most_exact_name_stands_in(image, name):
    assert stand_ins.match(NAMES, Reference.parse(image)) == name


@pytest.mark.parametrize(
    ("values", "complaint"),
    [
        (["app"], "write it as NAME=SOURCE"),
        (["App!=layout"], "not an image reference"),
        (["app=layout", "app=layout"], "given twice"),
        (["app=layout", "docker.io/library/app=layout"], "name the same image"),
        (["app=."], "not an OCI layout"),
        (["app=controller:dev"], "write docker:controller:dev or podman:controller:dev"),
        (["app=podman:controller"], "podman is not on PATH"),
    ],
)
def test_a_mistake_is_refused_before_anything_starts(tmp_path, monkeypatch, values, complaint):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("PATH", "")
    saying("").write_layout(tmp_path / "layout")
    with pytest.raises(InputError, match=complaint):
        stand_ins.parse(values)


def test_a_source_holds_in_any_working_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    saying("").write_layout(tmp_path / "layout")
    parsed = stand_ins.parse(["a=layout", "b=oci:layout:a.io/b:1"])
    assert parsed == {"a": f"{tmp_path}/layout", "b": f"{tmp_path}/layout:a.io/b:1"}


async def test_the_store_says_what_stood_in_and_what_did_not(tmp_path, new_store):
    source = saying("local").write_layout(tmp_path / "layout")
    async with new_store({"a.invalid/app": source, "a.invalid/typo": source}) as store:
        assert said(await store.pull("a.invalid/app:7")) == "local"
        assert (store.stood_in, store.unused) == ({"a.invalid/app:7": source}, ["a.invalid/typo"])


async def test_one_of_several_images_is_chosen_by_name_or_tag(tmp_path, new_store):
    for name in ("a.invalid/app:1", "2", "a.invalid/other:3"):
        path = saying("replaced").write_layout(tmp_path / "all", name)
        saying(name[-1]).write_layout(tmp_path / "all", name)
    chosen = {"a.invalid/app:1": path, "a.invalid/app:2": path, "a.invalid/app:4": f"{path}:3"}
    async with new_store(chosen) as store:
        assert [said(await store.pull(name)) for name in chosen] == ["1", "2", "3"]
    with pytest.raises(InputError, match=r"several images; .* among 2, a.invalid/app:1, a.inv"):
        async with new_store({"a.invalid/app": path}):
            pass


def test_a_saved_signature_is_not_a_second_image():
    image = Entry("app:dev", Descriptor("", ONE, 1))
    signature = Descriptor("", TWO, 1, annotations={"io.containerd.manifest.subject": ONE})
    assert builds.choose([image, Entry("", signature)], "a.invalid/app") == [image]


@needs_program("skopeo")
@pytest.mark.parametrize("transport", ["oci", "oci-archive", "docker-archive"])
async def test_what_skopeo_writes_from_our_layout_is_read(tmp_path, new_store, transport):
    ours = Image([tar(file("said", "old")), *saying("copied").layers]).write_layout(tmp_path / "a")
    zstd = ["--dest-compress-format=zstd"] if transport == "oci" else []
    theirs = f"{transport}:{tmp_path}/b"
    subprocess.run(["skopeo", "copy", "-q", *zstd, f"oci:{ours}", theirs], check=True)
    async with new_store({"a.invalid/app": theirs}) as store:
        assert said(await store.pull("a.invalid/app")) == "copied"


def test_a_compressed_archive_with_a_repeated_layer_is_extracted_by_digest(tmp_path):
    image = Image(saying("twice").layers * 2)
    manifest = '[{"Config": "../c", "RepoTags": null, "Layers": ["1/layer.tar", "2/layer.tar"]}]'
    members = [file("../c", image.config), file("./manifest.json", manifest)]
    members += [file("index.json", '{"manifests": null}')]
    members += [link("2/layer.tar", "../1/layer.tar"), file("1/layer.tar", image.layers[0])]
    (tmp_path / "saved").write_bytes(gzip.compress(tar(*members)))
    with (tmp_path / "saved").open("rb") as archive:
        layout = Layout.extract(archive, tmp_path / "layout")
    (entry,) = layout.entries()
    layers = layout.decode(entry.descriptor, dict)["layers"]
    assert [layout.blob_path(it["digest"]).read_bytes() for it in layers] == image.layers
    assert not (tmp_path / "c").exists()


@pytest.mark.parametrize(
    ("content", "complaint"),
    [
        (tar(file("bin/sh")), "not with `docker export`"),
        (tar(file("manifest.json", '[{"Config": "c"}]')), "it lacks c"),
        (tar(file("manifest.json", "{}")), "manifest cannot be read"),
        (tar(file("index.json", "{}")), "holds no image"),
        (b"FROM scratch\n", "not a readable archive"),
    ],
    ids=range(5),
)
async def test_a_file_that_holds_no_image_is_refused(tmp_path, new_store, content, complaint):
    (tmp_path / "saved").write_bytes(content)
    with pytest.raises(InputError, match=complaint):
        async with new_store({"app": str(tmp_path / "saved")}):
            pass


@pytest.mark.parametrize("engine", ["docker", "podman"])
async def test_an_engine_is_asked_to_save_the_image(tmp_path, new_store, monkeypatch, engine):
    archive = saying("built").write_archive(tmp_path / "saved")
    script = f'[ "$*" = "save -- app:latest" ] && exec cat {archive}; echo no such $3 >&2; exit 1'
    Path(tmp_path, engine).write_text(f"#!/bin/sh\n{script}\n")
    Path(tmp_path, engine).chmod(0o755)
    monkeypatch.setenv("PATH", str(tmp_path), prepend=os.pathsep)
    async with new_store({"a.invalid/app": f"{engine}:app"}) as store:
        assert said(await store.pull("a.invalid/app:1")) == "built"
    with pytest.raises(InputError, match="no such app:2"):
        async with new_store({"a.invalid/app": f"{engine}:app:2"}):
            pass
