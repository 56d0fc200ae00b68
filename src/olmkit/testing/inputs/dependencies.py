"""Where dependencies come from: the packages beside the one under test, and `--catalog`.

The resolver chooses among them here, so that the cluster gets a catalog of only a few bundles.
"""

import asyncio
import json
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path

from olmkit.api import csv as csvs
from olmkit.api import keys
from olmkit.api.graph import Entry
from olmkit.api.kinds import CSV, SUBSCRIPTION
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
    choices: Sequence[Choice] = ()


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
        self,
        folders: Sequence[Path],
        catalogs: Sequence[Catalog],
        registry: RegistryOptions,
        tested: Mapping[str, Catalog] | None = None,
    ) -> None:
        """`tested` holds the catalog under test by its name. It comes before the others."""
        self._folders = folders
        self._registry = registry
        self._catalogs = {
            Source.of(catalog, f"--catalog {index}", _NAMESPACE, priority=-index): catalog
            for index, catalog in enumerate(catalogs, 1)
        }
        for name, catalog in (tested or {}).items():
            self._catalogs[Source.of(catalog, name, _NAMESPACE)] = catalog
        self._lock = asyncio.Lock()

    async def resolve(self, own: Catalog, installed: Dependencies | None = None) -> Dependencies:
        """The dependencies of the only bundle in `own`.

        Those that are `installed` stay, and move by at most one edge, as in one InstallPlan.
        """
        source, installed = Source.of(own, "the package", _NAMESPACE), installed or Dependencies()
        if not any(_requirements(source)):
            return replace(installed, unsatisfied=())
        async with self._lock:
            resolution, siblings = await asyncio.to_thread(self._resolve, own, source, installed)
        if not resolution.satisfiable:
            return replace(installed, unsatisfied=resolution.explanation)
        choices = [choice for choice in resolution.choices if choice.source is not source]
        moved = {choice.entry.package for choice in choices}
        blobs = [blob for blob in installed.blobs if schemas.package_of(blob) not in moved]
        bundles = [bundle for bundle in installed.bundles if bundle.package not in moved]
        for choice in choices:
            blob, bundle = await self._fetch(choice, siblings.get(choice.source))
            entry = choice.entry
            edges = Entry(entry.name, entry.replaces, tuple(entry.skips), entry.skip_range)
            blobs += single_bundle_package(blob, entry.channel, edges)
            bundles += filter(None, [bundle])
        choices += (it for it in installed.choices if it.entry.package not in moved)
        return Dependencies(blobs, bundles, choices=choices)

    def _resolve(
        self, own: Catalog, source: Source, installed: Dependencies
    ) -> tuple[Resolution, dict[Source, Package]]:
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
        for sibling in unread:
            if any(it.entry.package == sibling.package.name for it in installed.choices):
                siblings[sibling.source] = sibling.package
        sources = [source, *siblings, *self._catalogs]
        subscriptions = [subscription, *map(_subscription, installed.choices)]
        csvs = list(map(_installed_csv, installed.choices))
        return resolve(_NAMESPACE, sources, subscriptions, csvs), siblings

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
            return with_manifests(listed, map(render.manifest_json, bundle.objects)), bundle
        return with_manifests(listed, listed.manifests()), None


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


def _subscription(choice: Choice) -> Object:
    entry, source = choice.entry, choice.source
    spec = {"name": entry.package, "channel": entry.channel}
    spec |= {"source": source.name, "sourceNamespace": source.namespace}
    return SUBSCRIPTION.new(entry.package, spec=spec, status={"installedCSV": entry.name})


def _installed_csv(choice: Choice) -> Object:
    entry = choice.entry
    annotations = {keys.PROPERTIES: json.dumps({"properties": entry.properties})}
    spec = {"version": str(entry.version)}
    return CSV.new(entry.name, metadata={"annotations": annotations}, spec=spec)


def _requirements(source: Source) -> Iterator[Requirement]:
    for entry in source.entries:
        with suppress(ResolutionError):  # OLM will refuse it, in its own words
            yield from requirements.requirements_of(entry)


def with_manifests(listed: CatalogBundle, manifests: Iterable[bytes]) -> Object:
    properties = [item for item in listed.properties if item.get("type") not in _CONTENT]
    blob: Object = listed.document.value
    return blob | {"image": "", "properties": properties + render.object_properties(manifests)}
