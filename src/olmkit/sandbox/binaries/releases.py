"""The conda packages that hold the sandbox's programs, and their place in the cache."""

import re
from dataclasses import dataclass, replace
from pathlib import Path

Version = tuple[int, ...]

DEFAULT_VERSION = (1, 34)
OLDEST_VERSION = (1, 17)


@dataclass(frozen=True, slots=True)
class Package:
    name: str
    title: str
    programs: tuple[str, ...]
    oldest: Version = ()
    libraries: tuple[str, ...] = ()


KUBERNETES = Package(
    "kubernetes-server", "Kubernetes", ("kube-apiserver", "kube-controller-manager"), OLDEST_VERSION
)
ETCD = Package("etcd", "etcd", ("etcd",))

# Those that only real pods need.
WITH_SCHEDULER = replace(KUBERNETES, programs=(*KUBERNETES.programs, "kube-scheduler"))
KUBELET = Package("kubernetes-node", "kubelet", ("kubelet",))
COREDNS = Package("coredns", "CoreDNS", ("coredns",))
PASST = Package("passt", "passt", ("pasta",))


@dataclass(frozen=True, slots=True)
class Release:
    """A package at a version. A short version, such as 1.34, stands for its newest patch."""

    package: Package
    version: Version

    def __str__(self) -> str:
        return f"{self.package.title} {dotted(self.version)}".strip()

    def covers(self, version: Version) -> bool:
        return bool(version) and version[: len(self.version)] == self.version

    def folder(self, cache: Path) -> Path:
        return cache / f"{self.package.name}-{dotted(self.version)}"

    def paths(self, cache: Path) -> list[Path]:
        names = *self.package.programs, *self.package.libraries
        return [self.folder(cache) / name for name in names]

    def cached(self, cache: Path) -> "Release | None":
        """The newest complete release in the cache that this one covers."""
        prefix = f"{self.package.name}-"
        versions = (numbers(path.name.removeprefix(prefix)) for path in cache.glob(f"{prefix}*"))
        for version in sorted(filter(self.covers, versions), reverse=True):
            release = Release(self.package, version)
            if all(path.is_file() for path in release.paths(cache)):
                return release
        return None


CRUN = (
    Release(Package("crun", "crun", ("crun",), libraries=("libcrun.so.0",)), (1, 27)),
    Release(Package("libcap", "libcap", (), libraries=("libcap.so.2",)), (2,)),
    Release(Package("libseccomp", "libseccomp", (), libraries=("libseccomp.so.2",)), (2,)),
    Release(Package("yajl", "yajl", (), libraries=("libyajl.so.2",)), (2,)),
)
"""crun and the libraries that this version of it needs."""


def numbers(text: str) -> Version:
    """A final release's numbers. A pre-release has none, so that nothing covers it."""
    if dated := re.fullmatch(r"(\d{4})_(\d\d)_(\d\d)\.[0-9a-f]+", text):  # as passt's are
        return tuple(map(int, dated.groups()))
    return tuple(map(int, text.split("."))) if re.fullmatch(r"\d+(\.\d+)*", text) else ()


def dotted(version: Version) -> str:
    return ".".join(map(str, version))
