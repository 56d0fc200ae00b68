"""Finding the sandbox's programs: in a named folder, in the cache, or by download."""

import asyncio
import errno
import os
import re
import signal
import sys
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from olmkit import cache
from olmkit.errors import InputError, OlmkitError
from olmkit.sandbox.binaries import releases
from olmkit.sandbox.binaries.releases import (
    DEFAULT_VERSION,
    OLDEST_VERSION,
    Release,
    Version,
    dotted,
)

_ETCD_VERSION = (3,)


@dataclass(frozen=True, slots=True)
class Binaries:
    version: Version
    """Of Kubernetes."""
    paths: Mapping[str, Path]
    """Each program and library, by the name of its file."""
    cached: bool = False
    """Whether they are in olmkit's cache, and so can be downloaded again."""

    @property
    def etcd(self) -> Path:
        return self.paths["etcd"]

    @property
    def apiserver(self) -> Path:
        return self.paths["kube-apiserver"]


async def find(
    k8s_version: str | None,
    folder: str | os.PathLike[str] | None,
    *,
    real_pods: bool = False,
    egress: bool = False,
) -> Binaries:
    """The binaries in `folder` or OLMKIT_BINARIES if either is set, else conda-forge's."""
    if os.name != "posix":
        raise OlmkitError(f"the sandbox does not run on {sys.platform}; use WSL, or --kubeconfig")
    wanted = parse_version(k8s_version) if k8s_version else ()
    needed = _releases(wanted or DEFAULT_VERSION, real_pods, egress)
    if folder := folder or os.environ.get("OLMKIT_BINARIES"):
        return await _in_folder(Path(folder).absolute(), wanted, needed)
    store = cache.folder("binaries")
    if not all(release.cached(store) for release in needed):
        # Imported late, so that a cached start does not load rattler.
        from olmkit.sandbox.binaries.download import download

        await download(needed, store)
    found = [release.cached(store) or release for release in needed]
    paths = {path.name: path for release in found for path in release.paths(store)}
    for path in paths.values():
        if not os.access(path, os.X_OK):  # many ways to copy a cache lose the mode
            with suppress(OSError):
                path.chmod(0o755)
    return Binaries(found[1].version, paths, cached=True)


def _releases(version: Version, real_pods: bool, egress: bool) -> list[Release]:
    """What a sandbox needs: etcd first, and Kubernetes second."""
    etcd = Release(releases.ETCD, _ETCD_VERSION)
    if not real_pods:
        return [etcd, Release(releases.KUBERNETES, version)]
    return [
        etcd,
        Release(releases.WITH_SCHEDULER, version),
        Release(releases.KUBELET, version[:2]),
        Release(releases.COREDNS, (1,)),
        *releases.CRUN,
        *([Release(releases.PASST, ())] if egress else []),
    ]


async def is_damaged(program: Path) -> bool:
    """Whether a server cannot even print its version, as when its file was cut short."""
    quiet = asyncio.subprocess.DEVNULL
    try:
        process = await asyncio.create_subprocess_exec(
            program, "--version", stdin=quiet, stdout=quiet, stderr=quiet
        )
    except OSError as error:
        return error.errno == errno.ENOEXEC
    return -await process.wait() in (signal.SIGSEGV, signal.SIGBUS, signal.SIGILL)


def parse_version(text: str) -> Version:
    if not (match := re.fullmatch(r"v?(\d{1,4}\.\d{1,4}(?:\.\d{1,4})?)", text.strip(), re.ASCII)):
        raise InputError(
            f"{text!r} is not a Kubernetes version; write one like {dotted(DEFAULT_VERSION)}"
        )
    return tuple(map(int, match[1].split(".")))


async def _in_folder(folder: Path, wanted: Version, needed: Sequence[Release]) -> Binaries:
    """Libraries are not looked for: a program in the folder finds its own."""
    paths = {name: folder / name for release in needed for name in release.package.programs}
    if missing := [name for name, path in paths.items() if not os.access(path, os.X_OK)]:
        raise InputError(f"has no executable {', '.join(missing)}", file=folder)
    version = await _version_of(paths["kube-apiserver"])
    if version[: len(wanted)] != wanted:
        raise InputError(f"holds Kubernetes {dotted(version)}, not {dotted(wanted)}", file=folder)
    if version < OLDEST_VERSION:
        cause = f"holds Kubernetes {dotted(version)}; the sandbox needs {dotted(OLDEST_VERSION)}+"
        raise InputError(cause, file=folder)
    return Binaries(version, paths)


async def _version_of(apiserver: Path) -> Version:
    try:
        process = await asyncio.create_subprocess_exec(
            apiserver, "--version", stdout=asyncio.subprocess.PIPE, stderr=asyncio.subprocess.STDOUT
        )
    except OSError as error:
        raise InputError(f"cannot be run here: {error.strerror}", file=apiserver) from error
    answer, _ = await process.communicate()
    if not (match := re.search(rb"Kubernetes v(\d+)\.(\d+)\.(\d+)", answer)):
        raise InputError("--version does not print a Kubernetes version", file=apiserver)
    return tuple(map(int, match.groups()))
