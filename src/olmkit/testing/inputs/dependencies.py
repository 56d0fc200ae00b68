"""Where dependencies come from: the packages beside the one under test, and `--catalog`.

The resolver chooses among them here, so that the cluster gets a catalog of only a few bundles.
"""

import asyncio
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path

from olmkit.api import csv as csvs
from olmkit.api.graph import Entry
from olmkit.bundle.image import pull_bundle
from olmkit.bundle.load import load_csv
from olmkit.bundle.model import Bundle
from olmkit.bundle.package import Package, load_package
from olmkit.catalog import schemas
from olmkit.catalog.model import Catalog, CatalogBundle
from olmkit.catalog.render import blobs as render
from olmkit.catalog.render.packages import header_blobs, plan_channels
from olmkit.errors import InputError
from olmkit.objects import Object
from olmkit.oci.options import RegistryOptions
from olmkit.oci.registry import Registries
from olmkit.resolver.v0 import requirements
from olmkit.resolver.v0.offline import subscription_to
from olmkit.resolver.v0.requirements import Requirement
from olmkit.resolver.v0.resolve import Choice, Resolution, resolve
from olmkit.resolver.v0.sources import ResolutionError, Source

_NAMESPACE = "test"
_CONTENT = (schemas.OBJECT, "olm.csv.metadata")


@dataclass(frozen=True, slots=True)
class Dependencies:
    """The dependencies of one bundle."""

    blobs: Sequence[Object] = ()
    bundles: Sequence[Bundle] = ()
    """Those that come from files, which findings can name."""
    unsatisfied: Sequence[str] = ()
    """The resolver's explanation, if they cannot all be found."""


def single_bundle_package(blob: Object, channel: str, entry: Entry) -> list[Object]:
    """A package that holds one bundle. Its edges stay, so OLM can upgrade to it."""
    package = blob["package"]
    return [
        render.package_blob(package, channel),
        render.channel_blob(package, channel, [entry]),
        blob,
    ]


class DependencyResolver:
    def __init__(
        self, folders: Sequence[Path], catalogs: Sequence[Catalog], registry: RegistryOptions
    ) -> None:
        self._folders = folders
        self._registry = registry
        self._catalogs = {
            Source.of(catalog, f"--catalog {index}", _NAMESPACE, priority=-index): catalog
            for index, catalog in enumerate(catalogs, 1)
        }
        self._lock = asyncio.Lock()

    async def resolve(self, own: Catalog) -> Dependencies:
        """The dependencies of the only bundle in `own`."""
        source = Source.of(own, "the package", _NAMESPACE)
        if not any(_requirements(source)):
            return Dependencies()
        async with self._lock:
            resolution, siblings = await asyncio.to_thread(self._resolve, own, source)
        if not resolution.satisfiable:
            return Dependencies(unsatisfied=resolution.explanation)
        blobs: list[Object] = []
        bundles: list[Bundle] = []
        for choice in resolution.choices:
            if choice.source is not source:
                blob, bundle = await self._fetch(choice, siblings.get(choice.source))
                entry = choice.entry
                edges = Entry(entry.name, entry.replaces, tuple(entry.skips), entry.skip_range)
                blobs += single_bundle_package(blob, entry.channel, edges)
                bundles += filter(None, [bundle])
        return Dependencies(blobs, bundles)

    def _resolve(self, own: Catalog, source: Source) -> tuple[Resolution, dict[Source, Package]]:
        """Only siblings that something asks for are read whole, and they come before catalogs."""
        (name,) = own.packages
        siblings: dict[Source, Package] = {}
        unread = [sibling for sibling in self._siblings if sibling.package.name != name]
        asking = [source]
        while asking:
            wanted = list(_requirements(asking.pop()))
            for sibling in [it for it in unread if any(map(it.may_meet, wanted))]:
                unread.remove(sibling)
                siblings[sibling.source] = sibling.package
                asking.append(sibling.source)
        subscription = subscription_to(name, {source.name: own})
        subscription["spec"]["sourceNamespace"] = _NAMESPACE
        sources = [source, *siblings, *self._catalogs]
        return resolve(_NAMESPACE, sources, [subscription]), siblings

    @cached_property
    def _siblings(self) -> list["_Sibling"]:
        siblings = []
        for folder in self._folders:
            with suppress(InputError):  # its own test reports that
                siblings.append(_Sibling(load_package(folder)))
        return siblings

    async def _fetch(self, choice: Choice, sibling: Package | None) -> tuple[Object, Bundle | None]:
        """A blob with its manifests inline, which any OLM installs without a registry."""
        if sibling:
            bundle = await asyncio.to_thread(sibling.find(choice.entry.name).load)
            return render.render_bundle(bundle, image=""), bundle
        package = self._catalogs[choice.source].packages[choice.entry.package]
        listed = package.bundles[choice.entry.name]
        if listed.image and not listed.csv():
            async with Registries(self._registry) as registries:
                bundle = await pull_bundle(registries, listed.image)
            return _with_manifests(listed, map(render.manifest_json, bundle.objects)), bundle
        return _with_manifests(listed, listed.manifests()), None


class _Sibling:
    def __init__(self, package: Package) -> None:
        self.package = package

    def may_meet(self, requirement: Requirement) -> bool:
        match requirement:
            case requirements.PackageIn(name):
                return name == self.package.name
            case requirements.ProvidesApi(api):
                return (api.group, api.kind) in self._kinds
            case requirements.Compound("all" | "any", parts):
                return any(map(self.may_meet, parts))
        return True

    @cached_property
    def _kinds(self) -> set[tuple[str, str]]:
        """What the newest version of each channel owns, which stands for all versions."""
        newest = {channel: it for it in self.package.releases for channel in it.channels or ("",)}
        folders = {it.path if it.metadata else it.path / "manifests" for it in newest.values()}
        owned = (api for folder in folders for api in csvs.apis(load_csv(folder)[0].value, "owned"))
        return {(api.group, api.kind) for api in owned}

    @cached_property
    def source(self) -> Source:
        blobs = {}
        for release in self.package.releases:
            with suppress(InputError):
                blob = render.render_bundle(release.load(), image="")
                kept = [item for item in blob["properties"] if item["type"] not in _CONTENT]
                blobs[release.name] = blob | {"properties": kept}
        usable = tuple(release for release in self.package.releases if release.name in blobs)
        package = replace(self.package, releases=usable)
        headers = header_blobs(package, plan_channels(package)[0])
        return Source.of(Catalog.of([*headers, *blobs.values()]), str(package.path), _NAMESPACE)


def _requirements(source: Source) -> Iterator[Requirement]:
    for entry in source.entries:
        with suppress(ResolutionError):  # OLM will refuse it, in its own words
            yield from requirements.requirements_of(entry)


def _with_manifests(listed: CatalogBundle, manifests: Iterable[bytes]) -> Object:
    properties = [item for item in listed.properties if item.get("type") not in _CONTENT]
    blob: Object = listed.document.value
    return blob | {"image": "", "properties": properties + render.object_properties(manifests)}
