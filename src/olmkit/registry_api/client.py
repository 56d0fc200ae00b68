"""Reading a whole catalog from a registry server."""

import asyncio
import json
from typing import Any

from grpclib.client import Channel
from grpclib.exceptions import GRPCError, ProtocolError, StreamTerminatedError

from olmkit import tasks
from olmkit.api.graph import Entry
from olmkit.catalog import schemas
from olmkit.catalog.model import Catalog
from olmkit.catalog.render.blobs import metadata_of
from olmkit.errors import OlmkitError
from olmkit.objects import Object
from olmkit.registry_api.bundles import from_message
from olmkit.registry_api.schema import METHODS

MAX_CATALOG_BYTES = 1 << 30


class FetchError(OlmkitError):
    """A registry server could not be read."""

    def __init__(self, address: str, problem: object) -> None:
        super().__init__(f"cannot read the catalog at {address}: {problem}")
        self.problem = problem


async def fetch_catalog(
    address: str, *, descriptions: bool = False, timeout: float = 60
) -> Catalog:
    """The catalog at `host:port`.

    A bundle that has an image comes without manifests. With `descriptions`, such a bundle gets
    `olm.csv.metadata` if it heads a channel, at the cost of a request each.
    """
    host, _, port = address.rpartition("/")[2].rpartition(":")
    if not port.isdecimal() or int(port) > 65535:
        raise OlmkitError(f"{address!r} is not a host and port")
    try:
        async with asyncio.timeout(timeout), Channel(host.strip("[]"), int(port)) as channel:
            return Catalog.of(await _read(channel, descriptions), source=address)
    except TimeoutError:
        problem = "no answer in time"
    except OSError as error:
        problem = "connection refused" if isinstance(error, ConnectionRefusedError) else str(error)
    except GRPCError as error:
        problem = f"{error.status.name}: {error.message}"
    except (ProtocolError, StreamTerminatedError, ValueError) as error:
        problem = str(error)
    raise FetchError(address, problem)


async def _read(channel: Channel, descriptions: bool) -> list[Object]:
    listed = await _call(channel, "ListBundles")
    bundles: dict[tuple[str, str], Object] = {}
    entries: dict[tuple[str, str], list[Object]] = {}
    messages: dict[str, dict[tuple[str, str], str]] = {}
    for item in listed:
        if (item.packageName, item.csvName) not in bundles:
            bundles[item.packageName, item.csvName] = from_message(item)
        entry = Entry(item.csvName, item.replaces, tuple(item.skips), item.skipRange).to_json()
        entries.setdefault((item.packageName, item.channelName), []).append(entry)
        notices = messages.setdefault(item.packageName, {})
        notices[schemas.BUNDLE, item.csvName] = item.deprecation.message

    blobs: list[Object] = []
    heads: dict[tuple[str, str], str] = {}
    for [package] in await tasks.gather(*(_call(channel, "GetPackage", name=n) for n in messages)):
        fields = {"name": package.name, "defaultChannel": package.defaultChannelName}
        blobs.append({"schema": schemas.PACKAGE, **fields})
        blobs += _deprecations(package, messages.get(package.name, {}))
        heads |= {(package.name, item.csvName): item.name for item in package.channels}
    blobs += (
        {"schema": schemas.CHANNEL, "package": package, "name": name, "entries": listing}
        for (package, name), listing in entries.items()
    )
    if descriptions:
        imaged = (key for key in heads if bundles.get(key, {}).get("image"))
        await tasks.gather(*(_describe(channel, bundles[key], heads[key]) for key in imaged))
    return blobs + list(bundles.values())


def _deprecations(package: Any, of_bundles: dict[tuple[str, str], str]) -> list[Object]:
    messages = {(schemas.PACKAGE, ""): package.deprecation.message, **of_bundles}
    for channel in package.channels:
        messages[schemas.CHANNEL, channel.name] = channel.deprecation.message
    entries = [
        {"reference": {"schema": schema} | ({"name": name} if name else {}), "message": message}
        for (schema, name), message in messages.items()
        if message
    ]
    blob = {"schema": schemas.DEPRECATIONS, "package": package.name, "entries": entries}
    return [blob] if entries else []


async def _describe(channel: Channel, bundle: Object, head_of: str) -> None:
    [head] = await _call(
        channel, "GetBundleForChannel", pkgName=bundle["package"], channelName=head_of
    )
    if head.csvJson:
        bundle["properties"].append(metadata_of(json.loads(head.csvJson)))


async def _call(channel: Channel, name: str, /, **fields: str) -> list[Any]:
    method = METHODS[name]
    replies, size = [], 0
    async with channel.request(*method) as stream:
        await stream.send_message(method.request(**fields), end=True)
        async for reply in stream:
            size += reply.ByteSize()
            if size > MAX_CATALOG_BYTES:
                raise ValueError(f"it is larger than the limit of {MAX_CATALOG_BYTES >> 30} GiB")
            replies.append(reply)
    return replies
