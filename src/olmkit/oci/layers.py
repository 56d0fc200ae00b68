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
import zlib
from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path, PurePosixPath, PureWindowsPath
from typing import IO, cast

import zstandard

from olmkit.oci.failures import RegistryError
from olmkit.oci.registry import GZIP_LAYER, Descriptor

MAX_UNPACKED_BYTES = 8 << 30
MAX_MEMBERS = 500_000
MAX_HEADER_BYTES = 1 << 20

_BUFFER_BYTES = 1 << 16
_COUNT_AHEAD_AFTER = 20_000
"""An image with this many files has the rest counted first. Others are read only once."""
_EXTENSIONS = (tarfile.XHDTYPE, tarfile.XGLTYPE, tarfile.GNUTYPE_LONGNAME, tarfile.GNUTYPE_LONGLINK)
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
    unpacker = _Unpacker(layers, root, [_inside(path) for path in only] or [""], limit)
    try:
        for layer in layers:
            with layer.open("rb") as raw:
                unpacker.apply(_decompressed(raw))
    except (tarfile.TarError, zstandard.ZstdError, zlib.error, gzip.BadGzipFile, EOFError) as error:
        raise RegistryError(f"a layer is not a readable archive: {error}") from None
    except RecursionError:
        raise RegistryError(
            "a layer is not a readable archive: too many headers in a row"
        ) from None
    unpacker.copy_links()


def _count_members(layers: Sequence[Path], limit: int) -> int:
    """Count up to just past MAX_MEMBERS, within `limit` bytes.

    It reads only the size and type in each header, which is some twenty times faster than tarfile.
    """
    members = 0
    for layer in layers:
        with layer.open("rb") as raw, suppress(ValueError):  # tarfile reports a bad header
            stream = io.BufferedReader(cast(io.RawIOBase, _decompressed(raw)), _BUFFER_BYTES)
            while members <= MAX_MEMBERS and (header := stream.read(tarfile.BLOCKSIZE)):
                size, type_ = int(header[124:136].strip(b"\0 "), 8), header[156:157]
                members += type_ not in _EXTENSIONS
                left = size + -size % tarfile.BLOCKSIZE
                limit -= tarfile.BLOCKSIZE + max(size, 0)
                if limit < 0:
                    return members
                while left > 0 and (chunk := stream.read(min(left, _BUFFER_BYTES))):
                    left -= len(chunk)
    return members


class _LimitedReader(io.RawIOBase):
    """Refuses to read past `allowed`, since tarfile would hold a header of any size in memory."""

    def __init__(self, stream: IO[bytes]) -> None:
        self._stream, self._position = stream, 0
        self.allowed = MAX_HEADER_BYTES

    def read(self, size: int = -1) -> bytes:
        chunk = self._stream.read(size)
        self._position += len(chunk)
        if self._position > self.allowed + 2 * _BUFFER_BYTES:  # tarfile reads ahead
            raise _header_too_large()
        return chunk


def _header_too_large() -> RegistryError:
    return RegistryError(f"a layer has a header larger than {MAX_HEADER_BYTES >> 20} MiB")


class _Unpacker:
    def __init__(self, layers: Sequence[Path], root: Path, only: Sequence[str], limit: int) -> None:
        self._layers, self._root, self._only, self._limit = layers, root, only, limit
        self._bytes = self._members = 0
        self._links: dict[str, str] = {}
        self._in_layer: set[str] = set()

    def apply(self, stream: IO[bytes]) -> None:
        self._in_layer.clear()
        reader = _LimitedReader(stream)
        with tarfile.open(fileobj=reader, mode="r|", bufsize=_BUFFER_BYTES) as archive:
            while member := archive.next():
                archive.members.clear()  # type: ignore[attr-defined]  # it would keep every header
                if member.offset_data - member.offset > MAX_HEADER_BYTES:
                    raise _header_too_large()
                self._count(member.size + member.offset_data - member.offset)
                reader.allowed = member.offset_data + member.size + MAX_HEADER_BYTES
                self._place(archive, member)

    def copy_links(self) -> None:
        for name, target in self._links.items():
            for _ in range(8):
                target = self._links.get(target, target)
            self._copy(target, name)

    def _place(self, archive: tarfile.TarFile, member: tarfile.TarInfo) -> None:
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
            elif content := archive.extractfile(member):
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
            self._count((self._root / source).stat().st_size)
            shutil.copyfile(self._root / source, self._root / name)

    def _count(self, size: int) -> None:
        """Called before the bytes are read, so that a bomb is refused unopened."""
        self._bytes += size
        self._members += 1
        if self._bytes > self._limit:
            limit = f"{self._limit >> 20} MiB"
            raise RegistryError(f"the image unpacks to more than the limit of {limit}")
        is_large = self._members == _COUNT_AHEAD_AFTER
        if (_count_members(self._layers, self._limit) if is_large else self._members) > MAX_MEMBERS:
            raise RegistryError(f"the image has more files than the limit of {MAX_MEMBERS:,}")


def _inside(name: str) -> str:
    """A path relative to the image's root. As in a container, `..` stops at the root."""
    name = posixpath.normpath("/" + name.replace("\\", "/").replace("\0", "")).lstrip("/")
    return name.replace(":", "_") if PureWindowsPath(name).drive else name


def _decompressed(raw: io.BufferedReader) -> IO[bytes]:
    """The content decides, because registries hold layers whose media type is wrong."""
    magic = raw.peek(4)
    if magic.startswith(b"\x1f\x8b"):
        return cast(IO[bytes], gzip.GzipFile(fileobj=raw))
    if magic.startswith(b"\x28\xb5\x2f\xfd"):
        return zstandard.ZstdDecompressor().stream_reader(raw, read_across_frames=True)
    return raw
