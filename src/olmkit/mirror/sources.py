"""What a run is to mirror, from its SOURCE, its configuration and its flags."""

import os
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import TYPE_CHECKING

from olmkit.catalog.load.sources import is_image
from olmkit.errors import InputError
from olmkit.mirror.imageset import CatalogRequest, ImageSet, read_config, without_transport
from olmkit.mirror.names import catalog_name, folder_in
from olmkit.mirror.record import FILE, Record, read_record
from olmkit.oci.reference import Reference

if TYPE_CHECKING:
    from olmkit.olm.release import Release

_DOWNLOAD_SECONDS = 120


@dataclass(frozen=True, slots=True)
class Source:
    wanted: ImageSet
    catalogs: dict[Reference, CatalogRequest]
    """By their names in a mirror's folder."""
    folder: Path | None = None
    """The folder of an earlier run. Everything is read from it, and nothing from elsewhere."""
    record: Record | None = field(default=None, repr=False)

    def is_blocked(self, image: str) -> bool:
        was_left_out = self.record and image in self.record.blocked
        return bool(was_left_out) or any(it.search(image) for it in self.wanted.blocked)


def open_source(source: str | None, config: Path | None) -> Source:
    wanted = read_config(config) if config else ImageSet()
    if not source or not (folder := folder_in(source)):
        catalogs = _with_source(wanted.catalogs, source) if source else wanted.catalogs
        return Source(wanted, _by_name(catalogs))
    if not (record := read_record(folder)):
        cause = f"it has no {FILE}, so no run of `olmkit mirror` has finished writing it"
        if not (folder / "oci-layout").exists():
            cause += "; write a catalog's folder without file://"
        raise InputError(cause if folder.is_dir() else "no such folder", file=folder)
    held = {Reference.parse(name): CatalogRequest(it) for name, it in record.catalogs.items()}
    if not config:
        return Source(ImageSet(images=record.images), held, folder, record)
    for name, request in (named := _by_name(wanted.catalogs)).items():
        if name not in held:
            raise InputError(f"it does not hold the catalog {request.source}", file=folder)
    return Source(wanted, named, folder, record)


def _with_source(catalogs: Sequence[CatalogRequest], source: str) -> list[CatalogRequest]:
    """SOURCE is one of a configuration's catalogs, or else takes the place of its only one."""
    source = without_transport(source)
    if not is_image(source) and Path(source, FILE).exists():
        raise InputError(f"{source} is a mirror's folder; write it as file://{source}")
    if len(catalogs) <= 1:
        return [replace(catalogs[0], source=source) if catalogs else CatalogRequest(source)]
    if all(it.source != source for it in catalogs):
        raise InputError(f"{source} is none of the configuration's catalogs; leave SOURCE out")
    return sorted(catalogs, key=lambda it: it.source != source)


def _by_name(catalogs: Sequence[CatalogRequest]) -> dict[Reference, CatalogRequest]:
    named: dict[Reference, CatalogRequest] = {}
    for request in catalogs:
        first = named.setdefault(name := catalog_name(request), request)
        if first is request:
            continue
        if first.source != request.source or not (first.selections and request.selections):
            raise InputError(
                f"two of the configuration's catalogs would both be {name.repository}:{name.tag}; "
                "give one a targetCatalog or a targetTag"
            )
        named[name] = replace(first, selections=[*first.selections, *request.selections])
    return named


async def load_releases(
    source: Source, versions: Sequence[str], manifests: str | os.PathLike[str] | None
) -> list["Release"]:
    """The releases of OLM that are asked for. A folder passes on those that it holds."""
    held = source.record.olm if source.record else []
    if not (versions or manifests or held):
        return []
    from olmkit.kube.wait import Deadline
    from olmkit.olm.inventory import V0
    from olmkit.olm.release import load_release, parse_version
    from olmkit.olm.v1.inventory import V1

    releases = []
    for text in [*versions] or held or [""]:
        version, location = parse_version(text), manifests
        if source.folder:
            if f"v{version}" not in held:
                others = f"; it holds {', '.join(held)}" if held else ""
                raise InputError(f"it does not hold OLM {text}{others}", file=source.folder)
            location = source.folder / "olm" / f"v{version}"
        generation = V1 if version and version.major else V0
        releases.append(await load_release(text, location, Deadline(_DOWNLOAD_SECONDS), generation))
    return releases
