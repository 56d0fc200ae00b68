"""Downloads that are kept between runs. All of them can be fetched again."""

import os
import shutil
from contextlib import suppress
from pathlib import Path
from typing import Literal

Area = Literal["binaries", "seeds", "releases", "blobs", "images"]

AREAS: dict[Area, str] = {
    "binaries": "etcd and Kubernetes, for sandboxes",
    "seeds": "default roles, with which a sandbox starts sooner",
    "releases": "OLM's manifests",
    "blobs": "image layers, as downloaded",
    "images": "bundles and catalogs, unpacked",
}


def root() -> Path:
    import platformdirs

    named = os.environ.get("OLMKIT_CACHE_DIR")
    return Path(named or platformdirs.user_cache_dir("olmkit")).absolute()


def folder(area: Area) -> Path:
    return root() / area


def size(area: Area) -> int:
    return sum(path.stat().st_size for path in folder(area).rglob("*") if path.is_file())


def clear(area: Area) -> None:
    """The folder is renamed first, so that an interruption leaves no half of an entry in use."""
    doomed = root() / f".{area}-cleared"
    with suppress(FileNotFoundError):
        shutil.rmtree(doomed)
    with suppress(FileNotFoundError):
        shutil.rmtree(folder(area).rename(doomed))
