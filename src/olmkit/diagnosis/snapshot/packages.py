"""Reading the packages of the subscribed catalogs into a snapshot, as PackageManifests.

Where the catalog itself can be read, its entries also get their edges and unmet requirements,
which packageserver leaves out. The built-in engine has a packageserver only in a sandbox.
"""

import asyncio
from collections.abc import Collection, Iterator
from contextlib import suppress

from olmkit import tasks
from olmkit.api import graph
from olmkit.api import kinds as olm
from olmkit.api.csv import Api
from olmkit.catalog import configmaps
from olmkit.catalog.model import Catalog, CatalogBundle, CatalogPackage, Channel
from olmkit.diagnosis.cluster import Cluster
from olmkit.diagnosis.install import Install
from olmkit.diagnosis.rules import upgrades
from olmkit.diagnosis.snapshot.fields import trimmed
from olmkit.diagnosis.snapshot.reader import Reader
from olmkit.errors import OlmkitError
from olmkit.kube import kinds, portforward
from olmkit.objects import Object, annotations_of, dig, name_of, namespace_of, ref
from olmkit.semver import Range

_PACKAGESERVER_SECONDS = 10
_CATALOG_SECONDS = 20


async def read_packages(
    reader: Reader, cluster: Cluster, installs: list[Install], *, thorough: bool
) -> None:
    """Without `thorough`, only the catalogs of installs that are up to date or fail to resolve."""
    unresolved = [item for item in installs if item.true_condition("ResolutionFailed")]
    chosen = [item for item in installs if thorough or item.is_settled or item in unresolved]
    sources = {ref(item.catalog): item.catalog for item in chosen if item.catalog}
    if thorough:
        # A package that is not in the subscribed catalog may be in another.
        for install in unresolved:
            sources |= {ref(source): source for source in cluster.visible_catalogs(install)}
    await tasks.gather(*(_read_source(reader, source) for source in sources.values()))
    if thorough and not cluster.is_builtin:
        await _read_edges(reader, Cluster(reader.snapshot, cluster.scope))


async def _read_source(reader: Reader, source: Object) -> None:
    read = _read_stored if configmaps.PARTS in annotations_of(source) else _read_packageserver
    await reader.attempt(olm.PACKAGE_MANIFEST.resource, namespace_of(source), read(reader, source))


async def _read_packageserver(reader: Reader, source: Object) -> None:
    namespace = namespace_of(source)
    labels = {"catalog": name_of(source), "catalog-namespace": namespace}
    async with asyncio.timeout(_PACKAGESERVER_SECONDS):
        found = await reader.client.list(olm.PACKAGE_MANIFEST, namespace, labels=labels)
    reader.snapshot.add(map(trimmed, found))


async def _read_stored(reader: Reader, source: Object) -> None:
    names, namespace = configmaps.part_names(source), namespace_of(source)
    parts = await tasks.gather(*(reader.client.get(kinds.CONFIG_MAP, n, namespace) for n in names))
    if all(parts):
        catalog = Catalog.of(configmaps.unpack(list(filter(None, parts))))
        reader.snapshot.add(package_manifests(source, catalog, catalog.packages))


async def _read_edges(reader: Reader, cluster: Cluster) -> None:
    """Ask the catalogs that have an upgrade which OLM does not take, through their pods."""
    behind: dict[str, tuple[Object, set[str]]] = {}
    for install in cluster.installs:
        source = install.catalog
        is_unread = source and configmaps.PARTS not in annotations_of(source)
        if source and is_unread and upgrades.is_behind(cluster, install):
            behind.setdefault(ref(source), (source, set()))[1].add(install.package)
    await tasks.gather(*(_read_served(reader, *item) for item in behind.values()), limit=2)


async def _read_served(reader: Reader, source: Object, packages: set[str]) -> None:
    from olmkit.registry_api.client import fetch_catalog

    address = dig(source, "status", "connectionState", "address", default="")
    # Without this, the rules reason from what packageserver lists.
    with suppress(OlmkitError):
        if backend := await portforward.backend_of(reader.client, address, namespace_of(source)):
            async with portforward.forwarding(reader.client, *backend) as tunnel:
                catalog = await fetch_catalog(tunnel.address, timeout=_CATALOG_SECONDS)
            reader.snapshot.add(package_manifests(source, catalog, packages))


def package_manifests(source: Object, catalog: Catalog, names: Collection[str]) -> Iterator[Object]:
    bundles = [bundle for item in catalog.packages.values() for bundle in item.bundles.values()]
    provided = {Api.from_json(value) for bundle in bundles for value in bundle.values("olm.gvk")}
    for package in (item for item in catalog.packages.values() if item.name in names):
        channels = package.channels.values()
        status = {
            "catalogSource": name_of(source),
            "catalogSourceNamespace": namespace_of(source),
            "defaultChannel": package.default_channel,
            "channels": [_channel(catalog, package, channel, provided) for channel in channels],
        }
        yield olm.PACKAGE_MANIFEST.new(package.name, namespace_of(source), status=status)


def _channel(catalog: Catalog, package: CatalogPackage, channel: Channel, apis: set[Api]) -> Object:
    entries = {
        entry.name: {
            "name": entry.name,
            "version": str(bundle.version or ""),
            "replaces": entry.replaces,
            "skips": list(entry.skips),
            "skipRange": entry.skip_range,
            "requires": list(_unmet(catalog, bundle, apis)),
        }
        for entry in reversed(channel.entries)
        if (bundle := package.bundles.get(entry.name))
    }
    head = next((entry.name for entry in graph.heads(channel.entries)), "")
    return {
        "name": channel.name,
        "currentCSV": head,
        "currentCSVDesc": {"version": dig(entries, head, "version", default="")},
        "entries": list(entries.values()),
    }


def _unmet(catalog: Catalog, bundle: CatalogBundle, provided: set[Api]) -> Iterator[str]:
    """What the bundle requires that its own catalog cannot give."""
    for api in map(Api.from_json, bundle.values("olm.gvk.required")):
        if api not in provided:
            yield f"the API {api}"
    for value in bundle.values("olm.package.required"):
        name, wanted = str(dig(value, "packageName")), str(dig(value, "versionRange"))
        candidates = catalog.packages[name].bundles.values() if name in catalog.packages else ()
        with suppress(ValueError):
            if any(item.version and item.version in Range.parse(wanted) for item in candidates):
                continue
        yield f"package {name} {wanted}"
