"""The bundles of a catalog as folders, which the steps can read like any other bundle.

The manifests come from a bundle's image or inline objects. Its channels, edges and properties are
the catalog's, whatever its own files say.
"""

import asyncio
import json
import re
import shutil
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from tempfile import mkdtemp
from typing import NamedTuple

from olmkit import files
from olmkit.api.graph import Entry
from olmkit.api.v1 import Olm
from olmkit.bundle import model
from olmkit.bundle.image import pull_package
from olmkit.bundle.load import load_csv
from olmkit.bundle.metadata import read_metadata
from olmkit.bundle.package import Release
from olmkit.bundle.problems import Problems
from olmkit.catalog import schemas
from olmkit.catalog.model import Catalog, CatalogBundle
from olmkit.catalog.render.blobs import annotated_properties
from olmkit.catalog.validate.images import Use, image_findings
from olmkit.catalog.validate.report import (
    mistakes_in,
    require_valid,
    upstream_findings,
    validate_catalog,
)
from olmkit.catalog.validate.rules import bundle_violations
from olmkit.errors import InputError, OlmkitError
from olmkit.findings import Finding, abridged, location
from olmkit.lint.report import relocated
from olmkit.objects import Object
from olmkit.oci.failures import NotFoundError, RegistryError, UnreachableError
from olmkit.oci.reference import Reference
from olmkit.oci.registry import Registries
from olmkit.testing.inputs.listings import Listing

# Rendering a bundle makes these properties again, from its manifests.
_DERIVED = (schemas.OBJECT, schemas.CSV_METADATA, "olm.package", "olm.gvk")


class _Place(NamedTuple):
    """A line of the catalog and, if that line names an image, a file in the image."""

    file: str
    line: int
    in_image: str = ""


@dataclass(slots=True)
class ListedBundles:
    """Those that one test needs."""

    listing: Listing
    scratch: Path
    unreachable: dict[str, RegistryError]
    """By host, and shared by all tests, so that a registry that is down costs one timeout."""
    bundles: dict[str, CatalogBundle] = field(default_factory=dict)
    unreadable: dict[str, OlmkitError] = field(default_factory=dict)
    _unpulled: dict[str, RegistryError] = field(default_factory=dict)
    """Why the inline objects of a bundle stand in for its image."""
    _folders: dict[Path, str] = field(default_factory=dict)

    async def fetch(self, registries: Registries, listed: CatalogBundle) -> Release:
        """A bundle that cannot be read is noted in `unreadable`, and its folder stays empty."""
        assert listed.version
        folder, package = Path(mkdtemp(dir=self.scratch)), self.listing.package
        self.bundles[listed.name], self._folders[folder] = listed, listed.name
        channels = tuple(name for name in package.channels if self.entry(listed.name, name))
        release = Release(folder, listed.version, Entry(listed.name), "", package.name, channels)
        try:
            _require_manifests(listed)
            pulled = await self._pull(registries, listed)
            await asyncio.to_thread(self._write, listed, release, pulled)
        except OlmkitError as error:
            error.findings = tuple(self._at_bundle(it, listed) for it in error.findings)
            self.unreadable[listed.name] = error
        return release

    def entry(self, name: str, channel: str) -> Entry | None:
        entries = self.listing.package.channels[channel].entries
        return next((entry for entry in entries if entry.name == name), None)

    def findings(self, olm: Olm) -> Iterator[Finding]:
        """What `olmkit catalog validate` finds in the package, and the images that are untested."""
        listing = self.listing
        documents = listing.catalog.documents
        own = Catalog(it for it in documents if schemas.package_of(it.value) == listing.name)
        yield from validate_catalog(own)
        # Only v0 has InstallPlans, whose size is limited.
        yield from (
            it for it in upstream_findings(own) if olm == "v0" or it.id != "bundle-too-large"
        )
        yield from mistakes_in(own)
        yield from self._about_unpulled()

    def _about_unpulled(self) -> Iterator[Finding]:
        """An error for each absent image, and a warning for each registry that does not say."""
        uses = [Use.of(self.bundles[it], self.bundles[it].image) for it in sorted(self._unpulled)]
        failures = {use.image: self._unpulled[use.bundle] for use in uses}
        unknown: dict[str, list[Use]] = {}
        for use in uses:
            if isinstance(failures[use.image], NotFoundError):
                (found,) = image_findings([use], failures)
                advice = "To test the inline manifests before that, pass --ignore image-not-found."
                yield replace(found, fix=[*found.fix, advice])
            else:
                unknown.setdefault(Reference.parse(use.image).host, []).append(use)
        for host, group in unknown.items():
            first, names = group[0], ", ".join(abridged(use.bundle for use in group))
            error = failures[first.image]
            yield Finding(
                "bundle-image-untested",
                "warning",  # the users may well reach that registry, or have a login for it
                f"the inline manifests of {names} were tested, because nothing could be pulled "
                f"from {host}; OLM installs from the bundle's image",
                evidence=[str(error)],
                fix=error.findings[0].fix if error.findings else (),
                file=first.file or None,
                line=first.line or None,
            )

    def locate(self, finding: Finding) -> Finding:
        """Point a finding at the catalog, in place of a temporary file."""
        temporary = re.escape(str(self.scratch)) + r"[^\s:,]*"
        evidence = [re.sub(temporary, self._named, line) for line in finding.evidence]
        if place := self._place(Path(finding.file or ""), finding.line):
            evidence += [f"in {place.in_image}"] if place.in_image else []
            finding = replace(finding, file=place.file or None, line=place.line or None)
        finding, root = replace(finding, evidence=evidence), self.listing.pulled_to
        return relocated(finding, root, self.listing.reference) if root else finding

    def _named(self, temporary: re.Match[str]) -> str:
        if not (place := self._place(Path(temporary[0]), None)):
            return temporary[0]
        return place.in_image or location(Path(place.file).name, place.line)

    def _place(self, file: Path, line: int | None) -> _Place | None:
        """Where a temporary file came from. None for any other file."""
        if not (folder := next((it for it in (file, *file.parents) if it in self._folders), None)):
            return None
        listed, inside = self.bundles[self._folders[folder]], file.relative_to(folder)
        document = listed.document
        if inside.stem == "properties":
            return _Place(document.file, document.line_of("properties"))
        if self._is_pulled(listed):
            line = line if inside.parts[:1] == ("manifests",) else None
            in_image = location(f"{listed.image}/{inside}", line)
            return _Place(document.file, document.line_of("image"), in_image)
        path = ("properties", int(inside.stem)) if inside.stem.isdecimal() else ()
        return _Place(document.file, document.line_of(*path))

    def _is_pulled(self, listed: CatalogBundle) -> bool:
        return bool(listed.image) and listed.name not in self._unpulled

    async def _pull(self, registries: Registries, listed: CatalogBundle) -> Path | None:
        """OLM prefers the image to inline objects, which may be only a part of the bundle."""
        if not listed.image:
            return None
        host = registries.options.mirrored(Reference.parse(listed.image)).host
        has_objects = bool(listed.values(schemas.OBJECT))
        if has_objects and host in self.unreachable:
            self._unpulled[listed.name] = self.unreachable[host]
            return None
        try:
            return (await pull_package(registries, listed.image)).newest().path
        except RegistryError as error:
            if not has_objects:
                raise
            if isinstance(error, UnreachableError):
                self.unreachable[host] = error
            self._unpulled[listed.name] = error
            return None

    def _write(self, listed: CatalogBundle, release: Release, pulled: Path | None) -> None:
        folder, annotations = release.path, dict(model.REGISTRY_V1)
        if pulled:
            shutil.copytree(pulled / "manifests", folder / "manifests")
            own = read_metadata(pulled / "metadata", Problems()).annotations
            annotations |= own.value if own else {}
        else:
            indexes = (
                i for i, it in enumerate(listed.properties) if it.get("type") == schemas.OBJECT
            )
            for index, manifest in zip(indexes, listed.manifests(), strict=True):
                files.write(folder / "manifests" / f"{index}.yaml", manifest)
        csv, version = load_csv(folder / "manifests")
        name = Entry.of_csv(csv.value).name
        if name != listed.name or replace(version, build="") != replace(release.version, build=""):
            message = (
                f"the catalog lists {listed.name} at version {release.version}, but its "
                f"{'image holds' if pulled else 'manifests hold'} {name} at version {version}"
            )
            remedy = "Name the right image, or render the bundle again."
            raise InputError(
                message, findings=[Finding("catalog-invalid", "error", message, fix=remedy)]
            )
        annotations.pop(model.DEFAULT_CHANNEL, None)
        annotations[model.PACKAGE] = listed.package
        annotations[model.CHANNELS] = ",".join(release.channels or self.listing.channels)
        annotated = annotated_properties(csv.value) or ()
        properties = [it for it in listed.properties if it not in annotated]
        write_metadata(folder, annotations, properties)

    def _at_bundle(self, finding: Finding, listed: CatalogBundle) -> Finding:
        document = listed.document
        if finding.file:
            return finding
        return replace(finding, file=document.file or None, line=document.line_of("image") or None)


def faults_outside(catalog: Catalog, chosen: Collection[str]) -> list[Finding]:
    """A warning if a package that gets no test keeps opm from serving those that do."""
    others = (it for it in catalog.documents if schemas.package_of(it.value) not in chosen)
    try:
        require_valid(Catalog(others))
    except OlmkitError as error:
        return [
            Finding(
                "catalog-invalid",
                "warning",
                "opm refuses the whole catalog, because of a package that is not under test",
                evidence=abridged(it.message for it in error.findings),
                fix="Run `olmkit catalog validate`, and correct what it finds.",
                file=error.findings[0].file,
                line=error.findings[0].line,
            )
        ]
    return []


def _require_manifests(listed: CatalogBundle) -> None:
    """Refuse a bundle with no usable image or inline objects, in the words of validation."""
    document = listed.document
    for violation in bundle_violations(listed):
        if violation.path == ("image",):
            raise InputError.of(violation.at(document.file, document.line_of("image")))


def write_metadata(folder: Path, annotations: Object, properties: Sequence[Object]) -> None:
    declared = [it for it in properties if it.get("type") not in _DERIVED]
    for name, content in ("annotations", annotations), ("properties", declared):
        files.write(folder / "metadata" / f"{name}.yaml", json.dumps({name: content}).encode())
