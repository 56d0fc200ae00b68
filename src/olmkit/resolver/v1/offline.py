"""Resolving from files: ClusterCatalogs, a ClusterExtension, and the catalogs' content."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path

from olmkit import yamlio
from olmkit.api import v1
from olmkit.bundle.fields import SELECTOR
from olmkit.catalog.model import Catalog, suggest
from olmkit.errors import InputError
from olmkit.objects import Object, dig, name_of
from olmkit.resolver.v1 import ranges
from olmkit.resolver.v1.resolve import Installed, Request, Resolution, Source, resolve
from olmkit.semver import Version
from olmkit.yamlio.shapes import Shape, conform

_METADATA: Shape = {"name": str, "labels": {str: str}}
_WANTED: Shape = {
    **dict.fromkeys(("packageName", "version", "upgradeConstraintPolicy"), str),
    "channels": [str],
    "selector": SELECTOR,
}
_SHAPES: dict[str, Shape] = {
    v1.CLUSTER_CATALOG.name: {
        "metadata": _METADATA,
        "spec": {"priority": int, "availabilityMode": str},
    },
    v1.CLUSTER_EXTENSION.name: {
        "metadata": _METADATA,
        "spec": {"source": {"catalog": _WANTED}},
        "status": {"install": {"bundle": {"name": str, "version": str}}},
    },
}


def read_objects(path: Path) -> list[Object]:
    """The objects in a file that bear on resolution, their fields of the right types."""
    documents = yamlio.load_objects(yamlio.load_argument(path))
    relevant = [document for document in documents if document.value["kind"] in _SHAPES]
    for document in relevant:
        if faults := conform(document, _SHAPES[document.value["kind"]]):
            raise faults[0]
    return [document.value for document in relevant]


def resolve_objects(
    catalogs: Mapping[str, Catalog], objects: Sequence[Object], given: Request, installed: str = ""
) -> Resolution:
    """Resolve one package. `catalogs` are keyed by their ClusterCatalog's name.

    What `given` and `installed` leave empty comes from the package's ClusterExtension, if there is
    one among the objects.
    """
    extension = _extension(objects, given.package)
    stored = Request.of(extension)
    request = Request(
        given.package or stored.package,
        given.channels or stored.channels,
        given.version or stored.version,
        given.self_certified or stored.self_certified,
    )
    declared = {name_of(obj): obj for obj in objects if obj["kind"] == v1.CLUSTER_CATALOG.name}
    sources, notes = [], []
    for name in sorted({*catalogs, *declared}):
        catalog = declared.get(name) or v1.CLUSTER_CATALOG.new(name)
        if not v1.is_available(catalog):
            notes.append(f"Catalog {name} is left out, since it is set to Unavailable.")
        elif not v1.selects_catalog(extension, catalog):
            notes.append(f"Catalog {name} is left out by the ClusterExtension's selector.")
        elif name not in catalogs:
            raise InputError(f"ClusterCatalog {name} has no content; pass --catalog {name}=REF")
        else:
            sources.append(Source(name, catalogs[name], v1.priority(catalog)))
    answer = resolve(request, sources, _installed(installed, extension, catalogs, request.package))
    if answer.satisfiable and not _api_accepts(request.version):
        notes.append(
            f"The API server would refuse the version {request.version!r}: write x for *, "
            f"`>=A <=B` for `A - B`, and at most {ranges.API_LENGTH} characters."
        )
    return replace(answer, reasons=[*answer.reasons, *notes])


def _api_accepts(version: str) -> bool:
    # Go's regular expressions run in linear time; Python's need the blanks reduced first.
    text = " ".join(version.split()) or "x"
    return len(version) <= ranges.API_LENGTH and bool(re.match(ranges.API_PATTERN, text))


def _extension(objects: Sequence[Object], package: str) -> Object:
    extensions = [obj for obj in objects if obj["kind"] == v1.CLUSTER_EXTENSION.name]
    found = [it for it in extensions if v1.package(it) and package in ("", v1.package(it))]
    if len(found) > 1:
        advice = "keep one in the files" if package else "name a PACKAGE"
        names = ", ".join(f"{name_of(it)} ({v1.package(it)})" for it in found)
        raise InputError(f"OLM v1 resolves one ClusterExtension at a time; {advice}: {names}")
    if not found and not package:
        raise InputError("name a PACKAGE, or a file that holds a ClusterExtension")
    return found[0] if found else {}


def _installed(
    name: str, extension: Object, catalogs: Mapping[str, Catalog], package: str
) -> Installed | None:
    """The version comes from the extension, else from a catalog, else from the bundle's name."""
    recorded = dig(extension, "status", "install", "bundle", default={})
    if not (name := name or v1.installed_bundle(extension)):
        return None
    packages = (it.packages[package] for it in catalogs.values() if package in it.packages)
    known = {bundle: version for it in packages for bundle, version in it.versions.items()}
    if name == recorded.get("name") and (version := Version.try_parse(recorded.get("version"))):
        return Installed(name, version)
    in_name = re.search(r"[.-]v?(\d+\.\d+\.\d+.*)", name)
    if version := known.get(name) or (Version.try_parse(in_name[1]) if in_name else None):
        return Installed(name, version)
    hint = suggest(name, known) or "; give a ClusterExtension with its status in -f"
    raise InputError(f"no catalog has the bundle {name}, and its name shows no version{hint}")
