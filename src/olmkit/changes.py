"""The one way in which olmkit changes a folder of the user's files, such as a catalog or a bundle.

A command reads the folder and stages its changes inside `changing`. They are made when the block
ends, and not at all if it raises.
"""

import os
import sys
import tempfile
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import IO, NamedTuple

from olmkit import events, files


class Piece(NamedTuple):
    """Bytes that `Changes.hold` has put aside."""

    start: int
    size: int


class Changes:
    """Staged contents are kept in an unnamed temporary file, so a killed run leaves nothing."""

    def __init__(self, spool: IO[bytes]) -> None:
        self._spool = spool
        self._staged: dict[Path, list[Piece]] = {}
        self._differs: dict[Path, bool] = {}
        self._deleted: list[Path] = []

    def hold(self, data: bytes) -> Piece:
        """Keep bytes out of memory until their place in a file is known."""
        return Piece(self._spool.seek(0, os.SEEK_END), self._spool.write(data))

    def write(self, path: Path, content: bytes | str | Iterable[bytes | Piece]) -> None:
        content = content.encode() if isinstance(content, str) else content
        parts = [content] if isinstance(content, bytes) else content
        self._staged[path] = [it if isinstance(it, Piece) else self.hold(it) for it in parts]
        self._differs.pop(path, None)

    def delete(self, path: Path) -> None:
        """Delete a file, and the folders that this leaves empty."""
        self._deleted.append(path)

    def discard(self) -> None:
        self._staged.clear()
        self._deleted.clear()

    def staged(self, path: Path) -> bytes:
        return b"".join(self._chunks(path))

    def _chunks(self, path: Path) -> Iterator[bytes]:
        """A package's catalog can be hundreds of megabytes, so it is copied in pieces."""
        for start, remaining in self._staged[path]:
            self._spool.seek(start)
            while chunk := self._spool.read(min(remaining, 1 << 20)):
                remaining -= len(chunk)
                yield chunk

    def is_new(self, path: Path) -> bool:
        """Whether the content that is staged for `path` differs from what it holds."""
        if path not in self._differs:
            self._differs[path] = not self._is_on_disk(path)
        return self._differs[path]

    def _is_on_disk(self, path: Path) -> bool:
        size = sum(piece.size for piece in self._staged[path])
        if not path.is_file() or path.stat().st_size != size:
            return False
        with path.open("rb") as stream:
            return all(chunk == stream.read(len(chunk)) for chunk in self._chunks(path))

    def _commit(self, root: Path) -> None:
        """Every file is whole on disk before the first one is replaced."""
        # A run that was killed here has left drafts, which opm would read as part of a catalog.
        for draft in root.rglob(files.DRAFTS) if self._staged or self._deleted else ():
            draft.unlink()
        with ExitStack() as replacements:
            # They are renamed as the stack unwinds, and so in the order in which they were staged.
            for path in filter(self.is_new, reversed(self._staged)):
                stream = replacements.enter_context(files.replacing(path))
                stream.writelines(self._chunks(path))
                stream.close()
        for path in self._deleted:
            path.unlink()
            _remove_if_empty(parent for parent in path.parents if root in parent.parents)


@contextmanager
def changing(root: Path) -> Iterator[Changes]:
    """Lock `root`, which is a folder or a file, and stage changes to it.

    A file whose content stays the same is not touched, so that make sees it as up to date.
    """
    folder = root.parent if root.is_file() else root
    created = [path for path in (folder, *folder.parents) if not path.exists()]
    with _locked(folder.resolve()):
        try:
            with tempfile.TemporaryFile(dir=folder) as spool:
                changes = Changes(spool)
                yield changes
                changes._commit(root)
        finally:
            _remove_if_empty(created)


def _remove_if_empty(folders: Iterable[Path]) -> None:
    for folder in folders:
        with suppress(OSError):
            folder.rmdir()


@contextmanager
def _locked(folder: Path) -> Iterator[None]:
    """Create the folder and lock it.

    The lock is on the folder itself, so it leaves no file and holds between users and containers.
    Its parents get shared locks, so that changes to a catalog and to one of its packages take
    turns too.
    """
    while True:
        folder.mkdir(parents=True, exist_ok=True)
        # The run before may have failed, and removed the folders that it had created.
        with ExitStack() as locks, suppress(FileNotFoundError):
            for parent in reversed(folder.parents):
                with suppress(PermissionError):
                    _lock(parent, locks, shared=True)
            _lock(folder, locks, shared=False)
            held = locks.pop_all()
            break
    with held:
        yield


if sys.platform == "win32":

    def _lock(folder: Path, locks: ExitStack, *, shared: bool) -> None:
        """Windows cannot lock a folder, so all of a user's changes take turns on one file."""
        import filelock

        if not shared:
            locks.enter_context(filelock.FileLock(files.state_dir() / "changes.lock"))

else:
    import fcntl

    def _lock(folder: Path, locks: ExitStack, *, shared: bool) -> None:
        descriptor = os.open(folder, os.O_RDONLY)
        locks.callback(os.close, descriptor)
        mode = fcntl.LOCK_SH if shared else fcntl.LOCK_EX
        try:
            fcntl.flock(descriptor, mode | fcntl.LOCK_NB)
        except BlockingIOError:
            with events.task(f"Waiting for another process to unlock {folder}"):
                fcntl.flock(descriptor, mode)
        if not os.path.samestat(os.fstat(descriptor), folder.stat()):
            raise FileNotFoundError(folder)
