"""Finding the bundle to inspect: in a folder, in an image, or in a catalog."""

from dataclasses import replace
from pathlib import Path

from olmkit.api import csv as csvs
from olmkit.api.installmode import InstallMode
from olmkit.api.v1 import Olm
from olmkit.bundle import layout
from olmkit.bundle.load import bundle_of, load_bundle
from olmkit.bundle.model import CSV_KIND, Bundle
from olmkit.bundle.package import Package, Release, load_package
from olmkit.bundle.v1.contents import Contents
from olmkit.bundle.v1.render import examine
from olmkit.catalog.channel_graph import ChannelGraph
from olmkit.catalog.load.sources import is_image, open_catalog
from olmkit.catalog.model import CatalogBundle, CatalogPackage
from olmkit.errors import InputError
from olmkit.inspection.view import Inspection, default_namespace, inspect
from olmkit.lint.apiserver import names
from olmkit.lint.report import local_folder, relocated
from olmkit.lint.v1.load import for_v1, load_for_v1
from olmkit.objects import name_of
from olmkit.oci.options import RegistryOptions
from olmkit.resolver.v1.resolve import by_preference
from olmkit.yamlio import Document


def inspect_reference(
    reference: str | Path,
    *,
    catalog: str | None = None,
    channel: str | None = None,
    version: str | None = None,
    namespace: str | None = None,
    mode: InstallMode | None = None,
    olm: Olm = "v0",
    registry: RegistryOptions | None = None,
    jobs: int = 1,
) -> Inspection:
    """`reference` is a folder or image, or a package of `catalog`. It blocks to pull an image."""
    if namespace is not None and not names.LABEL.fits(namespace):
        raise InputError(f"the namespace {names.LABEL.complaint(namespace)}")
    if olm == "v1" and mode and mode.type != "AllNamespaces":
        raise InputError(f"OLM v1 installs only in the mode AllNamespaces, not in {mode.type}")
    if catalog:
        package = open_catalog(catalog, registry, jobs=jobs).package(str(reference))
        bundle = _of_catalog(_choose(package, channel, version, olm), olm, registry)
    else:
        bundle = _of_folder(reference, channel, version, olm, registry)
    namespace = namespace or default_namespace(bundle)
    return inspect(bundle, namespace, mode.targets(namespace) if mode else None, olm=olm)


def as_listed(bundle: Bundle, listed: CatalogBundle) -> Bundle:
    """OLM takes a bundle's package and dependencies from the catalog, and not from its image."""
    properties = tuple(Document(item, "") for item in listed.served_properties)
    known = replace(bundle.metadata, package=listed.package, dependencies=(), properties=properties)
    return replace(bundle, metadata=known)


def _choose(
    package: CatalogPackage, channel: str | None, version: str | None, olm: Olm
) -> CatalogBundle:
    """The bundle with that version or name, or else the one that this OLM would install."""
    listed = {it.name for it in package.channel(channel).entries} if channel else package.listed
    offered = [bundle for bundle in package.bundles.values() if bundle.name in listed]
    if version:
        found = [it for it in offered if version in (it.name, str(it.version), f"v{it.version}")]
    elif olm == "v1":
        found = by_preference(package, offered)
    else:
        head = list(ChannelGraph(package, channel or package.default_channel).nodes)[:1]
        found = [it for it in offered if it.name in head]
    if not found:
        wanted = f"version {version}" if version else "bundle to install"
        where = f" in channel {channel}" if channel else ""
        known = ", ".join(map(str, sorted(it.version for it in offered if it.version))) or "none"
        raise InputError(f"{package.name} has no {wanted}{where}; it has {known}")
    return found[0]


def _of_catalog(listed: CatalogBundle, olm: Olm, registry: RegistryOptions | None) -> Bundle:
    """From the catalog's copy of the manifests if that is whole, so that nothing is pulled."""
    objects = listed.objects()
    csv = next((obj for obj in objects if obj["kind"] == CSV_KIND), None)
    held = bundle_of(objects, listed.package) if csv else None
    owned = {crd.get("name") for crd in csvs.crds(held.csv, "owned")} if held else set()
    if held and (not listed.image or owned <= set(map(name_of, objects))):
        bundle = as_listed(held, listed)
        if olm == "v0":
            return bundle
        contents = Contents(bundle.path, bundle.package, bundle.manifests, bundle.metadata)
        return replace(bundle, v1_refusals=tuple(it.finding for it in examine(contents)[1]))
    if not is_image(listed.image):  # a catalog must not make olmkit read a local path
        raise InputError(f"the catalog has neither the manifests of {listed.name} nor its image")
    return as_listed(_of_folder(listed.image, None, None, olm, registry), listed)


def _of_folder(
    reference: str | Path,
    channel: str | None,
    version: str | None,
    olm: Olm,
    registry: RegistryOptions | None,
) -> Bundle:
    if not (Path(reference).exists() or is_image(str(reference))):
        hint = "" if "/" in str(reference) else "; for a package of a catalog, pass --catalog"
        raise InputError(f"no such file or folder{hint}", file=reference)
    folder, _ = local_folder(reference, registry)
    found = layout.operators_in(folder)
    if found[1:]:
        raise InputError(f"holds several packages; name one, such as {found[0]}", file=reference)
    path = found[0] if found else folder
    is_one = not layout.bundles_of_package(path) and layout.is_bundle(path)
    if is_one and not (channel or version):
        bundle = load_for_v1(path) if olm == "v1" else load_bundle(path)
    else:
        bundle = _release(load_package(path), channel, version, olm).load()
        bundle = for_v1(bundle) if olm == "v1" else bundle
    refusals = (relocated(it, folder, reference) for it in bundle.v1_refusals or ())
    return replace(bundle, v1_refusals=tuple(refusals)) if olm == "v1" else bundle


def _release(package: Package, channel: str | None, version: str | None, olm: Olm) -> Release:
    """Without a version, the newest in the channel. Only OLM v0 has a default channel."""
    if channel and channel not in package.channels:
        known = ", ".join(package.channels)
        raise InputError(f"{package.name} has no channel {channel}; it has {known}")
    if version:
        release = package.find(version)
        if channel and channel not in release.channels:
            raise InputError(f"{release.name} is not in channel {channel}")
        return release
    channel = channel or (package.default_channel if olm == "v0" else "")
    members = tuple(it for it in package.releases if not channel or channel in it.channels)
    return replace(package, releases=members).newest()
