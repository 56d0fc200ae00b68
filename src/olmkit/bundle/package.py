"""All the versions of one operator, and how they upgrade to each other."""

from dataclasses import dataclass, field
from pathlib import Path

from olmkit.bundle.edges import Release, channel_entries, upgrades
from olmkit.bundle.model import Entry
from olmkit.errors import InputError
from olmkit.semver import Version


@dataclass(frozen=True, slots=True)
class Package:
    name: str
    path: Path
    releases: tuple[Release, ...] = field(repr=False)
    """From oldest to newest, and never empty."""
    mode: str = "replaces"
    """One of `edges.MODES`."""
    unreadable: dict[Path, InputError] = field(default_factory=dict, repr=False)
    """The version folders that are missing from `releases`, and why."""

    @property
    def channels(self) -> list[str]:
        return sorted({channel for release in self.releases for channel in release.channels})

    @property
    def default_channel(self) -> str:
        """The newest choice of a channel that exists, else the first channel by name."""
        channels = self.channels
        choices = (release.default_channel for release in reversed(self.releases))
        return next((name for name in choices if name in channels), min(channels, default=""))

    def entries(self, channel: str) -> list[Entry]:
        """The channel's members, oldest first, with the edges that the mode gives them."""
        members = [release for release in self.releases if channel in release.channels]
        return channel_entries(members, self.mode)

    def entry(self, release: Release, channel: str) -> Entry:
        found = (entry for entry in self.entries(channel) if entry.name == release.name)
        return next(found, release.entry)

    def newest(self) -> Release:
        """The newest version. If that may be an unreadable folder, its error is raised."""
        newest = self.releases[-1]
        for path, error in self.unreadable.items():
            version = _version_or_none(path.name)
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
        """A channel in which `old` upgrades straight to `new`; the default one if it will do."""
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
        replaced = (old for old, entry in edges if entry.replaces == old.name)
        return next(replaced, edges[0][0] if edges else None)


def _version_or_none(text: str) -> Version | None:
    try:
        return Version.parse_tolerant(text)
    except ValueError:
        return None
