"""`olmkit mirror`: find what is needed, copy it, and write what lets the mirror be used."""

import os
import tempfile
from collections.abc import Iterator, Mapping, Sequence
from contextlib import AsyncExitStack
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import TYPE_CHECKING

from olmkit import events, files, tasks, yamlio
from olmkit.catalog.references import catalog_images
from olmkit.errors import InputError, OlmkitError
from olmkit.findings import Finding, abridged
from olmkit.mirror import resources
from olmkit.mirror.catalogs import CatalogMaker, MirroredCatalog, narrowed, read_catalog
from olmkit.mirror.names import (
    NO_HOST,
    Destination,
    InFolder,
    InRegistry,
    parse_destination,
    renamed,
    tag_of,
)
from olmkit.mirror.needs import Needs
from olmkit.mirror.record import FORMAT, Record, read_record, refuse_links, write_record
from olmkit.mirror.report import CatalogReport, MirroredImage, Report
from olmkit.mirror.selection import Selection
from olmkit.mirror.sources import Source, load_releases, open_source
from olmkit.oci.copying import Copy, copy_images
from olmkit.oci.failures import NotFoundError, UnreachableError
from olmkit.oci.folder import Folder
from olmkit.oci.options import RegistryOptions
from olmkit.oci.reference import Reference, is_reference
from olmkit.oci.registry import Registries, SteadyRegistries

if TYPE_CHECKING:
    from olmkit.olm.release import Release

_ATTEMPTS = 10
"""How often a run starts again because another one has changed the same catalog."""

_OPTIONAL_FLAG = "configmapServerImage"
"""OLM runs the image that this flag names only for a CatalogSource of the old type `configmap`."""


@dataclass(frozen=True, slots=True, kw_only=True)
class Options:
    selections: Sequence[Selection] = ()
    config: Path | None = None
    include_olm: Sequence[str] = ()
    olm_manifests: str | os.PathLike[str] | None = None
    base_image: str | None = None
    replace: bool = False
    output_dir: Path = Path("cluster-resources")
    namespace: str = "olm"
    dry_run: bool = False
    registry: RegistryOptions = field(default_factory=RegistryOptions)


async def mirror(source: str | None, destination: str, options: Options) -> Report:
    """An image that cannot be copied is a finding of the report, and stops no other."""
    place, origin = parse_destination(destination), open_source(source, options.config)
    if options.selections and origin.wanted.catalogs:
        raise InputError("the configuration lists operators, so --package cannot be given too")
    releases = await load_releases(origin, options.include_olm, options.olm_manifests)
    if not (origin.catalogs or origin.wanted.images or releases):
        raise InputError("there is nothing to mirror", findings=origin.wanted.findings)
    if not options.dry_run:
        files.require_writable(_folder_for_files(place, options) / "file")
    async with AsyncExitStack() as stack:
        enter = stack.enter_async_context
        scratch = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        reader = await enter(
            Folder(origin.folder) if origin.folder else SteadyRegistries(options.registry)
        )
        findings = list(origin.wanted.findings)
        writer: Registries
        if isinstance(place, InFolder):
            writer = folder = await enter(Folder(place.path))
            read_record(place.path)  # a format that is too new is refused before any change
            if not options.dry_run:
                refuse_links(place.path)
                await enter(folder.writing())
        else:
            writer = await enter(Registries(options.registry, use_mirrors=False))
            if options.dry_run and (warning := await _out_of_reach(writer, place)):
                findings.append(warning)
                writer = await enter(Folder(scratch / "empty"))
        maker = CatalogMaker(reader, writer, scratch, options.base_image, options.replace)
        for _ in range(_ATTEMPTS):
            run = _Run(origin, place, releases, options, findings)
            await run.make_catalogs(maker)
            await run.find_images(reader)
            if report := await run.copy(reader, writer):
                return report
            events.note(f"Another run has changed the catalog in {place}, so this one starts again")
        raise OlmkitError(f"other runs keep changing the catalog in {place}; try again after them")


async def _out_of_reach(registries: Registries, place: InRegistry) -> Finding | None:
    """A dry run goes on without its registry, which may be on the far side of the gap."""
    try:
        await registries.find_digest(place.target(Reference(NO_HOST, "catalog")))
    except UnreachableError as error:
        message = f"{place.host} cannot be reached, so the size counts every image as new"
        cause = error.findings[0]
        return replace(cause, severity="warning", message=message, evidence=[cause.message])
    return None


async def _was_overtaken(registries: Registries, catalog: Copy) -> bool:
    """Whether another run has moved the tag. No registry can lock one, so it is read back."""
    if catalog.was_there or catalog.replaces is None:
        return False
    return await registries.find_digest(catalog.target) not in (catalog.digest, catalog.replaces)


def _folder_for_files(place: Destination, options: Options) -> Path:
    return place.path if isinstance(place, InFolder) else options.output_dir


class _Run:
    def __init__(
        self,
        source: Source,
        place: Destination,
        releases: Sequence["Release"],
        options: Options,
        findings: Sequence[Finding],
    ) -> None:
        self._source, self._place, self._releases, self._options = source, place, releases, options
        self._findings = list(findings)
        self._catalogs: list[MirroredCatalog] = []
        self._needs = Needs()
        self._copies: dict[Reference, Copy] = {}
        """By target, so that two spellings of an image share one copy."""
        self._by_image: dict[str, list[Copy]] = {}
        self._errors: dict[str, OlmkitError] = {}

    async def make_catalogs(self, maker: CatalogMaker) -> None:
        sources = await tasks.gather(
            *(
                read_catalog(
                    maker.source, it, name, str(name) if self._source.folder else it.source
                )
                for name, it in self._source.catalogs.items()
            )
        )
        if self._options.selections:
            sources = narrowed(sources, self._options.selections)
        for source in sources:
            self._catalogs.append(await maker.make(source, self._place.target(source.name)))
            self._findings += self._catalogs[-1].findings

    async def find_images(self, registries: Registries) -> None:
        """A bundle that only the destination's catalog had is there already, with its images."""
        bundles = [
            bundle
            for it in self._catalogs
            for name, package in it.catalog.packages.items()
            if (offered := it.source.catalog.packages.get(name))
            for bundle in package.bundles.values()
            if bundle.name in offered.bundles
        ]
        await self._needs.add_bundles(registries, bundles, self._source.is_blocked)
        self._needs.add("additionalImages", (it.source for it in self._source.wanted.images))
        for release in self._releases:
            self._needs.add(f"OLM v{release.version}", release.images)
        for image in self._needs.users:
            self._add(image)
        for request in self._source.wanted.images:
            if request.repository or request.tag:
                self._add(request.source, request.repository, request.tag)

    def _add(self, image: str, repository: str = "", tag: str = "") -> None:
        if self._source.is_blocked(image):
            return
        try:
            source = Reference.parse(image)
            target = self._place.target(renamed(source, repository, tag))
        except InputError as error:
            self._errors[image] = error
            return
        copy = self._copies.setdefault(target, Copy(source, target))
        if (repository or tag) and copy.source != source:
            raise InputError(f"{copy.source} and {source} would both be {target}")
        self._by_image.setdefault(image, []).append(copy)

    async def copy(self, reader: Registries, writer: Registries) -> Report | None:
        """The catalogs go last, so that a cluster is never offered what is still on its way.

        There is no report if another run has changed one of them meanwhile.
        """
        place, catalogs = self._place, [it.copy for it in self._catalogs]
        # A catalog may list its own image, which must not take the place of the filtered one.
        images = [
            it for it in self._copies.values() if all(it.target != c.target for c in catalogs)
        ]
        # A second tag keeps a catalog for the clusters that name its digest, once the first moves.
        kept = [
            Copy(it.source, replace(it.target, tag=tag_of(it.target.pinned(it.digest))), it.parts)
            for it in catalogs
        ]
        last = [*catalogs, *kept] if isinstance(place, InRegistry) else catalogs
        sizes = await copy_images(reader, writer, images, last, dry_run=self._options.dry_run)
        if failure := next((it.error for it in last if it.error), None):
            raise OlmkitError(str(failure), findings=failure.findings)
        if not self._options.dry_run and any([await _was_overtaken(writer, it) for it in catalogs]):
            return None
        for image, copies in self._by_image.items():
            self._errors.update((image, it.error) for it in copies if it.error)
        olm = {f"v{it.version}": it.files for it in self._releases}
        folder = _folder_for_files(place, self._options)
        written = [] if self._options.dry_run else await self._write(writer, folder, olm)
        return Report(
            str(place),
            self._options.dry_run,
            [self._catalog_report(it) for it in self._catalogs],
            list(self._images()),
            sizes.total,
            sizes.new,
            self._blocked(),
            {version: folder / "olm" / version for version in olm},
            self._mirrors(),
            written,
            [*self._failures(), *self._findings],
        )

    async def _write(
        self, writer: Registries, folder: Path, olm: Mapping[str, Mapping[str, bytes]]
    ) -> list[Path]:
        contents: dict[str, bytes | str] = {
            f"olm/{version}/{name}": content
            for version, manifests in olm.items()
            for name, content in manifests.items()
        }
        if isinstance(place := self._place, InRegistry):
            registry, namespace = self._options.registry, self._options.namespace
            for it in self._catalogs:
                contents.update(
                    resources.catalog_files(
                        it.copy.target, it.copy.digest, namespace, it.folder_to_extract
                    )
                )
            origin = await writer.origin(Reference(place.host, "catalog"))
            authorities = yamlio.read_text(registry.ca_file) if registry.ca_file else ""
            access = resources.Access(origin.scheme, not registry.is_insecure, authorities)
            contents.update(resources.mirror_files(place, self._mirrors(), access))
        for name, content in contents.items():
            files.write(folder / name, content)
        if isinstance(writer, Folder):
            writer.write_index()
            write_record(folder, self._added_to(read_record(folder) or Record(FORMAT), olm))
        return [folder / name for name in contents]

    def _added_to(self, record: Record, olm: Mapping[str, object]) -> Record:
        carried = self._by_image.keys() - self._errors.keys()
        images = [it for it in self._source.wanted.images if it.source in carried]
        catalogs = {str(it.source.name): it.source.request.source for it in self._catalogs}
        return Record(
            FORMAT,
            record.catalogs | catalogs,
            [*dict.fromkeys([*record.images, *images])],
            sorted({*record.blocked, *self._blocked()} - carried),
            sorted({*record.olm, *olm}),
        )

    def _blocked(self) -> list[str]:
        return [*filter(self._source.is_blocked, self._needs.users)]

    def _mirrors(self) -> dict[str, str]:
        if not isinstance(self._place, InRegistry):
            return {}
        names = {
            *self._by_image,
            *(name for it in self._catalogs for name in catalog_images(it.catalog)),
        }
        hosts = {Reference.parse(name).host for name in names if is_reference(name)}
        hosts |= {it.source.name.host for it in self._catalogs}
        return {host: self._place.mirror_of(host) for host in sorted(hosts - {NO_HOST})}

    def _images(self) -> Iterator[MirroredImage]:
        for image, copies in sorted(self._by_image.items()):
            for it in copies:
                if it.digest and not it.error:
                    by_digest = it.target.tag == tag_of(it.source) and it.source.digest
                    target = self._place.shown(it.target, by_digest or "")
                    yield MirroredImage(image, target, it.digest, not it.was_there)

    def _catalog_report(self, it: MirroredCatalog) -> CatalogReport:
        is_served = isinstance(self._place, InRegistry)
        return CatalogReport(
            it.source.request.source,
            self._place.shown(it.copy.target, it.copy.digest),
            it.copy.digest,
            not it.copy.was_there,
            resources.catalog_object_name(it.copy.target) if is_served else None,
            sorted(it.catalog.packages),
            it.filtered.added if it.filtered else (),
            it.filtered.changes if it.filtered else (),
        )

    def _failures(self) -> Iterator[Finding]:
        optional = {
            name
            for it in self._releases
            for name, flag in it.images.items()
            if flag == _OPTIONAL_FLAG
        }
        for image, error in sorted(self._errors.items()):
            cause, users = next(iter(error.findings), None), self._needs.users[image]
            verb = "needs" if len(users) == 1 else "need"
            is_spare = image in optional and isinstance(error, NotFoundError)
            yield Finding(
                "image-not-mirrored",
                "warning" if is_spare else "error",
                f"{image}, which {', '.join(abridged(users))} {verb}, could not be copied",
                evidence=[str(error), *(cause.evidence if cause else ())],
                fix=cause.fix if cause else "Correct the image, or the name that is given for it.",
            )
        yield from (it for image, it in self._needs.unread.items() if image not in self._errors)
