"""The conda packages that hold the sandbox's programs, and their place in the cache."""

import re
from dataclasses import dataclass
from pathlib import Path

Version = tuple[int, ...]

DEFAULT_VERSION = (1, 34)
OLDEST_VERSION = (1, 17)


@dataclass(frozen=True, slots=True)
class Package:
    name: str
    title: str
    programs: tuple[str, ...]


KUBERNETES = Package(
    "kubernetes-server", "Kubernetes", ("kube-apiserver", "kube-controller-manager")
)
ETCD = Package("etcd", "etcd", ("etcd",))


@dataclass(frozen=True, slots=True)
class Release:
    """A package at a version. A short version, such as 1.34, stands for its newest patch."""

    package: Package
    version: Version

    def __str__(self) -> str:
        return f"{self.package.title} {dotted(self.version)}"

    def covers(self, version: Version) -> bool:
        return version[: len(self.version)] == self.version

    def folder(self, cache: Path) -> Path:
        return cache / f"{self.package.name}-{dotted(self.version)}"

    def paths(self, cache: Path) -> list[Path]:
        return [self.folder(cache) / program for program in self.package.programs]

    def cached(self, cache: Path) -> "Release | None":
        """The newest complete release in the cache that this one covers."""
        prefix = f"{self.package.name}-"
        versions = (numbers(path.name.removeprefix(prefix)) for path in cache.glob(f"{prefix}*"))
        for version in sorted(filter(self.covers, versions), reverse=True):
            release = Release(self.package, version)
            if all(path.is_file() for path in release.paths(cache)):
                return release
        return None


def numbers(text: str) -> Version:
    """A final release's numbers. A pre-release has none, so that nothing covers it."""
    return tuple(map(int, text.split("."))) if re.fullmatch(r"\d+(\.\d+)*", text) else ()


def dotted(version: Version) -> str:
    return ".".join(map(str, version))
