"""Downloads that are kept between runs. All of them can be fetched again."""

import os
import re
import shutil
import stat
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import Literal

Area = Literal["binaries", "seeds", "releases", "blobs", "images", "containers"]

AREAS: dict[Area, str] = {
    "binaries": "Kubernetes and the other programs of sandboxes",
    "seeds": "files of older releases, which are no longer used",
    "releases": "OLM's manifests",
    "blobs": "image layers, as downloaded",
    "images": "bundles and catalogs, unpacked",
    "containers": "the images of real pods, unpacked",
}

# The names that olmkit gives to each area's entries. Those of folders end in a slash.
_ENTRIES: dict[Area, str] = {
    "binaries": r"(kubernetes-(server|node)|etcd|coredns|crun|libcap|libseccomp|yajl|passt)-[\d.]+/"
    r"|partial/|download\.lock",
    "seeds": r"kubernetes-[\d.]+\.v\d+\.json",
    "releases": r"v\d+\.\d+\.\d+[^/]*/(crds|olm)\.yaml",
    "blobs": r"sha\d+/[0-9a-f]{64,}",
    "images": r"[0-9a-f]{32}(/|\.json)|\.[0-9a-f]{32}-\w+/",
    "containers": r"sha\d+-[0-9a-f]{64,}/",
}
_UNFINISHED = r"([^/]+/)?\.olmkit-[0-9a-f]{16}\.tmp/?"


def root() -> Path:
    import platformdirs

    named = os.environ.get("OLMKIT_CACHE_DIR")
    return Path(named or platformdirs.user_cache_dir("olmkit")).absolute()


def folder(area: Area) -> Path:
    return root() / area


def private_folder(area: Area) -> Path:
    """The area's folder, which only the user may read, since it may hold private images.

    A folder of that name that holds other people's files keeps its permissions.
    """
    path = folder(area)
    with suppress(OSError):  # a read-only cache still serves what it has
        root().mkdir(0o700, parents=True, exist_ok=True)
        path.mkdir(0o700, exist_ok=True)
        if path.stat().st_mode & 0o077:
            tops = {entry.relative_to(path).parts[0] for entry in _entries(area)}
            if tops >= {child.name for child in path.iterdir()}:
                path.chmod(0o700)
    return path


def size(area: Area) -> int:
    sizes = {}
    for entry in _entries(area):
        below = (Path(top, name) for top, _, names in os.walk(entry) for name in names)
        for path in (entry, *below):
            with suppress(FileNotFoundError):
                if stat.S_ISREG((status := path.lstat()).st_mode):
                    sizes[status.st_ino] = status.st_size  # hard links count once
    return sum(sizes.values())


@contextmanager
def holding(entry: Path) -> Iterator[None]:
    """Make a folder among the `containers`, and keep `clear` from it until the block ends."""
    while True:
        entry.mkdir(0o700, parents=True, exist_ok=True)
        with _locked(entry, shared=True) as is_locked:
            if is_locked:  # else it was cleared a moment ago
                yield
                return


def clear(area: Area, *, only: Callable[[Path], bool] = lambda _: True) -> None:
    """Delete what olmkit put there. OLMKIT_CACHE_DIR may name a folder that has other files too."""
    top = folder(area)
    for entry in filter(only, _entries(area)):
        with ExitStack() as lock:
            if area == "containers" and not lock.enter_context(_locked(entry, shared=False)):
                continue  # a sandbox runs containers from it
            if entry.is_dir():
                # It is renamed first, so that an interruption leaves no partial entry in use.
                shutil.rmtree(entry.rename(top / f".olmkit-{os.urandom(8).hex()}.tmp"))
            else:
                entry.unlink()
        for parent in (entry.parent, top) if area != "containers" else ():
            with suppress(OSError):  # not empty
                parent.rmdir()


@contextmanager
def _locked(entry: Path, *, shared: bool) -> Iterator[bool]:
    """Whether the folder at this path is now locked. Only a shared lock is waited for."""
    import fcntl

    with ExitStack() as stack:
        is_locked = False
        with suppress(BlockingIOError, FileNotFoundError):
            descriptor = os.open(entry, os.O_RDONLY)
            stack.callback(os.close, descriptor)
            fcntl.flock(descriptor, fcntl.LOCK_SH if shared else fcntl.LOCK_EX | fcntl.LOCK_NB)
            is_locked = os.path.samestat(os.fstat(descriptor), entry.stat())
        yield is_locked


def _entries(area: Area) -> list[Path]:
    top, pattern = folder(area), re.compile(f"{_ENTRIES[area]}|{_UNFINISHED}")
    if area == "blobs" and (root() / "oci-layout").exists():
        return []  # an OCI layout, whose blobs have the same names as ours

    def is_ours(path: Path) -> bool:
        name = path.relative_to(top).as_posix() + ("/" if path.is_dir() else "")
        return bool(pattern.fullmatch(name)) and not path.is_symlink()

    found = {path for path in top.glob("*") if is_ours(path)}
    return [*found, *(it for it in top.glob("*/*") if it.parent not in found and is_ours(it))]
