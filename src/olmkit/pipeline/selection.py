"""Which packages a command names, and which of those one CI job should test."""

import os
import re
import subprocess
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Self, TypeVar

from olmkit.errors import InputError

T = TypeVar("T")

Source = Path | str
"""A folder, or a bundle image."""


@dataclass(frozen=True, slots=True)
class Shard:
    """Part `index` of `count`, counted from 1."""

    index: int
    count: int

    def __post_init__(self) -> None:
        if not 1 <= self.index <= self.count:
            raise InputError(f"there is no shard {self.index}/{self.count}: shards count from 1")

    @classmethod
    def parse(cls, text: str) -> Self:
        if not (match := re.fullmatch(r"(\d{1,9})/(\d{1,9})", text)):
            raise InputError(f"{text!r} is not a shard; write it as in 2/4")
        return cls(int(match[1]), int(match[2]))

    def of(self, items: Sequence[T]) -> Sequence[T]:
        """Items are dealt out in turn, so a family of similar packages spreads evenly."""
        return items[self.index - 1 :: self.count]


class Changes:
    """What differs from a git revision, committed or not.

    The comparison starts where the branch left that revision, so that other people's later
    commits do not count.
    """

    def __init__(self, revision: str) -> None:
        self._revision = revision
        self._touched: dict[Path, set[Path]] = {}

    def touch(self, folder: Path) -> bool:
        folder = folder.resolve()
        root = next((path for path in (folder, *folder.parents) if (path / ".git").exists()), None)
        if root is None:
            raise InputError("--changed-since needs a git repository", file=folder)
        if root not in self._touched:
            changed = [root / name for name in self._changed_files(root)]
            self._touched[root] = {parent for file in changed for parent in file.parents}
        return folder in self._touched[root]

    def _changed_files(self, root: Path) -> list[str]:
        try:
            base = _git(root, "merge-base", "--end-of-options", self._revision, "HEAD").strip()
        except InputError as error:
            raise InputError(
                f"cannot compare with {self._revision!r}: {error.cause}. "
                "A shallow clone needs that revision and its history fetched first"
            ) from None
        names = _git(root, "diff", "--name-only", "--no-renames", "-z", base, "--")
        names += _git(root, "ls-files", "--others", "--exclude-standard", "-z")
        return [name for name in names.split("\0") if name]


def _git(root: Path, *arguments: str) -> str:
    done = subprocess.run(["git", "-C", root, *arguments], capture_output=True, check=False)
    if done.returncode:
        raise InputError(os.fsdecode(done.stderr).strip() or "there is no common ancestor")
    return os.fsdecode(done.stdout)
