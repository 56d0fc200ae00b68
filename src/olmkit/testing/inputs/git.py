"""What a test asks of git: the folders that a branch changed, and a bundle's earlier versions."""

import os
import re
import subprocess
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from olmkit import files, yamlio
from olmkit.bundle.model import CSV_KIND
from olmkit.errors import InputError
from olmkit.objects import dig, name_of
from olmkit.semver import Version

_TAGGED_VERSION = re.compile(r"(?<![0-9.])[0-9]+\.[0-9]+\.[0-9]+(?:[-+][0-9A-Za-z.+-]+)?$")


class Changes:
    """What differs from a git revision, committed or not.

    The comparison starts where the branch left that revision, so that other people's later
    commits do not count.
    """

    def __init__(self, revision: str) -> None:
        self._revision = revision
        self._touched: dict[Path, set[Path]] = {}

    def affect(self, folder: Path) -> bool:
        """Whether any file under the folder has changed."""
        folder = folder.resolve()
        if (root := repository_of(folder)) is None:
            raise InputError("--changed-since needs a git repository", file=folder)
        if root not in self._touched:
            changed = [root / name for name in self._changed_files(root)]
            self._touched[root] = {parent for file in changed for parent in file.parents}
        return folder in self._touched[root]

    def _changed_files(self, root: Path) -> list[str]:
        try:
            base = _text(root, "merge-base", "--end-of-options", self._revision, "HEAD").strip()
        except InputError as error:
            raise InputError(
                f"cannot compare with {self._revision!r}: "
                f"{error.cause or 'there is no common ancestor'}. "
                "A shallow clone needs that revision and its history fetched first"
            ) from None
        names = _text(root, "diff", "--name-only", "--no-renames", "-z", base, "--")
        names += _text(root, "ls-files", "--others", "--exclude-standard", "-z")
        return [name for name in names.split("\0") if name]


@dataclass(frozen=True, slots=True)
class Revision:
    """A commit or a tag, and the CSV that the bundle folder held then."""

    name: str
    label: str
    """How a report names it."""
    csv: str
    version: Version


class History:
    """The committed states of a bundle folder. Reading them changes nothing in the repository."""

    def __init__(self, root: Path, folder: Path) -> None:
        self._root = root
        self._folder = folder.resolve().relative_to(root)

    @cached_property
    def is_shallow(self) -> bool:
        return _text(self._root, "rev-parse", "--is-shallow-repository").strip() == "true"

    def commits(self) -> Iterator[Revision]:
        """Those that changed the folder, newest first, on this branch or under a tag."""
        listed = _text(
            self._root, "rev-list", "--ignore-missing", "HEAD", "--tags", "--", str(self._folder)
        )
        for commit in listed.split():
            if revision := self._revision(commit, f"commit {commit[:10]}"):
                yield revision

    def tags(self, wanted: Callable[[Version], bool]) -> Iterator[Revision]:
        """The wanted releases, newest first: tags that end in the version which the folder had."""
        endings = map(_TAGGED_VERSION.search, _text(self._root, "tag", "--list").split())
        versions = {
            it.string: version for it in endings if it and (version := Version.try_parse(it[0]))
        }
        for name, version in sorted(versions.items(), key=lambda item: item[1], reverse=True):
            revision = wanted(version) and self._revision(f"refs/tags/{name}", f"tag {name}")
            if revision and revision.version == version:
                yield revision

    def export(self, revision: Revision, target: Path) -> None:
        for part in ("manifests", "metadata"):
            for path in self._files(revision.name, part):
                files.write(target / part / path.name, self._content(revision.name, path))

    def _revision(self, name: str, label: str) -> Revision | None:
        paths = self._files(name, "manifests")
        for path in sorted(paths, key=lambda path: CSV_KIND.lower() not in path.name.lower()):
            with suppress(InputError, ValueError):  # any commit may hold a broken file
                for csv in (
                    it.value for it in yamlio.parse(self._content(name, path), file=str(path))
                ):
                    if dig(csv, "kind") == CSV_KIND:
                        version = Version.parse_tolerant(str(dig(csv, "spec", "version")))
                        return Revision(name, label, name_of(csv), version)
        return None

    def _files(self, revision: str, part: str) -> list[Path]:
        listed = _text(self._root, "ls-tree", "-z", revision, "--", f"{self._folder / part}/")
        entries = (entry.split(maxsplit=3) for entry in listed.split("\0") if entry)
        return [Path(path) for _, type_, _, path in entries if type_ == "blob"]

    def _content(self, revision: str, path: Path) -> bytes:
        request = os.fsencode(f"{revision}:{path}\n")
        answer = _git(self._root, "cat-file", "--batch", "--follow-symlinks", stdin=request)
        header, _, content = answer.partition(b"\n")
        if b" blob " not in header:
            raise InputError(f"{path} is a link to nothing in the repository at {revision}")
        return content[:-1]


def repository_of(folder: Path) -> Path | None:
    folder = folder.resolve()
    return next((path for path in (folder, *folder.parents) if (path / ".git").exists()), None)


def _text(root: Path, *arguments: str) -> str:
    return os.fsdecode(_git(root, *arguments))


def _git(root: Path, *arguments: str, stdin: bytes = b"") -> bytes:
    command = ["git", "--literal-pathspecs", "-C", str(root), *arguments]
    try:
        done = subprocess.run(command, input=stdin, capture_output=True, check=False)
    except OSError as error:
        raise InputError(f"git cannot be run: {error.strerror}") from None
    if done.returncode:
        raise InputError(os.fsdecode(done.stderr).strip())
    return done.stdout
