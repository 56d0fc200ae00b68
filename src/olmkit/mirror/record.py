"""`olmkit-mirror.json`, which says what the images in a mirror's folder are for."""

from pathlib import Path
from typing import Annotated

import msgspec

from olmkit import files
from olmkit.errors import InputError
from olmkit.mirror.imageset import ImageRequest

FILE = "olmkit-mirror.json"
FORMAT = 1


class _Format(msgspec.Struct):
    format: int


class Record(_Format):
    catalogs: dict[str, str] = {}
    """For each catalog's name in the layout, the source that it was made from."""
    images: list[ImageRequest] = []
    """Those that belong to no catalog."""
    blocked: list[str] = []
    """Images that a catalog names, and that were left out on purpose."""
    olm: list[Annotated[str, msgspec.Meta(pattern=r"^v[\w.+-]+\Z")]] = []
    """The releases of OLM, whose manifests are in `olm/VERSION/`."""


def read_record(folder: Path) -> Record | None:
    if not (path := folder / FILE).exists():
        return None
    content = files.read(path)
    try:
        if (found := msgspec.json.decode(content, type=_Format).format) != FORMAT:
            raise InputError(f"its format is {found}, which needs a newer olmkit", file=path)
        return msgspec.json.decode(content, type=Record)
    except (msgspec.DecodeError, RecursionError) as error:
        raise InputError(f"it is damaged: {error}", file=path) from None


def refuse_links(folder: Path) -> None:
    """The folder may have come back from elsewhere, and a write to a link would leave it."""
    named = (folder / name for name in (FILE, "oci-layout", "index.json", ".olmkit.lock"))
    for path in (*named, *folder.glob("blobs/*/*"), *folder.glob("olm/*/*")):
        if path.is_symlink():
            raise InputError("it is a symbolic link; delete it, or use another folder", file=path)


def write_record(folder: Path, record: Record) -> None:
    files.write(folder / FILE, msgspec.json.format(msgspec.json.encode(record)) + b"\n")
