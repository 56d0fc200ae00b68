"""An image that a sandbox has pulled, as the container runtime finds it."""

import json
import posixpath
import re
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import asdict, dataclass
from functools import cached_property
from pathlib import Path
from typing import Self

from olmkit import files
from olmkit.findings import Finding
from olmkit.objects import Object
from olmkit.sandbox.images import platforms

ROOT, LISTING = "root", "listing.json"
_MAX_LINKS = 40  # as in Linux


@dataclass(frozen=True)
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

    @cached_property
    def owners(self) -> dict[str, tuple[int, int, int]]:
        """The uid, gid and `st_mode` that the layers give each folder and file. The root is ""."""
        listing = json.loads(Path(self.entry, LISTING).read_bytes())
        return {name: (uid, gid, mode) for name, (uid, gid, mode, _) in listing["files"].items()}

    def foreign_program(self, command: Sequence[str] | None = None) -> Finding | None:
        """The fault of an image whose command was compiled for another platform than it says."""
        words = command or self.config.get("Entrypoint") or self.config.get("Cmd") or [""]
        variables = dict(it.partition("=")[::2] for it in self.config.get("Env") or ())
        folders = [""] if "/" in words[0] else variables.get("PATH", "/usr/bin:/bin").split(":")
        for folder in folders:
            name = posixpath.join(self.config.get("WorkingDir") or "/", folder, words[0])
            with suppress(OSError, ValueError):
                with (self.root / self.locate(name)).open("rb") as program:
                    other = platforms.foreign_architecture(program.read(platforms.ELF_HEADER_BYTES))
                return platforms.foreign_program(self.name, name, other) if other else None
        return None

    def locate(self, name: str) -> str:
        """Where a path of the container lies below `root`."""
        return resolve(name, self._link_target)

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
