"""Finding older versions that PATH does not hold: beside it, in `--catalog`, or in git."""

import asyncio
import json
from collections.abc import Callable, Collection, Sequence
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
from olmkit.catalog import schemas
from olmkit.catalog.model import Catalog, CatalogBundle, CatalogPackage
from olmkit.errors import InputError, OlmkitError
from olmkit.oci.options import RegistryOptions
from olmkit.oci.registry import Registries
from olmkit.semver import Version
from olmkit.testing.inputs.git import History, Revision, repository_of

Wanted = Callable[[str, Version], bool]
"""Whether a CSV with this name and version will do."""

# Rendering a bundle makes these properties again, from its manifests.
_DERIVED = (schemas.OBJECT, "olm.csv.metadata", "olm.package", "olm.gvk")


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
        for catalog in self.catalogs:
            package = catalog.packages.get(self.release.package)
            if package and (found := await self._in_catalog(package, wanted)):
                return found
        return await self._in_git(partial(self._in_commits, wanted))

    async def find_released(self) -> Release | None:
        """The newest older version in the release's channels that a catalog or a git tag holds."""
        own = self.release
        for catalog in self.catalogs:
            if package := catalog.packages.get(own.package):
                names = {entry.name for entry in _entries(package, own.channels)} - {own.name}
                wanted = partial(_is_older_among, names, own.version)
                if found := await self._in_catalog(package, wanted):
                    return found
        return await self._in_git(self._in_tags)

    def listed_entry(self) -> Entry | None:
        """The release's edges as a catalog has them. Many catalogs add edges that no CSV has."""
        own = self.release
        packages = filter(None, (catalog.packages.get(own.package) for catalog in self.catalogs))
        entries = (entry for package in packages for entry in _entries(package, own.channels))
        return next((entry for entry in entries if entry.name == own.name), None)

    async def _in_catalog(self, package: CatalogPackage, wanted: Wanted) -> Release | None:
        bundles = {it.version: it for it in package.bundles.values() if it.version}
        if not (
            versions := [version for version, it in bundles.items() if wanted(it.name, version)]
        ):
            return None
        listed = bundles[max(versions)]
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
        metadata = {
            "annotations": {model.MEDIATYPE: "registry+v1", model.PACKAGE: listed.package},
            "properties": [it for it in listed.properties if it.get("type") not in _DERIVED],
        }
        for name, content in metadata.items():
            files.write(folder / "metadata" / f"{name}.yaml", json.dumps({name: content}).encode())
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
        released = history.released(last)
        if released == last:
            for commit in takewhile(lambda it: it.version >= last.version, commits):
                with suppress(InputError):  # nobody released a bundle that cannot be read
                    if commit.csv == last.csv:
                        state = commit.label, self._export(history, commit)
                        self.untagged.setdefault(last.csv, []).append(state)
        return self._accept(history, released)

    def _in_tags(self, history: History) -> Release | None:
        own = self.release
        for tag in history.tags():
            found = tag.version < own.version and tag.csv != own.name and self._accept(history, tag)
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


def _entries(package: CatalogPackage, channels: Collection[str]) -> list[Entry]:
    listed = (channel for channel in package.channels.values() if channel.name in channels)
    return [entry for channel in listed for entry in channel.entries]


def _is_older_among(names: Collection[str], limit: Version, name: str, version: Version) -> bool:
    return name in names and version < limit
