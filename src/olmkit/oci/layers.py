"""Packing files into a layer, and unpacking layers into a folder.

Unpacking makes only plain files and folders. With no link on disk, and every name made relative
to the image's root, an archive has no way to write outside the folder.
"""

import gzip
import hashlib
import io
import posixpath
import shutil
import tarfile
from collections.abc import Mapping, Sequence
from pathlib import Path, PurePosixPath, PureWindowsPath
from typing import IO

from olmkit.oci import archives
from olmkit.oci.registry import GZIP_LAYER, Descriptor

MAX_UNPACKED_BYTES = 8 << 30
MAX_MEMBERS = 500_000

_WHITEOUT = ".wh."
_OPAQUE = ".wh..wh..opq"


def pack(contents: Mapping[str, bytes | Path], destination: Path) -> tuple[Descriptor, str]:
    """Write a layer that depends on names and contents alone. Returns it and its tar's digest."""
    folders = {str(parent) for name in contents for parent in PurePosixPath(name).parents} - {"."}
    with (
        destination.open("wb") as raw,
        gzip.GzipFile("", "wb", 6, raw, mtime=0) as zipped,
        tarfile.open(fileobj=zipped, mode="w|") as archive,
    ):
        for name in sorted({*folders, *contents}):
            member = tarfile.TarInfo(name)
            if name in folders:
                member.type, member.mode = tarfile.DIRTYPE, 0o755
                archive.addfile(member)
            else:
                content = contents[name]
                data = content.read_bytes() if isinstance(content, Path) else content
                member.size = len(data)
                archive.addfile(member, io.BytesIO(data))
    with destination.open("rb") as layer, gzip.open(destination) as tar:
        digest, diff_id = (
            f"sha256:{hashlib.file_digest(f, 'sha256').hexdigest()}" for f in (layer, tar)
        )
    return Descriptor(GZIP_LAYER, digest, destination.stat().st_size), diff_id


def unpack(
    layers: Sequence[Path], root: Path, *, only: Sequence[str] = (), limit: int = MAX_UNPACKED_BYTES
) -> None:
    """Apply layers in order, keeping the paths under `only`, or all.

    A link to a file that is kept becomes a copy. Other links and devices are left out.
    """
    allowance = archives.Allowance(limit, MAX_MEMBERS, layers)
    unpacker = _Unpacker(root, [_inside(path) for path in only] or [""], allowance)
    for layer in layers:
        with layer.open("rb") as raw, archives.reading(raw, allowance, "a layer") as archive:
            unpacker.apply(archive)
    unpacker.copy_links()


class _Unpacker:
    def __init__(self, root: Path, only: Sequence[str], allowance: archives.Allowance) -> None:
        self._root, self._only, self._allowance = root, only, allowance
        self._links: dict[str, str] = {}
        self._in_layer: set[str] = set()

    def apply(self, archive: archives.Archive) -> None:
        self._in_layer.clear()
        for member, content in archive:
            self._place(member, content)

    def copy_links(self) -> None:
        for name, target in self._links.items():
            for _ in range(8):
                target = self._links.get(target, target)
            self._copy(target, name)

    def _place(self, member: tarfile.TarInfo, content: IO[bytes] | None) -> None:
        name = _inside(member.name)
        folder, leaf = posixpath.split(name)
        if leaf == _OPAQUE:
            self._hide_children(folder)
        elif leaf.startswith(_WHITEOUT):
            if (hidden := leaf.removeprefix(_WHITEOUT)) not in ("", ".", ".."):
                self._hide(posixpath.join(folder, hidden))
        elif name and any(f"{name}/".startswith(f"{kept}/") or not kept for kept in self._only):
            self._make_room(name, keep_folder=member.isdir())
            if member.isdir():
                (self._root / name).mkdir(exist_ok=True)
            elif member.issym():
                self._links[name] = _inside(posixpath.join(folder, member.linkname))
            elif member.islnk():
                self._copy(_inside(member.linkname), name)
            elif content:
                with (self._root / name).open("wb") as file:
                    shutil.copyfileobj(content, file)

    def _make_room(self, name: str, *, keep_folder: bool) -> None:
        """Make the parents, and remove whatever stands where `name` goes."""
        parts = name.split("/")
        for depth in range(1, len(parts)):
            parent = "/".join(parts[:depth])
            if parent not in self._in_layer or not (self._root / parent).is_dir():
                self._remove(parent, keep_folder=True)
                (self._root / parent).mkdir(exist_ok=True)
                self._in_layer.add(parent)
        self._remove(name, keep_folder=keep_folder)
        self._in_layer.add(name)

    def _hide(self, name: str) -> None:
        """A whiteout hides what lower layers made, never what its own layer made."""
        if name in self._in_layer:
            self._hide_children(name)
        else:
            self._remove(name)

    def _hide_children(self, folder: str) -> None:
        path = self._root / folder
        names = [child.name for child in path.iterdir()] if path.is_dir() else []
        links = [name for name in self._links if posixpath.dirname(name) == folder]
        for child in [posixpath.join(folder, name) for name in names] + links:
            self._hide(child)

    def _remove(self, name: str, *, keep_folder: bool = False) -> None:
        self._links.pop(name, None)
        path = self._root / name
        if path.is_file():
            path.unlink()
        elif path.is_dir() and not keep_folder:
            shutil.rmtree(path)
            self._links = {k: v for k, v in self._links.items() if not k.startswith(f"{name}/")}

    def _copy(self, source: str, name: str) -> None:
        if (self._root / source).is_file():
            self._allowance.spend((self._root / source).stat().st_size)
            shutil.copyfile(self._root / source, self._root / name)


def _inside(name: str) -> str:
    """A path relative to the image's root. As in a container, `..` stops at the root."""
    name = posixpath.normpath("/" + name.replace("\\", "/").replace("\0", "")).lstrip("/")
    return name.replace(":", "_") if PureWindowsPath(name).drive else name
