"""The registry's answers, as the fields of its messages. Each raises LookupError for a miss."""

from collections.abc import Iterator
from typing import Any

from olmkit.api import graph
from olmkit.api.csv import Api
from olmkit.api.graph import Entry
from olmkit.catalog import schemas
from olmkit.catalog.model import Catalog, CatalogPackage, Channel
from olmkit.objects import Object
from olmkit.registry_api.bundles import deprecation, to_message


class Queries:
    """A method for each of the service's, over a valid catalog."""

    def __init__(self, catalog: Catalog) -> None:
        self._packages = {
            name: package for name, package in sorted(catalog.packages.items()) if name
        }

    def list_packages(self, _: Any) -> Iterator[Object]:
        return ({"name": name} for name in self._packages)

    def list_bundles(self, _: Any) -> Iterator[Object]:
        for package, channel in self._channels():
            for entry in channel.entries:
                yield to_message(package, channel.name, entry, listing=True)

    def get_package(self, request: Any) -> Object:
        package = self._package(request.name)
        channels = [
            {
                "name": name,
                "csvName": _head(channel).name,
                "deprecation": deprecation(package, schemas.CHANNEL, name),
            }
            for name, channel in sorted(package.channels.items())
        ]
        return {
            "name": package.name,
            "channels": channels,
            "defaultChannelName": package.default_channel,
            "deprecation": deprecation(package, schemas.PACKAGE),
        }

    def get_bundle(self, request: Any) -> Object:
        package, channel = self._channel(request)
        for entry in channel.entries:
            if entry.name == request.csvName:
                return to_message(package, channel.name, entry, listing=False)
        raise LookupError(f'bundle "{request.csvName}" not found in channel "{channel.name}"')

    def get_bundle_for_channel(self, request: Any) -> Object:
        package, channel = self._channel(request)
        return to_message(package, channel.name, _head(channel), listing=False)

    def get_bundle_that_replaces(self, request: Any) -> Object:
        package, channel = self._channel(request)
        for entry in channel.entries:
            if request.csvName in (entry.replaces, *entry.skips):
                return to_message(package, channel.name, entry, listing=False)
        raise LookupError(f'no entry found for package "{package.name}", channel "{channel.name}"')

    def get_channel_entries_that_replace(self, request: Any) -> list[Object]:
        found = [
            _channel_entry(channel, entry, entry.replaces)
            for _, channel in self._channels()
            for entry in channel.entries
            if request.csvName in (entry.replaces, *entry.skips)
        ]
        return _require_any(found, f"replace {request.csvName}")

    def get_channel_entries_that_provide(self, request: Any) -> list[Object]:
        found = [
            _channel_entry(channel, entry, older)
            for package, channel in self._channels()
            for entry in channel.entries
            if _provides(package, entry, request)
            for older in dict.fromkeys((entry.replaces, *entry.skips))
        ]
        return _require_any(found, f"provide {_api(request)}")

    def get_latest_channel_entries_that_provide(self, request: Any) -> list[Object]:
        found = []
        for package, channel in self._channels():
            if _provides(package, head := _head(channel), request):
                skipped = (entry.name for entry in channel.entries if entry.name in head.skips)
                found += [
                    _channel_entry(channel, head, older)
                    for older in dict.fromkeys((head.replaces, *skipped))
                ]
        return _require_any(found, f"provide {_api(request)}")

    def get_default_bundle_that_provides(self, request: Any) -> Object:
        for package, channel in self._channels():
            if channel.name == package.default_channel and _provides(
                package, _head(channel), request
            ):
                return to_message(package, channel.name, _head(channel), listing=False)
        raise LookupError(f"no entry found that provides {_api(request)}")

    def _package(self, name: str) -> CatalogPackage:
        if name not in self._packages:
            raise LookupError(f'package "{name}" not found')
        return self._packages[name]

    def _channel(self, request: Any) -> tuple[CatalogPackage, Channel]:
        package = self._package(request.pkgName)
        if request.channelName not in package.channels:
            raise LookupError(
                f'package "{package.name}", channel "{request.channelName}" not found'
            )
        return package, package.channels[request.channelName]

    def _channels(self) -> Iterator[tuple[CatalogPackage, Channel]]:
        return ((p, channel) for p in self._packages.values() for channel in p.channels.values())


def _head(channel: Channel) -> Entry:
    return graph.heads(channel.entries)[0]


def _provides(package: CatalogPackage, entry: Entry, request: Any) -> bool:
    wanted = Api(request.group, request.version, request.kind)
    return wanted in map(Api.from_json, package.bundles[entry.name].values("olm.gvk"))


def _api(request: Any) -> str:
    return f'group:"{request.group}" version:"{request.version}" kind:"{request.kind}"'


def _channel_entry(channel: Channel, entry: Entry, replaces: str) -> Object:
    return {
        "packageName": channel.package,
        "channelName": channel.name,
        "bundleName": entry.name,
        "replaces": replaces,
    }


def _require_any(entries: list[Object], that: str) -> list[Object]:
    if not entries:
        raise LookupError(f"no channel entries found that {that}")
    return entries
