"""What `bundle validate` and `bundle diff` share: their result, and reading a reference."""

from collections.abc import Collection, Iterable
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Self

from olmkit.errors import InputError
from olmkit.findings import Finding, by_severity, fails, location
from olmkit.objects import Object
from olmkit.oci.options import RegistryOptions
from olmkit.results import Result


@dataclass(frozen=True, slots=True)
class Report(Result):
    passed: bool
    findings: tuple[Finding, ...]
    bundles: tuple[str, ...]
    """The folders and images that were examined."""

    @classmethod
    def of(
        cls,
        findings: Iterable[Finding],
        bundles: Iterable[str],
        *,
        ignore: Collection[str] = (),
        strict: bool = False,
    ) -> Self:
        """`ignore` drops findings by id. With `strict` a warning fails too."""
        kept = by_severity(finding for finding in findings if finding.id not in ignore)
        return cls(not fails(kept, strict=strict), tuple(kept), tuple(bundles))

    def to_sdk_json(self) -> Object:
        """In operator-sdk's `json-alpha1` shape."""
        outputs = [{"type": item.severity, "message": _one_line(item)} for item in self.findings]
        return {"passed": self.passed, "outputs": outputs}


def _one_line(finding: Finding) -> str:
    parts = (finding.severity.title(), location(finding.file, finding.line), finding.message)
    return f"{': '.join(filter(None, parts))} ({finding.id})"


def local_folder(
    reference: str | Path, registry: RegistryOptions | None
) -> tuple[Path, dict[str, str] | None]:
    """The folder itself, or an image's folder in the cache and its labels. It blocks to pull."""
    if Path(reference).exists():
        return Path(reference), None
    import asyncio

    from olmkit.bundle.image import pull_files
    from olmkit.catalog.load.sources import is_image
    from olmkit.oci.registry import Registries

    async def pull() -> tuple[Path, dict[str, str]]:
        async with Registries(registry or RegistryOptions()) as registries:
            return await pull_files(registries, str(reference))

    if not is_image(str(reference)):
        raise InputError("no such file or folder", file=reference)
    return asyncio.run(pull())


def relocated(finding: Finding, folder: Path, reference: str | Path) -> Finding:
    """Name a pulled bundle's file by its image, rather than by its path in the cache."""
    if folder == Path(reference) or not (finding.file and finding.file.startswith(str(folder))):
        return finding
    return replace(finding, file=f"{reference}{finding.file.removeprefix(str(folder))}")
