"""A catalog's packages as PackageManifests.

Their entries also have the edges and properties, which packageserver leaves out.
"""

from collections.abc import Iterator

from olmkit.api import graph
from olmkit.api import kinds as olm
from olmkit.catalog.model import Catalog, CatalogPackage, Channel
from olmkit.diagnosis.snapshot.contents import cel_rules
from olmkit.diagnosis.snapshot.fields import resolved_properties
from olmkit.objects import Object, dig, name_of, namespace_of

WITH_EDGES = "olmkit.edges"
"""A query parameter that makes the built-in packageserver answer in this form."""


def package_manifests(source: Object, catalog: Catalog) -> Iterator[Object]:
    rules = cel_rules(catalog)
    for package in catalog.packages.values():
        status = {
            "catalogSource": name_of(source),
            "catalogSourceNamespace": namespace_of(source),
            "defaultChannel": package.default_channel,
            "channels": [_channel(package, it, rules) for it in package.channels.values()],
        }
        yield olm.PACKAGE_MANIFEST.new(package.name, namespace_of(source), status=status)


def _channel(package: CatalogPackage, channel: Channel, rules: str) -> Object:
    entries = {
        entry.name: {
            "name": entry.name,
            "version": str(bundle.version or ""),
            "replaces": entry.replaces,
            "skips": list(entry.skips),
            "skipRange": entry.skip_range,
            "properties": resolved_properties(bundle.properties, rules),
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
