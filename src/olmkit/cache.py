"""Downloads that are kept between runs. All of them can be fetched again."""

import os
import re
import shutil
from contextlib import suppress
from pathlib import Path
from typing import Literal

Area = Literal["binaries", "seeds", "releases", "blobs", "images"]

AREAS: dict[Area, str] = {
    "binaries": "etcd and Kubernetes, for sandboxes",
    "seeds": "files of older releases, which are no longer used",
    "releases": "OLM's manifests",
    "blobs": "image layers, as downloaded",
    "images": "bundles and catalogs, unpacked",
}

# The names that olmkit gives to each area's entries. Those of folders end in a slash.
_ENTRIES: dict[Area, str] = {
    "binaries": r"(kubernetes-server|etcd)-[\d.]+/|partial/|download\.lock",
    "seeds": r"kubernetes-[\d.]+\.v\d+\.json",
    "releases": r"v\d+\.\d+\.\d+[^/]*/(crds|olm)\.yaml",
    "blobs": r"sha\d+/[0-9a-f]{64,}",
    "images": r"[0-9a-f]{32}(/|\.json)|\.[0-9a-f]{32}-\w+/",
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
    paths = (path for entry in _entries(area) for path in (entry, *entry.rglob("*")))
    return sum(path.stat().st_size for path in paths if path.is_file())


def clear(area: Area) -> None:
    """Delete what olmkit put there. OLMKIT_CACHE_DIR may name a folder that has other files too."""
    top = folder(area)
    for entry in _entries(area):
        if entry.is_dir():
            # It is renamed first, so that an interruption leaves no partial entry in use.
            shutil.rmtree(entry.rename(top / f".olmkit-{os.urandom(8).hex()}.tmp"))
        else:
            entry.unlink()
        for parent in (entry.parent, top):
            with suppress(OSError):  # not empty
                parent.rmdir()


def _entries(area: Area) -> list[Path]:
    top, pattern = folder(area), re.compile(f"{_ENTRIES[area]}|{_UNFINISHED}")
    if area == "blobs" and (root() / "oci-layout").exists():
        return []  # an OCI layout, whose blobs have the same names as ours

    def is_ours(path: Path) -> bool:
        name = path.relative_to(top).as_posix() + ("/" if path.is_dir() else "")
        return bool(pattern.fullmatch(name)) and not path.is_symlink()

    found = {path for path in top.glob("*") if is_ours(path)}
    return [*found, *(it for it in top.glob("*/*") if it.parent not in found and is_ours(it))]
