"""Serving a catalog over the registry API, with health and reflection."""

import re
import socket
from collections.abc import AsyncIterator, Callable, Iterator
from contextlib import asynccontextmanager
from functools import partial
from typing import Any

from grpclib import GRPCError, Status
from grpclib.const import Handler
from grpclib.health.service import Health
from grpclib.health.v1.health_pb2 import HealthCheckResponse
from grpclib.reflection.service import ServerReflection
from grpclib.server import Server, Stream

from olmkit.api import graph
from olmkit.api.csv import Api
from olmkit.api.graph import Entry
from olmkit.catalog import schemas
from olmkit.catalog.model import Catalog, CatalogPackage, Channel
from olmkit.errors import OlmkitError
from olmkit.objects import Object
from olmkit.registry_api.bundles import deprecation, to_message
from olmkit.registry_api.schema import METHODS, Method


@asynccontextmanager
async def serving(
    catalog: Catalog, *, host: str = "127.0.0.1", port: int = 0
) -> AsyncIterator[int]:
    """Serve a valid catalog in plain text until exit. Yields the port."""
    try:
        family = socket.AF_INET6 if ":" in host else socket.AF_INET
        listener = socket.create_server((host, port), family=family, dualstack_ipv6=host == "::")
    except OSError as error:
        raise OlmkitError(f"cannot listen on {host}:{port}: {error.strerror}") from None
    # Accepted sockets inherit this. Without it each small reply waits for a delayed ACK.
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    server = Server(ServerReflection.extend([_Registry(catalog), _Health()]))
    await server.start(sock=listener)
    try:
        yield listener.getsockname()[1]
    finally:
        server.close()  # not awaited: that would wait for OLM to hang up


class _Health(Health):
    """As in opm, every name is serving: its own client asks for `Registry`."""

    async def Check(self, stream: Stream[Any, Any]) -> None:  # noqa: N802
        await stream.recv_message()
        await stream.send_message(HealthCheckResponse(status=HealthCheckResponse.SERVING))


async def _answer(method: Method, query: Callable[[Any], Any], stream: Stream[Any, Any]) -> None:
    request = await stream.recv_message()
    try:
        answer = query(request)
        for fields in answer if method.cardinality.server_streaming else [answer]:
            await stream.send_message(method.reply(**fields))
    except LookupError as error:
        raise GRPCError(Status.NOT_FOUND, str(error)) from None
    except OlmkitError as error:
        raise GRPCError(Status.INTERNAL, str(error)) from None


class _Registry:
    """A method for each of the service's, over a valid catalog.

    Each returns the fields of its messages, or raises LookupError for a miss.
    """

    def __init__(self, catalog: Catalog) -> None:
        self._packages = {name: it for name, it in sorted(catalog.packages.items()) if name}

    def __mapping__(self) -> dict[str, Handler]:
        handlers = {}
        for name, method in METHODS.items():
            query = getattr(self, re.sub("(?<=.)(?=[A-Z])", "_", name).lower())
            answer = partial(_answer, method, query)
            handlers[method.path] = Handler(
                answer, method.cardinality, method.request, method.reply
            )
        return handlers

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
        found = []
        for _, channel in self._channels():
            for entry in channel.entries:
                if request.csvName in (entry.replaces, *entry.skips):
                    found += _channel_entries(channel, entry)
        return _require_any(found, f"replace {request.csvName}")

    def get_channel_entries_that_provide(self, request: Any) -> list[Object]:
        found = []
        for package, channel in self._channels():
            for entry in channel.entries:
                if _provides(package, entry, request):
                    found += _channel_entries(channel, entry, *entry.skips)
        return _require_any(found, f"provide {_api(request)}")

    def get_latest_channel_entries_that_provide(self, request: Any) -> list[Object]:
        found = []
        for package, channel in self._channels():
            if _provides(package, head := _head(channel), request):
                skipped = (entry.name for entry in channel.entries if entry.name in head.skips)
                found += _channel_entries(channel, head, *skipped)
        return _require_any(found, f"provide {_api(request)}")

    def get_default_bundle_that_provides(self, request: Any) -> Object:
        for package, channel in self._channels():
            is_default = channel.name == package.default_channel
            if is_default and _provides(package, _head(channel), request):
                return to_message(package, channel.name, _head(channel), listing=False)
        raise LookupError(f"no entry found that provides {_api(request)}")

    def _package(self, name: str) -> CatalogPackage:
        if name not in self._packages:
            raise LookupError(f'package "{name}" not found')
        return self._packages[name]

    def _channel(self, request: Any) -> tuple[CatalogPackage, Channel]:
        package, name = self._package(request.pkgName), request.channelName
        if name not in package.channels:
            raise LookupError(f'package "{package.name}", channel "{name}" not found')
        return package, package.channels[name]

    def _channels(self) -> Iterator[tuple[CatalogPackage, Channel]]:
        return ((p, channel) for p in self._packages.values() for channel in p.channels.values())


def _head(channel: Channel) -> Entry:
    return graph.heads(channel.entries)[0]


def _provides(package: CatalogPackage, entry: Entry, request: Any) -> bool:
    wanted = Api(request.group, request.version, request.kind)
    return wanted in map(Api.from_json, package.bundles[entry.name].values("olm.gvk"))


def _api(request: Any) -> str:
    return f'group:"{request.group}" version:"{request.version}" kind:"{request.kind}"'


def _channel_entries(channel: Channel, entry: Entry, *skipped: str) -> list[Object]:
    """A ChannelEntry for what the entry replaces, and one for each of the `skipped` names."""
    place = {"packageName": channel.package, "channelName": channel.name, "bundleName": entry.name}
    return [place | {"replaces": older} for older in dict.fromkeys((entry.replaces, *skipped))]


def _require_any(entries: list[Object], that: str) -> list[Object]:
    if not entries:
        raise LookupError(f"no channel entries found that {that}")
    return entries
