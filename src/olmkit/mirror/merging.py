"""Adding to the catalog that a mirror has already, so that a second run loses nothing."""

from collections.abc import Iterator, Sequence

from olmkit.api import graph
from olmkit.api.graph import Entry
from olmkit.catalog import schemas
from olmkit.catalog.model import Catalog, CatalogPackage, Channel
from olmkit.errors import OlmkitError
from olmkit.findings import Finding, abridged
from olmkit.mirror.filter import Filtered, filter_catalog
from olmkit.mirror.selection import Selection
from olmkit.objects import Object
from olmkit.semver import Version


def merge(
    source: Catalog,
    wanted: Catalog,
    earlier: Catalog,
    selections: Sequence[Selection],
    *,
    is_source_whole: bool,
) -> Filtered:
    """What `selections` chose from `source`, which is `wanted`, and what `earlier` holds.

    The source gives the routes between them. If it is whole, a version that one of its packages
    no longer has was withdrawn, and is not kept.
    """
    new, old = _by_package(source), _by_package(earlier)
    blobs = {name: old[name] for name in earlier.packages} | new
    if not is_source_whole:
        for name in source.packages.keys() & earlier.packages.keys():
            blobs[name] = [*_united(source.packages[name], earlier.packages[name], new[name])]
    whole = Catalog.of(blob for name in sorted(blobs) for blob in blobs[name])
    defaults = [it for it in selections if it.default_channel]
    return filter_catalog(whole, [*_exactly(wanted, whole), *_exactly(earlier, whole), *defaults])


def dropped(earlier: Catalog, catalog: Catalog) -> list[str]:
    """The entries that the earlier catalog offers and the other does not, in words."""
    lost = sorted(_entries(earlier) - _entries(catalog))
    return [f"{name} in channel {channel} of {package}" for package, channel, name in lost]


def _entries(catalog: Catalog) -> set[tuple[str, str, str]]:
    channels = (it for package in catalog.packages.values() for it in package.channels.values())
    return {(it.package, it.name, entry.name) for it in channels for entry in it.entries}


def _by_package(catalog: Catalog) -> dict[str, list[Object]]:
    grouped: dict[str, list[Object]] = {}
    for blob in catalog.blobs:
        grouped.setdefault(schemas.package_of(blob), []).append(blob)
    return grouped


def _exactly(part: Catalog, whole: Catalog) -> Iterator[Selection]:
    for package, channel, name in sorted(_entries(part) & _entries(whole)):
        yield Selection(package, [channel], f"={whole.packages[package].bundles[name].version}")


def _united(new: CatalogPackage, old: CatalogPackage, blobs: Sequence[Object]) -> Iterator[Object]:
    """The `blobs` of the new package, with the channels and bundles that only the old one has."""
    for blob in blobs:
        if blob["schema"] == schemas.PACKAGE and old.default_channel not in new.channels:
            yield blob | {"defaultChannel": old.default_channel}
        elif blob["schema"] == schemas.CHANNEL and blob["name"] in old.channels:
            channels = new.channels[blob["name"]], old.channels[blob["name"]]
            entries = _joined(*channels, old.versions | new.versions)
            yield blob | {"entries": [entry.to_json() for entry in entries]}
        else:
            yield blob
    yield from (it.document.value for name, it in old.channels.items() if name not in new.channels)
    yield from (it.document.value for name, it in old.bundles.items() if name not in new.bundles)


def _joined(new: Channel, old: Channel, versions: dict[str, Version]) -> list[Entry]:
    """Both channels' entries under one head. opm counts no `skipRange`, so one becomes `skips`."""
    entries = {entry.name: entry for entry in (*old.entries, *new.entries)}
    for entry in old.entries:  # filtering may have written an edge that only its result needed
        known = entries[entry.name]
        is_linked = known.replaces in entries or entry.replaces not in entries
        replaces = known.replaces if is_linked else entry.replaces
        skips = dict.fromkeys(it for it in (*known.skips, *entry.skips) if it != replaces)
        entries[entry.name] = known._replace(replaces=replaces, skips=tuple(skips))
    by_version = sorted(entries.values(), key=lambda entry: versions[entry.name], reverse=True)
    for lower in graph.heads(by_version)[1:]:
        version = versions[lower.name]
        higher = (entries[it.name] for it in by_version if versions[it.name] > version)
        if taker := next((it for it in higher if graph.upgrades(it, lower.name, version)), None):
            entries[taker.name] = taker._replace(skips=(*taker.skips, lower.name))
    joined = list(entries.values())
    if len(heads := graph.heads(joined)) != 1:
        raise OlmkitError.of(_no_route(new, heads or joined, versions))
    return joined


def _no_route(channel: Channel, ends: Sequence[Entry], versions: dict[str, Version]) -> Finding:
    selection = f"{channel.package}:{channel.name}@>={min(versions[it.name] for it in ends)}"
    return Finding(
        "mirror-drops-content",
        "error",
        f"channel {channel.name} of {channel.package} cannot hold both the destination's versions "
        "and the new ones, since no upgrade connects them, so nothing was copied",
        evidence=[f"its heads would be {', '.join(abridged(entry.name for entry in ends))}"],
        fix=f"Mirror the source again with --package '{selection}', "
        "or pass --replace to drop all that only the destination's catalog has.",
    )
