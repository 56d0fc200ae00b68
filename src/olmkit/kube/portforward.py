"""Reaching a pod from outside its cluster, through the API server."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, closing, suppress
from dataclasses import dataclass

import aiohttp

from olmkit import tasks
from olmkit.errors import OlmkitError
from olmkit.kube import kinds
from olmkit.kube.client import Client
from olmkit.kube.transport import Request
from olmkit.objects import Object, condition_holds, dig, is_terminating, name_of, namespace_of

_PROTOCOL = "v4.channel.k8s.io"
_DATA, _ERROR = 0, 1


async def backend_of(client: Client, address: str, namespace: str) -> tuple[Object, int] | None:
    """The pod and port behind `host:port`, or None if the host is not inside the cluster."""
    host, _, port = address.rpartition("/")[2].rpartition(":")
    host = host.strip("[]")
    if not port.isdecimal() or host == "localhost" or host.startswith("127."):
        return None
    if ":" in host or host.replace(".", "").isdecimal():
        pods = await client.list(kinds.POD, fields=f"status.podIP={host},status.phase=Running")
        if own := [pod for pod in pods if not dig(pod, "spec", "hostNetwork")]:
            return own[0], int(port)
        services = await client.list(kinds.SERVICE)
        service = next((each for each in services if each["spec"].get("clusterIP") == host), None)
    else:
        name, *domain = host.split(".")
        inside = len(domain) < 2 or domain[1] == "svc"
        scope = domain[0] if domain else namespace
        service = await client.get(kinds.SERVICE, name, scope) if inside else None
        if service is None and domain[1:2] == ["svc"]:
            raise OlmkitError(f"there is no Service {scope}/{name}")
    return await _behind(client, service, int(port)) if service else None


async def _behind(client: Client, service: Object, port: int) -> tuple[Object, int]:
    ports = dig(service, "spec", "ports", default=())
    target = next((each["targetPort"] for each in ports if each["port"] == port), port)
    selector = dig(service, "spec", "selector")
    pods = await client.list(kinds.POD, namespace_of(service), labels=selector) if selector else []
    for pod in pods:
        declared = (it for each in pod["spec"]["containers"] for it in each.get("ports", ()))
        named = {it.get("name"): it["containerPort"] for it in declared}
        number = named.get(target, target)
        if condition_holds(pod, "Ready") and not is_terminating(pod) and isinstance(number, int):
            return pod, number
    raise OlmkitError(f"Service {namespace_of(service)}/{name_of(service)} has no ready pod")


@dataclass
class Tunnel:
    address: str = ""
    """On loopback."""
    failure: str = ""
    """Why a connection through it broke, which its user sees only as a closed socket."""


@asynccontextmanager
async def forwarding(client: Client, pod: Object, port: int) -> AsyncIterator[Tunnel]:
    tunnel = Tunnel()
    path = client.path(kinds.POD, name_of(pod), namespace_of(pod), "portforward")
    request = Request("GET", path, {"ports": port})
    connections: set[asyncio.Task[None]] = set()

    async def forward(reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        with closing(writer):
            try:
                async with await client.transport.websocket(request, _PROTOCOL) as socket:
                    await _relay(socket, reader, writer)
            except (OlmkitError, OSError) as error:
                tunnel.failure = str(error)

    def accept(reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        connections.add(asyncio.create_task(forward(reader, writer)))

    with closing(await asyncio.start_server(accept, "127.0.0.1", 0)) as server:
        tunnel.address = f"127.0.0.1:{server.sockets[0].getsockname()[1]}"
        try:
            yield tunnel
        finally:
            await tasks.cancel(connections)


async def _relay(
    socket: aiohttp.ClientWebSocketResponse,
    reader: asyncio.StreamReader,
    writer: asyncio.StreamWriter,
) -> None:
    """A message's first byte is its channel. Each channel opens by repeating the port."""

    async def send() -> None:
        with suppress(OSError):
            while chunk := await reader.read(1 << 16):
                await socket.send_bytes(bytes([_DATA]) + chunk)
        await socket.close()

    sending = asyncio.create_task(send())
    opened: set[int] = set()
    try:
        async for message in socket:
            if message.type != aiohttp.WSMsgType.BINARY or not message.data:
                continue
            channel = message.data[0]
            payload = message.data[1 if channel in opened else 3 :]
            opened.add(channel)
            if channel == _ERROR and payload:
                raise OlmkitError(payload.decode(errors="replace"))
            writer.write(payload)
            await writer.drain()
    finally:
        sending.cancel()
