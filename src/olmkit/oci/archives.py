"""Reading a tar archive that anyone may have written, in one pass and within limits."""

import gzip
import hashlib
import io
import math
import tarfile
import zlib
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import IO, cast

import zstandard

from olmkit.oci.failures import RegistryError

MAX_HEADER_BYTES = 1 << 20

_BUFFER_BYTES = 1 << 16
_COUNT_AHEAD_AFTER = 20_000
"""An image with this many files has the rest counted first. Others are read only once."""
_EXTENSIONS = (tarfile.XHDTYPE, tarfile.XGLTYPE, tarfile.GNUTYPE_LONGNAME, tarfile.GNUTYPE_LONGLINK)


@dataclass(slots=True)
class Allowance:
    """What the archives of one image may hold together."""

    max_bytes: int
    max_members: int
    layers: Sequence[Path] = ()
    """The archives, if they can be read twice. Too many files are then refused sooner."""
    size: int = 0
    members: int = 0

    def spend(self, size: int) -> None:
        """Count a member before its content is read, so that a bomb is refused unopened."""
        self.size += size
        self.members += 1
        if self.size > self.max_bytes:
            limit = f"{self.max_bytes >> 20} MiB"
            raise RegistryError(f"the image unpacks to more than the limit of {limit}")
        is_large = self.members == _COUNT_AHEAD_AFTER
        if max(self.members, self._count_ahead() if is_large else 0) > self.max_members:
            raise RegistryError(f"the image has more files than the limit of {self.max_members:,}")

    def _count_ahead(self) -> int:
        """Count the members, up to just past the limits.

        It reads only the size and type in each header, some twenty times faster than tarfile.
        """
        members, limit = 0, self.max_bytes
        for layer in self.layers:
            with layer.open("rb") as raw, suppress(ValueError):  # tarfile reports a bad header
                stream = io.BufferedReader(cast(io.RawIOBase, _decompressed(raw)), _BUFFER_BYTES)
                while members <= self.max_members and (header := stream.read(tarfile.BLOCKSIZE)):
                    size, type_ = int(header[124:136].strip(b"\0 "), 8), header[156:157]
                    members += type_ not in _EXTENSIONS
                    left = size + -size % tarfile.BLOCKSIZE
                    limit -= tarfile.BLOCKSIZE + max(size, 0)
                    if limit < 0:
                        return members
                    while left > 0 and (chunk := stream.read(min(left, _BUFFER_BYTES))):
                        left -= len(chunk)
        return members


class Archive:
    """The members of a plain, gzip or zstd archive. Use `reading` to get one."""

    def __init__(self, raw: io.BufferedReader, allowance: Allowance) -> None:
        self._reader, self._allowance = _LimitedReader(_decompressed(raw)), allowance

    def __iter__(self) -> Iterator[tuple[tarfile.TarInfo, IO[bytes] | None]]:
        """Each member, with its content if it is a regular file."""
        with tarfile.open(fileobj=self._reader, mode="r|", bufsize=_BUFFER_BYTES) as tar:
            while member := tar.next():
                tar.members.clear()  # type: ignore[attr-defined]  # it would keep every header
                header = member.offset_data - member.offset
                if header > MAX_HEADER_BYTES:
                    raise _header_too_large()
                if member.size < 0:
                    raise tarfile.ReadError("a file has a negative size")
                self._allowance.spend(header + member.size)
                self._reader.allowed = member.offset_data + member.size + MAX_HEADER_BYTES
                yield member, tar.extractfile(member) if member.isreg() else None
                is_stored = member.isreg() and not member.issparse()
                if is_stored and self._reader.end < member.offset_data + member.size:
                    raise tarfile.ReadError("unexpected end of data")

    def digest(self) -> str:
        """The digest of the uncompressed archive, once all members have been read."""
        while self._reader.read(_BUFFER_BYTES):  # the padding at its end
            pass
        return f"sha256:{self._reader.checksum.hexdigest()}"


@contextmanager
def reading(raw: io.BufferedReader, allowance: Allowance, what: str) -> Iterator[Archive]:
    """An archive whose faults, met anywhere in the block, are errors about `what`."""
    try:
        yield Archive(raw, allowance)
    except (tarfile.TarError, zstandard.ZstdError, zlib.error, gzip.BadGzipFile, EOFError) as error:
        raise RegistryError(f"{what} is not a readable archive: {error}") from None
    except RecursionError:
        raise RegistryError(
            f"{what} is not a readable archive: too many headers in a row"
        ) from None


def _decompressed(raw: io.BufferedReader) -> IO[bytes]:
    """The content decides, because registries hold layers whose media type is wrong."""
    magic = raw.peek(4)
    if magic.startswith(b"\x1f\x8b"):
        return cast(IO[bytes], gzip.GzipFile(fileobj=raw))
    if magic.startswith(b"\x28\xb5\x2f\xfd"):
        return zstandard.ZstdDecompressor().stream_reader(raw, read_across_frames=True)
    return raw


class _LimitedReader(io.RawIOBase):
    """Refuses to read past `allowed`, since tarfile would hold a header of any size in memory."""

    def __init__(self, stream: IO[bytes]) -> None:
        self._stream, self._position = stream, 0
        self.allowed = MAX_HEADER_BYTES
        self.checksum = hashlib.sha256()
        self.end = math.inf

    def read(self, size: int = -1) -> bytes:
        chunk = self._stream.read(size)
        self._position += len(chunk)
        if self._position > self.allowed + 2 * _BUFFER_BYTES:  # tarfile reads ahead
            raise _header_too_large()
        self.checksum.update(chunk)
        if not chunk and self.end == math.inf:
            # Some builders leave out the zeros that end an archive, which Go's reader allows.
            self.end = self._position
            return bytes(2 * tarfile.BLOCKSIZE)
        return chunk


def _header_too_large() -> RegistryError:
    return RegistryError(f"a layer has a header larger than {MAX_HEADER_BYTES >> 20} MiB")
