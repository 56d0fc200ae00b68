"""Applying an image's layers to a folder, which becomes the root of its containers.

Nothing is written outside the folder. Each name is resolved here, among the links that the layers
have made, so the kernel is never given a path through a link. Each file is created anew, and never
opened if it exists.
"""

import os
import posixpath
import stat
import tarfile
from collections.abc import Callable, Sequence
from contextlib import suppress
from pathlib import Path
from typing import IO, NamedTuple

from olmkit.oci import archives
from olmkit.oci.failures import RegistryError
from olmkit.sandbox.images.unpacked import resolve

MAX_BYTES = 64 << 30
MAX_MEMBERS = 2_000_000
MAX_DEPTH = 200

_WHITEOUT = ".wh."
_OPAQUE = ".wh..wh..opq"


class File(NamedTuple):
    """A regular file or a folder, as its layer describes it. On disk it belongs to the user."""

    uid: int
    gid: int
    mode: int
    size: int | None = None
    """None for a folder."""


_IMPLIED_FOLDER = File(0, 0, stat.S_IFDIR | 0o755)


def unpack(
    layers: Sequence[tuple[Path, str]], root: Path, check_in: Callable[[], None] = lambda: None
) -> dict[str, File]:
    """Make `root` of layers, each with the digest of its uncompressed archive. Returns its files.

    Devices and pipes are left out. `check_in` is called often, and may raise to end the work.
    """
    tree = _Tree(root, check_in)
    allowance = archives.Allowance(MAX_BYTES, MAX_MEMBERS, [path for path, _ in layers])
    for path, expected in layers:
        with path.open("rb") as raw, archives.reading(raw, allowance, "a layer") as archive:
            tree.apply(archive)
            # The image is cached under its configuration's digest. Without this check, another
            # image could bring the same configuration, and put its own files under that name.
            if archive.digest() != expected:
                raise RegistryError(f"a layer does not match the digest {expected}")
    return tree.files


class _Tree:
    def __init__(self, root: Path, check_in: Callable[[], None]) -> None:
        self._root, self._check_in = root, check_in
        self.files: dict[str, File] = {}
        self._links: dict[str, str] = {}
        self._in_layer: set[str] = set()
        self._put_folder("", _IMPLIED_FOLDER)

    def apply(self, archive: archives.Archive) -> None:
        self._in_layer = {""}
        for member, content in archive:
            self._check_in()
            try:
                self._place(member, content)
            except (ValueError, OverflowError) as error:
                raise RegistryError(f"a layer's {member.name[:200]!r} is faulty: {error}") from None

    def _place(self, member: tarfile.TarInfo, content: IO[bytes] | None) -> None:
        name = self._locate(member.name)
        folder, leaf = posixpath.split(name)
        kind = stat.S_IFDIR if member.isdir() else stat.S_IFREG
        described = File(member.uid, member.gid, kind | stat.S_IMODE(member.mode))
        if leaf == _OPAQUE:
            self._make_folders(folder)
            self._hide_children(folder)
        elif leaf.startswith(_WHITEOUT):
            self._hide(posixpath.join(folder, leaf.removeprefix(_WHITEOUT)))
        elif member.isdir():
            self._make_folders(folder)
            self._put_folder(name, described)
        elif name and not (member.islnk() and self._locate(member.linkname) == name):
            self._make_folders(folder)
            self._remove(name)
            self._in_layer.add(name)
            if content:
                self._put_file(name, described._replace(size=member.size), content, member.mtime)
            elif member.issym():
                self._put_link(name, member.linkname)
            elif member.islnk():
                self._put_hard_link(name, self._locate(member.linkname))

    def _locate(self, name: str) -> str:
        """Links among the parents are followed, but a member replaces a link of its own name."""
        folder, leaf = posixpath.split(posixpath.normpath(f"/{name}"))
        located = posixpath.join(resolve(folder, self._links.get), leaf)
        if located.count("/") >= MAX_DEPTH:
            raise ValueError(f"it lies deeper than the limit of {MAX_DEPTH} folders")
        return located

    def _is_folder(self, name: str) -> bool:
        return name in self.files and self.files[name].size is None

    def _make_folders(self, name: str) -> None:
        if not (name in self._in_layer and self._is_folder(name)):
            self._make_folders(posixpath.dirname(name))
            self._put_folder(name, self.files[name] if self._is_folder(name) else _IMPLIED_FOLDER)

    def _put_folder(self, name: str, folder: File) -> None:
        if not self._is_folder(name):
            self._remove(name)
            (self._root / name).mkdir()
        # The user can always fill a folder, and later delete it.
        (self._root / name).chmod(stat.S_IMODE(folder.mode) | stat.S_IRWXU)
        self.files[name] = folder
        self._in_layer.add(name)

    def _put_file(self, name: str, file: File, content: IO[bytes], mtime: float) -> None:
        with (self._root / name).open("xb") as stream:
            while chunk := content.read(1 << 20):
                stream.write(chunk)
                self._check_in()
            stream.flush()
            os.fchmod(stream.fileno(), file.mode & 0o777)  # setuid would lend out the user's id
            with suppress(OverflowError, ValueError):
                os.utime(stream.fileno(), (mtime, mtime))  # Python's bytecode depends on it
        self.files[name] = file

    def _put_link(self, name: str, target: str) -> None:
        (self._root / name).symlink_to(target)
        self._links[name] = target

    def _put_hard_link(self, name: str, source: str) -> None:
        if source in self._links:
            self._put_link(name, self._links[source])
        elif source in self.files and not self._is_folder(source):
            (self._root / name).hardlink_to(self._root / source)
            self.files[name] = self.files[source]
        else:
            raise ValueError(f"it is a hard link to /{source[:200]}, which is no file of the image")

    def _hide(self, name: str) -> None:
        """A whiteout hides what lower layers made, and never what its own layer made."""
        if name not in self._in_layer:
            self._remove(name)
        elif name:
            self._hide_children(name)

    def _hide_children(self, name: str) -> None:
        for child in self._children(name):
            self._hide(child)

    def _children(self, name: str) -> list[str]:
        found = (self._root / name).iterdir() if self._is_folder(name) else ()
        return [posixpath.join(name, child.name) for child in found]

    def _remove(self, name: str) -> None:
        if self._is_folder(name):
            for child in self._children(name):
                self._remove(child)
            (self._root / name).rmdir()
        elif name in self.files or name in self._links:
            (self._root / name).unlink()
        self.files.pop(name, None)
        self._links.pop(name, None)
