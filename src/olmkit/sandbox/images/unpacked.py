"""An image that a sandbox has pulled, as the container runtime finds it."""

import json
import posixpath
import re
import shutil
import stat
from collections.abc import Callable, Collection, Sequence
from contextlib import suppress
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import NamedTuple, Self

from olmkit import files
from olmkit.findings import Finding
from olmkit.objects import Object
from olmkit.sandbox.images import platforms

ROOT, LISTING = "root", "listing.json"
_MAX_LINKS = 40  # as in Linux


class File(NamedTuple):
    """A regular file or a folder, as its layer describes it. On disk it belongs to the user."""

    uid: int
    gid: int
    mode: int
    size: int | None = None
    """None for a folder."""

    @property
    def mode_on_disk(self) -> int:
        if self.size is None:
            return self.mode | stat.S_IRWXU  # so that the user can fill it, and delete it
        # Most containers may not change root's files, and then `restrict` need not copy them.
        only_for_root = self.uid == 0 and not self.mode & (stat.S_IWGRP | stat.S_IWOTH)
        # A setuid or setgid bit would lend out the user's own id.
        return self.mode & (0o577 if only_for_root else 0o777)

    def mode_for(self, uid: int, gids: Collection[int]) -> int:
        """The mode, with the bits that apply to this user in the place of the owner's."""
        shift = 0 if uid == self.uid else 3 if self.gid in gids else 6
        return self.mode & ~stat.S_IRWXU | (self.mode << shift) & stat.S_IRWXU


@dataclass(frozen=True, slots=True)
class Unpacked:
    id: str
    """The digest of its configuration, as in containerd."""
    name: str
    """The name by which it was pulled."""
    repo_digest: str
    size: int
    config: Object
    """How to run it: `Entrypoint`, `Cmd`, `Env`, `User` and so on."""
    entry: str
    """Its folder in the cache."""

    @classmethod
    def find(cls, folder: Path, image_id: str) -> Self:
        """The image with this id, among those that were saved in a sandbox's `folder`."""
        if re.fullmatch("sha[0-9]+:[0-9a-f]+", image_id):
            with suppress(FileNotFoundError):
                return cls(**json.loads((folder / f"{image_id}.json").read_bytes()))
        raise LookupError(f"the image {image_id} has not been pulled")

    def save(self, folder: Path) -> None:
        files.write(folder / f"{self.id}.json", json.dumps(asdict(self)), private=True)

    @property
    def root(self) -> Path:
        """Its files. Other sandboxes share them, and its links may point anywhere."""
        return Path(self.entry, ROOT)

    def restrict(
        self, upper: Path, uid: int, gids: Collection[int], *, writable: bool = True
    ) -> None:
        """Fill an overlay's empty upper folder, so that a user may do what a real node allows.

        With one mapped id, a container's user owns every file, and only the owner's bits count.
        So each file whose bits differ from those that apply to this user gets a corrected copy.
        """
        listing = json.loads(Path(self.entry, LISTING).read_bytes())["files"]
        compared = stat.S_IRWXU if writable else stat.S_IRUSR | stat.S_IXUSR
        folders: dict[str, int] = {}
        for name, fields in sorted(listing.items()):
            file, parent = File(*fields), posixpath.dirname(name)
            if name and not folders.get(parent, 0) & stat.S_IXUSR:
                continue  # the user cannot get this far
            mode = file.mode_for(uid, gids)
            differs = (mode ^ file.mode_on_disk) & compared
            if file.size is None:
                folders[name] = mode
                if differs:
                    (upper / name).mkdir(parents=True, exist_ok=True)
            elif differs:
                (upper / parent).mkdir(parents=True, exist_ok=True)
                shutil.copy2(self.root / name, upper / name).chmod(mode & 0o777)
        for name, mode in reversed(folders.items()):
            with suppress(FileNotFoundError):
                (upper / name).chmod(mode)

    def foreign_program(self, command: Sequence[str] | None = None) -> Finding | None:
        """The fault of an image whose command was compiled for another platform than it says."""
        words = command or self.config.get("Entrypoint") or self.config.get("Cmd") or [""]
        variables = dict(it.partition("=")[::2] for it in self.config.get("Env") or ())
        folders = [""] if "/" in words[0] else variables.get("PATH", "/usr/bin:/bin").split(":")
        for folder in folders:
            name = posixpath.join(self.config.get("WorkingDir") or "/", folder, words[0])
            with suppress(OSError, ValueError):
                with (self.root / resolve(name, self._link_target)).open("rb") as program:
                    other = platforms.foreign_architecture(program.read(platforms.ELF_HEADER_BYTES))
                return platforms.foreign_program(self.name, name, other) if other else None
        return None

    def _link_target(self, name: str) -> str | None:
        path = self.root / name
        return str(path.readlink()) if path.is_symlink() else None


def resolve(name: str, link_target: Callable[[str], str | None]) -> str:
    """Where a path leads inside an image, as a relative path that passes through no link.

    As in a container, `..` stops at the root, and an absolute link starts from there.
    """
    path, parts, links = "", name.split("/")[::-1], 0
    while parts:
        part = parts.pop()
        if part == "..":
            path = posixpath.dirname(path)
        elif part not in ("", "."):
            step = f"{path}/{part}" if path else part
            if (target := link_target(step)) is None:
                path = step
            elif (links := links + 1) > _MAX_LINKS:
                raise ValueError("too many levels of symbolic links")
            else:
                parts += target.split("/")[::-1]
                path = "" if target.startswith("/") else path
    return path
