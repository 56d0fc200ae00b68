"""Catalogs that a command names: which of their packages and versions get a test."""

import asyncio
import re
from collections.abc import Collection, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path

from olmkit import files, yamlio
from olmkit.api.v1 import Olm
from olmkit.catalog import schemas
from olmkit.catalog.load import legacy, sources
from olmkit.catalog.load.folder import MAX_FILE_BYTES, catalog_files
from olmkit.catalog.model import Catalog, CatalogBundle, CatalogPackage, suggest
from olmkit.errors import InputError, OlmkitError
from olmkit.findings import abridged
from olmkit.testing.inputs.edges import Approach, head_of
from olmkit.testing.options import EVERY_VERSION, Options

_SCHEMA = re.compile(r"""\bschema["']?\s*:\s*["']?olm\.""", re.IGNORECASE)


@dataclass(frozen=True, slots=True)
class Listing:
    """A package in a catalog and, once `tests` has chosen them, a version and its channels."""

    catalog: Catalog
    name: str
    reference: str
    """The catalog, as the user named it."""
    pulled_to: Path | None = None
    """Where the catalog's files are, if it is an image."""
    target: str | None = None
    channels: tuple[str, ...] = ()
    has_siblings: bool = False
    """Whether other channels of the package get a test of their own."""

    @property
    def package(self) -> CatalogPackage:
        return self.catalog.packages[self.name]

    @property
    def folders(self) -> set[Path]:
        """Those that hold the package's files."""
        own = (it for it in self.catalog.documents if schemas.package_of(it.value) == self.name)
        return {Path(document.file).parent for document in own}

    def tests(self, options: Options, olm: Olm, origin: str | None) -> list["Listing"]:
        """One for each different head of the package's channels, the lowest head first."""
        package = self.package
        names = [it for it in package.channels if not options.channels or it in options.channels]
        names.sort(key=lambda name: (name != package.default_channel, name))
        heads = {name: head for name in names if (head := head_of(package, name, olm))}
        heads = {name: head for name, head in heads.items() if head in package.versions}
        if options.version:
            heads = self._having(options.version, names)
        if origin not in (None, EVERY_VERSION) and not options.channels and heads:
            chosen = max(heads, key=lambda it: self._fitness(str(origin), it, heads[it], olm))
            heads = {name: head for name, head in heads.items() if head == heads[chosen]}
        targets = sorted(set(heads.values()), key=lambda name: (package.versions[name], name))
        return [
            replace(
                self,
                target=target,
                channels=tuple(name for name in heads if heads[name] == target),
                has_siblings=len(targets) > 1,
            )
            for target in targets
        ] or [self]

    def _having(self, version: str, channels: Sequence[str]) -> dict[str, str]:
        package = self.package
        if not (bundle := find_bundle(package, version)):
            known = ", ".join(abridged(map(str, sorted(package.versions.values())[::-1]), 20))
            raise InputError(f"{self.name} has no version {version}; it has {known}")
        listing = (it for it in channels if bundle.name in _members(package, it))
        if not (found := dict.fromkeys(listing, bundle.name)):
            raise InputError(f"{bundle.name} is not in channel {' or '.join(channels)}")
        return found

    def _fitness(self, origin: str, channel: str, head: str, olm: Olm) -> tuple[bool, bool]:
        """How well a channel suits `--from`. Its users stay in their own channel if they can."""
        if not (bundle := find_bundle(self.package, origin)) or bundle.name == head:
            return False, False
        walk = Approach(self.package, head, [channel], olm).walk_from(bundle.name)
        return bundle.name in _members(self.package, channel), walk is not None


def _members(package: CatalogPackage, channel: str) -> Collection[str]:
    return {entry.name for entry in package.channels[channel].entries}


def find_bundle(package: CatalogPackage, wanted: str) -> CatalogBundle | None:
    """The bundle with that name or version."""
    for name, version in package.versions.items():
        if wanted in (name, str(version), f"v{version}"):
            return package.bundles[name]
    return None


def holds_a_catalog(path: Path) -> bool:
    """Whether a file or a folder is meant as a catalog, even one that cannot be read."""
    if path.is_file() and legacy.is_sqlite(path):
        return True
    for file in catalog_files(path) if path.exists() else ():
        with suppress(InputError, OSError):
            if file == path or file.suffix in yamlio.SUFFIXES:
                text = yamlio.decode(files.read(file, limit=MAX_FILE_BYTES), file=str(file))
                if _SCHEMA.search(text):
                    return True
    return False


async def read_listings(path: Path, options: Options) -> list[Listing]:
    reference = str(path) if path.is_absolute() else f"./{path}"
    catalog = await asyncio.to_thread(sources.open_catalog, reference, options.registry)
    return _listings(catalog, str(path), None)


async def pull_listings(image: str, options: Options) -> list[Listing] | None:
    """None unless the image is a catalog."""
    from olmkit.catalog.image import CONFIGS_LABEL, DATABASE_LABEL, pull_content
    from olmkit.oci.image import inspect
    from olmkit.oci.registry import Registries

    async with Registries(options.registry) as registries:
        try:
            labels = (await inspect(registries, image)).labels
        except OlmkitError:
            if options.packages:
                raise
            return None  # it is taken for a bundle, whose test reports this
        if labels.keys().isdisjoint({CONFIGS_LABEL, DATABASE_LABEL}):
            return None
        folder = await pull_content(registries, image)
        return _listings(await sources.pull_catalog(registries, image), image, folder)


def _listings(catalog: Catalog, reference: str, pulled_to: Path | None) -> list[Listing]:
    if not catalog.packages:
        raise InputError("the catalog holds no package", file=reference)
    return [Listing(catalog, name, reference, pulled_to) for name in sorted(catalog.packages)]


def require_known(what: str, wanted: Collection[str], known: Collection[str]) -> None:
    for name in wanted:
        if name not in known:
            hint = suggest(name, known) or f"; there is {', '.join(abridged(sorted(known), 20))}"
            raise InputError(f"there is no {what} {name}{hint}")
