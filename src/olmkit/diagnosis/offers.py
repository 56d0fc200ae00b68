"""A catalog that olmkit stores on the cluster, described as packageserver would describe it.

The built-in engine has no packageserver. Reading the catalog itself also gives each entry's edges
and unmet requirements, which a real PackageManifest lacks.
"""

from collections.abc import Iterator
from contextlib import suppress

from olmkit.api import kinds as olm
from olmkit.catalog import graph
from olmkit.catalog.model import Catalog, CatalogBundle, CatalogPackage, Channel
from olmkit.objects import Object, dig, name_of, namespace_of
from olmkit.semver import Range


def package_manifests(source: Object, catalog: Catalog) -> Iterator[Object]:
    bundles = [bundle for item in catalog.packages.values() for bundle in item.bundles.values()]
    provided = {_api(value) for bundle in bundles for value in bundle.values("olm.gvk")}
    for package in catalog.packages.values():
        status = {
            "catalogSource": name_of(source),
            "catalogSourceNamespace": namespace_of(source),
            "defaultChannel": package.default_channel,
            "channels": [
                _channel(catalog, package, channel, provided)
                for channel in package.channels.values()
            ],
        }
        yield olm.PACKAGE_MANIFEST.new(package.name, namespace_of(source), status=status)


def _channel(
    catalog: Catalog, package: CatalogPackage, channel: Channel, provided: set[str]
) -> Object:
    entries = {
        entry.name: {
            "name": entry.name,
            "version": str(bundle.version or ""),
            "replaces": entry.replaces,
            "skips": list(entry.skips),
            "skipRange": entry.skip_range,
            "requires": list(_unmet(catalog, bundle, provided)),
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


def _unmet(catalog: Catalog, bundle: CatalogBundle, provided: set[str]) -> Iterator[str]:
    """What the bundle requires that its own catalog cannot give."""
    for api in map(_api, bundle.values("olm.gvk.required")):
        if api not in provided:
            yield f"the API {api}"
    for value in bundle.values("olm.package.required"):
        name, wanted = str(dig(value, "packageName")), str(dig(value, "versionRange"))
        candidates = catalog.packages[name].bundles.values() if name in catalog.packages else ()
        with suppress(ValueError):
            if any(item.version and item.version in Range.parse(wanted) for item in candidates):
                continue
        yield f"package {name} {wanted}"


def _api(value: object) -> str:
    return ".".join(str(dig(value, key)) for key in ("kind", "version", "group"))
