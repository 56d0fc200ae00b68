"""Finding older versions that PATH does not hold: beside it, in `--catalog`, or in git."""

import asyncio
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import partial
from itertools import takewhile
from pathlib import Path
from tempfile import mkdtemp

from olmkit import files
from olmkit.api.graph import Entry
from olmkit.bundle import model
from olmkit.bundle.image import pull_package
from olmkit.bundle.layout import is_bundle, is_legacy_version
from olmkit.bundle.metadata import read_metadata
from olmkit.bundle.package import Package, Release, assemble, load_package, update_graph
from olmkit.bundle.problems import Problems
from olmkit.catalog.model import Catalog, CatalogBundle, CatalogPackage
from olmkit.errors import InputError, OlmkitError
from olmkit.oci.options import RegistryOptions
from olmkit.oci.registry import Registries
from olmkit.semver import Version
from olmkit.testing.inputs.git import History, Revision, repository_of
from olmkit.testing.inputs.listed import write_metadata

Wanted = Callable[[str, Version], bool]
"""Whether a CSV with this name and version will do."""


def with_siblings(package: Package) -> Package:
    """A lone version's folder, with the versions of its package in the folders beside it."""
    own = package.releases[0]
    if own.path != package.path or own.image:
        return package
    folder = own.path.resolve()
    parent = own.path.parent if own.path.parent.resolve() == folder.parent else folder.parent
    others: list[Release] = []
    unreadable: dict[Path, InputError] = {}
    for sibling in sorted(parent.glob("[!.]*")):
        with suppress(OSError):  # a neighbour may be someone else's
            if sibling.resolve() != folder and _is_version_of(package.name, sibling):
                try:
                    others += load_package(sibling).releases
                except InputError as error:
                    unreadable[sibling] = error
    others = [it for it in others if it.package == package.name and it.name != own.name]
    if not others and not unreadable:
        with suppress(InputError):  # a ci.yaml beside a lone bundle may be another tool's
            if package.mode == "replaces":
                return replace(package, mode=update_graph(parent))
        return package
    return assemble(parent, [own, *others], update_graph(parent), unreadable)


def _is_version_of(package: str, folder: Path) -> bool:
    """Where the annotations cannot be read, a folder named as a version counts."""
    if is_bundle(folder):
        named = read_metadata(folder / "metadata", Problems()).package
        return named == package if named else folder.name.removeprefix("v")[:1].isdigit()
    return folder.is_dir() and is_legacy_version(folder)


@dataclass(slots=True)
class Search:
    """A search of the catalogs, in order, and then of the git history of a release's folder."""

    release: Release
    catalogs: Sequence[Catalog]
    registry: RegistryOptions
    scratch: Path
    """Where what is found is written as a bundle folder."""
    places: dict[str, str] = field(default_factory=dict)
    """By CSV name, where each version was found."""
    untagged: dict[str, list[tuple[str, Release]]] = field(default_factory=dict)
    """By CSV name, the earlier commits of a version that no tag marks, each with its label."""
    errors: list[str] = field(default_factory=list)
    """Why some place could not be searched."""
    is_shallow: bool = False

    async def find(self, wanted: Wanted) -> Release | None:
        """The newest of the wanted versions in the first place that has one."""
        found = await self._in_catalogs(wanted)
        return found or await self._in_git(partial(self._in_commits, wanted))

    async def find_released(self) -> Release | None:
        """The newest older version in the release's channels that a catalog or a git tag holds."""
        own = self.release
        names = {entry.name for entry in self._listed_entries()} - {own.name}
        found = await self._in_catalogs(lambda name, it: name in names and it < own.version)
        return found or await self._in_git(self._in_tags)

    def listed_entry(self) -> Entry | None:
        """The release's edges as a catalog has them. Many catalogs add edges that no CSV has."""
        return next((it for it in self._listed_entries() if it.name == self.release.name), None)

    def _packages(self) -> Iterator[CatalogPackage]:
        return filter(None, (it.packages.get(self.release.package) for it in self.catalogs))

    def _listed_entries(self) -> list[Entry]:
        channels = (
            channel for package in self._packages() for channel in package.channels.values()
        )
        return [
            entry for it in channels if it.name in self.release.channels for entry in it.entries
        ]

    async def _in_catalogs(self, wanted: Wanted) -> Release | None:
        for package in self._packages():
            bundles = {it.version: it for it in package.bundles.values() if it.version}
            versions = [version for version, it in bundles.items() if wanted(it.name, version)]
            if versions and (found := await self._fetch(package, bundles[max(versions)])):
                return found
        return None

    async def _fetch(self, package: CatalogPackage, listed: CatalogBundle) -> Release | None:
        try:
            if listed.image and not listed.csv():
                async with Registries(self.registry) as registries:
                    release = (await pull_package(registries, listed.image)).newest()
            else:
                release = await asyncio.to_thread(self._unpack, listed)
        except OlmkitError as error:
            self.errors.append(f"--catalog lists {listed.name}, which cannot be read: {error}")
            return None
        self.places[release.name] = "--catalog"
        # A catalog decides a bundle's channels, whatever its annotations say.
        channels = tuple(
            channel.name
            for channel in package.channels.values()
            if any(entry.name == listed.name for entry in channel.entries)
        )
        return replace(release, channels=channels or release.channels)

    def _unpack(self, listed: CatalogBundle) -> Release:
        folder = Path(mkdtemp(dir=self.scratch))
        for number, manifest in enumerate(listed.manifests()):
            files.write(folder / "manifests" / f"{number}.yaml", manifest)
        annotations = {model.MEDIATYPE: "registry+v1", model.PACKAGE: listed.package}
        write_metadata(folder, annotations, listed.properties)
        return load_package(folder).newest()

    async def _in_git(self, find: Callable[[History], Release | None]) -> Release | None:
        if self.release.image or not (root := repository_of(self.release.path)):
            return None
        history = History(root, self.release.path)
        try:
            self.is_shallow = await asyncio.to_thread(lambda: history.is_shallow)
            return await asyncio.to_thread(find, history)
        except InputError as error:
            self.errors.append(f"the git history cannot be read: {error.cause}")
            return None

    def _in_commits(self, wanted: Wanted, history: History) -> Release | None:
        commits = history.commits()
        if not (last := next((it for it in commits if wanted(it.csv, it.version)), None)):
            return None
        # A tag comes first, since later commits may hold changes that were never released.
        for tag in history.tags(lambda version: version == last.version):
            if tag.csv == last.csv:
                return self._accept(history, tag)
        for commit in takewhile(lambda it: it.version >= last.version, commits):
            with suppress(InputError):  # nobody released a bundle that cannot be read
                if commit.csv == last.csv:
                    state = commit.label, self._export(history, commit)
                    self.untagged.setdefault(last.csv, []).append(state)
        return self._accept(history, last)

    def _in_tags(self, history: History) -> Release | None:
        own = self.release
        for tag in history.tags(lambda version: version < own.version):
            found = tag.csv != own.name and self._accept(history, tag)
            if found and set(found.channels) & set(own.channels):
                return found
        return None

    def _accept(self, history: History, revision: Revision) -> Release | None:
        """The revision's bundle, with its place noted, unless it is of another package."""
        release = self._export(history, revision)
        if release.package != self.release.package:
            self.errors.append(f"{release.name} in {revision.label} is of {release.package}")
            return None
        self.places[release.name] = f"git {revision.label}"
        return release

    def _export(self, history: History, revision: Revision) -> Release:
        folder = Path(mkdtemp(dir=self.scratch))
        history.export(revision, folder)
        return load_package(folder).newest()
