"""Deleting folders in which pods have written."""

import os
import stat
from contextlib import ExitStack, suppress
from pathlib import Path, PurePosixPath

_FOLDER = os.O_RDONLY | os.O_DIRECTORY | os.O_NOFOLLOW


def remove_tree(top: Path, path: str) -> None:
    """Delete `path` inside `top`, whatever its modes and depth. No link is followed."""
    *parents, name = PurePosixPath(path.lstrip("/")).parts
    with ExitStack() as stack, suppress(FileNotFoundError):
        folder = os.open(top, os.O_RDONLY)
        stack.callback(os.close, folder)
        for parent in parents:
            folder = os.open(parent, _FOLDER, dir_fd=folder)
            stack.callback(os.close, folder)
        if stat.S_ISDIR(os.lstat(name, dir_fd=folder).st_mode):
            _remove_folder(name, folder)
        else:
            os.unlink(name, dir_fd=folder)


def _remove_folder(name: str, parent: int) -> None:
    """Subfolders are moved up to `parent` and wait their turn, so that depth takes no resources."""
    waiting = [name]
    _open_up(name, parent)
    while waiting:
        name = waiting.pop()
        folder = os.open(name, _FOLDER, dir_fd=parent)
        try:
            for entry in list(os.scandir(folder)):
                if entry.is_dir(follow_symlinks=False):
                    waiting.append(f"deleted-{os.urandom(8).hex()}")
                    _open_up(entry.name, folder)
                    os.rename(entry.name, waiting[-1], src_dir_fd=folder, dst_dir_fd=parent)
                else:
                    os.unlink(entry.name, dir_fd=folder)
        finally:
            os.close(folder)
        os.rmdir(name, dir_fd=parent)


def _open_up(name: str, parent: int) -> None:
    if os.lstat(name, dir_fd=parent).st_mode & stat.S_IRWXU != stat.S_IRWXU:
        with suppress(ValueError, NotImplementedError):  # it has just become a link
            os.chmod(name, stat.S_IRWXU, dir_fd=parent, follow_symlinks=False)
