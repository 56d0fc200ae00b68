"""Layers become one folder, and no layer reaches outside it."""

import gzip
import os
import stat
import tarfile
from contextlib import suppress

import pytest
import zstandard

from olmkit.oci.failures import RegistryError
from olmkit.oci.registry import digest_of
from olmkit.sandbox.images import rootfs
from tests.images import file, folder, link, member, tar


def unpack(tmp_path, *layers, compress=bytes):
    paths = [tmp_path / f"layer-{number}" for number in range(len(layers))]
    for path, layer in zip(paths, layers, strict=True):
        path.write_bytes(compress(layer))
    return rootfs.unpack([*zip(paths, map(digest_of, layers), strict=True)], tmp_path / "root")


def contents(root):
    """Each file's text, each link's target after an arrow, and each empty folder."""
    found = {}
    for path in root.rglob("*"):
        name = str(path.relative_to(root))
        if path.is_symlink():
            found[name] = f"-> {path.readlink()}"
        elif path.is_file():
            found[name] = path.read_text()
        elif not any(path.iterdir()):
            found[name] = {}
    return found


LAYERS = {
    "a later file wins": ([file("a", "1")], [file("./a", "2")], {"a": "2"}),
    "folders merge": ([file("d/a")], [folder("d"), file("d/b")], {"d/a": "", "d/b": ""}),
    "a file replaces a folder": ([file("d/a")], [file("d", "2")], {"d": "2"}),
    "a folder replaces a file": ([file("d")], [file("d/a", "2")], {"d/a": "2"}),
    "a folder replaces a link": ([folder("t"), link("d", "t")], [folder("d")], {"d": {}, "t": {}}),
    "a file replaces a link, not its target": (
        [file("t", "1"), link("a", "t")],
        [file("a", "2")],
        {"t": "1", "a": "2"},
    ),
    "a link among the parents is followed": (
        [folder("usr/lib"), link("lib", "/usr/lib")],
        [file("lib/a", "2")],
        {"usr/lib/a": "2", "lib": "-> /usr/lib"},
    ),
    "a whiteout": ([file("d/e/a"), link("l", "d")], [file("d/.wh.e"), file(".wh.l")], {"d": {}}),
    "a whiteout spares its own layer": ([file("a")], [file("a", "2"), file(".wh.a")], {"a": "2"}),
    "a whiteout of nothing": ([file("a")], [file(".wh.b"), file("a/.wh.c")], {"a": ""}),
    "an opaque folder, wherever its marker is": (
        [file("d/old"), file("d/e/old"), file("kept")],
        [file("d/e/new"), file("d/.wh..wh..opq"), file("d/last")],
        {"d/e/new": "", "d/last": "", "kept": ""},
    ),
    "an opaque root": ([file("a")], [file(".wh..wh..opq"), file("b")], {"b": ""}),
    "a hard link keeps the content that it was made to": (
        [file("a", "1"), link("b", "a", hard=True), link("b", "./b", hard=True)],
        [file("a", "2"), link("c", "/b", hard=True)],
        {"a": "2", "b": "1", "c": "1"},
    ),
    "devices and pipes are left out": (
        [file("null")],
        [member("null", tarfile.CHRTYPE), member("pipe", tarfile.FIFOTYPE)],
        {},
    ),
    "names are bytes": ([], [file("a\\b:\udcff", "1")], {"a\\b:\udcff": "1"}),
}


@pytest.mark.parametrize(("lower", "upper", "expected"), LAYERS.values(), ids=LAYERS)
def test_layers_are_applied_in_order(tmp_path, lower, upper, expected):
    unpack(tmp_path, tar(*lower), tar(*upper))
    assert contents(tmp_path / "root") == expected


@pytest.mark.parametrize("compress", [bytes, gzip.compress, zstandard.compress])
def test_modes_times_and_owners_are_kept(tmp_path, compress):
    lower = tar(
        folder("locked", 0o555),
        folder("tmp", 0o1777),
        file("locked/su", "1", 0o6755, uid=7, gid=8, mtime=1234),
        link("same", "locked/su", hard=True),
    )
    listed = unpack(tmp_path, lower, tar(file("locked/shadow", mode=0)), compress=compress)
    on_disk = {name: (tmp_path / "root" / name).stat() for name in listed}
    modes = {name: stat.filemode(status.st_mode) for name, status in on_disk.items() if name}
    assert modes == {
        "locked": "drwxr-xr-x",
        "tmp": "drwxrwxrwt",
        "locked/su": "-rwxr-xr-x",
        "same": "-rwxr-xr-x",
        "locked/shadow": "----------",
    }
    assert os.path.samestat(on_disk["same"], on_disk["locked/su"])
    assert on_disk["same"].st_mtime == 1234
    assert listed["locked"] == (0, 0, stat.S_IFDIR | 0o555, None)
    assert listed["same"] == (7, 8, stat.S_IFREG | 0o6755, 1)


def escapes(outside):
    return [
        [file("../outside/victim", "x"), file(f"{outside}/victim", "x")],
        [link("l", str(outside)), file("l/victim", "x"), file("l/new", "x")],
        [link("l", "../outside"), file("l/victim", "x"), folder("l/new")],
        [link("up", ".."), link("l", "up/up/../outside"), file("l/victim", "x")],
        [link("l", f"{outside}/victim"), file("l", "x")],
        [link("l", str(outside)), folder("l", 0o777), folder("l/.", 0o777)],
        [link("l", str(outside)), file("l/.wh.victim"), file("l/.wh..wh..opq"), file(".wh.l")],
        [file(".wh..."), file(".wh.."), file(".wh."), file("d/.wh..."), file("../.wh.outside")],
        [link("h", f"{outside}/victim", hard=True), file("h", "x")],
        [link("l", str(outside)), link("h", "l/victim", hard=True)],
        [link("l", str(outside)), link("h", "l", hard=True), file("h/victim", "x")],
        [file("d/a"), link("d", str(outside)), file("d/victim", "x")],
        [link(".", str(outside)), link("..", str(outside)), file("victim", "x")],
        [file("d/a"), link("d/l", str(outside)), link("d", "d/l", hard=True), file("d/victim")],
    ]


@pytest.mark.parametrize("split", [False, True], ids=["one layer", "a layer each"])
@pytest.mark.parametrize("number", range(len(escapes("/"))))
def test_a_layer_changes_nothing_outside_its_image(tmp_path, number, split):
    outside = tmp_path / "outside"
    outside.mkdir(0o700)
    (outside / "victim").write_text("safe")
    members = escapes(outside)[number]
    with suppress(RegistryError):
        unpack(tmp_path, *(map(tar, members) if split else [tar(*members)]))
    assert contents(outside) == {"victim": "safe"}
    assert (outside / "victim").stat().st_nlink == 1
    assert stat.S_IMODE(outside.stat().st_mode) == 0o700
    assert {path.name.partition("-")[0] for path in tmp_path.iterdir()} <= {
        *("outside", "root", "layer", "registries.conf")
    }


def huge():
    header, _ = member("huge", tarfile.REGTYPE, size=rootfs.MAX_BYTES + 1)
    return header.tobuf()


@pytest.mark.parametrize(
    ("layer", "complaint"),
    [
        (lambda: tar(link("a", "b"), link("b", "a"), file("a/x")), "too many levels"),
        (lambda: tar(link("a", "absent", hard=True)), "no file of the image"),
        (lambda: tar(file("d/" * rootfs.MAX_DEPTH + "a")), "deeper than the limit"),
        (lambda: tar(file("a" * (2 << 20))), "header larger than"),
        (huge, "more than the limit of 65536 MiB"),
        (lambda: tar(file("a", "x" * 2000))[:1024], "not a readable archive"),
        (lambda: b"text" * 1000, "not a readable archive"),
    ],
)
def test_a_faulty_layer_is_refused(tmp_path, layer, complaint):
    with pytest.raises(RegistryError, match=complaint):
        unpack(tmp_path, layer())


def test_the_limit_on_files_covers_all_layers_together(tmp_path, monkeypatch):
    monkeypatch.setattr(rootfs, "MAX_MEMBERS", 3)
    with pytest.raises(RegistryError, match="more files than the limit of 3"):
        unpack(tmp_path, *[tar(file("a"), file("b"))] * 2)


def test_a_layer_may_be_empty_or_lack_its_padding(tmp_path):
    unpack(tmp_path, b"", tar(), tar(file("a", "1"))[:513], compress=gzip.compress)
    assert contents(tmp_path / "root") == {"a": "1"}
