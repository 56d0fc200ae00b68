"""What a user asks to keep of one package."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Self

from olmkit.api import graph
from olmkit.catalog.model import CatalogPackage
from olmkit.errors import InputError
from olmkit.findings import abridged
from olmkit.resolver.v1.ranges import VersionRange

ALL_VERSIONS = "*"


@dataclass(frozen=True, slots=True)
class Selection:
    """Several selections of one package keep all that any of them keeps."""

    package: str
    channels: Sequence[str] = ()
    """With none, every channel counts."""
    range: str = ""
    """The versions to keep. With none, each channel's head is kept."""
    default_channel: str = ""
    """The default channel of the result, if it is not to be the catalog's."""

    @classmethod
    def parse(cls, text: str) -> Self:
        """Read `NAME[:CHANNEL][@RANGE]`."""
        rest, at, range_ = map(str.strip, text.partition("@"))
        package, colon, channel = map(str.strip, rest.partition(":"))
        if not package or (colon and not channel) or (at and not range_):
            raise InputError(f"{text!r} is not of the form NAME[:CHANNEL][@RANGE]")
        if range_:
            _parse_range(range_)
        return cls(package, (channel,) if channel else (), range_)

    def matches(self, package: CatalogPackage) -> list[tuple[str, str]]:
        """The entries that are asked for, each as its channel's name and its own."""
        if found := list(self._matches(package)):
            return found
        listed = {it.name for name in self.channels for it in package.channel(name).entries}
        versions = {v for name, v in package.versions.items() if name in listed or not listed}
        where = f" in {' or '.join(self.channels)}" if self.channels else ""
        known = ", ".join(abridged(map(str, sorted(versions, reverse=True)), 10))
        raise InputError(f"{package.name} has no version {self.range}{where}; it has {known}")

    def _matches(self, package: CatalogPackage) -> Iterator[tuple[str, str]]:
        wanted = _parse_range(self.range) if self.range else None
        covered = {name for name, it in package.versions.items() if wanted and wanted.covers(it)}
        for channel in map(package.channel, self.channels or package.channels):
            in_range = (entry for entry in channel.entries if entry.name in covered)
            for entry in in_range if wanted else graph.heads(channel.entries):
                yield channel.name, entry.name


def _parse_range(text: str) -> VersionRange:
    try:
        return VersionRange.parse(text.replace("==", "="))  # `==` is a skipRange's spelling
    except ValueError:
        examples = "1.2.3, 1.2.x or '>=1.2.0 <2.0.0'"
        raise InputError(f"{text!r} is not a range of versions, such as {examples}") from None
