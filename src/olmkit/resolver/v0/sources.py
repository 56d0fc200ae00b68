"""What the resolver chooses from: the entries of catalogs, and the CSVs already installed."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Self

import msgspec

from olmkit.api import csv as csvs
from olmkit.api import graph, keys, subscription
from olmkit.api.csv import Api
from olmkit.catalog.model import Catalog
from olmkit.errors import OlmkitError
from olmkit.objects import Object, annotations_of, dig, name_of
from olmkit.semver import Version

INSTALLED = "@existing"


class ResolutionError(OlmkitError):
    """The input is invalid, so there is no answer: OLM's `ErrorPreventedResolution`."""


@dataclass(frozen=True, eq=False)
class Entry:
    """A bundle's place in one channel, or an installed CSV."""

    name: str
    properties: Sequence[Object]
    version: Version | None
    package: str = ""
    channel: str = ""
    in_default_channel: bool = False
    replaces: str = ""
    skips: Sequence[str] = ()
    skip_range: str = ""

    def values(self, type_: str) -> list[Any]:
        return [item.get("value") for item in self.properties if item.get("type") == type_]

    @cached_property
    def apis(self) -> list[Api]:
        return list(dict.fromkeys(map(Api.from_json, self.values("olm.gvk"))))


class Source:
    """The entries of one CatalogSource. Keep it while the catalog is unchanged: it has indexes."""

    def __init__(
        self, name: str, namespace: str, entries: Iterable[Entry], *, priority: int = 0
    ) -> None:
        self.name = name
        self.namespace = namespace
        self.priority = priority
        self.entries = list(entries)
        self.packages: dict[str, list[Entry]] = {}
        self._channels: dict[tuple[str, str], list[Entry]] = defaultdict(list)
        self._chains: dict[tuple[str, str], list[Entry]] = {}
        for entry in self.entries:
            self.packages.setdefault(entry.package, []).append(entry)
            self._channels[entry.package, entry.channel].append(entry)

    @classmethod
    def of(cls, catalog: Catalog, name: str, namespace: str, *, priority: int = 0) -> Self:
        entries = (
            Entry(
                bundle.name,
                bundle.served_properties,
                bundle.version,
                package.name,
                channel.name,
                channel.name == package.default_channel,
                edges.replaces,
                edges.skips,
                edges.skip_range,
            )
            for package in catalog.packages.values()
            for channel in package.channels.values()
            for edges in channel.entries
            if (bundle := package.bundles.get(edges.name))
        )
        return cls(name, namespace, entries, priority=priority)

    @cached_property
    def providers(self) -> dict[Api, list[Entry]]:
        index: dict[Api, list[Entry]] = {}
        for entry in self.entries:
            for api in entry.apis:
                index.setdefault(api, []).append(entry)
        return index

    def ranked(self, entries: Iterable[Entry]) -> list[Entry]:
        """Some of this source's entries in OLM's order of preference, less the skipped ones."""
        wanted = dict.fromkeys(entries)
        channels = sorted({(not e.in_default_channel, e.package, e.channel) for e in wanted})
        return [
            e for _, package, name in channels for e in self._chain(package, name) if e in wanted
        ]

    def _chain(self, package: str, channel: str) -> list[Entry]:
        key = package, channel
        if key not in self._chains:
            entries = self._channels[key]
            self._chains[key] = entries if self.name == INSTALLED else _sort_channel(entries)
        return self._chains[key]


def _sort_channel(entries: list[Entry]) -> list[Entry]:
    """A channel in OLM's order of preference, or the error that OLM gives for its graph."""
    where = f'in channel "{entries[0].channel}" of package "{entries[0].package}"'
    heads = sorted({entry.name for entry in graph.heads(entries)})
    if not heads:
        raise ResolutionError(
            f"no channel heads (entries not replaced by another entry) found {where}"
        )
    if len(heads) > 1:
        raise ResolutionError(
            f"a unique replacement chain is required, but {len(heads)} replacement chains "
            f"were found {where}: {', '.join(heads)}"
        )
    chain = graph.replaces_chain(heads[0], entries)
    if any(entry.name == chain[-1].replaces for entry in chain):
        raise ResolutionError(
            f'a cycle exists in the chain of replacement beginning with "{heads[0]}" {where}'
        )
    return graph.preference_order(chain[0], entries)


def installed_entry(csv: Object, subscriptions: Sequence[Object]) -> Entry:
    """A CSV with the properties that OLM noted on it, or else with those that it implies."""
    version = dig(csv, "spec", "version", default="0.0.0")
    if (text := annotations_of(csv).get(keys.PROPERTIES)) is None:
        properties = list(_implied_properties(csv, subscriptions))
    else:
        try:
            listing = msgspec.json.decode(text, type=dict[str, list[Object] | None])
        except (msgspec.DecodeError, TypeError) as error:
            message = f'failed to retrieve properties of csv "{name_of(csv)}": {error}'
            raise ResolutionError(message) from None
        properties = listing.get("properties") or []
    package = csvs.package_in_properties(properties)
    return Entry(name_of(csv), properties, Version.try_parse(version), package)


def _implied_properties(csv: Object, subscriptions: Sequence[Object]) -> Iterator[Object]:
    for api in sorted(csvs.apis(csv, "owned")):
        yield {"type": "olm.gvk", "value": api._asdict()}
    for api in sorted(csvs.apis(csv, "required"), key=lambda api: (api.group, api.version)):
        yield {"type": "olm.gvk.required", "value": api._asdict()}
    # Only a Subscription counts here: OLM does not guess the package as `csvs.package` does.
    packages = {
        subscription.package(each)
        for each in subscriptions
        if subscription.installed_csv(each) == name_of(csv)
    }
    if len(packages) == 1:
        value = {"packageName": packages.pop(), "version": dig(csv, "spec", "version", default="")}
        yield {"type": "olm.package", "value": value}
