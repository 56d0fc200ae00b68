"""From what a user names, a folder or an image, to bundle folders on this machine."""

from dataclasses import replace
from pathlib import Path

from olmkit.bundle import legacy
from olmkit.bundle.load import is_bundle, is_legacy_version
from olmkit.findings import Finding
from olmkit.oci.options import RegistryOptions


def local_folder(reference: str | Path, registry: RegistryOptions | None) -> Path:
    """The folder itself, or an image's folder in the cache. It blocks while it pulls."""
    if Path(reference).exists():
        return Path(reference)
    from olmkit.catalog.load.sources import locate

    return locate([str(reference)], registry)[0]


def relocated(finding: Finding, folder: Path, reference: str | Path) -> Finding:
    """A finding whose file is named by its image, and not by where the cache keeps that."""
    if folder == Path(reference) or not (finding.file and finding.file.startswith(str(folder))):
        return finding
    return replace(finding, file=f"{reference}{finding.file.removeprefix(str(folder))}")


def bundle_folders(path: Path) -> list[Path]:
    """Every version under a bundle, a package or a folder of packages, readable or not."""
    if (path / "metadata").is_dir() or is_legacy_version(path):
        return [path]
    from olmkit.bundle.discover import find_packages

    folders = []
    for package in find_packages(path):
        versions = [child for child in sorted(package.glob("[!.]*")) if is_bundle(child)]
        if not versions and not is_bundle(package):
            versions = legacy.version_folders(package)
        folders += versions or [package]
    return folders
