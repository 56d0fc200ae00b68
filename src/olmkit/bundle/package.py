"""All the versions of one operator, and how they upgrade to each other."""

import re
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field, replace
from difflib import SequenceMatcher
from pathlib import Path

from olmkit import yamlio
from olmkit.api.graph import MODES, Entry, link, upgrades
from olmkit.bundle import layout
from olmkit.bundle.load import load_bundle, load_csv
from olmkit.bundle.metadata import metadata_by_name, read_metadata
from olmkit.bundle.model import Bundle, Metadata
from olmkit.bundle.problems import Problems
from olmkit.errors import InputError
from olmkit.objects import Object, dig
from olmkit.semver import Version
from olmkit.yamlio import Document


@dataclass(frozen=True, slots=True)
class Release:
    """What the upgrade graph needs to know about a bundle, which stays on disk until `load`."""

    path: Path
    version: Version
    entry: Entry
    """The edges that the CSV itself declares."""
    revision: str = ""
    """The CSV's `spec.release`, which tells repackagings of one version apart."""
    package: str = ""
    channels: tuple[str, ...] = ()
    default_channel: str = ""
    metadata: Metadata | None = field(default=None, repr=False)
    """Set in the package-manifest format, whose folders have none of their own."""
    image: str = ""
    labels: Mapping[str, str] | None = field(default=None, repr=False)

    @classmethod
    def of(cls, path: Path, csv: Object, version: Version, metadata: Metadata) -> "Release":
        revision = dig(csv, "spec", "release", default="")
        return cls(path, version, Entry.of_csv(csv), revision).described_by(metadata)

    @property
    def name(self) -> str:
        return self.entry.name

    @property
    def rank(self) -> tuple[Version, str, str]:
        """A total order, even among versions that differ only in build metadata."""
        padded = re.sub("[0-9]+", lambda run: run[0].zfill(20), self.version.build or self.revision)
        return self.version, padded, self.name

    def described_by(self, metadata: Metadata) -> "Release":
        return replace(
            self,
            package=metadata.package,
            channels=metadata.channels,
            default_channel=metadata.default_channel,
            metadata=None if metadata.annotations else metadata,
        )

    def load(self) -> Bundle:
        bundle = load_bundle(self.path, metadata=self.metadata)
        return replace(bundle, image=self.image, labels=self.labels)


@dataclass(frozen=True, slots=True)
class Package:
    name: str
    path: Path
    releases: tuple[Release, ...] = field(repr=False)
    """From oldest to newest, and never empty."""
    mode: str = "replaces"
    """One of `graph.MODES`."""
    unreadable: dict[Path, InputError] = field(default_factory=dict, repr=False)
    """The version folders that are missing from `releases`, and why."""

    @property
    def channels(self) -> list[str]:
        return sorted({channel for release in self.releases for channel in release.channels})

    @property
    def default_channel(self) -> str:
        """The default of the newest release that names an existing channel, else the first."""
        channels = self.channels
        choices = (release.default_channel for release in reversed(self.releases))
        return next((name for name in choices if name in channels), min(channels, default=""))

    def entries(self, channel: str) -> list[Entry]:
        """The channel's members, oldest first, with the edges that the mode gives them."""
        members = (release for release in self.releases if channel in release.channels)
        return link(((member.entry, member.version) for member in members), self.mode)

    def entry(self, release: Release, channel: str) -> Entry:
        found = (entry for entry in self.entries(channel) if entry.name == release.name)
        return next(found, release.entry)

    def newest(self) -> Release:
        """The newest version. If that may be an unreadable folder, its error is raised."""
        newest = self.releases[-1]
        for path, error in self.unreadable.items():
            version = Version.try_parse(path.name)
            if version is None or version >= newest.version:
                raise error
        return newest

    def find(self, wanted: str) -> Release:
        """The release with that version, CSV name or folder name."""
        for release in reversed(self.releases):
            spellings = (release.name, release.path.name, str(release.version))
            if wanted in spellings or wanted == f"v{release.version}":
                return release
        for path, error in self.unreadable.items():
            if path.name.removeprefix("v") == wanted.removeprefix("v"):
                raise error
        known = ", ".join(str(release.version) for release in self.releases)
        raise InputError(f"{self.name} has no version {wanted}; it has {known}", file=self.path)

    def older(self, release: Release) -> list[Release]:
        """The releases before this one, newest first."""
        return list(reversed(self.releases[: self.releases.index(release)]))

    def upgrade_channel(self, old: Release, new: Release) -> str | None:
        """A channel in which `old` upgrades straight to `new`, preferably the default one."""
        shared = [channel for channel in new.channels if channel in old.channels]
        for channel in sorted(shared, key=lambda name: name != self.default_channel):
            if upgrades(self.entry(new, channel), old.name, old.version):
                return channel
        return None

    def predecessor(self, release: Release) -> Release | None:
        """What the release replaces, else the newest that it skips, in a channel they share."""
        entries = {channel: self.entry(release, channel) for channel in release.channels}
        edges = [
            (old, entry)
            for old in self.older(release)
            for channel, entry in entries.items()
            if channel in old.channels and upgrades(entry, old.name, old.version)
        ]
        # A version that its author skips is a faulty one, which few clusters run.
        declared = edges if self.mode == "replaces" else []
        replaced = (old for old, entry in declared if entry.replaces == old.name)
        return next(replaced, edges[0][0] if edges else None)


def load_package(path: Path) -> Package:
    """A package folder, or a lone bundle as a package of one. Only CSVs and metadata are parsed."""
    layout.require_folder(path)
    unreadable: dict[Path, InputError] = {}
    if bundles := layout.bundles_of_package(path):
        releases = _read_each(bundles, read_release, unreadable)
    elif not layout.is_bundle(path) and (document := layout.package_file(path)):
        releases = _read_legacy(path, document, unreadable)
    elif layout.is_legacy_version(path):
        bundle = load_bundle(path)
        releases = [Release.of(path, bundle.csv, bundle.version, bundle.metadata)]
    else:
        releases = [read_release(path)]
    if not releases:
        empty = InputError(f"no versions: {layout.EXPECTED}", file=path)
        raise next(iter(unreadable.values()), empty)
    return assemble(path, releases, update_graph(path), unreadable)


def assemble(
    path: Path, releases: Iterable[Release], mode: str, unreadable: dict[Path, InputError]
) -> Package:
    """The newest release's package. Duplicates and other packages' releases go to `unreadable`."""
    ranked = sorted(releases, key=lambda release: release.rank)
    name = ranked[-1].package
    kept: dict[str, Release] = {}
    for release in ranked:
        if release.package != name:
            cause = f"belongs to package {release.package}, but the newest version to {name}"
        elif (first := kept.setdefault(release.name, release)) is not release:
            cause = f"its ClusterServiceVersion is {release.name}, as is the one in {first.path}"
        else:
            continue
        unreadable[release.path] = InputError(cause, file=release.path)
    return Package(name, path, tuple(kept.values()), mode, unreadable)


def update_graph(path: Path) -> str:
    """The `updateGraph` mode in the package's ci.yaml, which says how its versions are linked."""
    file = layout.settings_file(path)
    documents = yamlio.load(file) if file else []
    for document in documents:
        _refuse_lost_setting(document, is_first=document is documents[0])
    setting = dig(documents[0].value, "updateGraph") if documents else None
    mode = "replaces" if setting is None else str(setting).removesuffix("-mode")
    if mode not in MODES:
        cause = f"updateGraph is {setting!r}, not replaces-mode, semver-mode or semver-skippatch"
        raise documents[0].error(cause, "updateGraph")
    return mode


def _refuse_lost_setting(document: Document, *, is_first: bool) -> None:
    """A setting that goes unread would silently link the versions in another way."""
    if not isinstance(document.value, dict):
        raise document.error("not a mapping; write a setting as `updateGraph: semver-mode`")
    for key, value in document.value.items():
        if key == "updateGraph" and not is_first:
            raise document.error("updateGraph is read only in the first document", key)
        if key != "updateGraph" and _means_update_graph(key):
            raise document.error(f"{key} is not a setting; did you mean updateGraph?", key)
        for inner in filter(_means_update_graph, value if isinstance(value, dict) else ()):
            raise document.error(f"{inner} is indented under {key}; move it out", key, inner)


def _means_update_graph(key: str) -> bool:
    letters = re.sub("[^a-z]", "", key.lower())
    is_close = SequenceMatcher(None, letters, "updategraph").ratio() >= 0.75
    return is_close or letters.startswith("updategraph")


def _read_each(
    folders: list[Path], read: Callable[[Path], Release], unreadable: dict[Path, InputError]
) -> list[Release]:
    results = []
    for folder in folders:
        try:
            results.append(read(folder))
        except InputError as error:
            unreadable[folder] = error
    return results


def read_release(folder: Path) -> Release:
    """One bundle folder, of which only the CSV and the metadata are parsed."""
    problems = Problems()
    csv, version = load_csv(folder / "manifests")
    metadata = read_metadata(folder / "metadata", problems)
    problems.check()
    return Release.of(folder, csv.value, version, metadata)


def _read_legacy(
    path: Path, package: Document, unreadable: dict[Path, InputError]
) -> list[Release]:
    def read(folder: Path) -> Release:
        csv, version = load_csv(folder)
        return Release.of(folder, csv.value, version, Metadata())

    found = _read_each(layout.version_folders(path), read, unreadable)
    try:
        metadata = metadata_by_name(package, [release.entry for release in found])
    except InputError as error:
        # A `currentCSV` that seems absent is most likely in the folder that cannot be read.
        raise next(iter(unreadable.values()), error) from None
    return [release.described_by(metadata[release.name]) for release in found]
