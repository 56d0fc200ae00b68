"""A catalog's package as a PackageManifest."""

from olmkit.api import graph
from olmkit.api import kinds as olm
from olmkit.catalog import schemas
from olmkit.catalog.model import CatalogBundle, CatalogPackage, Channel
from olmkit.catalog.render.migrate import metadata_of
from olmkit.objects import Object, dig, name_of, namespace_of
from olmkit.registry_api.bundles import deprecation
from olmkit.semver import Version

_DESCRIBED = (
    "annotations",
    "description",
    "displayName",
    "installModes",
    "keywords",
    "links",
    "maintainers",
    "maturity",
    "minKubeVersion",
    "provider",
)
_API_FIELDS = ("name", "group", "version", "kind", "displayName", "description")


def manifest(source: Object, package: CatalogPackage) -> Object | None:
    """None for a package in which no channel has a head."""
    channels = [_channel(package, channel) for _, channel in sorted(package.channels.items())]
    usable = [channel for channel in channels if channel]
    if not usable:
        return None
    default = next((each for each in usable if each["name"] == package.default_channel), usable[0])
    status = {
        "catalogSource": name_of(source),
        "catalogSourceDisplayName": source["spec"].get("displayName", ""),
        "catalogSourcePublisher": source["spec"].get("publisher", ""),
        "catalogSourceNamespace": namespace_of(source),
        "packageName": package.name,
        "provider": default["currentCSVDesc"].get("provider", {}),
        "defaultChannel": default["name"],
        "channels": usable,
    }
    metadata = {
        "labels": {"catalog": name_of(source), "catalog-namespace": namespace_of(source)},
        "creationTimestamp": source["metadata"]["creationTimestamp"],
    }
    return olm.PACKAGE_MANIFEST.new(
        package.name,
        namespace_of(source),
        metadata=metadata,
        spec={},
        status=status | _notice(package, schemas.PACKAGE),
    )


def _channel(package: CatalogPackage, channel: Channel) -> Object | None:
    heads = graph.heads(channel.entries)
    if len(heads) != 1 or heads[0].name not in package.bundles:
        return None
    bundles = [
        package.bundles[each.name] for each in channel.entries if each.name in package.bundles
    ]
    bundles.sort(key=lambda bundle: bundle.version or Version.parse("0.0.0"), reverse=True)
    return {
        "name": channel.name,
        "currentCSV": heads[0].name,
        "currentCSVDesc": _description(package.bundles[heads[0].name]),
        "entries": [
            {"name": bundle.name, "version": str(bundle.version or "")}
            | _notice(package, schemas.BUNDLE, bundle.name)
            for bundle in bundles
        ],
    } | _notice(package, schemas.CHANNEL, channel.name)


def _description(bundle: CatalogBundle) -> Object:
    summary = next(iter(bundle.values(schemas.CSV_METADATA)), None)
    summary = summary or metadata_of(bundle.csv() or {})["value"]

    def apis(field: str) -> Object:
        return {
            relation: [{key: api[key] for key in _API_FIELDS if key in api} for api in listed]
            for relation in ("owned", "required")
            if (listed := dig(summary, field, relation))
        }

    return {field: summary[field] for field in _DESCRIBED if summary.get(field)} | {
        "version": str(bundle.version or ""),
        "customresourcedefinitions": apis("crdDescriptions"),
        "apiservicedefinitions": apis("apiServiceDefinitions"),
    }


def _notice(package: CatalogPackage, schema: str, name: str = "") -> Object:
    found = deprecation(package, schema, name)
    return {"deprecation": found} if found else {}
