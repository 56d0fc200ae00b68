"""Finding packages under a path, in either format, while reading as little as possible."""

import re
from collections.abc import Callable, Iterable
from pathlib import Path

from olmkit import yamlio
from olmkit.bundle import legacy
from olmkit.bundle.edges import MODES
from olmkit.bundle.load import is_bundle, is_legacy_version, load_bundle, load_csv, require_folder
from olmkit.bundle.metadata import read_metadata
from olmkit.bundle.model import Metadata
from olmkit.bundle.package import Package, Release
from olmkit.bundle.problems import Problems
from olmkit.errors import InputError
from olmkit.objects import dig
from olmkit.yamlio import Document

_EXPECTED = (
    "expected a bundle (manifests/ and metadata/), a package (a folder for each version), "
    "or a folder of packages"
)


def find_packages(path: Path) -> list[Path]:
    """The paths for `load_package`: `path` if it is a bundle or a package, else those in it."""
    require_folder(path)
    if found := operators_in(path):
        return found
    if is_bundle(path.resolve().parent):
        raise InputError("only a part of a bundle; name the folder above it", file=path)
    raise InputError(f"no operator here: {_EXPECTED}", file=path)


def operators_in(path: Path) -> list[Path]:
    """As `find_packages`, but empty for a folder that holds something else."""
    if _is_whole_bundle(path):
        return [path]
    children = _subfolders(path)
    if is_bundle(path / "bundle") and _is_project(path, children):
        return [path / "bundle"]
    bundles = [child for child in children if is_bundle(child)]
    if any(map(_named_as_version, bundles)) or legacy.package_file(path):
        return [path]
    packages = [child for child in children if child not in bundles and _is_package(child)]
    if bundles and not packages and _of_one_package(bundles):
        return [path]
    if bundles or packages:
        return sorted(bundles + packages)
    return [path] if is_bundle(path) or is_legacy_version(path) else []


def load_package(path: Path) -> Package:
    """A package folder, or a lone bundle as a package of one. Only CSVs and metadata are parsed."""
    require_folder(path)
    unreadable: dict[Path, InputError] = {}
    bundles = [] if _is_whole_bundle(path) else list(filter(is_bundle, _subfolders(path)))
    if bundles:
        # A version that is laid out wrongly must not go unnoticed.
        others = filter(_named_as_version, legacy.version_folders(path))
        releases = _read_each(sorted({*bundles, *others}), _read_release, unreadable)
    elif not is_bundle(path) and (document := legacy.package_file(path)):
        releases = _read_legacy(path, document, unreadable)
    elif is_legacy_version(path):
        bundle = load_bundle(path)
        releases = [Release.of(path, bundle.csv, bundle.version, bundle.metadata)]
    else:
        releases = [_read_release(path)]
    if not releases:
        raise next(iter(unreadable.values()), InputError(f"no versions: {_EXPECTED}", file=path))
    return assemble(path, releases, update_graph(path), unreadable)


def assemble(
    path: Path, releases: Iterable[Release], mode: str, unreadable: dict[Path, InputError]
) -> Package:
    """The newest release's package. Strays and repeats are added to `unreadable`."""
    ranked = sorted(releases, key=lambda release: release.rank)
    name = ranked[-1].package
    kept: dict[str, Release] = {}
    for release in ranked:
        if release.package != name:
            cause = f"belongs to package {release.package}, but the newest version to {name}"
        elif (first := kept.setdefault(release.name, release)) is not release:
            cause = f"its ClusterServiceVersion is {release.name}, as is the one in {first.path}"
        else:
            continue
        unreadable[release.path] = InputError(cause, file=release.path)
    return Package(name, path, tuple(kept.values()), mode, unreadable)


def update_graph(path: Path) -> str:
    """The mode that the package's ci.yaml sets."""
    found = [file for file in (path / "ci.yaml", path / "ci.yml") if file.is_file()]
    documents = yamlio.load(found[0]) if found else []
    setting = dig(documents[0].value, "updateGraph") if documents else None
    mode = "replaces" if setting is None else str(setting).removesuffix("-mode")
    if mode not in MODES:
        cause = f"updateGraph is {setting!r}, not replaces-mode, semver-mode or semver-skippatch"
        raise documents[0].error(cause, "updateGraph")
    return mode


def _read_each(
    folders: list[Path], read: Callable[[Path], Release], unreadable: dict[Path, InputError]
) -> list[Release]:
    results = []
    for folder in folders:
        try:
            results.append(read(folder))
        except InputError as error:
            unreadable[folder] = error
    return results


def _read_release(folder: Path) -> Release:
    problems = Problems()
    csv, version = load_csv(folder / "manifests")
    metadata = read_metadata(folder / "metadata", problems)
    problems.check()
    return Release.of(folder, csv.value, version, metadata)


def _read_legacy(
    path: Path, package: Document, unreadable: dict[Path, InputError]
) -> list[Release]:
    def read(folder: Path) -> Release:
        csv, version = load_csv(folder)
        return Release.of(folder, csv.value, version, Metadata())

    found = _read_each(legacy.version_folders(path), read, unreadable)
    try:
        metadata = legacy.metadata_by_name(package, [release.entry for release in found])
    except InputError as error:
        # A `currentCSV` that seems absent is most likely in the folder that cannot be read.
        raise next(iter(unreadable.values()), error) from None
    return [release.described_by(metadata[release.name]) for release in found]


def _subfolders(path: Path) -> list[Path]:
    return sorted(child for child in path.glob("[!.]*") if child.is_dir())


def _named_as_version(path: Path) -> bool:
    return re.match(r"v?[0-9]+\.[0-9]", path.name) is not None


def _is_whole_bundle(path: Path) -> bool:
    return (path / "manifests").is_dir() and (path / "metadata").is_dir()


def _is_project(path: Path, children: list[Path]) -> bool:
    """An operator's source tree, where `config/manifests` only looks like a bundle."""
    return [child for child in children if _is_whole_bundle(child)] == [path / "bundle"]


def _is_package(path: Path) -> bool:
    if any(map(is_bundle, _subfolders(path))):
        return True
    try:
        return legacy.package_file(path) is not None
    except InputError:
        return True  # a broken one, which must not hide its siblings


def _of_one_package(bundles: list[Path]) -> bool:
    """Whether sibling bundles are versions of one operator, rather than one each of several."""
    names = {read_metadata(bundle / "metadata", Problems()).package for bundle in bundles}
    return len(names - {""}) <= 1
