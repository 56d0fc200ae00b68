"""Reading within a limit, writing atomically, and where olmkit keeps things."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import BinaryIO

from olmkit.errors import InputError

MAX_FILE_BYTES = 256 << 20
DRAFTS = ".olmkit-*.tmp"
"""The names of files that are being written."""


def read(path: Path, *, limit: int = MAX_FILE_BYTES) -> bytes:
    try:
        if path.stat().st_size > limit:
            raise _too_large(str(path), limit)
        with path.open("rb") as stream:
            return read_stream(stream, name=str(path), limit=limit)
    except OSError as error:
        raise InputError(error.strerror or str(error), file=path) from error


def read_stream(stream: BinaryIO, *, name: str, limit: int = MAX_FILE_BYTES) -> bytes:
    """All of a stream. Pipes and devices have no size to check first, so it counts as it reads."""
    chunks, size = [], 0
    while chunk := stream.read(1 << 20):
        size += len(chunk)
        if size > limit:
            raise _too_large(name, limit)
        chunks.append(chunk)
    return b"".join(chunks)


def _too_large(name: str, limit: int) -> InputError:
    return InputError(f"larger than the limit of {limit >> 20} MiB", file=name)


@contextmanager
def replacing(path: Path, *, private: bool = False) -> Iterator[BinaryIO]:
    """A stream whose content replaces `path` whole, or not at all if the block fails.

    A symbolic link is followed, and an existing file keeps its permissions unless `private`.
    """
    path = path.resolve()
    path.parent.mkdir(parents=True, exist_ok=True)
    draft = path.with_name(DRAFTS.replace("*", os.urandom(8).hex()))
    mode = 0o600 if private else 0o666
    try:
        with open(draft, "xb", opener=lambda name, flags: os.open(name, flags, mode)) as stream:
            if not private and path.exists():
                draft.chmod(path.stat().st_mode)
            yield stream
        draft.replace(path)
    except OSError as error:
        if error.filename == str(draft) or (error.filename is None and type(error) is OSError):
            error.filename = str(path)
        raise
    finally:
        draft.unlink(missing_ok=True)


def write(path: Path, content: bytes | str, *, private: bool = False) -> None:
    with replacing(path, private=private) as stream:
        stream.write(content.encode() if isinstance(content, str) else content)


def require_writable(path: Path) -> None:
    """Raise unless this file, or a file in this folder, could be written. It writes nothing."""
    target = Path(os.path.realpath(path))
    # A file is replaced through its folder, and missing folders are made.
    start = target if os.path.isdir(target) else target.parent  # noqa: PTH112
    folder = next(it for it in (start, *start.parents) if os.path.lexists(it))
    if not os.path.isdir(folder):  # noqa: PTH112
        raise InputError(f"cannot be written, since {folder} is not a folder", file=path)
    if not os.access(folder, os.W_OK | os.X_OK):
        raise InputError(f"cannot be written, since {folder} is not writable", file=path)


def state_dir() -> Path:
    """The data of running sandboxes."""
    import platformdirs

    return Path(os.environ.get("OLMKIT_STATE_DIR") or platformdirs.user_state_dir("olmkit"))
