"""What a folder holds: a bundle, a package, or several packages. It reads as little as it can.

A bundle has the folders `manifests/` and `metadata/`, and a package has a folder for each version.
In the legacy package-manifest format, a version's folder holds only its manifests, and a package
file beside those folders lists the channels.
"""

import re
from collections.abc import Iterator
from pathlib import Path

from olmkit import files, yamlio
from olmkit.bundle.metadata import read_metadata
from olmkit.bundle.model import CSV_KIND
from olmkit.bundle.problems import Problems
from olmkit.errors import InputError
from olmkit.yamlio import Document

EXPECTED = (
    "expected a bundle (manifests/ and metadata/), a package (a folder for each version), "
    "or a folder of packages"
)
TEMPLATES = "catalog-templates"
"""The folder of a package that keeps its catalog as templates."""
_MAX_CSV_BYTES = 16 << 20
_MAX_PACKAGE_FILE_BYTES = 1 << 20
_PACKAGE_NAME_KEY = re.compile(r"^\W{0,4}(?<! )packageName\b", re.MULTILINE)


def find_packages(path: Path) -> list[Path]:
    """The paths for `load_package`: `path` if it is a bundle or a package, else those in it."""
    require_folder(path)
    if found := operators_in(path):
        return found
    if is_bundle(path.resolve().parent):
        raise InputError("only a part of a bundle; name the folder above it", file=path)
    raise InputError(f"no operator here: {EXPECTED}", file=path)


def operators_in(path: Path) -> list[Path]:
    """As `find_packages`, but empty for a folder that holds something else."""
    if _is_whole_bundle(path):
        return [path]
    children = _subfolders(path)
    # In a source tree, `config/manifests` only looks like a bundle.
    if list(filter(_is_whole_bundle, children)) == [path / "bundle"]:
        return [path / "bundle"]
    bundles = [child for child in children if is_bundle(child)]
    if any(map(_named_as_version, bundles)) or package_file(path):
        return [path]
    packages = [child for child in children if child not in bundles and _is_package(child)]
    if bundles and not packages and _of_one_package(bundles):
        return [path]
    if bundles or packages:
        return sorted(bundles + packages)
    return [path] if is_bundle(path) or is_legacy_version(path) else []


def bundle_folders(path: Path) -> list[Path]:
    """Every version under a bundle, a package or a folder of packages, readable or not."""
    if (path / "metadata").is_dir() or is_legacy_version(path):
        return [path]
    folders = []
    for package in find_packages(path):
        versions = list(filter(is_bundle, _subfolders(package)))
        if not versions and not is_bundle(package):
            versions = version_folders(package)
        folders += versions or [package]
    return folders


def bundles_of_package(path: Path) -> list[Path]:
    """A package's bundle folders. There are none in a bundle or in the legacy format."""
    bundles = [] if _is_whole_bundle(path) else list(filter(is_bundle, _subfolders(path)))
    # A version that is laid out wrongly is listed too, so that loading it reports the mistake.
    malformed = filter(_named_as_version, version_folders(path)) if bundles else ()
    return sorted({*bundles, *malformed})


def is_laid_out_as_package(path: Path) -> bool:
    """Whether the folder that holds some bundles is meant as an operator's package."""
    is_project = list(filter(is_bundle, _subfolders(path))) == [path / "bundle"]
    return not is_project and bool(settings_file(path) or named_as_versions(path))


def is_empty_package(path: Path) -> bool:
    """Whether the folder is a package that has settings, but no version yet."""
    return bool(settings_file(path)) and _subfolders(path) in ([], [path / TEMPLATES])


def settings_file(path: Path) -> Path | None:
    """A package folder's ci.yaml."""
    return next(filter(Path.is_file, (path / "ci.yaml", path / "ci.yml")), None)


def named_as_versions(path: Path) -> list[Path]:
    """The subfolders with a name such as `1.2.3`, whatever they hold."""
    return list(filter(_named_as_version, _subfolders(path)))


def is_bundle(path: Path) -> bool:
    """Whether the folder is meant as a bundle, even an incomplete one."""
    return (path / "manifests").is_dir() or (path / "metadata" / "annotations.yaml").is_file()


def is_legacy_version(path: Path) -> bool:
    """Whether the folder holds one version of a package in the package-manifest format."""
    if is_bundle(path) or not any(csv_candidates(path)):
        return False
    return package_file(path.resolve().parent) is not None


def require_folder(path: Path) -> None:
    if not path.is_dir():
        raise InputError("not a folder" if path.exists() else "no such folder", file=path)


def package_file(folder: Path) -> Document | None:
    """A legacy package's package file. As in opm, it need not be named `*.package.yaml`."""
    for path in sorted(folder.glob("[!.]*")):
        if path.suffix not in yamlio.SUFFIXES or not path.is_file():
            continue
        is_named = path.stem.endswith(".package")
        if is_named or _PACKAGE_NAME_KEY.search(_text(path, _MAX_PACKAGE_FILE_BYTES)):
            for document in yamlio.load(path)[:1]:
                if isinstance(document.value, dict) and "schema" not in document.value:
                    return document
    return None


def version_folders(folder: Path) -> list[Path]:
    """The subfolders that hold manifests directly, as those of a legacy package do."""
    children = _subfolders(folder)
    return [it for it in children if any(path.suffix in yamlio.SUFFIXES for path in it.iterdir())]


def csv_candidates(folder: Path) -> Iterator[Path]:
    """The files that may hold a CSV: those named like one, then those that mention the kind."""
    paths = sorted(filter(Path.is_file, folder.glob("[!.]*")))
    named = [path for path in paths if CSV_KIND.lower() in path.name.lower()]
    yield from named
    yield from (it for it in paths if it not in named and CSV_KIND in _text(it, _MAX_CSV_BYTES))


def _text(path: Path, limit: int) -> str:
    """A file's text for searching, or nothing if the file has more than `limit` bytes."""
    data = files.read(path) if path.stat().st_size <= limit else b""
    try:
        return yamlio.decode(data, file=str(path))
    except InputError:
        return data.decode(errors="replace")  # if it matches, loading it reports the bad byte


def _subfolders(path: Path) -> list[Path]:
    return sorted(child for child in path.glob("[!.]*") if child.is_dir())


def _named_as_version(path: Path) -> bool:
    return re.match(r"v?[0-9]+\.[0-9]", path.name) is not None


def _is_whole_bundle(path: Path) -> bool:
    return (path / "manifests").is_dir() and (path / "metadata").is_dir()


def _is_package(path: Path) -> bool:
    if any(map(is_bundle, _subfolders(path))):
        return True
    try:
        return package_file(path) is not None
    except InputError:
        return True  # a broken package file must not hide the other packages


def _of_one_package(bundles: list[Path]) -> bool:
    """Whether sibling bundles are versions of one operator, rather than one each of several."""
    names = {read_metadata(bundle / "metadata", Problems()).package for bundle in bundles}
    return len(names - {""}) <= 1
