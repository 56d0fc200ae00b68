"""Any reference as a Catalog: a catalog, an operator, a SQLite index, a template, or an image.

A reference is a path if one exists, and else an image. Paths import no network stack.
"""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import TYPE_CHECKING

from olmkit import events
from olmkit.bundle.layout import is_bundle, is_legacy_version, operators_in
from olmkit.bundle.load import load_bundle
from olmkit.bundle.model import Bundle
from olmkit.bundle.package import load_package
from olmkit.bundle.problems import Problems
from olmkit.catalog import schemas
from olmkit.catalog.load import legacy, templates
from olmkit.catalog.load.folder import IGNORE_FILE, read_blobs, read_documents
from olmkit.catalog.model import Catalog
from olmkit.catalog.render.blobs import PLAIN, RenderOptions, to_csv_metadata
from olmkit.catalog.render.packages import package_blobs
from olmkit.errors import InputError
from olmkit.findings import Finding, location
from olmkit.objects import Object
from olmkit.oci.options import RegistryOptions
from olmkit.yamlio import Document

if TYPE_CHECKING:
    from olmkit.oci.registry import Registries


def open_catalog(
    reference: str, registry: RegistryOptions | None = None, *, jobs: int = 1
) -> Catalog:
    """The catalog behind a reference. An operator's folder or image gets channels, as in `build`.

    It blocks, and may run an event loop of its own: inside one, use `fetch_catalog`. `jobs` is
    the number of processes that may parse a large folder.
    """
    reader = _Reader(registry, jobs)
    return reader.finish(reader.read(reference))


async def fetch_catalog(registries: "Registries", reference: str) -> Catalog:
    """`open_catalog` for asyncio."""
    import asyncio

    if is_image(reference):
        return await pull_catalog(registries, reference)
    return await asyncio.to_thread(open_catalog, reference, registries.options)


async def pull_catalog(registries: "Registries", image: str) -> Catalog:
    """`fetch_catalog` for a reference from a cluster, which must never name a local path."""
    import asyncio

    from olmkit.catalog.image import pull_content

    reader = _Reader(registries.options)
    path = await pull_content(registries, image)
    return await asyncio.to_thread(lambda: reader.finish(reader.read_path(path, image)))


def inspect_catalog(
    reference: str, registry: RegistryOptions | None = None, *, jobs: int = 1
) -> tuple[Catalog, list[Finding]]:
    """As much of a catalog as can be read, and what is wrong with the rest."""
    reader = _Reader(registry, jobs)
    return Catalog(reader.read(reference)), reader.problems.findings


def render(
    references: Sequence[str],
    registry: RegistryOptions | None = None,
    options: RenderOptions = PLAIN,
    *,
    jobs: int = 1,
) -> list[Object]:
    """The blobs of all the references. As in opm, a bundle gives only its `olm.bundle`."""
    reader = _Reader(registry, jobs, options, bare_bundles=True)
    located = zip(references, locate(references, registry), strict=True)
    documents = [item for name, path in located for item in reader.read_path(path, name)]
    catalog = reader.finish(documents)
    if options.csv_metadata:
        for package in catalog.packages.values():
            for bundle in package.bundles.values():
                bundle.document.value.update(to_csv_metadata(bundle.document.value, bundle.csv()))
    return catalog.blobs


def open_bundles(references: Sequence[str], registry: RegistryOptions | None) -> list[Bundle]:
    located = zip(references, locate(references, registry), strict=True)
    return [
        replace(load_bundle(path), image=name if is_image(name) else "") for name, path in located
    ]


def is_image(reference: str) -> bool:
    """A mistyped path must not go to a registry, so an image needs a tag, a digest or a host."""
    first, slash, _ = reference.partition("/")
    has_host = bool(slash) and ("." in first or first == "localhost")
    is_path = reference.startswith((".", "/")) or Path(reference).exists()
    return (has_host or ":" in reference) and not is_path


def locate(references: Sequence[str], registry: RegistryOptions | None) -> list[Path]:
    """Where each reference's content is on disk, after pulling the images among them."""
    images = [name for name in dict.fromkeys(references) if is_image(name)]
    for name in references:
        if name not in images and name != "-" and not Path(name).exists():
            raise InputError("no such file or folder", file=name)
    pulled: dict[str, Path] = {}
    if images:
        from olmkit.catalog.image import pull_all

        pulled = pull_all(images, registry)
    return [pulled.get(name) or Path(name) for name in references]


@dataclass(slots=True)
class _Reader:
    registry: RegistryOptions | None
    jobs: int = 1
    options: RenderOptions = PLAIN
    bare_bundles: bool = False
    problems: Problems = field(default_factory=lambda: Problems("catalog-invalid"))

    def finish(self, documents: Iterable[Document]) -> Catalog:
        catalog = Catalog(documents)
        self.problems.check()
        return catalog

    def read(self, reference: str) -> Iterator[Document]:
        return self.read_path(locate([reference], self.registry)[0], reference)

    def read_path(self, path: Path, reference: str) -> Iterator[Document]:
        image = "" if path == Path(reference) else reference
        if path.is_file() and legacy.is_sqlite(path):
            yield from Catalog.of(legacy.sqlite_blobs(path), source=reference).documents
        elif not path.is_dir() and not image:  # a template in an image could name local folders
            yield from self._read_file(path)
        elif not (path / IGNORE_FILE).exists() and (folders := operators_in(path)):
            for folder in folders:
                blobs = self._operator(folder, image)
                yield from Catalog.of(blobs, source=image or str(folder)).documents
        else:
            yield from read_blobs(path, self.problems, jobs=self.jobs)

    def _operator(self, folder: Path, image: str) -> Iterator[Object]:
        if self.bare_bundles and (is_bundle(folder) or is_legacy_version(folder)):
            bundle = replace(load_bundle(folder), image=image)
            for problem in bundle.problems:
                events.note(f"{location(problem.file, problem.line)}: {problem.message}")
            yield self.options.render(bundle)
            return
        with self.problems.collecting():
            package = load_package(folder)
            for error in package.unreadable.values():
                self.problems.refuse(error)
            releases = tuple(replace(release, image=image) for release in package.releases)
            package = replace(package, releases=releases)
            yield from package_blobs(package, self.options, self.problems)

    def _read_file(self, path: Path) -> Iterator[Document]:
        problems = Problems("catalog-invalid")
        documents = read_documents(path, problems)
        if not any(map(templates.as_template, documents)):  # a template is not saved for opm
            self.problems.absorb(problems)
        for document in documents:
            if template := templates.as_template(document):
                yield from self._expand(template, path.parent)
            elif schemas.check_blob(document, self.problems):
                yield document

    def _expand(self, template: Document, folder: Path) -> Iterator[Document]:
        """Besides images, a template may name bundle folders, relative to itself."""
        names = templates.images_in(template)
        references = [str(folder / name) if (folder / name).is_dir() else name for name in names]
        bundles = dict(zip(names, open_bundles(references, self.registry), strict=True))
        return templates.expand(template, bundles, self.options)
