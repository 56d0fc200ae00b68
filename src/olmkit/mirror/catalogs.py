"""The catalog that a mirror gets: the source as it is, or a part of it in an image of its own."""

import asyncio
import os
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import TYPE_CHECKING

from olmkit.bundle.model import PACKAGE
from olmkit.catalog.image import CONFIGS_LABEL, DATABASE_LABEL, opm_image
from olmkit.catalog.load.sources import fetch_catalog, is_image, pull_catalog
from olmkit.catalog.model import Catalog
from olmkit.errors import InputError, OlmkitError
from olmkit.findings import Finding, abridged
from olmkit.mirror.catalog_image import FILTERED_LABEL, Base, has_command
from olmkit.mirror.imageset import CatalogRequest
from olmkit.mirror.selection import Selection
from olmkit.oci import image as images
from olmkit.oci.copying import Copy
from olmkit.oci.failures import NotFoundError, RegistryError
from olmkit.oci.reference import Reference
from olmkit.oci.registry import Registries

if TYPE_CHECKING:
    from olmkit.mirror.filter import Filtered

_OPM_SECONDS = 10
"""How long the default opm image's registry may be silent, as it is behind many firewalls."""


@dataclass(frozen=True, slots=True)
class SourceCatalog:
    request: CatalogRequest
    name: Reference
    """Its name in a mirror's folder."""
    catalog: Catalog
    image: images.Image | None
    """Its image, if that holds a file-based catalog."""


@dataclass(slots=True)
class MirroredCatalog:
    source: SourceCatalog
    catalog: Catalog
    copy: Copy
    folder_to_extract: str = ""
    """Where the catalog is in an image that has no server of its own."""
    filtered: "Filtered | None" = None
    findings: list[Finding] = field(default_factory=list)


async def read_catalog(
    registries: Registries, request: CatalogRequest, name: Reference, location: str
) -> SourceCatalog:
    """`location` is the request's source, or its name in the folder that `registries` reads."""
    if not is_image(location):
        return SourceCatalog(request, name, await fetch_catalog(registries, location), None)
    image = await images.inspect(registries, location)
    # From here on the digest is used, since the tag may move.
    image = replace(image, reference=image.reference.pinned(image.digest))
    is_file_based = CONFIGS_LABEL in image.labels and DATABASE_LABEL not in image.labels
    is_bundle = PACKAGE in image.labels and not image.labels.keys() & {
        CONFIGS_LABEL,
        DATABASE_LABEL,
    }
    if is_bundle and not request.repository:  # the bundle's image keeps its own name
        name = replace(name, repository=f"{name.repository}-catalog")
    catalog = await pull_catalog(registries, str(image.reference) if is_file_based else location)
    return SourceCatalog(request, name, catalog, image if is_file_based else None)


@dataclass(frozen=True, slots=True)
class CatalogMaker:
    source: Registries
    destination: Registries
    scratch: Path
    base_image: str | None
    replaces: bool
    """Whether what the destination's catalog holds may be dropped."""

    async def make(self, source: SourceCatalog, target: Reference) -> MirroredCatalog:
        """Decide the catalog and build its image. Nothing is written to the destination."""
        selections = source.request.selections
        if source.request.heads_only:
            selections = [*selections, *map(Selection, source.catalog.packages)]
        filtered = None
        if selections:
            from olmkit.mirror.filter import filter_catalog  # the resolver is slow to import

            filtered = filter_catalog(source.catalog, selections)
        made = await self._with_image(source, filtered, target)
        there = "" if self.replaces else await self.destination.find_digest(target)
        if there not in ("", made.copy.digest):
            made = await self._after(target.pinned(there), made, selections)
        made.copy.replaces = None if self.replaces else there
        return made

    async def _after(
        self, there: Reference, made: MirroredCatalog, selections: Sequence[Selection]
    ) -> MirroredCatalog:
        """The catalog that takes the place of another. A whole one is the publisher's last word."""
        from olmkit.mirror.merging import dropped, merge

        source, target = made.source, made.copy.target
        earlier = await self._earlier(target, there)
        is_whole = not (source.image and FILTERED_LABEL in source.image.labels)
        if (made.filtered or not is_whole) and dropped(earlier, made.catalog):
            merged = merge(
                source.catalog, made.catalog, earlier, selections, is_source_whole=is_whole
            )
            if first := made.filtered:
                merged = replace(merged, added=[*dict.fromkeys([*first.added, *merged.added])])
            made = await self._with_image(source, merged, target)
        if lost := dropped(earlier, made.catalog):
            message = f"{target} no longer offers some versions, which its source does not have"
            fix = f"Their images stay in the mirror, and so does the earlier catalog, as {there}."
            finding = Finding("mirror-drops-content", "warning", message, None, abridged(lost), fix)
            made.findings.append(finding)
        return made

    async def _earlier(self, target: Reference, there: Reference) -> Catalog:
        evidence = []
        try:
            labels = (await images.inspect(self.destination, str(there))).labels
            if labels.keys() & {CONFIGS_LABEL, DATABASE_LABEL}:
                return await pull_catalog(self.destination, str(there))
        except (InputError, NotFoundError) as error:
            evidence.append(str(error))
        what = "a catalog that cannot be read" if evidence else "an image that is not a catalog"
        message = f"{target} already names {what}, so nothing was copied"
        fix = "Mirror to another destination, or pass --replace."
        raise OlmkitError.of(Finding("tag-in-use", "error", message, None, evidence, fix))

    async def _with_image(
        self, source: SourceCatalog, filtered: "Filtered | None", target: Reference
    ) -> MirroredCatalog:
        if (image := source.image) and not filtered and not self.base_image:
            copy = Copy(image.reference, target, digest=image.digest)
            folder = "" if has_command(image) else image.labels[CONFIGS_LABEL]
            return MirroredCatalog(source, source.catalog, copy, folder)
        from olmkit.catalog.validate.report import require_valid

        catalog = filtered.catalog if filtered else require_valid(source.catalog)
        base, findings = await self._base(source)
        is_filtered = bool(filtered or (image and FILTERED_LABEL in image.labels))
        parts = await base.build(catalog, self.scratch, is_filtered=is_filtered)
        copy = Copy(base.reference or target, target, parts, parts.digest)
        folder = "" if base.has_server else base.folder
        findings += filtered.findings if filtered else ()
        return MirroredCatalog(source, catalog, copy, folder, filtered, findings)

    async def _base(self, source: SourceCatalog) -> tuple[Base, list[Finding]]:
        """A catalog's own image has the opm that its publisher chose, and is within reach."""
        if self.base_image == "scratch":
            return Base(None), []
        if source.image and not self.base_image:
            return await Base.read(self.source, source.image.reference), []
        reference = Reference.parse(self.base_image or opm_image())
        if self.base_image or os.environ.get("OLMKIT_OPM_IMAGE"):
            return await Base.read(self.source, reference), []
        try:
            await asyncio.wait_for(self.source.get_manifest(reference), _OPM_SECONDS)
            return await Base.read(self.source, reference), []
        except (RegistryError, TimeoutError) as error:
            cause = str(error) or f"{reference}: no answer in {_OPM_SECONDS} seconds"
        message = "the opm image cannot be pulled, so the catalog's image holds only its files"
        fix = "Name a copy of opm with --base-image, or pass --base-image scratch."
        return Base(None), [Finding("mirror-no-opm", "warning", message, None, [cause], fix)]


def narrowed(
    sources: Sequence[SourceCatalog], selections: Sequence[Selection]
) -> list[SourceCatalog]:
    """Give each selection to the catalogs that have its package. The others are left out."""
    if not sources:
        raise InputError("--package needs a catalog to choose from")
    for selection in selections:
        if not any(selection.package in it.catalog.packages for it in sources):
            sources[0].catalog.package(selection.package)  # raises, with a suggestion
    shares = ((it, [s for s in selections if s.package in it.catalog.packages]) for it in sources)
    return [replace(it, request=replace(it.request, selections=own)) for it, own in shares if own]
