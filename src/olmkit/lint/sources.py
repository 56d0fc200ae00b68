"""From what a user names, a folder or an image, to bundle folders on this machine."""

from dataclasses import replace
from pathlib import Path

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
