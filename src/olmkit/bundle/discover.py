"""Finding packages under a path, in either format, while reading as little as possible."""

from dataclasses import replace
from pathlib import Path

from olmkit import yamlio
from olmkit.bundle import legacy
from olmkit.bundle.edges import MODES, Release
from olmkit.bundle.load import is_bundle, load_csv, require_folder
from olmkit.bundle.metadata import read_metadata
from olmkit.bundle.model import Entry, Metadata
from olmkit.bundle.package import Package
from olmkit.bundle.problems import Problems
from olmkit.errors import InputError
from olmkit.objects import dig

_EXPECTED = (
    "expected a bundle (manifests/ and metadata/), a package (a folder for each version), "
    "or a folder of packages"
)


def find_packages(path: Path) -> list[Path]:
    """The paths for `load_package`: `path` if it is a bundle or a package, else those in it."""
    require_folder(path)
    if _is_whole_bundle(path):
        return [path]
    children = _subfolders(path)
    if is_bundle(path / "bundle") and _is_project(path, children):
        return [path / "bundle"]
    bundles = [child for child in children if is_bundle(child)]
    packages = [child for child in children if child not in bundles and _is_package(child)]
    if legacy.package_file(path) or (bundles and not packages and _of_one_package(bundles)):
        return [path]
    if bundles or packages:
        return sorted(bundles + packages)
    if is_bundle(path):
        return [path]
    raise InputError(f"no operator here: {_EXPECTED}", file=path)


def load_package(path: Path) -> Package:
    """A package folder, or a lone bundle as a package of one. Only CSVs and metadata are parsed."""
    require_folder(path)
    bundles = [] if _is_whole_bundle(path) else list(filter(is_bundle, _subfolders(path)))
    document = None if bundles or is_bundle(path) else legacy.package_file(path)
    folders = legacy.version_folders(path) if document else bundles or [path]
    releases, names, unreadable = [], {}, {}
    for folder in folders:
        try:
            release, name = _read_release(folder, has_metadata=document is None)
            releases.append(release)
            names[folder] = name
        except InputError as error:
            unreadable[folder] = error
    if not releases:
        raise next(iter(unreadable.values()), InputError(f"no versions: {_EXPECTED}", file=path))
    releases.sort(key=lambda release: (release.version, release.version.build, release.name))
    if document:
        name, releases = legacy.assign_channels(document, releases, unreadable)
    else:
        name = names[releases[-1].path]
    _set_aside_strays(name, releases, names, unreadable)
    kept = tuple(release for release in releases if release.path not in unreadable)
    return Package(name, path, kept, update_graph(path), unreadable)


def update_graph(path: Path) -> str:
    """The mode that the package's ci.yaml sets."""
    found = (file for file in (path / "ci.yaml", path / "ci.yml") if file.is_file())
    documents = yamlio.load(file) if (file := next(found, None)) else []
    setting = dig(documents[0].value, "updateGraph") if documents else None
    mode = "replaces" if setting is None else str(setting).removesuffix("-mode")
    if mode not in MODES:
        cause = f"updateGraph is {setting!r}, not replaces-mode, semver-mode or semver-skippatch"
        raise documents[0].error(cause, "updateGraph")
    return mode


def _read_release(folder: Path, *, has_metadata: bool) -> tuple[Release, str]:
    """A release, and the package that it claims."""
    csv, version = load_csv(folder / "manifests" if has_metadata else folder)
    problems = Problems()
    metadata = read_metadata(folder / "metadata", problems) if has_metadata else Metadata()
    if problems.fatal:
        raise problems.error()
    release = Release(folder, version, Entry.of_csv(csv.value), metadata.channels)
    return replace(release, default_channel=metadata.default_channel), metadata.package


def _set_aside_strays(
    name: str, releases: list[Release], names: dict[Path, str], unreadable: dict[Path, InputError]
) -> None:
    """Mark the folders of another package, and those that repeat a CSV's name."""
    seen: dict[str, Path] = {}
    for release in reversed(releases):
        if names[release.path] not in ("", name):
            cause = f"belongs to package {names[release.path]}, but the newest version to {name}"
        elif (first := seen.setdefault(release.name, release.path)) != release.path:
            cause = f"its ClusterServiceVersion has the same name as {first.name}'s: {release.name}"
        else:
            continue
        unreadable[release.path] = InputError(cause, file=release.path)


def _subfolders(path: Path) -> list[Path]:
    return sorted(child for child in path.glob("[!.]*") if child.is_dir())


def _is_whole_bundle(path: Path) -> bool:
    return (path / "manifests").is_dir() and (path / "metadata").is_dir()


def _is_project(path: Path, children: list[Path]) -> bool:
    """An operator's source tree, where `config/manifests` only looks like a bundle."""
    return [child for child in children if _is_whole_bundle(child)] == [path / "bundle"]


def _is_package(path: Path) -> bool:
    if (path / "ci.yaml").is_file() or any(map(is_bundle, _subfolders(path))):
        return True
    try:
        return legacy.package_file(path) is not None
    except InputError:
        return True  # a broken one, which must not hide its siblings


def _of_one_package(bundles: list[Path]) -> bool:
    """Whether sibling bundles are versions of one operator, rather than one each of several."""
    if any(bundle.name.removeprefix("v")[:1].isdigit() for bundle in bundles):
        return True
    names = {read_metadata(bundle / "metadata", Problems()).package for bundle in bundles}
    return len(names - {""}) <= 1
