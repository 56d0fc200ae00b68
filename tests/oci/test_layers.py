import gzip
import io
import tarfile

import pytest

from olmkit.oci.failures import RegistryError
from olmkit.oci.layers import unpack


def link(target, type_=tarfile.SYMTYPE):
    return {"type": type_, "linkname": target}


def unpacked(tmp_path, *layers, **options):
    """Each layer maps a name to a file's text, or to the fields of another kind of member."""
    paths = [tmp_path / f"layer{index}" for index in range(len(layers))]
    for path, members in zip(paths, layers, strict=True):
        with tarfile.open(path, "w:gz") as archive:
            for name, content in members.items():
                member = tarfile.TarInfo(name)
                data = content.encode() if isinstance(content, str) else b""
                for field, value in (content if isinstance(content, dict) else {}).items():
                    setattr(member, field, value)
                member.size = len(data)
                archive.addfile(member, io.BytesIO(data))
    root = tmp_path / "root"
    root.mkdir()
    unpack(paths, root, **options)
    return {str(p.relative_to(root)): p.read_text() for p in root.rglob("*") if p.is_file()}


@pytest.mark.parametrize(
    ("layers", "expected"),
    [
        ([{"a": "1", "d/b": "2"}, {".wh.a": "", ".wh.d": "", "c": "3"}], {"c": "3"}),
        (
            [{"d/old": "1", "d/e/old": "1"}, {"d/e/new": "2", "d/.wh..wh..opq": ""}],
            {"d/e/new": "2"},
        ),
        ([{"a": "1"}, {"a/b": "2"}], {"a/b": "2"}),
        ([{"a/b": "1"}, {"a": "2"}], {"a": "2"}),
        (
            [{"a": "1", "b": link("a", tarfile.LNKTYPE), "d/c": link("../a")}],
            {"a": "1", "b": "1", "d/c": "1"},
        ),
        ([{"a": "1", "d/c": link("/a")}, {".wh.d": ""}], {"a": "1"}),
    ],
)
def test_later_layers_replace_and_hide(tmp_path, layers, expected):
    assert unpacked(tmp_path, *layers) == expected


def test_nothing_outside_the_folder_is_written_read_or_removed(tmp_path):
    outside = tmp_path / "outside"
    outside.mkdir()
    (outside / "kept").write_text("private")
    members = {
        "../outside/climbed": "x",
        "door": link(str(outside)),
        "door/through": "x",
        "peek": link(str(outside / "kept")),
        "hard": link("../outside/kept", tarfile.LNKTYPE),
        "../outside/.wh.kept": "",
        ".wh...": "",
    }
    assert unpacked(tmp_path, members) == {"outside/climbed": "x", "door/through": "x"}
    assert [path.name for path in outside.iterdir()] == ["kept"]


def test_copies_made_for_links_count_towards_the_limit(tmp_path):
    members = {"a": "x" * 600_000, "b": link("a")}
    with pytest.raises(RegistryError, match="more than the limit of 1 MiB"):
        unpacked(tmp_path, members, limit=1 << 20)


@pytest.mark.parametrize(
    ("type_", "refusal"), [(tarfile.REGTYPE, "unpacks to more"), (tarfile.XHDTYPE, "header larger")]
)
def test_a_bomb_is_refused_unopened(tmp_path, type_, refusal):
    member = tarfile.TarInfo("bomb")
    member.size, member.type = 1 << 40, type_
    (tmp_path / "layer").write_bytes(
        gzip.compress(member.tobuf(tarfile.GNU_FORMAT) + bytes(4 << 20))
    )
    with pytest.raises(RegistryError, match=refusal):
        unpack([tmp_path / "layer"], tmp_path)
