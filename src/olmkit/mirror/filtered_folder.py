"""Writing a filtered catalog as a folder, in place of an earlier one."""

from collections import defaultdict
from pathlib import Path

from olmkit.catalog import schemas
from olmkit.catalog.load.folder import catalog_files
from olmkit.catalog.model import Catalog
from olmkit.catalog.render import write
from olmkit.changes import changing
from olmkit.errors import InputError
from olmkit.objects import Object

_NAMES = ("catalog.json", "catalog.yaml")


def require_apart(source: Catalog, directory: Path) -> None:
    """The result must not replace the catalog that it comes from, which has much more in it."""
    folder = directory.resolve()
    for file in {document.file for document in source.documents if document.file}:
        if Path(file).is_file() and Path(file).resolve().is_relative_to(folder):
            cause = "this folder holds the catalog that is being filtered; choose another one"
            raise InputError(cause, file=directory)


def save(catalog: Catalog, directory: Path, format_: write.Format, *, overwrite: bool) -> None:
    """Write `<package>/catalog.<format>`, so that the folder holds this catalog and no more.

    Only `overwrite` replaces or deletes a file, and only one that has such a name.
    """
    by_file: dict[Path, list[Object]] = defaultdict(list)
    for blob in catalog.blobs:
        by_file[directory / schemas.package_of(blob) / f"catalog.{format_}"].append(blob)
    with changing(directory) as changes:
        for path, blobs in by_file.items():
            changes.write(path, write.stream(blobs, format_))
        for path in catalog_files(directory):
            if path.name not in _NAMES or directory not in path.parents[:2]:
                cause = "this file would become a part of the catalog; choose an empty folder"
                raise InputError(cause, file=path)
            if not overwrite and (path not in by_file or changes.is_new(path)):
                cause = "the folder holds another catalog; pass --overwrite to replace it"
                raise InputError(cause, file=path)
            if path not in by_file:
                changes.delete(path)
