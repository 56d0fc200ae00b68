"""A catalog's packages as PackageManifests.

Their entries also have the edges and unmet requirements, which packageserver leaves out.
"""

from collections.abc import Collection, Iterator
from contextlib import suppress

from olmkit.api import graph
from olmkit.api import kinds as olm
from olmkit.api.csv import Api
from olmkit.catalog.model import Catalog, CatalogBundle, CatalogPackage, Channel
from olmkit.objects import Object, dig, name_of, namespace_of
from olmkit.semver import Range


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
