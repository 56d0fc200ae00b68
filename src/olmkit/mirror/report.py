"""What `olmkit mirror` returns."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

from olmkit.findings import Finding, has_errors
from olmkit.results import Result

if TYPE_CHECKING:
    from olmkit.mirror.filter import Addition


@dataclass(frozen=True, slots=True)
class MirroredImage(Result):
    source: str
    target: str
    digest: str
    copied: bool
    """False if the destination had it already."""


@dataclass(frozen=True, slots=True)
class CatalogReport(MirroredImage):
    name: str | None
    """The name of its CatalogSource and of its ClusterCatalog. A folder has neither."""
    packages: Sequence[str]
    added: Sequence["Addition"]
    changes: Sequence[str]


@dataclass(frozen=True, slots=True)
class Report(Result):
    JSON_KEYS = (
        "passed catalog images catalogs dryRun size newSize blocked olm mirrors files findings"
    )

    destination: str
    dry_run: bool
    catalogs: Sequence[CatalogReport]
    images: Sequence[MirroredImage]
    """Those that the destination now has, or would have, apart from the catalogs."""
    size: int | None
    """Their bytes, with the catalogs'. It is None if a real run found them all there."""
    new_size: int
    """The bytes that the destination lacked."""
    blocked: Sequence[str]
    olm: Mapping[str, Path]
    """For each release of OLM, the folder with its manifests."""
    mirrors: Mapping[str, str]
    """For each source registry, the prefix below which a registry now has its images."""
    files: Sequence[Path]
    findings: Sequence[Finding]

    @property
    def passed(self) -> bool:
        return not has_errors(self.findings)

    @property
    def catalog(self) -> str | None:
        """The first catalog's image in the mirror."""
        return self.catalogs[0].target if self.catalogs else None
